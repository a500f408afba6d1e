"""A v1 agent, served to a v2 client. The shared v1 adapter translates, and this adds what a v2 agent must also do."""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any

import anyio

from acpgen import v1, v2
from acpgen._shared.client_link import FORK
from acpgen._shared.v1_adapter.agent_link import V1AgentLink
from acpgen.conversions import Context, methods
from acpgen.proxy._diffs import add_patch, diffs_in, is_quick_to_patch, without_texts
from acpgen.proxy.adapter._translator import (
    AGENT_METHODS,
    CLIENT_METHODS,
    Connect,
    Handle,
    KeepsEnvelope,
    Translator,
    as_reply,
    route,
)
from acpgen.rpc import codec
from acpgen.rpc.errors import AcpError, Code, ConnectionClosed, LimitError, RpcError
from acpgen.rpc.handler import Route
from acpgen.rpc.incoming import after_response
from acpgen.rpc.method import Method, Request
from acpgen.rpc.selectors import plant, select
from acpgen.transports.http_wire import remember

_UPDATE = v2.methods.SESSION_UPDATE
_MOST_KEYS = 1024


class _KeyedPrompt:
    """A prompt with an idempotency key. A v1 agent knows no keys, so a retry is answered here."""

    def __init__(self, digest: bytes, message_id: str) -> None:
        self.digest, self.message_id = digest, message_id
        self.ending: dict[str, Any] | None = None


class _Session:
    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self.title: str | None = None
        self.in_turn = False
        self.waiting: list[object] = []
        """A place for each prompt that waits for the running turn to end, as v1 needs."""
        self.asking = 0
        self.keyed: dict[str, _KeyedPrompt] = {}
        self.running: _KeyedPrompt | None = None


class _Handler(v2.Agent):
    def __init__(self, translator: "ForV2Client") -> None:
        self._translator = translator

    def acp_routes(self) -> list[Route]:
        return self._translator.routes()

    async def on_close(self) -> None:
        await self._translator.close()


class _Link(KeepsEnvelope, V1AgentLink):
    pass


class ForV2Client(Translator):
    link: _Link

    def __init__(self, connect: Connect) -> None:
        super().__init__(connect)
        self.handler = _Handler(self)
        asks: dict[Method[Any], Handle] = {v2.methods.SESSION_REQUEST_PERMISSION: self._ask_permission}
        self.link = _Link(self, [route(each, asks.get(each, partial(self._tell, each))) for each in CLIENT_METHODS])
        self._context = Context()
        self._sessions: dict[str, _Session] = {}
        self._closed: dict[str, _Session] = {}
        self._children: set[str] = set()
        self._muted: set[str] = set()
        """Sessions whose history the agent is replaying, though the client did not ask for it."""

    def routes(self) -> list[Route]:
        own: dict[str, Handle] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/resume": self._resume,
            "session/list": self._list,
            "session/close": self._close,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
        }
        served = [method for method in AGENT_METHODS if method.name in methods.TO_V1]
        routes = [route(each, own.get(each.name, partial(self.ask_agent, each))) for each in served]
        return [*routes, route(FORK, self._fork)]

    # From the client

    async def _initialize(self, params: v2.InitializeRequest) -> dict[str, Any]:
        wire: dict[str, Any] = codec.to_wire(await self.initialize(params))
        self._changed = self.handler.connection.backend.condition()
        plant(wire, "capabilities/session/mcp/stdio", {})  # Every v1 agent takes these.
        if select("agentCapabilities/sessionCapabilities/fork", self.link.connection.raw_peer_handshake):
            plant(wire, "capabilities/session/fork", {})
        return wire

    async def _new(self, params: v2.NewSessionRequest) -> v2.NewSessionResponse:
        return await self._open(self.link.call(v2.methods.SESSION_NEW, params), params.cwd)

    async def _fork(self, params: v2.ResumeSessionRequest) -> v2.NewSessionResponse:
        setup = codec.from_wire(codec.to_wire(params), v2.NewSessionRequest)
        return await self._open(self.link.fork(params.session_id, setup), params.cwd)

    async def _open(self, opening: Awaitable[v2.NewSessionResponse], cwd: str) -> v2.NewSessionResponse:
        result = await self.open_session(opening)
        self._sessions[result.session_id] = _Session(cwd)
        return result

    async def _resume(self, params: v2.ResumeSessionRequest) -> Any:
        session_id, wanted = params.session_id, params.replay_from is not None
        if wanted and not isinstance(params.replay_from, v2.ReplayFromStart):
            raise RpcError(Code.INVALID_PARAMS, "a v1 agent replays only from the start")
        before = self._sessions.get(session_id)
        if before is not None and before.in_turn:
            raise RpcError(Code.INVALID_REQUEST, "a v1 agent cannot resume a session during its turn")
        replays = self.link.replays(wanted)
        if wanted and not replays:
            self._context.left_out("a session's history (the agent has no session/load)")
        if replays != wanted:
            self._muted.add(session_id)
        self._sessions[session_id] = before or self._closed.get(session_id) or _Session(params.cwd)
        try:
            result = await self.link.call(v2.methods.SESSION_RESUME, params)
        except BaseException:
            if before is None:
                self._sessions.pop(session_id, None)
            raise
        finally:
            self._muted.discard(session_id)
        if replays != wanted:
            await self._send(session_id, *([v2.ReplayComplete()] if wanted else []), v2.IdleStateUpdate())
        return result

    async def _list(self, params: v2.ListSessionsRequest) -> Any:
        if self.link.agent.supports(v1.methods.SESSION_LIST):
            return await self.link.call(v2.methods.SESSION_LIST, params)
        self._context.left_out("the sessions of other connections (the agent has no session/list)")
        return v2.ListSessionsResponse(
            sessions=[
                v2.SessionInfo(session_id=session_id, cwd=each.cwd, title=each.title)
                for session_id, each in (self._closed | self._sessions).items()
                if params.cwd in (None, each.cwd)
            ]
        )

    async def _close(self, params: v2.CloseSessionRequest) -> Any:
        session_id = params.session_id
        if (session := self._sessions.get(session_id)) is not None and session.in_turn:
            await self._cancel(v2.CancelSessionNotification(session_id=session_id))
            with anyio.move_on_after(self.handler.connection.limits.close_grace):
                while session.in_turn:
                    await self._changed.wait()
        result = await self.link.call(v2.methods.SESSION_CLOSE, params)
        await self.link.forget(session_id)
        if self._sessions.pop(session_id, None) and session and not self.link.agent.supports(v1.methods.SESSION_LIST):
            self._closed[session_id] = session
        return result

    async def _prompt(self, params: v2.PromptRequest) -> v2.PromptResponse:
        if (session := self._sessions.get(params.session_id)) is None:
            raise RpcError(Code.NOT_FOUND, "Unknown session", {"sessionId": params.session_id})
        key = getattr(params, "idempotency_key", None)
        digest = sha256(codec.encode(params.prompt)).digest() if key else b""
        session.waiting.append(place := object())
        try:
            while place in session.waiting and (session.in_turn or session.waiting[0] is not place):
                if key in session.keyed:
                    break
                await self._changed.wait()
            if place not in session.waiting:
                raise RpcError(Code.CANCELLED, "Request cancelled")
        finally:
            session.waiting = [each for each in session.waiting if each is not place]
            self._changed.notify_all()
        if key and (earlier := session.keyed.get(key)):
            if earlier.digest != digest:
                raise RpcError(Code.INVALID_PARAMS, "this idempotency key was used with another prompt")
            meta = earlier.ending and {"acpgen/ending": earlier.ending}
            return v2.PromptResponse(message_id=earlier.message_id, meta=meta)
        if key:
            params.idempotency_key = None
        known = [block for block in params.prompt if not isinstance(block, v2.OtherContentBlock)]
        if 0 < len(known) < len(params.prompt):
            self._context.left_out("a prompt's block of an unknown kind")
            params.prompt = known
        accepted, run_turn = self.link.accept_prompt(params)
        session.in_turn, session.running = True, None
        if key:
            session.running = _KeyedPrompt(digest, accepted.message_id)
            remember(session.keyed, key, session.running, _MOST_KEYS)
        after_response(self._run_turn, params.session_id, session, run_turn)
        return accepted

    async def _run_turn(self, session_id: str, session: _Session, run_turn: Callable[[], Awaitable[None]]) -> None:
        try:
            self.link.received = None
            await run_turn()
        except ConnectionClosed:
            return  # `fail_turns` ends it, after the last updates that the agent sent.
        except AcpError as error:
            self._fail_turn(session_id, as_reply(error))
        session.in_turn = False
        self._changed.notify_all()

    def _fail_turn(self, session_id: str, error: RpcError) -> None:
        idle = v2.IdleStateUpdate(stop_reason="error", error=v2.Error(code=error.code, message=error.message))
        self._post(v2.UpdateSessionNotification(session_id=session_id, update=idle))

    async def _cancel(self, params: v2.CancelSessionNotification) -> None:
        if (session := self._sessions.get(params.session_id)) is not None:
            session.waiting = []
            self._changed.notify_all()
        await self.link.notify(v2.methods.SESSION_CANCEL, params)

    async def fail_turns(self, error: RpcError) -> None:
        for session_id, session in self._sessions.items():
            if session.in_turn:
                self._fail_turn(session_id, error)

    # From the agent

    def expects(self, session_id: str) -> bool:
        return session_id in self._sessions or session_id in self._children or self.opening > 0

    def receive(self, session_id: str, update: v2.SessionUpdate) -> Awaitable[None] | None:
        link, connection = self.link, self.handler.connection
        params = link.like_received(v2.UpdateSessionNotification(session_id=session_id, update=update), self._context)
        link.received = None
        if self._muted and session_id in self._muted and not isinstance(update, _NOT_HISTORY):
            return None
        if isinstance(update, _LOOKED_AT) and self._needs_patches(session_id, update):
            return self._send_with_patches(params)
        self._post(params)
        return connection.drain() if connection.outbox.overfull else None

    def _needs_patches(self, session_id: str, update: v2.SessionUpdate) -> bool:
        """Note what the update says of its session, and tell whether it has diffs."""
        if isinstance(update, v2.IdleStateUpdate):
            if update.stop_reason and (session := self._sessions.get(session_id)) and session.running:
                session.running.ending = {"stopReason": update.stop_reason, "error": update.error}
        elif isinstance(update, v2.SubagentUpdate):
            self._children.add(update.session_id)
        elif isinstance(update, v2.SessionInfoUpdate) and update.title is not v2.UNSET and session_id in self._sessions:
            self._sessions[session_id].title = update.title
        return isinstance(update, v2.ToolCallUpdate) and bool(diffs_in(update))

    def _post(self, params: v2.UpdateSessionNotification) -> None:
        try:
            self.handler.connection.post(_UPDATE, params)
        except LimitError:
            self._context.left_out("an update that grew past Limits.max_message_bytes")

    async def _send(self, session_id: str, *updates: v2.SessionUpdate) -> None:
        for update in updates:
            self._post(v2.UpdateSessionNotification(session_id=session_id, update=update))
        await self.handler.connection.drain()

    async def _send_with_patches(self, params: v2.UpdateSessionNotification) -> None:
        await _add_patches(params.update)
        self._post(params)
        await self.handler.connection.drain()

    async def _tell(self, method: Method[Any], params: Any) -> Any:
        connection = self.handler.connection
        send: Any = connection.call if isinstance(method, Request) else connection.notify
        return await send(method, params)

    async def _ask_permission(self, params: v2.RequestPermissionRequest) -> Any:
        """A v2 session says that it waits for the user."""
        if isinstance(params.subject, v2.ToolCallPermissionSubject):
            await _add_patches(params.subject.tool_call)
        session_id = params.session_id
        session = self._sessions.get(session_id) or _Session("")
        session.asking += 1
        try:
            if session.in_turn and session.asking == 1:
                await self._send(session_id, v2.RequiresActionStateUpdate())
            return await self._tell(v2.methods.SESSION_REQUEST_PERMISSION, params)
        finally:
            session.asking -= 1
            if session.in_turn and not session.asking and not self.handler.connection.error:
                self._post(v2.UpdateSessionNotification(session_id=session_id, update=v2.RunningStateUpdate()))


_LOOKED_AT = (v2.ToolCallUpdate, v2.IdleStateUpdate, v2.SubagentUpdate, v2.SessionInfoUpdate)
_NOT_HISTORY = (v2.AvailableCommandsUpdate, v2.ConfigOptionUpdate, v2.SessionInfoUpdate, v2.UsageUpdate)


async def _add_patches(call: Any) -> None:
    for diff in diffs_in(call):
        if is_quick_to_patch(diff):
            add_patch(diff)
        else:
            await anyio.to_thread.run_sync(add_patch, diff)
        diff.meta = without_texts(diff.meta)
