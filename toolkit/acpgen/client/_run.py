"""One attempt at a prompt, and how it tells which of the session's work was its turn."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from acpgen import v2
from acpgen._shared.additions import with_extra
from acpgen._shared.agent_link import AgentLink
from acpgen._shared.records import Message, Subagent
from acpgen._shared.view import Changes, View
from acpgen.client._backlog import Backlog
from acpgen.client._turn import Prompt, Turn, finished_turn
from acpgen.rpc import codec
from acpgen.rpc.errors import Code, ConnectionClosed, DecodeError, ProtocolError, RemoteError, UsageError

CANCELLED = v2.IdleStateUpdate(stop_reason="cancelled")


class Work(NamedTuple):
    """A stretch of the session's work that has ended."""

    ending: v2.IdleStateUpdate
    changes: Changes
    turn: Turn


class Keyed(NamedTuple):
    """A prompt with an idempotency key of the user's, and how this client saw its turn end."""

    content: object
    ending: v2.IdleStateUpdate


class Run:
    """v2 ties no work to a prompt. It says only that the session became busy, and then idle."""

    def __init__(self, prompt: Prompt, link: AgentLink, backlog: Backlog | None) -> None:
        self.prompt, self.link, self.backlog = prompt, link, backlog
        self.changed = link.connection.backend.condition()
        """Notified when the prompt is first in its queue, when work ends, and when the run is done."""
        self.block = link.connection.cancellable()
        self.changes: Changes = {}
        self.subagent_changes: dict[str, Changes] = {}
        self.sent = self.cancelled = self.abandoned = self.done = False
        self.error: BaseException | None = None
        self._ended: list[Work] = []
        self._turn: Turn | None = None

    def outcome(self) -> Turn:
        if self.error is not None or self._turn is None:
            raise self.error or ConnectionClosed("the connection is closed")
        return self._turn

    def take(self, work: Work) -> None:
        """Make some work the outcome. In v1 a failure is an error reply, so it is an exception in both versions."""
        if work.ending.stop_reason == "error":
            error = work.ending.error or v2.Error(code=Code.INTERNAL_ERROR, message="The turn failed")
            raise RemoteError(error.code, error.message, error.data)
        self._turn = work.turn

    def work_so_far(self, ending: v2.IdleStateUpdate) -> Work:
        return Work(ending, self.changes, finished_turn(ending, self.changes, self.subagent_changes))

    def ends_work(self, state: v2.IdleStateUpdate, was_busy: bool) -> bool:
        """An idle state that follows no work may be a repeat, with an old stop reason."""
        if was_busy or (self.cancelled and state.stop_reason == "cancelled"):
            return True
        return bool(state.stop_reason) and any(type(each) is Message and each.role == "agent" for each in self.changes)

    def end_work(self, state: v2.IdleStateUpdate) -> None:
        self._ended.append(self.work_so_far(state))
        self.changes, self.subagent_changes = {}, {}
        self.changed.notify_all()

    async def exchange(self, session_id: str, views: Mapping[str, View], keyed: Mapping[str, Keyed]) -> Work:
        """Send the prompt, unless the agent has acknowledged it already, and wait for its turn to end.

        Args:
            views: The session's view and those of its subagents, by id.
        """
        prompt, view = self.prompt, views[session_id]
        was_busy, known, acknowledged, meta = view.busy, len(view.messages), prompt.message_id is not None, None
        if not acknowledged:
            key = prompt.idempotency_key if self.link.version > 1 else None
            request = v2.PromptRequest(
                session_id=session_id, prompt=prompt.content, idempotency_key=key, meta=prompt.meta
            )
            result = await self.link.call(v2.methods.SESSION_PROMPT, with_extra(request, prompt.extra))
            prompt.message_id, meta = result.message_id, result.meta
        echo = view.find("user_message", prompt.message_id)
        if prompt.repeatable and echo is not None and echo not in view.messages[known:]:
            return await self._earlier_turn(echo, view, views, _reported(meta), keyed.get(prompt.idempotency_key))
        if echo is None and meta and (ending := _reported(meta)):
            return self.work_so_far(ending)  # The turn has run, and this view does not reach back to it.
        if acknowledged:
            raise ProtocolError("the agent took the interrupted prompt but has lost it; it was not sent again")
        # The response and the work that it started can come in either order.
        for work in self._ended:
            if echo in work.changes:
                return work
        if echo is None and self._ended and not was_busy and not view.busy:
            return self._ended[-1]
        self._ended.clear()
        while not self._ended:
            await self.changed.wait()
        return self._ended[0]

    def has_its_turn(self) -> bool:
        """Whether the work that has just ended is certain to be the prompt's."""
        return self.prompt.message_id is not None and bool(self._ended)

    async def _earlier_turn(
        self,
        echo: Message,
        view: View,
        views: Mapping[str, View],
        ending: v2.IdleStateUpdate | None,
        first: Keyed | None,
    ) -> Work:
        """The turn of a prompt that the agent already had, from the history, once it has ended."""
        if first is not None and first.content != self.prompt.content:
            raise UsageError("this idempotency key was used for another prompt, so the agent did not run this one")
        ending = first.ending if first is not None else ending
        while True:
            changes: Changes = {}
            for record in view.timeline[view.timeline.index(echo) + 1 :]:
                if type(record) is Message and record.role == "user":
                    ending = ending or v2.IdleStateUpdate()
                    break
                changes[record] = 0
            if ending is None and isinstance(view.state, v2.IdleStateUpdate):
                ending = view.state
            if ending is not None:
                return Work(ending, changes, finished_turn(ending, changes, _all_of_subagents(changes, views)))
            await self.changed.wait()


def _all_of_subagents(changes: Changes, views: Mapping[str, View]) -> dict[str, Changes]:
    """All that was done by the subagents that some work started."""
    found: dict[str, Changes] = {}
    records = [*changes]
    for record in records:
        if type(record) is Subagent and record.session_id in views and record.session_id not in found:
            found[record.session_id] = dict.fromkeys(views[record.session_id].timeline, 0)
            records += found[record.session_id]
    return found


def _reported(meta: Mapping[str, Any] | None) -> v2.IdleStateUpdate | None:
    """An agent on `acpgen.agent` answers a repeated prompt with how its turn ended. A replay does not show that."""
    if not isinstance(ending := (meta or {}).get("acpgen/ending"), dict):
        return None
    try:
        return codec.from_wire({**ending, "sessionUpdate": "state_update", "state": "idle"}, v2.IdleStateUpdate)
    except DecodeError:
        return None
