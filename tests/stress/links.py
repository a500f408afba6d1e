"""Connections on each transport with both ends in this event loop, and a count of what the process holds."""

import gc
import os
import sys
import threading
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import SocketAttribute

from acpgen.rpc import bindings_of
from acpgen.rpc.errors import ungrouped
from acpgen.server import Endpoint, listen
from acpgen.transports import byte_stream, memory_pair, remote
from tests.stress.processes import megabytes

KINDS = ["memory", "stream", "ws", "http"]
BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def background():
    """A task group that is cancelled when the block ends."""
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def tcp_server(handle):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, background() as tasks:
        tasks.start_soon(listener.serve, handle)
        yield listener.extra(SocketAttribute.local_port)


class Cable:
    """A TCP proxy that can be cut."""

    def __init__(self, port):
        self._port, self._scopes = port, set()

    async def carry(self, near):
        async def pump(source, sink):
            with suppress(*BROKEN):
                async for data in source:
                    await sink.send(data)
                await sink.send_eof()
                return
            scope.cancel()

        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            async with (
                near,
                await anyio.connect_tcp("127.0.0.1", self._port) as far,
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(pump, near, far)
                await pump(far, near)
                tasks.cancel_scope.cancel()
        self._scopes.remove(scope)

    def cut(self):
        for scope in self._scopes:
            scope.cancel()


@asynccontextmanager
async def _listening(kind, serve, agent):
    if kind == "stream":
        async with tcp_server(lambda stream: serve(byte_stream(stream))) as port:
            yield port
        return

    async def handler(transport, request):
        transport.bindings = bindings_of(agent)
        await serve(transport)

    async with listen(Endpoint(handler=handler), "127.0.0.1") as listener:
        yield listener.port


async def _dial(kind, port):
    if kind == "stream":
        return byte_stream(await anyio.connect_tcp("127.0.0.1", port))
    return remote(f"{kind}://127.0.0.1:{port}/acp")


@asynccontextmanager
async def linked(kind, agent, serve, *, cuttable=False):
    """Gives a function that makes a client's transport to `serve(transport)`, and one that cuts every link."""
    if kind == "memory":

        async def pair():
            ours, latest[:] = (ends := memory_pair())[0], ends
            tasks.start_soon(serve, ends[1])
            return ours

        latest = []
        async with background() as tasks:
            yield pair, lambda: tasks.start_soon(latest[0].aclose)
        return
    async with _listening(kind, serve, agent) as port:
        if not cuttable:
            yield partial(_dial, kind, port), None
            return
        cable = Cable(port)
        async with tcp_server(cable.carry) as near_port:
            yield partial(_dial, kind, near_port), cable.cut


class Held(NamedTuple):
    tasks: int
    descriptors: int
    processes: int
    threads: int


def held():
    children = "".join(path.read_text() for path in Path(f"/proc/self/task/{os.getpid()}").glob("children"))
    # The library's pools of idle threads come and go by themselves.
    threads = [each for each in threading.enumerate() if not each.name.startswith(("AnyIO", "Trio", "asyncio_"))]
    return Held(len(anyio.get_running_tasks()), len(os.listdir("/proc/self/fd")), len(children.split()), len(threads))


async def settled(baseline):
    """What is held once the far ends have closed too, or after ten seconds."""
    with anyio.move_on_after(10):
        while any(now > before for now, before in zip(held(), baseline, strict=True)):
            await anyio.sleep(0.01)
    return Held(*map(max, held(), baseline))


def heap():
    """Live allocations, and resident megabytes."""
    gc.collect()
    return sys.getallocatedblocks(), megabytes()
