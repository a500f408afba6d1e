"""The endpoint's end of a WebSocket: one message a text frame, in total order (WS-1)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox
from acpgen.server._exchange import Refused, Request, Response
from acpgen.server.link import SHUTTING_DOWN, Ending, Link
from acpgen.transports.http_wire import CONNECTION_ID, peek
from acpgen.transports.pacer import Pacer, let_gather

if TYPE_CHECKING:
    from anyio.abc import TaskGroup


class Socket(ABC):
    """A WebSocket whose handshake is not answered yet. Once the peer is gone, methods raise `ConnectionClosed`."""

    @abstractmethod
    async def accept(self, headers: dict[str, str]) -> None: ...

    @abstractmethod
    async def deny(self, response: Response) -> None: ...

    @abstractmethod
    async def receive(self) -> bytes:
        """The next text frame."""

    @abstractmethod
    async def send(self, messages: Sequence[bytes]) -> None: ...

    def try_send(self, message: bytes) -> bool:
        return False

    @abstractmethod
    async def close(self, code: int, reason: str) -> None: ...


class SocketLink(Link):
    """Opening this transport is what accepts the handshake, so until then the handler can still refuse it."""

    def __init__(self, connection_id: str, request: Request, limits: Limits, socket: Socket) -> None:
        super().__init__(connection_id, request, limits)
        self._socket = socket
        self._pacer = Pacer()
        self._accepted = self._finished = self._in_burst = False
        self._reading = anyio.CancelScope()
        self._writing = anyio.CancelScope()

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self.check_open()
        self._accepted = True
        await self._socket.accept({CONNECTION_ID: self.id})

    async def receive(self, inbox: Inbox) -> None:
        with self._reading:
            try:
                while True:
                    message = await self._socket.receive()
                    self._note(message)
                    self._pacer.heard()
                    inbox.put_nowait(message)
                    if inbox.full:
                        await inbox.wait_for_room()
            except ConnectionClosed as closed:
                self.end(Ending.NORMAL, str(closed))
        self.check_open()

    def try_send(self, message: bytes) -> bool:
        self._in_burst = not self._pacer.is_lone()
        if self.ending is not None or self._in_burst or not self._socket.try_send(message):
            return False
        self._note(message)
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        self.check_open()
        self._note(messages[0])
        self.blocked_since = self.last_active
        with anyio.CancelScope() as self._writing:
            await self._socket.send(messages)
        self.blocked_since = math.inf
        self.check_open()
        if self._in_burst:
            await let_gather(len(messages))

    def _note(self, message: bytes) -> None:
        self.last_active = monotonic()
        if not self.initialized:
            # It goes outward when the listener is the client and the agent dialled in.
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
        return due

    async def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        assert self.ending is not None
        try:
            if self._accepted:
                # A close frame has room for 123 bytes of reason.
                await self._socket.close(int(self.ending), self.reason.encode()[:123].decode(errors="ignore"))
            else:
                fallback = Refused(503, SHUTTING_DOWN) if self.stopping else Refused(500, self.reason)
                await self._socket.deny((self.refusal or fallback).response())
        except ConnectionClosed:
            pass
