"""Which event streams an HTTP client keeps open."""

import math
from collections.abc import Awaitable, Callable, Sequence

import anyio

from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.transports._remote.event_reader import EventReader, StreamEnded
from acpgen.transports._remote.http_session import HttpSession
from acpgen.transports._remote.target import HttpStatusError
from acpgen.transports.http_wire import ReadMode

Take = Callable[[Sequence[bytes], str | None], Awaitable[None]]
"""Delivers the messages of a session's stream, or of the connection's, and returns when there is room for more."""

_TOGETHER = 0.5
"""Streams that end for one cause do so within about this many seconds of each other."""


class _SessionStream:
    def __init__(self, http: HttpSession, limits: Limits, session: str, take: Take) -> None:
        self.session = session
        self.reader = EventReader(http, limits, session, self._deliver)
        self.exists = False
        """False until the session is known to exist, and again once it has ended."""
        self.parent: str | None = None
        self.released = False
        """True when the session has ended and has no open call. The stream is then closed once it is quiet."""
        self.refusal: HttpStatusError | None = None
        self.reading = anyio.CancelScope()
        self.ended = anyio.Event()
        self.gone = anyio.Event()
        self._take, self._linger = take, limits.flush_timeout
        self._delivering = False

    def set_released(self, released: bool) -> None:
        self.released = released
        lingering = released and not self._delivering
        self.reading.deadline = anyio.current_time() + self._linger if lingering else math.inf

    async def _deliver(self, messages: Sequence[bytes]) -> None:
        # Time spent waiting for our own handlers is not silence from the server.
        self._delivering = True
        if self.released:
            self.set_released(True)
        await self._take(messages, self.session)
        self._delivering = False
        if self.released:
            self.set_released(True)


class SessionStreams:
    """A stream that is lost ends the whole connection, so that the rest of a turn cannot land in a later one."""

    def __init__(
        self, http: HttpSession, limits: Limits, start: Callable[[Callable[[], Awaitable[None]]], None], take: Take
    ) -> None:
        self._http = http
        self._limits = limits
        self._start = start
        self._take = take
        self._streams: dict[str, _SessionStream] = {}
        self._closing: dict[str, _SessionStream] = {}
        self._connection_lost = False

    async def follow_connection(self) -> None:
        """Read the connection's own stream. When that ends, so does the connection."""
        try:
            ending = await EventReader(self._http, self._limits, None, lambda events: self._take(events, None)).read()
            raise ConnectionClosed(str(ending))
        except ConnectionClosed:
            # What the server wrote to the other streams before it went is still delivered.
            self._connection_lost = True
            with anyio.move_on_after(self._limits.flush_timeout):
                for stream in list(self._streams.values()):
                    await stream.ended.wait()
            raise

    async def wait_if_ending(self, patience: float | None = None) -> None:
        """Give the connection's stream time to end. If it does, this never returns, and its cause is reported."""
        await anyio.sleep(patience or _TOGETHER)
        if self._connection_lost:
            await anyio.sleep_forever()

    async def open(self, session: str) -> None:
        """Return once a request about the session can be sent. Raises `LimitError` or `HttpStatusError` if not."""
        while True:
            stream = self._keep(session)
            if not stream.reader.answered.is_set():
                await stream.reader.answered.wait()
            if stream.refusal is None and not stream.ended.is_set():
                return
            await stream.gone.wait()
            if stream.refusal is None:
                continue
            if stream.refusal.status == 404:
                return  # Some servers know a session only after it is loaded.
            released = [each for each in self._streams.values() if each.released]
            if stream.refusal.status != 429 or not (released or self._closing):
                raise stream.refusal
            # The server's limit on streams counts those of ended sessions too.
            for each in released:
                self._close(each)
            for each in list(self._closing.values()):
                await each.gone.wait()

    def follow(self, session: str, parent: str | None = None) -> None:
        """Listen to a session that exists, without waiting for its stream."""
        try:
            stream = self._keep(session, parent)
        except LimitError as error:
            log.warning("not listening to a session until it is used: %s", error)
        else:
            stream.exists = True

    def note_ended(self, session: str) -> None:
        if session in self._streams:
            self._streams[session].exists = False

    def is_ended(self, session: str) -> bool:
        return session in self._streams and not self._streams[session].exists

    def release(self, session: str) -> None:
        """Close the streams of a session and its children, once their last updates have had time to come."""
        if (stream := self._streams.get(session)) is not None and not stream.released:
            stream.set_released(True)
            for child in [each for each in self._streams.values() if each.parent == session]:
                child.exists = False
                self.release(child.session)

    def _keep(self, session: str, parent: str | None = None) -> _SessionStream:
        """The session's stream, started if need be."""
        stream = self._streams.get(session)
        if stream is not None and stream.released and stream.reading.cancel_called:
            self._close(stream)
        elif stream is not None:
            if stream.released:
                stream.set_released(False)
            self._streams[session] = self._streams.pop(session)
            return stream
        self._make_room()
        stream = self._streams[session] = _SessionStream(self._http, self._limits, session, self._take)
        stream.parent, previous = parent, self._closing.get(session)
        self._start(lambda: self._run(stream, previous))
        return stream

    def _make_room(self) -> None:
        if len(self._streams) < (most := self._limits.max_client_streams):
            return
        # Nothing says when a child session is over, so the one that was announced longest ago makes way.
        streams = self._streams.values()
        spare = [each for each in streams if each.released] or [each for each in streams if each.parent is not None]
        if not spare:
            raise LimitError(f"{most} sessions are open on this connection (Limits.max_client_streams)")
        self._close(spare[0])

    def _close(self, stream: _SessionStream) -> None:
        if self._streams.get(stream.session) is stream:
            self._closing[stream.session] = self._streams.pop(stream.session)
            stream.released = True
            stream.reading.cancel()

    async def _run(self, stream: _SessionStream, previous: _SessionStream | None) -> None:
        if previous is not None:
            await previous.gone.wait()
        lost = await self._read(stream)
        # An acpgen endpoint always hands over the end of a stream. Other servers may drop that of an ended session.
        if lost is not None and (self._http.resumable or not stream.released):
            # If the whole link has gone, the connection's stream says best why. It may also say that the session ended.
            await self.wait_if_ending()
            over = stream.released or (stream.parent is not None and isinstance(lost, StreamEnded))
            if self._http.resumable or not over:
                raise ConnectionClosed(f"a session's event stream was lost: {lost}") from lost
        for table in (self._streams, self._closing):
            if table.get(stream.session) is stream:
                del table[stream.session]
        stream.reader.answered.set()
        stream.gone.set()

    async def _read(self, stream: _SessionStream) -> ConnectionClosed | None:
        """Read a stream until it is closed or refused. If it is lost instead, return why."""
        try:
            with stream.reading:
                return await stream.reader.read()
            self._close(stream)
            if self._http.resumable:
                # This fetches what was on its way, and tells the server to use the connection's stream from now on.
                await stream.reader.read(ReadMode.FINISH)
        except HttpStatusError as refusal:
            if stream.reader.opened:
                return refusal
            if refusal.status in (401, 403, 410):
                raise
            stream.refusal = refusal
        except ConnectionClosed as error:
            return error
        finally:
            stream.ended.set()
        return None
