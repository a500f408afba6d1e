"""A session as its updates describe it. What each update does comes from the schema's `x-state` table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from acpgen import v2
from acpgen._shared import view_format
from acpgen._shared.content import BESIDES_TEXT, NOTHING_BESIDES, is_plain_text, text_of
from acpgen._shared.plain_json import PlainJson
from acpgen._shared.records import JOIN_AT, Compaction, Info, Message, Record, Subagent, Terminal, ToolCall, Usage
from acpgen.conversions import adopt
from acpgen.rpc.errors import DecodeError
from acpgen.v2 import TextContent
from acpgen.v2.state import EFFECTS, Effect

_RECORDS: dict[str, Callable[[], Record]] = {
    "user_message": partial(Message, "user"),
    "agent_message": partial(Message, "agent"),
    "agent_thought": partial(Message, "thought"),
    "session_message": partial(Message, "session"),
    "terminal": Terminal,
    "subagent": Subagent,
    "compaction": Compaction,
}

Changes = dict[Record, int]
"""The records that some updates reached, in order. For a message, the position of the first block that they added."""


class View(PlainJson):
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
        self.other_updates: list[v2.SessionUpdate] = []
        """The updates for which the schema has no rule, such as an agent's own kinds."""
        self.stores: dict[str, Any] = {
            "tool_call": self.tool_calls,
            "terminal": self.terminals,
            "plan": self.plans,
            "subagent": self.subagents,
            "compaction": self.compactions,
            "usage": self.usage,
            "session_info": self.info,
            "state": _IDLE,
        }
        """Everything, by the schema's name for it. What a newer schema adds is found here."""
        self._changes: Changes | None = None
        self._unbroken: set[Record] = set()
        """The messages that have been written to since the last tool call, plan or prompt."""
        # If the last update was a chunk of plain text: its class and its message. See `extend`.
        self._open_type: Any = None
        self._open_id = ""
        self._open_chunks: list[str] = []

    @property
    def state(self) -> v2.StateUpdate:
        state: v2.StateUpdate = self.stores["state"]
        return state

    @property
    def busy(self) -> bool:
        """Whether the agent may be working. Only the state `idle` says that it is not."""
        return not isinstance(self.stores["state"], v2.IdleStateUpdate)

    @property
    def commands(self) -> Sequence[v2.AvailableCommand]:
        return self.stores.get("available_commands") or ()

    @property
    def config_options(self) -> Sequence[v2.SessionConfigOption]:
        return self.stores.get("config_options") or ()

    @property
    def mode(self) -> v2.SessionConfigSelect | None:
        """The config option that chooses the mode."""
        return self._choice("mode")

    @property
    def model(self) -> v2.SessionConfigSelect | None:
        """The config option that chooses the model."""
        return self._choice("model")

    def _choice(self, category: str) -> v2.SessionConfigSelect | None:
        """The option of a category. Some agents give no categories, and use that word as the id."""
        selects = [option for option in self.config_options if isinstance(option, v2.SessionConfigSelect)]
        named = (option for option in selects if option.config_id == category and option.category is None)
        return next((option for option in selects if option.category == category), next(named, None))

    # JSON

    def json_members(self) -> dict[str, Any]:
        return view_format.members_of(self.timeline, self.stores, self.other_updates)

    @classmethod
    def from_json(cls, data: str | bytes | Mapping[str, Any]) -> Self:
        """The view that `to_json` or `to_dict` gave.

        Raises:
            DecodeError: The data is no view, or is in a later format.
        """
        view = cls()
        for update, target, key, members in view_format.entries_of(data):
            try:
                view.apply(update)
                if isinstance(record := view.stores.get(target) if key is None else view.find(target, key), Record):
                    record.restore(members)
            except (TypeError, AttributeError) as error:
                raise DecodeError(f"one of the view's {target} has a member of the wrong type") from error
        return view

    # Taking in updates

    def find(self, target: str, key: str | None) -> Any:
        """An entry of one of the `stores`, or None."""
        return None if key is None or (store := self.stores.get(target)) is None else store.get(key)

    def extend(self, chunk: Any) -> bool:
        """Take in an update if it is plain text that follows other plain text, as most are. If not, use `apply`."""
        if type(chunk) is self._open_type and chunk.message_id == self._open_id:
            block, chunks = chunk.content, self._open_chunks
            if type(block) is TextContent and BESIDES_TEXT(block) == NOTHING_BESIDES and len(chunks) < JOIN_AT:
                chunks.append(block.text)
                return True
        return False

    def apply(self, message: Any) -> None:
        """Take in a v2 update, or any other v2 message that changes a session."""
        self._open_type = None
        if (effects := EFFECTS.get(type(message))) is None:
            if hasattr(message, "session_update"):
                message = adopt(message, v2.SessionUpdate)
            effects = self._effects_of_other(message)
        for scope, action, target, id_path, field, value_path in effects:
            key = value = message
            for name in id_path:
                key = getattr(key, name, None)  # A permission request's subject need not be a tool call.
            if key is None or scope != "session":
                continue
            for name in value_path:
                value = getattr(value, name)
            if not field and action != "upsert":
                self._change_store(action, target, key if id_path else None, value)
                continue
            store = self.stores.get(target)
            record = (store and store.get(key) if id_path else store) or self._create(target, id_path, key)
            if type(record) is Message:
                self._note_message(record, action, value)
            elif self._changes is not None:
                self._changes[record] = 0
            if action == "upsert":
                record.patch(value)
            elif action == "append":
                record.append(field[0], value)
                if type(record) is Message and record.role != "user" and is_plain_text(value):
                    self._open_type, self._open_id, self._open_chunks = type(message), key, record.open_chunks()
            else:
                record.put(field[0], value if action == "replace" else None)

    def _effects_of_other(self, message: Any) -> tuple[Effect, ...]:
        """A value from another package is of a subclass, if it has members that this pin lacks."""
        for kind in type(message).__mro__:
            if kind in EFFECTS:
                return EFFECTS[kind]
        if hasattr(message, "session_update"):
            self.other_updates.append(message)
        return ()

    def _note_message(self, message: Message, action: str, value: Any) -> None:
        changes = self._changes
        if action == "upsert" and value.content is not v2.UNSET:
            self._unbroken.add(message)
            if changes is not None:
                changes[message] = 0
        elif action == "append":
            if message not in self._unbroken:
                self._unbroken.add(message)
                message.end_block(resumed=True)
            if changes is not None and message not in changes:
                changes[message] = message.end_block()

    def _change_store(self, action: str, target: str, key: str | None, value: Any) -> None:
        if target == "plan":  # Some agents show the tool call that writes a plan only as that plan.
            self._unbroken.clear()
        if action == "append":
            lists = self.stores if key is None else self.stores.setdefault(target, {})
            lists.setdefault(target if key is None else key, []).append(value)
        elif key is None:
            self.stores[target] = value if action == "replace" else None
        elif action == "replace" and value is not None:
            self.stores.setdefault(target, {})[key] = value
        else:
            self.stores.get(target, {}).pop(key, None)

    def _create(self, target: str, id_path: tuple[str, ...], key: Any) -> Record:
        record = ToolCall(self.terminals) if target == "tool_call" else _RECORDS.get(target, Record)()
        if not id_path:
            self.stores[target] = record
            return record
        setattr(record, id_path[-1], key)
        self.stores.setdefault(target, {})[key] = record
        self.timeline.append(record)
        if type(record) is Message:
            self.messages.append(record)
        if target in ("tool_call", "user_message"):
            self._unbroken.clear()
        return record

    def track(self, changes: Changes | None) -> None:
        """From now on, note in `changes` what updates reach."""
        self._changes, self._open_type = changes, None

    def as_chunks(self, whole: v2.AgentMessage | v2.AgentThought) -> Sequence[v2.SessionUpdate]:
        """The chunks that a whole message would add to what is known, or the message itself if it rewrites that."""
        if not (blocks := whole.content):
            return [whole]
        said = isinstance(whole, v2.AgentMessage)
        known = self.find("agent_message" if said else "agent_thought", whole.message_id)
        before = () if known is None else known.content
        if before and self._changes is not None and known not in self._changes:
            return [whole]  # The id is an earlier turn's, so all of the text is this turn's.
        if all(map(is_plain_text, [*before, *blocks])):
            old, new = known.text if before else "", text_of(blocks)
            if not new.startswith(old):
                return [whole]
            blocks = [TextContent(text=new[len(old) :])] if new != old else []
        elif before:
            return [whole]
        chunk = v2.AgentMessageChunk if said else v2.AgentThoughtChunk
        chunks = [chunk(message_id=whole.message_id, content=block) for block in blocks]
        rest = replace(whole, content=v2.UNSET)
        return chunks if rest == type(whole)(message_id=whole.message_id) else [*chunks, rest]


_IDLE = v2.IdleStateUpdate()
