"""Repairs to httpx2's HTTP/2 connection, which was not made for streams that stay open.

They reach into httpcore2, and do nothing if it is not as they expect.
"""

from contextlib import nullcontext, suppress
from typing import Any

import anyio
import httpx2

from acpgen.rpc.backend import current_backend

_CANCEL = 0x8
_NEEDED = ("_read_lock", "_receive_events", "_write_outgoing_data", "_events", "_h2_state")


class Http2Stream:
    """The HTTP/2 stream under a response, if it has one."""

    def __init__(self, response: httpx2.Response) -> None:
        inner: Any = response.stream if response.http_version == "HTTP/2" else None
        while inner is not None and not hasattr(inner, "_stream_id"):
            inner = getattr(inner, "_stream", None) or getattr(inner, "_httpcore_stream", None)
        self._inner = inner
        connection = getattr(inner, "_connection", None)
        if all(hasattr(connection, name) for name in _NEEDED) and "_receive_events" not in vars(connection):
            _share_reads(connection)
            _shield_writes(connection)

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
        while reading:
            await bell.wait()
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
