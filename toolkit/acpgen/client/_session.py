"""One conversation with an agent."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from acpgen import v2
from acpgen._shared.additions import Extra
from acpgen._shared.paths import StrPath, absolute
from acpgen._shared.view import View
from acpgen.client._calls import call, optional_method
from acpgen.client._connection import AgentBase
from acpgen.client._run import Run
from acpgen.client._sessions import Sessions, require_root
from acpgen.client._state import SessionState
from acpgen.client._stream import Stream
from acpgen.client._turn import Content, Prompt, Turn, new_prompt
from acpgen.rpc.errors import CapabilityError, UsageError


class Session:
    """Made by `new_session` and `resume_session`. Its turns run one at a time, in the order they were asked for."""

    def __init__(self, agent: AgentBase, sessions: Sessions, state: SessionState) -> None:
        self.agent, self.id = agent, state.id
        self._sessions, self._state = sessions, state

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @property
    def view(self) -> View:
        """The conversation so far. A resume that replays history makes a new view."""
        return self._state.view

    @property
    def parent(self) -> "Session | None":
        """For a subagent, the session that made it."""
        return None if self._state.parent is None else self._state.parent.public

    @property
    def subagents(self) -> dict[str, "Session"]:
        return {id: child.public for id, child in self._state.children.copy().items()}

    @property
    def interrupted(self) -> Prompt | None:
        """The prompt whose turn was cut off by a lost connection, if the last one was. See `retry`."""
        return self._state.interrupted

    @property
    def meta(self) -> dict[str, Any] | None:
        """The `_meta` that the agent opened the session with."""
        return None if self.opened is None else self.opened.meta

    @property
    def opened(self) -> v2.NewSessionResponse | v2.ResumeSessionResponse | None:
        """The agent's answer to the request that last opened the session. None for a subagent."""
        return self._state.opened

    @property
    def cwd(self) -> str:
        if (parent := self.parent) is None:
            return self._state.setup.cwd
        return getattr(parent.view.subagents.get(self.id), "cwd", None) or parent.cwd

    @property
    def folders(self) -> Sequence[str]:
        """The working directory and the additional ones that the user gave. An agent cannot widen these."""
        setup = self._state.root.setup
        return [setup.cwd, *setup.additional_directories]

    # Turns

    async def prompt(
        self,
        content: Content,
        *,
        idempotency_key: str | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> Turn:
        """Send text, files (as `Path`) or content blocks, and return the finished turn.

        Cancelling this call cancels the turn.

        Raises:
            RemoteError: The agent refused the prompt, or the turn failed.
            ConnectionClosed: The connection was lost. See `AgentConnection.reconnect`.
        """
        return await self._state.result(self._start(self._new_prompt(content, idempotency_key, meta, extra)))

    def stream(
        self,
        content: Content,
        *,
        idempotency_key: str | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> Stream:
        """Like `prompt`, but for `async for`: yields what the agent says and does, as v2 updates."""
        prompt = self._new_prompt(content, idempotency_key, meta, extra)
        return Stream(self._state, partial(self._start, prompt, streamed=True))

    async def retry(self) -> Turn:
        """After a reconnect, finish the `interrupted` prompt without its being run twice (v2 only).

        If the agent has the prompt, this returns what came of it. If it never arrived, this runs it now.
        """
        if self.interrupted is None:
            raise UsageError("this session has no interrupted prompt")
        self._require_keys()
        return await self._state.result(self._start(self.interrupted))

    async def cancel(self) -> None:
        """Ask the agent to stop its work, and drop the prompts that wait. Each ends as `cancelled`."""
        if self.parent is not None:
            _require_cancel(self.parent.view.subagents.get(self.id), "this subagent")
        await self._state.cancel()

    async def wait(self) -> None:
        """Wait until every prompt has ended, as after a cancel."""
        await self._state.wait()

    def _new_prompt(self, content: Content, key: str | None, meta: dict[str, Any] | None, extra: Extra) -> Prompt:
        if key is not None:
            self._require_keys()
        return new_prompt(content, key, meta, extra)

    def _require_keys(self) -> None:
        if self.agent.protocol == 1:
            raise CapabilityError(
                "ACP v1 has no idempotency keys, so the agent may run a repeated prompt twice; "
                "look at session.view, and call prompt() if it should be sent again"
            )
        if not self._state.has_history:
            raise UsageError("only history shows whether a repeated prompt has run: resume with replay=True")

    def _start(self, prompt: Prompt, *, streamed: bool = False) -> Run:
        state = self._state
        # If this prompt is never sent, `retry` must not answer it with an older one's turn. But a task that is
        # reconnecting has yet to look at its own.
        if prompt is not state.interrupted and not self._sessions.reconnecting:
            state.interrupted = None
        self._sessions.require_open(state, "prompt")
        return state.start(prompt, streamed=streamed)

    # Settings, and single items of work

    async def set_option(self, config_id: str, value: str | bool) -> None:
        """Set one of `view.config_options`."""
        self._sessions.require_open(self._state, "configure")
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
        request: v2.SetSessionConfigOptionRequest
        if isinstance(value, str):
            request = v2.IdSetSessionConfigOptionRequest(session_id=self.id, config_id=config_id, value=value)
        else:
            request = v2.BooleanSetSessionConfigOptionRequest(
                session_id=self.id, config_id=config_id, value=bool(value)
            )
        result = await call(self._state.link, v2.methods.SESSION_SET_CONFIG_OPTION, request)
        # Some agents accept the change without listing their options again.
        changed = replace(option, current_value=value)  # type: ignore[type-var]
        listed = result.config_options or [*(options | {config_id: changed}).values()]
        await self._state.take(v2.ConfigOptionUpdate(config_options=listed))

    async def set_mode(self, mode: str) -> None:
        await self._choose(self.view.mode, "modes", mode)

    async def set_model(self, model: str) -> None:
        await self._choose(self.view.model, "choice of models", model)

    async def _choose(self, option: v2.SessionConfigSelect | None, what: str, value: str) -> None:
        if option is None:
            raise CapabilityError(f"the session has no {what}")
        await self.set_option(option.config_id, value)

    async def set_title(self, title: str) -> None:
        require_root(self._state, "rename")
        method = optional_method("session/set_title")
        result: Any = await call(self._state.link, method, method.params(session_id=self.id, title=title))
        self.view.apply(replace(result, title=result.title or title))

    async def cancel_tool_call(self, tool_call_id: str) -> None:
        """Ask the agent to stop one tool call that says it can be stopped. An update confirms it."""
        found = self.view.tool_calls.get(tool_call_id)
        _require_cancel(None if found is None or found.finished else found, f"tool call {tool_call_id!r}")
        method = optional_method("tool_call/cancel")
        await call(self._state.link, method, method.params(session_id=self.id, tool_call_id=tool_call_id))

    async def cancel_terminal(self, terminal_id: str) -> None:
        """Like `cancel_tool_call`, for one of `view.terminals`."""
        found = self.view.terminals.get(terminal_id)
        _require_cancel(None if found is None or found.exit_status else found, f"terminal {terminal_id!r}")
        method = optional_method("terminal/cancel")
        await call(self._state.link, method, method.params(session_id=self.id, terminal_id=terminal_id))

    # Life

    async def fork(self, cwd: StrPath | None = None, *, meta: dict[str, Any] | None = None) -> "Session":
        """Start a new session from this one's history, with the same folders, MCP servers and tools.

        Raises:
            CapabilityError: The agent does not fork sessions.
        """
        self._sessions.require_open(self._state, "fork")
        setup = replace(self._state.setup, cwd=self.cwd if cwd is None else absolute(cwd))
        setup.meta = setup.meta if meta is None else meta
        forked: Session = (await self._sessions.fork(self._state, setup)).public
        return forked

    async def resume(self, *, replay: bool = True) -> None:
        """Open the session again on the present connection. With `replay`, the view is rebuilt from its history."""
        await self._sessions.resume(self._state, self._state.setup, self._state.given_tools, replay=replay)

    async def close(self) -> None:
        """End its work and let it go. The agent is told if it can close sessions, and keeps the history."""
        await self._sessions.close(self._state)


def _require_cancel(item: Any, what: str) -> None:
    if item is None or item.capabilities is None or item.capabilities.cancel is None:
        raise CapabilityError(f"the agent does not offer to cancel {what} now")


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(repr, values)) or "none"
