"""The queue between the connection and the loop that reads a stream."""

from collections import deque

import anyio

from acpgen import v2
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import LimitError
from acpgen.rpc.incoming import handling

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
        self.arrived, self.emptied = connection.backend.condition(), connection.backend.condition()
        self.ended = False
        self._limits = connection.limits
        self._overflow: int | None = None
        """While the loop is stalled, the bytes taken beyond `ROOM`."""

    def put(self, update: v2.SessionUpdate) -> bool:
        """Add an update. True if the caller must now `make_room`."""
        items = self.items
        if not items:
            self.arrived.notify_all()
        items.append(update)
        return len(items) >= ROOM

    def end(self) -> None:
        self.ended = True
        self.arrived.notify_all()
        self.emptied.notify_all()

    async def make_room(self) -> None:
        """Wait for the loop. Raises LimitError if it has stopped for good."""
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
        self.emptied.notify_all()
        while not self.items and not self.ended:
            await self.arrived.wait()
        return bool(self.items)
