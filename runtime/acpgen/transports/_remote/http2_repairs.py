"""Repairs to httpx2's HTTP/2 connection, which was not made for streams that stay open.

They reach into httpcore2, and do nothing if it is not as they expect.
"""

import inspect
from contextlib import nullcontext, suppress
from typing import Any

import anyio
import h2.exceptions
import httpcore2
import httpx2
from hyperframe.frame import GoAwayFrame

from acpgen.rpc.backend import current_backend

_CANCEL = 0x8
_NEEDED = ("_read_lock", "_receive_events", "_write_outgoing_data", "_send_request_body", "_events", "_h2_state")
_STREAM = "acpgen_stream"

REQUESTS_A_SOCKET = 500
"""Hypercorn drops a socket after 1,000 requests, and its event streams with it."""


async def repair(event: str, info: object) -> None:
    """A request's `trace` extension. It repairs a new connection before any task can be waiting inside it."""
    if event == "http2.send_connection_init.complete":
        frame = inspect.currentframe()
        while frame is not None and not hasattr(frame.f_locals.get("self"), "_h2_state"):
            frame = frame.f_back
        connection = frame and frame.f_locals["self"]
        if all(hasattr(connection, name) for name in _NEEDED):
            _share_reads(connection)
            _shield_writes(connection)
            _hear_early_answers(connection)
            _retire_gently(connection)


class Http2Stream:
    """The HTTP/2 stream under a response, if it has one."""

    def __init__(self, response: httpx2.Response) -> None:
        inner: Any = response.stream if response.http_version == "HTTP/2" else None
        while inner is not None and not hasattr(inner, "_stream_id"):
            inner = getattr(inner, "_stream", None) or getattr(inner, "_httpcore_stream", None)
        self._inner = inner

    def reset(self) -> None:
        """httpx2 forgets a stream without resetting it, which would leave the server holding it for us."""
        # It may have ended already. The frame goes out with the connection's next write.
        with suppress(Exception):
            self._inner._connection._h2_state.reset_stream(self._inner._stream_id, _CANCEL)


def _shield_writes(connection: Any) -> None:
    """Any task may write the frames of all, so cancelling one stream's reader must not cut a write short."""
    write = connection._write_outgoing_data

    async def shielded(request: Any) -> None:
        with anyio.CancelScope(shield=True):
            await write(request)

    connection._write_outgoing_data = shielded


def _share_reads(connection: Any) -> None:
    """Let a request go on as soon as its frames are read, by whichever task.

    httpx2 makes it queue for the socket first, behind event streams that may hear nothing for a long time.
    """
    lock, receive_events, bell = connection._read_lock, connection._receive_events, current_backend().bell()
    reading = False

    async def shared(request: Any, stream_id: int | None = None) -> None:
        nonlocal reading
        _check_taken(connection, request)
        while reading:
            await bell.wait()
            _check_taken(connection, request)
            if stream_id is None or connection._events.get(stream_id):
                return
        reading = True
        try:
            async with lock:
                if not connection._events.get(stream_id):
                    await receive_events(request, stream_id)
        finally:
            reading = False
            bell.ring()

    connection._read_lock, connection._receive_events = nullcontext(), shared


def _hear_early_answers(connection: Any) -> None:
    """A server may answer, and reset the stream, before the request has ended (RFC 9113, 8.1). nginx often does."""
    send_body = connection._send_request_body

    async def send_while_wanted(request: Any, stream_id: int) -> None:
        request.extensions[_STREAM] = connection, stream_id
        with suppress(h2.exceptions.StreamClosedError):
            await send_body(request=request, stream_id=stream_id)

    connection._send_request_body = send_while_wanted


def _retire_gently(connection: Any) -> None:
    """Send new requests to a new socket once this one is old or the server says GOAWAY, and let its streams go on.

    httpx2 would fail them all. nginx says GOAWAY after 1,000 requests, after an hour, and when it is reloaded.
    """
    handlers, is_available = getattr(connection._h2_state, "_frame_dispatch_table", {}), connection.is_available
    fail_streams: Any = handlers.get(GoAwayFrame)

    def going_away(frame: GoAwayFrame) -> Any:
        if frame.error_code:
            return fail_streams(frame)
        connection.last_taken = frame.last_stream_id
        return [], []

    handlers[GoAwayFrame] = going_away
    connection.is_available = lambda: (
        is_available()
        and getattr(connection, "_request_count", 0) < REQUESTS_A_SOCKET
        and not hasattr(connection, "last_taken")
    )


def _check_taken(connection: Any, request: Any) -> None:
    """A GOAWAY promises that later requests were not read, so the pool can send them again (RFC 9113, 6.8)."""
    sent_on, stream_id = request.extensions.get(_STREAM, (None, 0))
    if sent_on is connection and stream_id > getattr(connection, "last_taken", stream_id):
        raise httpcore2.ConnectionNotAvailable
