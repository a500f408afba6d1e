"""The default store: sessions last as long as the process, in bounded memory."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from acpgen._shared.worker_threads import WorkerThreads
from acpgen.agent._in_memory import KeptSession, SessionsInMemory, newest
from acpgen.agent.store import Entry, SessionRecord, Store, StoreFull
from acpgen.rpc.limits import MIB

if TYPE_CHECKING:
    from acpgen.agent._spill import SpilledSessions

    Place = SessionsInMemory | SpilledSessions

T = TypeVar("T")

_FILTER_SIZE = 1 << 20
_SPILL_BATCH = 256


class MemoryStore(Store):
    """Keeps every session until it is deleted or the process ends.

    Args:
        max_sessions: How many sessions stay in memory. Past that, those used longest ago move to a temporary file.
        max_bytes: The same, for the size of their histories and states.
        max_caller_bytes: How much one caller may keep in all. Past that, its new sessions and turns are refused.
        max_open_state_bytes: The same, for the states of one caller's open sessions, which must stay in memory.
        max_total_bytes: How much all callers may keep. One that holds as much as is still free is refused, so the
            largest are stopped first, and leave room for the rest.
        max_total_open_state_bytes: The same, for the states of all open sessions.
    """

    durable = False

    def __init__(
        self,
        *,
        max_sessions: int = 10_000,
        max_bytes: int = 256 * MIB,
        max_caller_bytes: int = 4096 * MIB,
        max_open_state_bytes: int = 64 * MIB,
        max_total_bytes: int = 16_384 * MIB,
        max_total_open_state_bytes: int = 256 * MIB,
    ) -> None:
        self.max_sessions = max_sessions
        self.max_bytes = max_bytes
        self.max_caller_bytes = max_caller_bytes
        self.max_open_state_bytes = max_open_state_bytes
        self.max_total_bytes = max_total_bytes
        self.max_total_open_state_bytes = max_total_open_state_bytes
        self._total_bytes = self._total_open_state_bytes = 0
        # One agent may be served by event loops in several threads. The disk's lock is always taken first.
        self._lock = threading.RLock()
        self._disk_lock = threading.Lock()
        self._threads = WorkerThreads(1)
        self._memory = SessionsInMemory()
        self._disk: SpilledSessions | None = None
        self._moving: dict[str, KeptSession] = {}
        self._spilled = bytearray()
        """A flag for each hash of an id that has moved to disk, so that a new id seldom needs a look there."""
        self._caller_bytes: Counter[str | None] = Counter()
        self._open_state_bytes: Counter[str | None] = Counter()
        self._open_states: dict[str, tuple[str, int]] = {}
        """The writer and the size of the state of each open session that has one."""

    async def create(self, record: SessionRecord) -> None:
        self._check_limits(record.owner)
        if self._fullness() >= 1:
            await self._threads.run(self._spill)
        await self._change(record.id, record.owner, lambda place: place.create(record))

    async def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        return await self._use(session_id, lambda place: place.get(session_id, owner))

    async def peek(self, session_id: str, owner: str | None) -> tuple[SessionRecord, Any] | None:
        return await self._use(session_id, lambda place: place.peek(session_id, owner))

    async def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        if session_id not in self._open_states:
            self._check_open_states(owner)
        if claimed := await self._use(session_id, lambda place: place.claim(session_id, owner, writer)):
            self._count_open_state(*claimed)
        return claimed

    async def save(self, record: SessionRecord, entries: Sequence[Entry], state: Any) -> None:
        if entries or state is not None or record.additional_directories:
            self._check_limits(record.owner)
            if self._fullness() > 1:
                await self._threads.run(self._spill)
        await self._change(record.id, record.owner, lambda place: place.save(record, entries, state))
        if state is not None:
            self._count_open_state(record, state)

    async def release(self, record: SessionRecord) -> None:
        with self._lock:
            if (held := self._open_states.get(record.id)) and held[0] == record.writer:
                self._count_open_state(record, None)

    async def read(self, session_id: str, start: int) -> Sequence[Entry]:
        return await self._use(session_id, lambda place: place.read(session_id, start))

    async def find(self, record: SessionRecord, key: str) -> Entry | None:
        return await self._use(record.id, lambda place: place.find(record, key))

    async def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        def from_both() -> Sequence[SessionRecord]:
            with self._disk_lock:
                with self._lock:
                    found = self._memory.page(owner, cwd, before, limit)
                with (disk := self._open_disk()).transaction():
                    return newest([*found, *disk.page(owner, cwd, before, limit)], limit)

        with self._lock:
            if not self._spilled:
                return self._memory.page(owner, cwd, before, limit)
        return await self._threads.run(from_both)

    async def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        return await self._use(session_id, lambda place: place.rename(session_id, owner, title))

    async def delete(self, session_id: str, owner: str | None) -> None:
        if record := await self.get(session_id, owner):
            await self._change(session_id, owner, lambda place: place.delete(session_id, owner))
            self._count_open_state(record, None)

    # Each caller's limits

    def _check_limits(self, owner: str | None) -> None:
        held = self._caller_bytes.get(owner, 0)
        if held >= self.max_caller_bytes:
            limit = f"MemoryStore.max_caller_bytes ({self.max_caller_bytes})"
            raise StoreFull(f"Your sessions have reached {limit}: delete some")
        if held >= self.max_total_bytes - self._total_bytes:
            limit = f"MemoryStore.max_total_bytes ({self.max_total_bytes})"
            raise StoreFull(f"Your sessions have reached their share of {limit}: delete some")
        self._check_open_states(owner)

    def _check_open_states(self, owner: str | None) -> None:
        held = self._open_state_bytes.get(owner, 0)
        if held >= self.max_open_state_bytes:
            limit = f"MemoryStore.max_open_state_bytes ({self.max_open_state_bytes})"
            raise StoreFull(f"The state of your open sessions has reached {limit}: close some")
        if held >= self.max_total_open_state_bytes - self._total_open_state_bytes:
            limit = f"MemoryStore.max_total_open_state_bytes ({self.max_total_open_state_bytes})"
            raise StoreFull(f"The state of your open sessions has reached its share of {limit}: close some")

    def _count_open_state(self, record: SessionRecord, state: bytes | None) -> None:
        with self._lock:
            _, before = self._open_states.pop(record.id, ("", 0))
            if state:
                self._open_states[record.id] = (record.writer, len(state))
            growth = len(state or b"") - before
            self._open_state_bytes[record.owner] += growth
            self._total_open_state_bytes += growth

    # Memory and disk

    async def _change(self, session_id: str, owner: str | None, change: "Callable[[Place], None]") -> None:
        def measured(place: "Place") -> int:
            before = place.size(session_id)
            change(place)
            return place.size(session_id) - before

        growth = await self._use(session_id, measured)
        with self._lock:
            self._caller_bytes[owner] += growth
            self._total_bytes += growth

    async def _use(self, session_id: str, work: "Callable[[Place], T]") -> T:
        """Do some work where the session is: at once in memory, or in a thread if it may be on disk."""
        with self._lock:
            if session_id in self._memory.sessions:
                on_disk = session_id in self._moving
            else:
                on_disk = bool(self._spilled and self._spilled[hash(session_id) % _FILTER_SIZE])
            if not on_disk:
                return work(self._memory)
        return await self._threads.run(self._use_after_any_move, session_id, work)

    def _use_after_any_move(self, session_id: str, work: "Callable[[Place], T]") -> T:
        with self._disk_lock:
            with self._lock:
                if session_id in self._memory.sessions:
                    return work(self._memory)
            with (disk := self._open_disk()).transaction():
                return work(disk)

    def _fullness(self) -> float:
        memory = self._memory
        return max(len(memory.sessions) / max(1, self.max_sessions), memory.total_size / max(1, self.max_bytes))

    def _spill(self) -> None:
        """Move sessions to disk until a tenth of the memory is free. If the disk fails, they stay where they are."""
        with self._disk_lock:
            disk = self._open_disk()
            while self._choose_what_moves():
                try:
                    with disk.transaction():
                        for kept in self._moving.values():
                            disk.create(kept.record)
                            disk.save(kept.record, kept.entries, kept.state)
                        sizes = [disk.size(session_id) for session_id in self._moving]
                    with self._lock:
                        for (session_id, kept), size in zip(self._moving.items(), sizes, strict=True):
                            self._caller_bytes[kept.record.owner] += size - kept.size
                            self._total_bytes += size - kept.size
                            self._spilled[hash(session_id) % _FILTER_SIZE] = True
                            self._memory.delete(session_id, kept.record.owner)
                finally:
                    self._moving = {}

    def _choose_what_moves(self) -> bool:
        with self._lock:
            self._spilled = self._spilled or bytearray(_FILTER_SIZE)
            extra_sessions = len(self._memory.sessions) - self.max_sessions * 9 // 10
            extra_bytes = self._memory.total_size - self.max_bytes * 9 // 10
            for session_id, kept in islice(self._memory.sessions.items(), _SPILL_BATCH):
                if len(self._moving) < extra_sessions or extra_bytes > 0:
                    self._moving[session_id] = kept
                    extra_bytes -= kept.size
            return bool(self._moving)

    def _open_disk(self) -> "SpilledSessions":
        if self._disk is None:
            from acpgen.agent._spill import SpilledSessions

            self._disk = SpilledSessions()
        return self._disk
