"""Accepting sockets on asyncio."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext
from time import monotonic
from typing import cast

from acpgen.rpc.backend import Condition, current_backend
from acpgen.server._listener._server import Server
from acpgen.server._listener._wire import READ_SIZE, Wire


class _AsyncioWire(Wire):
    def __init__(self, transport: asyncio.Transport, write_timeout: float, changed: Condition) -> None:
        tls = transport.get_extra_info("ssl_object")
        client, server = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        super().__init__(client, server, tls is not None, tls and tls.selected_alpn_protocol(), write_timeout, changed)
        self._transport = transport
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            self.writable = False
        else:
            self._transport.write(data)

    def abort(self) -> None:
        if not self.closed:
            self._transport.abort()

    def on_closed(self) -> None:
        super().on_closed()
        self._clear_timer()

    def _wait_for_change(self, deadline: float) -> Awaitable[object]:
        # A timer that is due sooner is kept, since a new one for each read would slow every request.
        if deadline < self._timer_due:
            self._clear_timer()
            self._timer = asyncio.get_running_loop().call_later(deadline - monotonic(), self._on_timer)
            self._timer_due = deadline
        return self._changed.wait()

    def _on_timer(self) -> None:
        self._clear_timer()
        self._changed.notify_all()

    def _clear_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _pause_reading(self) -> None:
        self._transport.pause_reading()

    def _resume_reading(self) -> None:
        if not self.ended:
            self._transport.resume_reading()

    def _write_eof(self) -> None:
        if self._transport.is_closing() or not self._transport.can_write_eof():
            self._close()
        else:
            with suppress(OSError):
                self._transport.write_eof()

    def _close(self) -> None:
        if not self._transport.is_closing():
            self._transport.close()


class _Protocol(asyncio.BufferedProtocol):
    """Passes a transport's events to its wire. All sockets share one read buffer, since each read is copied at once."""

    __slots__ = ("_buffer", "_open", "_wire")

    def __init__(self, buffer: memoryview, open_wire: Callable[[asyncio.Transport], Wire]) -> None:
        self._buffer = buffer
        self._open = open_wire

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._wire = self._open(cast(asyncio.Transport, transport))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._wire.on_data(bytes(self._buffer[:nbytes]))

    def eof_received(self) -> bool:
        self._wire.on_eof()
        return not self._wire.secure  # True keeps the socket open for the last response, which TLS cannot do.

    def pause_writing(self) -> None:
        self._wire.on_writable(False)

    def resume_writing(self) -> None:
        self._wire.on_writable(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._wire.on_closed()


@asynccontextmanager
async def accepting(server: Server, sockets: list[socket.socket], ssl: SSLContext | None) -> AsyncIterator[None]:
    loop, backend, buffer = asyncio.get_running_loop(), current_backend(), memoryview(bytearray(READ_SIZE))
    tasks: set[asyncio.Task[None]] = set()

    async def serve(wire: Wire) -> None:
        task = asyncio.current_task()
        assert task is not None
        tasks.add(task)
        try:
            await server.serve(wire)
        finally:
            tasks.remove(task)

    def open_wire(transport: asyncio.Transport) -> Wire:
        wire = _AsyncioWire(transport, server.write_timeout, backend.condition())
        backend.detach(partial(serve, wire))
        return wire

    listeners = [
        await loop.create_server(lambda: _Protocol(buffer, open_wire), sock=each, ssl=ssl, backlog=2048)
        for each in sockets
    ]
    try:
        yield
    finally:
        for listener in listeners:
            listener.close()
        try:
            await server.shutdown()
        finally:
            for task in tasks:
                task.cancel()
