"""An agent that does what its prompt says. Arguments: the backend, and optionally limits as JSON."""

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import anyio

from acpgen import v1
from acpgen.rpc import Limits
from acpgen.transports import run_agent

sys.stdout.reconfigure(line_buffering=False, write_through=False)
print("printed before the connection")
SLEEPER = [sys.executable, "-c", "import time; time.sleep(600)"]


class Agent(v1.Agent):
    cancelled = saves = False

    async def initialize(self, params):
        return v1.InitializeResponse(protocol_version=1)

    async def session_cancel(self, params):
        self.cancelled = True

    async def on_close(self):
        if self.saves:
            await anyio.sleep(0.3)  # Longer than cancelled handlers get.
            print("saved")

    async def say(self, text):
        await self.client.session_update(session_id="s", update=v1.AgentMessageChunk(content=v1.TextContent(text=text)))

    async def session_prompt(self, params):
        match params.prompt[0].text.split(" ", 1):
            case ["noise"]:
                print("python noise", end="")
                libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
                libc.puts(b"c noise")
                libc.fflush(None)
                subprocess.run([sys.executable, "-Sc", "print('child noise', open(0).read())"], check=True)
                await self.say(f"stdin gave {sys.stdin.read()!r}")
            case ["flood"]:
                while not self.cancelled:
                    await self.say("more")
                return v1.PromptResponse(stop_reason="cancelled")
            case ["ask"]:
                try:
                    await self.client.session_request_permission(
                        session_id="s", tool_call=v1.ToolCallUpdate(tool_call_id="t"), options=[]
                    )
                except Exception as error:
                    await self.say(type(error).__name__)
            case ["wait"]:
                await self.say("waiting")
                try:
                    await anyio.sleep_forever()
                finally:
                    print("cleaned up")
            case ["block"]:
                await self.say("blocking")
                time.sleep(600)
            case ["thread"]:
                await anyio.to_thread.run_sync(time.sleep, 600)
            case ["stubborn"]:
                signal.signal(signal.SIGTERM, lambda *_: print("got SIGTERM"))
                await self.say("ready")
                time.sleep(600)
            case ["children"]:
                await self.say(
                    " ".join(str(subprocess.Popen(SLEEPER, start_new_session=new).pid) for new in (False, True))
                )
            case ["fork"]:
                worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
                worker.start()
                worker.terminate()
                worker.join(10)
                await anyio.sleep(0.05)  # A signal that was passed on would cancel this.
                await self.say(f"worker ended with {worker.exitcode}")
            case ["fail"]:
                raise ValueError(f"the model refused {os.environ['MODEL_API_KEY']}")
            case ["save"]:
                self.saves = True
            case ["env"]:
                await self.say(json.dumps(dict(os.environ)))
            case ["stderr"]:
                sys.stderr.write("x" * 3_000_000 + "\n" + "line\n" * 50_000)
            case ["die"]:
                await self.say("last words")
                os._exit(3)
            case ["echo", text]:
                await self.say(text)
        return v1.PromptResponse(stop_reason="end_turn")


run_agent(Agent, backend=sys.argv[1], limits=Limits(**json.loads(sys.argv[2])) if sys.argv[2:] else None)
