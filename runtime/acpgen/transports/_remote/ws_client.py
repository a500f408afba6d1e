"""The dialling end of a WebSocket, on the `websockets` library's asyncio or trio client."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import anyio
import websockets.exceptions
from websockets.frames import CONT, DATA_OPCODES, PING, TEXT, CloseCode, Frame
from websockets.protocol import OPEN

from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox, Transport
from acpgen.transports._remote.remote_client import Target, printable
from acpgen.transports.pacer import Pacer
from acpgen.transports.ws_bounds import MAX_UNREAD_PONGS, read_less_at_once

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_quiet = logging.Logger("acpgen.websockets", logging.CRITICAL)
"""The library logs a traceback when its socket is closed under it. Callers get each failure as `ConnectionClosed`."""


class WebSocketClient(Transport):
    repeats_initialize = False

    def __init__(self, target: Target) -> None:
        self._target = target
        self._socket: Any = None
        self._inbox: Inbox | None = None
        self._early: list[bytes] = []
        """What arrives between the handshake and `receive`."""
        self._fragments: bytearray | None = None
        self._paused = self._closing = False
        self._pacer = Pacer()
        self._unread_pongs = 0
        self._heard_at = monotonic()

    def another(self) -> Transport:
        return WebSocketClient(self._target)

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self._limits, self._tasks = limits, tasks
        self._on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
        target = self._target
        try:
            self._socket = await self._dial(target.with_cookies(target.headers))
            target.keep_cookies(self._socket.response.headers.get_all("set-cookie"))
            if self._on_asyncio:
                read_less_at_once(self._socket.transport)
        except websockets.exceptions.InvalidStatus as refusal:
            target.keep_cookies(refusal.response.headers.get_all("set-cookie"))
            raise target.refused(refusal.response.status_code, refusal.response.body) from None
        except Exception as error:
            raise target.failed("could not connect to", error) from error

    async def _dial(self, headers: dict[str, str]) -> Any:
        library: Any
        if self._on_asyncio:
            import websockets.asyncio.client as library
        else:
            import websockets.trio.client as library
        target, limits = self._target, self._limits
        dialler = library.connect(
            target.url,
            additional_headers=headers,
            logger=_quiet,
            compression=None,
            proxy=None if target.is_local else True,
            open_timeout=limits.initialize_timeout,
            ping_interval=limits.keepalive_interval,
            ping_timeout=None,  # A pong can wait behind messages that we are slow to read.
            close_timeout=limits.flush_timeout,
            max_size=limits.max_message_bytes,
            create_connection=partial(self._make_socket, library.ClientConnection),
            **({"ssl": target.ssl} if target.ssl else {}),
        )
        # A redirect would take the caller's headers to a place that the caller did not name.
        dialler.process_redirect = lambda refusal: refusal
        return await (dialler if self._on_asyncio else dialler.connect(self._tasks))

    def _make_socket(self, kind: Any, *args: Any, **options: Any) -> Any:
        """Take data frames as they are parsed: the library's queue would cost a wait and a decode for each."""
        socket = self._socket = kind(*args, **options)
        process, connect = socket.process_event, socket.protocol.connect

        def without_host() -> Any:
            """The library would send the caller's `Host` as well as its own."""
            request = connect()
            del request.headers["host"]
            return request

        if "host" in self._target.headers:
            socket.protocol.connect = without_host

        def process_event(event: Any) -> None:
            self._heard_at = monotonic()
            if type(event) is Frame and event.opcode in DATA_OPCODES:
                self._on_frame(event)
                return
            if self._on_asyncio and type(event) is Frame and event.opcode is PING:
                self._unread_pongs = self._unread_pongs + 1 if socket.paused else 0
                if self._unread_pongs > MAX_UNREAD_PONGS:
                    socket.transport.abort()
            process(event)

        socket.process_event = process_event
        return socket

    def _on_frame(self, frame: Frame) -> None:
        """Binary messages are ignored (WS-1)."""
        if frame.opcode is TEXT and frame.fin:
            message = bytes(frame.data)
        else:
            if frame.opcode is not CONT:
                self._fragments = bytearray() if frame.opcode is TEXT else None
            if self._fragments is None:
                return
            self._fragments += frame.data
            if not frame.fin:
                return
            message, self._fragments = bytes(self._fragments), None
        inbox = self._inbox
        if inbox is None:
            self._early.append(message)
        else:
            self._pacer.heard()
            inbox.put_nowait(message)
        if (inbox is None or inbox.full) and not self._paused and not self._closing:
            self._paused = True
            self._socket.recv_messages.pause()
            if inbox is not None:
                self._filled.ring()

    async def _resume_with_room(self, inbox: Inbox) -> None:
        while True:
            await inbox.wait_for_room()
            self._resume()
            await self._filled.wait()

    def _resume(self) -> None:
        if self._paused:
            self._paused, self._heard_at = False, monotonic()
            self._socket.recv_messages.resume()

    async def receive(self, inbox: Inbox) -> None:
        self._inbox = inbox
        while self._early:
            early, self._early = self._early, []
            for message in early:
                inbox.put_nowait(message)
        self._filled = current_backend().bell()
        self._tasks.start_soon(self._resume_with_room, inbox)
        patience = self._limits.silence_timeout
        while (left := patience if self._paused else self._heard_at + patience - monotonic()) > 0:
            with anyio.move_on_after(left):
                await self._socket.wait_closed()
                raise self._why_closed()
        raise self._target.silent(patience)

    def try_send(self, message: bytes) -> bool:
        socket = self._socket
        if not self._on_asyncio or socket.paused or socket.protocol.state is not OPEN or not self._pacer.is_lone():
            return False
        socket.protocol.send_text(message)
        socket.send_data()
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        protocol = self._socket.protocol
        try:
            async with self._socket.send_context():
                for message in messages:
                    protocol.send_text(message)
                protocol.writes = [b"".join(protocol.writes)]
        except websockets.exceptions.ConnectionClosed:
            raise self._why_closed() from None

    def _why_closed(self) -> ConnectionClosed:
        protocol, place = self._socket.protocol, self._target.place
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
        if (socket := self._socket) is None:
            return
        self._closing = True
        self._resume()
        code = CloseCode.POLICY_VIOLATION if isinstance(self.cause, LimitError) else CloseCode.NORMAL_CLOSURE
        try:
            with anyio.move_on_after(self._limits.flush_timeout):
                if socket.protocol.state is OPEN:
                    await (socket.close(code) if self._on_asyncio else socket.aclose(code))
        finally:
            if not self._on_asyncio:
                await anyio.aclose_forcefully(socket.stream)
            elif hasattr(socket, "transport"):  # It has none if TLS failed.
                socket.transport.abort()
