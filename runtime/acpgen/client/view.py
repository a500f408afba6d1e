"""A session as its updates describe it. What each update does comes from the schema's `x-state` table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from acpgen import v2
from acpgen.client.records import (
    FOLD_AT,
    Compaction,
    Info,
    Message,
    Record,
    Subagent,
    Terminal,
    ToolCall,
    Usage,
    is_plain_text,
    text_of,
)
from acpgen.v2 import TextContent
from acpgen.v2.state import EFFECTS, Effect

_RECORDS: dict[str, Callable[[], Record]] = {
    "user_message": partial(Message, "user"),
    "agent_message": partial(Message, "agent"),
    "agent_thought": partial(Message, "thought"),
    "session_message": partial(Message, "session"),
    "tool_call": ToolCall,
    "terminal": Terminal,
    "subagent": Subagent,
    "compaction": Compaction,
}

Changes = dict[Record, int]
"""The records that some updates reached, in order. For a message, how much of its text was there before."""


class View:
    """The live state of one session, in v2's terms whichever version is spoken."""

    def __init__(self) -> None:
        self.timeline: list[Record] = []
        """Messages, tool calls, terminals, subagents and compactions, in the order they first appeared."""
        self.messages: list[Message] = []
        self.tool_calls: dict[str, ToolCall] = {}
        self.terminals: dict[str, Terminal] = {}
        self.plans: dict[str, v2.PlanUpdateContent] = {}
        self.subagents: dict[str, Subagent] = {}
        self.compactions: dict[str, Compaction] = {}
        self.usage = Usage()
        self.info = Info()
        self.stores: dict[str, Any] = {
            "tool_call": self.tool_calls,
            "terminal": self.terminals,
            "plan": self.plans,
            "subagent": self.subagents,
            "compaction": self.compactions,
            "usage": self.usage,
            "session_info": self.info,
            "state": v2.IdleStateUpdate(),
        }
        """Everything, by the schema's name for it. What a newer schema adds is found here."""
        self._changes: Changes | None = None
        # If the last update was a chunk: its class and message. Nearly always, the next is another of the same.
        self._open_type: Any = None
        self._open_id = ""
        self._open: Message

    @property
    def state(self) -> v2.StateUpdate:
        state: v2.StateUpdate = self.stores["state"]
        return state

    @property
    def busy(self) -> bool:
        """Whether the agent may be working: only `idle` says that it is not (TURN-6)."""
        return not isinstance(self.state, v2.IdleStateUpdate)

    @property
    def commands(self) -> Sequence[v2.AvailableCommand]:
        return self.stores.get("available_commands") or ()

    @property
    def config_options(self) -> Sequence[v2.SessionConfigOption]:
        return self.stores.get("config_options") or ()

    @property
    def mode(self) -> v2.SessionConfigSelect | None:
        """The config option that chooses the mode (MAP-11)."""
        selects = (option for option in self.config_options if isinstance(option, v2.SessionConfigSelect))
        return next((option for option in selects if option.category == "mode"), None)

    def apply(self, message: Any) -> None:
        """Take in a v2 update, or any other v2 message that changes a session."""
        kind = type(message)
        if kind is self._open_type and message.message_id == self._open_id:
            block = message.content
            if type(block) is TextContent and block.annotations is None and block.meta is None:
                pending = self._open._pending
                pending.append(block.text)
                if len(pending) >= FOLD_AT:
                    self._open._fold()
                return
        self._open_type = None
        for step in EFFECTS.get(kind, ()):
            key: Any = _follow(message, step.id) if step.id else None
            value = _follow(message, step.value)
            # A permission request's subject need not be a tool call.
            if step.scope != "session" or (step.id and key is None):
                continue
            if step.action in ("replace", "remove") and not step.field:
                self._replace(step.target, key, value if step.action == "replace" else None)
                continue
            record = self._record(step, key)
            if self._changes is not None and record not in self._changes:
                self._changes[record] = len(record.text) if type(record) is Message else 0
            if step.action == "upsert":
                record._patch(value)
                if self._changes is not None and type(record) is Message and value.content is not v2.UNSET:
                    self._changes[record] = 0
            elif step.action == "replace":
                record._set(step.field[0], value)
            else:
                record._append(step.field[0], value)
                if type(record) is Message:
                    self._open_type, self._open_id, self._open = kind, key, record

    def _replace(self, target: str, key: str | None, value: Any) -> None:
        if key is None:
            self.stores[target] = value
        elif value is None:
            self.stores.get(target, {}).pop(key, None)
        else:
            self.stores.setdefault(target, {})[key] = value

    def _record(self, step: Effect, key: str | None) -> Record:
        store = self.stores if key is None else self.stores.setdefault(step.target, {})
        record: Record | None = store.get(step.target if key is None else key)
        if record is None:
            record = store[step.target if key is None else key] = _RECORDS.get(step.target, Record)()
            if key is not None:
                setattr(record, step.id[-1], key)
                self.timeline.append(record)
                if isinstance(record, Message):
                    self.messages.append(record)
        return record

    def _track(self, changes: Changes | None) -> None:
        self._changes, self._open_type = changes, None

    def _as_chunks(self, whole: v2.AgentMessage | v2.AgentThought) -> Sequence[v2.SessionUpdate]:
        """Updates with the same effect as a whole message: chunks, if it only adds to what is known (MAP-5)."""
        if not whole.content:
            return [whole]
        said = isinstance(whole, v2.AgentMessage)
        known = self.stores.get("agent_message" if said else "agent_thought", {}).get(whole.message_id)
        blocks = whole.content
        if known is not None and (before := known.content):
            old, new = text_of(before), text_of(blocks)
            if not all(map(is_plain_text, [*before, *blocks])) or not new.startswith(old):
                return [whole]
            blocks = [TextContent(text=new[len(old) :])] if new != old else []
        chunk = v2.AgentMessageChunk if said else v2.AgentThoughtChunk
        chunks = [chunk(message_id=whole.message_id, content=block) for block in blocks]
        if whole.meta is v2.UNSET:
            return chunks
        return [*chunks, type(whole)(message_id=whole.message_id, meta=whole.meta)]


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = getattr(value, name, None)
    return value
