"""One conversation with an agent."""

import ntpath
import os
from collections import deque
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from acpgen import v1, v2
from acpgen._shared.v1_adapter.twins import recast
from acpgen.client.intake import Intake
from acpgen.client.lifting import Lifter
from acpgen.client.stream import Backlog, Stream
from acpgen.client.turns import Content, Prompt, Run, Turn
from acpgen.client.view import View
from acpgen.rpc.errors import CapabilityError, Code, ConnectionClosed, RemoteError, UsageError
from acpgen.rpc.jobs import Note, handling

if TYPE_CHECKING:
    from acpgen.client.agent import AgentConnection

StrPath = str | os.PathLike[str]
McpServer = v2.McpServer | v1.McpServerSse


class Setup(msgspec.Struct, frozen=True):
    """What a session is opened with, and each resume states again (SES-5)."""

    cwd: str
    additional_directories: Sequence[str] = ()
    mcp_servers: Sequence[McpServer] = ()
    system_prompt: v2.SystemPrompt | None = None
    meta: dict[str, Any] | None = None


def absolute(path: StrPath) -> str:
    """A path that is absolute on any system is left as it is: the agent may run on another (DEC-9)."""
    text = os.fspath(path)
    return text if text.startswith("/") or ntpath.isabs(text) else os.path.abspath(text)


class Session:
    """Made by `new_session` and `resume_session`. Its turns run one at a time, in the order they were asked for."""

    def __init__(self, agent: "AgentConnection", id: str, setup: Setup, parent: "Session | None" = None) -> None:
        self.agent = agent
        self.id = id
        self.parent = parent
        """For a subagent, the session that made it."""
        self.subagents: dict[str, Session] = {}
        self.view = View()
        """The conversation so far. A resume that replays history makes a new view."""
        self.interrupted: Prompt | None = None
        """The prompt whose turn was cut off by a lost connection, if the last one was. See `retry`."""
        self._setup = setup
        self._intake = Intake(self)
        self._lifter = Lifter()
        self._has_history = True
        self._resuming = False
        self._runs: deque[Run] = deque()
        self._run: Run | None = None
        self._changed = agent.stubs.connection.backend.bell()

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @property
    def cwd(self) -> str:
        if self.parent is None:
            return self._setup.cwd
        return self.parent.view.subagents[self.id].cwd or self.parent.cwd

    @property
    def folders(self) -> Sequence[str]:
        """The working directory and the additional ones that the user gave. An agent cannot widen these."""
        setup = self._root()._setup
        return [setup.cwd, *setup.additional_directories]

    # Turns

    async def prompt(self, content: Content, *, idempotency_key: str | None = None) -> Turn:
        """Send text or content blocks, and return the finished turn. Cancelling this call cancels the turn.

        Raises:
            RemoteError: The agent refused the prompt, or the turn failed.
            ConnectionClosed: The connection was lost. See `AgentConnection.reconnect`.
        """
        return await self._start(self._new_prompt(content, idempotency_key)).result()

    def stream(self, content: Content, *, idempotency_key: str | None = None) -> Stream:
        """Like `prompt`, but for `async for`: yields what the agent says and does, as v2 updates."""
        prompt = self._new_prompt(content, idempotency_key)
        return Stream(lambda: self._start(prompt, Backlog(self.agent.stubs.connection)))

    async def retry(self) -> Turn:
        """After a reconnect, finish the `interrupted` prompt without its being run twice (v2 only).

        If the agent has the prompt, this returns what came of it. If it never arrived, this runs it now.
        """
        if self.interrupted is None:
            raise UsageError("this session has no interrupted prompt")
        self._require_keys()
        return await self._start(self.interrupted).result()

    async def cancel(self) -> None:
        """Ask the agent to stop its work, and drop the prompts that wait. Each ends as `cancelled`."""
        if self.parent is not None:
            _require_cancel(self.parent.view.subagents.get(self.id), "this subagent")
        for run in self._runs:
            run.mark_cancelled()
        await self._send_cancel()

    async def wait(self) -> None:
        """Wait until every prompt has ended, as after a cancel."""
        while self._runs:
            await self._changed.wait()

    def _new_prompt(self, content: Content, key: str | None) -> Prompt:
        if key is not None:
            self._require_keys()
        return Prompt.of(content, key)

    def _require_keys(self) -> None:
        if self.agent.protocol == 1:
            raise CapabilityError(
                "ACP v1 has no idempotency keys, so the agent may run a repeated prompt twice; "
                "look at session.view, and call prompt() if it should be sent again"
            )
        if not self._has_history:
            raise UsageError("only history shows whether a repeated prompt has run: resume with replay=True")

    def _start(self, prompt: Prompt, backlog: Backlog | None = None) -> Run:
        # If this prompt is never sent, `retry` must not answer it with an older one's turn. But a task that is
        # reconnecting has yet to look at its own.
        if prompt is not self.interrupted and not self.agent._reconnecting.locked():
            self.interrupted = None
        self._require_open("prompt")
        if type(handling.get()) is Note and anyio.get_current_task().id == self.agent._listening_task:
            raise UsageError("on_update cannot wait for a turn, whose updates wait for it; start a task instead")
        return Run(self, prompt, backlog)

    def _require_open(self, what: str) -> None:
        if self.parent is not None:
            raise CapabilityError(f"cannot {what} a subagent's session: only cancelling is allowed")  # UPD-4
        if error := self.agent.stubs.connection.error:
            raise copy(error) from error.__cause__
        if self._resuming or self.agent._sessions.get(self.id) is not self:
            if self._resuming or self.agent._to_resume.get(self.id) is self:
                raise ConnectionClosed("the session has not been resumed on the new connection yet")
            raise UsageError(f"cannot {what} a session that is closed; resume() opens it again")

    async def _send_cancel(self) -> None:
        try:
            await self.agent.stubs.session_cancel(session_id=self.id)
        finally:
            for session in self._family():
                session._intake.stop_asking(self._run)

    def _family(self) -> list["Session"]:
        family = [self]
        for session in family:
            family += session.subagents.values()
        return family

    def _root(self) -> "Session":
        session = self
        while session.parent is not None:
            session = session.parent
        return session

    def _adopt(self, child_id: str) -> None:
        sessions = self.agent._sessions
        if child_id not in sessions:  # UPD-4. An id that is taken is not this session's to announce.
            child = sessions[child_id] = self.subagents[child_id] = Session(self.agent, child_id, self._setup, self)
            child.view.apply(v2.UnknownStateUpdate())

    # Settings, and single items of work

    async def set_option(self, config_id: str, value: str | bool) -> None:
        """Set one of `view.config_options`."""
        self._require_open("configure")
        options = {option.config_id: option for option in self.view.config_options}
        if (option := options.get(config_id)) is None:
            raise CapabilityError(f"the session has no config option {config_id!r}; it has {_listed(options)}")
        if isinstance(option, v2.SessionConfigSelect):
            groups = (getattr(each, "options", [each]) for each in option.options)
            values: list[str | bool] = [choice.value for group in groups for choice in group]
        else:
            values = [True, False] if isinstance(option, v2.SessionConfigBoolean) else []
        if value not in values:
            raise UsageError(f"config option {config_id!r} cannot be {value!r}; it takes {_listed(values)}")
        await self._intake.take(await self.agent._call(self.agent._dialect.set_option(self, option, value)))

    async def set_mode(self, mode: str) -> None:
        if self.view.mode is None:
            raise CapabilityError("the session has no modes")
        await self.set_option(self.view.mode.config_id, mode)

    async def set_title(self, title: str) -> None:
        if self.parent is not None:
            raise CapabilityError("cannot rename a subagent's session")  # UPD-4
        result = await self.agent._call(self.agent.stubs.session_set_title(session_id=self.id, title=title))
        self.view.apply(recast(result, v2.SetSessionTitleResponse))

    async def cancel_tool_call(self, tool_call_id: str) -> None:
        """Ask the agent to stop one tool call that says it can be stopped. An update confirms it (TURN-13)."""
        call = self.view.tool_calls.get(tool_call_id)
        _require_cancel(None if call is None or call.finished else call, f"tool call {tool_call_id!r}")
        assert isinstance(self.agent.stubs, v2.AgentCaller)
        await self.agent.stubs.tool_call_cancel(session_id=self.id, tool_call_id=tool_call_id)

    async def cancel_terminal(self, terminal_id: str) -> None:
        """Like `cancel_tool_call`, for one of `view.terminals`."""
        terminal = self.view.terminals.get(terminal_id)
        _require_cancel(None if terminal is None or terminal.exit_status else terminal, f"terminal {terminal_id!r}")
        assert isinstance(self.agent.stubs, v2.AgentCaller)
        await self.agent.stubs.terminal_cancel(session_id=self.id, terminal_id=terminal_id)

    # Life

    async def resume(self, *, replay: bool = True) -> None:
        """Open the session again on the present connection. With `replay`, the view is rebuilt from its history."""
        await self._resume(self._setup, replay)

    async def _resume(self, setup: Setup, replay: bool) -> None:
        agent = self.agent
        if self.parent is not None:
            raise CapabilityError("cannot resume a subagent's session: resume its parent")  # UPD-4
        if self._runs or self._resuming or agent._sessions.get(self.id, self) is not self:
            raise UsageError(f"session {self.id!r} is in use on this connection")
        before = self._setup, self.view, self._lifter, self.subagents, {each.id: each for each in self._family()}
        was_open = self.id in agent._sessions
        agent._forget(self)
        if replays := agent._dialect.replays(replay):  # SES-4
            self.view, self._lifter, self.subagents = View(), Lifter(), {}
        agent._sessions.update((each.id, each) for each in self._family())  # SES-1
        self._setup, self._resuming = setup, True
        try:
            await agent._call(agent._dialect.resume(self, replays))
        except BaseException:
            agent._forget(self)
            self._setup, self.view, self._lifter, self.subagents, family = before
            if was_open:
                agent._sessions.update(family)
            raise
        finally:
            self._resuming = False
        self._has_history = replays
        agent._to_resume[self.id] = self

    async def close(self) -> None:
        """End its work and let it go. The agent is told if it can close sessions, and keeps the history."""
        if self.parent is not None:
            raise CapabilityError("cannot close a subagent's session: close its parent")  # UPD-4
        agent = self.agent
        if agent._to_resume.get(self.id) is self:
            del agent._to_resume[self.id]
        if agent._sessions.get(self.id) is not self:
            return
        try:
            with suppress(ConnectionClosed):
                if self._runs:
                    await self.cancel()
                    await self.wait()
                if agent._dialect.can_close:
                    await missing_is_fine(agent.stubs.session_close(session_id=self.id))
        finally:
            agent._forget(self)
            await agent._release_terminals(self._family())


async def missing_is_fine(call: Awaitable[object]) -> None:
    """SES-6."""
    try:
        await call
    except RemoteError as error:
        if error.code != Code.NOT_FOUND:
            raise


def _require_cancel(item: Any, what: str) -> None:
    if item is None or item.capabilities is None or item.capabilities.cancel is None:
        raise CapabilityError(f"the agent does not offer to cancel {what} now")


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(repr, values)) or "none"
