"""The endpoint's end of a Streamable HTTP connection: which stream each message takes (HTTP-2)."""

import math
from collections.abc import Hashable, Sequence
from time import monotonic
from typing import TYPE_CHECKING

from msgspec import UNSET

from acpgen.rpc.backend import current_backend
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox
from acpgen.server._exchange import Refused, Request
from acpgen.server.event_stream import EventStream, Reader
from acpgen.server.link import SHUTTING_DOWN, ConnectionHandler, Ending, Link
from acpgen.transports.http_wire import Head, Routes, peek, remember

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_AHEAD = 256 * 1024
"""How many bytes the agent may run ahead of a stream's reader. More would only delay what comes after a cancel."""

_OVERHEAD = 48
"""What keeping a message costs besides its bytes, so that the bound in bytes also bounds the count."""

_UNREADABLE = Head(method="")


class HttpLink(Link):
    def __init__(self, connection_id: str, request: Request, limits: Limits) -> None:
        super().__init__(connection_id, request, limits)
        self.uploading = 0
        """Bytes of POSTs that are not delivered yet."""
        self.room = current_backend().bell()
        self._routes = Routes()
        self._inbox: Inbox | None = None
        self._streams: dict[str | None, EventStream] = {None: EventStream(None)}
        """By session, those that have a reader or hold messages. None is the connection's own."""
        self._pending = 0
        self._greeting: bytes | None = None
        self._results: dict[Hashable, str] = {}
        """For the client's open requests, the session whose stream takes the response."""
        self._asked: dict[Hashable, str] = {}
        """For the agent's open requests, the session whose stream they took."""
        self._replays: dict[Hashable, str] = {}
        self._replaying: set[str] = set()
        """Sessions that use the connection's stream until their load or resume is answered."""
        self._roots: dict[str, str] = {}
        self._met: dict[str, bool] = {}
        """Sessions that the client knows of, and whether it still wants them."""

    async def run(self, handler: ConnectionHandler) -> None:
        try:
            await super().run(handler)
        finally:
            for stream in self._streams.values():
                if stream.reader is not None:
                    stream.reader.writing.cancel()

    # The handler's side.

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self._routes = Routes(self.bindings)

    async def receive(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self.changed.ring()
        while self.ending is None and not self.stopping:
            await self.changed.wait()
        self.check_open()

    def try_send(self, message: bytes) -> bool:
        if self.ending is not None or self._pending >= _AHEAD:
            return False
        self._queue(message)
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        self.check_open()
        most = self.limits.max_pending_bytes
        for message in messages:
            stream = self._queue(message)
            while self._pending > most or (stream.size > _AHEAD and stream.reader is not None):
                self.blocked_since = min(self.blocked_since, monotonic())
                await self.room.wait()
                self.check_open()
        self.blocked_since = math.inf

    def _queue(self, message: bytes) -> EventStream:
        head = peek(message) or _UNREADABLE
        if head.method is not None:
            session = self._route_call(head, message)
        elif self._greeting is None and head.id is not UNSET:
            self._greeting, self.initialized = message, True
            self.changed.ring()
            return self._streams[None]
        else:
            session = self._route_response(head)
        stream = self._streams.get(session) or self._new_stream(session) or self._streams[None]
        size = len(message) + _OVERHEAD
        stream.messages.append(message)
        stream.size += size
        self._pending += size
        if stream.size == size and stream.reader is not None:
            stream.reader.bell.ring()
        return stream

    def _route_call(self, head: Head, message: bytes) -> str | None:
        session = head.session
        if session is None:
            # On another stream a cancel could overtake its target (HTTP-5).
            return self._asked.get(head.cancels)
        session = self._roots.get(session, session)
        if head.id is UNSET:
            for child in self._routes.children(head.method, message):
                if child != session:
                    remember(self._roots, child, session, self.limits.max_backlog)
        if session in self._replaying:
            return None
        if self._met.get(session) is False and not self._has_reader(session):
            # Nobody will open an ended session's stream, so its queue would hold a place for good.
            return None
        if head.id is not UNSET:
            if session not in self._met and not self._has_reader(session):
                # The client cannot open a stream for an id that it learns only after answering.
                return None
            remember(self._asked, head.key, session, self.limits.max_backlog)
        return session

    def _route_response(self, head: Head) -> str | None:
        if made := head.session:
            remember(self._met, made, True, self.limits.max_streams)
        if (replayed := self._replays.pop(head.key, None)) and replayed not in self._replays.values():
            self._replaying.discard(replayed)
        return self._results.pop(head.key, None)

    def _new_stream(self, session: str | None) -> EventStream | None:
        if len(self._streams) > self.limits.max_streams:
            return None
        stream = self._streams[session] = EventStream(session)
        return stream

    def _has_reader(self, session: str | None) -> bool:
        return session in self._streams and self._streams[session].reader is not None

    # The requests' side.

    async def greet(self, message: bytes) -> bytes:
        """Deliver `initialize` and return its response."""
        while self._inbox is None and self.ending is None and not self.stopping:
            await self.changed.wait()
        if self._inbox is not None:
            self._inbox.put_nowait(message)
        while self._greeting is None and self.ending is None and not self.stopping:
            await self.changed.wait()
        if self._greeting is not None:
            self.last_active = monotonic()
            return self._greeting
        if self.stopping:
            raise Refused(503, SHUTTING_DOWN)
        raise self.refusal or Refused(500, f"initialize got no answer: {self.reason}")

    async def deliver(self, head: Head, message: bytes, header: str | None) -> None:
        """Take a POSTed message, or refuse it (HTTP-D4)."""
        named = None if head.method is None else head.session
        if header is None and head.method in self._routes.header_required:
            raise Refused(400, "this method needs the Acp-Session-Id header")
        if header is not None and named is not None and header != named:
            raise Refused(400, "Acp-Session-Id differs from params.sessionId")
        assert self._inbox is not None
        while self._inbox.full and self.ending is None:
            await self._inbox.wait_for_room()
        if self.stopping:
            raise Refused(503, SHUTTING_DOWN)
        if self.ending is not None:
            raise Refused(404, f"the connection has ended: {self.reason}")
        self.last_active = monotonic()
        if head.method is None:
            self._asked.pop(head.key, None)
        elif named is not None and head.id is not UNSET:
            self._expect_response(head, self._roots.get(named, named), announced=header is not None)
        self._inbox.put_nowait(message)

    def _expect_response(self, head: Head, session: str, *, announced: bool) -> None:
        remember(self._met, session, head.method not in self._routes.ends_session, self.limits.max_streams)
        heard = self._has_reader(session)
        if head.method in self._routes.replays and (not heard or session in self._replaying):
            # History and result share one stream, so that the result cannot overtake (HTTP-D2, HTTP-D3).
            remember(self._replays, head.key, session, self.limits.max_backlog)
            self._replaying.add(session)
        elif head.method not in self._routes.result_on_connection and (heard or announced):
            remember(self._results, head.key, session, self.limits.max_backlog)

    def attach(self, session: str | None) -> Reader:
        """Open a stream. Its session need not exist yet (HTTP-D1)."""
        stream = self._streams.get(session) or self._new_stream(session)
        if stream is None:
            raise Refused(429, f"this connection has {self.limits.max_streams} session streams (Limits.max_streams)")
        if stream.reader is not None:
            raise Refused(409, "this stream already has a reader")
        stream.reader = Reader(self, stream)
        return stream.reader

    def take(self, stream: EventStream) -> list[bytes]:
        messages, stream.messages = stream.messages, []
        self._pending -= stream.size
        stream.size = 0
        self.blocked_since = math.inf
        self.room.ring()
        return messages

    def detach(self, stream: EventStream) -> None:
        stream.reader = None
        if not stream.messages and stream.session is not None:
            del self._streams[stream.session]
        self.last_active = monotonic()
        self.room.ring()

    @property
    def has_output(self) -> bool:
        return self._pending > 0

    def abandon(self, reason: str) -> None:
        """End for a client that wants nothing more."""
        self.end(Ending.NORMAL, reason)
        for stream in self._streams.values():
            self.take(stream)

    # The endpoint's side.

    def interrupt(self) -> None:
        super().interrupt()
        self.room.ring()
        for stream in self._streams.values():
            if stream.reader is not None:
                stream.reader.bell.ring()

    def tick(self, now: float) -> float:
        interval = self.limits.keepalive_interval
        readers = [stream.reader for stream in self._streams.values() if stream.reader is not None]
        for reader in readers:
            # A little early, so that a connection's streams come to share their ticks.
            if now >= reader.last_write + 0.9 * interval:
                reader.comment, reader.last_write = b": keep-alive\n\n", now
                reader.bell.ring()
        kept_until = (now if readers or not self.initialized else self.last_active) + self.limits.abandon_timeout
        if now >= kept_until:
            self.expire(Ending.GOING_AWAY, "the client opened no stream and sent nothing", "abandon_timeout")
        return min(kept_until, min((reader.last_write for reader in readers), default=now) + interval)

    async def finish(self) -> None:
        # After a normal end, a client that is still opening its stream gets the time to.
        while any(
            stream.reader is not None or (stream.messages and self.ending is Ending.NORMAL and not self.stopping)
            for stream in self._streams.values()
        ):
            await self.room.wait()
