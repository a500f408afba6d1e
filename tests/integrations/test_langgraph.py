"""Graphs that are built by hand: their state, interrupts and checkpointers."""

import asyncio
import operator
import sqlite3
import sys
import threading
from typing import Annotated, TypedDict

import pytest

from acpgen import v2
from acpgen.agent import MemoryStore
from acpgen.client import allow_all
from acpgen.client import connect as connect_async
from acpgen.client.blocking import connect
from acpgen.integrations import current_turn
from acpgen.rpc import RemoteError, UsageError

pytestmark = pytest.mark.integrations


@pytest.fixture(autouse=True)
def _frameworks():
    global lc, lg, types, acp_agent, InMemorySaver, SqliteSaver, GenericFakeChatModel
    from langchain_core import messages as lc
    from langchain_core.language_models import GenericFakeChatModel
    from langgraph import graph as lg
    from langgraph import types
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    from acpgen.integrations.langgraph import acp_agent


def chain(*nodes, state=None, **options):
    builder = lg.StateGraph(state or lg.MessagesState)
    names = [f"step{n}" for n in range(len(nodes))]
    for before, name, node in zip([lg.START, *names], names, nodes, strict=False):
        builder.add_node(name, node).add_edge(before, name)
    return builder.compile(**options)


def saying(text):
    return {"messages": [lc.AIMessage(str(text))]}


def count(state):
    return saying(len(state["messages"]))


def model(text):
    return GenericFakeChatModel(messages=iter([text]))


@pytest.mark.parametrize(
    "form", [lambda text: lc.AIMessage(text), lambda text: ("ai", text), lambda t: {"role": "assistant", "content": t}]
)
def test_a_reply_in_any_form_is_shown_once(form):
    async def streamed(state):
        return {"messages": [form((await model("two words").ainvoke("")).text)]}

    with connect(acp_agent(chain(lambda state: {"messages": [form("made")]}, streamed))) as agent:
        session = agent.new_session()
        assert [session.prompt("Hi").text for _ in range(2)] == ["made\n\ntwo words"] * 2


@pytest.mark.parametrize("reducer", [operator.add, None])
def test_the_whole_state_is_kept_and_the_graph_is_not_changed(reducer):
    class State(TypedDict):
        messages: Annotated[list, reducer] if reducer else list
        visits: Annotated[int, lambda old, new: old + new + 100]

    def visit(state):
        reply = lc.AIMessage(f"{len(state['messages'])} {state.get('visits')}")
        return {"messages": [reply] if reducer else [*state["messages"], reply], "visits": 1}

    graph = chain(visit, state=State)
    with connect(acp_agent(graph)) as agent:
        session = agent.new_session()
        assert [session.prompt("Hi").text for _ in range(3)] == ["1 0", "3 101", "5 202"]
    assert graph.checkpointer is None


def test_a_subgraphs_earlier_calls_are_not_shown_again():
    def call(state):
        return {"messages": [lc.AIMessage("", tool_calls=[{"id": "same", "name": "look", "args": {}}])]}

    def result(state):
        return {"messages": [lc.ToolMessage([{"found": 1}], tool_call_id="same")]}

    with connect(acp_agent(chain(chain(call, result, count)))) as agent:
        session = agent.new_session()
        turns = [session.prompt("Hi") for _ in range(2)]
    assert [(turn.text, [call.output for call in turn.tool_calls]) for turn in turns] == [
        ("3", ['[{"found":1}]']),
        ("7", ['[{"found":1}]']),
    ]


async def cancel_then_prompt(graph, started, between=lambda: None, **options):
    async with connect_async(acp_agent(graph, **options)) as agent:
        session = await agent.new_session()
        turn = asyncio.create_task(session.prompt("first"))
        assert await asyncio.to_thread(started.wait, 30)
        await session.cancel()
        assert (await turn).stop_reason == "cancelled"
        between()
        return (await session.prompt("second")).text


def test_what_a_cancelled_subgraph_did_is_kept():
    started = threading.Event()

    def call(state):
        if state["messages"][-1].text == "second":
            return saying([message.type for message in state["messages"]])
        return {"messages": [lc.AIMessage("", tool_calls=[{"id": "1", "name": "look", "args": {}}])]}

    async def hang(state):
        if state["messages"][-1].tool_calls:
            while not current_turn().tools:
                await asyncio.sleep(0)
            started.set()
            await asyncio.Event().wait()

    assert asyncio.run(cancel_then_prompt(chain(chain(call, hang)), started)) == "['human', 'ai', 'tool', 'human']"


def test_a_cancel_that_comes_while_an_event_is_shown_ends_the_running_nodes_first():
    started, running, log = threading.Event(), asyncio.Event(), []

    async def call(state):
        await running.wait()
        calls = [{"id": "1", "name": "look", "args": {}}] * (not started.is_set())
        return {"messages": [lc.AIMessage("", tool_calls=calls)]}

    async def work(state):
        try:
            running.set()
            await asyncio.sleep(0 if started.is_set() else 100)
        except asyncio.CancelledError:
            await asyncio.sleep(0.2)
            log.append("cleaned up")
            raise

    async def slow_client(tool, name, arguments):
        started.set()
        await asyncio.Event().wait()

    builder = lg.StateGraph(lg.MessagesState).add_node(call).add_node(work)
    graph = builder.add_edge(lg.START, "call").add_edge(lg.START, "work").compile()
    asyncio.run(cancel_then_prompt(graph, started, lambda: log.append("turn ended"), on_tool=slow_client))
    assert log == ["cleaned up", "turn ended"]


def test_a_node_in_a_thread_starts_no_tool_after_a_cancel():
    from langchain_core.tools import tool

    started, cancelled, ran = threading.Event(), threading.Event(), []

    @tool
    def write(text: str) -> None:
        """Leave a mark."""
        ran.append(text)

    def node(state):
        started.set()
        cancelled.wait(30)
        write.invoke(state["messages"][-1].text)
        return count(state)

    assert (asyncio.run(cancel_then_prompt(chain(node), started, cancelled.set)), ran) == ("2", ["second"])


def test_a_model_inside_a_tool_does_not_speak_to_the_user():
    from langgraph.prebuilt import ToolNode

    async def delegate() -> str:
        """Ask another model."""
        return (await model("inner words").ainvoke("")).text

    builder = lg.StateGraph(lg.MessagesState)
    asking = lc.AIMessage("outer", tool_calls=[{"id": "1", "name": "delegate", "args": {}}])
    builder.add_sequence([("model", lambda state: {"messages": [asking]}), ("tools", ToolNode([delegate]))])
    with connect(acp_agent(builder.add_edge(lg.START, "model").compile())) as agent:
        turn = agent.new_session().prompt("Hi")
    assert (turn.text, turn.tool_calls[0].output) == ("outer", "inner words")


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize("value", ["Deploy?", {"question": "Deploy?", "to": "production"}])
def test_an_interrupt_is_a_permission_request(value, allowed):
    titles = []
    graph = chain(chain(lambda state: saying(types.interrupt(value))))
    with connect(acp_agent(graph), permissions=lambda asked: titles.append(asked.title) or allowed) as agent:
        assert (agent.new_session().prompt("Go").text, titles) == (str(allowed), ["Deploy?"])


def test_parallel_interrupts_get_their_own_answers():
    builder = lg.StateGraph(lg.MessagesState)
    for name in ("a", "b"):
        builder.add_node(name, lambda state, name=name: saying(f"{name}={types.interrupt(name)}"))
        builder.add_edge(lg.START, name)

    async def answer(turn, value):
        return "mine" if value == "a" else None

    with connect(acp_agent(builder.compile(), on_interrupt=answer), permissions=allow_all) as agent:
        assert sorted(agent.new_session().prompt("Go").text.split()) == ["a=mine", "b=True"]


def test_approval_of_each_call_by_itself():
    def node(state):
        request = {"type": "tool_approval", "tool_call_id": "1", "name": "push", "args": {}}
        return saying(types.interrupt(request)["type"])

    answers = iter([True, False])
    with connect(acp_agent(chain(node)), permissions=lambda asked: next(answers)) as agent:
        session = agent.new_session()
        assert [session.prompt("Go").text for _ in range(2)] == ["approve", "reject"]


def test_a_breakpoint_asks_whether_to_continue():
    answers = iter([False, True])
    with connect(acp_agent(chain(count, interrupt_before=["step0"])), permissions=lambda _: next(answers)) as agent:
        session = agent.new_session()
        refused, allowed = session.prompt("Go"), session.prompt("Go")
    assert (refused.text, allowed.text, allowed.tool_calls[0].title) == ("", "2", "Continue with step0?")


def test_stop_reasons_and_run_arguments():
    def cut_short(state):
        return {"messages": [lc.AIMessage("and th", response_metadata={"finish_reason": "length"})]}

    served = acp_agent(chain(count, cut_short), run_args=lambda turn: {"config": {"recursion_limit": int(turn.text)}})
    with connect(served) as agent:
        session = agent.new_session()
        assert [session.prompt(limit).stop_reason for limit in "19"] == ["max_turn_requests", "max_tokens"]


def test_a_graphs_checkpointer_keeps_the_sessions_and_hides_other_threads():
    graph = chain(count, checkpointer=SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False)))
    graph.invoke({"messages": ["private"]}, {"configurable": {"thread_id": "other"}})
    with connect(acp_agent(graph)) as agent:
        session = agent.new_session()
        session.prompt("Hi")
        session.set_title("Mine")
    with connect(acp_agent(graph)) as agent:
        assert [listed.title for listed in agent.list_sessions()] == ["Mine"]
        assert agent.resume_session(session.id).prompt("Hi").text == "3"
        with pytest.raises(RemoteError, match="not found"):
            agent.resume_session("other", ".")
        thread = {"configurable": {"thread_id": session.id}}
        assert len(graph.get_state(thread).values["messages"]) == 4
        agent.delete_session(session.id)
        assert not graph.get_state(thread).values


def test_deleting_a_session_from_a_store_deletes_its_thread():
    saver = InMemorySaver()
    with connect(acp_agent(chain(count, checkpointer=saver), store=MemoryStore())) as agent:
        session = agent.new_session()
        assert [session.prompt("Hi").text for _ in range(2)] == ["1", "3"]
        assert list(saver.list(None))
        agent.delete_session(session.id)
        assert not list(saver.list(None))


def test_a_checkpointer_that_only_the_factory_knows_is_used_with_a_warning(caplog):
    saver = InMemorySaver()
    with connect(acp_agent(lambda session, tools: chain(count, checkpointer=saver))) as agent:
        assert agent.new_session().prompt("Hi").text == "1"
    assert list(saver.list(None))
    assert "give the graph's checkpointer to acp_agent" in caplog.text


def test_an_async_checkpointer_and_a_thread_that_a_killed_process_left():
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def main():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            graph = chain(lambda state: saying([message.type for message in state["messages"]]), checkpointer=saver)
            async with connect_async(acp_agent(graph)) as agent:
                session = await agent.new_session()
                asking = lc.AIMessage("", tool_calls=[{"id": "1", "name": "look", "args": {}}])
                await graph.aupdate_state({"configurable": {"thread_id": session.id}}, {"messages": [asking]}, lg.START)
                return (await session.prompt("Hi")).text

    assert asyncio.run(main()) == "['ai', 'tool', 'human']"


def test_a_compiled_graph_tells_the_user_that_it_cannot_take_mcp_servers():
    updates = []
    with connect(acp_agent(chain(count)), on_update=lambda _, update: updates.append(update)) as agent:
        session = agent.new_session(mcp_servers=[v2.McpServerStdio(name="s", command=sys.executable)])
        session.prompt("Hi")
    assert [update.title for update in updates if isinstance(update, v2.Notice)] == ["The MCP servers are not used"]


def test_mistakes_are_named():
    class Other(TypedDict):
        text: str

    with pytest.raises(UsageError, match="needs a compiled graph"):
        acp_agent(lg.StateGraph(lg.MessagesState))
    with pytest.raises(UsageError, match="needs the key 'messages'"):
        acp_agent(chain(lambda state: {}, state=Other))
    with pytest.raises(UsageError, match="give a function"):
        acp_agent(chain(count), system_prompt="append")
