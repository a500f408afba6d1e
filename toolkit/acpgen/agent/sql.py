"""Durable sessions: SQLite for one machine, PostgreSQL for many.

There are no leases or locks to outlive a dead node. A resume puts a new `writer` in the session's row, and every save
is conditional on it, so the last to resume is the only one who can write.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import anyio
import msgspec

from acpgen.agent.store import Entry, SessionLost, SessionRecord, Store, StoreError
from acpgen.rpc import codec
from acpgen.rpc.errors import UsageError, needs_extra
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

with needs_extra("sql"):
    import sqlalchemy as sa

T = TypeVar("T")

FORMAT = 1
"""The version of the tables, and of the entries in them."""

_PAGE_ENTRIES, _PAGE_BYTES = 1024, 4 * MIB
_SETUP_LOCK = 0x61637067656E

_tables = sa.MetaData()
_format = sa.Table("acpgen_format", _tables, sa.Column("version", sa.Integer, nullable=False))
_sessions = sa.Table(
    "acpgen_sessions",
    _tables,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text),
    sa.Column("writer", sa.Text, nullable=False),
    sa.Column("cwd", sa.Text, nullable=False),
    sa.Column("updated_at", sa.BigInteger, nullable=False),
    sa.Column("length", sa.BigInteger, nullable=False),
    sa.Column("title", sa.Text),
    sa.Column("user_title", sa.Text),
    sa.Column("details", sa.LargeBinary, nullable=False),
    sa.Column("state", sa.LargeBinary),
    sa.Index("acpgen_sessions_by_owner", "owner", "updated_at", "id"),
)
_entries = sa.Table(
    "acpgen_entries",
    _tables,
    sa.Column("session_id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
    # Bytes, because a key may hold NUL and PostgreSQL's text may not.
    sa.Column("idempotency_key", sa.LargeBinary),
    sa.Column("body", sa.LargeBinary, nullable=False),
)
_keyed = _entries.c.idempotency_key.is_not(None)
sa.Index(
    "acpgen_entries_by_key",
    _entries.c.session_id,
    _entries.c.idempotency_key,
    _entries.c.position,
    sqlite_where=_keyed,
    postgresql_where=_keyed,
)

_S, _E = _sessions.c, _entries.c
_DETAILS = ("additional_directories", "config", "permissions", "stop_reason")
_RECORD = [column for column in _S if column.name != "state"]

# Built once, because each turn runs them.
_UPDATE = _sessions.update().where(_S.id == sa.bindparam("held_id"), _S.writer == sa.bindparam("held_by"))
_TRUNCATE = _entries.delete().where(_E.session_id == sa.bindparam("id"), _E.position >= sa.bindparam("start"))
# For the driver itself: SQLAlchemy would spend more on each row than the database does.
_APPEND = "INSERT INTO acpgen_entries (session_id, position, idempotency_key, body) VALUES (%s, %s, %s, %s)"


def _row(record: SessionRecord) -> dict[str, Any]:
    row = msgspec.structs.asdict(record)
    row["details"] = codec.encode({name: row.pop(name) for name in _DETAILS})
    return row


def _record(row: "sa.Row[*tuple[Any, ...]]") -> SessionRecord:
    fields = {column.name: value for column, value in zip(_RECORD, row, strict=False)}
    details = msgspec.json.decode(fields.pop("details"))
    return SessionRecord(**fields, **details)


def _owned(session_id: str, owner: str | None) -> sa.ColumnElement[bool]:
    return sa.and_(_S.id == session_id, _S.owner == owner)


def _parse(where: str | os.PathLike[str]) -> sa.URL:
    if not isinstance(where, str) or "://" not in where:
        where = sa.URL.create("sqlite", database=os.fspath(where))  # type: ignore[assignment]
    try:
        url = sa.make_url(where)  # type: ignore[arg-type]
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
        with needs_extra("sql"):
            self._engine = sa.create_engine(self._url, hide_parameters=True, pool_pre_ping=not self._sqlite)
        sa.event.listen(self._engine, "connect", self._configure)
        # SQLite has one writer at a time, and makes the others poll. Threads of this process can queue instead.
        self._writing = threading.Lock() if self._sqlite else nullcontext()
        self._setting_up = threading.Lock()
        self._ready = False

    def close(self) -> None:
        """Close the idle database connections. The store reconnects if it is used again."""
        self._engine.dispose()

    async def create(self, record: SessionRecord) -> None:
        await self._run(lambda db: db.execute(_sessions.insert(), _row(record)), write=True)

    async def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        row = await self._run(lambda db: db.execute(sa.select(*_RECORD).where(_owned(session_id, owner))).first())
        return None if row is None else _record(row)

    async def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        take = _sessions.update().where(_owned(session_id, owner)).values(writer=writer).returning(*_RECORD, _S.state)
        row = await self._run(lambda db: db.execute(take).first(), write=True)
        return None if row is None else (_record(row), row.state)

    async def save(self, record: SessionRecord, entries: Sequence[Entry], state: Any) -> None:
        values = _row(record) | ({} if state is None else {"state": state})
        values |= {"held_id": values.pop("id"), "held_by": values.pop("writer")}
        del values["owner"], values["user_title"]
        start = record.length - len(entries)
        rows = [
            (record.id, at, entry.key and entry.key.encode(), entry.body) for at, entry in enumerate(entries, start)
        ]

        def write(db: sa.Connection) -> None:
            # The update locks the row, so a claim comes wholly before this save or wholly after it.
            if not db.execute(_UPDATE, values).rowcount:
                raise SessionLost(record.id)
            db.execute(_TRUNCATE, {"id": record.id, "start": start})
            if rows:
                db.exec_driver_sql(_APPEND.replace("%s", "?") if self._sqlite else _APPEND, rows)

        await self._run(write, write=True)

    async def read(self, session_id: str, start: int) -> Sequence[Entry]:
        rest = sa.and_(_E.session_id == session_id, _E.position >= start)

        def page(db: sa.Connection) -> list[Entry]:
            sizes = db.scalars(
                sa.select(sa.func.length(_E.body)).where(rest).order_by(_E.position).limit(_PAGE_ENTRIES)
            )
            count = total = 0
            for size in sizes.all():
                count += total < _PAGE_BYTES
                total += size
            rows = db.execute(sa.select(_E.body, _E.idempotency_key).where(rest).order_by(_E.position).limit(count))
            return [Entry(body, key and key.decode()) for body, key in rows]

        return await self._run(page)

    async def find(self, record: SessionRecord, key: str) -> Entry | None:
        query = sa.select(_E.body).where(
            _E.session_id == record.id, _E.idempotency_key == key.encode(), _E.position < record.length
        )
        body = await self._run(lambda db: db.scalar(query))
        return None if body is None else Entry(body, key)

    async def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        query = sa.select(*_RECORD).where(_S.owner == owner).order_by(_S.updated_at.desc(), _S.id.desc()).limit(limit)
        if cwd is not None:
            query = query.where(_S.cwd == cwd)
        if before is not None:
            query = query.where(sa.tuple_(_S.updated_at, _S.id) < before)
        return await self._run(lambda db: [_record(row) for row in db.execute(query)])

    async def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        change = _sessions.update().where(_owned(session_id, owner)).values(user_title=title)
        return await self._run(lambda db: bool(db.execute(change).rowcount), write=True)

    async def delete(self, session_id: str, owner: str | None) -> None:
        def remove(db: sa.Connection) -> None:
            if db.execute(_sessions.delete().where(_owned(session_id, owner))).rowcount:
                db.execute(_TRUNCATE, {"id": session_id, "start": 0})

        await self._run(remove, write=True)

    async def _run(self, work: Callable[[sa.Connection], T], *, write: bool = False) -> T:
        """Do one transaction in a worker thread, which serves asyncio and trio alike."""

        def transact() -> T:
            if not self._ready:
                self._set_up()
            with self._writing if write else nullcontext(), self._engine.begin() as db:
                return work(db)

        try:
            return await anyio.to_thread.run_sync(transact)
        except (sa.exc.SQLAlchemyError, OSError) as error:
            # A driver's later lines can quote a row.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            log.error("the session store at %s failed: %s", self._url.set(query={}).render_as_string(), cause)
            raise StoreError("The session store is unavailable") from error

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
            if not sa.inspect(db).has_table(_format.name):
                _tables.create_all(db)
                db.execute(_format.insert(), {"version": FORMAT})
            version = db.scalar(sa.select(_format.c.version))
        if version != FORMAT:
            message = f"The session store has format version {version}, and this acpgen reads only version {FORMAT}"
            log.error("%s", message)
            raise StoreError(message)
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
