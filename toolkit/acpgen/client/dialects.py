"""The calls that differ between v1 and v2. Both classes speak v2's types to the layer above."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from acpgen import v1, v2
from acpgen._shared.v1_adapter.twins import lower_block, lowered, recast
from acpgen.client import lifting
from acpgen.client.permissions import Permission
from acpgen.client.records import Message, ToolCall
from acpgen.client.turns import Run
from acpgen.client.view import Changes, View
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError, Code, ProtocolError, RemoteError

if TYPE_CHECKING:
    from acpgen.client.session import McpServer, Session, Setup

Ending = tuple[v2.IdleStateUpdate, Changes]


class V2:
    can_close = True

    def __init__(self, stubs: v2.AgentCaller) -> None:
        self.stubs = stubs
        self.info: v2.Implementation | None = stubs.handshake.info
        self.auth_methods: Sequence[v2.AuthMethod] = stubs.handshake.auth_methods or ()

    async def login(self, method_id: str) -> None:
        await self.stubs.auth_login(method_id=method_id)

    async def logout(self) -> None:
        await self.stubs.auth_logout()

    def _setup(self, setup: "Setup") -> dict[str, Any]:
        if any(isinstance(server, v1.McpServerSse) for server in setup.mcp_servers):
            raise CapabilityError("ACP v2 has no SSE MCP servers; connect with protocol=1")  # MAP-1
        return {name: value for name in setup.__struct_fields__ if (value := getattr(setup, name))}

    async def new(self, setup: "Setup") -> v2.NewSessionResponse:
        return await self.stubs.session_new(**self._setup(setup))

    def opened(self, session: "Session", result: Any) -> None:
        session.view.apply(result)

    def replays(self, wanted: bool) -> bool:
        return wanted

    async def resume(self, session: "Session", replay: bool) -> None:
        cursor = v2.ReplayFromStart() if replay else None
        setup = self._setup(session._setup)
        result = await self.stubs.session_resume(session_id=session.id, replay_from=cursor, **setup)
        # An empty list says only that the result has none to offer; an update before it may have had some.
        result.config_options = result.config_options or session.view.config_options
        result.available_commands = result.available_commands or session.view.commands
        self.opened(session, result)

    async def set_option(
        self, session: "Session", option: v2.SessionConfigOption, value: str | bool
    ) -> v2.ConfigOptionUpdate:
        kind: Any = (
            v2.BooleanSetSessionConfigOptionRequest if type(value) is bool else v2.IdSetSessionConfigOptionRequest
        )
        request = kind(session_id=session.id, config_id=option.config_id, value=value)
        return v2.ConfigOptionUpdate(
            config_options=(await self.stubs.session_set_config_option(request)).config_options
        )

    def answers_on_cancel(self, permission: Permission, asked_in_turn: bool) -> bool:
        """The agent withdraws its requests. An older one waits, so the cancelled work's are answered (TURN-10)."""
        ids = {
            getattr(item, "tool_call_id", None)
            for item in getattr(permission.session.view.state, "background", ()) or ()
        }
        in_background = permission.tool_call is not None and permission.tool_call.tool_call_id in ids
        return asked_in_turn and permission.session.parent is None and not in_background

    async def run(self, run: Run) -> Ending:
        prompt, view = run.prompt, run.session.view
        was_busy, acknowledged = view.busy, prompt.message_id is not None
        earlier = set(view.stores.get("user_message", ()) if prompt.repeatable else ())
        if prompt.message_id is None:
            result = await self.stubs.session_prompt(
                session_id=run.session.id, prompt=prompt.content, idempotency_key=prompt.idempotency_key
            )
            prompt.message_id = result.message_id
        echo = view.stores.get("user_message", {}).get(prompt.message_id)
        if prompt.message_id in earlier:  # TURN-12
            while (ending := _from_history(view, echo)) is None:
                await run.bell.wait()
            return ending
        if acknowledged:
            raise ProtocolError("the agent took the interrupted prompt but has lost it; it was not sent again")
        # The response and the work that it started can come in either order (TURN-5).
        for ending in run.endings:
            if echo in ending[1]:
                return ending
        if echo is None and run.endings and not was_busy and not view.busy:
            return run.endings[-1]
        run.endings.clear()
        while not run.endings:
            await run.bell.wait()
        return run.endings[0]


def _from_history(view: View, echo: Message) -> Ending | None:
    """The turn of a prompt that the agent already had, unless it is still running."""
    changes: Changes = {}
    for record in view.timeline[view.timeline.index(echo) + 1 :]:
        if isinstance(record, Message) and record.role == "user":
            return v2.IdleStateUpdate(), changes
        changes[record] = 0
    return (view.state, changes) if isinstance(view.state, v2.IdleStateUpdate) else None


class V1:
    def __init__(self, stubs: v1.AgentCaller) -> None:
        self.stubs = stubs
        self.info: v2.Implementation | None = (
            recast(info, v2.Implementation) if (info := stubs.handshake.agent_info) else None
        )
        self.auth_methods: Sequence[v2.AuthMethod] = [*map(lifting.auth_method, stubs.handshake.auth_methods or ())]
        self.can_close = stubs.supports(v1.methods.SESSION_CLOSE)

    async def login(self, method_id: str) -> None:
        await self.stubs.authenticate(method_id=method_id)

    async def logout(self) -> None:
        await self.stubs.logout()

    def _setup(self, setup: "Setup") -> dict[str, Any]:
        given = {name: value for name in setup.__struct_fields__ if (value := getattr(setup, name))}
        given["mcp_servers"] = [_mcp_server(server) for server in setup.mcp_servers]
        if setup.system_prompt is not None:
            given["system_prompt"] = lowered(setup.system_prompt, v1.SystemPrompt, "this system prompt")
        return given

    async def new(self, setup: "Setup") -> v1.NewSessionResponse:
        return await self.stubs.session_new(**self._setup(setup))

    def opened(self, session: "Session", result: Any) -> None:
        if result.config_options or result.modes:
            session.view.apply(session._lifter.options(result.config_options, result.modes))

    def replays(self, wanted: bool) -> bool:
        """SES-2. An agent may offer either way to reopen a session, or both."""
        loads, resumes = self.stubs.supports(v1.methods.SESSION_LOAD), self.stubs.supports(v1.methods.SESSION_RESUME)
        return wanted if loads == resumes else loads

    async def resume(self, session: "Session", replay: bool) -> None:
        reopen = self.stubs.session_load if replay else self.stubs.session_resume
        self.opened(session, await reopen(session_id=session.id, **self._setup(session._setup)))
        session.view.apply(v2.IdleStateUpdate())

    async def set_option(
        self, session: "Session", option: v2.SessionConfigOption, value: str | bool
    ) -> v2.ConfigOptionUpdate:
        if option.category == "mode" and session._lifter.has_legacy_mode:  # MAP-11
            await self.stubs.session_set_mode(session_id=session.id, mode_id=str(value))
            return session._lifter.mode(str(value))
        kind: Any = (
            v1.BooleanSetSessionConfigOptionRequest if type(value) is bool else v1.ValueIdSetSessionConfigOptionRequest
        )
        request = kind(session_id=session.id, config_id=option.config_id, value=value)
        return session._lifter.options((await self.stubs.session_set_config_option(request)).config_options)

    def answers_on_cancel(self, permission: Permission, asked_in_turn: bool) -> bool:
        return True  # TURN-3

    async def run(self, run: Run) -> Ending:
        """The request is the turn. The echo and the states that v2 would send are made up around it (MAP-3)."""
        session, changes = run.session, run.changes
        blocks = [*map(lower_block, run.prompt.content)]
        request = v1.PromptRequest(session_id=session.id, prompt=blocks)
        if not self.stubs.supports(v1.methods.SESSION_PROMPT, request):
            await self.stubs.call(v1.methods.SESSION_PROMPT, request)  # This raises, and names the capability.
        session._lifter.end_message()
        await session._intake.take(v2.UserMessage(message_id=lifting.new_message_id(), content=run.prompt.content))
        await session._intake.take(v2.RunningStateUpdate())
        try:
            reason = (
                "cancelled"
                if run.cancelled
                else (await self.stubs.call(v1.methods.SESSION_PROMPT, request)).stop_reason
            )
            state = v2.IdleStateUpdate(stop_reason=reason)
        except RemoteError as error:
            failure = v2.Error(code=error.code, message=error.message, data=error.data)
            state = v2.IdleStateUpdate(stop_reason="error", error=failure)
            if error.code == Code.CANCELLED:  # MAP-4
                state = v2.IdleStateUpdate(stop_reason="cancelled")
        except BaseException:
            session.view.apply(v2.UnknownStateUpdate())
            raise
        session._lifter.end_message()
        if state.stop_reason == "cancelled":  # TURN-3
            for call in [each for each in changes if isinstance(each, ToolCall) and not each.finished]:
                await session._intake.take(v2.ToolCallUpdate(tool_call_id=call.tool_call_id, status="cancelled"))
        await session._intake.take(state)
        return state, changes


def _mcp_server(server: "McpServer") -> Any:
    """v1 requires the lists that v2 lets one leave out (MAP-1)."""
    lists: dict[str, Any] = {"args": [], "env": [], "headers": []}
    return lowered(lists | codec.to_wire(server), v1.McpServer, "this MCP server")
