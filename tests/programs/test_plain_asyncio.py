"""Programs that use `asyncio.run` where sniffio is installed, as it is beside the model providers' packages.

anyio then finds the event loop only from inside a task. Its own test runner hides that, so these are separate programs.
"""

import subprocess
import sys

import pytest

AGENT = """
import asyncio, sniffio
from acpgen.agent import Agent
from acpgen.rpc import serve
from acpgen.transports import stdio

agent = Agent("echo")

@agent.prompt
async def reply(turn):
    await turn.say(turn.text)
    await asyncio.Event().wait()

asyncio.run(serve(stdio(), agent))
"""

CLIENT = """
import asyncio, sniffio, sys
from acpgen.client import connect

async def main():
    async with connect([sys.executable, "-c", sys.argv[1]], protocol=int(sys.argv[2])) as agent:
        session = await agent.new_session()
        stream = session.stream("Hello")
        async for update in stream:
            await session.cancel()
        print(stream.turn.text, stream.turn.stop_reason)

asyncio.run(main())
"""


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_client_and_an_agent_handle_notifications(version):
    done = subprocess.run([sys.executable, "-c", CLIENT, AGENT, version], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("Hello cancelled\n", "")
