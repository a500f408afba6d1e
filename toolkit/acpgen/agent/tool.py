"""A tool call whose status follows a block of code."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

import anyio
import msgspec

from acpgen._shared.content import as_block
from acpgen._shared.values import as_list, new_id
from acpgen.agent.late import v2
from acpgen.rpc.errors import ConnectionClosed, ProtocolError, RemoteError, UsageError
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

if TYPE_CHECKING:
    from acpgen.agent.turns import Run

ToolKind = Literal["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]
Location = str | os.PathLike[str] | tuple[str | os.PathLike[str], int]
"""A path, or a path and a line counted from 1."""

_CHOICES = {
    "allow": ("Allow", "allow_once"),
    "allow_always": ("Always allow", "allow_always"),
    "reject": ("Reject", "reject_once"),
    "reject_always": ("Always reject", "reject_always"),
}
_CANCEL_MAY_FOLLOW = 0.1
"""A client that cancels a turn also dismisses its requests, and the two can arrive in either order (TURN-3)."""


class CommandResult(msgspec.Struct, frozen=True):
    """How a command in the client's terminal ended."""

    output: str
    truncated: bool
    exit_code: int | None
    signal: str | None


class Tool:
    """Made by `turn.tool`. It is `pending` until it is allowed, starts or gives output.

    It ends as `completed`; as `failed` after an exception, `fail` or a refused permission; or as `cancelled`.
    """

    def __init__(
        self, run: Run, title: str, kind: ToolKind, name: str | None, raw_input: Any, locations: Iterable[Location]
    ) -> None:
        self._run = run
        self._live = run.live
        self.id = new_id()
        self.raw_output: Any = None
        """JSON to send with the last status."""
        self._status = "pending"
        self._failed = self._refused = False
        self._call = v2.ToolCallUpdate(tool_call_id=self.id, title=title, kind=kind)
        if name is not None:
            self._call.name = name
        if raw_input is not None:
            self._call.raw_input = raw_input
        if places := self._places(locations):
            self._call.locations = places

    async def __aenter__(self) -> Self:
        self._run.check_open()
        if self._status != "pending" or self in self._run.tools:
            raise UsageError("a tool call can be entered only once")
        self._run.turn.end_message()
        # Shielded, because a cancelled send may be taken back, and the last status must follow a first one.
        with anyio.CancelScope(shield=True):
            await self._live.send(msgspec.structs.replace(self._call, status="pending"))
        self._run.tools.append(self)
        try:
            await self._run.report()
            await anyio.lowlevel.checkpoint_if_cancelled()
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            await self.end("failed" if self._failed or self._refused else "completed")
        else:
            stopped = self._run.cancelled or isinstance(error, anyio.get_cancelled_exc_class())
            await self.end("cancelled" if stopped else "failed")

    async def end(self, status: Literal["completed", "failed", "cancelled"]) -> None:
        """Send the last status now, in place of the one that leaving the block would."""
        if self not in self._run.tools:
            return
        self._run.tools.remove(self)
        self._status = status
        last = v2.ToolCallUpdate(tool_call_id=self.id, status=status)
        with anyio.CancelScope(shield=True), suppress(ConnectionClosed):
            try:
                if self.raw_output is not None:
                    await self._live.send(v2.ToolCallUpdate(tool_call_id=self.id, raw_output=self.raw_output))
            finally:
                await self._live.send(last)
            await self._run.report()

    async def start(self) -> None:
        """Report that the work has begun. A granted permission, `output` and `run` do so by themselves."""
        self._check_open()
        if self._status == "pending" and not self._refused:
            self._status = "in_progress"
            await self._live.send(v2.ToolCallUpdate(tool_call_id=self.id, status="in_progress"))

    async def update(self, *, title: str | None = None, locations: Iterable[Location] | None = None) -> None:
        """Change the title, or the files that the client can follow along in."""
        self._check_open()
        update = v2.ToolCallUpdate(tool_call_id=self.id)
        if title is not None:
            update.title = self._call.title = title
        if locations is not None:
            update.locations = self._call.locations = self._places(locations)
        await self._live.send(update)

    async def output(self, content: str | v2.ContentBlock) -> None:
        """Add text or a content block to what the tool call shows."""
        await self.start()
        await self._live.send(self._showing(content))

    async def diff(self, path: str | os.PathLike[str], old: str | None, new: str | None) -> None:
        """Show a change to a file, made or proposed. None for `old` creates the file, and for `new` deletes it."""
        self._check_open()
        if old is None and new is None:
            raise UsageError("a diff needs old text, new text or both")
        from acpgen.agent.entries import Edit

        await self._live.send(Edit(self.id, self._live.session.path(path), old, new))

    async def fail(self, message: str | None = None) -> None:
        """Make the call end as failed, with no exception, and show why."""
        self._check_open()
        self._failed = True
        if message is not None:
            await self._live.send(self._showing(message))

    async def ask_permission(self, description: str | None = None, *, remember: str | None = None) -> bool:
        """Whether the user allows this call. Anything but a clear yes is a no (TURN-11).

        With `remember`, they may also answer "always", which holds in this session for calls that give the same string.
        """
        self._check_open()
        allowed = None if remember is None else self._live.record.permissions.get(remember)
        if allowed is None:
            options = [
                v2.PermissionOption(option_id=option_id, name=name, kind=kind)
                for option_id, (name, kind) in _CHOICES.items()
                if remember is not None or kind.endswith("once")
            ]
            async with self._run.waiting_for_user():
                try:
                    chosen = await self._live.voice.ask_permission(self._call, description, options)
                except (RemoteError, ProtocolError) as error:
                    log.warning("took a permission request as refused, as it ended in %s", type(error).__name__)
                    chosen = None
                await anyio.sleep(_CANCEL_MAY_FOLLOW if chosen is None else 0)
            kind = next((option.kind for option in options if option.option_id == chosen), "")
            allowed = kind.startswith("allow")
            if remember is not None and kind.endswith("always"):
                self._live.record.permissions[remember] = allowed
        self._refused = not allowed
        await self.start()
        return allowed

    async def run(
        self,
        command: Sequence[str],
        *,
        cwd: str | os.PathLike[str] = ".",
        env: Mapping[str, str] | None = None,
        output_limit: int = MIB,
    ) -> CommandResult:
        """Run a program and its arguments in the client's terminal, shown in this call. Only in v1: see `Turn.can`.

        A cancel or a timeout around it ends the program. Unless that exits with 0, the call ends as failed.
        """
        if isinstance(command, str) or not command:
            raise UsageError("give the command as a list: the program, then its arguments")
        await self.start()
        try:
            result = await self._live.voice.run(self.id, command, self._live.session.path(cwd), env or {}, output_limit)
        except anyio.get_cancelled_exc_class():
            self._failed = True  # A timeout inside the block does not reach its exit.
            raise
        # The terminal was this client's (MAP-9), so the history keeps its text.
        self._live.journal.add(self._showing(result.output))
        self._failed = self._failed or result.exit_code != 0
        return result

    def _showing(self, content: str | v2.ContentBlock) -> v2.ToolCallContentChunk:
        return v2.ToolCallContentChunk(tool_call_id=self.id, content=v2.Content(content=as_block(content)))

    def _places(self, locations: Iterable[Location]) -> list[v2.ToolCallLocation]:
        pairs = [place if isinstance(place, tuple) else (place, None) for place in as_list(locations)]
        return [v2.ToolCallLocation(path=self._live.session.path(path), line=line or None) for path, line in pairs]

    def _check_open(self) -> None:
        if self not in self._run.tools:
            raise UsageError("a tool call can be used only inside its 'async with' block, during its turn")
