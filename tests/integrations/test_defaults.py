"""What an agent from `acp_agent` takes when it is given no options."""

import inspect

import pytest

from acpgen.agent import Agent
from acpgen.client import connect
from acpgen.integrations._serving import AgentOptions
from acpgen.server import listen

pytestmark = pytest.mark.integrations


def test_it_takes_every_option_of_an_agent():
    assert AgentOptions.__annotations__.keys() == inspect.signature(Agent).parameters.keys()


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("version", [1, 2])
async def test_a_remote_client_can_give_it_tools(version):
    import pydantic_ai

    from acpgen.integrations.pydantic_ai import acp_agent

    def greet() -> str:
        """Say hello."""
        return "Hello"

    endpoint = acp_agent(pydantic_ai.Agent("test")).asgi()
    async with listen(endpoint, "127.0.0.1", 0) as server, connect(server.ws_url, protocol=version) as agent:
        turn = await (await agent.new_session(tools=[greet])).prompt("Go")
        assert [(call.title, call.output) for call in turn.tool_calls] == [("client__greet", "Hello")]
