"""The endpoint's end of a WebSocket: one message in each frame, and all of them in order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import TYPE_CHECKING

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox
from acpgen.server._batching import let_gather
from acpgen.server._exchange import Refused, Request, Response, choose_subprotocol
from acpgen.server._link import SHUTTING_DOWN, Ending, Link
from acpgen.transports.http_wire import CONNECTION_ID, peek
from acpgen.transports.pacer import Pacer

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_NEWLINE = b"\n"
"""Ends each frame that we send, for bridges that pipe frames to a program which reads lines."""

Deliver = Callable[[bytes, bool], bool]
"""Takes a message and whether its frame was binary. It returns False when it has no room for more."""


class Socket(ABC):
    """A WebSocket whose handshake is not answered yet.

    Once the peer is gone, `accept`, `receive` and `send` raise `ConnectionClosed`.
    """

    @abstractmethod
    async def accept(self, headers: dict[str, str]) -> None: ...

    @abstractmethod
    async def deny(self, response: Response) -> None: ...

    @abstractmethod
    async def receive(self, deliver: Deliver) -> None:
        """Pass on incoming messages until `deliver` has no room. It may be called from an event loop callback."""

    @abstractmethod
    async def send(self, frames: Iterable[bytes]) -> None:
        """Send each as a text frame."""

    def try_send(self, frame: bytes) -> bool:
        """Send a text frame now, if that needs no waiting."""
        return False

    def ping(self) -> None:  # noqa: B027
        """Show the peer that the link is alive. An ASGI server sends pings by itself."""

    @abstractmethod
    async def close(self, code: int, reason: str) -> None: ...


class SocketLink(Link):
    """Opening this transport is what accepts the handshake, so until then the handler can still refuse it."""

    def __init__(self, connection_id: str, request: Request, limits: Limits, socket: Socket) -> None:
        super().__init__(connection_id, request, limits)
        self._socket = socket
        self._pacer = Pacer()
        self._accepted = self._finished = self._in_burst = False
        self._reads_binary: bool | None = None
        """Whether binary frames are read as text. None until the peer's part of `initialize` has come."""
        self._last_ping = self.born
        self._counts_output, self._unconfirmed = request.writes_never_wait, 0
        self._reading = anyio.CancelScope()
        self._writing = anyio.CancelScope()

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self.check_open()
        self._accepted = True
        await self._socket.accept({CONNECTION_ID: self.id} | choose_subprotocol(self.request.headers))

    async def receive(self, inbox: Inbox) -> None:
        def deliver(message: bytes, binary: bool) -> bool:
            if self._reads_binary is None and _is_part_of_initialize(message):
                self._reads_binary = binary
            if self._reads_binary or not binary:
                self._note_activity(message)
                self._pacer.heard()
                self._unconfirmed = 0
                inbox.put_nowait(message.removesuffix(_NEWLINE))
            return not inbox.full

        with self._reading:
            try:
                while True:
                    await self._socket.receive(deliver)
                    await inbox.wait_for_room()
            except ConnectionClosed as closed:
                self.end(Ending.NORMAL, str(closed))
        self.check_open()

    def try_send(self, message: bytes) -> bool:
        self._in_burst = not self._pacer.is_lone()
        if self.ending is not None or self._in_burst or not self._socket.try_send(message + _NEWLINE):
            return False
        self._note_activity(message)
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        self.check_open()
        self._note_activity(messages[0])
        self.blocked_since = self.last_active
        with anyio.CancelScope() as self._writing:
            await self._socket.send(message + _NEWLINE for message in messages)
        self.blocked_since = math.inf
        self.check_open()
        if self._counts_output:
            self._unconfirmed += sum(map(len, messages))
            if self._unconfirmed >= self.limits.max_unconfirmed_bytes:
                self.end(Ending.LIMIT, "too much went out on HTTP/2 with no reply (Limits.max_unconfirmed_bytes)")
        if self._in_burst:
            await let_gather(len(messages))

    def _note_activity(self, message: bytes) -> None:
        self.last_active = monotonic()
        if not self.initialized:
            # `initialize` is an outgoing message when the listener is the client and the agent dialled in.
            head = peek(message)
            self.initialized = head is not None and head.opens

    async def aclose(self) -> None:
        await super().aclose()
        with anyio.move_on_after(min(self.limits.flush_timeout, self.limits.shutdown_timeout / 5), shield=True):
            if self._accepted:
                await self.finish()

    def interrupt(self) -> None:
        super().interrupt()
        self._reading.cancel()
        if self.ending is not None:
            self._writing.cancel()

    def tick(self, now: float) -> float:
        if now >= (due := self.last_active + self.limits.idle_timeout):
            self.expire(Ending.GOING_AWAY, "no message came or went", "idle_timeout")
        if now >= self._last_ping + self.limits.keepalive_interval:
            self._last_ping = now
            self._socket.ping()
        return min(due, self._last_ping + self.limits.keepalive_interval)

    async def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        assert self.ending is not None
        if self._accepted:
            # A close frame has room for 123 bytes of reason.
            await self._socket.close(int(self.ending), self.reason.encode()[:123].decode(errors="ignore"))
        else:
            fallback = Refused(503, SHUTTING_DOWN) if self.stopping else Refused(500, self.reason)
            await self._socket.deny((self.refusal or fallback).response())


def _is_part_of_initialize(message: bytes) -> bool:
    """Whether this is the request or, from an agent that dialled in, its result."""
    head = peek(message)
    return head is not None and (head.opens or head.version is not None)
