"""Sessions in SQL tables, in statements that SQLite and PostgreSQL both take.

There are no leases or locks to outlive a dead node. A resume puts a new `writer` in the session's row, and every save
is conditional on it, so the last to resume is the only one who can write.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from acpgen._shared.values import is_windows_path, same_folder
from acpgen.agent.store import Entry, SessionExists, SessionLost, SessionRecord
from acpgen.rpc import codec
from acpgen.rpc.limits import MIB

Execute = Callable[[str, Any], Any]
"""Runs a statement with `?` placeholders, on a tuple of values or on each tuple in a list, and returns its cursor."""

_PAGE_ENTRIES, _PAGE_BYTES = 1024, 4 * MIB

# A key is bytes, because it may hold NUL and PostgreSQL's text may not.
_SCHEMA = """
CREATE TABLE acpgen_sessions (
    id TEXT NOT NULL PRIMARY KEY, owner TEXT, writer TEXT NOT NULL, cwd TEXT NOT NULL, updated_at BIGINT NOT NULL,
    length BIGINT NOT NULL, title TEXT, user_title TEXT, details BLOB NOT NULL, state BLOB
);
CREATE INDEX acpgen_sessions_by_owner ON acpgen_sessions (owner, updated_at, id);
CREATE TABLE acpgen_entries (
    session_id TEXT NOT NULL, position BIGINT NOT NULL, idempotency_key BLOB, body BLOB NOT NULL,
    PRIMARY KEY (session_id, position)
);
CREATE INDEX acpgen_entries_by_key ON acpgen_entries (session_id, idempotency_key, position)
    WHERE idempotency_key IS NOT NULL
"""
_COLUMNS = ("id", "owner", "writer", "cwd", "updated_at", "length", "title", "user_title")
_DETAILS = [name for name in SessionRecord.__struct_fields__ if name not in _COLUMNS]
_RECORD = ", ".join([*_COLUMNS, "details"])


class Tables:
    """What each method of `Store` does inside one transaction. It uses nothing that SQLite 3.24 lacks."""

    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    def set_up(self, bytes_type: str) -> None:
        for statement in _SCHEMA.replace("BLOB", bytes_type).split(";"):
            self._execute(statement, ())

    def create(self, record: SessionRecord) -> None:
        row = (*(getattr(record, name) for name in _COLUMNS), _details(record))
        insert = f"INSERT INTO acpgen_sessions ({_RECORD}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        if not self._execute(insert, row).rowcount:
            raise SessionExists

    def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        where, values = _owned(session_id, owner)
        rows = self._execute(f"SELECT {_RECORD} FROM acpgen_sessions WHERE {where}", values).fetchall()
        return _record(rows[0]) if rows else None

    def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        where, values = _owned(session_id, owner)
        # The update locks the row, so the read that follows sees what was claimed.
        if not self._execute(f"UPDATE acpgen_sessions SET writer = ? WHERE {where}", (writer, *values)).rowcount:
            return None
        return self.peek(session_id, owner)

    def peek(self, session_id: str, owner: str | None) -> tuple[SessionRecord, Any] | None:
        where, values = _owned(session_id, owner)
        rows = self._execute(f"SELECT {_RECORD}, state FROM acpgen_sessions WHERE {where}", values).fetchall()
        return (_record(rows[0][:-1]), rows[0][-1]) if rows else None

    def save(self, record: SessionRecord, entries: Sequence[Entry], state: bytes | None) -> None:
        columns = "cwd = ?, updated_at = ?, length = ?, title = ?, details = ?"
        values = [record.cwd, record.updated_at, record.length, record.title, _details(record)]
        if state is not None:
            columns += ", state = ?"
            values.append(state)
        # The update locks the row, so a claim comes wholly before this save or wholly after it.
        update = f"UPDATE acpgen_sessions SET {columns} WHERE id = ? AND writer = ?"
        if not self._execute(update, (*values, record.id, record.writer)).rowcount:
            raise SessionLost(record.id)
        start = record.length - len(entries)
        self._truncate(record.id, start)
        if entries:
            self._execute(
                "INSERT INTO acpgen_entries (session_id, position, idempotency_key, body) VALUES (?, ?, ?, ?)",
                [(record.id, at, _key(entry.key), entry.body) for at, entry in enumerate(entries, start)],
            )

    def read(self, session_id: str, start: int) -> Sequence[Entry]:
        rest = "FROM acpgen_entries WHERE session_id = ? AND position >= ? ORDER BY position LIMIT ?"
        count = total = 0
        for (size,) in self._execute(f"SELECT length(body) {rest}", (session_id, start, _PAGE_ENTRIES)).fetchall():
            count += total < _PAGE_BYTES
            total += size
        rows = self._execute(f"SELECT body, idempotency_key {rest}", (session_id, start, count)).fetchall()
        return [Entry(body, None if key is None else key.decode()) for body, key in rows]

    def find(self, record: SessionRecord, key: str) -> Entry | None:
        query = "SELECT body FROM acpgen_entries WHERE session_id = ? AND idempotency_key = ? AND position < ?"
        rows = self._execute(query, (record.id, _key(key), record.length)).fetchall()
        return Entry(rows[0][0], key) if rows else None

    def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        where, values = _of_owner(owner)
        if cwd is not None:
            spellings = [cwd]
            if is_windows_path(cwd):
                # SQLite can ignore case only in ASCII, so the folders are compared here.
                folders = self._execute(f"SELECT DISTINCT cwd FROM acpgen_sessions WHERE {where}", values).fetchall()
                spellings += [folder for (folder,) in folders if same_folder(cwd, folder)]
            where, values = f"{where} AND cwd IN ({', '.join('?' * len(spellings))})", (*values, *spellings)
        if before is not None:
            where, values = f"{where} AND (updated_at, id) < (?, ?)", (*values, before[0], before[1].replace("\0", ""))
        query = f"SELECT {_RECORD} FROM acpgen_sessions WHERE {where} ORDER BY updated_at DESC, id DESC LIMIT ?"
        return [_record(row) for row in self._execute(query, (*values, limit)).fetchall()]

    def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        where, values = _owned(session_id, owner)
        return bool(
            self._execute(f"UPDATE acpgen_sessions SET user_title = ? WHERE {where}", (title, *values)).rowcount
        )

    def delete(self, session_id: str, owner: str | None) -> None:
        where, values = _owned(session_id, owner)
        if self._execute(f"DELETE FROM acpgen_sessions WHERE {where}", values).rowcount:
            self._truncate(session_id, 0)

    def _truncate(self, session_id: str, start: int) -> None:
        self._execute("DELETE FROM acpgen_entries WHERE session_id = ? AND position >= ?", (session_id, start))


def _of_owner(owner: str | None) -> tuple[str, tuple[Any, ...]]:
    return ("owner IS NULL", ()) if owner is None else ("owner = ?", (owner,))


def _owned(session_id: str, owner: str | None) -> tuple[str, tuple[Any, ...]]:
    if "\0" in session_id:  # PostgreSQL would raise, and the client would hear that the store is down.
        return "1 = 0", ()
    where, values = _of_owner(owner)
    return f"id = ? AND {where}", (session_id, *values)


def _key(key: str | None) -> bytes | None:
    return None if key is None else key.encode()


def _details(record: SessionRecord) -> bytes:
    return codec.encode({name: getattr(record, name) for name in _DETAILS})


def _record(row: Sequence[Any]) -> SessionRecord:
    return SessionRecord(**dict(zip(_COLUMNS, row, strict=False)), **msgspec.json.decode(row[-1]))
