"""A network backend for httpcore2 on asyncio's own transports.

httpcore2's default backend stops and starts watching the socket for each read, and yields to the loop before each read
and write. That is a large part of a round trip. On trio the default backend is used.
"""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Iterable
from ssl import SSLContext
from typing import Any, cast

import httpcore2

WRITE_NOW = "acpgen.write_now"
"""The name of a stream's extra: a function that writes bytes at once, or returns False if that needs waiting."""

_READ_AHEAD = 256 * 1024
_GATHER = 16 * 1024
_PIECE = 64 * 1024
"""How much httpcore2 reads at a time."""


class _Scratch(threading.local):
    """All of a thread's sockets read into this. Otherwise asyncio would allocate as much for each read."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_READ_AHEAD))


_scratch = _Scratch()


class AsyncioBackend(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[object] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        loop = asyncio.get_running_loop()
        # uvloop cannot try a host's addresses side by side, nor can asyncio with eager tasks before Python 3.12.8.
        side_by_side = isinstance(loop, asyncio.BaseEventLoop) and loop.get_task_factory() is None
        options: dict[str, Any] = {"happy_eyeballs_delay": 0.25} if side_by_side else {}
        try:
            async with asyncio.timeout(timeout):
                _, stream = await loop.create_connection(_Stream, host, port, **options)
        except OSError as error:
            raise httpcore2.ConnectError from error
        return stream


class _Stream(httpcore2.AsyncNetworkStream, asyncio.BufferedProtocol):
    """One task may read while another writes."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._received: deque[bytes] = deque()
        self._received_bytes = 0
        self._reading_paused = self._writing_paused = self._lost = False
        self._error: Exception | None = None
        self._readable, self._writable = _Signal(self._loop), _Signal(self._loop)
        self._buffer = _scratch.buffer
        self._gathered = b""
        """Small writes that wait for the next one, so that a request's head and body take one system call."""

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def get_buffer(self, size_hint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, size: int) -> None:
        for start in range(0, size, _PIECE):
            self._received.append(bytes(self._buffer[start : min(start + _PIECE, size)]))
        self._received_bytes += size
        if self._received_bytes > _READ_AHEAD and not self._reading_paused:
            self._reading_paused = True
            self._transport.pause_reading()
        self._readable.wake()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._writable.wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._lost, self._error = True, error
        self._readable.close()
        self._writable.close()

    # Called by httpcore2.

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._flush()
        if self._received:
            await asyncio.sleep(0)  # A peer that floods this socket must not keep the loop from other work.
        while not self._received:
            if self._error is not None:
                raise httpcore2.ReadError from self._error
            if self._lost:
                return b""
            if self._reading_paused:
                self._reading_paused = False
                self._transport.resume_reading()
            if not await self._readable.wait(timeout):
                raise httpcore2.ReadTimeout
        data = self._received.popleft()
        if len(data) > max_bytes:
            self._received.appendleft(data[max_bytes:])
            data = data[:max_bytes]
        self._received_bytes -= len(data)
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if len(self._gathered) + len(buffer) <= _GATHER and self._is_writable():
            if buffer and not self._gathered:
                self._loop.call_soon(self._flush)
            self._gathered += buffer
            return
        # In pieces, so that the timeout is for a stall and not for a slow link.
        for start in range(0, len(buffer), _READ_AHEAD):
            while not self._write_now(buffer[start : start + _READ_AHEAD]):
                if self._lost or self._transport.is_closing():
                    raise httpcore2.WriteError from self._error
                if not await self._writable.wait(timeout):
                    raise httpcore2.WriteTimeout

    def _write_now(self, data: bytes) -> bool:
        if not self._is_writable():
            return False
        self._flush()
        self._transport.write(data)
        return True

    def _is_writable(self) -> bool:
        return not (self._writing_paused or self._lost or self._transport.is_closing())

    def _flush(self) -> None:
        if data := self._gathered:
            self._gathered = b""
            if not self._transport.is_closing():
                self._transport.write(data)

    async def start_tls(
        self, ssl_context: SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        try:
            secured = await self._loop.start_tls(
                self._transport, self, ssl_context, server_hostname=server_hostname, ssl_handshake_timeout=timeout
            )
        except OSError as error:
            raise httpcore2.ConnectError from error
        if secured is None:
            raise httpcore2.ConnectError("the server closed the socket after the TLS handshake")
        self._transport = secured
        return self

    async def aclose(self) -> None:
        if not self._lost:
            self._flush()
            self._transport.abort()
            await asyncio.sleep(0)  # The loop closes the socket on its next turn.

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return bool(self._received) or self._lost
        return self._write_now if info == WRITE_NOW else self._transport.get_extra_info(info)


class _Signal:
    """Wakes the one task that waits for it. One timer serves many waits, as a timer for each would slow every read."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiter: asyncio.Future[bool] = loop.create_future()
        self._deadline = self._timer_due = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def wait(self, timeout: float | None) -> "asyncio.Future[bool]":
        """Gives False if the time ran out."""
        self._waiter = self._loop.create_future()
        self._deadline = math.inf if timeout is None else self._loop.time() + timeout
        if self._deadline < self._timer_due:
            self._set_timer(self._deadline)
        return self._waiter

    def wake(self) -> None:
        if not self._waiter.done():
            self._waiter.set_result(True)

    def close(self) -> None:
        self.wake()
        self._set_timer(math.inf)

    def _set_timer(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer_due = due
        self._timer = None if due == math.inf else self._loop.call_at(due, self._on_timer)

    def _on_timer(self) -> None:
        if not self._waiter.done() and self._deadline <= self._timer_due:
            self._waiter.set_result(False)
        self._set_timer(math.inf if self._waiter.done() else self._deadline)
