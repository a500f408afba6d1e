import pytest

from acpgen.agent import MemoryStore
from tests.agent.sessions import SessionsOnAStore, counter, waiting
from tests.agent.wire import Refused, agent_of, said, talking

pytestmark = pytest.mark.anyio


class TestSessions(SessionsOnAStore):
    @pytest.fixture
    def store(self):
        return MemoryStore()

    @pytest.fixture
    def reopen(self, store):
        return lambda: store


async def test_the_cap_forgets_the_closed_session_used_longest_ago(version, caplog):
    async with talking(counter(MemoryStore(max_sessions=3)), version, session=False) as wire:
        kept_open, reused, oldest = [(await wire.new())["sessionId"] for _ in range(3)]
        for session in (reused, oldest, reused):
            await wire.load(session)
            await wire.call("session/close", sessionId=session)
        newest = (await wire.new())["sessionId"]
        assert set(await wire.listed()) == {kept_open, reused, newest}
        assert f"forgot the closed session {oldest}, past MemoryStore.max_sessions (3)" in caplog.text
        with pytest.raises(Refused, match="-32002"):
            await wire.load(oldest)


async def test_open_sessions_pass_every_cap_and_survive_a_takeover():
    agent = counter(MemoryStore(max_sessions=1, max_bytes=1))
    async with talking(agent, 2) as old, talking(agent, 2) as new:
        await old.turn("one")
        assert said(await new.load(old.session)) == "turn 1"
    async with talking(agent, 2, session=False) as later:
        assert old.session not in await later.listed()


async def test_state_may_be_any_object():
    marker = object()

    async def keep(turn):
        await turn.say(str(turn.session.state.setdefault("it", marker if turn.text == "set" else None) is marker))

    agent = agent_of(keep)
    async with talking(agent, 2) as wire:
        await wire.turn("set")
    async with talking(agent, 2, session=False) as later:
        await later.load(wire.session)
        assert said(await later.turn("get")) == "True"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_client_that_stopped_reading_cannot_keep_its_session():
    agent = counter(MemoryStore())
    async with talking(agent, 2) as gone, talking(agent, 2, session=False) as back:
        await waiting(gone)
        gone.peer.full = True
        assert said(await back.load(gone.session)) == "turn 1"
        assert said(await back.turn("two")) == "turn 2"
        gone.peer.read_again()
