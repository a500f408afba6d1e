"""The endpoint's end of a Streamable HTTP connection: which stream each message takes."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING

from msgspec import UNSET

from acpgen.rpc.transport import Inbox
from acpgen.server._event_stream import EventStream, EventStreams, Reader
from acpgen.server._exchange import Refused, Request
from acpgen.server._link import SHUTTING_DOWN, ConnectionHandler, Ending, Link
from acpgen.server._tail import TailBudget
from acpgen.transports import http_wire
from acpgen.transports.http_wire import Head, ReadMode, Routes, peek, remember

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from acpgen.rpc.limits import Limits

_AHEAD = 256 * 1024
"""How many bytes the agent may run ahead of a stream's reader. More would only delay what comes after a cancel."""

_match_event_id = re.compile(r"[0-9]{1,18}").fullmatch
_match_post_id = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})").fullmatch

_UNREADABLE = Head(method="")


class HttpLink(Link):
    def __init__(self, connection_id: str, request: Request, tails: TailBudget) -> None:
        super().__init__(connection_id, request, tails.limits)
        self.uploading = 0
        """Bytes of POSTs that are not delivered yet."""
        self._routes = Routes()
        self._inbox: Inbox | None = None
        self._streams = EventStreams(tails)
        self._posts: dict[int, int] = {}
        """For each of the client's slots, the number of the latest POST that was delivered."""
        self._greeting: bytes | None = None
        self._results: dict[Hashable, str] = {}
        """For the client's open requests, the session whose stream takes the response."""
        self._asked: dict[Hashable, str] = {}
        """For the agent's open requests, the session whose stream they took."""
        self._replays: dict[Hashable, str] = {}
        """The client's open loads and resumes whose history takes the connection's stream, with their sessions."""
        self._replaying: set[str] = set()
        """Sessions that use the connection's stream until their load or resume is answered."""
        self._roots: dict[str, str] = {}
        """For each child session, the session whose stream it shares."""
        self._known: dict[str, bool] = {}
        """Sessions that the client knows of, and whether it still wants them."""

    async def run(self, handler: ConnectionHandler) -> None:
        try:
            await super().run(handler)
        finally:
            for reader in self._streams.readers:
                reader.writing.cancel()
            self._streams.discard()

    # The handler's side.

    async def open(self, limits: "Limits", tasks: "TaskGroup") -> None:
        self._routes = Routes(self.bindings)

    async def receive(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self.changed.notify_all()
        while self.ending is None and not self.stopping:
            await self.changed.wait()
        self.check_open()

    def try_send(self, message: bytes) -> bool:
        if self.ending is not None or self._streams.pending >= _AHEAD:
            return False
        self._queue(message)
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        self.check_open()
        streams, most = self._streams, self.limits.max_pending_bytes
        for message in messages:
            stream = self._queue(message)
            while stream is not None and (streams.pending > most or (stream.size > _AHEAD and stream.reader)):
                now = monotonic()
                self.blocked_since = now if streams.last_taken >= self.blocked_since else min(self.blocked_since, now)
                await streams.room.wait()
                self.check_open()
        self.blocked_since = math.inf

    def _queue(self, message: bytes) -> EventStream | None:
        head = peek(message) or _UNREADABLE
        if head.method is not None:
            session = self._route_call(head, message)
        elif self._greeting is None and head.id is not UNSET:
            self._greeting, self.initialized = message, True
            self.changed.notify_all()
            return None
        else:
            session = self._route_response(head)
        return self._streams.put(session, message)

    def _route_call(self, head: Head, message: bytes) -> str | None:
        session = head.session
        if session is None:
            # On another stream a cancel could overtake its target.
            session = self._asked.get(head.cancels)
            return None if self._is_over(session) else session
        session = self._roots.get(session, session)
        if head.id is UNSET:
            for child in self._routes.children(head, message):
                if child != session:
                    remember(self._roots, child, session, self.limits.max_backlog)
        if session in self._replaying:
            return None
        if self._is_over(session):
            return None
        if head.id is not UNSET:
            if session not in self._known and not self._streams.is_heard(session):
                # The client cannot open a stream for an id that it learns only after answering.
                return None
            remember(self._asked, head.key, session, self.limits.max_backlog)
        return session

    def _route_response(self, head: Head) -> str | None:
        if made := head.session:
            remember(self._known, made, True, self.limits.max_streams)
        if (replayed := self._replays.pop(head.key, None)) and replayed not in self._replays.values():
            self._replaying.discard(replayed)
        session = self._results.pop(head.key, None)
        return None if self._streams.is_finished(session) else session

    def _is_over(self, session: str | None) -> bool:
        """Nobody will open an ended session's stream again, so its messages take the connection's."""
        return session is not None and self._known.get(session) is False and not self._streams.is_heard(session)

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

    async def deliver(self, head: Head, message: bytes, headers: Mapping[str, str]) -> None:
        """Take a POSTed message, or refuse it. One that the client repeats after a cut is taken once."""
        header = headers.get(http_wire.SESSION_ID) or None
        post_id = _match_post_id(headers.get(http_wire.POST_ID, ""))
        if post_id is None and http_wire.POST_ID in headers:
            raise Refused(400, "Acp-Post-Id must be two numbers with a dot between them")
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
        self.last_active = self._streams.last_posted = monotonic()
        if post_id is not None:
            slot, number = map(int, post_id.groups())
            if number <= self._posts.get(slot, -1):
                return
            remember(self._posts, slot, number, self.limits.max_backlog_requests)
        if head.method is None:
            self._asked.pop(head.key, None)
        elif named is not None and head.id is not UNSET:
            self._expect_response(head, self._roots.get(named, named), announced=header is not None)
        self._inbox.put_nowait(message)

    def _expect_response(self, head: Head, session: str, *, announced: bool) -> None:
        remember(self._known, session, head.method not in self._routes.ends_session, self.limits.max_streams)
        heard = self._streams.is_heard(session)
        if head.method in self._routes.replays and (not heard or session in self._replaying):
            # History and result share one stream, so that the result cannot overtake.
            remember(self._replays, head.key, session, self.limits.max_backlog)
            self._replaying.add(session)
        elif head.method not in self._routes.result_on_connection and (heard or announced):
            remember(self._results, head.key, session, self.limits.max_backlog)

    def attach(self, headers: Mapping[str, str], *, writes_never_wait: bool = False) -> Reader:
        """Open or resume the stream that a GET asks for. Its session need not exist yet."""
        session, last_id = headers.get(http_wire.SESSION_ID) or None, headers.get(http_wire.LAST_EVENT_ID)
        if last_id and not _match_event_id(last_id):
            raise Refused(400, "Last-Event-ID is not the id of an event from this endpoint")
        mode = headers.get(http_wire.READ_MODE)
        finish = mode == ReadMode.FINISH and session is not None
        reader = self._streams.attach(
            session, int(last_id) if last_id else None, follow=mode == ReadMode.FOLLOW, finish=finish
        )
        if writes_never_wait:
            reader.most_unconfirmed = self.limits.max_unconfirmed_bytes
        if finish and session is not None:
            remember(self._known, session, False, self.limits.max_streams)
        return reader

    @property
    def has_output(self) -> bool:
        """Whether a GET could still get events, although the connection has ended."""
        return self._streams.has_events

    def abandon(self, reason: str) -> None:
        """End for a client that wants nothing more."""
        self.end(Ending.NORMAL, reason)
        self._streams.discard()

    # The endpoint's side.

    def interrupt(self) -> None:
        super().interrupt()
        if self.ending is not None:
            self._streams.last_comment = http_wire.SHUTTING_DOWN if self.stopping else http_wire.CLOSED
        self._streams.room.notify_all()
        for reader in self._streams.readers:
            reader.wake()

    def tick(self, now: float) -> float:
        limits, readers = self.limits, self._streams.readers
        # A client that has heard nothing for this long has noticed, and has given up.
        self._streams.expire_tails(now - limits.silence_timeout - limits.resume_timeout)
        for reader in readers:
            # A little early, so that a connection's streams come to share their ticks.
            if now >= reader.last_write + 0.9 * limits.keepalive_interval:
                reader.keep_alive(now)
        used_at = now if readers or not self.initialized else max(self.last_active, self._streams.last_detached)
        if now >= (kept_until := used_at + limits.abandon_timeout):
            self.expire(Ending.GOING_AWAY, "the client opened no stream and sent nothing", "abandon_timeout")
        return min(kept_until, min((reader.last_write for reader in readers), default=now) + limits.keepalive_interval)

    async def finish(self) -> None:
        streams = self._streams
        # After a normal end, a client that is still opening or resuming its stream gets the time to.
        while streams.readers or (streams.pending and self.ending is Ending.NORMAL and not self.stopping):
            await streams.room.wait()
