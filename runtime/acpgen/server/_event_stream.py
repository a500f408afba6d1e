"""The server-sent event streams of one HTTP connection. Messages wait in a stream until its one reader takes them."""

import math
from time import monotonic

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.server._batching import let_gather
from acpgen.server._exchange import Refused
from acpgen.server._tail import Tail, TailBudget
from acpgen.transports.http_wire import FINISHED

_BURST = 0.000_15
"""Writes closer together than this are not answers to the client, which cannot be so quick."""

_OVERHEAD = 48
"""What keeping a message costs besides its bytes, so that the bound in bytes also bounds the count."""

_MOST_REPLAY_BYTES = 256 * 1024


class EventStream:
    __slots__ = ("followed", "messages", "reader", "session", "size", "tail")

    def __init__(self, session: str | None, tail: Tail) -> None:
        self.session = session
        self.tail = tail
        self.messages: list[bytes] = []
        self.size = 0
        self.reader: Reader | None = None
        self.followed = False
        """Whether the client has said that it comes back after a cut."""


class EventStreams:
    """Streams are named by their session. None names the connection's own."""

    def __init__(self, budget: TailBudget) -> None:
        self.pending = 0
        """Bytes that wait for a reader."""
        self.room = current_backend().condition()
        """Notified when a reader takes messages or goes."""
        self.last_taken = self.last_detached = self.last_posted = 0.0
        self.last_comment: bytes | None = None
        """Set when the connection has ended. Each reader gets what waits for it, and then this."""
        self._budget, self._limits = budget, budget.limits
        self._streams: dict[str | None, EventStream] = {None: EventStream(None, Tail(budget))}
        self._old_tails: dict[str | None, Tail] = {}
        """The tails of streams that have no reader and no messages, and so do not count towards the limit."""

    @property
    def readers(self) -> list["Reader"]:
        return [stream.reader for stream in self._streams.values() if stream.reader is not None]

    @property
    def has_events(self) -> bool:
        return self.pending > 0 or any(stream.tail.size for stream in self._streams.values())

    def is_heard(self, session: str | None) -> bool:
        """Whether a client reads this stream, or is about to resume it."""
        stream = self._streams.get(session)
        return stream is not None and (stream.followed or stream.reader is not None) and not stream.tail.finished

    def is_finished(self, session: str | None) -> bool:
        tail = self._tail_of(session)
        return tail is not None and tail.finished

    def _tail_of(self, session: str | None) -> Tail | None:
        return self._streams[session].tail if session in self._streams else self._old_tails.get(session)

    def put(self, session: str | None, message: bytes) -> EventStream:
        """Queue a message. If there is no room for its session's stream, it takes the connection's."""
        stream = self._streams.get(session)
        if stream is None or stream.tail.finished:
            stream = self._open(session) or self._streams[None]
        size = len(message) + _OVERHEAD
        stream.messages.append(message)
        stream.size += size
        self.pending += size
        if stream.size == size and stream.reader is not None:
            stream.reader.wake()
        return stream

    def attach(self, session: str | None, last_id: int | None, *, follow: bool, finish: bool) -> "Reader":
        """Give a stream to a new reader, which starts after `last_id`, or else with the first unwritten message."""
        stream, tail = self._streams.get(session), self._tail_of(session)
        if tail is None or (tail.finished and not finish):
            tail = Tail(self._budget)
        if last_id is not None and not tail.reaches(last_id):
            raise Refused(410, "the events after Last-Event-ID are no longer kept (Limits.max_tail_bytes)")
        if last_id is None and self.is_heard(session) and stream is not None and stream.reader is not None:
            raise Refused(409, "this stream already has a reader")
        if (stream := self._open(session, finish=finish)) is None:
            raise Refused(429, f"this connection has {self._limits.max_streams} session streams (Limits.max_streams)")
        # The server may not have noticed the cut that a resuming client did.
        self._dismiss_reader(stream)
        stream.followed, stream.tail.finished = follow, finish
        stream.reader = Reader(self, stream, stream.tail.last_id if last_id is None else last_id)
        return stream.reader

    def _open(self, session: str | None, *, finish: bool = False) -> EventStream | None:
        if (stream := self._streams.get(session)) is None:
            if len(self._streams) > self._limits.max_streams and not (finish and session in self._old_tails):
                return None
            tail = self._old_tails.pop(session, None) or Tail(self._budget)
            stream = self._streams[session] = EventStream(session, tail)
        if stream.tail.finished and not finish:
            self._dismiss_reader(stream)
            stream.tail.trim(0)
            stream.tail = Tail(self._budget)
        return stream

    def _dismiss_reader(self, stream: EventStream) -> None:
        reader, stream.reader = stream.reader, None
        if reader is not None:
            reader.writing.cancel()
            reader.wake()

    def take(self, stream: EventStream) -> list[bytes]:
        messages, stream.messages = stream.messages, []
        self.pending -= stream.size
        stream.size = 0
        self.last_taken = monotonic()
        self.room.notify_all()
        return messages

    def detach(self, stream: EventStream) -> None:
        stream.reader = None
        if not stream.messages and not stream.followed and stream.session is not None:
            del self._streams[stream.session]
            self._old_tails[stream.session] = stream.tail
            if len(self._old_tails) > self._limits.max_streams:
                self._old_tails.pop(next(iter(self._old_tails))).trim(0)
        self.last_detached = monotonic()
        self.room.notify_all()

    def expire_tails(self, before: float) -> None:
        for tail in [*self._old_tails.values(), *(stream.tail for stream in self._streams.values())]:
            tail.expire(before)

    def discard(self) -> None:
        """Drop all that is queued or kept."""
        for stream in self._streams.values():
            self.take(stream)
        self.expire_tails(math.inf)


class Reader:
    """A GET's hold on a stream. Iterating gives the bytes of the response's body."""

    def __init__(self, streams: EventStreams, stream: EventStream, last_id: int) -> None:
        self.last_write = monotonic()
        self.writing = anyio.CancelScope()
        """For the response's writer to enter. It is cancelled when the connection gives up on the reader."""
        self._streams, self._stream, self._last_id = streams, stream, last_id
        self._changed = current_backend().condition()
        self._comment: bytes | None = b": connected\n\nid: %d\n\n" % last_id
        """To write next. The first makes middleware let go of the headers, and tells the client where it starts."""
        self._replay_bytes = 64
        """Replay starts small. TLS and HTTP/2 deliver only whole frames, and a poor link may not carry a large one."""
        self._over = False
        self.most_unconfirmed = math.inf
        """Past this many bytes the response ends, so that only a client which has read them asks for more."""
        self._unconfirmed = 0

    def wake(self) -> None:
        self._changed.notify_all()

    def keep_alive(self, now: float) -> None:
        self._comment, self.last_write = self._comment or b": keep-alive\n\n", now
        self.wake()

    def __aiter__(self) -> "Reader":
        return self

    async def __anext__(self) -> bytes:
        streams, stream = self._streams, self._stream
        gathered = False
        while stream.reader is self and not self._over:
            tail = stream.tail
            if self._comment is not None:
                data, self._comment = self._comment, None
            elif self._last_id < tail.last_id:
                if not tail.reaches(self._last_id):
                    break  # The client will try to resume, and be told that it cannot.
                data, self._last_id = tail.after(self._last_id, self._replay_bytes)
                self._replay_bytes = min(2 * self._replay_bytes, _MOST_REPLAY_BYTES)
            elif stream.messages:
                if not gathered and monotonic() - self.last_write < _BURST:
                    await let_gather(len(stream.messages))
                    gathered = True
                    continue
                data, self._last_id = tail.add(streams.take(stream)), tail.last_id
            elif (last_comment := FINISHED if tail.finished else streams.last_comment) is not None:
                data, self._over = last_comment + b"\n\n", True
            else:
                await self._changed.wait()
                continue
            # A client that does not resume has only its POSTs to show that it is still there.
            if not stream.followed and streams.last_posted > self.last_write:
                self._unconfirmed = 0
            self._unconfirmed += len(data)
            self._over |= self._unconfirmed >= self.most_unconfirmed
            self.last_write = monotonic()
            return data
        raise StopAsyncIteration

    def release(self) -> None:
        """Let go of the stream, once the response is written or lost."""
        if self._stream.reader is self:
            self._streams.detach(self._stream)
