"""What `acpgen run` prints when it is piped, and what that shares with the terminal's display."""

import re
import sys
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import click

from acpgen import v2
from acpgen._shared.content import text_of
from acpgen.cli.run._text import Prose, one_line
from acpgen.client import Decision, Elicitor, Permission, Session, Turn, allow_all, blocking
from acpgen.rpc import codec
from acpgen.rpc.errors import printable

_TICK = 0.08
_UNESCAPED = re.compile(rb"\x7f|\xc2[\x80-\x9f]")
"""The control characters that JSON lets stand."""


class Output:
    """`update` and `permission` run in the client's thread, `tick` in another, and the rest in the main one."""

    elicitor: Elicitor | None = None

    def __init__(self, permissions: str) -> None:
        self._permissions = permissions
        self._in_turn = False
        # Buffered even under PYTHONUNBUFFERED, since a write for each chunk would cost more than all the rest.
        self._out = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
        self._stopped = threading.Event()
        self._ticker = threading.Thread(target=self._keep_ticking, daemon=True)

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stopped.set()
        self._ticker.join()
        with suppress(BrokenPipeError):
            self._out.close()

    def _keep_ticking(self) -> None:
        with suppress(OSError):  # The next write meets the same error, and reports it.
            while not self._stopped.wait(_TICK):
                self.tick()

    def tick(self) -> None:
        self._out.flush()

    @contextmanager
    def waiting(self, what: str) -> Iterator[None]:
        yield

    @contextmanager
    def turn(self, session: blocking.Session) -> Iterator[None]:
        self._in_turn = True
        try:
            yield
        finally:
            self._in_turn = False
            self.finish()

    def finish(self) -> None:
        self._out.flush()

    def update(self, session: Session, update: v2.SessionUpdate) -> None:
        raise NotImplementedError

    def permission(self, permission: Permission) -> Decision | Awaitable[Decision]:
        if self._permissions == "allow":
            return allow_all(permission)
        self.note(f"Refused: {one_line(permission.title)} (to allow it, pass --permissions allow)")
        return False

    def note(self, text: str) -> None:
        click.echo(printable(text), err=True)

    def interrupted(self) -> None:
        self.note("Cancelling. Press Ctrl+C again to quit.")

    def ended(self, session_id: str, turn: Turn | None) -> None:
        """`turn` is None if it was cancelled from here."""
        if (reason := turn.stop_reason if turn else "cancelled") not in ("end_turn", None):
            self.note(f"Stopped: {one_line(reason)}")

    def connected(self, info: v2.Implementation | None) -> None:
        pass

    def greet(self, protocol: int, session_id: str) -> None:
        pass

    def next_prompt(self) -> str | None:
        return None


class Text(Output):
    """The agent's text alone. A pipe often ends at a terminal, so control characters are spelled out here too."""

    def __init__(self, permissions: str) -> None:
        super().__init__(permissions)
        self._prose = Prose()
        self._write = self._out.write
        self._last = "\n"
        self._message_id: str | None = None
        self._tool_calls: set[str] = set()

    def update(self, session: Session, update: v2.SessionUpdate) -> None:
        if type(update) is v2.Notice and update.severity != "info":
            self.note(one_line(f"{update.severity}: {update.title} {update.description or ''}"))
        if not self._in_turn or session.parent is not None:
            return
        if type(update) is v2.AgentMessageChunk:
            if update.message_id != self._message_id:
                self._message_id = update.message_id
                self._end_line()
            if type(block := update.content) is v2.TextContent and (text := self._prose.safe(block.text)):
                self._last = text
                self._write(text.encode())
        elif type(update) is v2.AgentMessage and update.content:
            self._message_id = update.message_id
            self._end_line()  # A message that the agent rewrites cannot be taken back, so it is printed again.
            self._last = self._prose.safe(text_of(update.content))
            self._write(self._last.encode())
        elif type(update) is v2.ToolCallUpdate and update.tool_call_id not in self._tool_calls:
            self._tool_calls.add(update.tool_call_id)
            self._end_line()
        elif type(update) is v2.PlanUpdate:
            self._end_line()

    def ended(self, session_id: str, turn: Turn | None) -> None:
        self.finish()
        super().ended(session_id, turn)

    def finish(self) -> None:
        self._end_line()
        super().finish()

    def _end_line(self) -> None:
        if (rest := self._prose.rest()) or not self._last.endswith("\n"):
            self._write(f"{rest}\n".encode())
        self._last = "\n"


class JsonLines(Output):
    """A line for each update and permission request, in v2's form, and a last one with the turn's ending."""

    def update(self, session: Session, update: v2.SessionUpdate) -> None:
        self._line({"sessionId": session.id, "update": update})

    def permission(self, permission: Permission) -> Decision | Awaitable[Decision]:
        decision = super().permission(permission)
        self._line({"sessionId": permission.session.id, "permission": permission.request, "allowed": bool(decision)})
        return decision

    def ended(self, session_id: str, turn: Turn | None) -> None:
        more = {"usage": turn.usage, "meta": turn.meta} if turn else {}
        last = {"sessionId": session_id, "stopReason": turn.stop_reason if turn else "cancelled"}
        self._line(last | {name: value for name, value in more.items() if value})

    def _line(self, value: object) -> None:
        self._out.write(json_line(value))


def json_line(value: object) -> bytes:
    line = codec.encode(value)
    if not line.isascii() or 0x7F in line:
        line = _UNESCAPED.sub(lambda found: b"\\u%04x" % found[0][-1], line)
    return line + b"\n"
