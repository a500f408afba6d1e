"""Any v2 agent's updates for one session, reshaped into those that the shared v1 adapter can pass on.

That adapter refuses what v1 cannot express, which suits an agent's author. Here nobody could mend it, so each update
takes the nearest form that v1 has. What has none is logged and left out.
"""

import binascii
from codecs import getincrementaldecoder
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from zlib import crc32

from msgspec import UNSET
from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.content import FINAL
from acpgen._shared.tool_content import CONTINUES
from acpgen._shared.update_writer import CHUNK_OF, WHOLE_MESSAGES, Notifications, UpdateWriter
from acpgen._shared.v1_adapter.agent_session import new_message_id
from acpgen._shared.v1_adapter.client_updates import V1Context, as_chunks
from acpgen._shared.v1_adapter.members import MAIN_PLAN
from acpgen._shared.values import listed_values
from acpgen.conversions import CannotExpress, Context
from acpgen.proxy._diffs import as_v1_diff, split_diffs
from acpgen.rpc.errors import CapabilityError
from acpgen.rpc.limits import MIB
from acpgen.transports.http_wire import remember

_STOP_REASONS = (*listed_values(v1.StopReason), "error")
_MOST_OUTPUT = MIB
"""How many characters are kept of the end of a terminal's output."""
_MOST_TERMINALS, _MOST_MESSAGES = 64, 1024


class LenientContext(V1Context):
    def unmatched(self, value: Any) -> Any:
        if isinstance(value, v2.Diff):
            return as_v1_diff(value)
        if isinstance(value, v2.OtherSessionUpdate):
            # v1's list of updates is closed, and real clients report any other as invalid.
            raise CannotExpress(f"ACP v1 cannot express the update {value.session_update[:40]!r}")
        return super().unmatched(value)


class _Terminal:
    """A v1 client shows only terminals that it runs itself, so this one's output becomes a tool call's text."""

    def __init__(self) -> None:
        self.call_id: str | None = None
        self.ending = ""
        self.clear()

    def clear(self) -> None:
        self._parts: list[str] = []
        self._length = 0
        self._decoder = getincrementaldecoder("utf-8")("replace")

    def add(self, data: str) -> str:
        """The text that more output adds. Output that is not base64 is ignored."""
        try:
            text = self._decoder.decode(binascii.a2b_base64(data, strict_mode=True))
        except ValueError:
            return ""
        self._parts.append(text)
        self._length += len(text)
        if self._length > 2 * _MOST_OUTPUT:
            self._parts, self._length = ["".join(self._parts)[-_MOST_OUTPUT:]], _MOST_OUTPUT
        return text

    @property
    def text(self) -> str:
        return "".join(self._parts) + self.ending


class _Sent:
    """Enough of a message's text to tell whether a new version of it begins with what the client has."""

    __slots__ = ("checksum", "length", "others", "shown_as")

    def __init__(self, shown_as: str) -> None:
        self.shown_as = shown_as
        self.length = self.checksum = self.others = 0


class SessionForV1:
    def __init__(self, writer: UpdateWriter, context: Context) -> None:
        self.writer, self._context = writer, context
        self.children: set[str] = set()
        self._terminals: dict[str, _Terminal] = {}
        self._with_terminals: dict[str, list[v2.ToolCallContent]] = {}
        """The content of the tool calls that show a terminal."""
        self._messages: dict[tuple[type, str], _Sent] = {}

    def notifications(self, update: Any) -> Notifications:
        if type(update) in WHOLE_MESSAGES:
            return self._chunk(update)
        return [message for each in self._reshaped(update) for message in self._write(each)]

    def _write(self, update: Any) -> Notifications:
        if type(update) in WHOLE_MESSAGES:
            return self._chunk(update)
        try:
            return self.writer.notifications(update)
        except CapabilityError as error:
            cause = error
        with suppress(CapabilityError):
            if others := self._second_best(update):
                return [message for each in others for message in self.writer.notifications(each)]
        return self._left_out(update, cause)

    def _left_out(self, update: Any, cause: CapabilityError) -> Notifications:
        self._context.left_out(f"{type(update).__name__} ({str(cause).rpartition('cannot express ')[2]})")
        return ()

    def _second_best(self, update: Any) -> list[Any]:
        match update:
            case v2.ToolCallUpdate() if not update.title:
                return [replace(update, title=update.name or "Tool call")]
            case v2.ToolCallContentChunk():
                return [v2.ToolCallUpdate(tool_call_id=update.tool_call_id, title="Tool call", content=[]), update]
            case v2.PlanUpdate(plan=v2.PlanItems() as plan):
                return [replace(update, plan=replace(plan, plan_id=MAIN_PLAN))]
        return []

    def _reshaped(self, update: Any) -> Sequence[Any]:
        match update:
            case v2.ToolCallUpdate() if update.content is not UNSET:
                self._with_terminals.pop(update.tool_call_id, None)
                content = self._follow(update.tool_call_id, split_diffs(update.content or ()))
                return [replace(update, content=self.shown(content))]
            case v2.ToolCallUpdate() if update.status in FINAL and update.tool_call_id in self._with_terminals:
                return [replace(update, content=self.shown(self._with_terminals[update.tool_call_id]))]
            case v2.ToolCallContentChunk():
                items = self._follow(update.tool_call_id, split_diffs([update.content]))
                return [replace(update, content=item) for item in self.shown(items)]
            case v2.IdleStateUpdate(stop_reason=str(reason)) if reason not in _STOP_REASONS:
                self._context.left_out(f"the stop reason {reason[:40]!r} (it is in the result's _meta)")
                meta = {**(update.meta or {}), "acpgen/stopReason": reason}
                usage = {key: value for key, value in update.extra.items() if key == "usage"}
                return [v2.IdleStateUpdate(stop_reason="end_turn", meta=meta, extra=usage)]
            case v2.TerminalUpdate():
                return self._terminal_update(update)
            case v2.TerminalOutputChunk():
                terminal = self._terminal(update.terminal_id)
                if not (text := terminal.add(update.data)) or terminal.call_id is None:
                    return ()
                return [v2.ToolCallContentChunk(tool_call_id=terminal.call_id, content=_text(text), meta=CONTINUES)]
            case v2.AgentMessage() | v2.AgentThought() | v2.UserMessage():
                return self._whole_message(update)
        return [update]

    # Messages

    def _chunk(self, chunk: Any) -> Notifications:
        if (sent := self._messages.get(key := (type(chunk), chunk.message_id))) is None:
            remember(self._messages, key, sent := _Sent(chunk.message_id), _MOST_MESSAGES)
        if type(block := chunk.content) is v2.TextContent:
            sent.length += len(block.text)
            sent.checksum = crc32(block.text.encode(), sent.checksum)
        else:
            sent.others += 1
        chunk.message_id = sent.shown_as
        try:
            return self.writer.notifications(chunk)
        except CapabilityError as error:
            return self._left_out(chunk, error)

    def _whole_message(self, message: Any) -> Sequence[Any]:
        """v1 can only add to a message. So the client gets what is new in it, or else all of it as another message."""
        kind, blocks = CHUNK_OF[type(message)], list(message.content or ())
        sent = self._messages.get(key := (kind, message.message_id))
        if sent is None and not blocks and isinstance(message, v2.UserMessage):
            return [message]  # It may be the echo that begins a turn.
        if sent is not None and message.content is not UNSET:
            known = "".join(block.text for block in blocks if isinstance(block, v2.TextContent))[: sent.length]
            if len(known) == sent.length and crc32(known.encode()) == sent.checksum:
                blocks = _after(blocks, sent.length, sent.others)
            else:
                self._context.left_out("the replacing of a message (the new text shows as another message)")
                self._messages[key] = _Sent(new_message_id())
        return as_chunks(message, blocks, self._context)

    # Terminals

    def _terminal(self, terminal_id: str) -> _Terminal:
        remember(self._terminals, terminal_id, self._terminals.get(terminal_id) or _Terminal(), _MOST_TERMINALS)
        return self._terminals[terminal_id]

    def _follow(self, call_id: str, items: list[v2.ToolCallContent]) -> list[v2.ToolCallContent]:
        """Note the terminals among items that are added to a tool call."""
        terminals = [item for item in items if isinstance(item, v2.Terminal)]
        for item in terminals:
            self._terminal(item.terminal_id).call_id = call_id
        if terminals or call_id in self._with_terminals:
            remember(self._with_terminals, call_id, [*self._with_terminals.get(call_id, ()), *items], _MOST_TERMINALS)
        return items

    def shown(self, items: Iterable[v2.ToolCallContent]) -> list[v2.ToolCallContent]:
        """Tool content with each terminal's output so far in its place."""
        texts = (self._terminal(item.terminal_id).text if isinstance(item, v2.Terminal) else item for item in items)
        return [_text(each) if isinstance(each, str) else each for each in texts if each != ""]

    def _terminal_update(self, update: v2.TerminalUpdate) -> Sequence[Any]:
        terminal = self._terminal(update.terminal_id)
        if update.output is not UNSET:
            terminal.clear()
            terminal.add(update.output.data if update.output else "")
        if (status := update.exit_status) and (status.exit_code or status.signal):
            terminal.ending = f"\n[{f'exit code {status.exit_code}' if status.exit_code else status.signal}]"
        if terminal.call_id not in self._with_terminals or (update.output is UNSET and not status):
            return ()
        return [
            v2.ToolCallUpdate(tool_call_id=terminal.call_id, content=self.shown(self._with_terminals[terminal.call_id]))
        ]


def _after(blocks: list[Any], length: int, others: int) -> list[Any]:
    """The blocks without their first characters of text, and without their first blocks of other kinds."""
    rest = []
    for block in blocks:
        if not isinstance(block, v2.TextContent):
            rest += [] if others > 0 else [block]
            others -= 1
        elif length < len(block.text):
            rest.append(replace(block, text=block.text[length:]))
            length = 0
        else:
            length -= len(block.text)
    return rest


def _text(text: str) -> v2.Content:
    return v2.Content(content=v2.TextContent(text=text))
