"""Tasks and timers that outlive a request. ASGI gives a mounted application no task group of its own."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import anyio

from acpgen.rpc.backend import current_backend


def on_asyncio() -> bool:
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError


def detach(function: Callable[..., Coroutine[Any, Any, None]], *args: Any, context: Context | None = None) -> None:
    """Run a function beyond the life of the current request, by default in its context."""
    (copy_context() if context is None else context).run(current_backend().detach, partial(function, *args))


@contextmanager
def beside(work: Callable[[], Coroutine[Any, Any, None]]) -> Iterator[None]:
    """Run work until the block ends. A task group would cost each connection 4 kB more."""
    scope = anyio.CancelScope()
    detach(_within, scope, work)
    try:
        yield
    finally:
        scope.cancel()


async def _within(scope: anyio.CancelScope, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    with scope:
        await work()


def repeating(check: Callable[[], float]) -> AbstractContextManager[None]:
    """Call `check` now, and again after as many seconds as it returns, until the block ends."""

    async def repeat() -> None:
        while True:
            await anyio.sleep(check())

    return _Timer(check) if on_asyncio() else beside(repeat)


class _Timer(AbstractContextManager[None]):
    """`repeating` on asyncio. A timer costs an idle connection less memory than a sleeping task."""

    def __init__(self, check: Callable[[], float]) -> None:
        self._check = check
        self._loop = asyncio.get_running_loop()
        self._next: asyncio.TimerHandle | asyncio.Task[None]

    def __enter__(self) -> None:
        self._next = self._loop.call_later(self._check(), self._on_due)

    def _on_due(self) -> None:
        # With sniffio installed, anyio works only inside a task.
        self._next = asyncio.Task(self._check_again(), loop=self._loop)

    async def _check_again(self) -> None:
        self.__enter__()

    def __exit__(self, *_: object) -> None:
        self._next.cancel()
