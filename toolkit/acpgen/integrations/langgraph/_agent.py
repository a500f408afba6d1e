"""The ACP agent around a graph."""

import inspect
import logging
from collections.abc import AsyncIterator
from typing import Any, Unpack

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from acpgen.agent import Agent, History, Peer, Session, StopReason, Turn
from acpgen.integrations._calls import Calls, as_block
from acpgen.integrations._serving import AgentOptions, Factory, OnTool, PerSession, RunArgs, make_agent
from acpgen.integrations.langgraph._checkpoints import CheckpointedSessions, Saver, with_async_methods
from acpgen.integrations.langgraph._content import mcp_tool, parts_of, show_reply, show_result
from acpgen.integrations.langgraph._interrupts import OnInterrupt
from acpgen.integrations.langgraph._run import Run
from acpgen.integrations.langgraph._thread import FRAMEWORK, Graph, Thread, check_graph
from acpgen.mcp import Allow
from acpgen.rpc import UsageError

_log = logging.getLogger("acpgen")


def acp_agent(
    graph: Graph | Factory[Graph],
    /,
    *,
    checkpointer: Saver | None = None,
    run_args: RunArgs | None = None,
    on_tool: OnTool | None = None,
    on_interrupt: OnInterrupt | None = None,
    allow_mcp: Allow | None = None,
    **options: Unpack[AgentOptions],
) -> Agent[Any, Any]:
    """An ACP agent that answers each prompt with a run of a graph whose state has `messages`.

    Args:
        graph: A compiled graph, or a function that makes one from the session and the client's MCP tools. It may be
            async.
        checkpointer: Where conversations are kept, and without a `store` the sessions too. By default, the graph's.
        run_args: Gives more arguments for each `graph.astream`, such as `context`, `config`, or more keys of `input`.
        on_tool: Gets each new tool call, its name and its arguments, and may give it a title, a kind or a diff.
        on_interrupt: Gets the turn and an interrupt's value, and returns the answer, or None to ask for permission.
        allow_mcp: Which of a client's MCP servers to use. By default, all of a local client's and no others.
        options: Those of `Agent`.
    """
    name = FRAMEWORK
    if isinstance(graph, Pregel) or not callable(graph):
        check_graph(graph)
        if options.get("system_prompt"):
            raise UsageError("to take clients' instructions, give a function that uses session.instructions()")
        if checkpointer is None and isinstance(graph.checkpointer, BaseCheckpointSaver):
            checkpointer = graph.checkpointer
        name = graph.get_name()

    async def make(session: Session[Any, Any], tools: list[Any]) -> Thread:
        made = graph if isinstance(graph, Pregel) else graph(session, tools)
        thread = await Thread.of(await made if inspect.isawaitable(made) else made, checkpointer, session)
        if checkpointer is None and not thread.in_session:
            _log.warning("give the graph's checkpointer to acp_agent too, so that it can find and delete threads")
        return thread

    async def reply(turn: Turn[Any, Any]) -> StopReason | None:
        run = Run(turn, await threads.get(turn.session), Calls(turn, on_tool), on_interrupt)
        return await run.play(dict(run_args(turn)) if run_args else {})

    async def replay(session: Session[Any], history: History) -> None:
        await _replay(await threads.get(session), history, Calls(history, on_tool))

    has_store = options.get("store") is not None
    if checkpointer is not None and not has_store:
        options["store"] = CheckpointedSessions(checkpointer, replay)
    served = make_agent(reply, name, options)
    threads = PerSession(served, make, None if isinstance(graph, Pregel) else mcp_tool, allow_mcp)

    @served.resource
    async def prepare(session: Session[Any, Any]) -> AsyncIterator[None]:
        if session.mcp_servers and isinstance(graph, Pregel):
            session.warn("The MCP servers are not used", "This agent's tools were fixed when its graph was compiled.")
        if session.forked_from and not (thread := await threads.get(session)).in_session:
            await thread.copy_from(session.forked_from)
        yield

    if checkpointer is not None and has_store:

        @served.on_delete
        async def delete_thread(peer: Peer, session_id: str) -> None:
            await (await with_async_methods(checkpointer)).adelete_thread(session_id)

    return served


async def _replay(thread: Thread, history: History, calls: Calls) -> None:
    for message in await thread.messages():
        history.end_message()
        if isinstance(message, HumanMessage):
            parts = parts_of(message.content_blocks)
            await history.user(*(part if isinstance(part, str) else as_block(part) for part in parts))
        elif isinstance(message, AIMessage):
            await show_reply(history, message)
            for call in message.tool_calls:
                await calls.show(call["id"] or "", call["name"], call["args"])
        elif isinstance(message, ToolMessage):
            await show_result(calls, message)
