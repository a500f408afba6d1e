"""acpgen's generated v1 stubs: `stubs.py BACKEND FLAVOUR [AGENT COMMAND...]` is the client if given a command."""

import json
import sys
import time
from importlib import import_module

import anyio

from acpgen import transports

v1 = import_module("acpgen.v1.pydantic" if sys.argv[2:3] == ["pydantic"] else "acpgen.v1")


class Agent(v1.Agent):
    sessions = 0

    async def initialize(self, params):
        return v1.InitializeResponse(protocol_version=1)

    async def session_new(self, params):
        self.sessions += 1
        return v1.NewSessionResponse(session_id=f"s{self.sessions}")

    async def session_prompt(self, params):
        order, client, session = json.loads(params.prompt[0].text), self.client, params.session_id
        kind, text = order["kind"], order["text"] * order["repeat"]
        for i in range(order["count"]):
            if kind == "chunks" or kind == "paced":
                chunk = v1.AgentMessageChunk(content=v1.TextContent(text=f"{text} {i} "))
                await client.session_update(session_id=session, update=chunk)
                if kind == "paced":
                    await pause()
            elif kind == "tools":
                update = v1.ToolCallUpdate(
                    tool_call_id=f"t{i}",
                    status="completed",
                    locations=[v1.ToolCallLocation(path="/a/b.py", line=i)],
                    content=[v1.Diff(path="/a/b.py", old_text=text, new_text=text)],
                    raw_output={"ok": True, "n": i},
                )
                await client.session_update(session_id=session, update=update)
            elif kind == "images":
                chunk = v1.AgentMessageChunk(content=v1.ImageContent(data=text, mime_type="image/png"))
                await client.session_update(session_id=session, update=chunk)
            else:
                await client.fs_read_text_file(session_id=session, path="/file")
        return v1.PromptResponse(stop_reason="end_turn")


if sys.argv[1:2] == ["trio"]:
    from trio import run
    from trio.lowlevel import checkpoint as pause
else:
    import asyncio
    from functools import partial

    pause = partial(asyncio.sleep, 0)

    def run(function, *args):
        asyncio.run(function(*args))


class Client(v1.Client):
    seen = 0
    content = ""

    async def session_update(self, params):
        self.seen += 1

    async def fs_read_text_file(self, params):
        self.seen += 1
        return v1.ReadTextFileResponse(content=self.content)


async def drive(transport):
    client = Client()
    async with v1.connect(transport, client) as agent:
        await agent.initialize(protocol_version=1)

        async def prompt(session, line):
            await agent.session_prompt(session_id=session.session_id, prompt=[v1.TextContent(text=line)])

        for line in sys.stdin:
            order = json.loads(line)
            client.seen, client.content = 0, order["text"] * order["repeat"]
            sessions = [await agent.session_new(cwd="/", mcp_servers=[]) for _ in range(order["sessions"])]
            start = time.perf_counter()
            async with anyio.create_task_group() as tasks:
                for session in sessions:
                    tasks.start_soon(prompt, session, line)
            print(time.perf_counter() - start, client.seen, flush=True)


if __name__ == "__main__":
    if command := sys.argv[3:]:
        run(drive, transports.spawn(*command, inherit_env=True))
    else:
        transports.run_agent(Agent, backend=sys.argv[1])
