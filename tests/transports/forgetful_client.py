"""Opens a connection and never closes it. The argument says how its event loop is run."""

import asyncio
import sys

import anyio

from acpgen import v1
from acpgen.rpc import Limits
from acpgen.transports import spawn

# It ignores the end of its input, and sends one notification.
AGENT = """import time
input()
print('{"jsonrpc":"2.0","id":0,"result":{"protocolVersion":1}}')
print('{"jsonrpc":"2.0","method":"session/update","params":', end="")
print('{"sessionId":"s","update":{"sessionUpdate":"session_info_update"}}}')
time.sleep(600)"""


class Client(v1.Client):
    busy = False

    async def session_update(self, params):
        self.busy = True
        if sys.argv[1] == "asyncio":
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.05)
                print("cleaned up")

    async def on_close(self):
        print("on_close")


async def main():
    child, client = spawn(sys.executable, "-Suc", AGENT), Client()
    agent = await v1.connect(child, client, limits=Limits(exit_grace=0.01, terminate_grace=0.2))
    await agent.initialize(protocol_version=1)
    while not client.busy:
        await anyio.lowlevel.checkpoint()
    print(child.pid)


if sys.argv[1] == "asyncio":
    asyncio.run(main())
elif sys.argv[1] == "trio":
    import trio

    trio.run(main)
else:
    asyncio.new_event_loop().run_until_complete(main())
