"""What is particular to Pydantic AI: its arguments, outputs and limits."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from acpgen import v2
from acpgen.agent import Agent
from acpgen.client import allow_all
from acpgen.client.blocking import connect
from acpgen.integrations import current_turn
from acpgen.rpc import RemoteError, UsageError

pytestmark = pytest.mark.integrations


@pytest.fixture(autouse=True)
def _frameworks():
    global ai, acp_agent, TestModel, FunctionModel
    import pydantic_ai as ai
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.test import TestModel

    from acpgen.integrations.pydantic_ai import acp_agent


def counting():
    async def stream(messages, info):
        yield f"{len(messages)} {info.instructions}"

    return FunctionModel(stream_function=stream)


def test_deps_and_the_agents_own_event_handler_still_work():
    events = []

    async def handler(context, stream):
        events.extend([event async for event in stream])

    inner = ai.Agent(TestModel(), name="finder", capabilities=[ai.capabilities.ProcessEventStream(handler)])

    @inner.tool
    def where(context: ai.RunContext[str]) -> str:
        return context.deps

    with connect(acp_agent(inner, run_args=lambda turn: {"deps": turn.text})) as agent:
        assert agent.info.name == "finder"
        assert agent.new_session().prompt("here").tool_calls[0].output == "here"
    assert any(isinstance(event, ai.FunctionToolResultEvent) for event in events)


def test_structured_output_is_shown_as_json():
    @dataclass
    class City:
        name: str

    with connect(acp_agent(ai.Agent(TestModel(custom_output_args={"name": "Oslo"}), output_type=City))) as agent:
        session = agent.new_session()
        for _ in range(2):
            turn = session.prompt("Where?")
            assert (turn.text, len(turn.tool_calls)) == ('```json\n{\n  "name": "Oslo"\n}\n```', 0)


def test_an_agent_that_expects_to_return_its_approvals_is_asked_too():
    inner = ai.Agent(TestModel(), output_type=[str, ai.DeferredToolRequests])

    @inner.tool
    def deploy(context: ai.RunContext) -> str:
        if not context.tool_call_approved:
            raise ai.ApprovalRequired
        return "deployed"

    with connect(acp_agent(inner), permissions=allow_all) as agent:
        assert [(call.status, call.output) for call in agent.new_session().prompt("Go").tool_calls] == [
            ("completed", "deployed")
        ]


def test_a_usage_limit_is_a_stop_reason():
    def ping() -> str:
        return "pong"

    limited = {"usage_limits": ai.UsageLimits(request_limit=1)}
    with connect(acp_agent(ai.Agent(TestModel(), tools=[ping]), run_args=lambda turn: limited)) as agent:
        session = agent.new_session()
        assert [session.prompt("Go").stop_reason for _ in range(2)] == ["max_turn_requests", "end_turn"]


def test_a_long_result_and_an_image_are_shown():
    def long() -> str:
        return "x" * 100_005

    def picture():
        return ai.BinaryContent(b"\xfb\xff", media_type="image/png")

    with connect(acp_agent(ai.Agent(TestModel(custom_output_text="ok"), tools=[long, picture]))) as agent:
        text, image = agent.new_session().prompt("Go").tool_calls
    assert text.output == "x" * 100_000 + "\n[5 more characters]"
    assert image.content[-1].content.data == "+/8="


def test_a_factory_is_called_again_when_an_option_changes_and_the_conversation_goes_on():
    made = []

    async def make(session, tools):
        made.append(session.config["model"])
        return ai.Agent(counting(), instructions=made[-1])

    served = acp_agent(make)
    served.option("model", "Model", ["small", "large"], category="model")
    with connect(served) as agent:
        session = agent.new_session()
        assert [session.prompt("Hi").text for _ in range(2)] == ["1 small", "3 small"]
        session.set_model("large")
        assert (session.prompt("Hi").text, made) == ("5 large", ["small", "large"])


def test_the_context_window_and_the_clients_instructions():
    model = FunctionModel(stream_function=counting().stream_function, profile={"context_window": 9000})
    if not hasattr(model, "context_window"):
        pytest.skip("early 2.x releases know no context window")
    served = acp_agent(ai.Agent(model, instructions="Mine"), system_prompt="append")

    @served.lifespan
    async def instruct(session):
        session.system_prompt = v2.SystemPrompt(mode="append", content=[v2.TextContent(text="Theirs")])
        yield

    with connect(served) as agent:
        session = agent.new_session()
        turn = session.prompt("Hi")
        assert turn.text.split() == ["1", "Mine", "Theirs"]
        assert (session.view.usage.used, session.view.usage.size) == (turn.usage.total_tokens, 9000)


@pytest.mark.parametrize("allowed", [True, False])
def test_the_author_chooses_which_mcp_servers_run(allowed):
    program = str(Path(__file__).parents[1] / "mcp/plain_server.py")
    served = acp_agent(lambda session, tools: ai.Agent(TestModel(), tools=tools), allow_mcp=lambda *_: allowed)
    with connect(served) as agent:
        session = agent.new_session(
            mcp_servers=[v2.McpServerStdio(name="s", command=sys.executable, args=[program, "{}"])]
        )
        assert [call.output for call in session.prompt("Hi").tool_calls] == ["echo"] * allowed


def test_state_of_the_authors_own_holds_the_conversation():
    @dataclass
    class Mine:
        conversation: str = ""

    served = acp_agent(ai.Agent(counting(), instructions="."), state=Mine)
    assert isinstance(served, Agent)

    @served.command("forget", "Start afresh")
    async def forget(turn, text):
        turn.session.state.conversation = text

    with connect(served) as agent:
        session = agent.new_session()
        assert [session.prompt(text).text for text in ("a", "b", "/forget", "c")] == ["1 .", "3 .", "", "1 ."]
        session.prompt('/forget {"format": 2, "framework": "pydantic-ai", "data": []}')
        with pytest.raises(RemoteError, match="format 2"):
            session.prompt("d")


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="needs the field `conversation"):
        acp_agent(ai.Agent(TestModel()), state=list)
    with pytest.raises(UsageError, match=r"takes a pydantic_ai\.Agent"):
        acp_agent("openai:gpt")
    with pytest.raises(UsageError, match="give a function"):
        acp_agent(ai.Agent(TestModel()), system_prompt="override")
    with pytest.raises(UsageError, match="only during a turn"):
        current_turn()
