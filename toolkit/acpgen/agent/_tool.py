"""A tool call, whose status follows a block of code or a framework's events."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Literal, Self

import anyio
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from acpgen import v2
from acpgen._shared.additions import Extra, with_extra
from acpgen._shared.client_link import CommandResult
from acpgen._shared.content import FINAL, as_block
from acpgen._shared.tool_content import CONTINUES
from acpgen._shared.values import as_list, listed_values, new_id
from acpgen.agent._activity import Activity
from acpgen.agent._entries import Edit
from acpgen.agent._permissions import ask_permission
from acpgen.conversions import adopt
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import AcpError, ConnectionClosed, UsageError
from acpgen.rpc.limits import MIB

Location = str | os.PathLike[str] | tuple[str | os.PathLike[str], int] | v2.ToolCallLocation
"""A path, a path and a line counted from 1, or the protocol's own type."""

_KINDS = listed_values(v2.ToolKind)
_CAN_CANCEL = v2.ToolCallCapabilities(cancel=v2.ToolCallCancelCapabilities())


class Tool:
    """Made by `turn.tool` or `turn.start_tool`. It is `pending` until it is allowed, starts or gives output.

    It ends as `completed`; as `failed` after an exception, `fail` or a refused permission; or as `cancelled`.
    """

    raw_output: Any = None
    """JSON to send with the last status."""
    choice: str | None = None
    """The id of the option that the user chose in the last permission request, if they chose one."""
    cancelled = False
    """Whether the user has cancelled this one call."""

    _status: str | None = None
    _failed = _refused = _in_block = False
    _mid_line = False
    """Whether it last showed growing text that has no line ending, to which a v2 client would join a reason."""
    _reason: str | None = None
    """Why it failed, if that has not been shown yet."""
    _block: Cancellable | None = None

    def __init__(
        self,
        activity: Activity,
        open_calls: "dict[str, Tool]",
        on_begin: Callable[[], None],
        given_id: str | None,
        cancellable: bool | Callable[[], object],
        fields: dict[str, Any],
    ) -> None:
        self._activity = activity
        self._updates = activity.updates
        self._open_calls = open_calls
        self._on_begin = on_begin
        self._given_id = given_id
        self._cancellable = cancellable
        self.id = given_id or new_id()
        """As the client knows it: the id that you gave, with a number added if the session has had that before."""
        self._call = v2.ToolCallUpdate(tool_call_id=self.id, **self._checked(fields))

    # Beginning and ending

    async def begin(self) -> Self:
        """Show the call, for `end` to finish later. `turn.start_tool` and `async with` call this."""
        activity, context = self._activity, self._activity.context
        if self._given_id is not None and self._status is None:
            self.id = self._call.tool_call_id = await context.tool_ids.unique(self._given_id)
        await self._updates.ready()
        activity.check_open()
        if self._status is not None:
            raise UsageError("a tool call can be entered only once")
        first = replace(self._call, status="pending")
        if self._cancellable and context.link.version > 1:
            first.capabilities = _CAN_CANCEL
        self._on_begin()
        self._updates.emit(first)
        self._status = "pending"
        self._open_calls[self._given_id or self.id] = self
        activity.items[self.id] = self._abandon
        if self._cancellable:
            context.cancellable_calls[activity.session_id, self.id] = self._cancel
        try:
            activity.report()
            await self._updates.connection.drain()
            if activity.cancelled:
                await anyio.lowlevel.checkpoint()
        except BaseException:
            self._abandon()
            raise
        return self

    async def __aenter__(self) -> Self:
        self._in_block = True
        if self._cancellable is True:
            self._block = self._updates.connection.cancellable()
        await self.begin()
        if self._block:
            self._block.__enter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        try:
            if self._block and self._block.__exit__(kind, error, traceback):
                self._finish("cancelled")
                return True
        except BaseException as other:
            self._finish_after(other)
            raise
        if error is None:
            self._finish(self._outcome())
        else:
            self._finish_after(error)
        return None

    async def end(
        self, status: Literal["completed", "failed", "cancelled"] | None = None, reason: str | None = None
    ) -> None:
        """Send the last status now, with a reason to show. By default the status follows what has happened so far."""
        if status not in (None, *FINAL):
            raise UsageError(f"a tool call ends as one of {FINAL}")
        self._reason = reason or self._reason
        self._finish(status or ("cancelled" if self.cancelled else self._outcome()))

    async def fail(self, message: str | None = None) -> None:
        """Make the call end as failed, with no exception, and show why. Outside `async with`, it ends at once."""
        self._check_open()
        self._failed, self._reason = True, None
        if message is not None:
            await self._updates.send(self._showing("\n" * self._mid_line + message))
        if not self._in_block:
            self._finish("failed")

    def _outcome(self) -> str:
        return "failed" if self._failed or self._refused else "completed"

    def _finish_after(self, error: BaseException) -> None:
        if self.cancelled or self._activity.cancelled or not _is_failure(error):
            return self._finish("cancelled")
        told = self._activity.context.declared.explain(error)
        self._reason = told.message if told else "Internal error"
        return self._finish("failed")

    def _abandon(self) -> None:
        self._finish("cancelled")

    def _cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            if self._block:
                self._block.cancel()
            elif callable(self._cancellable):
                self._cancellable()

    def _finish(self, status: str) -> None:
        if self._status is None or self._status in FINAL:
            return
        activity, emit = self._activity, self._updates.emit
        self._status = status
        activity.items.pop(self.id, None)
        activity.context.cancellable_calls.pop((activity.session_id, self.id), None)
        if self._open_calls.get(self._given_id or self.id) is self:
            del self._open_calls[self._given_id or self.id]
        last = v2.ToolCallUpdate(tool_call_id=self.id, status=status)
        if self._reason and status != "completed":
            with suppress(AcpError):
                emit(self._showing("\n" * self._mid_line + self._reason))
        with suppress(ConnectionClosed):
            try:
                emit(last if self.raw_output is None else replace(last, raw_output=self.raw_output))
            except ConnectionClosed:
                raise
            except AcpError:  # The output cannot be sent, but the call must still end.
                emit(last)
                raise
            activity.report()

    # What it shows

    async def start(self) -> None:
        """Report that the work has begun. A granted permission, any output and `run` do so by themselves."""
        self._check_open()
        if self._status == "pending" and not self._refused:
            self._status = "in_progress"
            await self._updates.send(v2.ToolCallUpdate(tool_call_id=self.id, status="in_progress"))

    async def update(
        self,
        *,
        title: str | None = None,
        kind: v2.ToolKind | None = None,
        name: str | None = None,
        status: v2.ToolCallStatus | None = None,
        locations: Iterable[Location] | None = None,
        content: v2.ContentBlock | Iterable[str | v2.ContentBlock] | None = None,
        raw_input: Any = None,
        raw_output: Any = None,
        meta: dict[str, Any] | UnsetType | None = UNSET,
        extra: Extra = None,
    ) -> None:
        """Change any of the call's fields. `content` replaces all that it shows, and a last `status` ends it."""
        self._check_open()
        fields = self._checked(
            {"title": title, "kind": kind, "name": name, "locations": locations, "raw_input": raw_input}
        )
        update = v2.ToolCallUpdate(tool_call_id=self.id, meta=meta, **fields)
        if content is not None:
            blocks = as_list(content) if isinstance(content, Iterable) and not hasattr(content, "type") else [content]
            update.content = [v2.Content(content=as_block(block)) for block in blocks]
            self._mid_line = False
        if raw_output is not None:
            update.raw_output = raw_output
        if status is not None and status not in FINAL:
            update.status = self._status = status
        await self._updates.send(with_extra(update, extra))
        self._call = replace(self._call, **fields)
        if status in FINAL:
            self._finish(status)

    async def output(self, content: str | v2.ContentBlock) -> None:
        """Add text or a content block to what the tool call shows, as an item of its own."""
        await self.start()
        await self._updates.send(self._showing(content))

    async def write(self, text: str) -> None:
        """Add to one growing text, such as a command's output."""
        await self.start()
        if text:
            await self._updates.send(self._showing(text, CONTINUES))

    async def diff(self, path: str | os.PathLike[str], old: str | None, new: str | None) -> None:
        """Show a change to a file, made or proposed. None for `old` creates the file, and for `new` deletes it."""
        self._check_open()
        if old is None and new is None:
            raise UsageError("a diff needs old text, new text or both")
        await self._updates.send(Edit(self.id, self._activity.context.session.path(path), old, new))

    # What it asks of the client

    async def ask_permission(
        self,
        description: str | None = None,
        *,
        remember: str | None = None,
        options: Sequence[v2.PermissionOption] | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> bool:
        """Whether the user allows this call. Anything but a clear yes is a no.

        Args:
            remember: Also offer "always", which holds in this session for calls that give the same string.
            options: Your own choices, in place of the usual ones. `choice` then has the id of the one taken.
        """
        self._check_open()
        allowed, self.choice = await ask_permission(
            self._activity, self._call, description, remember, options, meta, extra
        )
        self._refused = not allowed
        if not self._failed:
            self._reason = None if allowed else "Permission was refused."
        await self.start()
        return allowed

    async def run(
        self,
        command: Sequence[str],
        *,
        cwd: str | os.PathLike[str] = ".",
        env: Mapping[str, str] | None = None,
        output_limit: int = MIB,
        meta: dict[str, Any] | None = None,
    ) -> CommandResult:
        """Run a program and its arguments, shown in this call, in the client's terminal or else `local_commands`.

        A cancel or a timeout around it ends the program. Unless that exits with 0, the call ends as failed.
        """
        if isinstance(command, str) or not command:
            raise UsageError("give the command as a list: the program, then its arguments")
        await self.start()
        context = self._activity.context
        how: dict[str, Any] = {"cwd": context.session.path(cwd), "env": env or {}, "output_limit": output_limit}
        try:
            if context.declared.local_commands is None or context.link.offers("run"):
                result = await context.link.run(
                    self._activity.session_id, self.id, command, meta=meta, keep=self._keep, **how
                )
            else:
                from acpgen.agent._local import run_here

                result = await run_here(context.declared.local_commands, command, show=self._write_now, **how)
        except anyio.get_cancelled_exc_class():
            if not (self.cancelled or self._activity.cancelled):  # A timeout inside the block does not reach its exit.
                self._failed, self._reason = True, "The command was stopped."
            raise
        if result.exit_code != 0:
            how_it_ended = f"by {result.signal}" if result.exit_code is None else f"with exit code {result.exit_code}"
            self._failed, self._reason = True, f"The command ended {how_it_ended}."
        return result

    def _keep(self, output: str) -> None:
        """A client's terminal cannot be shown again, so the history keeps its text."""
        if output:
            self._updates.keep(self._showing(output))

    def _write_now(self, text: str) -> None:
        if text and self._status not in FINAL:
            with suppress(ConnectionClosed):
                self._updates.emit(self._showing(text, CONTINUES))

    def _showing(self, content: str | v2.ContentBlock, meta: dict[str, Any] | None = None) -> v2.ToolCallContentChunk:
        self._mid_line = meta is CONTINUES and isinstance(content, str) and content[-1] != "\n"
        return v2.ToolCallContentChunk(tool_call_id=self.id, content=v2.Content(content=as_block(content)), meta=meta)

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """The fields that are set, as the protocol has them."""
        fields = {name: value for name, value in given.items() if value is not None}
        if (kind := fields.get("kind", "other")) not in _KINDS and not kind.startswith("_"):
            raise UsageError(f"the kind of a tool call is one of {_KINDS}, not {kind!r}")
        if "locations" in fields:
            fields["locations"] = [*map(self._location, as_list(fields["locations"]))]
        return fields

    def _location(self, place: Location) -> v2.ToolCallLocation:
        absolute = self._activity.context.session.path
        if isinstance(place, str | os.PathLike):
            return v2.ToolCallLocation(path=absolute(place))
        if isinstance(place, tuple):
            return v2.ToolCallLocation(path=absolute(place[0]), line=place[1] or None)
        location: v2.ToolCallLocation = adopt(place, v2.ToolCallLocation)
        return replace(location, path=absolute(location.path))

    def _check_open(self) -> None:
        if self._status is None or self._status in FINAL:
            raise UsageError("a tool call can be used only from its start to its end, during its turn")


def _is_failure(error: BaseException) -> bool:
    """A `CancelledError` is one too if nobody has cancelled this task, as when an awaited future was cancelled."""
    if isinstance(error, asyncio.CancelledError):
        return not ((task := asyncio.current_task()) and task.cancelling())
    return isinstance(error, Exception | SystemExit)
