"""The agent's v2 surface."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from acpgen import v2
from acpgen.agent.declared import Declared, Login
from acpgen.agent.peer import Peer
from acpgen.agent.service import Service, invalid
from acpgen.rpc.errors import Code, RpcError
from acpgen.rpc.handler import Route
from acpgen.rpc.jobs import after_response

if TYPE_CHECKING:
    from acpgen.agent.live import Live


class AgentHandler(v2.Agent):
    def __init__(self, declared: Declared) -> None:
        self._declared = declared

    @cached_property
    def _service(self) -> Service:
        return Service(self._declared, Peer(self.client, 2))

    def acp_routes(self) -> list[Route]:
        return self._service.routes(super().acp_routes())

    async def on_close(self) -> None:
        await self._service.close()

    async def initialize(self, params: v2.InitializeRequest) -> v2.InitializeResponse:
        declared = self._declared
        session = v2.SessionCapabilities(
            prompt=v2.PromptCapabilities(
                image=v2.PromptImageCapabilities() if "image" in declared.accepts else None,
                audio=v2.PromptAudioCapabilities() if "audio" in declared.accepts else None,
                embedded_context=v2.PromptEmbeddedContextCapabilities() if "resource" in declared.accepts else None,
            ),
            mcp=v2.McpCapabilities(
                stdio=v2.McpStdioCapabilities() if "stdio" in declared.mcp else None,
                http=v2.McpHttpCapabilities() if "http" in declared.mcp else None,
            ),
            delete=v2.SessionDeleteCapabilities(),
            title=v2.SessionTitleCapabilities(),
            additional_directories=(
                v2.SessionAdditionalDirectoriesCapabilities() if declared.additional_directories else None
            ),
        )
        auth = v2.AgentAuthCapabilities(status=v2.AuthStatusCapabilities()) if declared.needs_sign_in else None
        terminal = params.capabilities.auth is not None and params.capabilities.auth.terminal is not None
        return v2.InitializeResponse(
            protocol_version=2,
            info=v2.Implementation(name=declared.name, version=declared.version, title=declared.title),
            capabilities=v2.AgentCapabilities(session=session, auth=auth),
            auth_methods=[_auth_method(*each) for each in declared.logins.items() if terminal or each[1].function],
        )

    async def auth_login(self, params: v2.LoginAuthRequest) -> v2.LoginAuthResponse:
        await self._service.login(params.method_id)
        return v2.LoginAuthResponse()

    async def auth_logout(self, params: v2.LogoutAuthRequest) -> v2.LogoutAuthResponse:
        await self._service.logout()
        return v2.LogoutAuthResponse()

    async def auth_status(self, params: v2.AuthStatusRequest) -> v2.AuthStatusResponse:
        return v2.AuthStatusResponse(state=await self._service.auth_state())

    async def session_new(self, params: v2.NewSessionRequest) -> v2.NewSessionResponse:
        sessions = await self._service.admit()
        live = await sessions.new(params.cwd, params.additional_directories, params.mcp_servers)
        return v2.NewSessionResponse(session_id=live.record.id, **_offers(live))

    async def session_resume(self, params: v2.ResumeSessionRequest) -> v2.ResumeSessionResponse:
        async with self._service.holding(params.session_id) as sessions:
            if isinstance(params.replay_from, v2.OtherReplayFrom):
                raise invalid("the agent replays only from the start")
            live = await sessions.resume(
                params.session_id,
                params.cwd,
                params.additional_directories,
                params.mcp_servers,
                replay=params.replay_from is not None,
            )
        return v2.ResumeSessionResponse(**_offers(live))

    async def session_list(self, params: v2.ListSessionsRequest) -> v2.ListSessionsResponse:
        infos, cursor = await (await self._service.admit()).page(params.cwd, params.cursor)
        return v2.ListSessionsResponse(sessions=[v2.SessionInfo(**info) for info in infos], next_cursor=cursor)

    async def session_close(self, params: v2.CloseSessionRequest) -> v2.CloseSessionResponse:
        await self._service.sessions.close(params.session_id)
        return v2.CloseSessionResponse()

    async def session_delete(self, params: v2.DeleteSessionRequest) -> v2.DeleteSessionResponse:
        async with self._service.holding(params.session_id) as sessions:
            await sessions.delete(params.session_id)
        return v2.DeleteSessionResponse()

    async def session_set_title(self, params: v2.SetSessionTitleRequest) -> v2.SetSessionTitleResponse:
        sessions = await self._service.admit()
        return v2.SetSessionTitleResponse(title=await sessions.rename(params.session_id, params.title))

    async def session_set_config_option(
        self, params: v2.SetSessionConfigOptionRequest
    ) -> v2.SetSessionConfigOptionResponse:
        live = await self._service.active(params.session_id)
        value = None if isinstance(params, v2.OtherSetSessionConfigOptionRequest) else params.value
        await self._service.sessions.configure(live, params.config_id, value)
        return v2.SetSessionConfigOptionResponse(config_options=_offers(live)["config_options"])

    async def session_prompt(self, params: v2.PromptRequest) -> v2.PromptResponse:
        live = await self._service.active(params.session_id)
        if not params.prompt:
            raise invalid("the prompt is empty")
        if any(isinstance(block, v2.OtherContentBlock) for block in params.prompt):  # DEC-4
            raise invalid("the prompt holds content of a type that the agent does not support")
        run = live.turns.submit(params.prompt, params.idempotency_key, params.meta)
        after_response(run.play)
        if (message_id := await run.insert()) is None:
            raise RpcError(Code.CANCELLED, "Request cancelled")
        return v2.PromptResponse(message_id=message_id)

    async def tool_call_cancel(self, params: v2.CancelToolCallRequest) -> v2.CancelToolCallResponse:
        await self._service.active(params.session_id)
        raise invalid("no such tool call can be cancelled")  # TURN-13

    async def terminal_cancel(self, params: v2.CancelTerminalRequest) -> v2.CancelTerminalResponse:
        await self._service.active(params.session_id)
        raise invalid("no such terminal can be cancelled")

    async def session_cancel(self, params: v2.CancelSessionNotification) -> None:
        await self._service.sessions.cancel(params.session_id)


def _offers(live: "Live") -> dict[str, Any]:
    from acpgen.agent.voice import commands, config_options

    return {"config_options": config_options(live), "available_commands": commands(live)}


def _auth_method(method_id: str, login: Login) -> v2.AuthMethod:
    if login.function:
        return v2.AuthMethodAgent(method_id=method_id, name=login.name, description=login.description)
    env = [v2.EnvVariable(name=name, value=value) for name, value in login.env.items()]
    return v2.AuthMethodTerminal(
        method_id=method_id, name=login.name, description=login.description, args=list(login.args), env=env
    )
