"""The sessions of one agent: which are open, and their opening, resuming and closing."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from msgspec.structs import replace

from acpgen import v2
from acpgen._shared.additions import with_extra
from acpgen._shared.agent_link import AgentLink
from acpgen._shared.paths import StrPath, absolute
from acpgen._shared.values import as_list
from acpgen._shared.view import View
from acpgen.client._calls import call, call_unless_missing, explained
from acpgen.client._settings import Settings
from acpgen.client._state import SessionState
from acpgen.client._tools.session_tools import ClientTool, SessionTools, ToolHost
from acpgen.client._turn import OfAnyPackage
from acpgen.conversions import adopt
from acpgen.rpc import codec
from acpgen.rpc.adoption import split
from acpgen.rpc.errors import (
    CapabilityError,
    Code,
    ConnectionClosed,
    DecodeError,
    LimitError,
    ProtocolError,
    RemoteError,
    RpcError,
    UsageError,
)
from acpgen.rpc.incoming import handling
from acpgen.rpc.log import log

McpServer = v2.McpServer | OfAnyPackage | Mapping[str, Any]


def session_setup(
    cwd: StrPath,
    folders: Sequence[StrPath],
    mcp_servers: Sequence[McpServer],
    system_prompt: object,
    meta: dict[str, Any] | None,
) -> v2.NewSessionRequest:
    return v2.NewSessionRequest(
        cwd=absolute(cwd),
        additional_directories=[*map(absolute, as_list(folders))] if folders else [],
        mcp_servers=[*map(_mcp_server, mcp_servers)],
        system_prompt=None if system_prompt is None else adopt(system_prompt, v2.SystemPrompt),
        meta=meta,
    )


def _mcp_server(given: McpServer) -> v2.McpServer:
    if isinstance(given, v2.McpServer):
        return given
    wire = codec.to_wire(given)
    try:
        # v1 gives a server that is a command no type.
        server: v2.McpServer = adopt({"type": "stdio", **wire} if isinstance(wire, dict) else wire, v2.McpServer)
    except DecodeError as error:
        raise UsageError(f"this is not an MCP server: {error}") from None
    return server


class Sessions:
    """Hands what the agent sends to the session that it is for.

    Args:
        publish: Makes the object that the user holds for a session.
    """

    link: AgentLink
    """The present connection."""

    def __init__(self, settings: Settings, publish: Callable[[SessionState], object]) -> None:
        self.kept: dict[str, SessionState] = {}
        """The sessions that the user has opened and not closed, on any connection."""
        self.reconnecting = False
        self.tools = ToolHost(settings)
        self._settings, self._publish = settings, publish
        self._open: dict[str, SessionState] = {}
        """The sessions that are open on the present connection, subagents included."""
        self._resuming: set[SessionState] = set()
        self._opening = self._early_bytes = 0
        self._early: list[tuple[str, v2.SessionUpdate]] = []
        """Updates that came before the response that names their session."""

    def use(self, link: AgentLink) -> None:
        """Move to a new connection, on which no session is open yet."""
        self.link = link
        self._open.clear()

    def is_open(self, state: SessionState) -> bool:
        return self._open.get(state.id) is state

    def get(self, session_id: str) -> SessionState | None:
        return self._open.get(session_id)

    def named_by_agent(self, session_id: str) -> SessionState:
        if (state := self._open.get(session_id)) is None:
            raise RpcError(Code.NOT_FOUND, "Unknown session", {"sessionId": session_id})
        return state

    def require_open(self, state: SessionState, what: str) -> None:
        require_root(state, what)
        if error := self.link.connection.error:
            raise copy(error) from error.__cause__
        if state in self._resuming or not self.is_open(state):
            if state in self._resuming or self.kept.get(state.id) is state:
                raise ConnectionClosed("the session has not been resumed on the new connection yet")
            raise UsageError(f"cannot {what} a session that is closed; resume() opens it again")

    # What a link needs

    def receive(self, session_id: str, update: v2.SessionUpdate) -> Awaitable[None] | None:
        if (state := self._open.get(session_id)) is not None:
            return state.receive(update)
        if not self._opening:
            log.debug("dropped an update for a session that is not open")
            return None
        connection, message = self.link.connection, handling.get()
        self._early.append((session_id, update))
        self._early_bytes += message.size if message else 0
        if len(self._early) > connection.limits.max_backlog or self._early_bytes > connection.limits.max_backlog_bytes:
            connection.abort(LimitError("updates for unknown sessions passed Limits.max_backlog or max_backlog_bytes"))
        return None

    def expects(self, session_id: str) -> bool:
        return self._opening > 0 or session_id in self._open

    def folders(self, session_id: str) -> Sequence[str]:
        setup = self.named_by_agent(session_id).root.setup
        return [setup.cwd, *setup.additional_directories]

    async def disconnected(self, link: AgentLink) -> None:
        states = [state for state in self._open.values() if state.link is link]
        for state in states:
            state.lose_connection()
        for state in states:
            await state.wait()

    # Opening and closing

    def new_state(self, id: str, setup: v2.NewSessionRequest, parent: SessionState | None = None) -> SessionState:
        state = SessionState(id, setup, self.link, self._settings, self._add_subagent, parent)
        state.public = self._publish(state)
        return state

    def _add_subagent(self, parent: SessionState, child_id: str) -> None:
        if child_id not in self._open:  # An id that is taken is not this session's to announce.
            child = self._open[child_id] = self.new_state(child_id, parent.setup, parent)
            parent.add_child(child)

    async def create(
        self, setup: v2.NewSessionRequest, tools: Sequence[ClientTool], source: str | None = None
    ) -> SessionState:
        """Open a new session, or a fork of the session whose id is `source`."""
        served = await self.tools.serve(tools, self.link, setup.mcp_servers, None) if tools else None
        try:
            return await self._create(setup, served, source)
        except BaseException:
            await self.tools.stop(served)
            raise

    async def _create(
        self, setup: v2.NewSessionRequest, tools: SessionTools | None, source: str | None
    ) -> SessionState:
        link, request = self.link, _with_tools(setup, tools)
        self._opening += 1
        try:
            result = await (
                link.call(v2.methods.SESSION_NEW, request) if source is None else link.fork(source, request)
            )
            if result.session_id in self._open:
                raise ProtocolError("the agent gave a new session the id of one that is open")
            state = self.new_state(result.session_id, setup)
            state.opened, state.tools = result, tools
            state.view.apply(result)
            await self._register(state)
            self.kept[state.id] = state
            return state
        except RemoteError as error:
            raise explained(error, link) from None
        finally:
            self._opening -= 1
            if self._early and not self._opening:
                strangers, self._early = {session_id for session_id, _ in self._early}, []
                for session_id in strangers:
                    await link.forget(session_id)
            if not self._early:
                self._early_bytes = 0

    async def fork(self, source: SessionState, setup: v2.NewSessionRequest) -> SessionState:
        """A fork's response carries no history, so unless the agent sent some, its view starts as the source's."""
        history = source.view.to_dict()
        state = await self.create(setup, source.given_tools, source.id)
        if not state.view.timeline:
            own = state.view.to_dict()
            inherited = {name: store for name, store in history["stores"].items() if name != "session_info"}
            state.view = View.from_json(history | {"stores": inherited | own["stores"]})
            state.has_history = source.has_history
        return state

    async def _register(self, state: SessionState) -> None:
        """Hand over the early updates. Until they are done, later ones join them, so the order holds."""
        while mine := [update for session_id, update in self._early if session_id == state.id]:
            self._early = [entry for entry in self._early if entry[0] != state.id]
            for update in mine:
                await state.take(update)
        self._open[state.id] = state
        if self._early:
            for child in [*state.children.values()]:
                await self._register(child)

    async def resume(
        self, state: SessionState, setup: v2.NewSessionRequest, tools: Sequence[ClientTool], *, replay: bool
    ) -> None:
        require_root(state, "resume")
        before = state.tools
        served = await self.tools.serve(tools, self.link, setup.mcp_servers, before) if tools else None
        try:
            await self._resume(state, setup, served, replay)
            state.tools = served
        finally:
            if served is not before:
                await self.tools.stop(before if state.tools is served else served)

    async def _resume(
        self, state: SessionState, setup: v2.NewSessionRequest, tools: SessionTools | None, replay: bool
    ) -> None:
        if state.has_prompts or state in self._resuming or self._open.get(state.id, state) is not state:
            raise UsageError(f"session {state.id!r} is in use on this connection")
        link, was_open, before = self.link, self.is_open(state), (state.setup, state.view, state.children)
        self._unregister(state)
        # The ids of the agent's messages may change in a replay, so history is rebuilt and not merged.
        if replays := link.replays(replay):
            state.view, state.children = View(), {}
        state.setup = setup
        self._reregister(state)
        self._resuming.add(state)
        stated = _with_tools(setup, tools)
        members = {name: getattr(stated, name) for name in _STATED_AGAIN}
        cursor = v2.ReplayFromStart() if replays else None
        request = v2.ResumeSessionRequest(session_id=state.id, replay_from=cursor, **members)
        try:
            result = await call(
                link, v2.methods.SESSION_RESUME, with_extra(request, split(setup, v2.NewSessionRequest)[1])
            )
        except BaseException:
            self._unregister(state)
            state.setup, state.view, state.children = before
            if was_open and link is self.link:
                self._reregister(state)
            raise
        finally:
            self._resuming.remove(state)
        # An empty list says only that the result has none to offer. An update before it may have had some.
        result.config_options = result.config_options or state.view.config_options
        result.available_commands = result.available_commands or state.view.commands
        state.view.apply(result)
        state.has_history, state.opened, self.kept[state.id] = replays, result, state

    async def close(self, state: SessionState) -> None:
        require_root(state, "close")
        if self.kept.get(state.id) is state:
            del self.kept[state.id]
        try:
            if self.is_open(state):
                await self._close(state)
        finally:
            await self.tools.stop(state.tools)

    async def _close(self, state: SessionState) -> None:
        link = state.link
        try:
            with suppress(ConnectionClosed):
                if state.has_prompts:
                    await state.cancel()
                    await state.wait()
                await call_unless_missing(link, v2.methods.SESSION_CLOSE, v2.CloseSessionRequest(session_id=state.id))
        finally:
            for each in self._unregister(state):
                await link.forget(each.id)

    async def cancel_all(self) -> None:
        for state in [each for each in self._open.values() if each.has_prompts]:
            await state.cancel()

    def _reregister(self, state: SessionState) -> None:
        for each in state.family():
            self._open[each.id], each.link = each, self.link

    def _unregister(self, state: SessionState) -> list[SessionState]:
        return [self._open.pop(each.id) for each in state.family() if self.is_open(each)]


_STATED_AGAIN = [name for name in v2.NewSessionRequest.__struct_fields__ if hasattr(v2.ResumeSessionRequest, name)]


def _with_tools(setup: v2.NewSessionRequest, tools: SessionTools | None) -> v2.NewSessionRequest:
    return setup if tools is None else replace(setup, mcp_servers=[*setup.mcp_servers, *tools.declarations])


def require_root(state: SessionState, what: str) -> None:
    if state.parent is not None:
        raise CapabilityError(f"cannot {what} a subagent's session: only cancelling is allowed")
