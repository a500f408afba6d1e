"""Threads for the library's own blocking work."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.lowlevel import RunVar

T = TypeVar("T")
Args = TypeVarTuple("Args")


class WorkerThreads:
    """Up to `count` threads for each event loop, apart from the default pool, which users' code can fill."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._limiter: RunVar[anyio.CapacityLimiter] = RunVar("acpgen worker threads")

    async def run(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """Call a function in one of the threads. A cancel waits until it has returned."""
        if (limiter := self._limiter.get(None)) is None:
            self._limiter.set(limiter := anyio.CapacityLimiter(self._count))
        return await anyio.to_thread.run_sync(function, *args, limiter=limiter)


_importer = WorkerThreads(1)


async def import_in_thread(module: str) -> None:
    """Load a module that is slow to import, while the event loop goes on."""
    await _importer.run(import_module, module)
