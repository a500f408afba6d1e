"""A session's conversation, as a thread of its graph."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START
from langgraph.pregel import Pregel

from acpgen.agent import Session
from acpgen.integrations._calls import UNFINISHED
from acpgen.integrations._serving import load_conversation, save_conversation
from acpgen.integrations.langgraph._checkpoints import Saver, thread_config, with_async_methods
from acpgen.rpc import UsageError

Graph = Pregel[Any, Any, Any, Any]

FRAMEWORK = "langgraph"


def check_graph(graph: object) -> None:
    if not isinstance(graph, Pregel):
        raise UsageError(f"acp_agent needs a compiled graph, such as builder.compile(), not {type(graph)}")
    if "messages" not in graph.channels:
        raise UsageError("the graph's state needs the key 'messages', as MessagesState has")


class Thread:
    """A graph with no checkpointer gets one in memory, whose latest values are kept in the session's state.

    The caller's graph is never changed: this runs a copy.
    """

    def __init__(self, graph: Graph, saver: Saver, session: Session[Any, Any], *, in_session: bool) -> None:
        self.graph = graph.copy({"checkpointer": saver})
        self.config = thread_config(session.id)
        self.in_session = in_session
        self._saver = saver
        self._session = session
        self._before: Any = None

    @classmethod
    async def of(cls, graph: Graph, saver: Saver | None, session: Session[Any, Any]) -> Self:
        check_graph(graph)
        if isinstance(own := saver or graph.checkpointer, BaseCheckpointSaver):
            return cls(graph, await with_async_methods(own), session, in_session=False)
        return cls(graph, InMemorySaver(), session, in_session=True)

    async def messages(self) -> list[BaseMessage]:
        return convert_to_messages((await self.graph.aget_state(self.config)).values.get("messages", ()))

    async def copy_from(self, thread_id: str) -> None:
        await self._start_with((await self.graph.aget_state(thread_config(thread_id))).values)

    async def begin(self, prompt: BaseMessage) -> dict[str, Any]:
        """Get ready for a run, and return its input."""
        if not self.in_session:
            values = await self._settle()  # The last turn's process may have been killed.
            return self._adding(values, [prompt])
        await self._saver.adelete_thread(self._session.id)
        values = {}
        if saved := load_conversation(self._session, FRAMEWORK):
            values = self._saver.serde.loads_typed(msgspec.json.decode(saved, type=tuple[str, bytes]))
            await self._start_with(values)
        return self._adding(values, [prompt])

    async def end(self, unrecorded: Sequence[BaseMessage], results: Sequence[ToolMessage], said: str) -> None:
        """Keep the turn, with what the graph had no time to record: messages, tools' results and half a reply."""
        values = await self._settle(unrecorded, results, said)
        if self.in_session:
            save_conversation(self._session, FRAMEWORK, msgspec.json.encode(self._saver.serde.dumps_typed(values)))
            await self._saver.adelete_thread(self._session.id)

    async def undo(self) -> None:
        """Go back to where `begin` left the thread."""
        if not self.in_session and "checkpoint_id" in self._before["configurable"]:
            await self.graph.aupdate_state(self._before, None, as_node=END)
        else:
            await self._saver.adelete_thread(self._session.id)

    async def _start_with(self, values: dict[str, Any]) -> None:
        """Write the values as a checkpoint, since an update would put them through their reducers again."""
        checkpoint = empty_checkpoint()
        first: str | int | float = self._saver.get_next_version(None, None)
        versions = checkpoint["channel_versions"] = dict.fromkeys(values, first)
        checkpoint["channel_values"] = values
        await self._saver.aput(self.config, checkpoint, {"source": "update", "step": 0, "parents": {}}, versions)

    async def _settle(
        self, unrecorded: Sequence[BaseMessage] = (), results: Sequence[ToolMessage] = (), said: str = ""
    ) -> dict[str, Any]:
        """Drop the thread's unfinished steps, give every tool call a result, and return the values."""
        state = await self.graph.aget_state(self.config)
        if state.tasks:  # This keeps the writes of the steps that did finish.
            await self.graph.aupdate_state(self.config, None, as_node=END)
            state = await self.graph.aget_state(self.config)
        messages = convert_to_messages(state.values.get("messages", ()))
        recorded = {message.id for message in messages}
        missing = [message for message in unrecorded if message.id not in recorded]
        known = {result.tool_call_id: result for result in results}
        missing += [
            known.get(call_id) or ToolMessage(UNFINISHED, tool_call_id=call_id, name=name, status="error")
            for call_id, name in _unanswered([*messages, *missing])
        ]
        if said and not (messages and messages[-1].text == said):
            missing.append(AIMessage(said))
        if missing:
            await self.graph.aupdate_state(self.config, self._adding(state.values, missing), as_node=START)
            await self.graph.aupdate_state(self.config, None, as_node=END)
            state = await self.graph.aget_state(self.config)
        self._before = state.config
        return dict(state.values)

    def _adding(self, values: dict[str, Any], messages: list[BaseMessage]) -> dict[str, Any]:
        has_reducer = not isinstance(self.graph.channels["messages"], LastValue)
        return {"messages": messages if has_reducer else [*values.get("messages", ()), *messages]}


def _unanswered(messages: Sequence[BaseMessage]) -> list[tuple[str, str]]:
    """The id and tool of each call at the conversation's end that has no result."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            calls = [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []
            return [(call["id"], call["name"] or "") for call in calls if call["id"] and call["id"] not in answered]
        answered.add(message.tool_call_id)
    return []
