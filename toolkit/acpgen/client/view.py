"""A session as its updates describe it. What each update does comes from the schema's `x-state` table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from acpgen import v2
from acpgen.client.records import (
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
from acpgen.v2.state import EFFECTS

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
        # If the last update was a chunk: its class and message, for the session's short cut to the next one.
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
        self._open_type = None
        for scope, action, target, id_path, field, value_path in EFFECTS.get(type(message), ()):
            key = value = message
            for name in id_path:
                key = getattr(key, name, None)  # A permission request's subject need not be a tool call.
            if key is None or scope != "session":
                continue
            for name in value_path:
                value = getattr(value, name)
            if not field and action != "upsert":
                self._replace(target, key if id_path else None, value if action == "replace" else None)
                continue
            store = self.stores.get(target)
            record = (store and store.get(key) if id_path else store) or self._create(target, id_path, key)
            if (changes := self._changes) is not None:
                if type(record) is not Message or (action == "upsert" and value.content is not v2.UNSET):
                    changes[record] = 0
                elif record not in changes:
                    changes[record] = len(record.text)
            if action == "upsert":
                record._patch(value)
            elif action == "replace":
                record._set(field[0], value)
            else:
                record._append(field[0], value)
                if type(record) is Message:
                    self._open_type, self._open_id, self._open = type(message), key, record

    def _replace(self, target: str, key: str | None, value: Any) -> None:
        if key is None:
            self.stores[target] = value
        elif value is None:
            self.stores.get(target, {}).pop(key, None)
        else:
            self.stores.setdefault(target, {})[key] = value

    def _create(self, target: str, id_path: tuple[str, ...], key: Any) -> Record:
        record = _RECORDS.get(target, Record)()
        if not id_path:
            self.stores[target] = record
            return record
        setattr(record, id_path[-1], key)
        self.stores.setdefault(target, {})[key] = record
        self.timeline.append(record)
        if type(record) is Message:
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
            if self._changes is not None and known not in self._changes:
                return [whole]  # An earlier turn's id, so all of it is this turn's text.
            old, new = text_of(before), text_of(blocks)
            if not all(map(is_plain_text, [*before, *blocks])) or not new.startswith(old):
                return [whole]
            blocks = [TextContent(text=new[len(old) :])] if new != old else []
        chunk = v2.AgentMessageChunk if said else v2.AgentThoughtChunk
        chunks = [chunk(message_id=whole.message_id, content=block) for block in blocks]
        if whole.meta is v2.UNSET:
            return chunks
        return [*chunks, type(whole)(message_id=whole.message_id, meta=whole.meta)]
