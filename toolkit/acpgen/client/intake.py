"""What the agent sends for one session, passed on to its view, its stream and the user's callbacks."""

from collections.abc import Awaitable
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

import anyio

from acpgen import v2
from acpgen.client.permissions import Permission, decide
from acpgen.client.records import FOLD_AT
from acpgen.client.stream import ROOM, Backlog
from acpgen.client.turns import Run
from acpgen.rpc.errors import LimitError
from acpgen.rpc.jobs import Note, handling
from acpgen.rpc.log import log_failure
from acpgen.v2 import TextContent
from acpgen.v2.state import EFFECTS

if TYPE_CHECKING:
    from acpgen.client.session import Session

# Versions differ in how they echo the prompt and report work, so a stream leaves both out.
_NOT_STREAMED = frozenset(
    kind for kind, effects in EFFECTS.items() if any(effect.target in ("state", "user_message") for effect in effects)
)
_NOTABLE = _NOT_STREAMED | {v2.AgentMessage, v2.AgentThought, v2.SubagentUpdate}


class Intake:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._listener = session.agent._settings.on_update
        self._asking: dict[anyio.CancelScope, tuple[Run | None, Permission]] = {}
        self.backlog: Backlog | None = None
        """While a turn is streamed, where its updates go."""

    def receive(self, update: v2.SessionUpdate) -> Awaitable[None] | None:
        """Take in an update. Every chunk comes this way, so there is something to await only when it is needed."""
        view = self._session.view
        chunk: Any = update
        if (
            type(chunk) is view._open_type
            and chunk.message_id == view._open_id
            and type(block := chunk.content) is TextContent
            and block.annotations is None
            and block.meta is None
        ):
            pending = view._open._pending
            pending.append(block.text)
            if len(pending) >= FOLD_AT:
                view._open._fold()
        elif type(update) in _NOTABLE:
            return self._receive_notable(update)
        else:
            view.apply(update)
        if (backlog := self.backlog) is not None:
            items = backlog.items
            if not items:
                backlog.arrived.ring()
            items.append(update)
            if len(items) >= ROOM:
                return self._hold(update, backlog)
        return None if self._listener is None else self._tell(update)

    async def take(self, update: v2.SessionUpdate) -> None:
        if (waiting := self.receive(update)) is not None:
            await waiting

    async def _receive_notable(self, update: v2.SessionUpdate) -> None:
        view = self._session.view
        for part in view._as_chunks(update) if isinstance(update, v2.AgentMessage | v2.AgentThought) else [update]:
            if type(part) not in _NOTABLE:
                await self.take(part)
                continue
            was_busy = view.busy
            view.apply(part)
            view._open_type = None  # The user's chunks must not take the short cut, which streams them.
            if isinstance(part, v2.SubagentUpdate):
                self._session._adopt(part.session_id)
            if type(part) not in _NOT_STREAMED and (backlog := self.backlog) is not None:
                backlog.items.append(part)
                backlog.arrived.ring()
                await self._hold(part, backlog)
            elif (waiting := self._tell(part)) is not None:
                await waiting
            if isinstance(part, v2.IdleStateUpdate) and (run := self._session._run) is not None:
                run.went_idle(part, was_busy)
                await self._session.agent.stubs.connection.backend.pause()

    async def _hold(self, update: v2.SessionUpdate, backlog: Backlog) -> None:
        if (waiting := self._tell(update)) is not None:
            await waiting
        if len(backlog.items) >= ROOM:
            try:
                await backlog.make_room()
            except LimitError as error:
                self.backlog = None
                self.fail("a stream", error)

    def _tell(self, update: v2.SessionUpdate) -> Awaitable[None] | None:
        if self._listener is not None:
            try:
                if (result := self._listener(self._session, update)) is not None and isawaitable(result):
                    return self._await_listener(result)
            except Exception as error:
                self.fail("on_update", error)
        return None

    async def _await_listener(self, result: Awaitable[object]) -> None:
        if self._session.agent._listening_task is None and type(handling.get()) is Note:
            self._session.agent._listening_task = anyio.get_current_task().id
        try:
            await result
        except Exception as error:
            self.fail("on_update", error)

    def fail(self, what: str, error: Exception) -> None:
        """A fault in the user's callback comes out of the turn that it happened in."""
        if (run := self._session._root()._run) is not None:
            run.abandon(error)
        else:
            log_failure(what, error)

    async def decide(self, request: v2.RequestPermissionRequest) -> v2.PermissionOption | None:
        session = self._session
        session.view.apply(request)
        subject = getattr(request.subject, "tool_call", request.subject)
        permission = Permission(session, request, session.view.tool_calls.get(getattr(subject, "tool_call_id", "")))
        run, dialect = session._root()._run, session.agent._dialect
        if run is not None and run.cancelled and dialect.answers_on_cancel(permission, run is session._run):
            return None
        with anyio.CancelScope() as scope:
            self._asking[scope] = run, permission
            try:
                return await decide(session.agent._settings.permissions, permission)
            except Exception as error:
                self.fail("the permission policy", error)
            finally:
                del self._asking[scope]
        return None

    def stop_asking(self, cancelled: Run | None) -> None:
        """Withdraw the permission requests that a cancel answers."""
        for scope, (run, permission) in self._asking.items():
            if self._session.agent._dialect.answers_on_cancel(permission, run is not None and run is cancelled):
                scope.cancel()
