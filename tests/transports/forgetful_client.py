"""Opens a connection and never closes it. The argument says how its event loop is run."""

import asyncio
import sys

import anyio

from acpgen import v1
from acpgen.rpc import Limits
from acpgen.transports import spawn

# It ignores the end of its input, and sends one notification.
AGENT = """read line; echo '{"jsonrpc":"2.0","id":0,"result":{"protocolVersion":1}}'
printf '{"jsonrpc":"2.0","method":"session/update","params":'
echo '{"sessionId":"s","update":{"sessionUpdate":"session_info_update"}}}'; exec sleep 60"""


class Client(v1.Client):
    busy = False

    async def session_update(self, params):
        self.busy = True
        if sys.argv[1] == "asyncio.run":
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.05)
                print("cleaned up")

    async def on_close(self):
        print("on_close")


async def main():
    child, client = spawn("sh", "-c", AGENT), Client()
    agent = await v1.connect(child, client, limits=Limits(exit_grace=0.01))
    await agent.initialize(protocol_version=1)
    while not client.busy:
        await anyio.lowlevel.checkpoint()
    print(child.pid)


if sys.argv[1] == "asyncio.run":
    asyncio.run(main())
elif sys.argv[1] == "trio.run":
    import trio

    trio.run(main)
else:
    asyncio.new_event_loop().run_until_complete(main())
