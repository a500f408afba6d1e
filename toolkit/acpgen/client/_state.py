"""All that the client keeps for one session: its view, its queue of prompts, and its open permission requests."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import partial
from inspect import isawaitable
from typing import Any

import anyio

from acpgen import v2
from acpgen._shared.agent_link import AgentLink
from acpgen._shared.records import ToolCall
from acpgen._shared.view import View
from acpgen.client._backlog import Backlog
from acpgen.client._calls import explained
from acpgen.client._run import CANCELLED, Keyed, Run, Work
from acpgen.client._settings import Settings
from acpgen.client._tools.session_tools import ClientTool, SessionTools
from acpgen.client._turn import Prompt, Turn
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import Code, ConnectionClosed, LimitError, RemoteError, UsageError, UserCodeError
from acpgen.rpc.incoming import IncomingNotification, handling
from acpgen.rpc.log import log_failure
from acpgen.v2.state import EFFECTS

# Versions differ in how they echo the prompt and report work, so a stream leaves both out.
_NOT_STREAMED = frozenset(
    kind for kind, effects in EFFECTS.items() if any(effect.target in ("state", "user_message") for effect in effects)
)
_SPECIAL = {
    getattr(kind, "session_update", None)
    for kind in (*_NOT_STREAMED, v2.AgentMessage, v2.AgentThought, v2.SubagentUpdate)
}
"""The kinds of update that take more than a change to the view. They go by name, so that subclasses count too."""

_reader: ContextVar[tuple[AgentLink, int] | None] = ContextVar("acpgen_reader", default=None)
"""The task that handles a connection's updates, once it has awaited `on_update`."""


class SessionState:
    """The state behind one `Session`.

    Args:
        setup: What the session was opened with. Each resume must state all of it again.
        on_subagent: Called with this session and the id of a child that it has announced.
    """

    public: Any
    """The `Session` that the user holds."""
    tools: SessionTools | None = None
    """The tools in this client that the session was last opened with."""

    def __init__(
        self,
        id: str,
        setup: v2.NewSessionRequest,
        link: AgentLink,
        settings: Settings,
        on_subagent: Callable[["SessionState", str], None],
        parent: "SessionState | None" = None,
    ) -> None:
        self.id, self.setup, self.link, self.parent = id, setup, link, parent
        self.root: SessionState = self if parent is None else parent.root
        self.children: dict[str, SessionState] = {}
        self.view = View()
        self.opened: v2.NewSessionResponse | v2.ResumeSessionResponse | None = None
        self.interrupted: Prompt | None = None
        self.has_history = True
        self._settings, self._listener, self._on_subagent = settings, settings.on_update, on_subagent
        self._queue: list[Run] = []
        self.running: Run | None = None
        """The run whose prompt has been sent."""
        self._backlog: Backlog | None = None
        """While a turn is streamed, where its updates go."""
        self._keyed: dict[str, Keyed] = {}
        self._asking: set[Cancellable] = set()
        """The permission requests that belong to the running turn."""

    @property
    def given_tools(self) -> Sequence[ClientTool]:
        return self.tools.given if self.tools else ()

    def family(self) -> list["SessionState"]:
        """This session and its subagents, at any depth."""
        family = [self]
        for state in family:
            family += state.children.values()
        return family

    def add_child(self, child: "SessionState") -> None:
        self.children[child.id] = child
        child.view.apply(v2.UnknownStateUpdate())
        if (run := self.root.running) is not None:
            child.view.track(run.subagent_changes.setdefault(child.id, {}))

    # Updates

    def receive(self, update: v2.SessionUpdate) -> Awaitable[None] | None:
        """Take in an update. Every chunk comes this way, so there is something to await only when it is needed."""
        if not self.view.extend(update):
            if update.session_update in _SPECIAL:
                return self._receive_special(update)
            self.view.apply(update)
        if (backlog := self._backlog) is not None and backlog.put(update):
            return self._wait_for_reader(update, backlog)
        return None if self._listener is None else self._tell(update)

    async def take(self, update: v2.SessionUpdate) -> None:
        if (waiting := self.receive(update)) is not None:
            await waiting

    def _receive_special(self, update: v2.SessionUpdate) -> Awaitable[None] | None:
        view, run = self.view, self.running
        if isinstance(update, v2.AgentMessage | v2.AgentThought):
            parts = view.as_chunks(update) if self._listener or self._backlog else ()
            view.apply(update)
            return self._pass_on(*parts) if parts else None
        if isinstance(update, v2.IdleStateUpdate) and run is not None and run.ends_work(update, view.busy):
            if self._listener is None and not run.cancelled and update.stop_reason != "cancelled":
                view.apply(update)
                self._end_work(run, update)
                return None
            return self._end_work_slowly(run, update)
        view.apply(update)
        if isinstance(update, v2.SubagentUpdate):
            self._on_subagent(self, update.session_id)
            return self._pass_on(update)
        return self._tell(update)

    def _end_work(self, run: Run, ending: v2.IdleStateUpdate) -> None:
        run.end_work(ending)
        self._track(run)
        if run.has_its_turn():
            self._backlog = None

    async def _end_work_slowly(self, run: Run, ending: v2.IdleStateUpdate) -> None:
        """End the tool calls that a cancel cut off, and let `on_update` hear of the end before the turn returns."""
        background = ending.background if ending.background is not None else self._background()
        if run.cancelled or ending.stop_reason == "cancelled":
            for call in [each for each in run.changes if isinstance(each, ToolCall) and not each.finished]:
                if not _in_background(background, call, None):
                    await self.take(v2.ToolCallUpdate(tool_call_id=call.tool_call_id, status="cancelled"))
        self.view.apply(ending)
        if (waiting := self._tell(ending)) is not None:
            await waiting
        if run is self.running:
            self._end_work(run, ending)

    async def _pass_on(self, *updates: v2.SessionUpdate) -> None:
        """Give updates that the view has taken in to the stream and to `on_update`."""
        for update in updates:
            if (backlog := self._backlog) is not None and backlog.put(update):
                await self._wait_for_reader(update, backlog)
            elif (waiting := self._tell(update)) is not None:
                await waiting

    async def _wait_for_reader(self, update: v2.SessionUpdate, backlog: Backlog) -> None:
        if (waiting := self._tell(update)) is not None:
            await waiting
        try:
            await backlog.make_room()
        except LimitError as error:
            self._backlog = None
            self.fail("a stream", error)

    def _tell(self, update: v2.SessionUpdate) -> Awaitable[None] | None:
        if self._listener is not None:
            try:
                if (result := self._listener(self.public, update)) is not None and isawaitable(result):
                    return self._await_listener(result)
            except (Exception, SystemExit) as error:
                self.fail("on_update", error)
            except asyncio.CancelledError as error:
                self._fail_by_stray_cancel(error)
        return None

    async def _await_listener(self, result: Awaitable[object]) -> None:
        if type(handling.get()) is IncomingNotification and (_reader.get() or [None])[0] is not self.link:
            _reader.set((self.link, anyio.get_current_task().id))
        try:
            await result
        except (Exception, SystemExit) as error:
            self.fail("on_update", error)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            self._fail_by_stray_cancel(error)

    def _fail_by_stray_cancel(self, error: BaseException) -> None:
        failure = UserCodeError("on_update raised CancelledError")
        failure.__cause__ = error
        self.fail("on_update", failure)

    def fail(self, what: str, error: BaseException) -> None:
        """A fault in the user's callback comes out of the turn that it happened in."""
        if (run := self.root.running) is not None:
            self.root.abandon(run, error)
        else:
            log_failure(what, error)

    # Permission requests

    def begin_asking(self, block: Cancellable, call: ToolCall | None, terminal_id: str | None) -> bool:
        """Note a request, so that a cancel of its turn dismisses it. False if that turn is cancelled already.

        An agent withdraws its own requests at a cancel, but one written for an earlier draft of v2 waits for answers.
        Requests of subagents and of background work are not the turn's, and stay open.
        """
        if (run := self.running) is None or _in_background(self._background(), call, terminal_id):
            return True
        if not run.cancelled:
            self._asking.add(block)
        return not run.cancelled

    def _background(self) -> Any:
        return getattr(self.view.state, "background", None)

    def end_asking(self, block: Cancellable) -> None:
        self._asking.discard(block)

    # Turns

    @property
    def has_prompts(self) -> bool:
        return bool(self._queue)

    def start(self, prompt: Prompt, *, streamed: bool = False) -> Run:
        """Queue a prompt. It gets a task of its own, so that its turn is seen to the end even if the caller leaves."""
        if (reader := _reader.get()) is not None and reader == (self.link, anyio.get_current_task().id):
            raise UsageError("on_update cannot wait for a turn, whose updates wait for it; start a task instead")
        connection = self.link.connection
        self._queue.append(run := Run(prompt, self.link, Backlog(connection) if streamed else None))
        connection.backend.detach(partial(self._drive, run))
        return run

    async def result(self, run: Run) -> Turn:
        try:
            while not run.done:
                await run.changed.wait()
        except BaseException:
            self.abandon(run)
            raise
        return run.outcome()

    async def wait(self) -> None:
        while self._queue:
            await self._queue[-1].changed.wait()

    async def cancel(self) -> None:
        for run in self._queue:
            self._mark_cancelled(run)
        await self._send_cancel()

    def abandon(self, run: Run, error: BaseException | None = None) -> None:
        """Cancel a run without waiting. It will raise `error`, if one is given."""
        run.error = run.error or error
        if not run.done and not run.cancelled and not run.link.connection.error:
            run.abandoned = True
            self._mark_cancelled(run)
            if run.sent:
                run.link.connection.start_soon(self._cancel_unless_done, run)

    def leave_stream(self, run: Run) -> None:
        assert run.backlog is not None
        run.backlog.items.clear()
        if not run.done:
            if self._backlog is run.backlog:
                self._backlog = None
            run.backlog.end()
            self.abandon(run)

    def lose_connection(self) -> None:
        if self.view.busy:
            self.view.apply(v2.UnknownStateUpdate())
        for run in self._queue:
            run.block.cancel()

    def _mark_cancelled(self, run: Run) -> None:
        if not run.cancelled:
            run.cancelled = True
            if run.sent:
                run.block.cancel_after(self._settings.cancel_timeout)
            run.changed.notify_all()

    async def _cancel_unless_done(self, run: Run) -> None:
        if not run.done:  # Once this turn has ended, a cancel would hit the next.
            with suppress(ConnectionClosed):
                await self._send_cancel()

    async def _send_cancel(self) -> None:
        asking = [*self._asking]
        try:
            await self.link.notify(v2.methods.SESSION_CANCEL, v2.CancelSessionNotification(session_id=self.id))
        finally:
            for block in asking:
                block.cancel()

    def _track(self, run: Run | None) -> None:
        self.view.track(run.changes if run else None)
        if self.children:
            for child in self.family()[1:]:
                child.view.track(run.subagent_changes.setdefault(child.id, {}) if run else None)

    async def _drive(self, run: Run) -> None:
        handling.set(None)  # The task has the caller's context, for its trace, but is no part of a handler.
        try:
            work = None
            with run.block:
                work = await self._take_turn(run)
            work = work or self._cut_short(run)
            if run.sent and run.prompt.repeatable and run.prompt.message_id is not None:
                self._keyed.setdefault(run.prompt.idempotency_key, Keyed(run.prompt.content, work.ending))
            run.take(work)
        except Exception as error:
            run.error = run.error or explained(error, run.link)
            if isinstance(error, ConnectionClosed) and run.sent and not run.abandoned:
                self.interrupted, run.prompt.repeatable = run.prompt, True
        finally:
            if run.sent:
                self._track(None)
                self.running = self._backlog = None
                self._asking.clear()
            run.done = True
            self._queue.remove(run)
            if self._queue:
                self._queue[0].changed.notify_all()
            run.changed.notify_all()
            if run.backlog is not None:
                run.backlog.end()

    async def _take_turn(self, run: Run) -> Work:
        if run.prompt.attachments:
            from acpgen.client._attachments import attach

            await attach(run.prompt, run.link.handshake, remote=self._settings.remote)
        while self._queue[0] is not run and not run.cancelled:
            await run.changed.wait()
        if run.cancelled:
            return run.work_so_far(CANCELLED)
        if error := run.link.connection.error:
            raise copy(error)
        run.sent, self.running, self._backlog, self.interrupted = True, run, run.backlog, None
        self._track(run)
        try:
            return await run.exchange(self.id, {each.id: each.view for each in self.family()}, self._keyed)
        except RemoteError as refusal:
            if refusal.code == Code.CANCELLED:
                return run.work_so_far(CANCELLED)
            raise

    def _cut_short(self, run: Run) -> Work:
        if error := run.link.connection.error:
            raise copy(error)
        if run.prompt.message_id is not None and not self.view.busy:
            return run.work_so_far(CANCELLED)  # No work had started, so the agent owes no idle state.
        if run.link.version == 1:  # The request was the turn, so nothing will now say when it ends.
            self.view.apply(v2.UnknownStateUpdate())
        timeout = self._settings.cancel_timeout
        raise LimitError(f"the agent did not end the cancelled turn within cancel_timeout ({timeout})")


def _in_background(background: Any, call: ToolCall | None, terminal_id: str | None) -> bool:
    """Whether a state's list of background work names a tool call, one of its terminals, or another terminal."""
    if not background:
        return False
    terminal_ids = {terminal_id}
    if call is not None:
        terminal_ids |= {item.terminal_id for item in call.content if isinstance(item, v2.Terminal)}
    return any(
        (isinstance(item, v2.BackgroundTerminal) and item.terminal_id in terminal_ids)
        or (isinstance(item, v2.BackgroundToolCall) and call is not None and item.tool_call_id == call.tool_call_id)
        for item in background
    )
