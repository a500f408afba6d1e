"""What a SQL store adds. A subclass gives the `where` fixture."""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest
import sqlalchemy as sa

from acpgen.agent import Entry, SessionRecord, StoreError
from acpgen.agent.sql import FORMAT, SqlStore
from acpgen.transports import spawn
from tests.agent.sessions import SessionsOnAStore, counter, waiting
from tests.agent.wire import CWD, agent_of, dialogue, said, statuses, talking, wired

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
                db.exec_driver_sql(statement)
    engine.dispose()


class SessionsOnSql(SessionsOnAStore):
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
            os.kill(process.pid, signal.SIGKILL)
        async with wired(process := node(where), 1, session=False) as second:
            assert dialogue(await second.load(wire.session)) == [("user", "one"), ("agent", "turn 1")]
            await waiting(second)
            while (await store.get(wire.session, None)).length < 5:  # The save that comes each second.
                await anyio.sleep(0.05)
            os.kill(process.pid, signal.SIGKILL)
        async with talking(counter(store), 2, session=False) as third:
            replay = await third.load(wire.session)
            assert (said(replay), statuses(replay)) == ("turn 1turn 2", ["pending", "failed"])
            assert await third.result(await third.begin("one", idempotencyKey="a")) == {
                "messageId": replay[0]["messageId"]
            }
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
    async def test_state_that_is_not_json_fails_the_turn_but_keeps_its_history(self, store, caplog):
        async def spoil(turn):
            turn.session.state["it"] = object() if turn.text == "spoil" else None
            await turn.say("said")

        async with talking(agent_of(spoil, store=store), 2) as wire:
            await wire.turn("spoil", {"code": -32603, "message": "Internal error"})
            assert "a value of type object cannot be written as JSON" in caplog.text
            await wire.turn("mend")
            assert said(await wire.load()) == "saidsaid"

    async def test_state_is_saved_only_if_it_would_load_again(self, store, caplog):
        @dataclass
        class Before:
            file: Path = Path("/")
            score: float = 0

        @dataclass
        class After:
            score: str = ""

        async def note(turn):
            await turn.say(f"{turn.session.state.file.name} {turn.session.state.score}")
            turn.session.state = Before(Path("/", turn.text), float(turn.text))

        async with talking(agent_of(note, store=store, state=Before), 2) as wire:
            await wire.turn("1.5")
            await wire.turn("inf", {"code": -32603, "message": "Internal error"})
            assert "would not load again as Before: expected `float`, got `null` at $.score" in caplog.text
            await wire.call("session/close", sessionId=wire.session)
            await wire.load()
            assert said(await wire.turn("2")) == "1.5 1.5"
        async with talking(agent_of(note, store=store, state=After), 2, session=False) as later:
            refusal = await later.refusal("session/resume", sessionId=wire.session, cwd=CWD)
            assert "saved state does not fit" in refusal.message

    @on_asyncio
    @pytest.mark.parametrize(("spoilt", "logged"), [({"tag": "a"}, "would not load again"), ({"n": 1}, "KeyError")])
    async def test_state_that_cannot_load_does_not_block_a_takeover(self, store, caplog, spoilt, logged):
        class Tag(str):
            pass

        @dataclass
        class State:
            tag: Tag | None = None
            n: int = 0

            def __post_init__(self):
                if self.n:
                    raise KeyError(self.n)

        async def spoil(turn):
            vars(turn.session.state).update(spoilt)
            await turn.say("said")

        agent = agent_of(spoil, store=store, state=State)
        async with talking(agent, 2) as first, talking(agent, 2, session=False) as second:
            await first.turn("go", {"code": -32603, "message": "Internal error"})
            assert said(await second.load(first.session)) == "said"
        assert logged in caplog.text

    async def test_a_save_of_unknown_outcome_can_be_repeated(self, store):
        record = SessionRecord(id="s", owner=None, writer="w", cwd="/")
        await store.create(record)
        entries = [Entry(b"1", "k"), Entry(b"2")]
        for record.length in (1, 2):
            await store.save(record, entries[: record.length], None)
        assert await store.read("s", 0) == entries

    async def test_nodes_may_start_together(self, reopen):
        async with anyio.create_task_group() as tasks:
            for number in range(4):
                tasks.start_soon(reopen().create, SessionRecord(id=str(number), owner=None, writer="w", cwd="/"))
        assert len(await reopen().page(None, None, None, 10)) == 4

    @on_asyncio
    @pytest.mark.parametrize("number", range(1, FORMAT + 1))
    async def test_a_database_of_each_format_opens(self, where, store, number):
        execute(where, (FORMATS / f"{number}.{where.partition(':')[0]}.sql").read_text(encoding="utf-8"))
        async with talking(counter(store), 2, session=False, caller="first") as wire:
            [session] = await wire.listed()
            replay = await wire.load(session)
            assert dialogue(replay) == [("user", "one"), ("agent", "turn 1")]
            assert replay[-4]["content"]["patch"]["text"].endswith("-old\n+new\n")
            assert await wire.result(await wire.begin("one", idempotencyKey="a")) == {"messageId": "u"}
            assert said(await wire.turn("two")) == "turn 2"

    async def test_a_newer_format_is_refused(self, where, reopen):
        await reopen().get("s", None)
        execute(where, f"UPDATE acpgen_format SET version = {FORMAT + 1}")
        with pytest.raises(StoreError, match=f"format version {FORMAT + 1}"):
            await reopen().get("s", None)
