"""A TCP relay on loopback that cuts the sockets that pass through it."""

import math
import random
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute

from acpgen.rpc.errors import ungrouped

GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Cutter:
    def __init__(self, upstream):
        self._upstream = upstream
        self.open_sockets = {}
        """For each socket, by its cancel scope, the bytes that last passed through it."""
        self._offsets = None
        self.cuts = {"up": 0, "down": 0}
        self.frozen = False
        """While true, bytes in both directions vanish."""
        self.swallowed = b""

    def url(self, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.port}/acp"

    def cut_at_random(self, seed, up, down):
        """From now on, cut each socket once a random number of bytes, at most these, has passed in one direction."""
        rng = random.Random(seed)
        self._offsets = lambda: {"up": rng.randrange(up), "down": rng.randrange(down)}
        self.cut_all()

    def cut_all(self):
        for scope in self.open_sockets:
            scope.cancel()

    def cut_where(self, text):
        for scope, latest in self.open_sockets.items():
            if text in latest:
                scope.cancel()

    async def join(self, near):
        left = self._offsets() if self._offsets else {"up": math.inf, "down": math.inf}

        async def pump(source, sink, direction):
            with suppress(*GONE):
                async for data in source:
                    if len(data) > left[direction]:
                        await sink.send(data[: left[direction]])
                        self.cuts[direction] += 1
                        break
                    left[direction] -= len(data)
                    self.open_sockets[tasks.cancel_scope] = data
                    if self.frozen:
                        self.swallowed += data
                    else:
                        await sink.send(data)
            tasks.cancel_scope.cancel()

        async with await anyio.connect_tcp("127.0.0.1", self._upstream) as far, anyio.create_task_group() as tasks:
            self.open_sockets[tasks.cancel_scope] = b""
            tasks.start_soon(pump, near, far, "up")
            tasks.start_soon(pump, far, near, "down")
        del self.open_sockets[tasks.cancel_scope]


@asynccontextmanager
async def tcp_server(handle):
    """Give each socket to `handle`, and close it afterwards. This gives the port."""

    async def serve(near):
        with suppress(*GONE, anyio.EndOfStream, anyio.IncompleteRead):
            async with near:
                await handle(near)

    with ungrouped():
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as door, anyio.create_task_group() as tasks:
            tasks.start_soon(door.serve, serve)
            yield door.extra(SocketAttribute.local_port)
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def cutter(upstream):
    relay = Cutter(upstream)
    async with tcp_server(relay.join) as relay.port:
        yield relay
