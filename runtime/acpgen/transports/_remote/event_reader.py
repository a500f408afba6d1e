"""Reading one event stream of an HTTP connection, and resuming it after a cut."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic

import anyio

from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.transports._remote.events import EventParser
from acpgen.transports._remote.http_session import HttpSession
from acpgen.transports._remote.retry import Retry
from acpgen.transports._remote.target import HttpStatusError, LinkError
from acpgen.transports.http_wire import CLOSED, FINISHED, LAST_EVENT_ID, READ_MODE, SHUTTING_DOWN, ReadMode

_ENDINGS = {CLOSED: "closed the connection", SHUTTING_DOWN: "is shutting down", FINISHED: "finished the stream"}
_HELD = 0.02
"""As a share of `Limits.resume_timeout`."""

_BUSY_PAUSES = (0.02, 0.1, 0.5)
_fits_a_header = re.compile(rb"[!-~]([ -~]{0,1000}[!-~])?").fullmatch


class StreamEnded(ConnectionClosed):
    """The server ended a stream in good order."""


class EventReader:
    def __init__(
        self, http: HttpSession, limits: Limits, session: str | None, take: Callable[[Sequence[bytes]], Awaitable[None]]
    ) -> None:
        self._http, self._limits, self._session, self._take = http, limits, session, take
        self._last_id = b"0" if http.resumable else None
        self.opened = False
        self.answered = anyio.Event()
        """Set once the stream is open, or by the owner once it never will be."""

    async def read(self, mode: ReadMode = ReadMode.FOLLOW) -> StreamEnded:
        """Deliver each event once, until the server ends the stream for good.

        Raises:
            ConnectionClosed: The stream was refused, or was cut and could not be resumed.
        """
        retry, busy_pauses = Retry(self._limits), list(_BUSY_PAUSES)
        failure: ConnectionClosed | None
        while True:
            try:
                if (ending := await self._read_response(mode, retry)) is not None:
                    return ending
                failure = None
            except HttpStatusError as refusal:
                if refusal.status == 409 and busy_pauses:
                    # The server may not have noticed yet that this stream's last reader has gone.
                    await anyio.sleep(busy_pauses.pop(0))
                    continue
                if refusal.status < 500 or self._last_id is None:
                    raise
                failure = refusal
            except LinkError as error:
                if self._last_id is None and self.opened:
                    raise ConnectionClosed(f"{error}; the server gives no event ids to resume from") from error
                if self._last_id is None:
                    raise
                failure = error
            log.info("resuming an event stream: %s", failure or "the server did not answer")
            await retry.wait(failure)

    async def _read_response(self, mode: ReadMode, retry: Retry) -> StreamEnded | None:
        """Read one response. None if the server did not answer in the time that is left."""
        http, asked = self._http, self._last_id
        headers = {} if asked is None else {LAST_EVENT_ID: asked.decode()}
        if http.resumable:
            headers[READ_MODE] = mode
        parser, opened_at = EventParser(self._limits.max_message_bytes, asked), math.inf
        try:
            with anyio.CancelScope(deadline=retry.deadline) as opening:
                async with http.stream(self._session, headers) as chunks:
                    opening.deadline, opened_at, self.opened = math.inf, monotonic(), True
                    self.answered.set()
                    async for chunk in chunks:
                        events = parser.feed(chunk)
                        if http.resumable and parser.opening_id not in (None, asked):
                            raise ConnectionClosed(f"a proxy before {http.target.place} drops the Last-Event-ID header")
                        if events:
                            retry.reset()
                            await self._take(events)
        except LimitError as error:
            raise ConnectionClosed(str(error)) from error
        except LinkError:
            if parser.comment not in _ENDINGS:
                raise
        finally:
            self._last_id = parser.last_id if parser.last_id and _fits_a_header(parser.last_id) else None
            # A quiet stream that held for a while did work. One that is cut in the same event each time did not.
            if monotonic() - opened_at > _HELD * self._limits.resume_timeout and not parser.in_event:
                retry.reset()
        if opened_at == math.inf:
            return None
        if parser.comment in _ENDINGS:
            return StreamEnded(f"{http.target.place} {_ENDINGS[parser.comment]}")
        if self._last_id is None and not parser.in_event:
            return StreamEnded(f"{http.target.place} closed the stream")
        raise LinkError(f"{http.target.place} closed the stream")
