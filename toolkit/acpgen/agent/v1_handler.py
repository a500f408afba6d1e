"""The agent's v1 surface. Requests are lifted to v2's types, in which the rest of the layer works (MAP-1 to MAP-4)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from acpgen import v1
from acpgen.agent.declared import MODE, Declared, Login
from acpgen.agent.late import v2
from acpgen.agent.peer import Peer
from acpgen.agent.service import Service
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError, RpcError
from acpgen.rpc.handler import Route
from acpgen.rpc.responder import invalid_params

if TYPE_CHECKING:
    from acpgen.agent.live import Live
    from acpgen.agent.v1_voice import V1Voice


class AgentHandler(v1.Agent):
    def __init__(self, declared: Declared) -> None:
        self._declared = declared

    @cached_property
    def _service(self) -> Service:
        return Service(self._declared, Peer(self.client, 1))

    def acp_routes(self) -> list[Route]:
        return self._service.routes(super().acp_routes())

    async def on_close(self) -> None:
        await self._service.close()

    async def initialize(self, params: v1.InitializeRequest) -> v1.InitializeResponse:
        declared = self._declared
        capabilities = v1.AgentCapabilities(
            load_session=True,
            prompt_capabilities=v1.PromptCapabilities(
                image="image" in declared.accepts,
                audio="audio" in declared.accepts,
                embedded_context="resource" in declared.accepts,
            ),
            mcp_capabilities=v1.McpCapabilities(http="http" in declared.mcp),
            session_capabilities=v1.SessionCapabilities(
                list=v1.SessionListCapabilities(),
                resume=v1.SessionResumeCapabilities(),
                close=v1.SessionCloseCapabilities(),
                delete=v1.SessionDeleteCapabilities(),
                title=v1.SessionTitleCapabilities(),
                additional_directories=(
                    v1.SessionAdditionalDirectoriesCapabilities() if declared.additional_directories else None
                ),
            ),
            auth=v1.AgentAuthCapabilities(
                status=v1.AuthStatusCapabilities() if declared.needs_sign_in else None,
                logout=v1.LogoutCapabilities() if declared.logins else None,
            ),
        )
        terminal = params.client_capabilities.auth.terminal
        return v1.InitializeResponse(
            protocol_version=1,
            agent_info=v1.Implementation(name=declared.name, version=declared.version, title=declared.title),
            agent_capabilities=capabilities,
            auth_methods=[_auth_method(*each) for each in declared.logins.items() if terminal or each[1].function],
        )

    async def authenticate(self, params: v1.AuthenticateRequest) -> v1.AuthenticateResponse:
        await self._service.login(params.method_id)
        return v1.AuthenticateResponse()

    async def logout(self, params: v1.LogoutRequest) -> v1.LogoutResponse:
        await self._service.logout()
        return v1.LogoutResponse()

    async def auth_status(self, params: v1.AuthStatusRequest) -> v1.AuthStatusResponse:
        return v1.AuthStatusResponse(state=await self._service.auth_state())

    async def session_new(self, params: v1.NewSessionRequest) -> v1.NewSessionResponse:
        sessions = await self._service.admit()
        live = await sessions.new(params.cwd, params.additional_directories, _servers(params.mcp_servers))
        return v1.NewSessionResponse(session_id=live.record.id, **_offers(live))

    async def session_load(self, params: v1.LoadSessionRequest) -> v1.LoadSessionResponse:
        return v1.LoadSessionResponse(**await self._reopen(params, replay=True))

    async def session_resume(self, params: v1.ResumeSessionRequest) -> v1.ResumeSessionResponse:
        return v1.ResumeSessionResponse(**await self._reopen(params, replay=False))

    async def _reopen(self, params: v1.LoadSessionRequest | v1.ResumeSessionRequest, *, replay: bool) -> dict[str, Any]:
        async with self._service.holding(params.session_id) as sessions:
            live = await sessions.resume(
                params.session_id,
                params.cwd,
                params.additional_directories,
                _servers(params.mcp_servers),
                replay=replay,
            )
        return _offers(live)

    async def session_list(self, params: v1.ListSessionsRequest) -> v1.ListSessionsResponse:
        infos, cursor = await (await self._service.admit()).page(params.cwd, params.cursor)
        return v1.ListSessionsResponse(sessions=[v1.SessionInfo(**info) for info in infos], next_cursor=cursor)

    async def session_close(self, params: v1.CloseSessionRequest) -> v1.CloseSessionResponse:
        await self._service.sessions.close(params.session_id)
        return v1.CloseSessionResponse()

    async def session_delete(self, params: v1.DeleteSessionRequest) -> v1.DeleteSessionResponse:
        async with self._service.holding(params.session_id) as sessions:
            await sessions.delete(params.session_id)
        return v1.DeleteSessionResponse()

    async def session_set_title(self, params: v1.SetSessionTitleRequest) -> v1.SetSessionTitleResponse:
        sessions = await self._service.admit()
        return v1.SetSessionTitleResponse(title=await sessions.rename(params.session_id, params.title))

    async def session_set_mode(self, params: v1.SetSessionModeRequest) -> v1.SetSessionModeResponse:
        await self._configure(params.session_id, MODE, params.mode_id)
        return v1.SetSessionModeResponse()

    async def session_set_config_option(
        self, params: v1.SetSessionConfigOptionRequest
    ) -> v1.SetSessionConfigOptionResponse:
        voice = await self._configure(params.session_id, params.config_id, params.value)
        return v1.SetSessionConfigOptionResponse(config_options=voice.config_options())

    async def _configure(self, session_id: str, option_id: str, value: str | bool) -> "V1Voice":
        live = await self._service.active(session_id)
        await self._service.sessions.configure(live, option_id, value)
        if option_id == MODE:  # MAP-11
            await live.post(live.voice.config_changed(MODE))
        return cast("V1Voice", live.voice)

    async def session_prompt(self, params: v1.PromptRequest) -> v1.PromptResponse:
        live = await self._service.active(params.session_id)
        run = live.turns.submit(_lift_prompt(params.prompt), None, params.meta)
        await run.insert()
        if isinstance(ending := await run.play(), RpcError):
            raise ending
        return v1.PromptResponse(stop_reason=ending)

    async def session_cancel(self, params: v1.CancelNotification) -> None:
        await self._service.sessions.cancel(params.session_id)


@contextmanager
def _lifting() -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        raise invalid_params(error) from None


def _lift_prompt(prompt: Sequence[v1.ContentBlock]) -> "list[v2.ContentBlock]":
    from acpgen._shared.v1_adapter.twins import lift_block

    with _lifting():
        return [*map(lift_block, prompt)]


def _servers(servers: Sequence[v1.McpServer]) -> "list[v2.McpServer]":
    """SSE servers have no v2 form. They are not advertised, so the runtime has refused them."""
    with _lifting():
        return [codec.from_wire({"type": "stdio", **codec.to_wire(server)}, v2.McpServer) for server in servers]


def _offers(live: "Live") -> dict[str, Any]:
    voice = cast("V1Voice", live.voice)
    return {"modes": voice.modes(), "config_options": voice.config_options() or None}


def _auth_method(method_id: str, login: Login) -> v1.AuthMethod:
    if login.function:
        return v1.AuthMethodAgent(id=method_id, name=login.name, description=login.description)
    return v1.AuthMethodTerminal(
        id=method_id, name=login.name, description=login.description, args=list(login.args), env=dict(login.env)
    )
