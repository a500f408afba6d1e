"""Lines over any anyio byte stream: TCP, TLS, a Unix socket."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.framing import LineReader, frame_all
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox, Transport

if TYPE_CHECKING:
    from anyio.abc import AnyByteStream, TaskGroup

_BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class StreamTransport(Transport):
    def __init__(self, stream: "AnyByteStream") -> None:
        self._stream = stream
        self._limits = Limits()

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self._limits = limits

    async def receive(self, inbox: Inbox) -> None:
        lines = LineReader(self._limits.max_message_bytes, inbox.put_nowait, inbox.put_oversize)
        try:
            async for data in self._stream:
                lines.feed(data)
                await inbox.wait_for_room()
        except _BROKEN as error:
            raise ConnectionClosed("the stream broke") from error
        lines.end_line()

    async def send(self, messages: Sequence[bytes]) -> None:
        try:
            await self._stream.send(frame_all(messages))
        except _BROKEN as error:
            raise ConnectionClosed("the stream broke") from error

    async def aclose(self) -> None:
        with anyio.move_on_after(self._limits.flush_timeout):
            await self._stream.aclose()


def byte_stream(stream: "AnyByteStream") -> Transport:
    """A transport over a connected stream, which it then owns and closes."""
    return StreamTransport(stream)
