"""Things that one task opens and another closes, as in a web server."""

from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import ConnectionClosed, lone
from acpgen.rpc.limits import Limits


class _Closeable(Protocol):
    async def aclose(self) -> None: ...


T = TypeVar("T", bound=_Closeable, covariant=True)
V = TypeVar("V")


class Opening(Coroutine[Any, Any, T], AbstractAsyncContextManager[T]):
    """What `connect` returns. Await it and call `aclose()` on the result later, or use it in `async with`."""

    def __init__(self, opener: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._opener = opener

    @cached_property
    def _coroutine(self) -> Coroutine[Any, Any, T]:
        return self._opener()

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> T:
        self._opened = await self._coroutine
        return self._opened

    async def __aexit__(self, *details: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._opened.aclose()

    # These three make it a coroutine, which `asyncio.create_task` insists on.

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *details: Any) -> Any:
        return self._coroutine.throw(*details)

    def close(self) -> None:
        self._coroutine.close()


_inside: ContextVar[tuple["DetachedContext", ...]] = ContextVar("acpgen_inside_contexts", default=())


class DetachedContext:
    """Keeps one context manager open in a task of its own, until it is closed or the event loop ends."""

    def __init__(self) -> None:
        self._backend = current_backend()
        self._changed = self._backend.condition()
        self._block = Cancellable(self._backend, Limits().cancel_grace)
        self._values: list[Any] = []
        self._error: BaseException | None = None
        self._running = self._closing = False

    async def enter(self, manager: AbstractAsyncContextManager[V]) -> V:
        """Enter `manager`, and return its value or raise its error. Cancelling this call cancels the entering."""
        self._running = True
        self._backend.detach(partial(self._hold, manager))
        try:
            while self._running and not self._values:
                await self._changed.wait()
        except BaseException:
            self.close()
            with anyio.CancelScope(shield=True):
                await self._wait()
            raise
        if not self._values:
            raise self._take_error() or ConnectionClosed("it was closed while it was being opened")
        value: V = self._values[0]
        return value

    def close(self) -> None:
        """Begin to leave the context manager."""
        self._closing = True
        self._changed.notify_all()
        if not self._values:
            self._block.cancel()

    async def aclose(self) -> None:
        """Leave the context manager, and raise what that raises. A task that it started only begins the closing."""
        self.close()
        if self not in _inside.get():
            await self._wait()
            if error := self._take_error():
                raise error

    async def _wait(self) -> None:
        while self._running:
            await self._changed.wait()

    def _take_error(self) -> BaseException | None:
        error, self._error = self._error, None
        return error

    async def _hold(self, manager: AbstractAsyncContextManager[Any]) -> None:
        _inside.set((*_inside.get(), self))
        try:
            with self._block:
                async with manager as value:
                    self._values.append(value)
                    self._changed.notify_all()
                    while not self._closing:
                        await self._changed.wait()
        except Exception as error:
            self._error = lone(error)
        finally:
            self._running = False
            self._changed.notify_all()
