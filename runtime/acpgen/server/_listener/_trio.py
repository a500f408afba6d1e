"""Accepting sockets on trio."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ssl import SSLContext
from time import monotonic

import trio

from acpgen.rpc.backend import current_backend
from acpgen.server._listener._server import Server
from acpgen.server._listener._wire import KEEP_ALIVE, READ_SIZE, Wire

_MAX_UNSENT = 64 * 1024
_SOCKET_ERRORS = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class _TrioWire(Wire):
    """One task reads the stream and one writes it, as an asyncio transport would."""

    def __init__(self, plain: trio.SocketStream, tls: "trio.SSLStream[trio.SocketStream] | None", timeout: float):
        backend, alpn = current_backend(), tls.selected_alpn_protocol() if tls else None
        client, server = plain.socket.getpeername(), plain.socket.getsockname()
        super().__init__(client, server, tls is not None, alpn, timeout, backend.condition())
        self._plain = plain
        self._stream = tls or plain
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._paused = self._eof_wanted = self._close_wanted = False
        self._resumed, self._queued = backend.condition(), backend.condition()
        self._running = trio.CancelScope()

    async def run(self) -> None:
        """Move data until the socket closes."""
        with self._running:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read_all)
                await self._write_all()
                nursery.cancel_scope.cancel()
        self._plain.socket.close()
        self.on_closed()

    async def _read_all(self) -> None:
        try:
            while data := await self._stream.receive_some(READ_SIZE):
                self.on_data(bytes(data))
                while self._paused:
                    await self._resumed.wait()
        except _SOCKET_ERRORS:
            self.abort()
        self.on_eof()

    async def _write_all(self) -> None:
        with suppress(*_SOCKET_ERRORS):
            while self._unsent or not self._close_wanted:
                if self._unsent:
                    data, self._unsent = b"".join(self._unsent), []
                    await self._stream.send_all(data)
                    self._count_unsent(-len(data))
                elif self._eof_wanted:
                    self._eof_wanted = False
                    await self._plain.send_eof()
                else:
                    await self._queued.wait()
            await self._stream.aclose()

    def _count_unsent(self, change: int) -> None:
        self._unsent_bytes += change
        if self.writable != (self._unsent_bytes <= _MAX_UNSENT):
            self.on_writable(not self.writable)

    def write(self, data: bytes) -> None:
        if not self.closed:
            self._unsent.append(data)
            self._count_unsent(len(data))
            self._queued.notify_all()

    def abort(self) -> None:
        self._running.cancel()

    async def _wait_for_change(self, deadline: float) -> None:
        with trio.move_on_after(max(0, deadline - monotonic())):
            await self._changed.wait()

    def _pause_reading(self) -> None:
        self._paused = True

    def _resume_reading(self) -> None:
        self._paused = False
        self._resumed.notify_all()

    def _write_eof(self) -> None:
        # TLS cannot close one direction alone.
        self._eof_wanted, self._close_wanted = not self.secure, self.secure
        self._queued.notify_all()

    def _close(self) -> None:
        self._close_wanted = True
        self._queued.notify_all()


async def _open_wire(plain: trio.SocketStream, ssl: SSLContext | None, write_timeout: float) -> _TrioWire | None:
    with trio.move_on_after(KEEP_ALIVE), suppress(*_SOCKET_ERRORS):
        tls = trio.SSLStream(plain, ssl, server_side=True, https_compatible=True) if ssl else None
        if tls is not None:
            await tls.do_handshake()
        return _TrioWire(plain, tls, write_timeout)
    return None


@asynccontextmanager
async def accepting(server: Server, sockets: list[socket.socket], ssl: SSLContext | None) -> AsyncIterator[None]:
    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(each)) for each in sockets]
    # Shielded, so that connections outlive a cancelled caller for long enough to be told of the shutdown.
    everything, listening = trio.CancelScope(shield=True), trio.CancelScope()

    async def serve_one(plain: trio.SocketStream) -> None:
        if wire := await _open_wire(plain, ssl, server.write_timeout):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wire.run)
                await server.serve(wire)

    async def accept() -> None:
        with everything:
            async with trio.open_nursery() as connections:
                with listening:
                    await trio.serve_listeners(serve_one, listeners, handler_nursery=connections)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(accept)
        try:
            yield
        finally:
            listening.cancel()
            try:
                await server.shutdown()
            finally:
                everything.cancel()
