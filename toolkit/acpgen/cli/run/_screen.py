"""How `acpgen run` shows a conversation in a terminal."""

import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from time import monotonic
from typing import Any, Self

import anyio

from acpgen import v2
from acpgen.cli.run._forms import fill_in
from acpgen.cli.run._keyboard import echo
from acpgen.cli.run._output import Output
from acpgen.cli.run._terminal import Terminal
from acpgen.cli.run._text import Prose, one_line
from acpgen.cli.run._tool_calls import ToolCalls, show_indented
from acpgen.client import Decision, Permission, Session, blocking
from acpgen.rpc import codec
from acpgen.rpc.errors import printable

_STEPS = {"completed": ("[x]", "dim"), "in_progress": ("[>]", "bold"), "cancelled": ("[-]", "dim")}
_SEVERITIES = {"error": "red", "warning": "yellow"}
_LASTING = {"allow_always": "allowed", "reject_always": "refused"}


class _LogToScreen(logging.Handler):
    """A log line written straight to the terminal would be erased with the live part."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.line(printable(self.format(record)), "dim")


class Screen(Output):
    def __init__(self, permissions: str) -> None:
        super().__init__(permissions)
        self.elicitor = self._elicit
        self._terminal = Terminal()
        self._tool_calls = ToolCalls(self._terminal)
        self._prose = Prose()
        self._agent_name, self._agent_version = "The agent", ""
        self._message: tuple[type, str] | None = None
        self._one_question = anyio.Lock()
        self._questions: set[anyio.CancelScope] = set()
        self._log_handler = _LogToScreen(self._terminal)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            logging.getLogger("acpgen").addHandler(self._log_handler)
            logging.getLogger("acpgen").propagate = False
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        logging.getLogger("acpgen").removeHandler(self._log_handler)
        logging.getLogger("acpgen").propagate = True
        super().__exit__(*exception)
        self.finish()

    def tick(self) -> None:
        self._terminal.draw()

    @contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        self._terminal.waiting = what, monotonic()
        try:
            with echo(on=False):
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
        self._end_message()
        self._terminal.draw()

    def note(self, text: str) -> None:
        self._terminal.line(printable(text), "yellow")

    def interrupted(self) -> None:
        self._terminal.waiting = "Cancelling; Ctrl+C again quits", monotonic()

    def connected(self, info: v2.Implementation | None) -> None:
        if info:
            self._agent_name, self._agent_version = one_line(info.title or info.name), one_line(info.version)

    def greet(self, protocol: int, session_id: str) -> None:
        agent = f"{self._agent_name} {self._agent_version}".strip()
        self._terminal.line(f"{agent}, ACP v{protocol}, session {one_line(session_id)}. Ctrl+D quits.", "dim")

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
                self._show_prompt([update.content])
            case v2.UserMessage() if update.content and not self._in_turn:
                self._show_prompt(update.content)
            case v2.ToolCallUpdate() | v2.ToolCallContentChunk():
                self._tool_calls.show(session, session.view.tool_calls[update.tool_call_id])
            case v2.PlanUpdate(plan=v2.PlanItems(entries=entries)):
                line("Plan", "bold")
                for entry in entries:
                    mark, style = _STEPS.get(entry.status, ("[ ]", ""))
                    line(f"  {mark} {one_line(entry.content)}", style)
            case v2.PlanUpdate(plan=v2.PlanMarkdown(content=content)):
                line("Plan", "bold")
                self._terminal.say(Prose().safe(content))
                self._terminal.end_message()
            case v2.Notice():
                text = one_line(f"{update.title}{': ' + update.description if update.description else ''}")
                line(f"! {text}", _SEVERITIES.get(update.severity, "blue"))
            case v2.SubagentUpdate(title=str(title)):
                line(f"↳ {one_line(title)}", "magenta")

    def _say(self, session: Session, update: Any, blocks: Sequence[v2.ContentBlock]) -> None:
        kind = type(update)
        if self._message != (kind, update.message_id):
            self._message = kind, update.message_id
            self._end_message()
        aside = session.parent is not None or kind in (v2.AgentThought, v2.AgentThoughtChunk)
        for block in blocks:
            text = self._prose.safe(block.text) if isinstance(block, v2.TextContent) else _label(block)
            self._terminal.say(text, "dim" if aside else "none")

    def _end_message(self) -> None:
        if rest := self._prose.rest():
            self._terminal.say(rest)
        self._terminal.end_message()

    def _show_prompt(self, blocks: Sequence[v2.ContentBlock]) -> None:
        """A prompt of an earlier run, which a resume replays."""
        texts = (Prose().safe(block.text) if isinstance(block, v2.TextContent) else _label(block) for block in blocks)
        self._terminal.line("> " + " ".join(texts))

    # Questions

    def permission(self, permission: Permission) -> Decision | Awaitable[Decision]:
        return self._ask_permission(permission) if self._permissions == "ask" else super().permission(permission)

    async def _ask_permission(self, permission: Permission) -> Decision:
        async with self._question():
            if not self._in_turn:
                self.note(f"Refused, as it came between turns: {one_line(permission.title)}")
                return False
            self._show_request(permission)
            options = permission.options
            choices: dict[str, Decision] = {str(number): option for number, option in enumerate(options, 1)}
            choices |= {"": False, "n": False, "no": False}
            if once := permission.option("allow_once"):
                choices |= {"y": once, "yes": once}
            while True:
                answer = await self._terminal.ask(f"  Choose 1-{len(options)}, or Enter to refuse: ")
                if (key := (answer or "").lower()) in choices:
                    return choices[key]
        return None

    def _show_request(self, permission: Permission) -> None:
        terminal, request, call = self._terminal, permission.request, permission.tool_call
        if call is not None:
            self._tool_calls.show(permission.session, call)
        terminal.line(f"? {self._agent_name} asks: {one_line(request.title)}", "bold yellow")
        show_indented(terminal, request.description or (call.text if call else ""))
        if isinstance(request.subject, v2.CommandPermissionSubject):
            show_indented(terminal, f"in {request.subject.cwd}\n$ {request.subject.command}")
        elif call is not None and call.raw_input and not self._tool_calls.has_diff(call):
            show_indented(terminal, codec.encode(call.raw_input).decode(), "dim")
        for number, option in enumerate(permission.options, 1):
            # ACP leaves the reach of a lasting answer to the agent, and the option's name may not even hint at one.
            outcome = _LASTING.get(option.kind)
            reach = f" (lasts: later requests that the agent counts as alike are {outcome} unasked)" if outcome else ""
            terminal.line(f"  {number}. {one_line(option.name)}{reach}")

    async def _elicit(self, request: v2.CreateElicitationRequest) -> v2.CreateElicitationResponse:
        async with self._question():
            if self._in_turn:
                return await fill_in(self._terminal, self._agent_name, request)
            self.note(f"Dismissed, as it came between turns: {one_line(request.message)}")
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
