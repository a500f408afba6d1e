"""The parts of a v1 agent's tool calls that v2 says in another way: diffs, and the output of commands."""

import binascii
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from acpgen import v1, v2
from acpgen._shared import habits
from acpgen._shared.diffs import V1_TEXTS
from acpgen._shared.v1_adapter.members import AdapterContext, carry_rest
from acpgen._shared.values import is_absolute
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError
from acpgen.rpc.incoming import params_text

TERMINAL_KEYS = frozenset(["terminal_info", "terminal_output", "terminal_output_delta", "terminal_exit"])


class AgentContext(AdapterContext):
    """Converts the variants that the generated conversions leave to us."""

    agent_name = ""
    locations: Sequence[v1.ToolCallLocation] = ()
    """Those of the tool call that is being converted. Each diff takes the first for its file."""

    def unmatched(self, value: Any) -> Any:
        if isinstance(value, v1.Diff):
            return self._diff(value)
        if isinstance(value, v1.Terminal):
            return codec.decode(codec.encode(value), v2.ToolCallContent)
        if isinstance(value, v2.OtherMcpServer):
            return {"headers": [], **codec.to_wire(value)} if value.type == "sse" else value
        return super().unmatched(value)

    def _diff(self, diff: v1.Diff) -> v2.Diff:
        """Comparing the texts is slow, so it is left until someone asks for the patch."""
        texts: dict[str, Any] = {"oldText": diff.old_text, "newText": diff.new_text}
        line = self._take_line(diff.path)
        if self._is_fragment(diff, line):
            texts |= {"fragment": True, "line": line}
        change = v2.AddDiffChange if diff.old_text is None else v2.ModifyDiffChange
        converted = v2.Diff(changes=[change(path=diff.path)], meta={**(diff.meta or {}), V1_TEXTS: texts})
        return carry_rest(diff, converted, self, "path", "old_text", "new_text", "meta")

    def _take_line(self, path: str) -> int | None:
        for position, location in enumerate(self.locations):
            if location.path == path:
                self.locations = [*self.locations[:position], *self.locations[position + 1 :]]
                return location.line or None
        return None

    def _is_fragment(self, diff: v1.Diff, line: int | None) -> bool:
        """v1 does not say. Most files end with a line feed, and none has a line past its end."""
        old, name = diff.old_text, self.agent_name
        if not old or name in habits.WHOLE_FILE_DIFFS.only or (diff.meta or {}).get("acpgen/whole"):
            return False
        if name in habits.FRAGMENT_DIFFS.only or not old.endswith("\n"):
            return True
        return line is not None and line > max(old.count("\n"), diff.new_text.count("\n")) + 1


class _Said(msgspec.Struct):
    kind: Any = None
    status: Any = None
    content: list[msgspec.Raw] | None = None


class _Params(msgspec.Struct):
    update: _Said


_read_params = msgspec.json.Decoder(_Params).decode


def restore_unlisted(call: v1.ToolCall | v1.ToolCallUpdate, update: v2.ToolCallUpdate) -> None:
    """Put into `update` the kind, status and content that v1's decoder left out of `call`. v2's lists are open."""
    try:
        said = _read_params(params_text()).update
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return
    if call.kind is None and isinstance(said.kind, str):
        update.kind = said.kind
    if call.status is None and isinstance(said.status, str):
        update.status = said.status
    if said.content and len(said.content) > len(call.content or ()):
        content = [*(update.content or ())]
        for position, item in enumerate(said.content):
            try:
                codec.decode(item, v1.ToolCallContent)
            except DecodeError:
                with suppress(DecodeError):
                    content.insert(position, codec.decode(item, v2.ToolCallContent))
        update.content = content


def terminal_updates(
    call: v2.ToolCallUpdate, meta: Mapping[str, Any], agent_name: str, *, reused: bool
) -> Iterator[v2.TerminalUpdate | v2.TerminalOutputChunk]:
    """Claude and Codex report a command's output and exit in a tool call's `_meta`. This gives them as updates."""
    for key in ("terminal_info", "terminal_output", "terminal_output_delta", "terminal_exit"):
        if not isinstance(report := meta.get(key), dict):
            continue
        terminal_id = _typed(report.get("terminal_id"), str) or call.tool_call_id
        if key == "terminal_info":
            cwd = _typed(report.get("cwd"), str)
            command = _typed(call.raw_input.get("command"), str) if isinstance(call.raw_input, dict) else None
            announced = v2.TerminalUpdate(
                terminal_id=terminal_id, command=command or v2.UNSET, cwd=cwd if cwd and is_absolute(cwd) else v2.UNSET
            )
            if reused:  # The call has the id of an earlier one, whose output and exit are not its own.
                announced.output = announced.exit_status = None
            yield announced
        elif key == "terminal_exit":
            code, signal = _typed(report.get("exit_code"), int), _typed(report.get("signal"), str)
            status = v2.TerminalExitStatus(exit_code=code, signal=signal)
            yield v2.TerminalUpdate(terminal_id=terminal_id, exit_status=status)
        elif (text := _typed(report.get("data"), str)) is not None:
            whole = key == "terminal_output" and agent_name in habits.TERMINAL_OUTPUT_IS_WHOLE.only
            yield output_update(terminal_id, text.encode(), whole=whole)


def output_update(terminal_id: str, output: bytes, *, whole: bool) -> v2.TerminalUpdate | v2.TerminalOutputChunk:
    """An update that replaces a terminal's output, or adds to it."""
    data = binascii.b2a_base64(output, newline=False).decode()
    if whole:
        return v2.TerminalUpdate(terminal_id=terminal_id, output=v2.TerminalOutput(data=data))
    return v2.TerminalOutputChunk(terminal_id=terminal_id, data=data)


def _typed(value: Any, kind: type) -> Any:
    return value if type(value) is kind else None
