"""Prompts in order, and the one ending that each turn gets (TURN-1 to TURN-12)."""

import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, get_args

import anyio

from acpgen import v2
from acpgen._shared.values import new_id
from acpgen.agent.declared import Reply, StopReason
from acpgen.agent.session import as_title
from acpgen.agent.tool import Tool
from acpgen.agent.turn import Turn
from acpgen.rpc import codec
from acpgen.rpc.errors import (
    AcpError,
    Code,
    ConnectionClosed,
    EncodeError,
    LimitError,
    RemoteError,
    RpcError,
    UsageError,
    lone,
)
from acpgen.rpc.jobs import Job, handling
from acpgen.rpc.log import log_failure

if TYPE_CHECKING:
    from acpgen.agent.live import Live

Ending = StopReason | RpcError

_STOP_REASONS = get_args(StopReason)
_COMMAND = re.compile(r"/(\S+)\s*")


def as_reply(what: str, error: BaseException) -> RpcError:
    """What the client may learn of a failure: an `RpcError` that the agent chose to raise, and otherwise nothing."""
    error = lone(error)
    if isinstance(error, RpcError) and not isinstance(error, RemoteError):
        try:
            codec.encode(error.data)
            return error
        except EncodeError as fault:
            error = fault
    log_failure(what, error)
    return RpcError(Code.INTERNAL_ERROR, "Internal error")


class Turns:
    """A session's prompts. One runs, and the others are held in arrival order (TURN-7)."""

    def __init__(self, live: "Live") -> None:
        self._live = live
        self.queue: deque[Run] = deque()
        self.running: Run | None = None

    def submit(self, prompt: Sequence[v2.ContentBlock], key: str | None, meta: Any) -> "Run":
        run = Run(self._live, prompt, key, meta)
        self.queue.append(run)
        return run

    def leave(self, run: "Run") -> None:
        with suppress(ValueError):
            self.queue.remove(run)
        self.wake()

    def wake(self) -> None:
        (self.queue[0].bell if self.queue else self._live.changed).ring()

    def cancel(self) -> None:
        """Stop the turn and every prompt so far, but no later one (TURN-9)."""
        for run in self.queue:
            run.cancel()

    def abandon(self) -> None:
        """Forget turns that will never start, as their connection has ended."""
        self.queue.clear()
        self._live.changed.ring()


class Run:
    """One prompt, from its arrival to its ending. Call `insert`, and then `play` if that succeeds."""

    def __init__(self, live: "Live", prompt: Sequence[v2.ContentBlock], key: str | None, meta: Any) -> None:
        self.live = live
        self.key = key
        self.turn: Turn[Any] = Turn(self, prompt, meta)
        self.tools: list[Tool] = []
        self.bell = live.connection.backend.bell()
        self.cancelled = False
        self.original: str | None = None
        """The message id of the prompt that this one repeats."""
        self._message = v2.UserMessage(message_id=new_id(), content=list(prompt))
        self._inserted = self._open = False
        self._waits = 0
        self._scope = anyio.CancelScope()
        self._request: anyio.CancelScope | None = None

    @property
    def stopping(self) -> bool:
        """Whether anything has cancelled it: also `$/cancel_request`, or the end of the connection. For any thread."""
        with suppress(RuntimeError):  # Outside its own thread, trio raises this in place of saying no.
            return self.cancelled or (self._request is not None and self._request.cancel_called)
        return False

    def cancel(self) -> None:
        self.cancelled = True
        self._scope.cancel()
        self.bell.ring()

    async def insert(self) -> str | None:
        """Wait for earlier prompts, then save this one. Return its message id, or None if it was cancelled first."""
        live, turns = self.live, self.live.turns
        try:
            if self.key is not None:
                self.original = await live.journal.message_for(self.key) or self.original
            while not (self.original or self.cancelled or (turns.queue[0] is self and live.announced)):
                await self.bell.wait()
            if self.original or self.cancelled:
                return self.original
            try:
                entry = live.journal.entry(self._message, self.key)
            except LimitError as error:
                raise RpcError(Code.INVALID_PARAMS, f"The prompt is too large: {error}") from None
            live.record.title = live.record.title or as_title(self.turn.text) or None
            await live.save(entry)
            self._inserted = True
        finally:
            if not self._inserted:
                turns.leave(self)
        for other in turns.queue if self.key is not None else ():
            if other.key == self.key and other is not self:
                other.original = self._message.message_id
                other.bell.ring()
        return self._message.message_id

    async def play(self) -> Ending:
        """Run the agent's function, and end the turn whatever that does (TURN-4)."""
        ending: Ending = "cancelled"
        if not self._inserted:
            return ending
        live = self.live
        live.turns.running = self
        self._open = True
        if isinstance(job := handling.get(), Job):
            self._request = job.scope
        try:
            await live.post(live.voice.echo(self._message))
            await live.report(v2.RunningStateUpdate())
            if not self.cancelled:
                live.keep_saving()
                with self._scope:
                    ending = await self._answer()
        except Exception as error:
            if not (live.connection.error and _only(ConnectionClosed, error)):
                ending = as_reply("the prompt function", error)
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    ending = await self._end(ending)
                finally:
                    live.turns.running = None
                    live.turns.leave(self)
                    del self.turn  # A large prompt should not wait for the cycle collector.
        return ending

    async def _answer(self) -> StopReason:
        stop = await self._call()
        if stop is not None and stop not in _STOP_REASONS:
            raise UsageError(f"a prompt function returns None or one of {_STOP_REASONS}; it replies with turn.say")
        return stop or "end_turn"

    def _call(self) -> Reply:
        declared, text = self.live.declared, self.turn.text
        if (slash := _COMMAND.match(text)) and (command := declared.commands.get(slash[1])):
            return command.function(self.turn, text[slash.end() :].rstrip())
        assert declared.prompt is not None
        return declared.prompt(self.turn)

    async def _end(self, ending: Ending) -> Ending:
        live = self.live
        self._open = False
        live.journal.interrupt()
        while self.tools:  # Left open by a task that outlives the turn.
            with suppress(AcpError):
                await self.tools[-1].end("cancelled")
        # A turn is reported as finished only once it is saved.
        live.record.stop_reason = "cancelled" if self.cancelled else _idle(ending).stop_reason
        try:
            try:
                live.journal.keep_state(live.session.state, live.declared.state)
            finally:
                await live.save()
        except Exception as error:
            ending = as_reply("saving the session and its state", error)
            live.record.stop_reason = "error"
        if self.cancelled:  # TURN-2, TURN-9
            ending = live.lost or "cancelled"
        with suppress(ConnectionClosed):
            await live.post(live.voice.owed())
            await live.report(_idle(ending))
        return ending

    def check_open(self) -> None:
        if not self._open:
            raise UsageError("this turn has ended; between turns, use session.send")

    @asynccontextmanager
    async def waiting_for_user(self) -> AsyncIterator[None]:
        self.check_open()
        self._waits += 1
        try:
            await self.report()
            await self.live.until_free()
            await anyio.lowlevel.checkpoint_if_cancelled()
            yield
        finally:
            self._waits -= 1
            with suppress(ConnectionClosed):
                await self.report()

    async def report(self) -> None:
        """Say `requires_action` only while no tool call is left that could make progress (TURN-6)."""
        blocked = self._waits >= max(1, len(self.tools))
        state = v2.RequiresActionStateUpdate if blocked else v2.RunningStateUpdate
        if self._open and not self.cancelled and type(self.live.state) is not state:
            with anyio.CancelScope(shield=True):
                await self.live.report(state())


def _only(kind: type[Exception], error: BaseException) -> bool:
    return error.split(kind)[1] is None if isinstance(error, BaseExceptionGroup) else isinstance(error, kind)


def _idle(ending: Ending) -> v2.IdleStateUpdate:
    if isinstance(ending, RpcError):
        error = v2.Error(code=ending.code, message=str(ending.message), data=ending.data)
        return v2.IdleStateUpdate(stop_reason="error", error=error)
    return v2.IdleStateUpdate(stop_reason=ending)
