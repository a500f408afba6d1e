"""One accepted socket, with the same behaviour on asyncio and trio."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import anyio

from acpgen.rpc.backend import Condition
from acpgen.rpc.errors import ConnectionClosed

READ_SIZE = 64 * 1024
"""The most that is read at once. Parsing more, as tiny frames, would hold up every other connection."""

KEEP_ALIVE = 75
"""How long an idle socket is kept: longer than proxies and clients keep theirs, so that they close it first."""

MAX_HEAD_BYTES = 64 * 1024


class Wire(ABC):
    """Reading pauses while nobody takes the data. Writes never wait, so a writer calls `drain` after them."""

    def __init__(
        self, client: Any, server: Any, secure: bool, alpn: str | None, write_timeout: float, changed: Condition
    ) -> None:
        self.client, self.server = tuple(client or ())[:2], tuple(server or ())[:2]
        self.secure = secure
        self.alpn = alpn
        self.writable = True
        """False while too much is unsent, and once the socket has closed."""
        self.closed = False
        self.on_end: Callable[[], object] | None = None
        """Called when the peer stops sending."""
        self.ended = False
        self._write_timeout = write_timeout
        self._stopped = self._awaiting_data = False
        self._unread = b""
        self._take: Callable[[bytes], bool] | None = None
        self._failure: Exception | None = None
        self._changed = changed

    async def read_each(self, take: Callable[[bytes], bool]) -> None:
        """Pass data to `take` as it arrives, until that returns False. Raises `ConnectionClosed` at the end of input.

        On asyncio, `take` runs in the event loop's read callback, which saves a task switch for each message.
        """
        self._take = take
        try:
            if data := self._unread:
                self._unread = b""
                self._resume_reading()
                self.on_data(data)
            while self._take is take:
                if self.ended or self._stopped:
                    raise ConnectionClosed("the peer's socket has closed")
                await self._changed.wait()
        finally:
            if self._take is take:
                self._take = None
        if self._failure is not None:
            raise self._failure

    async def read(self, timeout: float) -> bytes:
        """The next data, or b"" if none comes in time. Raises `ConnectionClosed` at the end of input."""
        deadline = monotonic() + timeout
        self._awaiting_data = True
        try:
            while not self._unread:
                if self.ended or self._stopped:
                    raise ConnectionClosed("the peer's socket has closed")
                if monotonic() >= deadline:
                    return b""
                await self._wait_for_change(deadline)
        finally:
            self._awaiting_data = False
        data, self._unread = self._unread, b""
        self._resume_reading()
        return data

    def unread(self, data: bytes) -> None:
        """Put back data that belongs to the next protocol on this socket."""
        self._unread = data + self._unread

    def stop_reading(self) -> None:
        """Treat the input as ended, so that the protocol finishes what it has begun and then closes."""
        self._stopped = True
        self._changed.notify_all()

    async def drain(self) -> None:
        """Wait until little is unsent. Raises `ConnectionClosed` if the socket closes or the peer stops reading."""
        if self.writable:
            return
        with anyio.move_on_after(self._write_timeout):
            while not (self.writable or self.closed):
                await self._changed.wait()
        if not self.writable:
            self.abort()
            raise ConnectionClosed("the peer's socket has closed")

    async def linger(self, timeout: float) -> None:
        """Stop sending, and discard input until the peer stops too.

        Closing a socket that has unread input resets it, and the peer may then never see our last output.
        """
        self._write_eof()
        self._take, self._unread = lambda data: True, b""
        self._resume_reading()
        with anyio.move_on_after(timeout):
            while not self.ended:
                await self._changed.wait()

    async def aclose(self) -> None:
        """Close once the peer has taken what is unsent."""
        self._close()
        with anyio.move_on_after(self._write_timeout):
            while not self.closed:
                await self._changed.wait()

    def on_data(self, data: bytes) -> None:
        if self._take is None:
            self._unread += data
            if self._awaiting_data:
                self._awaiting_data = False
                self._changed.notify_all()
            else:
                self._pause_reading()
            return
        try:
            if self._take(data):
                return
        except Exception as error:
            self._failure = error
        self._take = None
        self._changed.notify_all()

    def on_eof(self) -> None:
        self.ended = True
        self._changed.notify_all()
        if self.on_end is not None:
            self.on_end()

    def on_writable(self, writable: bool) -> None:
        self.writable = writable and not self.closed
        self._changed.notify_all()

    def on_closed(self) -> None:
        self.closed, self.writable = True, False
        self.on_eof()

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send data, or drop it if the socket has closed."""

    @abstractmethod
    def abort(self) -> None:
        """Close now, and drop what is unsent."""

    @abstractmethod
    def _wait_for_change(self, deadline: float) -> Awaitable[object]:
        """Wait for `_changed`, but not beyond a time on the monotonic clock. This may return early."""

    @abstractmethod
    def _pause_reading(self) -> None: ...

    @abstractmethod
    def _resume_reading(self) -> None: ...

    @abstractmethod
    def _write_eof(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...
