"""Which event streams an HTTP client keeps open, and reading them."""

from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

import anyio

from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.transports._remote.events import read_events
from acpgen.transports._remote.http_session import HttpSession
from acpgen.transports._remote.remote_client import HttpStatusError

_TOGETHER = 0.5
"""Streams that end for one cause do so within about this many seconds of each other."""


class _Stream:
    def __init__(self, *, wanted: bool, parent: str | None = None, retry_after: float = 0.0) -> None:
        self.wanted = wanted
        """False until the session is known to exist, and again once it has ended."""
        self.parent = parent
        self.retry_after = retry_after
        """A stream that is lost sooner than this is opened again only on its session's next use."""
        self.opened = False
        self.refusal: HttpStatusError | None = None
        self.answered = anyio.Event()
        self.ended = anyio.Event()
        self.gone = anyio.Event()
        self.scope = anyio.CancelScope()


class SessionStreams:
    def __init__(
        self,
        http: HttpSession,
        limits: Limits,
        start: Callable[[Callable[[], Awaitable[None]]], None],
        take: Callable[[Sequence[bytes], str | None], Awaitable[None]],
        on_lost: Callable[[str, str], None],
    ) -> None:
        self._http = http
        self._limits = limits
        self._start = start
        self._take = take
        self._on_lost = on_lost
        self._streams: dict[str, _Stream] = {}
        self._connection_lost = False
        self.vital = False
        """Whether a turn can outlive its call, as from v2 on. Then only the connection's end can report its loss."""

    async def follow_connection(self) -> None:
        """Read the connection's stream. Its end is the connection's (HTTP-7)."""
        try:
            raise await self._read(None, _Stream(wanted=True))
        except ConnectionClosed:
            # What the server wrote to the other streams before it went is still delivered.
            self._connection_lost = True
            with anyio.move_on_after(self._limits.flush_timeout):
                for stream in list(self._streams.values()):
                    await stream.ended.wait()
            raise

    async def await_verdict(self, patience: float | None) -> None:
        """Give the connection's stream time to end. If it does, the transport's end is what interrupts this."""
        await anyio.sleep(patience or _TOGETHER)
        if self._connection_lost:
            await anyio.sleep_forever()

    async def open(self, session: str) -> None:
        """Return once a request about the session can be sent. Raises `LimitError` or `HttpStatusError` if not."""
        stream = self._streams.get(session) or self._add(session, _Stream(wanted=False))
        if stream.opened and stream.ended.is_set():
            await stream.gone.wait()
            return await self.open(session)
        if not stream.answered.is_set():
            await stream.answered.wait()
        # A server that answers 404 may know the session after the request (HTTP-D1).
        if stream.refusal is not None and stream.refusal.status != 404:
            raise stream.refusal
        return None

    def follow(self, session: str, parent: str | None = None) -> None:
        """Listen to a session that exists, without waiting for its stream."""
        if (stream := self._streams.pop(session, None)) is not None:
            stream.wanted, self._streams[session] = True, stream
            return
        try:
            self._add(session, _Stream(wanted=True, parent=parent))
        except LimitError as error:
            log.warning("not listening to a session: %s", error)

    def settle(self, session: str, *, alive: bool) -> None:
        """Note that a request about a session has succeeded."""
        if alive:
            self.follow(session)
        elif session in self._streams:
            self._streams[session].wanted = False

    def is_wanted(self, session: str) -> bool:
        return session in self._streams and self._streams[session].wanted

    def close(self, session: str) -> None:
        if (stream := self._streams.pop(session, None)) is not None:
            stream.scope.cancel()
            for child in [name for name, other in self._streams.items() if other.parent == session]:
                self.close(child)

    def _add(self, session: str, stream: _Stream) -> _Stream:
        most = self._limits.max_client_streams
        if len(self._streams) >= most:
            # Nothing says when a child is over, so the one announced longest ago makes way.
            child = next((name for name, other in self._streams.items() if other.parent is not None), None)
            if child is None:
                raise LimitError(f"{most} sessions are open on this connection (Limits.max_client_streams)")
            self._streams.pop(child).scope.cancel()
        self._streams[session] = stream
        self._start(lambda: self._follow_session(session, stream))
        return stream

    async def _follow_session(self, session: str, stream: _Stream) -> None:
        lost: ConnectionClosed | None = None
        try:
            with stream.scope:
                lost = await self._read(session, stream)
        except ConnectionClosed as error:
            if not stream.opened:
                if not isinstance(error, HttpStatusError) or error.status in (401, 403, 410):
                    raise
                stream.refusal = error
            lost = error
        finally:
            stream.ended.set()
        if lost is not None and stream.opened:
            # If the whole link has gone, calls should fail with that, which the connection's stream will tell.
            await anyio.sleep(_TOGETHER)
        if self._streams.get(session) is stream:
            del self._streams[session]
            if stream.opened and not self._connection_lost:
                if self.vital and stream.wanted and stream.parent is None:
                    raise ConnectionClosed(f"a session's stream was lost, and perhaps updates with it: {lost}")
                log.warning("a session's event stream was lost, with whatever was on its way")
                self._on_lost(session, str(lost))
                if stream.wanted and (now := monotonic()) > stream.retry_after:
                    # Updates can come between calls too.
                    retry_after = now + self._limits.keepalive_interval
                    self._add(session, _Stream(wanted=True, parent=stream.parent, retry_after=retry_after))
        stream.answered.set()
        stream.gone.set()

    async def _read(self, session: str | None, stream: _Stream) -> ConnectionClosed:
        """Read a stream to its end, and say what that means."""
        for pause in (0.02, 0.1, 0.5):
            try:
                return await self._read_once(session, stream)
            except HttpStatusError as refusal:
                # The server may not have noticed yet that we closed this stream a moment ago.
                if refusal.status != 409:
                    raise
            await anyio.sleep(pause)
        return await self._read_once(session, stream)

    async def _read_once(self, session: str | None, stream: _Stream) -> ConnectionClosed:
        async with self._http.stream(session) as chunks:
            stream.opened = True
            stream.answered.set()
            try:
                stopping = await read_events(
                    chunks, self._limits.max_message_bytes, lambda events: self._take(events, session)
                )
            except LimitError as error:
                raise ConnectionClosed(str(error)) from error
        ending = "is shutting down" if stopping else "closed the stream"
        return ConnectionClosed(f"{self._http.target.place} {ending}")
