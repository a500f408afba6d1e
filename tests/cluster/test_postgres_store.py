import anyio
import pytest

from tests.agent.durable import SessionsOnSql, on_asyncio
from tests.agent.wire import Refused, agent_of, dialogue, talking

pytestmark = [pytest.mark.cluster, pytest.mark.anyio]


@pytest.fixture(scope="module")
def postgres():
    from tests.cluster.postgres import Postgres

    with Postgres(fsync=False) as server:
        yield server


class TestSessions(SessionsOnSql):
    @pytest.fixture
    def where(self, postgres):
        return postgres.database()

    @on_asyncio
    async def test_an_outage_is_a_clear_error_and_loses_nothing(self, postgres, where, reopen, version, caplog):
        down = {"code": -32603, "message": "The session store is unavailable"}
        reason = {"data": {"reason": "store_unavailable"}}

        async def speak(turn):
            await turn.say(f"heard {turn.text}")
            if turn.text == "two":
                await anyio.to_thread.run_sync(postgres.crash)

        async with talking(agent_of(speak, store=reopen()), version) as wire:
            await wire.turn("one")
            try:
                await wire.turn("two", down | (reason if version == 2 else {}))
                with pytest.raises(Refused, match=down["message"]):
                    await wire.result(await wire.begin("never inserted"))
                assert (await wire.refusal("session/new", cwd="/", mcpServers=[])).message == down["message"]
                assert wire.take() == []
            finally:
                postgres.start()
            await wire.turn("three")
        async with talking(agent_of(speak, store=reopen()), version, session=False) as later:
            history = [words for _, words in dialogue(await later.load(wire.session))]
        assert history == ["one", "heard one", "two", "heard two", "three", "heard three"]
        assert f"127.0.0.1:{postgres.port}" in caplog.text
        password = where.split(":")[2].partition("@")[0]
        assert password not in caplog.text
        assert "heard" not in caplog.text
