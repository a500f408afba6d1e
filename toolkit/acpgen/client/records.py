"""The things that a session's updates build up. Their members have the names and types that v2 gives them."""

import binascii
from collections.abc import Mapping, Sequence
from threading import RLock
from typing import Any, ClassVar, Literal

from msgspec import UNSET

from acpgen import v2
from acpgen._shared.content import FINAL
from acpgen.rpc.log import log

Role = Literal["user", "agent", "thought", "session"]
FOLD_AT = 1024
"""How many chunks of text wait before they are joined. Each is an object several times the size of its text."""

_folding = RLock()
"""The blocking client reads text in one thread while another adds to it."""


class Record:
    """Something that updates patch (UPD-1). A member that is not set, or is cleared, has its class's default."""

    meta: Mapping[str, Any] | None = None
    _special: ClassVar = {"meta"}
    """The members that are not simply stored."""

    def __repr__(self) -> str:
        members = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(members)})"

    def _patch(self, source: Any) -> None:
        for name in source.__struct_fields__:
            if (value := getattr(source, name)) is UNSET:
                continue
            if value is None or name in self._special:
                self._set(name, value)
            else:
                setattr(self, name, value)

    def _set(self, name: str, value: Any) -> None:
        if name == "meta" and value is not None:  # UPD-3
            kept = {key: item for key, item in (self.meta or {}).items() if key not in value}
            value = kept | {key: item for key, item in value.items() if item is not None} or None
        setattr(self, name, getattr(type(self), name, None) if value is None else value)

    def _append(self, field: str, value: Any) -> None:
        if type(items := getattr(self, field, None)) is _OwnList:
            items.append(value)
        else:
            setattr(self, field, _OwnList([*(items or ()), value]))


class _OwnList(list[Any]):
    """A list that can be appended to, unlike one that came in an update, which the user may hold."""


def is_plain_text(block: v2.ContentBlock) -> bool:
    return type(block) is v2.TextContent and block.annotations is None and block.meta is None


def text_of(blocks: Sequence[v2.ContentBlock]) -> str:
    return "".join([block.text for block in blocks if isinstance(block, v2.TextContent)])


class Message(Record):
    """What the user or the agent said, what the agent thought, or what passed between two sessions."""

    message_id: str
    sender_session_id: str | None = None
    recipient_session_id: str | None = None
    sender_message_id: str | None = None
    recipient_message_id: str | None = None
    _special: ClassVar = {"meta", "content"}

    def __init__(self, role: Role) -> None:
        self.role = role
        self._blocks: list[v2.ContentBlock] = []
        # The plain text that follows the blocks: first what has been joined, then the latest chunks.
        self._folded: list[str] = []
        self._pending: list[str] = []

    @property
    def content(self) -> Sequence[v2.ContentBlock]:
        """The blocks so far. Chunks of plain text that follow each other are one block."""
        with _folding:
            self._fold()
            if not self._folded:
                return [*self._blocks]
            self._folded = ["".join(self._folded)]
            return [*self._blocks, v2.TextContent(text=self._folded[0])]

    @property
    def text(self) -> str:
        return text_of(self.content)

    def __repr__(self) -> str:
        return f"Message(role={self.role!r}, message_id={self.message_id!r}, content={self.content!r})"

    def _fold(self) -> None:
        with _folding:
            if count := len(self._pending):
                self._folded.append("".join(self._pending[:count]))
                del self._pending[:count]

    def _set(self, name: str, value: Any) -> None:
        if name != "content":
            return super()._set(name, value)
        with _folding:
            self._blocks, self._folded, self._pending = [*(value or ())], [], []
        return None

    def _append(self, field: str, value: Any) -> None:
        if is_plain_text(value):
            self._pending.append(value.text)
            if len(self._pending) >= FOLD_AT:
                self._fold()
            return
        with _folding:
            self._fold()
            if self._folded:
                self._blocks.append(v2.TextContent(text="".join(self._folded)))
                self._folded = []
            self._blocks.append(value)


class ToolCall(Record):
    tool_call_id: str
    name: str | None = None
    title: str | None = None
    kind: v2.ToolKind = "other"
    status: v2.ToolCallStatus = "pending"
    content: Sequence[v2.ToolCallContent] = ()
    locations: Sequence[v2.ToolCallLocation] = ()
    raw_input: Any = None
    raw_output: Any = None
    capabilities: v2.ToolCallCapabilities | None = None

    @property
    def finished(self) -> bool:
        return self.status in FINAL

    @property
    def text(self) -> str:
        """The text among its content."""
        return text_of([item.content for item in self.content if isinstance(item, v2.Content)])


class Terminal(Record):
    """A command that the agent runs (v2), or has this client run (v1)."""

    terminal_id: str
    command: str | None = None
    cwd: str | None = None
    exit_status: v2.TerminalExitStatus | None = None
    size: v2.TerminalSize | None = None
    capabilities: v2.TerminalCapabilities | None = None
    _special: ClassVar = {"meta", "output"}

    def __init__(self) -> None:
        self._output = bytearray()

    @property
    def output(self) -> bytes:
        return bytes(self._output)

    @property
    def text(self) -> str:
        """The output as text, with any escape sequences still in it."""
        return self.output.decode(errors="replace")

    def _set(self, name: str, value: Any) -> None:
        if name != "output":
            return super()._set(name, value)
        self._output = bytearray()
        return None if value is None else self._append("output", value.data)

    def _append(self, field: str, value: Any) -> None:
        try:
            self._output += binascii.a2b_base64(value)  # UPD-2
        except ValueError:
            log.warning("dropped terminal output that is not base64")


class Subagent(Record):
    """What a parent says of a child. The child's own updates are in `session.subagents[id].view`."""

    session_id: str
    title: str | None = None
    description: str | None = None
    capabilities: v2.SubagentSessionCapabilities | None = None
    state: v2.StateUpdateFields | None = None
    cwd: str | None = None
    additional_directories: Sequence[str] | None = None


class Compaction(Record):
    compaction_id: str
    status: v2.CompactionStatus = "in_progress"
    summary: Sequence[v2.ContentBlock] = ()
    error: str | None = None


class Usage(Record):
    used: int | None = None
    size: int | None = None
    cost: v2.Cost | None = None


class Info(Record):
    title: str | None = None
    updated_at: str | None = None
