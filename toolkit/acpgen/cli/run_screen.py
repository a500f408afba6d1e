"""How `acpgen run` shows a conversation in a terminal."""

from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from time import monotonic
from typing import Any

import anyio

from acpgen import v2
from acpgen.cli.run_forms import fill_in
from acpgen.cli.run_output import Output, Prose, one_line
from acpgen.cli.run_terminal import Terminal, style
from acpgen.client import Decision, Permission, Session, ToolCall, blocking, patch_text
from acpgen.rpc import codec
from acpgen.rpc.errors import printable

_OUTPUT_LINES, _OUTPUT_WIDTH = 6, 300
_ENDINGS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "cancelled": ("⊘", "yellow")}
_STEPS = {"completed": "[x]", "in_progress": "[>]", "cancelled": "[-]"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class Screen(Output):
    def __init__(self, permissions: str) -> None:
        super().__init__(permissions)
        self.elicitor = self._elicit
        self._terminal = Terminal()
        self._prose = Prose()
        self._message: tuple[type, str] | None = None
        self._calls: dict[ToolCall, tuple[str, list[v2.Diff]]] = {}
        """For each tool call, the status and the diffs that have been shown."""
        self._one_question = anyio.Lock()
        self._questions: set[anyio.CancelScope] = set()

    def tick(self) -> None:
        self._terminal.tick()

    @contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        self._terminal.waiting = what, monotonic()
        try:
            yield
        finally:
            self._terminal.waiting = None
            self.finish()

    @contextmanager
    def turn(self, session: blocking.Session) -> Iterator[None]:
        with self.waiting("Waiting for the agent; Ctrl+C cancels"), super().turn(session):
            try:
                yield
            finally:
                session.run(self._end_questions)

    def finish(self) -> None:
        self._terminal.write(self._prose.rest())
        self._terminal.end_line()
        self._terminal.flush()

    def note(self, text: str) -> None:
        self._terminal.line(style(printable(text), "yellow"))

    def interrupted(self) -> None:
        self._terminal.end_line(always=not self._questions)  # The terminal has echoed ^C.
        self._terminal.waiting = "Cancelling; Ctrl+C again quits", monotonic()

    def greet(self, info: v2.Implementation | None, protocol: int, session_id: str) -> None:
        name = f"{info.title or info.name} {info.version}" if info else "The agent"
        self._terminal.line(style(one_line(f"{name}, ACP v{protocol}, session {session_id}. Ctrl+D quits."), dim=True))

    def next_prompt(self) -> str | None:
        while (line := self._terminal.edit_line()) is not None and not line.strip():
            pass
        return line

    # Updates

    def update(self, session: Session, update: v2.SessionUpdate) -> None:
        line = self._terminal.line
        match update:
            case v2.AgentMessageChunk() | v2.AgentThoughtChunk():
                self._say(session, update, [update.content])
            case v2.AgentMessage() | v2.AgentThought() if update.content:
                self._message = None
                self._say(session, update, update.content)
            case v2.UserMessageChunk() if not self._in_turn:
                self._say(session, update, [update.content])
            case v2.UserMessage() if update.content and not self._in_turn:
                self._say(session, update, update.content)
            case v2.ToolCallUpdate() | v2.ToolCallContentChunk():
                self._show_call(session, session.view.tool_calls[update.tool_call_id])
            case v2.PlanUpdate(plan=v2.PlanItems(entries=entries)):
                line(style("Plan", bold=True))
                for entry in entries:
                    text = f"  {_STEPS.get(entry.status, '[ ]')} {one_line(entry.content)}"
                    line(
                        style(text, bold=entry.status == "in_progress", dim=entry.status in ("completed", "cancelled"))
                    )
            case v2.PlanUpdate(plan=v2.PlanMarkdown(content=content)):
                line(style("Plan", bold=True))
                self._indented(content.splitlines())
            case v2.Notice():
                text = one_line(f"{update.title}{': ' + update.description if update.description else ''}")
                line(style(f"! {text}", {"error": "red", "warning": "yellow"}.get(update.severity, "blue")))
            case v2.SubagentUpdate(title=str(title)):
                line(style(f"↳ {one_line(title)}", "magenta"))

    def _say(self, session: Session, update: Any, blocks: Sequence[v2.ContentBlock]) -> None:
        kind = type(update)
        if self._message != (kind, update.message_id):
            self._message = kind, update.message_id
            self._terminal.write(self._prose.rest())
            self._terminal.end_line()
            self._terminal.write("> " if kind in (v2.UserMessage, v2.UserMessageChunk) else "")
        aside = session.parent is not None or kind in (v2.AgentThought, v2.AgentThoughtChunk)
        for block in blocks:
            text = self._prose.safe(block.text) if isinstance(block, v2.TextContent) else _label(block)
            self._terminal.write(text, style(text, dim=True) if aside else None)

    def _show_call(self, session: Session, call: ToolCall) -> None:
        status, diffs = self._calls.get(call, ("", []))
        title = "  " * (session.parent is not None) + one_line(call.title or call.name or call.kind)
        if not status or (status in _ENDINGS and not call.finished):
            diffs = []
            if not call.finished or any(isinstance(item, v2.Diff) for item in call.content):
                self._terminal.line(f"{style('●', 'blue')} {style(title, bold=True)}")
        for item in call.content:
            if isinstance(item, v2.Diff) and item not in diffs:
                diffs.append(item)
                self._show_diff(item)
        if call.finished and call.status != status:
            terminals = (session.view.terminals.get(getattr(item, "terminal_id", "")) for item in call.content)
            lines = "\n".join([call.text, *(each.text for each in terminals if each)]).strip().splitlines()
            if len(lines) > _OUTPUT_LINES:
                lines[: 1 - _OUTPUT_LINES] = [f"({len(lines) - _OUTPUT_LINES + 1} earlier lines)"]
            mark, colour = _ENDINGS[call.status]
            self._terminal.line(f"{style(mark, colour)} {title}{'' if mark == '✓' else f' ({call.status})'}")
            self._indented([each[:_OUTPUT_WIDTH] for each in lines], dim=True)
        self._calls[call] = call.status, diffs

    def _show_diff(self, diff: v2.Diff) -> None:
        for change in diff.changes:
            wire = codec.to_wire(change)
            path = f"{wire['oldPath']} -> {wire.get('path')}" if "oldPath" in wire else wire.get("path", "")
            self._terminal.line("  " + style(one_line(f"{wire['operation']} {path}"), bold=True))
        in_hunk = False
        for text in (patch_text(diff) or "").rstrip("\n").split("\n"):
            in_hunk = text.startswith("@@") or (in_hunk and not text.startswith("diff "))
            if in_hunk or (len(diff.changes) > 1 and text.startswith("diff ")):
                self._terminal.line("  " + style(printable(text.removesuffix("\r")), _DIFF_COLOURS.get(text[:1])))

    def _indented(self, lines: Sequence[str], *, dim: bool = False) -> None:
        for text in lines:
            self._terminal.line("  " + style(printable(text), dim=dim))

    # Questions

    def permission(self, permission: Permission) -> Decision | Awaitable[Decision]:
        return self._ask_permission(permission) if self._permissions == "ask" else super().permission(permission)

    async def _ask_permission(self, permission: Permission) -> Decision:
        async with self._question():
            if not self._in_turn:
                self.note(f"Refused, as it came between turns: {one_line(permission.title)}")
                return False
            request, call, options = permission.request, permission.tool_call, permission.options
            if call is not None:
                self._show_call(permission.session, call)
            self._terminal.line(style(f"? {one_line(request.title)}", "yellow", bold=True))
            self._indented((request.description or (call.text if call else "")).splitlines())
            if isinstance(request.subject, v2.CommandPermissionSubject):
                self._indented([f"in {request.subject.cwd}", *f"$ {request.subject.command}".split("\n")])
            elif call is not None and call.raw_input and not self._calls[call][1]:
                self._indented([codec.encode(call.raw_input).decode()], dim=True)
            self._indented([f"{number}. {one_line(option.name)}" for number, option in enumerate(options, 1)])
            choices: dict[str, Decision] = {str(number): option for number, option in enumerate(options, 1)}
            choices |= {"": False, "n": False, "no": False}
            if once := permission.option("allow_once"):
                choices |= {"y": once, "yes": once}
            while True:
                answer = await self._terminal.ask(f"  Choose 1-{len(options)}, or Enter to refuse: ")
                if (key := (answer or "").lower()) in choices:
                    return choices[key]
        return None

    async def _elicit(self, request: v2.CreateElicitationRequest) -> v2.CreateElicitationResponse:
        async with self._question():
            if self._in_turn:
                return await fill_in(self._terminal, request)
        return v2.ElicitationCancelAction()

    @asynccontextmanager
    async def _question(self) -> AsyncIterator[None]:
        with anyio.CancelScope() as scope:
            self._questions.add(scope)
            try:
                async with self._one_question:
                    yield
            finally:
                self._questions.remove(scope)

    async def _end_questions(self, session: Session) -> None:
        """The keyboard goes back to the chat."""
        self._in_turn = False
        for scope in self._questions:
            scope.cancel()
        async with self._one_question:
            pass


def _label(block: v2.ContentBlock) -> str:
    if isinstance(block, v2.EmbeddedResource):
        return f"[{one_line(block.resource.uri)}]"
    about = getattr(block, "uri", None) or getattr(block, "mime_type", None) or "other content"
    return f"[{one_line(about)}]"
