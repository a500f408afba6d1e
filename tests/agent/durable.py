"""What a SQL store adds. A subclass gives the `where` fixture."""

import sys
import threading
from pathlib import Path

import anyio
import pytest
import sqlalchemy as sa

from acpgen.agent import Entry, SessionRecord, StoreError
from acpgen.agent._journal import Journal
from acpgen.agent.sql import FORMAT, SqlStore
from acpgen.transports import spawn
from tests.agent.sessions import SessionsOnAStore, counter, waiting
from tests.agent.store_contract import StoreContract, append, record_of
from tests.agent.wire import agent_of, dialogue, said, statuses, talking, wired
from tests.platforms import kill

ROOT = Path(__file__).parents[2]
FORMATS = Path(__file__).parent / "formats"
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def node(where):
    return spawn(sys.executable, "-m", "tests.agent.durable_agent", where, cwd=ROOT)


def execute(where, script):
    engine = sa.create_engine(where.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as db:
        for statement in script.split(";\n"):
            if statement.strip():
                result = db.exec_driver_sql(statement)
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows


def restore(where, name):
    execute(where, (FORMATS / f"{name}.{where.partition(':')[0]}.sql").read_text(encoding="utf-8"))


class SessionsOnSql(SessionsOnAStore, StoreContract):
    @pytest.fixture
    def reopen(self, where):
        stores = []
        yield lambda: stores.append(SqlStore(where)) or stores[-1]
        for store in stores:
            store.close()

    @pytest.fixture
    def store(self, reopen):
        return reopen()

    @on_asyncio
    async def test_a_finished_turn_survives_a_kill_and_a_killed_one_resumes(self, where, store):
        async with wired(process := node(where), 2) as wire:
            await wire.turn("one", idempotencyKey="a")
            kill(process.pid)
        async with wired(process := node(where), 1, session=False) as second:
            assert dialogue(await second.load(wire.session)) == [("user", "one"), ("agent", "turn 1")]
            await waiting(second)
            # The save that comes each second.
            while not any(b'"Wait"' in entry.body for entry in await store.read(wire.session, 0)):
                await anyio.sleep(0.05)
            kill(process.pid)
        async with talking(counter(store), 2, session=False) as third:
            replay = await third.load(wire.session)
            assert (said(replay), statuses(replay)) == ("turn 1turn 2", ["pending", "failed"])
            repeated = await third.result(await third.begin("one", idempotencyKey="a"))
            assert repeated["messageId"] == replay[0]["messageId"]
            assert said(await third.turn("three")) == "turn 2"  # The state is that of the last finished turn.

    @on_asyncio
    async def test_streaming_does_not_commit_each_chunk(self, store):
        words, commits = [f"wörd {number} " for number in range(8000)], []

        async def stream(turn):
            for word in words:
                await turn.say(word)

        def note(db):
            commits.append(db)

        async with talking(agent_of(stream, store=store), 2) as wire:
            sa.event.listen(sa.Engine, "commit", note)
            try:
                await wire.turn("go")
            finally:
                sa.event.remove(sa.Engine, "commit", note)
            assert said(await wire.load()) == "".join(words)
        assert 2 <= len(commits) < 100

    @on_asyncio
    async def test_a_page_of_history_is_bounded_in_bytes(self, store):
        await store.create(record := record_of("s"))
        await append(store, record, *[Entry(b"x" * 2_100_000)] * 3)
        assert len(await store.read("s", 0)) == 2

    async def test_nodes_may_start_together(self, reopen):
        async with anyio.create_task_group() as tasks:
            for number in range(4):
                tasks.start_soon(reopen().create, SessionRecord(id=str(number), owner=None, writer="w", cwd="/"))
        assert len(await reopen().page(None, None, None, 10)) == 4

    @on_asyncio
    async def test_the_oldest_sample_of_format_1_opens(self, where, store):
        restore(where, "1")
        async with talking(counter(store), 2, session=False, caller="first") as wire:
            [session] = await wire.listed()
            assert dialogue(await wire.load(session)) == [("user", "one"), ("agent", "turn 1")]
            assert (await wire.result(await wire.begin("one", idempotencyKey="a")))["messageId"] == "u"
            assert said(await wire.turn("two")) == "turn 2"

    @on_asyncio
    @pytest.mark.parametrize("name", ["1-released", *map(str, range(2, FORMAT + 1))])
    async def test_a_database_that_each_release_wrote_opens_whole(self, where, store, name, version, caplog):
        restore(where, name)
        states = []

        async def note(turn):
            states.append(turn.session.state)

        async with talking(agent_of(note, store=store), version, session=False) as wire:
            [info] = (await wire.call("session/list"))["sessions"]
            replay = await wire.load(info["sessionId"])
            await wire.turn("four")
        assert info["title"] == "Mine"
        assert [words for _, words in dialogue(replay)] == ["one", "één 🙂", "fail", "three", "één 🙂"]
        assert said(replay, "agent_thought_chunk") == "thinking" * 2
        assert statuses(replay)[-1] == "completed"
        for part in ("image/png", "'write'", "'used': 10", "-old\\n+new" if version == 2 else "'newText': 'new"):
            assert part in str(replay)
        assert states == [{"prompts": ["one", "fail", "three"]} | ({"seen": {1: (b"\xff",)}} if name == "2" else {})]
        assert "as text" not in caplog.text

    @on_asyncio
    async def test_format_1_is_migrated_and_knows_only_its_last_ending(self, where, store):
        restore(where, "1-released")
        [record] = await store.page(None, None, None, 1)
        journal = Journal(store, record, None, 10_000)
        assert [(await journal.earlier(key)).stop_reason for key in ("one", "three")] == [None, "max_tokens"]
        assert execute(where, "SELECT version FROM acpgen_format") == [(FORMAT,)]

    @on_asyncio
    async def test_the_store_works_while_users_fill_the_default_threads(self, store):
        release, limiter = threading.Event(), anyio.to_thread.current_default_thread_limiter()
        async with anyio.create_task_group() as tasks:
            for _ in range(int(limiter.total_tokens)):
                tasks.start_soon(anyio.to_thread.run_sync, release.wait)
            try:
                await anyio.wait_all_tasks_blocked()
                with anyio.fail_after(20):
                    assert await store.get("s", None) is None
            finally:
                release.set()

    async def test_a_newer_format_is_refused(self, where, reopen):
        await reopen().get("s", None)
        execute(where, f"UPDATE acpgen_format SET version = {FORMAT + 1}")
        with pytest.raises(StoreError, match=f"format version {FORMAT + 1}"):
            await reopen().get("s", None)
