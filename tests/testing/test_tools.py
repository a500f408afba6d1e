import asyncio

import pytest

from acpgen import testing, v1, v2
from acpgen.agent import Agent
from acpgen.rpc import RemoteError

pytestmark = pytest.mark.anyio


class Minimal(v1.Agent):
    async def initialize(self, params):
        return v1.InitializeResponse(protocol_version=1)

    async def session_new(self, params):
        return v1.NewSessionResponse(session_id="s")


def agent_of(function):
    agent = Agent("test")
    agent.prompt(function)
    return agent


async def prompt(agent, **options):
    async with testing.connect(agent, **options) as connection:
        return await (await connection.new_session()).prompt("go")


@pytest.mark.parametrize("protocol", [1, 2])
async def test_an_invalid_update_fails_the_test_with_its_cause(protocol):
    with pytest.raises(AssertionError, match=r"\$.update.used"):
        await prompt(agent_of(lambda turn: turn.usage(-1, 5)), protocol=protocol)


async def test_an_invalid_result_fails_the_test_even_if_the_error_is_expected():
    class Wrong(Minimal):
        async def session_prompt(self, params):
            return v1.PromptResponse(stop_reason="done")

    with pytest.raises(AssertionError, match=r"session/prompt.*\$.stopReason"):
        async with testing.connect(Wrong) as agent:
            with pytest.raises(RemoteError):
                await (await agent.new_session()).prompt("go")


async def test_a_crash_in_the_agent_is_the_cause_of_the_error():
    async def crash(turn):
        raise KeyError("the real cause")

    with pytest.raises(RemoteError) as caught:
        await prompt(agent_of(crash))
    assert caught.value.__cause__.args == ("the real cause",)


async def test_a_client_on_the_stubs_is_checked_too():
    with pytest.raises(AssertionError, match=r"the client sent.*session/new.*\$.params.cwd"):
        async with testing.serving(testing.ScriptedAgent()) as transport, v1.connect(transport, v1.Client()) as agent:
            await agent.initialize(protocol_version=1)
            with pytest.raises(RemoteError):
                await agent.session_new(cwd=7, mcp_servers=[])


async def test_a_script_sends_updates_and_refuses_a_prompt_too_many():
    script = testing.ScriptedAgent([v2.UsageUpdate(used=1, size=2), "hi"])
    with pytest.raises(AssertionError, match="prompt 2 came, but the script has 1"):
        async with testing.connect(script) as agent:
            session = await agent.new_session()
            assert ((await session.prompt("one")).text, session.view.usage.size) == ("hi", 2)
            await session.prompt("two")
    assert script.prompts == ["one", "two"]


async def test_the_agent_sees_the_caller():
    assert (await prompt(agent_of(lambda turn: turn.say(turn.client.connection.caller)), caller="ada")).text == "ada"


async def test_the_tests_own_failure_comes_out_as_it_is():
    with pytest.raises(KeyError):
        async with testing.connect(Minimal):
            raise KeyError


def test_a_fixture_may_be_set_up_and_torn_down_in_different_tasks():
    async def main():
        manager = testing.connect(testing.ScriptedAgent("Hello"))
        agent = await asyncio.create_task(manager.__aenter__())
        turn = await (await agent.new_session()).prompt("Hi")
        await asyncio.create_task(manager.__aexit__(None, None, None))
        return turn.text, agent.connected

    assert asyncio.run(main()) == ("Hello", False)
