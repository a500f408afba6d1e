"""Two connected transports in one event loop."""

from collections.abc import Sequence

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.transport import Inbox, Transport


class _Direction:
    """The way from one end of a pair to the other."""

    def __init__(self) -> None:
        self.inbox: Inbox | None = None
        self.listening = anyio.Event()
        self.sending: anyio.CancelScope | None = None


class MemoryTransport(Transport):
    """One end of a pair. A message goes straight into the other end's inbox, so nothing is buffered here."""

    write_through = True

    def __init__(self, closed: anyio.Event, incoming: _Direction, outgoing: _Direction) -> None:
        self._closed, self._incoming, self._outgoing = closed, incoming, outgoing

    async def receive(self, inbox: Inbox) -> None:
        self._incoming.inbox = inbox
        self._incoming.listening.set()
        await self._closed.wait()
        raise ConnectionClosed("the peer closed the connection")

    def try_send(self, message: bytes) -> bool:
        inbox = self._outgoing.inbox
        if inbox is None or inbox.full or self._closed.is_set():
            return False
        inbox.put_nowait(message)
        return True

    async def send(self, messages: Sequence[bytes]) -> None:
        with anyio.CancelScope() as self._outgoing.sending:
            if not self._closed.is_set():
                await self._outgoing.listening.wait()
                assert self._outgoing.inbox is not None
                for message in messages:
                    await self._outgoing.inbox.wait_for_room()
                    self._outgoing.inbox.put_nowait(message)
                return
        raise ConnectionClosed("the peer closed the connection")

    async def aclose(self) -> None:
        self._closed.set()
        for direction in (self._outgoing, self._incoming):
            if direction.sending is not None:
                direction.sending.cancel()


def memory_pair() -> tuple[Transport, Transport]:
    """Two transports joined to each other. Closing either ends both."""
    closed, there, back = anyio.Event(), _Direction(), _Direction()
    return MemoryTransport(closed, back, there), MemoryTransport(closed, there, back)
