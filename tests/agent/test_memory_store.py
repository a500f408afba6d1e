import sqlite3
import tracemalloc

import anyio
import pytest

from acpgen import v1
from acpgen.agent import Entry, MemoryStore, StoreError
from acpgen.agent.store import StoreFull
from tests.agent.sessions import SessionsOnAStore, counter, waiting
from tests.agent.store_contract import StoreContract, append, history, record_of
from tests.agent.wire import Refused, agent_of, said, talking
from tests.support import served

pytestmark = pytest.mark.anyio


class Deaf(v1.Client):
    async def session_update(self, params):
        pass


class TestSessions(SessionsOnAStore, StoreContract):
    @pytest.fixture(params=[{}, {"max_bytes": 1}], ids=["in memory", "spilled"])
    def store(self, request):
        return MemoryStore(**request.param)

    @pytest.fixture
    def reopen(self, store):
        return lambda: store


async def test_no_caller_costs_another_a_session(version):
    agent = counter(MemoryStore(max_sessions=3))
    async with talking(agent, version, caller="first") as first:
        await first.turn("one")
    async with talking(agent, version, caller="second") as second:
        for _ in range(20):
            await second.new()
        assert len(await second.listed()) == 21
    async with talking(agent, version, session=False, caller="first") as again:
        assert said(await again.load(first.session)) == "turn 1"
        assert said(await again.turn("two")) == "turn 2"


async def test_sessions_are_whole_when_they_move_while_in_use():
    store = MemoryStore(max_sessions=4, max_bytes=20_000)
    entries = [Entry(b"%d" % number * 100) for number in range(30)]

    async def use(name):
        await store.create(record := record_of(name))
        for entry in entries:
            await append(store, record, entry)
            await anyio.lowlevel.checkpoint()
        assert await history(store, name) == entries

    async with anyio.create_task_group() as tasks:
        for number in range(12):
            tasks.start_soon(use, str(number))
    assert len(await store.page(None, None, None, 100)) == 12


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("part", ["history", "state", "directories"])
async def test_memory_is_bounded_whatever_part_of_a_session_grows(part):
    store = MemoryStore(max_bytes=1_000_000)
    tracemalloc.start()
    try:
        for number in range(100):
            large = f"{number:100000}"
            await store.create(record := record_of(str(number)))
            record.additional_directories = [large] if part == "directories" else []
            entries = [Entry(large.encode())] if part == "history" else []
            await append(store, record, *entries, state=large.encode() if part == "state" else None)
        assert tracemalloc.get_traced_memory()[0] < 3_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_memory_is_bounded_during_one_long_turn():
    async def flood(turn):
        for _ in range(1200):
            await turn.say("x" * 50_000)

    flooding = agent_of(flood, store=MemoryStore(max_bytes=1_000_000))
    async with served(flooding) as transport, v1.connect(transport, Deaf()) as agent:
        await agent.initialize(protocol_version=1)
        session = await agent.session_new(cwd="/", mcp_servers=[])
        tracemalloc.start()
        try:
            await agent.session_prompt(session_id=session.session_id, prompt=[v1.TextContent(text="go")])
            assert tracemalloc.get_traced_memory()[1] < 40_000_000
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("max_bytes", [1, 10**9], ids=["spilled", "in memory"])
async def test_a_caller_past_its_limit_is_refused_alone_until_it_deletes(version, max_bytes):
    async def flood(turn):
        await turn.say("x" * int(turn.text))

    agent = agent_of(flood, store=MemoryStore(max_bytes=max_bytes, max_caller_bytes=10_000))
    async with talking(agent, version, caller="full") as full, talking(agent, version, caller="other") as other:
        await full.turn("10000")
        with pytest.raises(Refused, match=r"max_caller_bytes \(10000\)") as refused:
            await full.result(await full.begin("1"))
        assert refused.value.data == {"reason": "store_full"}
        assert "max_caller_bytes" in (await full.refusal("session/new", cwd="/", mcpServers=[])).message
        await other.turn("1")
        assert len(said(await full.load())) == 10_000
        await full.call("session/delete", sessionId=full.session)
        await full.new()
        await full.turn("1")


async def test_the_state_of_a_callers_open_sessions_is_bounded():
    store = MemoryStore(max_open_state_bytes=100)
    first, second = record_of("first"), record_of("second")
    for record in (first, second):
        await store.release(first)
        await store.create(record)
        await append(store, record, state=b"1" * 100)
    await store.claim("second", None, "later")
    await store.release(second)  # It is no longer this writer's to close.
    second.writer, second.additional_directories = "later", ["/more"]
    for refused in (store.claim("first", None, "w"), store.create(record_of("third")), append(store, second)):
        with pytest.raises(StoreFull, match=r"max_open_state_bytes \(100\)"):
            await refused
    await store.create(record_of("another", owner="another"))
    await store.release(second)
    assert (await store.claim("first", None, "w"))[1] == b"1" * 100


async def test_a_full_disk_refuses_the_write_and_loses_nothing(monkeypatch, caplog):
    opened, connect = [], sqlite3.connect

    def small_database(*args, **options):
        opened.append(db := connect(*args, **options))
        db.execute("PRAGMA max_page_count=12")
        return db

    monkeypatch.setattr(sqlite3, "connect", small_database)
    store, large = MemoryStore(max_bytes=10_000), Entry(b"x" * 1_000_000)
    await store.create(record := record_of("s"))
    await append(store, record, large)
    with pytest.raises(StoreError, match="max_bytes"):
        await store.create(record_of("new"))
    assert "disk is full" in caplog.text
    assert await history(store, "s") == [large]
    opened[0].execute("PRAGMA max_page_count=10000")
    await store.create(record_of("new"))
    assert await history(store, "s") == [large]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_client_that_stopped_reading_cannot_keep_its_session():
    agent = counter(MemoryStore())
    async with talking(agent, 2) as gone, talking(agent, 2, session=False) as back:
        await waiting(gone)
        gone.peer.full = True
        assert said(await back.load(gone.session)) == "turn 1"
        assert said(await back.turn("two")) == "turn 2"
        gone.peer.read_again()
