"""The listener on asyncio: uvicorn's HTTP/1.1 and WebSocket, which are the fastest, and Hypercorn's HTTP/2.

uvicorn's own `Server` is not used, because it takes over the process's signals and polls for the end.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from ssl import SSLContext
from time import monotonic
from typing import Any

import anyio
from uvicorn.config import Config
from uvicorn.protocols.http.auto_zttp_impl import AutoZttpProtocol
from uvicorn.protocols.http.zttp_impl import ZttpProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState
from websockets.frames import Frame
from websockets.protocol import OPEN

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.log import log
from acpgen.server import _asgi as asgi
from acpgen.server.endpoint import Endpoint
from acpgen.transports.ws_bounds import MAX_UNREAD_PONGS, read_less_at_once

_TLS_HELLO = b"\x16\x03"

_quiet = logging.Logger("acpgen.uvicorn", logging.ERROR)
"""uvicorn logs query strings at INFO, and a line at WARNING for each stray client."""
_quiet.parent = log
# At the end of `asyncio.run` every request's task is cancelled, which uvicorn would report as a failure.
_quiet.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)))


class _Http1(ZttpProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.logger, self.access_log = _quiet, False
        self.waiting_since = monotonic()
        super().connection_made(transport)

    def on_response_complete(self) -> None:
        self.waiting_since = monotonic()
        super().on_response_complete()


class _WebSocket(WebSocketsSansIOProtocol):
    _unread_pongs = 0

    def handle_cont(self, event: Frame) -> None:
        """Tiny or empty fragments would each cost an object, which the size limit does not count."""
        if len(self.frames) > 1 and len(self.frames[-2]) < 4096:
            self.frames[-2:] = [self.frames[-2] + self.frames[-1]]
        super().handle_cont(event)

    def handle_ping(self) -> None:
        self._unread_pongs = 0 if self.writable.is_set() else self._unread_pongs + 1
        if self._unread_pongs > MAX_UNREAD_PONGS:
            self.transport.abort()
        else:
            super().handle_ping()

    async def run_asgi(self) -> None:
        read_less_at_once(self.transport)
        self.logger = self.conn.logger = _quiet
        self.scope["extensions"][asgi.FAST_SOCKET] = partial(_BatchSocket, self)  # type: ignore[assignment]
        await super().run_asgi()


class _BatchSocket(asgi.AsgiSocket):
    """Writes a batch at once, where ASGI would decode, encode and write each frame."""

    def __init__(self, protocol: _WebSocket, receive: asgi.Receive, send: asgi.Send) -> None:
        super().__init__(receive, send)
        self._protocol = protocol

    async def accept(self, headers: dict[str, str]) -> None:
        await super().accept(headers)
        # uvicorn would keep the parsed handshake for the socket's life, and never reads it again.
        self._protocol.request.headers.clear()
        del self._protocol.response

    def _write(self, messages: Sequence[bytes]) -> bool:
        protocol = self._protocol
        if protocol.conn.state is not OPEN or protocol.transport.is_closing():
            return False
        for message in messages:
            protocol.conn.send_text(message)
        protocol.transport.write(b"".join(protocol.conn.data_to_send()))
        return True

    def try_send(self, message: bytes) -> bool:
        return self._protocol.writable.is_set() and self._write((message,))

    async def send(self, messages: Sequence[bytes]) -> None:
        await self._protocol.writable.wait()
        if not self._write(messages):
            raise ConnectionClosed("the peer's WebSocket has closed")


class _Server:
    def __init__(self, app: asgi.App, endpoint: Endpoint) -> None:
        self.app = app
        self.limits = endpoint.limits
        self.state = ServerState()
        self.config = Config(
            app,
            interface="asgi3",
            http=_Http1,
            ws=_WebSocket,
            ws_max_size=self.limits.max_message_bytes,
            ws_ping_interval=self.limits.keepalive_interval,
            ws_ping_timeout=None,
            ws_per_message_deflate=False,
            timeout_keep_alive=asgi.KEEP_ALIVE,
            lifespan="off",
            proxy_headers=False,
            log_config=None,
        )
        self.http2: dict[asyncio.Task[Any], asyncio.WriteTransport] = {}
        self._hypercorn: tuple[Any, Any, Any] | None = None

    async def serve_http2(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from hypercorn.asyncio.tcp_server import TCPServer
        from hypercorn.asyncio.worker_context import WorkerContext

        from acpgen.server import hypercorn_host

        if self._hypercorn is None:
            self._hypercorn = hypercorn_host.adapt(self.app), hypercorn_host.configure(self.limits), WorkerContext(None)
        app, config, context = self._hypercorn
        task = asyncio.current_task()
        assert task is not None
        self.http2[task] = writer.transport
        try:
            await hypercorn_host.run(TCPServer(app, task.get_loop(), config, context, {}, reader, writer))
        except Exception:
            log.debug("a client's socket failed", exc_info=True)
        finally:
            del self.http2[task]

    async def sweep(self) -> None:
        """uvicorn would wait for ever for the rest of a request's head."""
        while True:
            await anyio.sleep(asgi.KEEP_ALIVE / 5)
            for each in list(self.state.connections):
                if isinstance(each, _Http1) and (each.cycle is None or each.cycle.response_complete):  # noqa: SIM102
                    if monotonic() - each.waiting_since > asgi.KEEP_ALIVE:
                        each.transport.abort()

    async def close(self) -> None:
        if self._hypercorn is not None:
            await self._hypercorn[2].terminated.set()
        for each in list(self.state.connections):
            if not isinstance(each, _WebSocket):
                each.shutdown()
        with anyio.move_on_after(self.limits.shutdown_timeout / 10):
            while self.state.connections or self.state.tasks or self.http2:
                await anyio.sleep(0.002)
        for transport in [*(each.transport for each in self.state.connections), *self.http2.values()]:
            transport.abort()
        if tasks := {*self.state.tasks, *self.http2}:
            _, stuck = await asyncio.wait(tasks, timeout=self.limits.shutdown_timeout / 50)
            for task in stuck:
                task.cancel()
        await asyncio.sleep(0)


class _Chooser(AutoZttpProtocol):
    """Hands a socket to the protocol that its first bytes or its TLS handshake ask for."""

    def __init__(self, server: _Server) -> None:
        super().__init__(server.config, server.state, {})
        self._server = server

    def _switch(self, http2: bool, initial_data: bytes = b"") -> None:
        protocol: asyncio.Protocol
        if initial_data.startswith(_TLS_HELLO):
            self.transport.close()  # The HTTP parser would wait for the end of a line, and the client for a reply.
            return
        if http2 or b"\r\nupgrade: h2c\r\n" in initial_data[:8192].lower():
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._server.serve_http2)
        else:
            protocol = _Http1(self.config, self.server_state, {})
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        if initial_data:
            protocol.data_received(initial_data)


@asynccontextmanager
async def serving(
    app: asgi.App, endpoint: Endpoint, sockets: list[socket.socket], ssl: SSLContext | None
) -> AsyncIterator[None]:
    server, loop = _Server(app, endpoint), asyncio.get_running_loop()
    doors = [await loop.create_server(partial(_Chooser, server), sock=each, ssl=ssl, backlog=2048) for each in sockets]
    sweeper = loop.create_task(server.sweep())
    try:
        yield
    finally:
        sweeper.cancel()
        for door in doors:
            door.close()
        with anyio.CancelScope(shield=True):
            async with endpoint.stopped():
                await server.close()
