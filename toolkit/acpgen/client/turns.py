"""One prompt, from its place in the session's queue to its finished turn."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from typing import TYPE_CHECKING

import anyio
import msgspec

from acpgen import v2
from acpgen._shared.content import as_block
from acpgen._shared.values import new_id
from acpgen.client.records import Message, ToolCall
from acpgen.client.view import Changes
from acpgen.rpc.errors import Code, ConnectionClosed, LimitError, RemoteError, UsageError
from acpgen.rpc.jobs import handling

if TYPE_CHECKING:
    from acpgen.client.session import Session
    from acpgen.client.stream import Backlog

Content = str | v2.ContentBlock | Sequence[str | v2.ContentBlock]
CANCELLED = v2.IdleStateUpdate(stop_reason="cancelled")


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    """What came of a prompt."""

    text: str
    """All that the agent said, without its thoughts."""
    stop_reason: v2.StopReason | None
    """None if a v2 agent gave no reason."""
    tool_calls: Sequence[ToolCall]
    messages: Sequence[Message]
    """The agent's messages and thoughts."""

    def __str__(self) -> str:
        return self.text


class Prompt(msgspec.Struct, eq=False):
    """One submission. Every attempt at it carries the same key (TURN-12)."""

    content: Sequence[v2.ContentBlock]
    idempotency_key: str
    repeatable: bool
    """Whether the agent may have seen the key before."""
    message_id: str | None = None
    """Set once a v2 agent has acknowledged it."""

    @classmethod
    def of(cls, content: Content, key: str | None) -> "Prompt":
        parts = content if isinstance(content, Sequence) and not isinstance(content, str | bytes) else [content]
        if not parts:
            raise UsageError("a prompt needs some content")  # TURN-5
        if key is not None and not 1 <= len(key) <= 255:
            raise UsageError("an idempotency key has 1 to 255 characters")
        return cls([*map(as_block, parts)], key or new_id(16), key is not None)


class Run:
    """Drives a prompt in a task of its own, so that the turn is seen to its end even if its caller has left."""

    def __init__(self, session: "Session", prompt: Prompt, backlog: "Backlog | None" = None) -> None:
        self.session, self.prompt, self.backlog = session, prompt, backlog
        self.connection = session.agent.stubs.connection
        self.bell = self.connection.backend.bell()
        """Rings when the prompt's turn has come, and when work or the turn ends."""
        self.changes: Changes = {}
        self.endings: list[tuple[v2.IdleStateUpdate, Changes]] = []
        """Each stretch of work that has ended since the prompt was sent (TURN-7)."""
        self.sent = self.cancelled = self.done = self._abandoned = False
        self._turn: Turn | None = None
        self._error: BaseException | None = None
        self._scope = anyio.CancelScope()
        session._runs.append(self)
        # The caller's context, so that the request belongs to the caller's trace.
        context = copy_context()
        context.run(handling.set, None)
        self.connection.backend.spawn(self._drive, session.agent._tasks, context)

    async def result(self) -> Turn:
        try:
            while not self.done:
                await self.bell.wait()
        except BaseException:
            self.abandon()
            raise
        return self.outcome()

    def outcome(self) -> Turn:
        if self._error is not None or self._turn is None:
            raise self._error or ConnectionClosed("the connection is closed")
        return self._turn

    def mark_cancelled(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self._scope.deadline = anyio.current_time() + self.session.agent._settings.cancel_timeout
            self.bell.ring()

    def abandon(self, error: BaseException | None = None) -> None:
        """Cancel without waiting. The turn will raise `error`, if one is given."""
        self._error = self._error or error
        if not self.done and not self.cancelled and not self.connection.error:
            self._abandoned = True
            self.mark_cancelled()
            if self.sent:
                self.connection.spawn(self._send_cancel)

    def leave_stream(self) -> None:
        assert self.backlog is not None
        self.backlog.items.clear()
        if not self.done:
            if self.session._intake.backlog is self.backlog:
                self.session._intake.backlog = None
            self.backlog.end()
            self.abandon()

    def lose_connection(self) -> None:
        self._scope.cancel()

    def went_idle(self, state: v2.IdleStateUpdate, was_busy: bool) -> None:
        """An idle that follows no work may be a repeat, with an old stop reason (TURN-7)."""
        spoke = any(isinstance(record, Message) and record.role == "agent" for record in self.changes)
        if was_busy or (spoke and state.stop_reason) or (self.cancelled and state.stop_reason == "cancelled"):
            self.endings.append((state, self.changes))
            self.changes = {}
            self.session.view._track(self.changes)
            self.bell.ring()

    async def _send_cancel(self) -> None:
        # Once this turn has ended, a cancel would hit the next.
        if not self.done:
            with suppress(ConnectionClosed):
                await self.session._send_cancel()

    async def _drive(self) -> None:
        session = self.session
        try:
            with self._scope:
                self._turn = _finished(*await self._take_turn())
            if self._turn is None:
                self._turn = self._cut_short()
        except Exception as error:
            self._error = self._error or session.agent._explained(error)
            if isinstance(error, ConnectionClosed) and self.sent and not self._abandoned:
                session.interrupted, self.prompt.repeatable = self.prompt, True
        finally:
            if self.sent:
                session.view._track(None)
                session._run = session._intake.backlog = None
            self.done = True
            session._runs.remove(self)
            (session._runs[0].bell if session._runs else session._changed).ring()
            self.bell.ring()
            if self.backlog is not None:
                self.backlog.end()

    async def _take_turn(self) -> tuple[v2.IdleStateUpdate, Changes]:
        session = self.session
        while session._runs[0] is not self and not self.cancelled:
            await self.bell.wait()
        if self.cancelled:
            return CANCELLED, {}
        if self.connection.error:
            raise copy(self.connection.error)
        self.sent, session._run, session._intake.backlog, session.interrupted = True, self, self.backlog, None
        session.view._track(self.changes)
        try:
            return await session.agent._dialect.run(self)
        except RemoteError as error:
            if error.code == Code.CANCELLED:  # MAP-4
                return CANCELLED, self.changes
            raise

    def _cut_short(self) -> Turn:
        if self.connection.error:
            raise copy(self.connection.error)
        if self.prompt.message_id is not None and not self.session.view.busy:
            return _finished(CANCELLED, self.changes)  # No work had started, so no idle is owed (TURN-9).
        timeout = self.session.agent._settings.cancel_timeout
        raise LimitError(f"the agent did not end the cancelled turn within cancel_timeout ({timeout})")


def _finished(state: v2.IdleStateUpdate, changes: Changes) -> Turn:
    if state.stop_reason == "error":  # In v1 this is an error reply, so it is an exception in both (MAP-3).
        error = state.error or v2.Error(code=Code.INTERNAL_ERROR, message="The turn failed")
        raise RemoteError(error.code, error.message, error.data)
    messages = [each for each in changes if isinstance(each, Message) and each.role in ("agent", "thought")]
    return Turn(
        text="".join([each.text[changes[each] :] for each in messages if each.role == "agent"]),
        stop_reason=state.stop_reason,
        tool_calls=[each for each in changes if isinstance(each, ToolCall)],
        messages=messages,
    )
