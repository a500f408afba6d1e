"""One turn of a graph, shown to the client as it runs."""

from contextlib import aclosing
from itertools import takewhile
from typing import Any
from uuid import uuid4

import anyio
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.utils import convert_to_messages
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphRecursionError
from langgraph.types import Command, Interrupt

from acpgen.agent import StopReason, Turn
from acpgen.integrations._calls import Calls
from acpgen.integrations._prompt import prompt_parts
from acpgen.integrations.langgraph._content import for_model, show_reply, show_result
from acpgen.integrations.langgraph._interrupts import OnInterrupt, answer_all
from acpgen.integrations.langgraph._thread import Thread
from acpgen.integrations.langgraph._tool_watcher import ToolWatcher

_STOP_REASONS: dict[str, StopReason] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "content_filter": "refusal",
    "refusal": "refusal",
}


class Run:
    def __init__(self, turn: Turn[Any, Any], thread: Thread, calls: Calls, on_interrupt: OnInterrupt | None) -> None:
        self._turn = turn
        self._thread = thread
        self._calls = calls
        self._on_interrupt = on_interrupt
        self._tools = ToolWatcher(turn, calls)
        self._seen: dict[str | None, bool] = {}
        """This turn's messages, and whether their calls are still to be shown. An update may repeat any message."""
        self._in_subgraphs: dict[str, dict[str | None, BaseMessage]] = {}
        """The new messages of each running subgraph, which reach the graph's own state only if it finishes."""
        self._speaker: object = None
        self._said: list[str] = []
        """The text of the latest message."""
        self._recorded = True
        """Whether the step that said it has finished."""
        self._began = False
        self._stop_reason: StopReason | None = None

    async def play(self, arguments: dict[str, Any]) -> StopReason | None:
        prompt = HumanMessage(for_model(await prompt_parts(self._turn)), id=uuid4().hex)
        with anyio.CancelScope(shield=True):
            given = await self._thread.begin(prompt)
        keep = True
        try:
            await self._until_done(given | arguments.pop("input", {}), arguments)
        except GraphRecursionError:
            return "max_turn_requests"
        except Exception:
            keep = self._began  # A prompt that the provider refuses would make every later turn fail too.
            await self._calls.fail_open()
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await (self._keep(prompt) if keep else self._thread.undo())
        return self._stop_reason

    async def _keep(self, prompt: HumanMessage) -> None:
        results = await self._tools.stop()
        said = "" if self._recorded else "".join(self._said)
        # The messages of subgraphs that ran side by side have no order that a provider would accept.
        inner = next(iter(self._in_subgraphs.values())) if len(self._in_subgraphs) == 1 else {}
        await self._thread.end(list(inner.values()) if self._began else [prompt], results, said)
        for result in results:
            await show_result(self._calls, result)

    async def _until_done(self, given: Any, arguments: dict[str, Any]) -> None:
        thread, turn = self._thread, self._turn
        config = merge_configs(arguments.pop("config", None), thread.config, {"callbacks": [self._tools]})
        if thread.in_session:
            arguments.setdefault("durability", "exit")
        while (interrupts := await self._stream(given, config=config, **arguments)) is not None:
            self._began = True
            if interrupts:
                given = Command(resume=await answer_all(turn, self._calls, interrupts, self._on_interrupt))
                continue
            steps = (await thread.graph.aget_state(thread.config)).next  # The graph has stopped at a breakpoint.
            if not (steps and await turn.ask_permission(f"Continue with {', '.join(dict.fromkeys(steps))}?")):
                return
            given = None

    async def _stream(self, given: Any, **arguments: Any) -> list[Interrupt] | None:
        """Run until the graph ends, which gives None, or is interrupted."""
        interrupts: list[Interrupt] | None = None
        events: Any = self._thread.graph.astream(
            given, stream_mode=["messages", "updates"], subgraphs=True, **arguments
        )
        # Closing the stream is what cancels the running tools, if a cancel finds this task outside it.
        async with aclosing(events):
            async for namespace, mode, data in events:
                if mode == "messages":
                    await self._message(*data)
                elif "__interrupt__" not in data:
                    await self._update(namespace, data)
                elif not namespace:  # A subgraph's interrupts come again from the root.
                    interrupts = [*(interrupts or ()), *data["__interrupt__"]]
        return interrupts

    async def _message(self, message: BaseMessage, metadata: dict[str, Any]) -> None:
        self._seen.setdefault(message.id, True)
        if isinstance(message, ToolMessage):
            await show_result(self._calls, message)
        elif isinstance(message, AIMessage):
            self._began = True
            if message.usage_metadata:
                _count(self._turn, message.usage_metadata)
            step = metadata.get("langgraph_checkpoint_ns", "")
            if not (_in_tool(step) or "lc_source" in metadata):  # The latter marks middleware, such as a summary.
                await self._reply(message, step)

    async def _reply(self, message: AIMessage, speaker: object) -> None:
        whole = not isinstance(message, AIMessageChunk)
        if whole and message.text and message.text == "".join(self._said):
            return  # A node has put the text that was just shown into a new message.
        if whole or speaker != self._speaker:
            self._turn.end_message()
            self._speaker, self._said, self._stop_reason = speaker, [], None
        self._recorded = False
        self._said.append(await show_reply(self._turn, message))
        if details := message.response_metadata:
            reason = str(details.get("finish_reason") or details.get("stop_reason")).lower()
            self._stop_reason = _STOP_REASONS.get(reason, self._stop_reason)

    async def _update(self, namespace: tuple[str, ...], updates: dict[str, Any]) -> None:
        for node, update in updates.items():
            messages = convert_to_messages(_messages_in(update))
            # LangGraph streams no message that a node gives as a dict or a pair.
            unstreamed = takewhile(lambda m: m.type in ("ai", "tool") and m.id not in self._seen, reversed(messages))
            for message in reversed(list(unstreamed)):
                message.id = message.id or uuid4().hex
                await self._message(message, {"langgraph_checkpoint_ns": "|".join([*namespace, f"{node}:"])})
            if not namespace:
                self._in_subgraphs.clear()
            elif not _in_tool("|".join(namespace)):
                new = {message.id: message for message in messages if message.id in self._seen}
                self._in_subgraphs.setdefault(namespace[0], {}).update(new)
            for message in messages:
                if isinstance(message, AIMessage) and self._seen.get(message.id):
                    self._seen[message.id] = False
                    for call in message.tool_calls:
                        await self._calls.show(call["id"] or uuid4().hex, call["name"], call["args"])
        self._recorded = True


def _in_tool(step: str) -> bool:
    """What a model says inside a tool, as a subagent does, is for the calling model and not for the user."""
    return step.startswith("tools:") or "|tools:" in step


def _messages_in(update: Any) -> list[Any]:
    if isinstance(update, list):
        return [message for each in update for message in _messages_in(each)]
    messages = update.get("messages", []) if isinstance(update, dict) else []
    messages = getattr(messages, "value", messages)  # An Overwrite holds its list there.
    return messages if isinstance(messages, list) else [messages] if messages else []


def _count(turn: Turn[Any, Any], usage: Any) -> None:
    given, made = usage.get("input_token_details", {}), usage.get("output_token_details", {})
    turn.add_tokens(
        usage["input_tokens"],
        usage["output_tokens"],
        thought=made.get("reasoning"),
        cached_read=given.get("cache_read"),
        cached_write=given.get("cache_creation"),
    )
