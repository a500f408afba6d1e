"""The sessions that `MemoryStore` has in memory."""

import heapq
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import msgspec

from acpgen._shared.values import same_folder
from acpgen.agent.store import Entry, SessionExists, SessionLost, SessionRecord
from acpgen.rpc import codec

SESSION_OVERHEAD, _ENTRY_OVERHEAD = 1024, 100
"""About how many bytes Python needs for each, beyond its content."""
_PAGE = 256


def history_size(entries: Sequence[Entry]) -> int:
    return sum([_ENTRY_OVERHEAD + len(entry.body) + len(entry.key or "") for entry in entries])


def newest(records: Sequence[SessionRecord], limit: int) -> list[SessionRecord]:
    return heapq.nlargest(limit, records, key=lambda record: (record.updated_at, record.id))


class KeptSession(msgspec.Struct):
    record: SessionRecord
    state: bytes | None = None
    entries: list[Entry] = []
    keys: dict[str, Entry] = {}
    history_size: int = 0
    size: int = 0


class SessionsInMemory:
    """What each method of `Store` does, for one thread at a time. `sessions` starts with the one used longest ago."""

    def __init__(self) -> None:
        self.sessions: OrderedDict[str, KeptSession] = OrderedDict()
        self.total_size = 0

    def size(self, session_id: str) -> int:
        return kept.size if (kept := self.sessions.get(session_id)) else 0

    def create(self, record: SessionRecord) -> None:
        if record.id in self.sessions:
            raise SessionExists
        self.sessions[record.id] = kept = KeptSession(_copy(record))
        self._measure(kept)

    def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        kept = self._owned(session_id, owner)
        return None if kept is None else _copy(kept.record)

    def peek(self, session_id: str, owner: str | None) -> tuple[SessionRecord, Any] | None:
        kept = self._owned(session_id, owner)
        return None if kept is None else (_copy(kept.record), kept.state)

    def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        if (kept := self._owned(session_id, owner)) is None:
            return None
        kept.record.writer = writer
        self.sessions.move_to_end(session_id)
        return _copy(kept.record), kept.state

    def save(self, record: SessionRecord, entries: Sequence[Entry], state: bytes | None) -> None:
        if (kept := self.sessions.get(record.id)) is None or kept.record.writer != record.writer:
            raise SessionLost(record.id)
        user_title, kept.record = kept.record.user_title, _copy(record)
        kept.record.user_title = user_title
        if state is not None:
            kept.state = state
        if replaced := kept.entries[record.length - len(entries) :]:
            del kept.entries[-len(replaced) :]
            kept.history_size -= history_size(replaced)
            kept.keys = {entry.key: entry for entry in kept.entries if entry.key is not None}
        kept.entries += entries
        kept.history_size += history_size(entries)
        for entry in entries:
            if entry.key is not None:
                kept.keys[entry.key] = entry
        self.sessions.move_to_end(record.id)
        self._measure(kept)

    def read(self, session_id: str, start: int) -> Sequence[Entry]:
        kept = self.sessions.get(session_id)
        return kept.entries[start : start + _PAGE] if kept else ()

    def find(self, record: SessionRecord, key: str) -> Entry | None:
        kept = self.sessions.get(record.id)
        return kept.keys.get(key) if kept else None

    def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        found = [
            record
            for kept in self.sessions.values()
            if (record := kept.record).owner == owner
            and (cwd is None or same_folder(cwd, record.cwd))
            and (before is None or (record.updated_at, record.id) < before)
        ]
        return [_copy(record) for record in newest(found, limit)]

    def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        if kept := self._owned(session_id, owner):
            kept.record.user_title = title
        return kept is not None

    def delete(self, session_id: str, owner: str | None) -> None:
        if self._owned(session_id, owner):
            self.total_size -= self.sessions.pop(session_id).size

    def _owned(self, session_id: str, owner: str | None) -> KeptSession | None:
        kept = self.sessions.get(session_id)
        return kept if kept and kept.record.owner == owner else None

    def _measure(self, kept: KeptSession) -> None:
        size = SESSION_OVERHEAD + len(codec.encode(kept.record)) + len(kept.state or b"") + kept.history_size
        self.total_size += size - kept.size
        kept.size = size


def _copy(record: SessionRecord) -> SessionRecord:
    return msgspec.structs.replace(
        record,
        additional_directories=list(record.additional_directories),
        config=dict(record.config),
        permissions=dict(record.permissions),
        meta=codec.to_wire(record.meta) if record.meta else {},
    )
