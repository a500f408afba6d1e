"""Nothing is lost when a store is down or full, or when another node reads a session."""

import anyio
import pytest

from acpgen.agent import Entry, MemoryStore, StoreError
from acpgen.agent.sql import SqlStore
from acpgen.agent.store import StoreFull
from tests.agent.store_contract import append, record_of
from tests.agent.wire import CWD, Refused, agent_of, said, talking

pytestmark = pytest.mark.anyio


class Unreliable(MemoryStore):
    down = False
    saved = None

    async def save(self, record, entries, state):
        if self.down:
            raise StoreError("Down")
        await super().save(record, entries, state)
        if self.saved:
            self.saved.set()


@pytest.mark.parametrize("resumed", ["here", "on another node"])
@pytest.mark.parametrize("closed_by", ["request", "disconnect"])
async def test_a_session_that_closes_in_an_outage_is_saved_after_it(closed_by, resumed):
    async def reply(turn):
        if turn.text == "work":
            store.down, turn.session.state["done"] = True, "yes"
        await turn.say(turn.session.state.get("done", "no"))

    agent = agent_of(reply, store=(store := Unreliable()))
    async with talking(agent, 2) as wire:
        assert (await wire.ending(await wire.begin("work")))["message"] == "Down"
        if closed_by == "request":
            await wire.call("session/close", sessionId=wire.session)
    async with talking(agent, 2, session=False) as early:
        with pytest.raises(Refused, match="Down"):
            await early.load(wire.session)
    store.down, store.saved = False, anyio.Event()
    if resumed != "here":
        with anyio.fail_after(20):
            await store.saved.wait()
        agent = agent_of(reply, store=store)
    async with talking(agent, 2, session=False) as later:
        assert said(await later.load(wire.session)) == "yes"
        assert said(await later.turn("Was the state kept?")) == "yes"


async def test_a_session_that_is_saved_late_does_not_count_as_open():
    async def reply(turn):
        store.down, turn.session.state["text"] = True, "x" * 100

    store = Unreliable(max_open_state_bytes=100)
    async with talking(agent_of(reply, store=store), 2) as wire:
        await wire.ending(await wire.begin("work"))
        await wire.call("session/close", sessionId=wire.session)
        store.down, store.saved = False, anyio.Event()
        with anyio.fail_after(20):
            await store.saved.wait()
        assert "sessionId" in await wire.new()


@pytest.mark.parametrize("limit", ["max_total_bytes", "max_total_open_state_bytes"])
async def test_the_total_is_bounded_and_large_callers_are_refused_first(limit):
    store, kept = MemoryStore(**{limit: 1_000_000}), 0
    for caller in "abcd":
        with pytest.raises(StoreFull, match=rf"{limit} \(1000000\)"):
            for number in range(100):
                await store.create(record := record_of(f"{caller}{number}", owner=caller))
                await append(store, record, state=b"1" * 10_000)
                kept += 10_000
    assert 800_000 < kept < 1_000_000
    await store.create(record := record_of("small", owner="newcomer"))
    await append(store, record, Entry(b"{}"), state=b"1")
    for number in range(100):
        await store.delete(f"a{number}", "a")
    await store.create(record_of("again", owner="d"))


@pytest.mark.parametrize("kind", ["memory", "spilled", "sqlite"])
async def test_a_fork_on_another_node_leaves_the_running_turn_alone(kind, tmp_path):
    async def reply(turn):
        if turn.text == "wait":
            await turn.say("waiting")
            await go_on.wait()
        await turn.say(turn.session.state.setdefault("first", turn.text))

    go_on = anyio.Event()
    store = SqlStore(tmp_path / "db") if kind == "sqlite" else MemoryStore(max_bytes=1 if kind == "spilled" else 10**6)
    async with (
        talking(agent_of(reply, store=store), 2) as here,
        talking(agent_of(reply, store=store, fork=True), 2, session=False) as there,
    ):
        await here.turn("one")
        since, call_id = len(here.log), await here.begin("wait")
        await here.until_update("agent_message_chunk", since)
        there.session = (await there.call("session/fork", sessionId=here.session, cwd=CWD))["sessionId"]
        assert said(await there.turn("two")) == "one"
        go_on.set()
        assert await here.ending(call_id) == "end_turn"
