"""The few primitives that anyio lacks or that cost too much through it, once for asyncio and once for trio.

A backend's plain methods also work in an event loop callback, where anyio cannot find the loop if sniffio is installed.
"""

import asyncio
import signal
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import anyio

from acpgen.rpc._asyncio_task import WatchedTask
from acpgen.rpc.log import log_failure

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

Work = Callable[[], Coroutine[Any, Any, None]]


class Condition(ABC):
    """A condition variable with no lock. It wakes only those who wait at that moment, so wait in a loop."""

    __slots__ = ()

    @abstractmethod
    def notify_all(self) -> None: ...

    @abstractmethod
    def wait(self) -> Awaitable[object]: ...


class Future(Protocol):
    """Wakes one waiter, once. This is the part of `asyncio.Future` that a call needs."""

    def done(self) -> bool: ...

    def set_result(self, result: None, /) -> None: ...

    def __await__(self) -> Generator[Any, None, None]: ...


class Backend(ABC):
    future: Callable[[], Future]

    loop: asyncio.AbstractEventLoop | None = None
    """None on trio."""

    def __init__(self) -> None:
        library = anyio.lowlevel.current_token().backend_class
        self.cancel_scope: Callable[[], anyio.CancelScope] = library.create_cancel_scope
        self.cancelled = library.cancelled_exception_class()

    def shield(self) -> anyio.CancelScope:
        """Like `anyio.CancelScope(shield=True)`, which must first find out which event loop is running."""
        scope = self.cancel_scope()
        scope.shield = True
        return scope

    @abstractmethod
    def condition(self) -> Condition: ...

    @abstractmethod
    def pause(self) -> Awaitable[object]:
        """Let other tasks run."""

    @abstractmethod
    def spawn(self, work: Work, tasks: "TaskGroup", context: Context) -> None:
        """Start a task in a copy of `context`. On asyncio it does not join `tasks`, because that is slow.

        So the work must wait only inside a cancel scope that its owner keeps, which also keeps the task alive.
        """

    @abstractmethod
    def detach(self, work: Work) -> None:
        """Start a task that outlives the calling one. It is cancelled and awaited when the event loop ends."""

    @abstractmethod
    async def while_readable(self, fd: int, read: Callable[[], bool]) -> None:
        """Call `read` each time `fd` is readable, until it returns False."""


def current_backend() -> Backend:
    return _Asyncio() if anyio.get_cancelled_exc_class() is asyncio.CancelledError else _Trio()


async def _log_errors(work: Work) -> None:
    try:
        await work()
    except Exception as error:
        log_failure("a background task", error)


class _AsyncioCondition(Condition):
    __slots__ = ("_loop", "_prune_at", "_waiters")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiters: list[asyncio.Future[None]] = []
        self._prune_at = 8

    def notify_all(self) -> None:
        if waiters := self._waiters:
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            waiters.clear()

    def wait(self) -> Awaitable[object]:
        if len(self._waiters) >= self._prune_at:  # Those who were cancelled must not pile up.
            self._waiters = [waiter for waiter in self._waiters if not waiter.done()]
            self._prune_at = 2 * len(self._waiters) + 8
        self._waiters.append(waiter := self._loop.create_future())
        return waiter


_detached: set[WatchedTask] = set()
"""An asyncio loop holds its tasks only weakly."""


class _Asyncio(Backend):
    loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self.future = self.loop.create_future

    def condition(self) -> Condition:
        return _AsyncioCondition(self.loop)

    def pause(self) -> Awaitable[object]:
        return asyncio.sleep(0)

    def spawn(self, work: Work, tasks: "TaskGroup", context: Context) -> None:
        # This avoids loop.create_task, because an eager task factory would run the work inside its caller.
        WatchedTask(work(), loop=self.loop, name="acpgen handler", context=context.copy())

    def detach(self, work: Work) -> None:
        _detached.add(task := WatchedTask(_log_errors(work), loop=self.loop, name="acpgen"))
        task.add_done_callback(_detached.discard)

    async def while_readable(self, fd: int, read: Callable[[], bool]) -> None:
        done = self.loop.create_future()

        def on_readable() -> None:
            try:
                if not done.done() and not read():
                    done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        self.loop.add_reader(fd, on_readable)
        try:
            await done
        finally:
            self.loop.remove_reader(fd)


class _TrioCondition(Condition):
    def __init__(self, lot: Any) -> None:
        self._lot = lot

    def notify_all(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    def wait(self) -> Awaitable[object]:
        parked: Awaitable[object] = self._lot.park()
        return parked


class _TrioFuture:
    def __init__(self, new_event: Callable[[], Any]) -> None:
        self._event = new_event()

    def done(self) -> bool:
        return bool(self._event.is_set())

    def set_result(self, result: None, /) -> None:
        self._event.set()

    def __await__(self) -> Generator[Any, None, None]:
        waiting: Generator[Any, None, None] = self._event.wait().__await__()
        return waiting


class _Trio(Backend):
    def __init__(self) -> None:
        import trio.lowlevel

        super().__init__()
        self._lowlevel = trio.lowlevel
        self.future = partial(_TrioFuture, trio.Event)

    def condition(self) -> Condition:
        return _TrioCondition(self._lowlevel.ParkingLot())

    def pause(self) -> Awaitable[object]:
        return self._lowlevel.checkpoint()

    def spawn(self, work: Work, tasks: "TaskGroup", context: Context) -> None:
        context.run(lambda: tasks.start_soon(work, name="acpgen handler"))

    def detach(self, work: Work) -> None:
        self._lowlevel.spawn_system_task(self._run_detached, work, name="acpgen", context=copy_context())

    async def _run_detached(self, work: Work) -> None:
        try:
            await _log_errors(work)
        except* KeyboardInterrupt:
            # An exception in a system task crashes trio. Raised from here, the signal goes to the main task.
            signal.raise_signal(signal.SIGINT)

    async def while_readable(self, fd: int, read: Callable[[], bool]) -> None:
        while True:
            await self._lowlevel.wait_readable(fd)
            if not read():
                return
