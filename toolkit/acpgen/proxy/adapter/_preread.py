"""A transport whose first messages are read before it is known who will serve it: a relay or a connection."""

from collections import deque
from collections.abc import Callable, Sequence

import anyio
from anyio.abc import TaskGroup

from acpgen.rpc.backend import Condition
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox, Transport
from acpgen.transports.pacer import Pacer
from acpgen.transports.relay import HalfClosable


class _Waiting(Inbox):
    """Keeps messages until there is an inbox to take them, and then passes each straight on."""

    def __init__(self, limits: Limits, changed: Condition, pacer: Pacer) -> None:
        self.limits, self._changed, self._pacer = limits, changed, pacer
        self.kept: deque[bytes | tuple[bytes, bytes]] = deque()
        """Messages, and the two ends of those that were too large."""
        self._size = 0
        self.inbox: Inbox | None = None

    @property
    def full(self) -> bool:  # type: ignore[override]
        if self.inbox is not None:
            return self.inbox.full
        return len(self.kept) >= self.limits.max_incoming or self._size >= self.limits.max_incoming_bytes

    def put_nowait(self, message: bytes) -> None:
        if self.inbox is None:
            self._size += len(message)
            self.kept.append(message)
            self._changed.notify_all()
        else:
            self._pacer.heard()
            self.inbox.put_nowait(message)

    def put_oversize(self, head: bytes, tail: bytes) -> None:
        if self.inbox is None:
            self.kept.append((head, tail))
            self._changed.notify_all()
        else:
            self.inbox.put_oversize(head, tail)

    async def wait_for_room(self) -> None:
        while self.inbox is None and self.full:
            await self._changed.wait()
        if self.inbox is not None:
            await self.inbox.wait_for_room()

    def take(self) -> bytes | tuple[bytes, bytes]:
        if isinstance(message := self.kept.popleft(), bytes):
            self._size -= len(message)
        self._changed.notify_all()
        return message


class Preread(Transport):
    """Opening it a second time does nothing, and `receive` then begins with the messages that nobody has taken.

    Args:
        changed: Is notified of each message that is kept, and of the end of input.
    """

    def __init__(self, transport: Transport, changed: Condition) -> None:
        self._transport, self._changed = transport, changed
        self.repeats_initialize, self.remote = transport.repeats_initialize, transport.remote
        self._pacer = Pacer()
        self._is_open = self._is_closed = self.ended = False
        self.error: Exception | None = None
        self.paced = False
        """Whether a burst of messages goes out in one write. A relay sees to that itself."""
        self.first: bytes | None = None
        """A request to deliver alone. The rest follow when something has been sent, which will be its response."""
        if isinstance(transport, HalfClosable):
            self.end_output = transport.end_output

    async def open(self, limits: Limits, tasks: TaskGroup) -> None:
        if not self._is_open:
            self.waiting = _Waiting(limits, self._changed, self._pacer)
            await self._transport.open(limits, tasks)
            self._is_open = True
            tasks.start_soon(self._read)

    async def _read(self) -> None:
        try:
            await self._transport.receive(self.waiting)
        except Exception as error:
            self.error = error
        self.ended = True
        self._changed.notify_all()

    async def receive(self, inbox: Inbox) -> None:
        waiting = self.waiting
        if self.first is not None:
            inbox.put_nowait(self.first)
            await self.until(lambda: self.first is None, self)
        while waiting.kept:
            if isinstance(message := waiting.take(), bytes):
                inbox.put_nowait(message)
            else:
                inbox.put_oversize(*message)
        waiting.inbox = inbox
        self._changed.notify_all()
        while not self.ended:
            await self._changed.wait()
        if self.error is not None:
            raise self.error

    async def until(self, condition: Callable[[], object], client: "Preread") -> None:
        """Wait for a condition, but for no longer than `Limits.close_grace` after the client's input has ended."""
        while not (condition() or client.ended):
            await self._changed.wait()
        with anyio.move_on_after(client.waiting.limits.close_grace):
            while not condition():
                await self._changed.wait()

    def try_send(self, message: bytes) -> bool:
        if self.first is not None or (self.paced and not self._pacer.is_lone()):
            return False
        return self._transport.try_send(message)

    async def send(self, messages: Sequence[bytes]) -> None:
        await self._transport.send(messages)
        if self.first is not None:
            self.first = None
            self._changed.notify_all()

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed, self._transport.cause = True, self.cause
            await self._transport.aclose()
