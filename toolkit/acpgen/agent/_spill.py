"""The temporary file that holds the sessions for which `MemoryStore` has no room."""

import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from acpgen.agent._in_memory import SESSION_OVERHEAD, history_size
from acpgen.agent._tables import Tables
from acpgen.agent.store import Entry, SessionRecord, StoreError
from acpgen.rpc.log import log


class SpilledSessions(Tables):
    """Tables in a private database, which SQLite deletes however the process ends. For one thread at a time."""

    def __init__(self) -> None:
        super().__init__(self._run)
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close).atexit = False
        self._db.execute("PRAGMA page_size=16384")
        self.set_up("BLOB")
        self._db.execute("CREATE TABLE history_sizes (id TEXT PRIMARY KEY, size BIGINT NOT NULL) WITHOUT ROWID")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.Error as error:
            log.error("the temporary file of MemoryStore failed (SQLITE_TMPDIR sets its folder): %s", error)
            message = "The session store is past MemoryStore's max_bytes or max_sessions, and cannot use its disk"
            raise StoreError(message) from error

    def size(self, session_id: str) -> int:
        query = """SELECT length(cwd) + length(details) + coalesce(length(state), 0) + coalesce(size, 0)
            FROM acpgen_sessions LEFT JOIN history_sizes USING (id) WHERE id = ?"""
        return sum(SESSION_OVERHEAD + size for (size,) in self._db.execute(query, (session_id,)))

    def save(self, record: SessionRecord, entries: Sequence[Entry], state: bytes | None) -> None:
        super().save(record, entries, state)
        add = "INSERT INTO history_sizes VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET size = size + excluded.size"
        self._db.execute(add, (record.id, history_size(entries)))

    def delete(self, session_id: str, owner: str | None) -> None:
        if self.get(session_id, owner):
            super().delete(session_id, owner)
            self._db.execute("DELETE FROM history_sizes WHERE id = ?", (session_id,))

    def _run(self, statement: str, values: Any) -> sqlite3.Cursor:
        return (self._db.executemany if isinstance(values, list) else self._db.execute)(statement, values)
