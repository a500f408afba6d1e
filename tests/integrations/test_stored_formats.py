"""Sessions that were stored in format 1 still open. The files in formats/ are frozen: add new ones, and change none."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from acpgen.client.blocking import connect

pytestmark = pytest.mark.integrations
FORMATS = Path(__file__).parent / "formats"


def graph(checkpointer=None):
    from langgraph.graph import START, MessagesState, StateGraph

    def recall(state):
        return {"messages": [("ai", "/".join(message.content for message in state["messages"]))]}

    return StateGraph(MessagesState).add_node(recall).add_edge(START, "recall").compile(checkpointer=checkpointer)


@contextmanager
def pydantic_ai_conversation(path):
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    from acpgen.agent.sql import SqlStore
    from acpgen.integrations.pydantic_ai import acp_agent

    async def recall(messages, info):
        yield "/".join(part.content for message in messages for part in message.parts)

    yield acp_agent(Agent(FunctionModel(stream_function=recall)), store=SqlStore(path))


@contextmanager
def langgraph_conversation(path):
    from acpgen.agent.sql import SqlStore
    from acpgen.integrations.langgraph import acp_agent

    yield acp_agent(graph(), store=SqlStore(path))


@contextmanager
def langgraph_checkpointer(path):
    from langgraph.checkpoint.sqlite import SqliteSaver

    from acpgen.integrations.langgraph import acp_agent

    with closing(sqlite3.connect(path, check_same_thread=False)) as database:
        yield acp_agent(graph(SqliteSaver(database)))


@pytest.mark.parametrize("serving", [pydantic_ai_conversation, langgraph_conversation, langgraph_checkpointer])
def test_the_model_remembers_a_session_of_format_1(serving, tmp_path):
    """Each file is the dump of a database with one session, whose only turn was "one", answered with "one"."""
    with closing(sqlite3.connect(path := tmp_path / "sessions.db")) as database:
        database.executescript((FORMATS / f"{serving.__name__}-1.sql").read_text(encoding="utf-8"))
    with serving(path) as served, connect(served) as agent:
        [listed] = agent.list_sessions()
        assert (listed.title, listed.cwd) == ("one", "/")
        assert agent.resume_session(listed.session_id, cwd=listed.cwd).prompt("two").text == "one/one/two"
