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
from typing import Any

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.rpc.framing import LineReader
from acpgen.rpc.transport import Inbox

CAN_POLL = sys.platform != "win32"
_CHUNK = 1 << 16
_LAST_OUTPUT = _HANG_UP_CHECK = 0.25


class Descriptor:
    """Owns one descriptor, used by one task at a time. It is closed only once nothing is using it."""

    def __init__(self, fd: int) -> None:
        mode = os.fstat(fd).st_mode
        self.fd = fd
        self.polled = CAN_POLL and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        self._unblocked = self.polled and os.get_blocking(fd)
        if self._unblocked:
            os.set_blocking(fd, False)
        self._scope: anyio.CancelScope | None = None
        self._users = 0
        self._closing = self._finishing = False
        self._lock = threading.Lock()
        self._threads = anyio.CapacityLimiter(1)

    async def read_lines(self, lines: LineReader, inbox: Inbox | None = None) -> bool:
        """Feed `lines` until the end of input (True), or `finish` or `close` (False). Pause while `inbox` is full."""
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

        if self._closing:
            return False
        with self._in_use():
            with anyio.CancelScope() as self._scope:
                if self._finishing:
                    self.finish()
                while not ended:
                    if not self.polled:
                        lines.feed(data := await self._in_thread(os.read, _CHUNK))
                        ended = not data
                    elif inbox is not None:
                        await current_backend().while_readable(self.fd, read_ready)
                    else:
                        # These lines may go to users' code, which expects to run in a task and not in a callback.
                        await anyio.wait_readable(self.fd)
                        read_ready()
                    while inbox is not None and inbox.full and not ended and not self._writer_gone():
                        with anyio.move_on_after(_HANG_UP_CHECK):
                            await inbox.wait_for_room()
            if self.polled and not self._closing:
                # What the writer left in the pipe is at most the pipe's size.
                for _ in range(16):
                    if not ended:
                        read_ready()
        lines.end_line()
        return ended

    def _writer_gone(self) -> bool:
        """Then the little that is left is read regardless, or stuck handlers would hide the end of input for ever."""
        if not self.polled:
            return self._finishing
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
                        data = data[os.write(self.fd, data) if self.polled else await self._in_thread(os.write, data) :]
                    except BlockingIOError:
                        await anyio.wait_writable(self.fd)
                return
        raise BrokenPipeError("the descriptor is closed")

    def close(self) -> None:
        with self._in_use():
            self._closing = True
        if self._scope is not None:
            self._scope.cancel()

    async def _in_thread(self, function: Callable[[int, Any], Any], argument: Any) -> Any:
        def work() -> Any:
            with self._in_use():
                return function(self.fd, argument)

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
                    if self._unblocked:
                        os.set_blocking(fd, True)  # The mode is shared with whoever else holds the pipe.
                    os.close(fd)
