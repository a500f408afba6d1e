"""The default store, which writes nothing to disk."""

import heapq
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import msgspec

from acpgen.agent.store import Entry, SessionLost, SessionRecord, Store
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

_PAGE = 256


class _Kept(msgspec.Struct):
    record: SessionRecord
    state: Any = None
    entries: list[Entry] = []
    keys: dict[str, Entry] = {}
    size: int = 0


def _copy(record: SessionRecord, **changes: Any) -> SessionRecord:
    return msgspec.structs.replace(record, config=dict(record.config), permissions=dict(record.permissions), **changes)


class MemoryStore(Store):
    """Keeps sessions, and their state objects as they are, until the process ends.

    Past `max_sessions`, or `max_bytes` of history, it forgets the closed sessions used longest ago, never an open one.
    """

    durable = False

    def __init__(self, *, max_sessions: int = 10_000, max_bytes: int = 256 * MIB) -> None:
        self.max_sessions = max_sessions
        self.max_bytes = max_bytes
        self._sessions: dict[str, _Kept] = {}
        self._closed: OrderedDict[str, None] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()  # One agent may be served by event loops in several threads.

    async def create(self, record: SessionRecord) -> None:
        with self._lock:
            self._sessions[record.id] = _Kept(_copy(record))
            self._trim()

    async def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        kept = self._owned(session_id, owner)
        return None if kept is None else _copy(kept.record)

    async def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        with self._lock:
            if (kept := self._owned(session_id, owner)) is None:
                return None
            kept.record.writer = writer
            self._closed.pop(session_id, None)
            return _copy(kept.record), kept.state

    async def save(self, record: SessionRecord, entries: Sequence[Entry], state: Any) -> None:
        with self._lock:
            if (kept := self._held(record)) is None:
                raise SessionLost(record.id)
            kept.record = _copy(record, user_title=kept.record.user_title)
            if state is not None:
                kept.state = state
            kept.entries += entries  # The outcome of a save here is never unknown, so none is repeated.
            for entry in entries:
                kept.size += len(entry.body)
                self._size += len(entry.body)
                if entry.key is not None:
                    kept.keys[entry.key] = entry
            self._trim()

    async def release(self, record: SessionRecord) -> None:
        with self._lock:
            if self._held(record):
                self._closed[record.id] = None
                self._trim()

    async def read(self, session_id: str, start: int) -> Sequence[Entry]:
        kept = self._sessions.get(session_id)
        return kept.entries[start : start + _PAGE] if kept else ()

    async def find(self, record: SessionRecord, key: str) -> Entry | None:
        kept = self._sessions.get(record.id)
        return kept.keys.get(key) if kept else None

    async def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        with self._lock:
            found = [
                record
                for kept in self._sessions.values()
                if (record := kept.record).owner == owner
                and cwd in (None, record.cwd)
                and (before is None or (record.updated_at, record.id) < before)
            ]
        return [_copy(record) for record in heapq.nlargest(limit, found, key=lambda each: (each.updated_at, each.id))]

    async def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        with self._lock:
            if kept := self._owned(session_id, owner):
                kept.record.user_title = title
            return kept is not None

    async def delete(self, session_id: str, owner: str | None) -> None:
        with self._lock:
            if self._owned(session_id, owner):
                self._forget(session_id)

    def _owned(self, session_id: str, owner: str | None) -> _Kept | None:
        kept = self._sessions.get(session_id)
        return kept if kept and kept.record.owner == owner else None

    def _held(self, record: SessionRecord) -> _Kept | None:
        kept = self._sessions.get(record.id)
        return kept if kept and kept.record.writer == record.writer else None

    def _forget(self, session_id: str) -> None:
        self._size -= self._sessions.pop(session_id).size
        self._closed.pop(session_id, None)

    def _trim(self) -> None:
        while self._closed and (len(self._sessions) > self.max_sessions or self._size > self.max_bytes):
            cap = "max_bytes" if self._size > self.max_bytes else "max_sessions"
            self._forget(oldest := next(iter(self._closed)))
            log.warning("forgot the closed session %s, past MemoryStore.%s (%d)", oldest, cap, getattr(self, cap))
