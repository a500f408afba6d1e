"""One server-sent event stream: messages queued until its one reader takes them (HTTP-3, HTTP-4)."""

from time import monotonic
from typing import TYPE_CHECKING

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.transports.pacer import let_gather

if TYPE_CHECKING:
    from acpgen.server.http_link import HttpLink

_BURST = 0.000_15
"""Writes closer together than this are not answers to the client, which cannot be so quick."""


class EventStream:
    __slots__ = ("messages", "reader", "session", "size")

    def __init__(self, session: str | None) -> None:
        self.session = session
        self.messages: list[bytes] = []
        self.size = 0
        self.reader: Reader | None = None


class Reader:
    """A GET's hold on a stream. Iterating gives the bytes of the response's body."""

    def __init__(self, link: "HttpLink", stream: EventStream) -> None:
        self._link = link
        self._stream = stream
        self.bell = current_backend().bell()
        self.last_write = monotonic()
        self.comment: bytes | None = b": connected\n\n"
        """To write when nothing else waits. The first makes middleware let go of the headers."""
        self.writing = anyio.CancelScope()
        """For the response's writer to enter. It is cancelled when the connection gives up on the reader."""
        self._over = False

    def __aiter__(self) -> "Reader":
        return self

    async def __anext__(self) -> bytes:
        link, stream = self._link, self._stream
        while not self._over:
            if stream.messages:
                if monotonic() - self.last_write < _BURST:
                    await let_gather(len(stream.messages))
                    if self._over or not stream.messages:
                        continue
                self.last_write, self.comment = monotonic(), None
                return _events(link.take(stream))
            if link.ending is not None:
                self._over = True
                if link.stopping:
                    return b": shutting down\n\n"
            elif self.comment:
                comment, self.comment, self.last_write = self.comment, None, monotonic()
                return comment
            else:
                await self.bell.wait()
        raise StopAsyncIteration

    def release(self) -> None:
        """Let go of the stream, once the response is written or lost."""
        self._over = True
        if self._stream.reader is self:
            self._link.detach(self._stream)


def _events(messages: list[bytes]) -> bytes:
    parts: list[bytes] = []
    for message in messages:
        # A forwarded message may be laid out over lines, and each needs its own field.
        data = b"\ndata: ".join(message.splitlines()) if 10 in message or 13 in message else message
        parts += b"data: ", data, b"\n\n"
    return b"".join(parts)
