"""One connection's agent: its answer to each v2 request. The v1 adapter puts the same object before a v1 client."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import msgspec

from acpgen import v2
from acpgen._shared.additions import Additions, with_extra
from acpgen._shared.client_link import FORK, ClientLink, Hook, V2Agent, package_version, with_capabilities
from acpgen.agent._capabilities import capabilities
from acpgen.agent._declared import Declared, Extension, invalid
from acpgen.agent._open_session import OpenSession
from acpgen.agent._own_sessions import OwnSessions, defines
from acpgen.agent._peer import Peer, RequestInfo, current_request
from acpgen.agent._sessions import EverywhereOpen, Sessions
from acpgen.agent._sign_in import SignIn
from acpgen.agent.store import SessionNotFound, Store
from acpgen.rpc import codec
from acpgen.rpc.envelope import Envelope, body
from acpgen.rpc.errors import AcpError, lone
from acpgen.rpc.handler import Route
from acpgen.rpc.incoming import after_response, raw_params

_PINNED = {method.name: method for method in v2.methods.BINDINGS.methods}


class _Handle(msgspec.Struct):
    """Every connection keeps one for each method, and a `partial` would take four times the memory."""

    answer: Callable[..., Awaitable[Any]]
    name: str
    handle: Callable[[Any], Awaitable[Any]]

    def __call__(self, params: Any) -> Awaitable[Any]:
        return self.answer(self.name, self.handle, params)


class AgentConnection:
    def __init__(
        self, declared: Declared, store: Store | OwnSessions, everywhere: EverywhereOpen, link: ClientLink
    ) -> None:
        self._declared = declared
        self._store = store
        self._link = link
        self._peer = Peer(link, declared)
        self._sign_in = SignIn(declared, self._peer)
        self._sessions = Sessions(declared, link, self._peer, store, everywhere)
        if link.version > 1:
            link.connection.responder.on_withdrawn = self._withdrawn

    def routes(self) -> list[Route]:
        """A method that the pinned schema lacks is left out, and so is its capability."""
        own = {name: Route(_PINNED[name], handle) for name, handle in self._handlers() if name in _PINNED}
        if self._declared.fork:
            own[FORK.name] = Route(FORK, self._fork)
        # A method of a v1 package serves v1 clients only, and there takes the place of its v2 namesake.
        for method in sorted(self._declared.extensions, key=lambda method: package_version(method) == 1):
            if package_version(method) != 1 or self._link.version == 1:
                own[method.name] = Route(method, partial(self._extend, self._declared.extensions[method]))
        answer = self._answer
        routes = [Route(method, _Handle(answer, method.name, handle)) for method, handle in own.values()]
        return [*routes, Route(v2.methods.SESSION_CANCEL, self._cancel)]

    def _handlers(self) -> Iterator[tuple[str, Callable[[Any], Awaitable[Any]]]]:
        yield "initialize", self._initialize
        yield "session/new", self._new
        yield "session/resume", self._resume
        yield "session/list", self._list
        yield "session/close", self._close
        yield "session/set_config_option", self._set_option
        yield "session/prompt", self._prompt
        yield "tool_call/cancel", self._cancel_tool_call
        yield "terminal/cancel", self._cancel_terminal
        if isinstance(self._store, Store) or defines(self._store, "delete"):
            yield "session/delete", self._delete
        if isinstance(self._store, Store) or defines(self._store, "save"):
            yield "session/set_title", self._set_title
        if self._declared.needs_sign_in:
            yield "auth/status", self._auth_status
        if self._declared.logins:
            yield "auth/login", self._login
            yield "auth/logout", self._logout

    async def _answer(self, name: str, handle: Callable[[Any], Awaitable[Any]], params: Any) -> Any:
        """What surrounds every request: the author's hooks, and `_meta` both ways."""
        current_request.set(request := RequestInfo(name, params))
        try:
            if name == "initialize":
                self._peer.handshake = params
            for hook in self._declared.request_hooks:
                hook(self._peer, request)
                codec.encode(
                    [request.reply_meta, request.reply_extra]
                )  # It must fail now, not once the request has taken effect.
            result = await handle(params)
        except Exception as error:
            if not self._declared.error_hooks or self._declared.explain(error) in (None, lone(error)):
                raise
            raise self._declared.report(f"the handler of {name}", error) from None
        if request.reply_extra:
            result = (
                result | request.reply_extra if isinstance(result, dict) else with_extra(result, request.reply_extra)
            )
        return _with_meta(result, request.reply_meta) if request.reply_meta else result

    def prompt(self, params: v2.PromptRequest, then: Callable[[Hook], None]) -> Awaitable[v2.PromptResponse]:
        return self._answer("session/prompt", partial(self._prompt, then=then), params)

    async def close(self) -> None:
        await self._sessions.close_all()

    # The handshake and sign-in

    async def _initialize(self, params: v2.InitializeRequest) -> dict[str, Any]:
        declared = self._declared
        info = v2.Implementation(name=declared.name, version=declared.version, title=declared.title)
        methods = self._sign_in.methods(params.capabilities)
        answer = codec.to_wire(v2.InitializeResponse(protocol_version=2, info=info, auth_methods=methods))
        handled = [route.method for route in self.routes() if package_version(route.method) != 1]
        return with_capabilities(answer | capabilities(declared), handled)

    async def _login(self, params: v2.LoginAuthRequest) -> v2.LoginAuthResponse:
        await self._sign_in.login(params.method_id)
        return v2.LoginAuthResponse()

    async def _logout(self, params: v2.LogoutAuthRequest) -> v2.LogoutAuthResponse:
        await self._sign_in.logout()
        return v2.LogoutAuthResponse()

    async def _auth_status(self, params: Any) -> Any:
        return codec.from_wire({"state": await self._sign_in.state()}, _result_of("auth/status"))

    # Sessions

    async def _new(self, params: v2.NewSessionRequest) -> v2.NewSessionResponse:
        await self._sign_in.require()
        opened = await self._sessions.new(params)
        return v2.NewSessionResponse(session_id=opened.record.id, **_offers(opened))

    async def _fork(self, params: v2.ResumeSessionRequest) -> v2.NewSessionResponse:
        async with self._sessions.in_order(params.session_id):
            await self._sign_in.require()
            opened = await self._sessions.new(params, params.session_id)
        return v2.NewSessionResponse(session_id=opened.record.id, **_offers(opened))

    async def _resume(self, params: v2.ResumeSessionRequest) -> v2.ResumeSessionResponse:
        # Queue the request before the sign-in check, so that a later prompt cannot overtake it.
        async with self._sessions.in_order(params.session_id):
            await self._sign_in.require()
            if not (params.replay_from is None or isinstance(params.replay_from, v2.ReplayFromStart)):
                raise invalid("the agent replays only from the start")
            opened = await self._sessions.resume(params)
        return v2.ResumeSessionResponse(**_offers(opened))

    async def _list(self, params: v2.ListSessionsRequest) -> v2.ListSessionsResponse:
        await self._sign_in.require()
        return await self._sessions.page(params)

    async def _close(self, params: v2.CloseSessionRequest) -> v2.CloseSessionResponse:
        await self._sessions.close(params.session_id)
        return v2.CloseSessionResponse()

    async def _delete(self, params: v2.DeleteSessionRequest) -> v2.DeleteSessionResponse:
        async with self._sessions.in_order(params.session_id):
            await self._sign_in.require()
            await self._sessions.delete(params.session_id)
        return v2.DeleteSessionResponse()

    async def _set_title(self, params: Any) -> Any:
        await self._sign_in.require()
        title = await self._sessions.rename(params.session_id, params.title)
        return codec.from_wire({"title": title}, _result_of("session/set_title"))

    async def _set_option(self, params: v2.SetSessionConfigOptionRequest) -> v2.SetSessionConfigOptionResponse:
        async with self._sessions.in_order(params.session_id):
            opened = await self._admitted(params.session_id)
            if (option := opened.settings.option(params.config_id)) is None:
                raise invalid("the agent has no such option")
            if isinstance(params, v2.OtherSetSessionConfigOptionRequest) or not option.allows(params.value):
                raise invalid("the value is not one that the option allows")
            for hook in self._declared.config_hooks:
                await hook(opened.session, option.id, params.value)
            await opened.settings.change(option.id, params.value, opened.saver.save)
        return v2.SetSessionConfigOptionResponse(config_options=opened.settings.shown_options())

    async def _active(self, session_id: str) -> OpenSession:
        await self._sessions.after_earlier(session_id)
        return await self._admitted(session_id)

    async def _admitted(self, session_id: str) -> OpenSession:
        """An open session. The sign-in is not checked anew, as a wait could reorder prompts."""
        if not self._sign_in.admitted:
            await self._sign_in.require()
        return self._sessions.active(session_id)

    # Turns

    async def _prompt(
        self, params: v2.PromptRequest, then: Callable[[Hook], None] = after_response
    ) -> v2.PromptResponse:
        opened = await self._active(params.session_id)
        if not params.prompt and self._link.version > 1:
            raise invalid("the prompt is empty")
        for block in params.prompt:
            if type(block) is v2.OtherContentBlock and not self._declared.additions.has_variant(block):
                raise invalid("the prompt holds content of a type that the agent does not support")
        return await opened.prompts.accept(params, then)

    def _withdrawn(self, message: Envelope) -> None:
        """A retry that is cancelled before it starts must still take the prompt that it repeats with it."""
        if message.method == "session/prompt":
            with suppress(AcpError):
                method = self._declared.additions.method(v2.methods.SESSION_PROMPT)
                params = method.decode_params(body(message.params))
                self._sessions.active(params.session_id).prompts.withdraw(params)

    async def _cancel(self, params: v2.CancelSessionNotification) -> None:
        try:
            for hook in self._declared.request_hooks:
                hook(self._peer, RequestInfo("session/cancel", params))
        except Exception as error:  # No hook may keep the user from stopping a turn.
            self._declared.report("a hook on session/cancel", error)
        await self._sessions.cancel(params.session_id)

    async def _cancel_tool_call(self, params: v2.CancelToolCallRequest) -> v2.CancelToolCallResponse:
        opened = await self._root(params.session_id)
        if (cancel := opened.context.cancellable_calls.get((params.session_id, params.tool_call_id))) is None:
            raise invalid("no such tool call can be cancelled")
        cancel()
        return v2.CancelToolCallResponse()

    async def _cancel_terminal(self, params: v2.CancelTerminalRequest) -> v2.CancelTerminalResponse:
        await self._root(params.session_id)
        raise invalid("no such terminal can be cancelled")

    async def _root(self, session_id: str) -> OpenSession:
        """An open session, or the one that a child session works for."""
        try:
            return await self._active(session_id)
        except SessionNotFound:
            if (parent := self._sessions.parent_of(session_id)) is None:
                raise
            return parent

    async def _extend(self, extension: Extension, params: Any) -> Any:
        if not extension.takes_session:
            await self._sign_in.require()
            return await extension.function(self._peer, params)
        given = raw_params()
        if not isinstance(session_id := isinstance(given, dict) and given.get("sessionId"), str):
            raise invalid("sessionId must name an open session")
        return await extension.function((await self._active(session_id)).session, params)


def _offers(opened: OpenSession) -> dict[str, Any]:
    settings = opened.settings
    settings.told = True
    return {"config_options": settings.shown_options(), "available_commands": settings.shown_commands()}


def _result_of(name: str) -> Any:
    """The result type of a method that not every pinned schema has, and whose class this file cannot name."""
    method: Any = _PINNED[name]
    return method.result


def _with_meta(result: Any, meta: dict[str, Any]) -> Any:
    if hasattr(result, "meta") and hasattr(result, "acp_native"):
        result.meta = {**(result.meta or {}), **meta}
    elif isinstance(wire := codec.to_wire({} if result is None else result), dict):
        return wire | {"_meta": {**(wire.get("_meta") or {}), **meta}}
    return result


class V2Handler(v2.Agent):
    """Puts an agent before a v2 client."""

    def __init__(self, make_agent: Callable[[ClientLink], V2Agent], additions: Additions) -> None:
        self._make_agent = make_agent
        self._additions = additions

    @cached_property
    def _agent(self) -> V2Agent:
        return self._make_agent(ClientLink(self.client))

    def acp_routes(self) -> list[Route]:
        return self._additions.routes(self._agent.routes())

    async def on_close(self) -> None:
        await self._agent.close()
