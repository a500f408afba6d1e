"""What the agent sends, in each version, handed on to the session that it is for."""

from contextlib import suppress
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

import anyio

from acpgen import v1, v2
from acpgen._shared.v1_adapter.twins import recast
from acpgen.client import lifting
from acpgen.client.session import Session
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError, UsageError
from acpgen.rpc.handler import Offer, Route
from acpgen.rpc.method import Method
from acpgen.v1 import UserMessageChunk

if TYPE_CHECKING:
    from acpgen.client.agent import AgentConnection


class _Shared:
    def __init__(self, owner: "AgentConnection") -> None:
        self._owner, self._settings, self._sessions = owner, owner._settings, owner._sessions

    def _routes(self, routes: list[Route]) -> list[Route]:
        if self._settings.elicit is None:
            routes = [route for route in routes if route.method.name != "elicitation/create"]
        return [*routes, *(Route(method, handle) for method, handle in self._settings.handlers.items())]

    def _capabilities(self) -> dict[str, Any]:
        if self._settings.elicit is None:
            return {}
        return {"elicitation": {mode: {} for mode in self._settings.elicit_modes}}

    async def _choose(self, request: v2.RequestPermissionRequest) -> v2.PermissionOption | None:
        # A request that the agent withdraws is answered in the method's own form (RPC-9).
        with suppress(anyio.get_cancelled_exc_class()):
            return await self._owner._session(request.session_id)._intake.decide(request)
        return None

    async def _elicit(self, request: v2.CreateElicitationRequest) -> v2.CreateElicitationResponse:
        assert self._settings.elicit is not None
        try:
            with suppress(anyio.get_cancelled_exc_class()):
                answer = self._settings.elicit(request)
                answer = await answer if isawaitable(answer) else answer
                if not isinstance(answer, v2.CreateElicitationResponse):
                    raise UsageError("elicit must return v2.ElicitationAcceptAction(content=...), or another action")
                return answer
        except Exception as error:
            if (session := self._sessions.get(getattr(request, "session_id", ""))) is None:
                raise
            session._intake.fail("elicit", error)
        return v2.ElicitationCancelAction()


class V2Handler(_Shared, v2.Client):
    def offer(self) -> Offer[v2.AgentCaller]:
        capabilities = self._capabilities()
        if self._owner._command is not None:
            capabilities["auth"] = {"terminal": {}}
        return v2.offer(self, info=self._settings.info, capabilities=recast(capabilities, v2.ClientCapabilities))

    def acp_routes(self) -> list[Route]:
        return self._routes(super().acp_routes())

    async def session_update(self, params: v2.UpdateSessionNotification) -> None:
        if (session := self._sessions.get(params.session_id)) is None:
            self._owner._keep_early(params.session_id, lambda known: known._intake.take(params.update))
        elif (waiting := session._intake.receive(params.update)) is not None:
            await waiting

    async def session_request_permission(self, params: v2.RequestPermissionRequest) -> v2.RequestPermissionResponse:
        if (option := await self._choose(params)) is None:
            return v2.RequestPermissionResponse(outcome=v2.CancelledPermissionOutcome())
        return v2.RequestPermissionResponse(outcome=v2.SelectedPermissionOutcome(option_id=option.option_id))

    async def elicitation_create(self, params: v2.CreateElicitationRequest) -> v2.CreateElicitationResponse:
        return await self._elicit(params)

    async def auth_status_update(self, params: v2.AuthStatusUpdateNotification) -> None:
        self._owner.last_auth_status = recast(params, v2.AuthStatusResponse)

    async def on_close(self) -> None:
        await self._owner._closed(self.connection)


class V1Handler(_Shared, v1.Client):
    def offer(self) -> Offer[v1.AgentCaller]:
        settings = self._settings
        capabilities = self._capabilities() | {
            "fs": {
                "readTextFile": bool(settings.files),
                "writeTextFile": bool(settings.files and settings.files.writable),
            },
            "terminal": settings.terminals is not None,
            "auth": {"terminal": self._owner._command is not None},
            "session": {"compaction": {}, "notices": {}, "configOptions": {"boolean": {}}},
            "plan": {},
            "subagents": {},
        }
        return v1.offer(
            self,
            client_info=recast(settings.info, v1.Implementation),
            client_capabilities=recast(capabilities, v1.ClientCapabilities),
        )

    def acp_routes(self) -> list[Route]:
        routes = super().acp_routes()
        for service in (self._settings.files, self._settings.terminals):
            if service is not None:
                routes += [Route(method, self._in_session(handle)) for method, handle in service.routes().items()]
        return self._routes(routes)

    def _in_session(self, handle: Any) -> Any:
        return lambda params: handle(self._owner._session(params.session_id), params)

    async def session_update(self, params: v1.SessionNotification) -> None:
        if (session := self._sessions.get(params.session_id)) is None:
            self._owner._keep_early(
                params.session_id, lambda known: known._intake.take(known._lifter.update(params.update))
            )
        elif type(update := params.update) is UserMessageChunk and _is_echo(session, update):
            return
        elif (waiting := session._intake.receive(session._lifter.update(update))) is not None:
            await waiting

    async def on_undecodable(self, method: Method[Any], params: bytes, error: DecodeError) -> None:
        """v1's list of updates is closed, but agents add to it. Pass those on as v2 would (DEC-5)."""
        with suppress(DecodeError):
            if method is v1.methods.SESSION_UPDATE:
                note = codec.decode(params, v2.UpdateSessionNotification)
                if isinstance(note.update, v2.OtherSessionUpdate) and (session := self._sessions.get(note.session_id)):
                    return await session._intake.take(note.update)
        return await super().on_undecodable(method, params, error)

    async def session_request_permission(self, params: v1.RequestPermissionRequest) -> v1.RequestPermissionResponse:
        known = self._owner._session(params.session_id).view.tool_calls.get(params.tool_call.tool_call_id)
        if (option := await self._choose(lifting.permission_request(params, known.title if known else None))) is None:
            return v1.RequestPermissionResponse(outcome=v1.CancelledPermissionOutcome())
        return v1.RequestPermissionResponse(outcome=v1.SelectedPermissionOutcome(option_id=option.option_id))

    async def elicitation_create(self, params: v1.CreateElicitationRequest) -> v1.CreateElicitationResponse:
        answer = await self._elicit(lifting.elicitation(params))
        lowered: v1.CreateElicitationResponse = recast(answer, v1.CreateElicitationResponse)
        return lowered

    async def auth_status_update(self, params: v1.AuthStatusUpdateNotification) -> None:
        self._owner.last_auth_status = recast(params, v2.AuthStatusResponse)

    async def on_close(self) -> None:
        await self._owner._closed(self.connection)


def _is_echo(session: Session, chunk: v1.UserMessageChunk) -> bool:
    """Some v1 agents repeat the prompt, which is in the view already."""
    run = session._run
    return run is not None and codec.to_wire(chunk.content) in codec.to_wire(run.prompt.content)
