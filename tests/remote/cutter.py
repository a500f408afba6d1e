"""A TCP relay on loopback that cuts the sockets that pass through it."""

import math
import random
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import SocketAttribute

GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Cutter:
    def __init__(self, upstream):
        self._upstream = upstream
        self._scopes = set()
        self._offsets = None
        self.cuts = {"up": 0, "down": 0}
        self.sockets = 0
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
        for scope in self._scopes:
            scope.cancel()

    async def join(self, near):
        self.sockets += 1
        left = self._offsets() if self._offsets else {"up": math.inf, "down": math.inf}

        async def pump(source, sink, direction):
            with suppress(*GONE):
                async for data in source:
                    if len(data) > left[direction]:
                        await sink.send(data[: left[direction]])
                        self.cuts[direction] += 1
                        break
                    left[direction] -= len(data)
                    if self.frozen:
                        self.swallowed += data
                    else:
                        await sink.send(data)
            tasks.cancel_scope.cancel()

        with suppress(*GONE):
            async with (
                near,
                await anyio.connect_tcp("127.0.0.1", self._upstream) as far,
                anyio.create_task_group() as tasks,
            ):
                self._scopes.add(tasks.cancel_scope)
                tasks.start_soon(pump, near, far, "up")
                tasks.start_soon(pump, far, near, "down")


@asynccontextmanager
async def cutter(upstream):
    relay = Cutter(upstream)
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as door, anyio.create_task_group() as tasks:
        relay.port = door.extra(SocketAttribute.local_port)
        tasks.start_soon(door.serve, relay.join)
        yield relay
        tasks.cancel_scope.cancel()
