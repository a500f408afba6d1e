"""A network backend for httpcore2 on asyncio's own transports.

httpcore2's default backend stops and starts watching the socket for each read, and yields to the loop before each read
and write. That is a large part of a round trip. On trio the default backend is used.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from ssl import SSLContext
from typing import Any, cast

import httpcore2

WRITE_NOW = "acpgen.write_now"
"""The name of a stream's extra: a function that writes bytes at once, or returns False if that needs waiting."""

_READ_AHEAD = 256 * 1024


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
        # uvloop cannot try a host's addresses side by side.
        options: dict[str, Any] = {"happy_eyeballs_delay": 0.25} if isinstance(loop, asyncio.BaseEventLoop) else {}
        try:
            async with asyncio.timeout(timeout):
                _, stream = await loop.create_connection(_Stream, host, port, **options)
        except OSError as error:
            raise httpcore2.ConnectError from error
        return stream


class _Stream(httpcore2.AsyncNetworkStream, asyncio.Protocol):
    """One task may read while another writes."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._received: deque[bytes] = deque()
        self._received_bytes = 0
        self._reading_paused = self._writing_paused = self._lost = False
        self._error: Exception | None = None
        self._readable = self._loop.create_future()
        self._writable = self._loop.create_future()

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received.append(data)
        self._received_bytes += len(data)
        if self._received_bytes > _READ_AHEAD and not self._reading_paused:
            self._reading_paused = True
            self._transport.pause_reading()
        _wake(self._readable, True)

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        _wake(self._writable, True)

    def connection_lost(self, error: Exception | None) -> None:
        self._lost, self._error = True, error
        _wake(self._readable, True)
        _wake(self._writable, True)

    # Called by httpcore2.

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while not self._received:
            if self._error is not None:
                raise httpcore2.ReadError from self._error
            if self._lost:
                return b""
            if self._reading_paused:
                self._reading_paused = False
                self._transport.resume_reading()
            self._readable = self._loop.create_future()
            if not await self._wait(self._readable, timeout):
                raise httpcore2.ReadTimeout
        data = self._received.popleft()
        if len(data) > max_bytes:
            self._received.appendleft(data[max_bytes:])
            data = data[:max_bytes]
        self._received_bytes -= len(data)
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        # In pieces, so that the timeout is for a stall and not for a slow link.
        for start in range(0, len(buffer), _READ_AHEAD):
            while not self._write_now(buffer[start : start + _READ_AHEAD]):
                if self._lost or self._transport.is_closing():
                    raise httpcore2.WriteError from self._error
                self._writable = self._loop.create_future()
                if not await self._wait(self._writable, timeout):
                    raise httpcore2.WriteTimeout

    def _write_now(self, data: bytes) -> bool:
        if self._writing_paused or self._lost or self._transport.is_closing():
            return False
        self._transport.write(data)
        return True

    async def _wait(self, signal: "asyncio.Future[bool]", timeout: float | None) -> bool:
        if timeout is None:
            return await signal
        timer = self._loop.call_later(timeout, _wake, signal, False)
        try:
            return await signal
        finally:
            timer.cancel()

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
            self._transport.abort()
            await asyncio.sleep(0)  # The loop closes the socket on its next turn.

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":
            return bool(self._received) or self._lost
        return self._write_now if info == WRITE_NOW else self._transport.get_extra_info(info)


def _wake(signal: "asyncio.Future[bool]", in_time: bool) -> None:
    if not signal.done():
        signal.set_result(in_time)
