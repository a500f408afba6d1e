"""The process that a hostile peer meets: `python -m tests.stress.subject ROLE TRANSPORT BACKEND PORT`.

It connects to PORT twice. On the first connection it is an agent for a bystander, who shares its event loop. The
second carries the connection under test, or the number of the port on which it listens for that.
"""

import logging
import os
import socket
import sys
from contextlib import suppress
from typing import Any

import anyio

from acpgen import v1
from acpgen.rpc import AcpError, Notification, Request, serve
from acpgen.transports import byte_stream, memory_pair, remote, spawn, stdio
from acpgen.transports.relay import relay

PING = Request("_stress/ping", dict[str, Any], dict[str, Any])
ASK = Request("_stress/ask", dict[str, Any], dict[str, Any])
TALK = Request("_stress/talk", dict[str, Any], dict[str, Any])
NOTE = Notification("_stress/note", dict[str, Any])


class EitherRole:
    @PING.handler
    async def ping(self, params):
        return params

    @ASK.handler
    async def ask(self, params):
        return await self.connection.call(PING, params)

    @TALK.handler
    async def talk(self, params):
        while True:
            await self.connection.notify(NOTE, {"text": "x" * 1000})

    @NOTE.handler
    async def note(self, params):
        await anyio.sleep(0.001)


class Agent(EitherRole, v1.Agent):
    async def initialize(self, params):
        return v1.InitializeResponse(protocol_version=1)


class Client(EitherRole, v1.Client):
    pass


async def as_agent(transport):
    with suppress(AcpError):
        await serve(transport, Agent)


async def as_client(transport):
    async with v1.connect(transport, Client()) as agent:
        await agent.initialize(protocol_version=1)
        await agent.call(PING, {})  # Never answered: a real client nearly always has a prompt open.


async def forward(outer, inner):
    with suppress(AcpError):
        await relay(outer, inner)


async def main(role, kind, port):
    async def dial():
        return await anyio.connect_tcp("127.0.0.1", port)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(as_agent, byte_stream(await dial()))
        match role, kind:
            case _, "stream":
                transport = byte_stream(await dial())
            case _, "memory":
                transport, inner = memory_pair()
                tasks.start_soon(forward, byte_stream(await dial()), inner)
            case "agent", "stdio":
                with socket.create_connection(("127.0.0.1", port)) as editor:
                    os.dup2(editor.fileno(), 0)
                    os.dup2(editor.fileno(), 1)
                transport = stdio()
            case "client", "stdio":
                transport = spawn("bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&3 & exec cat >&3")
            case "client", _:
                transport = remote(f"{kind}://127.0.0.1:{port}/acp")
            case _:
                from acpgen.server import Endpoint, listen

                async with listen(Endpoint(Agent), "127.0.0.1") as listener, await dial() as stream:
                    await stream.send(b"%d\n" % listener.port)
                    await anyio.sleep_forever()
        with suppress(AcpError):
            await (as_agent if role == "agent" else as_client)(transport)


if __name__ == "__main__":
    logging.getLogger("acpgen").setLevel(logging.ERROR)
    anyio.run(main, sys.argv[1], sys.argv[2], int(sys.argv[4]), backend=sys.argv[3])
