"""Answers a v1 client's requests by asking any agent that speaks v2."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cached_property, partial
from time import monotonic
from typing import Any

import anyio
from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.additions import NO_ADDITIONS, Additions
from acpgen._shared.client_link import Hook, V2Agent, package_version, renamed, with_capabilities
from acpgen._shared.habits import DROPS_EARLY_UPDATES
from acpgen._shared.mcp_over_acp import CAPABILITY as MCP_OVER_ACP
from acpgen._shared.v1_adapter.client_link import V1ClientLink
from acpgen._shared.v1_adapter.client_mcp import OPENERS, unlisted_servers, without_acp_servers
from acpgen._shared.v1_adapter.client_updates import V1Writer
from acpgen._shared.v1_adapter.members import UNKNOWN_PEER, HandshakeContext, carry_rest
from acpgen._shared.values import listed_values
from acpgen.conversions import adopt, methods, to_v1, to_v2
from acpgen.rpc import codec
from acpgen.rpc.errors import Code, RpcError
from acpgen.rpc.gates import Gates
from acpgen.rpc.handler import Route
from acpgen.rpc.incoming import after_response
from acpgen.rpc.method import Gate, Method
from acpgen.rpc.selectors import plant

Handle = Callable[[Any], Awaitable[Any]]

_STOP_REASONS = listed_values(v1.StopReason)
_REPEAT_COMMANDS_AFTER = 0.25
"""Some editors learn a new session's id a moment after its response, and drop the updates that come sooner."""


class V1Handler(v1.Agent):
    """`sse` and `acp` say whether the agent takes those kinds of MCP server, for which stable v2 has no capability."""

    def __init__(
        self,
        make_agent: Callable[[V1ClientLink], V2Agent],
        *,
        sse: bool = False,
        acp: bool = False,
        additions: Additions = NO_ADDITIONS,
    ) -> None:
        self._make_agent = make_agent
        self._sse, self._acp, self._additions = sse, acp, additions
        self._repeats: deque[tuple[float, V1Writer]] = deque()

    @cached_property
    def _link(self) -> V1ClientLink:
        return V1ClientLink(self.client, self._additions)

    @cached_property
    def _agent(self) -> V2Agent:
        return self._make_agent(self._link)

    def _routes(self) -> list[tuple[Route, Method[Any]]]:
        """Each v1 route, and the agent's method that it leads to."""
        return [(route, own.method) for own in self._agent.routes() for route in self._routes_to(*own)]

    def acp_routes(self) -> list[Route]:
        routes = []
        for route, own in self._routes():
            method = self._additions.method(route.method)
            routes.append(
                Route(without_acp_servers(method) if self._acp and own.name in OPENERS else method, route.handle)
            )
        return routes

    async def on_close(self) -> None:
        await self._agent.close()

    def _routes_to(self, method: Method[Any], handle: Handle) -> Iterator[Route]:
        known = v1.methods
        match method.name:
            case _ if package_version(method) == 1:
                yield Route(method, handle)
            case "initialize":
                yield Route(known.INITIALIZE, partial(self._initialize, handle))
            case "session/new":
                yield Route(known.SESSION_NEW, partial(self._open, handle, to_v1.new_session_response))
            case "session/resume":
                loaded = to_v1.resume_session_response_as_load_session_response
                yield Route(known.SESSION_LOAD, partial(self._open, handle, loaded))
                yield Route(known.SESSION_RESUME, partial(self._open, handle, to_v1.resume_session_response))
            case "session/fork":  # It takes what a resume takes, and answers as a new session does.
                gates = [*_v1_gates(method), *(gate for gate in known.SESSION_RESUME.gates if gate.when)]
                fork = renamed(known.SESSION_RESUME, method.name, gates, like=known.SESSION_NEW)
                yield Route(fork, partial(self._open, handle, to_v1.new_session_response))
            case "session/prompt":
                yield Route(known.SESSION_PROMPT, self._prompt)
            case "session/set_config_option":
                yield Route(known.SESSION_SET_CONFIG_OPTION, partial(self._set_option, handle))
                yield Route(known.SESSION_SET_MODE, partial(self._set_mode, handle))
            case name if other := methods.TO_V1.get(name):
                yield Route(other.method, partial(self._convert, method, handle, methods.TO_V2[other.method.name]))
            case _ if method not in v2.methods.BINDINGS.methods:
                # An extension, or a method that the pinned versions lack, has the same JSON in both.
                yield Route(renamed(method, method.name, _v1_gates(method)), handle)

    async def _convert(self, method: Method[Any], handle: Handle, back: Any, params: Any) -> Any:
        """The handler may use another package of v2, such as the pydantic one."""
        request = back.params(params, self._link.context)
        if method not in v2.methods.BINDINGS.methods:
            request = method.decode_params(codec.encode(request))
        result = await handle(request)
        if back.result is None:
            return None
        return back.result(adopt({} if result is None else result, back.method.result), self._link.context)

    async def _initialize(self, handle: Handle, params: v1.InitializeRequest) -> dict[str, Any]:
        quiet = HandshakeContext()
        answer = codec.to_wire(await handle(to_v2.initialize_request(params, quiet, info=UNKNOWN_PEER)))
        typed = self._additions.restore(codec.decode(codec.encode(answer), v2.InitializeResponse), answer)
        wire = codec.to_wire(to_v1.initialize_response(typed, quiet))
        if self._sse:
            plant(wire, "agentCapabilities/mcpCapabilities/sse", True)
        if self._acp:
            plant(wire, MCP_OVER_ACP[1], True)
        advertised = Gates(answer)
        return with_capabilities(
            wire,
            [route.method for route, own in self._routes() if package_version(own) == 1 or not advertised.unmet(own)],
        )

    # Sessions

    async def _open(self, handle: Handle, lower: Callable[..., Any], params: Any) -> Any:
        request: Any = to_v2.convert(params, self._link.context)
        if unlisted := unlisted_servers(request.mcp_servers):
            request.mcp_servers = [*request.mcp_servers, *unlisted]
        if isinstance(params, v1.LoadSessionRequest):
            request.replay_from = v2.ReplayFromStart()
        result = await handle(request)
        writer = self._link.shown_in(getattr(result, "session_id", None) or params.session_id)
        response = lower(replace(result, config_options=[], available_commands=[]), self._link.context)
        if result.config_options:
            response.config_options = writer.options.shown(result.config_options)
            response.modes = writer.options.modes
        if result.available_commands:
            writer.commands = v2.AvailableCommandsUpdate(available_commands=result.available_commands)
            after_response(self._announce_commands, writer, isinstance(result, v2.NewSessionResponse))
        return response

    async def _announce_commands(self, writer: V1Writer, repeat: bool) -> None:
        assert writer.commands is not None
        if self._link.open_writer(writer.session_id) is writer:
            self._post(writer.notifications(writer.commands))
        if repeat and not self.connection.error:
            self._repeats.append((monotonic() + _REPEAT_COMMANDS_AFTER, writer))
            if len(self._repeats) == 1:
                self.connection.start_soon(self._repeat_commands)
        await self.connection.drain()

    async def _repeat_commands(self) -> None:
        """A client that has sent a prompt by now is a program and needs no repeat, unless it is known to."""
        info = self.client.handshake.client_info
        while self._repeats:
            due, writer = self._repeats[0]
            await anyio.sleep(max(0, due - monotonic()))
            if not writer.turns.prompted or (info and info.name.lower() in DROPS_EARLY_UPDATES.only):
                await self._announce_commands(writer, False)
            self._repeats.popleft()

    def _post(self, messages: Sequence[Any]) -> None:
        for message in messages:
            self.connection.post(v1.methods.SESSION_UPDATE, message)

    async def _set_option(
        self, handle: Handle, params: v1.SetSessionConfigOptionRequest
    ) -> v1.SetSessionConfigOptionResponse:
        request = to_v2.set_session_config_option_request(params, self._link.context)
        writer = self._link.open_writer(params.session_id)
        result = await handle(writer.options.request(request) if writer else request)
        writer = self._link.shown_in(params.session_id)
        before = writer.options.modes
        response = to_v1.set_session_config_option_response(replace(result, config_options=[]), self._link.context)
        response.config_options = writer.options.shown(result.config_options)
        for update in writer.options.mode_change(before):
            await self.client.session_update(session_id=params.session_id, update=update)
        return response

    async def _set_mode(self, handle: Handle, params: v1.SetSessionModeRequest) -> v1.SetSessionModeResponse:
        writer = self._link.open_writer(params.session_id)
        request = v2.IdSetSessionConfigOptionRequest(
            session_id=params.session_id, config_id=writer.options.mode_id if writer else "mode", value=params.mode_id
        )
        result = await handle(carry_rest(params, request, self._link.context, "session_id", "mode_id"))
        changed = v2.ConfigOptionUpdate(config_options=result.config_options)
        self._post(self._link.shown_in(params.session_id).notifications(changed))
        return carry_rest(result, v1.SetSessionModeResponse(), self._link.context, "config_options")

    # Turns

    async def _prompt(self, params: v1.PromptRequest) -> v1.PromptResponse:
        if params.prompt:
            request = to_v2.prompt_request(params, self._link.context)
        else:  # v1 allows an empty prompt. Whether to take one is left to the agent.
            request = v2.PromptRequest(session_id=params.session_id, prompt=[], meta=params.meta)
        hooks: list[Hook] = []
        if writer := self._link.open_writer(params.session_id):
            writer.turns.unanswered += 1
        try:
            accepted = await self._agent.prompt(request, hooks.append)
        except RpcError as error:
            if error.code != Code.CANCELLED:
                raise
            return v1.PromptResponse(stop_reason="cancelled")
        finally:
            if writer:
                writer.turns.unanswered -= 1
        turns = self._link.shown_in(params.session_id).turns
        ending = turns.accepted(accepted.message_id)
        try:
            for hook in hooks:
                await hook()
            idle = ending.idle or await turns.wait(ending)
        finally:
            if ending.idle is None and not self.connection.error:  # The client has withdrawn its request.
                cancel = next(route.handle for route in self._agent.routes() if route.method.name == "session/cancel")
                self.connection.start_soon(cancel, v2.CancelSessionNotification(session_id=params.session_id))
        return carry_rest(
            accepted, self._prompt_response(idle, accepted.meta), self._link.context, "message_id", "meta"
        )

    def _prompt_response(self, idle: v2.IdleStateUpdate, meta: dict[str, Any] | None) -> v1.PromptResponse:
        if idle.stop_reason == "error":
            error = idle.error or v2.Error(code=Code.INTERNAL_ERROR, message="Internal error")
            raise RpcError(error.code, error.message, error.data)
        if idle.stop_reason and idle.stop_reason not in _STOP_REASONS:
            self._link.context.left_out(f"the stop reason {idle.stop_reason!r}")
            idle = codec.from_wire(codec.to_wire(idle) | {"stopReason": None}, v2.IdleStateUpdate)
        response = to_v1.idle_state_update_as_prompt_response(idle, self._link.context, stop_reason="end_turn")
        if meta:
            response.meta = {**meta, **(response.meta or {})}
        return response


def _v1_gates(method: Method[Any]) -> list[Gate]:
    """The gates of a method that the pinned versions lack, at the places where v1 keeps such capabilities."""
    moved = {"capabilities/session/": "agentCapabilities/sessionCapabilities/", "capabilities/": "agentCapabilities/"}
    gates = []
    for gate in method.gates:
        prefix = next((prefix for prefix in moved if gate.needs.startswith(prefix)), "")
        if gate.when is None and gate.needs != "capabilities/session":
            gates.append(replace(gate, needs=moved.get(prefix, "") + gate.needs.removeprefix(prefix)))
    return gates
