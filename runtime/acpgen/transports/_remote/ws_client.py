"""The dialling end of a WebSocket. httpcore2 makes the handshake, and the sans-I/O layer of `websockets` the frames."""

import hashlib
import logging
import secrets
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import TYPE_CHECKING

import anyio
import httpcore2
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State

from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.framing import frame as frame_line
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox, Transport
from acpgen.transports._remote.asyncio_network import WRITE_NOW
from acpgen.transports._remote.network import ERROR_BYTES, NETWORK_ERRORS, Network, header_values, read_body
from acpgen.transports._remote.target import Target, printable
from acpgen.transports.http_wire import peek
from acpgen.transports.log_filter import library_logs_hidden
from acpgen.transports.pacer import Pacer

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_READ_BYTES = 64 * 1024

_ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
"""From RFC 6455, section 4.1."""

_quiet = logging.Logger("acpgen.websockets", logging.CRITICAL)
"""At DEBUG the library logs each frame, with any credentials that its message holds."""

_TEXT, _BINARY, _CONT, _OPEN = Opcode.TEXT, Opcode.BINARY, Opcode.CONT, State.OPEN


class WebSocketClient(Transport):
    repeats_initialize = False
    remote = True

    def __init__(self, target: Target) -> None:
        self._target = target
        self._resources = AsyncExitStack()
        self._stream: httpcore2.AsyncNetworkStream | None = None
        self._write_now: Callable[[bytes], bool] | None = None
        self._control: bytes | None = None
        """The control frame that is due. Only the latest ping needs an answer, so a flood of them fills no queue."""
        self._fragments = bytearray()
        self._is_binary = False
        self._reads_binary: bool | None = None
        """Decided by the peer's first message. Some bridges send text in binary frames; others' are ignored."""
        self._pacer = Pacer()
        self._receiving = self._closing = False

    def another(self) -> Transport:
        return WebSocketClient(self._target)

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self._limits, self._network = limits, Network(self._target, limits)
        # A frame may end in a line feed that is not part of its message.
        self._protocol = Protocol(Side.CLIENT, max_size=limits.max_message_bytes + 1, logger=_quiet)
        self._changed = current_backend().condition()
        self._writing = anyio.Lock(fast_acquire=True)
        self._waiting_for_room = anyio.CancelScope()
        try:
            with library_logs_hidden(), anyio.fail_after(limits.initialize_timeout):
                self._stream = await self._shake_hands()
        except NETWORK_ERRORS as error:
            raise self._target.failed("could not connect to", error) from error
        self._write_now = self._stream.get_extra_info(WRITE_NOW)
        tasks.start_soon(self._write_control_frames)

    async def _shake_hands(self) -> httpcore2.AsyncNetworkStream:
        target, key = self._target, b64encode(secrets.token_bytes(16)).decode()
        own = {"upgrade": "websocket", "connection": "Upgrade", "sec-websocket-key": key, "sec-websocket-version": "13"}
        request = self._network.request("GET", target.with_cookies({**target.headers, **own}))
        connection = await self._network.websocket_connection()
        self._resources.push_async_callback(connection.aclose)
        response = await connection.handle_async_request(request)
        target.keep_cookies(header_values(response, b"set-cookie"))
        if response.status != 101:
            async with aclosing(response.aiter_stream()) as chunks:
                raise target.refused(response.status, await read_body(chunks, ERROR_BYTES))
        proof = b64encode(hashlib.sha1((key + _ACCEPT_SUFFIX).encode(), usedforsecurity=False).digest()).decode()
        if header_values(response, b"sec-websocket-accept") != [proof]:
            raise ConnectionClosed(f"could not connect to {target.place}: its answer is not a WebSocket handshake")
        stream: httpcore2.AsyncNetworkStream = response.extensions["network_stream"]
        return stream

    async def receive(self, inbox: Inbox) -> None:
        assert self._stream is not None
        protocol, read, patience = self._protocol, self._stream.read, self._limits.silence_timeout
        self._receiving = True
        try:
            while protocol.close_rcvd is None and protocol.parser_exc is None:
                if not (data := await read(_READ_BYTES, patience)):
                    break
                protocol.receive_data(data)
                self._note_control_frames()
                self._pacer.heard()
                for frame in protocol.events_received():
                    assert isinstance(frame, Frame)
                    if (message := self._message_of(frame)) is not None:
                        inbox.put_nowait(message)
                if inbox.full and not self._closing:
                    with anyio.CancelScope() as self._waiting_for_room:
                        await inbox.wait_for_room()
        except NETWORK_ERRORS as error:
            raise self._network.failure(error) from error
        finally:
            self._receiving = False
            self._changed.notify_all()
        raise self._why_closed()

    def _message_of(self, frame: Frame) -> bytes | None:
        """The message that a frame completes, if any."""
        opcode = frame.opcode
        if opcode is _TEXT or opcode is _BINARY:
            self._is_binary = opcode is _BINARY
        elif opcode is not _CONT:
            return None
        if frame.fin and opcode is not _CONT:
            data = frame.data
        else:
            self._fragments += frame.data
            if not frame.fin:
                return None
            data, self._fragments = self._fragments, bytearray()
        if type(data) is bytearray and data and data[-1] == 10:
            del data[-1]  # In place, since a message can be large.
        message = bytes(data)
        if self._reads_binary is None and (not self._is_binary or peek(message) is not None):
            self._reads_binary = self._is_binary
        return None if self._is_binary and not self._reads_binary else message

    def try_send(self, message: bytes) -> bool:
        if self._write_now is None or self._protocol.state is not _OPEN or not self._pacer.is_lone():
            return False
        return not self._writing.locked() and self._write_now(self._frames([message]))

    async def send(self, messages: Sequence[bytes]) -> None:
        if self._protocol.state is not _OPEN:
            raise self._why_closed()
        await self._write(self._frames(messages))

    def _frames(self, messages: Sequence[bytes]) -> bytes:
        """Each ends in a line feed, for servers that pipe frames to an agent's standard input as they are."""
        for message in messages:
            self._protocol.send_text(frame_line(message))
        return b"".join(self._protocol.data_to_send())

    async def _write(self, data: bytes) -> None:
        assert self._stream is not None
        try:
            async with self._writing:
                await self._stream.write(data)
        except NETWORK_ERRORS as error:
            raise self._network.failure(error) from error

    def _note_control_frames(self) -> None:
        for frame in self._protocol.data_to_send():
            if frame:
                self._control = frame
                self._changed.notify_all()

    async def _write_control_frames(self) -> None:
        """Send pings, pongs and the close frame, so that reading never waits for a write."""
        with suppress(ConnectionClosed):
            while self._control is not None or self._protocol.state is _OPEN:
                with anyio.move_on_after(self._limits.keepalive_interval):
                    while self._control is None:
                        await self._changed.wait()
                if self._control is None and self._protocol.state is _OPEN:
                    self._protocol.send_ping(b"")
                    self._note_control_frames()
                if (frame := self._control) is not None:
                    await self._write(frame)
                    if self._control is frame:
                        self._control = None
                        self._changed.notify_all()
        self._control = None
        self._changed.notify_all()

    def _why_closed(self) -> ConnectionClosed:
        protocol, place = self._protocol, self._target.place
        ours, theirs = protocol.close_sent, protocol.close_rcvd
        if ours is not None and not protocol.close_rcvd_then_sent:
            if ours.code == CloseCode.MESSAGE_TOO_BIG:
                most = self._limits.max_message_bytes
                return ConnectionClosed(f"{place} sent a message over Limits.max_message_bytes ({most})")
            return ConnectionClosed(f"closed the WebSocket to {place}: {printable(str(ours))}")
        if theirs is not None:
            return ConnectionClosed(f"{place} closed the WebSocket: {printable(str(theirs))}")
        return ConnectionClosed(f"lost the link to {place}")

    async def aclose(self) -> None:
        self._closing = True
        try:
            if self._stream is not None:
                self._waiting_for_room.cancel()
                if self._protocol.state is _OPEN and self._receiving:
                    over_limit = isinstance(self.cause, LimitError)
                    self._protocol.send_close(CloseCode.POLICY_VIOLATION if over_limit else CloseCode.NORMAL_CLOSURE)
                    self._note_control_frames()
                with anyio.move_on_after(self._limits.flush_timeout):
                    while self._receiving or (self._control is not None and self._protocol.close_sent is not None):
                        await self._changed.wait()
        finally:
            with anyio.CancelScope(shield=True), library_logs_hidden():
                await self._resources.aclose()
