"""How tool calls and their diffs look in a terminal."""

from rich.text import Text

from acpgen import v2
from acpgen.cli.run._terminal import Terminal
from acpgen.cli.run._text import one_line, visible
from acpgen.client import Session, ToolCall, patch_text
from acpgen.rpc import codec

_OUTPUT_LINES, _OUTPUT_WIDTH = 6, 300
_ENDINGS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "cancelled": ("⊘", "yellow")}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def show_indented(terminal: Terminal, text: str, style: str = "") -> None:
    for line in text.replace("\r\n", "\n").strip("\n").split("\n") if text else ():
        terminal.line("  " + visible(line), style)


class ToolCalls:
    """Shows each call when it starts, each of its diffs once, and the end of its output when it finishes."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._shown: dict[ToolCall, tuple[str, list[v2.Diff]]] = {}
        """For each tool call, the status and the diffs that have been shown."""

    def has_diff(self, call: ToolCall) -> bool:
        return bool(self._shown[call][1])

    def show(self, session: Session, call: ToolCall) -> None:
        status, diffs = self._shown.get(call, ("", []))
        title = "  " * (session.parent is not None) + one_line(call.title or call.name or call.kind)
        if not status or (status in _ENDINGS and not call.finished):
            diffs = []
            if not call.finished or any(isinstance(item, v2.Diff) for item in call.content):
                self._terminal.line(Text.assemble(("● ", "blue"), (title, "bold")))
        for item in call.content:
            if isinstance(item, v2.Diff) and item not in diffs:
                diffs.append(item)
                self._show_diff(item)
        if call.finished and call.status != status:
            lines = call.output.strip().splitlines()
            if len(lines) > _OUTPUT_LINES:
                lines[: 1 - _OUTPUT_LINES] = [f"({len(lines) - _OUTPUT_LINES + 1} earlier lines)"]
            mark, colour = _ENDINGS[call.status]
            ending = "" if call.status == "completed" else f" ({call.status})"
            self._terminal.line(Text.assemble((mark, colour), f" {title}{ending}"))
            show_indented(self._terminal, "\n".join(line[:_OUTPUT_WIDTH] for line in lines), "dim")
        self._shown[call] = call.status, diffs

    def _show_diff(self, diff: v2.Diff) -> None:
        for change in diff.changes:
            wire = codec.to_wire(change)
            path = f"{wire['oldPath']} -> {wire.get('path')}" if "oldPath" in wire else wire.get("path", "")
            self._terminal.line("  " + one_line(f"{wire['operation']} {path}"), "bold")
        in_hunk = False
        for line in (patch_text(diff) or "").rstrip("\n").split("\n"):
            in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
            if in_hunk or (len(diff.changes) > 1 and line.startswith("diff ")):
                shown = Text(visible(line.removesuffix("\r")), _DIFF_COLOURS.get(line[:1], ""))
                self._terminal.line(Text.assemble("  ", shown))
