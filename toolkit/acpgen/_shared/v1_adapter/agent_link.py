"""A v1 agent, presented to a client that speaks only v2."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared import habits
from acpgen._shared.additions import NO_ADDITIONS, Additions
from acpgen._shared.agent_link import AgentLink, ClientSide, ask_for_every_update, fork_method, request_block
from acpgen._shared.v1_adapter.agent_options import SET_MODEL
from acpgen._shared.v1_adapter.agent_session import V1Session, new_message_id
from acpgen._shared.v1_adapter.agent_tools import AgentContext
from acpgen._shared.v1_adapter.members import UNKNOWN_PEER, HandshakeContext
from acpgen.conversions import CannotExpress, to_v1, to_v2
from acpgen.conversions.methods import TO_V1, TO_V2
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError, Code, DecodeError, RemoteError
from acpgen.rpc.gates import explain
from acpgen.rpc.handler import Offer
from acpgen.rpc.method import Method, Notification, Request, Route

if TYPE_CHECKING:
    from acpgen._shared.commands import Terminals
    from acpgen._shared.files import Files
    from acpgen._shared.v1_adapter.agent_services import TerminalService

Stubs = v1.AgentCaller | v2.AgentCaller

_DISMISSED = v1.RequestPermissionResponse(outcome=v1.CancelledPermissionOutcome())


class V1AgentLink(AgentLink, v1.Client):
    """The client must run one turn at a time in each session, as v1 does.

    Args:
        files: Serves the agent's `fs/*` requests from this machine, as `terminals` does its `terminal/*` requests.
    """

    version = 1
    agent: v1.AgentCaller

    def __init__(
        self,
        client: ClientSide,
        routes: Sequence[Route],
        files: "Files | None" = None,
        terminals: "Terminals | None" = None,
        additions: Additions = NO_ADDITIONS,
    ) -> None:
        super().__init__(client, [self._in_v1(route) for route in routes], additions)
        self._sessions: dict[str, V1Session] = {}
        self._context = AgentContext(additions)
        self._services: list[Route] = []
        self._terminals: TerminalService | None = None
        if files or terminals:
            from acpgen._shared.v1_adapter import agent_services

            self._terminals = agent_services.TerminalService(terminals, client, self) if terminals else None
            self._services += agent_services.FileService(files, client, self).routes() if files else []
            self._services += self._terminals.routes() if self._terminals else []

    # The handshake

    def offer(self, request: v2.InitializeRequest) -> Offer[Any]:
        wire = codec.to_wire(to_v1.initialize_request(request, self._context)) | {"protocolVersion": 1}
        capabilities = wire.setdefault("clientCapabilities", {})
        ask_for_every_update(wire, v1.methods.SESSION_UPDATE)  # A v2 client takes any kind.
        served = {route.method for route in self._services}
        capabilities["terminal"] = v1.methods.TERMINAL_CREATE in served
        capabilities["fs"] = {
            "readTextFile": v1.methods.FS_READ_TEXT_FILE in served,
            "writeTextFile": v1.methods.FS_WRITE_TEXT_FILE in served,
        }
        # Claude reports a command's output in a tool call's `_meta`, but only to a client that asks for it.
        capabilities["_meta"] = {"terminal_output": True, "terminal_output_delta": True} | capabilities.get("_meta", {})
        return Offer(self, v1.methods.INITIALIZE, codec.from_wire(wire, v1.InitializeRequest))

    @cached_property
    def handshake(self) -> v2.InitializeResponse:
        return to_v2.initialize_response(self.agent.handshake, HandshakeContext(), info=UNKNOWN_PEER)

    @property
    def info(self) -> v2.Implementation | None:
        return None if self.agent.handshake.agent_info is None else self.handshake.info

    def _session(self, session_id: str) -> V1Session:
        if (session := self._sessions.get(session_id)) is None:
            self._context.agent_name = self.handshake.info.name
            session = V1Session(self._context)
            if self._client.expects(session_id):
                self._sessions[session_id] = session
        return session

    async def forget(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
        if self._terminals is not None:
            await self._terminals.release_all(session_id)

    # From the client to the agent

    def call(self, method: Request[Any, Any], params: Any) -> Awaitable[Any]:
        if (own := self._need_state.get(method)) is not None:
            return own(self, params)
        if method not in v2.methods.BINDINGS.methods:
            return self.connection.call(method, params)
        return self._call_counterpart(method, params)

    async def _call_counterpart(self, method: Request[Any, Any], params: Any) -> Any:
        counterpart = _counterpart(method)
        result = await self._send_request(counterpart.method, counterpart.params(params, self._context))
        return counterpart.result(result, self._context)

    async def notify(self, method: Notification[Any], params: Any) -> None:
        if method not in v2.methods.BINDINGS.methods:
            return await self.connection.notify(method, params)
        counterpart = _counterpart(method)
        cancelled = self._sessions.get(params.session_id) if method is v2.methods.SESSION_CANCEL else None
        if cancelled is not None:
            cancelled.cancelled = cancelled.prompt is not None
        try:
            return await self.connection.notify(counterpart.method, counterpart.params(params, self._context))
        finally:
            # A v1 agent does not withdraw its permission requests. It waits for the client to dismiss them.
            for block in [*cancelled.asking] if cancelled else ():
                block.cancel()

    async def _new_session(self, params: v2.NewSessionRequest) -> v2.NewSessionResponse:
        return await self._open(v1.methods.SESSION_NEW, to_v1.new_session_request(params, self._context))

    def fork(self, session_id: str, setup: v2.NewSessionRequest) -> Awaitable[v2.NewSessionResponse]:
        method = fork_method(self.acp_bindings.methods, "agentCapabilities/sessionCapabilities/fork")
        params = codec.to_wire(to_v1.new_session_request(setup, self._context))
        return self._open(method, params | {"sessionId": session_id})

    async def _open(self, method: Request[Any, Any], params: Any) -> v2.NewSessionResponse:
        raw = await self.connection.call_undecoded(method, params)
        result = self._additions.method(v1.methods.SESSION_NEW).decode_result(raw)
        had_updates = result.session_id in self._sessions
        opened: v2.NewSessionResponse = self._with_options(self._session(result.session_id), result, raw)
        if had_updates and opened.config_options:  # An update that came first may have listed the options with no mode.
            await self._tell(result.session_id, v2.ConfigOptionUpdate(config_options=opened.config_options))
        return opened

    def _with_options(self, session: V1Session, result: Any, raw: Any) -> Any:
        """The v2 form of the result that opened a session."""
        if result.modes is not None:
            session.options.set_modes(result.modes, self._context)
        if (models := codec.extras(raw, type(result)).get("models")) is not None:
            session.options.set_models(models)
        converted = to_v2.convert(replace(result, modes=None), self._context)
        if converted.config_options:
            session.options.set_listed(converted.config_options)
        converted.config_options = session.options.all()
        return converted

    def replays(self, wanted: bool) -> bool:
        """`session/load` replays and `session/resume` does not. An agent may have either, or both."""
        loads, resumes = self.agent.supports(v1.methods.SESSION_LOAD), self.agent.supports(v1.methods.SESSION_RESUME)
        return wanted if loads == resumes else loads

    async def _resume(self, params: v2.ResumeSessionRequest) -> v2.ResumeSessionResponse:
        session_id, replays = params.session_id, self.replays(params.replay_from is not None)
        method: Request[Any, Any] = v1.methods.SESSION_LOAD if replays else v1.methods.SESSION_RESUME
        convert: Any = to_v1.resume_session_request_as_load_session_request if replays else to_v1.resume_session_request
        request = convert(replace(params, replay_from=None), self._context)
        before = self._sessions.pop(session_id, None) if replays else None
        try:
            raw = await self.connection.call_undecoded(method, request)
        except BaseException:
            if before is not None:
                self._sessions[session_id] = before
            raise
        resumed: v2.ResumeSessionResponse = self._with_options(
            self._session(session_id), self._additions.method(method).decode_result(raw), raw
        )
        await self._tell(session_id, *([v2.ReplayComplete()] if replays else []), v2.IdleStateUpdate())
        return resumed

    async def _close(self, params: v2.CloseSessionRequest) -> Any:
        if self.agent.supports(v1.methods.SESSION_CLOSE):
            return await self._call_counterpart(v2.methods.SESSION_CLOSE, params)
        return v2.CloseSessionResponse()

    async def _list(self, params: v2.ListSessionsRequest) -> Any:
        page = await self._call_counterpart(v2.methods.SESSION_LIST, params)
        return replace(page, next_cursor=page.next_cursor or None)  # Only in v2 is an empty cursor a real one.

    async def _set_option(self, params: Any) -> v2.SetSessionConfigOptionResponse:
        session_id, options = params.session_id, self._session(params.session_id).options
        result = v2.SetSessionConfigOptionResponse(config_options=[])
        if (category := options.stands_in_for(params.config_id)) is None:
            result = await self._call_counterpart(v2.methods.SESSION_SET_CONFIG_OPTION, params)
        elif category == "mode":
            await self.agent.session_set_mode(session_id=session_id, mode_id=params.value, meta=params.meta)
        else:
            await self.agent.call(SET_MODEL, {"sessionId": session_id, "modelId": params.value})
        if category is not None:
            options.choose(category, params.value)
        elif result.config_options:
            options.set_listed(result.config_options)
        else:
            options.set_value(params.config_id, params.value)
        return replace(result, config_options=options.all())

    async def _prompt(self, params: v2.PromptRequest) -> v2.PromptResponse:
        accepted, run_turn = self.accept_prompt(params)
        await run_turn()
        return accepted

    _need_state: ClassVar[dict[Method[Any], Callable[[Any, Any], Awaitable[Any]]]] = {
        v2.methods.SESSION_NEW: _new_session,
        v2.methods.SESSION_RESUME: _resume,
        v2.methods.SESSION_CLOSE: _close,
        v2.methods.SESSION_LIST: _list,
        v2.methods.SESSION_SET_CONFIG_OPTION: _set_option,
        v2.methods.SESSION_PROMPT: _prompt,
    }
    """The requests that take more than their generated conversion."""

    def accept_prompt(self, params: v2.PromptRequest) -> tuple[v2.PromptResponse, Callable[[], Awaitable[None]]]:
        """The answer to a prompt, and the function that runs its turn, for a client that wants the answer first.

        Raises:
            CapabilityError: The agent does not take such content.
        """
        request = to_v1.prompt_request(params, self._context)
        if gate := self.connection.gates.unmet(v1.methods.SESSION_PROMPT, request):
            raise CapabilityError(f"cannot send session/prompt: {explain(gate)}")
        session = self._session(params.session_id)
        session.begin_turn(request.prompt)
        echo = v2.UserMessage(message_id=new_message_id(), content=params.prompt)
        return v2.PromptResponse(message_id=echo.message_id), partial(self._run_turn, session, request, echo)

    async def _run_turn(self, session: V1Session, request: v1.PromptRequest, echo: v2.UserMessage) -> None:
        """In v1 the request is the turn. The echo and the states that v2 would send are made up around it."""
        try:
            await self._tell(request.session_id, echo, v2.RunningStateUpdate())
            if session.cancelled:
                ending = v2.IdleStateUpdate(stop_reason="cancelled")
            else:
                ending = self._ending(await self.connection.call_undecoded(v1.methods.SESSION_PROMPT, request))
                if self._context.agent_name in habits.TEXT_AFTER_THE_END.only:
                    await _until_quiet(session)
        except RemoteError as error:
            failure = v2.Error(code=error.code, message=error.message, data=error.data)
            ending = v2.IdleStateUpdate(stop_reason="error", error=failure)
            if error.code == Code.CANCELLED:
                ending = v2.IdleStateUpdate(stop_reason="cancelled")
        except BaseException:
            session.end_turn(cancelled=False)
            raise
        if session.cancelled and ending.stop_reason == "error":
            # Some agents report the work that a cancel interrupted as a failure. In v2 that turn is cancelled.
            ending.stop_reason, ending.error = "cancelled", None
        cut_off = session.end_turn(cancelled=session.cancelled or ending.stop_reason == "cancelled")
        await self._tell(request.session_id, *cut_off, ending)

    def _ending(self, raw: Any) -> v2.IdleStateUpdate:
        """A prompt's result as the state that ends its turn, with the members that v1 lacks, such as `usage`."""
        result = v1.methods.SESSION_PROMPT.decode_result(raw)
        ending = to_v2.prompt_response_as_idle_state_update(result, self._context)
        ending.extra = ending.extra | codec.extras(raw, v1.PromptResponse)
        if ending.stop_reason == "error":  # v1 does not list it, but some agents end a failed turn so.
            ending.error = _failure(ending.extra | ({"_meta": ending.meta} if ending.meta else {}))
            ending.extra.pop("error", None)
        return ending

    # From the agent to the client

    def acp_routes(self) -> list[Route]:
        return self._additions.routes([*super().acp_routes(), *self._services, *self._routes])

    def _in_v1(self, route: Route) -> Route:
        if route.method is v2.methods.SESSION_REQUEST_PERMISSION:
            return Route(v1.methods.SESSION_REQUEST_PERMISSION, partial(self._ask_permission, route.handle))
        if route.method not in v2.methods.BINDINGS.methods or route.method.name not in TO_V1:
            return route
        method = TO_V1[route.method.name].method
        counterpart = TO_V2[method.name]

        async def handle(params: Any) -> Any:
            result = await route.handle(counterpart.params(params, self._context))
            return counterpart.result(result, self._context) if counterpart.result and result is not None else None

        return Route(method, handle)

    async def _tell(self, session_id: str, *updates: v2.SessionUpdate) -> None:
        for update in updates:
            if (waiting := self._client.receive(session_id, update)) is not None:
                await waiting

    async def session_update(self, params: v1.SessionNotification) -> None:
        session_id = params.session_id
        session = self._sessions.get(session_id) or self._session(session_id)
        session.heard = True
        try:
            if (chunk := session.chunk(params.update)) is not None:
                if (waiting := self._client.receive(session_id, chunk)) is not None:
                    await waiting
                return
            updates = session.updates(params.update)
        except CannotExpress:
            members = codec.to_wire(params.update)
            updates = [v2.OtherSessionUpdate(session_update=members.pop("sessionUpdate"), extra=members)]
        await self._tell(session_id, *updates)
        if isinstance(params.update, v1.SubagentUpdate):
            self._session(params.update.session_id).parent = session

    async def on_undecodable(self, method: Method[Any], params: bytes, error: DecodeError) -> None:
        """v1's lists of updates and of content are closed, but agents add to them. v2's are open."""
        with suppress(DecodeError):
            if method.name == v1.methods.SESSION_UPDATE.name:
                wire = codec.decode(params, dict[str, Any])
                if isinstance(update := wire.get("update"), dict) and str(update.get("sessionUpdate")).endswith(
                    ("message_chunk", "thought_chunk")
                ):
                    update["messageId"] = update.get("messageId") or new_message_id()
                note = self._additions.method(v2.methods.SESSION_UPDATE).decode_params(codec.encode(wire))
                if not isinstance(note.update, v2.StateUpdate):  # The state of a v1 session is ours to tell.
                    return await self._tell(note.session_id, note.update)
        return await super().on_undecodable(method, params, error)

    async def _ask_permission(
        self, ask: Callable[[Any], Awaitable[Any]], params: v1.RequestPermissionRequest
    ) -> v1.RequestPermissionResponse:
        session = self._session(params.session_id)
        family, block = session.family(), request_block()
        if not params.options or any(each.cancelled for each in family):
            return _DISMISSED
        request = session.permission_request(params)
        for each in family:
            each.asking.add(block)
        try:
            with suppress(anyio.get_cancelled_exc_class(), CannotExpress):
                return to_v1.request_permission_response(await ask(request), self._context)
        finally:
            for each in family:
                each.asking.remove(block)
        return _DISMISSED


def _failure(said: dict[str, Any]) -> v2.Error:
    """The error of a failed turn, from the other members of its result. v1 gives them no form."""
    with suppress(DecodeError):
        return codec.from_wire(said.get("error"), v2.Error)
    error = said.get("error")
    texts = [error.get("message") if isinstance(error, dict) else error, said.get("message"), "The turn failed"]
    message = next(text for text in texts if text and isinstance(text, str))
    return v2.Error(code=Code.INTERNAL_ERROR, message=message, data=said or None)


async def _until_quiet(session: V1Session) -> None:
    """Wait for a tenth of a second with no update, but no more than three seconds."""
    for _ in range(30):
        session.heard = False
        await anyio.sleep(0.1)
        if not session.heard:
            return


def _counterpart(method: Method[Any]) -> Any:
    if method.name not in TO_V1:
        raise CapabilityError(f"the agent speaks ACP v1, which has no {method.name}")
    return TO_V1[method.name]
