"""Durable sessions: SQLite for one machine, PostgreSQL for many."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from acpgen._shared.worker_threads import WorkerThreads
from acpgen.agent._tables import Tables
from acpgen.agent.store import Entry, SessionRecord, Store, StoreError
from acpgen.rpc.errors import UsageError, needs_extra
from acpgen.rpc.log import log

with needs_extra("sql"):
    import sqlalchemy as sa

T = TypeVar("T")

FORMAT = 2
"""The version of the tables and of what they hold. Format 2 has the tables of format 1, and adds tagged state, a
record's `meta`, and entries for pins and endings, all of which a reader of format 1 would get wrong."""

_CONNECTIONS = 15
_OLDEST_SQLITE = (3, 24)
_SETUP_LOCK = 0x61637067656E


def _parse(where: str | os.PathLike[str]) -> sa.URL:
    try:
        if isinstance(where, str) and "://" in where:
            url = sa.make_url(where)
        else:
            url = sa.URL.create("sqlite", database=os.fspath(where))
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("the session store's URL cannot be parsed") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        # Without these, a host that has vanished would hold a turn's ending for many minutes.
        patience = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "5"}
        return url.set(drivername="postgresql+psycopg", query={**patience, **url.query})
    if url.drivername != "sqlite":
        raise UsageError(f"SqlStore takes a file's path, or a sqlite:// or postgresql:// URL, not {url.drivername}://")
    if url.database in (None, "", ":memory:"):
        raise UsageError("SqlStore needs a file for SQLite; MemoryStore keeps sessions in memory")
    return url.set(database=os.path.abspath(os.path.expanduser(url.database or "")))


class SqlStore(Store):
    """Sessions in a SQLite file, given by path or URL, or in a `postgresql://` database. It connects on first use."""

    def __init__(self, where: str | os.PathLike[str]) -> None:
        self._url = _parse(where)
        self._sqlite = self._url.drivername == "sqlite"
        with nullcontext() if self._sqlite else needs_extra("postgres"):
            self._engine = sa.create_engine(
                self._url, hide_parameters=True, pool_pre_ping=not self._sqlite, max_overflow=_CONNECTIONS - 5
            )
        if self._sqlite and (found := self._engine.dialect.loaded_dbapi.sqlite_version_info) < _OLDEST_SQLITE:
            raise UsageError(f"SqlStore needs SQLite 3.24 or later, and this Python has {found[0]}.{found[1]}")
        sa.event.listen(self._engine, "connect", self._configure)
        self._threads = WorkerThreads(_CONNECTIONS)
        # SQLite has one writer at a time, and makes the others poll. Threads of this process can queue instead.
        self._writing = threading.Lock() if self._sqlite else nullcontext()
        self._setting_up = threading.Lock()
        self._ready = False

    def close(self) -> None:
        """Close the idle database connections. The store reconnects if it is used again."""
        self._engine.dispose()

    async def create(self, record: SessionRecord) -> None:
        await self._run(lambda tables: tables.create(record), write=True)

    async def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        return await self._run(lambda tables: tables.get(session_id, owner))

    async def peek(self, session_id: str, owner: str | None) -> tuple[SessionRecord, Any] | None:
        return await self._run(lambda tables: tables.peek(session_id, owner))

    async def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        return await self._run(lambda tables: tables.claim(session_id, owner, writer), write=True)

    async def save(self, record: SessionRecord, entries: Sequence[Entry], state: Any) -> None:
        await self._run(lambda tables: tables.save(record, entries, state), write=True)

    async def read(self, session_id: str, start: int) -> Sequence[Entry]:
        return await self._run(lambda tables: tables.read(session_id, start))

    async def find(self, record: SessionRecord, key: str) -> Entry | None:
        return await self._run(lambda tables: tables.find(record, key))

    async def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        return await self._run(lambda tables: tables.page(owner, cwd, before, limit))

    async def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        return await self._run(lambda tables: tables.rename(session_id, owner, title), write=True)

    async def delete(self, session_id: str, owner: str | None) -> None:
        await self._run(lambda tables: tables.delete(session_id, owner), write=True)

    async def _run(self, work: Callable[[Tables], T], *, write: bool = False) -> T:
        """Do one transaction in a worker thread, which serves asyncio and trio alike."""

        def transact() -> T:
            if not self._ready:
                self._set_up()
            with self._writing if write else nullcontext(), self._engine.begin() as db:
                return work(self._tables(db))

        try:
            return await self._threads.run(transact)
        except (sa.exc.SQLAlchemyError, OSError) as error:
            # A driver's later lines can quote a row.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            log.error("the session store at %s failed: %s", self._url.set(query={}).render_as_string(), cause)
            raise StoreError("The session store is unavailable") from error

    def _tables(self, db: sa.Connection) -> Tables:
        mark = "?" if self._sqlite else "%s"
        return Tables(lambda statement, values: db.exec_driver_sql(statement.replace("?", mark), values))

    def _configure(self, connection: Any, _: object) -> None:
        if self._sqlite:
            settings = ["PRAGMA busy_timeout=30000", "PRAGMA synchronous=FULL", "PRAGMA secure_delete=ON"]
        else:
            # A node that freezes inside a save must not keep the row from the node that takes over.
            settings = ["SET idle_in_transaction_session_timeout='10s'", "SET statement_timeout='30s'"]
        for setting in settings:
            connection.execute(setting)
        connection.commit()

    def _set_up(self) -> None:
        if self._sqlite:
            with self._setting_up:
                self._prepare_file()
        with self._engine.begin() as db:
            # Nodes that start together must not both make the tables.
            db.exec_driver_sql("BEGIN IMMEDIATE" if self._sqlite else f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
            if not sa.inspect(db).has_table("acpgen_format"):
                self._tables(db).set_up("BLOB" if self._sqlite else "BYTEA")
                db.exec_driver_sql("CREATE TABLE acpgen_format (version INTEGER NOT NULL)")
                db.exec_driver_sql(f"INSERT INTO acpgen_format VALUES ({FORMAT})")
            # Whatever format 1 holds is valid in format 2, so this is the whole migration.
            db.exec_driver_sql("UPDATE acpgen_format SET version = 2 WHERE version = 1")
            version = db.exec_driver_sql("SELECT version FROM acpgen_format").scalar()
        if version != FORMAT:
            message = f"The session store has format version {version}, and this acpgen reads up to version {FORMAT}"
            log.error("%s", message)
            raise StoreError(message, "store_format")
        self._ready = True

    def _prepare_file(self) -> None:
        """Make the file private before anything is in it. SQLite gives its journals the same mode."""
        path = Path(self._url.database or "")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():  # To close a descriptor of a file that SQLite has open would drop its locks.
            path.touch(mode=0o600)
        if path.is_file() and path.stat().st_mode & 0o077:
            path.chmod(0o600)
        # SQLite does not wait for the lock that this change needs, and another process may be starting too.
        for attempts_left in reversed(range(100)):
            try:
                with self._engine.connect() as db:
                    # Only a new file takes this. SQLite makes several system calls for each page that it writes.
                    db.exec_driver_sql("PRAGMA page_size=16384")
                    db.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except sa.exc.OperationalError as error:
                if not attempts_left or getattr(error.orig, "sqlite_errorname", "") != "SQLITE_BUSY":
                    raise
                time.sleep(0.02)
