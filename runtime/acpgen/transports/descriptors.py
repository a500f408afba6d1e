"""Reading and writing file descriptors without blocking the event loop.

Pipes and sockets are polled. Anything else gets a thread: files and Windows pipes cannot be polled, and a terminal
must stay in blocking mode, which it shares with the user's shell.
"""

import os
import select
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.rpc.framing import LineReader
from acpgen.rpc.transport import Inbox

T = TypeVar("T")

CAN_POLL = sys.platform != "win32"
_CHUNK = 1 << 16
_LAST_OUTPUT = _HANG_UP_CHECK = 0.25
_LAST_READS = 16
"""Enough to empty a pipe whose writer has exited. A grandchild may go on writing to it for ever."""


class Descriptor:
    """Owns one descriptor, used by one task at a time. It is closed only once nothing is using it."""

    def __init__(self, fd: int) -> None:
        mode = os.fstat(fd).st_mode
        self.fd = fd
        self.polled = CAN_POLL and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        self._unblocked = False
        if sys.platform != "win32" and self.polled and os.get_blocking(fd):
            os.set_blocking(fd, False)
            self._unblocked = True
        self._scope: anyio.CancelScope | None = None
        self._users = 0
        self._closing = self._finishing = False
        self._lock = threading.Lock()
        self._threads = anyio.CapacityLimiter(1)

    async def read_lines(self, lines: LineReader, inbox: Inbox | None = None) -> bool:
        """Feed `lines` until the end of input (True), or `finish` or `close` (False). Pause while `inbox` is full."""
        if self._closing:
            return False
        with self._in_use():
            ended = await (self._read_polled if self.polled else self._read_in_threads)(lines, inbox)
        lines.end_line()
        return ended

    async def _read_polled(self, lines: LineReader, inbox: Inbox | None) -> bool:
        ended = False

        def read_ready() -> bool:
            """Returns whether to go on reading."""
            nonlocal ended
            try:
                data = os.read(self.fd, _CHUNK)
            except BlockingIOError:
                return True
            ended = not data
            lines.feed(data)
            return not ended and not (inbox is not None and inbox.full)

        with self._until_finished():
            while not ended:
                if inbox is not None:
                    await current_backend().while_readable(self.fd, read_ready)
                    if not ended:
                        await self._wait_for_room(inbox)
                else:
                    # These lines may go to users' code, which expects to run in a task and not in a callback.
                    await anyio.wait_readable(self.fd)
                    read_ready()
        for _ in range(_LAST_READS):
            if not (ended or self._closing):
                read_ready()
        return ended

    async def _read_in_threads(self, lines: LineReader, inbox: Inbox | None) -> bool:
        # The thread leaves its result here, so that none is lost when the time runs out while the loop is busy.
        arrived: list[bytes] = []
        waiting, last_reads = False, _LAST_READS

        def read() -> None:
            nonlocal waiting
            waiting = True
            arrived.append(os.read(self.fd, _CHUNK))
            waiting = False

        while last_reads and not (waiting or self._closing):
            last_reads -= self._finishing
            with self._until_finished():
                if inbox is not None:
                    await self._wait_for_room(inbox)
                await self._in_thread(read)
            while arrived:
                if not (data := arrived.pop(0)):
                    return True
                lines.feed(data)
        return False

    def _until_finished(self) -> anyio.CancelScope:
        self._scope = anyio.CancelScope()
        if self._finishing:
            self.finish()
        return self._scope

    async def _wait_for_room(self, inbox: Inbox) -> None:
        """Once the writer has gone, the little that is left is read anyway, or stuck handlers would hide the end."""
        while inbox.full and not ((self._finishing and not self.polled) or self._writer_gone()):
            with anyio.move_on_after(_HANG_UP_CHECK):
                await inbox.wait_for_room()

    def _writer_gone(self) -> bool:
        if sys.platform == "win32":
            from acpgen.transports.windows import writer_has_closed

            return writer_has_closed(self.fd)
        poller = select.poll()
        poller.register(self.fd, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        return bool(poller.poll(0))

    def finish(self) -> None:
        """Make `read_lines` return soon with all that is already written, even if the other end stays open."""
        self._finishing = True
        if self._scope is not None:
            self._scope.deadline = anyio.current_time() + _LAST_OUTPUT

    async def write(self, data: memoryview) -> None:
        if not self._closing:
            with self._in_use(), anyio.CancelScope() as self._scope:
                while data:
                    try:
                        data = data[os.write(self.fd, data) if self.polled else await self._write_in_thread(data) :]
                    except BlockingIOError:
                        await anyio.wait_writable(self.fd)
                return
        raise BrokenPipeError("the descriptor is closed")

    def close(self) -> None:
        with self._in_use():
            self._closing = True
        if self._scope is not None:
            self._scope.cancel()

    async def _write_in_thread(self, data: memoryview) -> int:
        return await self._in_thread(lambda: os.write(self.fd, data))

    async def _in_thread(self, function: Callable[[], T]) -> T:
        def work() -> T:
            with self._in_use():
                return function()

        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._closing and not self._users and self.fd >= 0:
                    fd, self.fd = self.fd, -1
                    if sys.platform != "win32" and self._unblocked:
                        os.set_blocking(fd, True)  # The mode is shared with whoever else holds the pipe.
                    os.close(fd)
