"""The things that a session's updates build up. Their members have the names and types that v2 gives them."""

import binascii
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import index
from threading import RLock
from typing import Any, ClassVar, Literal, Self

from msgspec import UNSET
from msgspec.structs import asdict

from acpgen import v2
from acpgen._shared.content import FINAL, is_plain_text, text_of
from acpgen._shared.plain_json import PlainJson, wire_name
from acpgen.rpc.log import log

Role = Literal["user", "agent", "thought", "session"]
JOIN_AT = 1024
"""How many chunks of text wait before they are joined. Each is an object several times the size of its text."""

_joining = RLock()
"""The blocking client reads text in one thread while another adds to it."""


class Record(PlainJson):
    """Something that updates patch. A member that is not set, or is cleared, has its class's default.

    `patch`, `put` and `append` are how the view changes it.
    """

    meta: Mapping[str, Any] | None = None
    _special: ClassVar = {"meta"}
    """The members that are not simply stored."""
    _in_json: ClassVar[tuple[str, ...]] = ()
    """What its JSON holds even if no update has set it."""
    _unknown: Mapping[str, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._members())})"

    def _members(self) -> Iterator[tuple[str, Any]]:
        stored = vars(self).copy()
        yield from ((name, value) for name, value in stored.items() if name[0] != "_")
        yield from ((name, getattr(self, name)) for name in self._in_json if name not in stored)

    def json_members(self) -> dict[str, Any]:
        return {**self._unknown, **{wire_name(name): value for name, value in self._members()}}

    def restore(self, members: Mapping[str, Any]) -> None:
        """Take from its saved JSON what no update has said, such as members that only another pin of the schema has."""
        if unknown := members.keys() - self.json_members().keys() - {"type"}:
            self._unknown = {name: members[name] for name in unknown}

    def snapshot(self) -> Self:
        """A copy that later updates do not change."""
        return self._copy_with()

    def _copy_with(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def patch(self, update: Any) -> None:
        """Take each member that the update sets. None clears one."""
        members = vars(self)
        for name, value in asdict(update).items():
            if value is UNSET:
                continue
            if value is None or name in self._special:
                self.put(name, value)
            else:
                members[name] = value

    def put(self, name: str, value: Any) -> None:
        if name == "meta" and value is not None:  # It is merged one level deep, and a null deletes its key.
            kept = {key: item for key, item in (self.meta or {}).items() if key not in value}
            value = kept | {key: item for key, item in value.items() if item is not None} or None
        vars(self)[name] = getattr(type(self), name, None) if value is None else value

    def append(self, field: str, value: Any) -> None:
        if type(items := getattr(self, field, None)) is _OwnList:
            items.append(value)
        else:
            vars(self)[field] = _OwnList([*(items or ()), value])


class _OwnList(list[Any]):
    """A list that can be appended to, unlike one that came in an update, which the user may hold."""


class Message(Record):
    """What the user or the agent said, what the agent thought, or what passed between two sessions."""

    message_id: str
    sender_session_id: str | None = None
    recipient_session_id: str | None = None
    sender_message_id: str | None = None
    recipient_message_id: str | None = None
    _special: ClassVar = {"meta", "content"}
    _in_json: ClassVar = ("content", "text")

    def __init__(self, role: Role) -> None:
        self.role = role
        self._blocks: list[v2.ContentBlock] = []
        self._continued: list[int] = []
        """The positions of the blocks that came as chunks, and so carry on the text before them."""
        self._resumed: list[int] = []
        """The positions at which the message went on after a tool call or a prompt."""
        self._text: list[str] = []
        """The plain text that follows the blocks, in a few long pieces."""
        self._chunks: list[str] = []
        """The latest chunks, which follow that."""

    @property
    def content(self) -> Sequence[v2.ContentBlock]:
        """The blocks so far. Chunks of plain text that follow each other are one block."""
        with _joining:
            last = self._last_text()
            return [*self._blocks, v2.TextContent(text=last)] if self._text else [*self._blocks]

    @property
    def text(self) -> str:
        """Its text, with links named in place. Separate blocks are kept apart."""
        if not self._blocks:
            return self._last_text()
        return text_of(self.content, {*self._continued}.difference(self._resumed))

    def json_members(self) -> dict[str, Any]:
        joins = {"continued": self._continued, "resumed": self._resumed}
        return super().json_members() | {name: positions for name, positions in joins.items() if positions}

    def restore(self, members: Mapping[str, Any]) -> None:
        self._continued, self._resumed = ([*map(index, members.get(name, ()))] for name in ("continued", "resumed"))
        super().restore(members)

    def parts(self, start: int) -> list["Message"]:
        """Copies of the message from one block on: one for each stretch between tool calls."""
        if not self._blocks:
            return [self.snapshot().hold([], [], self._last_text())]
        blocks = self.content
        return [
            self.snapshot().hold([*blocks[first:end]], [at - first for at in self._continued if first < at < end])
            for first, end in pairwise([start, *(at for at in self._resumed if at > start), len(blocks)])
        ]

    def hold(self, blocks: list[v2.ContentBlock], continued: list[int], text: str = "") -> Self:
        """Replace all of its content by some blocks, and plain text after them."""
        self._blocks, self._continued, self._resumed = blocks, continued, []
        self._text, self._chunks = [text] if text else [], []
        return self

    def end_block(self, *, resumed: bool = False) -> int:
        """Make later text start a block of its own, and return that block's position."""
        if self._chunks or self._text:
            with _joining:
                self._blocks, self._text = [*self.content], []
        if resumed and self._blocks and len(self._blocks) not in self._resumed[-1:]:
            self._resumed.append(len(self._blocks))
        return len(self._blocks)

    def put(self, name: str, value: Any) -> None:
        if name != "content":
            return super().put(name, value)
        with _joining:
            self.hold([*(value or ())], [])
        return None

    def append(self, field: str, value: Any) -> None:
        if field != "content":
            return super().append(field, value)
        # Nobody streams a prompt, so each of the user's chunks was a block of its own.
        streamed = self.role != "user"
        plain = streamed and is_plain_text(value)
        if not plain:
            self.end_block()
        if streamed and self._blocks and not self._chunks and not self._text:
            self._continued.append(len(self._blocks))
        return self.open_chunks().append(value.text) if plain else self._blocks.append(value)

    def open_chunks(self) -> list[str]:
        """The list to append up to `JOIN_AT` chunks of plain text to, after one that came through `append`."""
        if len(self._chunks) >= JOIN_AT:
            self._join_chunks()
        return self._chunks

    def _last_text(self) -> str:
        """The plain text that follows the blocks."""
        with _joining:
            if self._chunks:
                self._join_chunks()
            if len(self._text) > 1:
                self._text = ["".join(self._text)]
            return self._text[0] if self._text else ""

    def _join_chunks(self) -> None:
        with _joining:
            if count := len(self._chunks):
                self._text.append("".join(self._chunks[:count]))
                del self._chunks[:count]


class Terminal(Record):
    """A command that the agent runs, or has this client run."""

    terminal_id: str
    command: str | None = None
    cwd: str | None = None
    exit_status: v2.TerminalExitStatus | None = None
    size: v2.TerminalSize | None = None
    capabilities: v2.TerminalCapabilities | None = None
    _special: ClassVar = {"meta", "output"}
    _in_json: ClassVar = ("text",)

    def __init__(self) -> None:
        self._output = bytearray()

    @property
    def output(self) -> bytes:
        return bytes(self._output)

    @property
    def text(self) -> str:
        """The output as text, with any escape sequences still in it."""
        return self.output.decode(errors="replace")

    def json_members(self) -> dict[str, Any]:
        return super().json_members() | {"output": {"data": self.output}}

    def snapshot(self) -> Self:
        return self._copy_with(_output=self._output.copy())

    def put(self, name: str, value: Any) -> None:
        if name != "output":
            super().put(name, value)
        elif (data := _decoded(value.data if value else "")) is not None:
            self._output = bytearray(data)

    def append(self, field: str, value: Any) -> None:
        if field != "output":
            super().append(field, value)
        elif data := _decoded(value):
            self._output += data


def _decoded(data: str) -> bytes | None:
    try:
        return binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        log.warning("ignored terminal output that is not base64")
        return None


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
    _special: ClassVar = {"meta", "content"}
    _in_json: ClassVar = ("title", "kind", "status", "content", "output", "exit_code")
    _streamed_from: int | None = None
    """The position of the first item of its content that came as a chunk."""

    def __init__(self, terminals: Mapping[str, Terminal] | None = None) -> None:
        self._terminals = {} if terminals is None else terminals

    @property
    def finished(self) -> bool:
        return self.status in FINAL

    @property
    def text(self) -> str:
        """The text among its content."""
        blocks = [getattr(item, "content", None) for item in self.content]
        return text_of(blocks, () if self._streamed_from is None else range(self._streamed_from, len(blocks)))

    @property
    def terminals(self) -> list[Terminal]:
        """The terminals that its content shows, or else the one that has its id."""
        if not self._terminals:
            return []
        ids = [item.terminal_id for item in self.content if isinstance(item, v2.Terminal)] or [self.tool_call_id]
        return [self._terminals[each] for each in ids if each in self._terminals]

    @property
    def output(self) -> str:
        """What its command printed, with plain line feeds. For a call with no terminal, its `text`."""
        printed = "".join(terminal.text for terminal in self.terminals)
        return (printed or self.text).replace("\r\n", "\n")

    @property
    def exit_code(self) -> int | None:
        """Its command's exit code, if it has a terminal and the command has exited."""
        terminals = self.terminals
        return status.exit_code if terminals and (status := terminals[-1].exit_status) else None

    def json_members(self) -> dict[str, Any]:
        return super().json_members() | ({} if self._streamed_from is None else {"streamedFrom": self._streamed_from})

    def restore(self, members: Mapping[str, Any]) -> None:
        self._streamed_from = index(members["streamedFrom"]) if "streamedFrom" in members else None
        super().restore(members)

    def snapshot(self) -> Self:
        terminals = {each.terminal_id: each.snapshot() for each in self.terminals} if self._terminals else {}
        copy = self._copy_with(_terminals=terminals)
        if type(self.content) is _OwnList:
            copy.content = [*self.content]
        return copy

    def put(self, name: str, value: Any) -> None:
        if name == "content":
            self._streamed_from = None
        super().put(name, value)

    def append(self, field: str, value: Any) -> None:
        if field == "content" and self._streamed_from is None:
            self._streamed_from = len(self.content)
        super().append(field, value)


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
    _in_json: ClassVar = ("status",)


class Usage(Record):
    """How full the session's context is, and what the session has cost."""

    used: int | None = None
    size: int | None = None
    cost: v2.Cost | None = None


class Info(Record):
    title: str | None = None
    updated_at: str | None = None
