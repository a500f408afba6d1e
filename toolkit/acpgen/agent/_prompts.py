"""A session's prompts in order, and the one ending that each turn gets."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from acpgen import v2
from acpgen._shared.additions import with_extra
from acpgen._shared.client_link import Hook
from acpgen._shared.values import listed_values, new_id
from acpgen.agent._activity import Activity, TurnContext
from acpgen.agent._declared import invalid
from acpgen.agent._prompt_text import as_title, prompt_text
from acpgen.agent._settings import Reply, Settings
from acpgen.agent._turn import Turn, idle_state
from acpgen.agent._updates import Updates
from acpgen.agent.store import SessionRecord
from acpgen.rpc import codec
from acpgen.rpc.backend import Backend, Condition
from acpgen.rpc.errors import AcpError, Code, ConnectionClosed, LimitError, RpcError, UsageError
from acpgen.rpc.incoming import IncomingRequest, handling

Ending = str | RpcError

LAST_ERROR = "acpgen/error"
"""The key in a record's `meta` of the error that ended its last turn."""

_STOP_REASONS = tuple(reason for reason in listed_values(v2.StopReason) if reason != "error")
_COMMAND = re.compile(r"/(\S+)\s*")


def _cancelled() -> RpcError:
    return RpcError(Code.CANCELLED, "Request cancelled")


def _key_is_taken() -> RpcError:
    return invalid("this idempotency key was used for another prompt")


class _Prompt:
    """One prompt, from its arrival to the end of its turn."""

    answer: v2.PromptResponse | RpcError | None = None
    """What its request got, which is also what a repeat of it gets."""
    cancelled = names_session = False
    activity: Activity | None = None
    _changed: Condition | None = None

    def __init__(self, params: v2.PromptRequest) -> None:
        self.params = params
        self.text = prompt_text(params.prompt)

    async def wait(self, backend: Backend) -> None:
        self._changed = self._changed or backend.condition()
        await self._changed.wait()

    def wake(self) -> None:
        if self._changed:
            self._changed.notify_all()

    def cancel(self) -> None:
        self.cancelled = True
        self.wake()
        if self.activity:
            self.activity.block.cancel()


class Prompts:
    """One prompt runs, and the others are held in the order of their arrival."""

    def __init__(self, context: TurnContext, record: SessionRecord, settings: Settings, updates: Updates) -> None:
        self._context = context
        self._record = record
        self._settings = settings
        self._updates = updates
        self._saver = updates.saver
        self._backend = updates.connection.backend
        self._queue: list[_Prompt] = []

    @property
    def busy(self) -> bool:
        return bool(self._queue)

    def cancel(self) -> None:
        """Stop the turn and every prompt so far, but no later one."""
        for prompt in self._queue:
            prompt.cancel()

    def withdraw(self, retry: v2.PromptRequest) -> None:
        """Stop the prompt that a cancelled request repeats, unless it has been accepted."""
        key = retry.idempotency_key
        first = next((each for each in self._queue if key is not None and each.params.idempotency_key == key), None)
        if first and first.answer is None and first.params.prompt == retry.prompt:
            first.cancel()

    def abandon(self) -> None:
        """Forget turns that will never start, as their connection has ended."""
        for prompt in self._queue[:]:
            self._leave(prompt)

    async def wait_idle(self) -> None:
        while self._queue:
            await self._queue[-1].wait(self._backend)

    def _leave(self, prompt: _Prompt) -> None:
        if prompt in self._queue:
            self._queue.remove(prompt)
        prompt.wake()
        if self._queue:
            self._queue[0].wake()

    # Accepting

    async def accept(self, params: v2.PromptRequest, then: Callable[[Hook], None]) -> v2.PromptResponse:
        """Wait for earlier prompts, save this one, and pass its turn to `then`."""
        key = params.idempotency_key
        if key is not None and (first := next((p for p in self._queue if p.params.idempotency_key == key), None)):
            return await self._join(first, params)
        self._queue.append(prompt := _Prompt(params))
        try:
            if key is not None and (answer := await self._repeat(key, params)):
                self._leave(prompt)
            else:
                message, encoded = await self._insert(prompt)
                answer = v2.PromptResponse(message_id=message.message_id)
                then(partial(self._play, prompt, message, encoded))
        except BaseException as error:
            prompt.answer = error if isinstance(error, RpcError) else _cancelled()
            self._leave(prompt)
            raise
        prompt.answer = answer
        prompt.wake()
        return answer

    async def _join(self, first: _Prompt, params: v2.PromptRequest) -> v2.PromptResponse:
        """All the requests with one key share their outcome, so withdrawing any of them withdraws the prompt."""
        if first.params.prompt != params.prompt:
            raise _key_is_taken()
        try:
            while first.answer is None:
                await first.wait(self._backend)
        finally:
            if first.answer is None:
                first.cancel()
        if isinstance(first.answer, RpcError):
            raise RpcError(first.answer.code, first.answer.message, first.answer.data)
        return replace(first.answer)

    async def _repeat(self, key: str, params: v2.PromptRequest) -> v2.PromptResponse | None:
        """The answer to a prompt whose turn is over. v2 has no place for how it ended, so that goes in `_meta`."""
        if (earlier := await self._saver.journal.earlier(key)) is None:
            return None
        if not earlier.same_prompt(params.prompt):
            raise _key_is_taken()
        answer = v2.PromptResponse(message_id=earlier.message_id)
        if earlier.stop_reason:
            idle = codec.to_wire(idle_state(earlier.error or earlier.stop_reason))
            answer.meta = {"acpgen/ending": {name: idle[name] for name in ("stopReason", "error") if name in idle}}
        return answer

    async def _insert(self, prompt: _Prompt) -> tuple[v2.UserMessage, bytes]:
        while not prompt.cancelled and self._queue[0] is not prompt:
            await prompt.wait(self._backend)
        if self._updates.holds and not prompt.cancelled:
            await self._updates.released()
        if prompt.cancelled:
            raise _cancelled()
        message = v2.UserMessage(message_id=new_id(), content=prompt.params.prompt)
        try:
            entry = self._saver.journal.entry(message, prompt.params.idempotency_key)
        except LimitError as error:
            raise RpcError(Code.INVALID_PARAMS, f"The prompt is too large: {error}") from None
        record = self._record
        if record.title is None:
            record.title = as_title(prompt.text) or None
            prompt.names_session = record.title is not None
        record.meta.pop(LAST_ERROR, None)
        await self._saver.save(entry)
        return message, entry.body

    # Playing

    async def _play(self, prompt: _Prompt, message: v2.UserMessage, encoded: bytes) -> None:
        """Run the agent's function, and end the turn whatever that does."""
        updates, params = self._updates, prompt.params
        activity = prompt.activity = Activity(self._context, updates)
        if isinstance(request := handling.get(), IncomingRequest):
            activity.outer_block = request.scope
        turn: Turn[Any] = Turn(activity, params.prompt, prompt.text, params.meta)
        ending: Ending = "cancelled"
        self._saver.busy = True
        try:
            updates.tell(message, encoded)
            activity.begin()
            if prompt.names_session and self._record.user_title is None:
                updates.tell(v2.SessionInfoUpdate(title=self._record.title))
            if prompt.cancelled:
                activity.block.cancel()
            else:
                self._saver.keep_saving()
                with activity.block:
                    ending = _checked(await self._answer(turn))
        except Exception as error:
            if not (updates.connection.error and _only(ConnectionClosed, error)):
                ending = self._context.declared.report("the prompt function", error)
        finally:
            try:
                activity.end()
                ending = await self._save(prompt, message.message_id, activity, ending)
                self._report(
                    ending, turn.reply_extra | ({"usage": activity.usage} if activity.usage else {}), turn.reply_meta
                )
            finally:
                self._saver.busy = False
                self._leave(prompt)

    def _answer(self, turn: Turn[Any]) -> Reply:
        if (slash := _COMMAND.match(turn.text)) and (command := self._settings.command(slash[1])):
            # The path of a mentioned file begins with a slash too, and only typed text is a command.
            typed = next((block.text for block in turn.prompt if isinstance(block, v2.TextContent)), "")
            if command.function and typed.startswith("/"):
                return command.function(turn, turn.text[slash.end() :].rstrip())
        assert self._context.declared.prompt is not None
        return self._context.declared.prompt(turn)

    async def _save(self, prompt: _Prompt, message_id: str, activity: Activity, ending: Ending) -> Ending:
        """A turn is reported as finished only once it is saved. Return how it ended in the end."""
        declared, journal = self._context.declared, self._saver.journal

        def note(ending: Ending) -> Ending:
            ending = (self._saver.lost or "cancelled") if activity.cancelled else ending
            error = ending if isinstance(ending, RpcError) else None
            self._record.stop_reason = reason = ending if isinstance(ending, str) else "error"
            if error:
                self._record.meta[LAST_ERROR] = codec.to_wire(idle_state(error).error)
            if prompt.params.idempotency_key is not None:
                journal.end_turn(message_id, reason, error)
            return ending

        try:
            journal.keep_state(self._context.session.state, declared.state)
        except Exception as error:
            ending = declared.report("saving the session's state", error)
        ending = note(ending)
        try:
            await self._saver.save()
        except Exception as error:
            return note(declared.report("saving the session", error))
        return note(ending) if activity.cancelled and ending != "cancelled" else ending

    def _report(self, ending: Ending, extra: dict[str, Any], meta: dict[str, Any]) -> None:
        with suppress(ConnectionClosed):
            if isinstance(ending, str) and not (extra or meta):
                return self._updates.report(*_plain_idle(ending))
            idle = idle_state(ending)
            idle.meta = meta or None
            try:
                idle = with_extra(idle, extra)
                encoded = self._saver.journal.entry(idle).body
            except AcpError as error:  # The client must still learn that the turn is over.
                idle, encoded = idle_state(self._context.declared.report("the turn's ending", error)), None
            self._updates.report(idle, encoded)
        return None


@cache
def _plain_idle(stop_reason: str) -> tuple[v2.IdleStateUpdate, bytes]:
    idle = idle_state(stop_reason)
    return idle, codec.encode(idle)


def _checked(stop_reason: object) -> str:
    if stop_reason is not None and stop_reason not in _STOP_REASONS:
        raise UsageError(f"a prompt function returns None or one of {_STOP_REASONS}; it replies with turn.say")
    return str(stop_reason or "end_turn")


def _only(kind: type[Exception], error: BaseException) -> bool:
    return error.split(kind)[1] is None if isinstance(error, BaseExceptionGroup) else isinstance(error, kind)
