"""Two connected transports in one event loop."""

from collections.abc import Sequence

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.transport import Inbox, Transport


class MemoryTransport(Transport):
    """One end of a pair. A message goes straight into the other end's inbox, so nothing is buffered here."""

    write_through = True
    _peer: "MemoryTransport"

    def __init__(self, closed: anyio.Event) -> None:
        self._closed = closed
        self._inbox: Inbox | None = None
        self._listening = anyio.Event()
        self._sending: anyio.CancelScope | None = None

    async def receive(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._listening.set()
        await self._closed.wait()
        raise ConnectionClosed("the peer closed the connection")

    def try_send(self, message: bytes) -> bool:
        inbox = self._peer._inbox
        if inbox is None or inbox.full or self._closed.is_set():
            return False
        inbox.put_nowait(message)
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        with anyio.CancelScope() as self._sending:
            if not self._closed.is_set():
                await self._peer._listening.wait()
                assert self._peer._inbox is not None
                for message in messages:
                    await self._peer._inbox.wait_for_room()
                    self._peer._inbox.put_nowait(message)
                return
        raise ConnectionClosed("the peer closed the connection")

    async def aclose(self) -> None:
        self._closed.set()
        for end in (self, self._peer):
            if end._sending is not None:
                end._sending.cancel()


def memory_pair() -> tuple[Transport, Transport]:
    """Two transports joined to each other. Closing either ends both."""
    closed = anyio.Event()
    left, right = MemoryTransport(closed), MemoryTransport(closed)
    left._peer, right._peer = right, left
    return left, right
