"""WebSocket on one socket, after an HTTP/1.1 request that asked for it."""

import logging
from collections.abc import Iterable
from functools import partial

from websockets import http11
from websockets.datastructures import Headers
from websockets.frames import CloseCode, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.server import ServerProtocol

from acpgen.rpc.errors import ConnectionClosed
from acpgen.server._exchange import Refused, Request, Response, encode_headers, is_utf8
from acpgen.server._listener._http1_syntax import response_head
from acpgen.server._listener._site import Site
from acpgen.server._listener._wire import Wire
from acpgen.server._socket_link import Deliver, Socket

_MAX_UNREAD_PONGS = 1000
"""Pongs are written without waiting, so a peer that pings and never reads would fill memory with them."""

_LARGE_FRAME = 32 * 1024
"""Above this size, writing a frame by itself costs less than copying it into a batch."""

_HANDSHAKE_HEADERS = ("connection", "upgrade", "sec-websocket-key", "sec-websocket-version")

_silent = logging.Logger("acpgen.websockets", logging.CRITICAL)
"""For the websockets library, which at DEBUG logs headers and frames, credentials included. It has no parent."""


async def serve_websocket(site: Site, wire: Wire, request: Request) -> None:
    limits = site.endpoint.limits
    proof = _check_handshake(request)
    socket = _WebSocket(wire, proof or "", limits.max_message_bytes)
    if proof is None:
        await socket.deny(Refused(400, "this is not a valid handshake of WebSocket version 13").response())
    else:
        await site.serve_socket(request, socket)
    await wire.linger(limits.flush_timeout)


def _check_handshake(request: Request) -> str | None:
    """The value for `Sec-WebSocket-Accept`, or None if the handshake is malformed."""
    try:
        headers = Headers({name: request.headers[name] for name in _HANDSHAKE_HEADERS})
    except (KeyError, ValueError):
        return None
    answer = ServerProtocol(logger=_silent).accept(http11.Request("/", headers))
    return answer.headers.get("Sec-WebSocket-Accept")


class _WebSocket(Socket):
    def __init__(self, wire: Wire, proof: str, max_message_bytes: int) -> None:
        self._wire = wire
        self._proof = proof
        # One byte more is for the newline that a peer may put after its largest message.
        self._protocol = Protocol(Side.SERVER, max_size=max_message_bytes + 1, logger=_silent)
        self._accepted = self._binary = False
        self._fragments = bytearray()
        self._unread_pongs = 0

    async def accept(self, headers: dict[str, str]) -> None:
        headers = headers | {"upgrade": "websocket", "connection": "Upgrade", "sec-websocket-accept": self._proof}
        self._wire.write(response_head(101, tuple(encode_headers(headers))))
        self._accepted = True

    async def deny(self, response: Response) -> None:
        response.headers["connection"] = "close"
        self._wire.write(response_head(response.status, tuple(response.raw_headers())) + response.body)

    async def receive(self, deliver: Deliver) -> None:
        await self._wire.read_each(partial(self._take, deliver))

    def _take(self, deliver: Deliver, data: bytes) -> bool:
        protocol, has_room = self._protocol, True
        protocol.receive_data(data)
        for frame in protocol.events_received():
            assert not isinstance(frame, http11.Request | http11.Response)
            if frame.opcode is Opcode.PING:
                self._unread_pongs = 0 if self._wire.writable else self._unread_pongs + 1
            elif frame.opcode <= Opcode.BINARY:
                if frame.opcode is not Opcode.CONT:
                    self._binary = frame.opcode is Opcode.BINARY
                if (message := self._assemble(bytes(frame.data), frame.fin)) is None:
                    continue
                if not self._binary and not is_utf8(message):
                    protocol.fail(CloseCode.INVALID_DATA, "a text frame is not UTF-8")
                    break
                has_room = deliver(message, self._binary)
        self._flush()
        if self._unread_pongs > _MAX_UNREAD_PONGS:
            self._wire.abort()
        if protocol.state is not State.OPEN:
            self._fragments.clear()
            close = protocol.close_rcvd or protocol.close_sent
            raise ConnectionClosed(f"the peer's WebSocket has closed (code {int(close.code) if close else 1006})")
        return has_room

    def _assemble(self, data: bytes, last: bool) -> bytes | None:
        """The message that a frame completes. Fragments share one buffer, so tiny ones cost only their bytes."""
        if last and not self._fragments:
            return data
        self._fragments += data
        if not last:
            return None
        message, self._fragments = bytes(self._fragments), bytearray()
        return message

    def _flush(self) -> None:
        if pieces := self._protocol.data_to_send():
            self._wire.write(b"".join(pieces))

    def try_send(self, frame: bytes) -> bool:
        if not self._wire.writable or self._protocol.state is not State.OPEN:
            return False
        self._protocol.send_text(frame)
        self._flush()
        return True

    async def send(self, frames: Iterable[bytes]) -> None:
        await self._wire.drain()
        if self._protocol.state is not State.OPEN:
            raise ConnectionClosed("the peer's WebSocket has closed")
        for frame in frames:
            self._protocol.send_text(frame)
            if len(frame) > _LARGE_FRAME:
                self._flush()
        self._flush()

    def ping(self) -> None:
        if self._accepted and self._wire.writable and self._protocol.state is State.OPEN:
            self._protocol.send_ping(b"")
            self._flush()

    async def close(self, code: int, reason: str) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(code, reason)
            self._flush()
