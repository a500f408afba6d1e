"""A v2 agent, served to a v1 client. The shared v1 adapter translates, and this connects it to a real agent."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.agent_link import V2AgentLink
from acpgen._shared.client_link import FORK, Hook
from acpgen._shared.v1_adapter.client_handler import V1Handler
from acpgen._shared.v1_adapter.client_link import V1ClientLink
from acpgen._shared.values import listed_values
from acpgen.conversions import methods
from acpgen.proxy._diffs import split_diffs
from acpgen.proxy.adapter._translator import (
    AGENT_METHODS,
    CLIENT_METHODS,
    Connect,
    Handle,
    KeepsEnvelope,
    Translator,
    errors_passed_on,
    route,
)
from acpgen.proxy.adapter._v1_session import LenientContext, SessionForV1
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError, LimitError, RpcError
from acpgen.rpc.gates import explain, take_out
from acpgen.rpc.handler import Route
from acpgen.rpc.incoming import IncomingRequest, handling
from acpgen.rpc.log import log
from acpgen.rpc.method import Method, Request

_UPDATE = v1.methods.SESSION_UPDATE
_OPTION_KINDS = listed_values(v1.PermissionOptionKind)


class _Link(KeepsEnvelope, V2AgentLink):
    pass


class ForV1Client(Translator):
    link: _Link

    def __init__(self, connect: Connect) -> None:
        super().__init__(connect)
        self.handler = V1Handler(self._attach)
        self.link = _Link(self, [route(each, partial(self._tell, each)) for each in CLIENT_METHODS])
        self._sessions: dict[str, SessionForV1] = {}
        self._prompts: list[IncomingRequest] = []
        self._replays: dict[str, dict[str, SessionForV1]] = {}
        """By the id of a session that is being loaded, or of its child: all the sessions of that replay."""

    def _attach(self, client: V1ClientLink) -> "ForV1Client":
        self._client, client.context = client, LenientContext()
        return self

    def routes(self) -> Sequence[Route]:
        own: dict[str, Handle] = {
            "initialize": self._initialize,
            "session/new": partial(self._open, v2.methods.SESSION_NEW),
            "session/resume": self._resume,
            "session/close": partial(self._end, v2.methods.SESSION_CLOSE),
            "session/delete": partial(self._end, v2.methods.SESSION_DELETE),
        }
        routes = [route(each, own.get(each.name, partial(self.ask_agent, each))) for each in AGENT_METHODS]
        return [*routes, route(FORK, partial(self._open, FORK))]

    # From the client

    async def _initialize(self, params: v2.InitializeRequest) -> dict[str, Any]:
        await self.initialize(params)
        return self.link.connection.raw_peer_handshake

    def _acceptable(self, method: Method[Any], params: Any) -> Any:
        """A v1 client may list MCP servers of any kind that a v1 agent must take."""
        while (gate := self.link.connection.gates.unmet(method, params)) and gate.optional:
            if not take_out(gate, wire := codec.to_wire(params)):
                break
            log.warning("left an optional part out of a %s request: %s", method.name, explain(gate, "the agent"))
            params = codec.from_wire(wire, type(params))
        return params

    async def _open(self, method: Request[Any, Any], params: Any) -> Any:
        result = await self.open_session(self.link.call(method, self._acceptable(v2.methods.SESSION_NEW, params)))
        self._session(result.session_id)
        return result

    async def _resume(self, params: v2.ResumeSessionRequest) -> Any:
        session_id, method = params.session_id, v2.methods.SESSION_RESUME
        was_open = session_id in self._sessions
        self._session(session_id)
        if params.replay_from is not None:
            writer = self._client.new_writer(session_id, live=False)
            self._replays[session_id] = {session_id: SessionForV1(writer, self._client.context)}
        try:
            return await self.link.call(method, self._acceptable(method, params))
        except BaseException:
            if not was_open:
                self._forget(session_id)
            raise
        finally:
            self._end_replay(session_id)

    def _end_replay(self, session_id: str) -> None:
        for each, session in self._replays.get(session_id, {}).items():
            self._replays.pop(each, None)
            if not self.handler.connection.error:
                self._post(session.writer.flush())

    async def _end(self, method: Request[Any, Any], params: Any) -> Any:
        result = await self.link.call(method, params)
        self._forget(params.session_id)
        return result

    def _forget(self, session_id: str) -> None:
        if (session := self._sessions.pop(session_id, None)) is not None:
            for child in session.children:
                self._forget(child)
        self._client.forget(session_id)

    async def prompt(self, params: v2.PromptRequest, then: Callable[[Hook], None]) -> v2.PromptResponse:
        if isinstance(request := handling.get(), IncomingRequest):
            self._prompts = [*(each for each in self._prompts if not each.answered), request]
        with errors_passed_on():
            accepted: v2.PromptResponse = await self.link.call(v2.methods.SESSION_PROMPT, params)
        self._session(params.session_id)
        return accepted

    async def fail_turns(self, error: RpcError) -> None:
        failed = v2.IdleStateUpdate(stop_reason="error", error=v2.Error(code=error.code, message=error.message))
        # A prompt that the agent has just accepted may not be waiting for its ending yet, so this is repeated.
        while not all(request.answered for request in self._prompts):
            for session_id in self._sessions:
                if writer := self._client.open_writer(session_id):
                    self._post(writer.flush())
                    writer.turns.end(failed)
            await anyio.lowlevel.checkpoint()

    # From the agent

    def expects(self, session_id: str) -> bool:
        return session_id in self._sessions or self.opening > 0

    def _session(self, session_id: str, parent: SessionForV1 | None = None) -> SessionForV1:
        if (session := self._sessions.get(session_id)) is None:
            writer = self._client.writer(session_id, parent.writer if parent else None)
            session = self._sessions[session_id] = SessionForV1(writer, self._client.context)
        return session

    def receive(self, session_id: str, update: v2.SessionUpdate) -> Awaitable[None] | None:
        replay = self._replays.get(session_id) if self._replays else None
        if (session := (replay or self._sessions).get(session_id)) is None:
            if not self.opening:
                self._client.context.left_out("an update for a session that the client has not opened")
                return None
            session = self._session(session_id)
        self._post([self.link.like_received(each, self._client.context) for each in session.notifications(update)])
        if isinstance(update, v2.SubagentUpdate):
            self._add_child(session, update.session_id, replay)
        elif replay and isinstance(update, v2.ReplayComplete) and next(iter(replay)) == session_id:
            self._end_replay(session_id)
        connection = self.handler.connection
        return connection.drain() if connection.outbox.overfull else None

    def _add_child(self, parent: SessionForV1, child_id: str, replay: dict[str, SessionForV1] | None) -> None:
        if replay is None:
            parent.children.add(child_id)
            self._session(child_id, parent)
        elif child_id not in replay:
            replay[child_id] = SessionForV1(parent.writer.child(child_id), self._client.context)
            self._replays[child_id] = replay

    def _post(self, messages: Sequence[Any]) -> None:
        for message in messages:
            try:
                self.handler.connection.post(_UPDATE, message)
            except LimitError:
                self._client.context.left_out("an update that grew past Limits.max_message_bytes")
            except CapabilityError:
                self._client.context.left_out(f"{type(message.update).__name__} (the client did not opt in)")

    async def _ask_permission(self, params: v2.RequestPermissionRequest) -> v2.RequestPermissionResponse:
        if len(options := [each for each in params.options if each.kind in _OPTION_KINDS]) < len(params.options):
            self._client.context.left_out("a permission option of an unknown kind")
        if not options or (session := self._sessions.get(params.session_id)) is None:
            return v2.RequestPermissionResponse(outcome=v2.CancelledPermissionOutcome())
        if isinstance(params.subject, v2.ToolCallPermissionSubject) and (call := params.subject.tool_call).content:
            call.content = session.shown(split_diffs(call.content))
        return await self._client.call(v2.methods.SESSION_REQUEST_PERMISSION, replace(params, options=options))

    async def _tell(self, method: Method[Any], params: Any) -> Any:
        if isinstance(params, v2.RequestPermissionRequest):
            return await self._ask_permission(params)
        if getattr(params, "session_id", None) in self._sessions:
            params.session_id = self._client.known_as(params.session_id)
        if isinstance(method, Request):
            return await self._client.call(method, params)
        other: Any = methods.TO_V1.get(method.name)
        if other is None:
            return self._client.context.left_out(method.name)
        return await self.handler.connection.notify(other.method, other.params(params, self._client.context))
