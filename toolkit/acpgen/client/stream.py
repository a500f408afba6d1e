"""A turn's updates as an iterator."""

from collections import deque
from collections.abc import Callable
from threading import get_ident

import anyio

from acpgen import v2
from acpgen.client.turns import Run, Turn
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import LimitError, UsageError
from acpgen.rpc.jobs import handling

ROOM = 1024
"""How many updates wait for the loop before the agent is slowed."""
_PATIENCE = 0.1


class Backlog:
    """Updates that the loop has not taken yet.

    Slowing the agent also holds back every response, and the loop's body may be waiting for one. So when the loop
    stops taking updates, reading goes on up to `Limits.max_backlog`.
    """

    def __init__(self, connection: Connection) -> None:
        self.items: deque[v2.SessionUpdate] = deque()
        self.arrived, self.emptied = connection.backend.bell(), connection.backend.bell()
        self.ended = False
        self._limits = connection.limits
        self._overflow: int | None = None
        """While the loop is stalled, the bytes taken beyond `ROOM`."""

    def end(self) -> None:
        self.ended = True
        self.arrived.ring()
        self.emptied.ring()

    async def make_room(self) -> None:
        limits = self._limits
        if self._overflow is None and await self._drained(_PATIENCE):
            return
        message = handling.get()
        self._overflow = (self._overflow or 0) + (message.size if message else 0)
        if len(self.items) < limits.max_backlog and self._overflow < limits.max_backlog_bytes:
            return
        if not await self._drained(limits.stall_timeout):
            raise LimitError(
                "a stream was left unread with a full backlog (Limits.max_backlog and max_backlog_bytes), "
                f"past Limits.stall_timeout ({limits.stall_timeout})"
            )

    async def _drained(self, patience: float) -> bool:
        """Wait until the loop has taken everything, unless it takes nothing for `patience` seconds."""
        while (waiting := len(self.items)) and not self.ended:
            with anyio.move_on_after(patience):
                await self.emptied.wait()
            if len(self.items) >= waiting:
                return False
        return True

    async def wait(self) -> bool:
        """Wait for an update. False if no more will come."""
        self._overflow = None
        self.emptied.ring()
        while not self.items and not self.ended:
            await self.arrived.wait()
        return bool(self.items)


class Updates:
    """The iterator, which only the `async for` holds. That is how leaving the loop is noticed at once.

    An async generator would be finalised later, and with a warning on trio.
    """

    def __init__(self, run: Run) -> None:
        assert run.backlog is not None
        self._run, self._backlog, self._items = run, run.backlog, run.backlog.items
        self._thread = get_ident()

    def __aiter__(self) -> "Updates":
        return self

    async def __anext__(self) -> v2.SessionUpdate:
        if self._items or await self._refill():
            return self._items.popleft()
        raise StopAsyncIteration

    async def _refill(self) -> bool:
        try:
            if await self._backlog.wait():
                return True
        except BaseException:
            self.close()
            raise
        await self._run.result()
        return False

    async def batch(self) -> list[v2.SessionUpdate]:
        """All the updates that are waiting, and at least one unless the turn has ended."""
        if not self._items:
            await self._refill()
        batch = [*self._items]
        self._items.clear()
        self._backlog.emptied.ring()
        return batch

    def close(self) -> None:
        """Stop reading, and cancel the turn if it has not ended."""
        self._run.leave_stream()

    def __del__(self) -> None:
        if get_ident() == self._thread:
            self.close()


class Stream:
    """The updates of one turn. The prompt is sent when the loop starts; leaving the loop early cancels the turn."""

    def __init__(self, start: Callable[[], Run]) -> None:
        self._start = start
        self._run: Run | None = None

    def __aiter__(self) -> Updates:
        if self._run is not None:
            raise UsageError("a stream can be read only once; to send the prompt again, call stream() again")
        self._run = self._start()
        return Updates(self._run)

    async def aclose(self) -> None:
        """Cancel the turn if it has not ended, as leaving the loop does. For code that holds on to the iterator."""
        if self._run is not None:
            self._run.leave_stream()

    @property
    def turn(self) -> Turn:
        """The finished turn."""
        if self._run is None or not self._run.done:
            raise UsageError("the turn has not ended: read the stream to its end, or await session.wait()")
        return self._run.outcome()
