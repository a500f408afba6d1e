"""The few primitives that cost too much through anyio, once for asyncio and once for trio.

anyio's wait for each read and its task for each request would take most of a round trip.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any

import anyio

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

Work = Callable[[], Coroutine[Any, Any, None]]


class Bell(ABC):
    """Wakes whoever waits at this moment. Wait in a loop on the real condition."""

    @abstractmethod
    def ring(self) -> None: ...

    @abstractmethod
    def wait(self) -> Awaitable[object]: ...


class Backend(ABC):
    @abstractmethod
    def bell(self) -> Bell: ...

    @abstractmethod
    def pause(self) -> Awaitable[object]:
        """Let other tasks run."""

    @abstractmethod
    def spawn(self, work: Work, tasks: "TaskGroup", context: Context) -> None:
        """Start a task in a copy of `context`. `tasks` may not hold it.

        So the work must wait only inside a cancel scope that its owner keeps, which also keeps the task alive.
        """

    @abstractmethod
    async def while_readable(self, fd: int, read: Callable[[], bool]) -> None:
        """Call `read` each time `fd` is readable, until it returns False."""


def current_backend() -> Backend:
    return _Asyncio() if anyio.get_cancelled_exc_class() is asyncio.CancelledError else _Trio()


class _AsyncioBell(Bell):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiters: list[asyncio.Future[None]] = []

    def ring(self) -> None:
        if waiters := self._waiters:
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            waiters.clear()

    async def wait(self) -> None:
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            raise


class _Asyncio(Backend):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def bell(self) -> Bell:
        return _AsyncioBell(self._loop)

    def pause(self) -> Awaitable[object]:
        return asyncio.sleep(0)

    def spawn(self, work: Work, tasks: "TaskGroup", context: Context) -> None:
        # Not loop.create_task: an eager task factory would run the handler inside the reader.
        asyncio.Task(work(), loop=self._loop, name="acpgen handler", context=context.copy())

    async def while_readable(self, fd: int, read: Callable[[], bool]) -> None:
        done = self._loop.create_future()

        def on_readable() -> None:
            try:
                if not done.done() and not read():
                    done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        self._loop.add_reader(fd, on_readable)
        try:
            await done
        finally:
            self._loop.remove_reader(fd)


class _TrioBell(Bell):
    def __init__(self, lot: Any) -> None:
        self._lot = lot

    def ring(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    def wait(self) -> Awaitable[object]:
        parked: Awaitable[object] = self._lot.park()
        return parked


class _Trio(Backend):
    def __init__(self) -> None:
        import trio.lowlevel

        self._lowlevel = trio.lowlevel

    def bell(self) -> Bell:
        return _TrioBell(self._lowlevel.ParkingLot())

    def pause(self) -> Awaitable[object]:
        return self._lowlevel.checkpoint()

    def spawn(self, work: Work, tasks: "TaskGroup", context: Context) -> None:
        tasks.create_task(work(), name="acpgen handler", context=context.copy())

    async def while_readable(self, fd: int, read: Callable[[], bool]) -> None:
        while True:
            await self._lowlevel.wait_readable(fd)
            if not read():
                return
