import os
import sqlite3
import sys

import pytest

from acpgen.agent import StoreError
from acpgen.agent.sql import SqlStore
from acpgen.rpc import MissingExtraError, UsageError
from tests.agent.durable import SessionsOnSql
from tests.agent.sessions import counter
from tests.agent.wire import talking
from tests.platforms import WINDOWS

pytestmark = pytest.mark.anyio


class TestSessions(SessionsOnSql):
    @pytest.fixture
    def where(self, tmp_path):
        return f"sqlite:///{tmp_path}/sessions.db"


@pytest.mark.parametrize("existing", [False, True])
async def test_the_files_are_private_and_hold_no_server_secrets(tmp_path, existing):
    path = tmp_path / "new" / ("odd #%name.db" if WINDOWS else "odd ?#%name.db")
    if existing:
        path.parent.mkdir()
        path.touch(0o666)
    store, umask = SqlStore(path), os.umask(0)
    try:
        async with talking(counter(store), 2, session=False) as wire:
            env = [{"name": "KEY", "value": "a secret"}]
            await wire.new(mcpServers=[{"type": "stdio", "name": "a", "command": "/bin/a", "env": env}])
            await wire.turn("hi")
        files = sorted(path.parent.iterdir())
        assert [(file.name.removeprefix(path.name), file.stat().st_mode & 0o777) for file in files] == [
            (suffix, 0o666 if WINDOWS else 0o600) for suffix in ("", "-shm", "-wal")
        ]
    finally:
        os.umask(umask)
        store.close()
    assert b"turn 1" in path.read_bytes()
    assert b"a secret" not in path.read_bytes()


async def test_a_file_that_is_no_database_is_named_in_the_log_and_left_whole(tmp_path, caplog):
    (path := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    with pytest.raises(StoreError, match="unavailable"):
        await SqlStore(path).get("s", None)
    assert "notes.txt failed: file is not a database" in caplog.text
    assert path.read_text() == "not a database\n" * 100


@pytest.mark.parametrize("where", [":memory:", "sqlite://", "mysql://user:a-secret@localhost/db", "://a-secret"])
def test_other_places_are_refused(where):
    with pytest.raises(UsageError) as caught:
        SqlStore(where)
    assert "a-secret" not in str(caught.value)


def test_sqlite_needs_no_postgres_driver_and_postgres_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    SqlStore(tmp_path / "sessions.db")
    with pytest.raises(MissingExtraError, match="'postgres' extra"):
        SqlStore("postgresql://localhost/db")


def test_a_sqlite_that_is_too_old_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(UsageError, match=r"needs SQLite 3\.24 or later, and this Python has 3\.22"):
        SqlStore(tmp_path / "sessions.db")
