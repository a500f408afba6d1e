"""The connection to an agent, from the handshake through sign-in and reconnecting to its close."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import anyio

from acpgen import v2
from acpgen._shared.agent_link import AgentLink, V2AgentLink, ask_for_every_update, find_method
from acpgen._shared.dialer import Dialer
from acpgen._shared.paths import StrPath, absolute
from acpgen.client._calls import call, call_unless_missing, explained, optional_method
from acpgen.client._sessions import Sessions
from acpgen.client._settings import Settings
from acpgen.client._sign_in import Approver, runs_a_command, sign_in_at_terminal
from acpgen.conversions import adopt
from acpgen.rpc import codec
from acpgen.rpc.client import negotiate
from acpgen.rpc.errors import (
    CapabilityError,
    Code,
    ConnectionClosed,
    ProcessError,
    ProtocolError,
    RemoteError,
    UsageError,
    VersionError,
)
from acpgen.rpc.log import log
from acpgen.rpc.method import Notification, P, R, Request, Route

if TYPE_CHECKING:
    from acpgen._shared.v1_adapter.agent_link import Stubs

    # Older pins of the schema lack it.
    from acpgen.v2 import AuthStatusResponse  # type: ignore[attr-defined, unused-ignore]


class AgentBase:
    """The part of `AgentConnection` that makes no sessions."""

    def __init__(self, settings: Settings, dialer: Dialer, sessions: Sessions, routes: Sequence[Route]) -> None:
        self.last_auth_status: AuthStatusResponse | None = None
        """What the agent last said about its sign-in, asked or not."""
        self._settings, self._dialer, self._sessions, self._routes = settings, dialer, sessions, [*routes]
        self._reconnecting = anyio.Lock(fast_acquire=True)
        self._dialing: Callable[[], None] | None = None
        self._closed = False
        if status_update := find_method(v2.methods.BINDINGS.methods, "auth/status_update"):
            self._routes.insert(0, Route(status_update, self._note_auth_status))

    @property
    def _link(self) -> AgentLink:
        return self._sessions.link

    @property
    def protocol(self) -> Literal[1, 2]:
        return self._link.version

    @property
    def info(self) -> v2.Implementation | None:
        """The agent's name and version. A v1 agent need not give them."""
        return self._link.info

    @property
    def capabilities(self) -> v2.AgentCapabilities:
        return self._link.handshake.capabilities

    @property
    def meta(self) -> dict[str, Any] | None:
        """The `_meta` of the agent's half of the handshake."""
        return self._link.handshake.meta

    @property
    def connected(self) -> bool:
        return self._link.connection.error is None

    @property
    def stubs(self) -> "Stubs":
        """The generated calls of the agreed version."""
        return cast("Stubs", self._link.agent)

    # Any method

    async def call(self, method: Request[P, R], params: P) -> R:
        """Send any request of v2 or an extension, whichever version is spoken.

        The method and its params may be of an unstable, a pydantic or your own generated package.
        """
        link, own = self._link, self._own(method)
        try:
            if link.version == 2 and own is not method:  # The result may have members that only its package knows.
                result = method.decode_result(await link.connection.call_undecoded(own, params))
            elif own in v2.methods.BINDINGS.methods:
                result = await link.call(own, adopt(params, own.params))
                result = result if own is method else method.decode_result(codec.encode(result))
            else:
                result = await link.call(own, params)
        except RemoteError as error:
            raise explained(error, link) from None
        if state := self._sessions.get(getattr(params, "session_id", "")):
            state.view.apply(result if own is method else own.decode_result(codec.encode(result)))
        return result

    async def notify(self, method: Notification[P], params: P) -> None:
        """Like `call`, for a notification."""
        own = self._own(method)
        await self._link.notify(own, params if own is method else adopt(params, own.params))

    def _own(self, method: Any) -> Any:
        """The method as this package has it. One of the agreed version's own is sent as it is."""
        if method in self._link.acp_bindings.methods:
            return method
        return find_method(v2.methods.BINDINGS.methods, method.name) or method

    async def list_sessions(self, cwd: StrPath | None = None) -> list[v2.SessionInfo]:
        """Every page of the agent's sessions, or of those in one directory."""
        found: list[v2.SessionInfo] = []
        request, seen = v2.ListSessionsRequest(cwd=None if cwd is None else absolute(cwd)), set()
        while True:
            page = await call(self._link, v2.methods.SESSION_LIST, request)
            found += page.sessions
            if page.next_cursor is None:
                return found
            if page.next_cursor in seen:
                raise ProtocolError("the agent's list of sessions repeats a cursor, and so never ends")
            seen.add(page.next_cursor)
            request.cursor = page.next_cursor

    async def delete_session(self, session_id: str) -> None:
        """Have the agent forget a session for good."""
        await call_unless_missing(self._link, v2.methods.SESSION_DELETE, v2.DeleteSessionRequest(session_id=session_id))
        if state := self._sessions.kept.get(session_id):
            await self._sessions.close(state)

    # Sign-in

    @property
    def auth_methods(self) -> Sequence[v2.AuthMethod]:
        """The ways to sign in. That there are some does not mean that one is needed."""
        return self._link.handshake.auth_methods

    async def login(
        self, method_id: str, *, approve: Approver | None = None, meta: dict[str, Any] | None = None
    ) -> None:
        """Sign in. A terminal method runs a command on this process's terminal, then reconnects.

        Args:
            approve: Shown such a command, and returns True to let it run. Without it, the user is asked on the terminal
                whenever the agent chose the program or any variable.
        """
        methods = {method.method_id: method for method in self.auth_methods}
        if (method := methods.get(method_id)) is None:
            offered = ", ".join(map(repr, methods)) or "none"
            raise UsageError(f"the agent has no sign-in method {method_id!r}; it has {offered}")
        launch = self._dialer.launch
        if launch is None and isinstance(method, v2.AuthMethodTerminal):
            raise UsageError(f"sign-in method {method_id!r} runs the agent's command, so connect must be given one")
        if launch is None or not runs_a_command(method):
            await call(self._link, v2.methods.AUTH_LOGIN, v2.LoginAuthRequest(method_id=method_id, meta=meta))
            return
        await sign_in_at_terminal(method, launch, approve)
        try:
            await self.reconnect(force=True)
        except RemoteError as error:
            if error.code != Code.NOT_FOUND:
                raise
            log.warning("signed in, but the restarted agent no longer has a session that was open")

    async def logout(self, *, meta: dict[str, Any] | None = None) -> None:
        await self._link.call(v2.methods.AUTH_LOGOUT, v2.LogoutAuthRequest(meta=meta))

    async def auth_status(self) -> "AuthStatusResponse":
        method = optional_method("auth/status")
        status: AuthStatusResponse = await self._link.call(method, method.params())
        self.last_auth_status = status
        return status

    async def _note_auth_status(self, params: Any) -> None:
        self.last_auth_status = codec.decode(codec.encode(params), optional_method("auth/status").result)

    # The connection's life

    async def open(self) -> Self:
        """Make the first connection. `connect` calls this."""
        settings = self._settings
        try:
            if settings.protocol is not None or not (settings.files or settings.terminals):
                await self._dial([settings.protocol] if settings.protocol else [2, 1])
                return self
            try:
                await self._dial([1])
            except VersionError:
                log.warning("the agent does not speak ACP v1, so it cannot use this client's files or terminals")
                await self._dial([2])
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self._dialer.join()
            raise
        return self

    async def reconnect(self, *, timeout: float = 30.0, force: bool = False) -> None:
        """If the connection is lost, make a new one and resume every open session with its history.

        No prompt is sent again: see `Session.retry`. Any number of tasks may call this for the same loss. If a session
        cannot be resumed the others still are, and then its error is raised.

        Args:
            timeout: How long to keep trying a server that cannot be reached, or whose session store is down.
            force: Replace the connection even if it seems to work.
        """
        async with self._reconnecting:
            self._sessions.reconnecting = True
            try:
                deadline, pause = anyio.current_time() + timeout, 0.05
                while (error := await self._restore(force)) is not None:
                    if not _may_pass(error) or anyio.current_time() + pause > deadline:
                        raise error
                    await anyio.sleep(pause)
                    force, pause = False, min(pause * 2, 2.0)
            finally:
                self._sessions.reconnecting = False

    async def _restore(self, force: bool) -> Exception | None:
        """Try once to connect and to resume. The error that it returns is one that may pass, if there is one."""
        sessions, errors = self._sessions, []
        try:
            if force or not self.connected:
                await self._link.connection.aclose()
                await sessions.disconnected(self._link)
                await self._dial([self.protocol])
            for state in [each for each in sessions.kept.values() if not sessions.is_open(each)]:
                try:
                    await sessions.resume(state, state.setup, state.given_tools, replay=True)
                except (RemoteError, UsageError) as error:
                    errors.append(error)
        except ConnectionClosed as error:
            return error
        return max(errors, key=_may_pass, default=None)

    async def _dial(self, versions: Sequence[int]) -> None:
        settings, links = self._settings, [*map(self._new_link, versions)]
        if self._closed:
            raise UsageError("cannot reconnect once the connection has been closed")
        offers = [link.offer(self._hello()) for link in links]
        with anyio.move_on_after(settings.connect_timeout) as scope:
            self._dialing = scope.cancel
            stubs = await negotiate(self._dialer.dial(), *offers, limits=settings.limits, strict=settings.strict)
            self._sessions.use(next(link for link in links if link.acp_bindings is stubs.connection.bindings))
            if not self._closed:
                return
        if self._closed:
            await self._link.connection.aclose()
            raise UsageError("the connection was closed while it was being made again")
        raise ConnectionClosed(
            f"the agent did not answer initialize within connect_timeout ({settings.connect_timeout:g} s)"
        )

    def _new_link(self, version: int) -> AgentLink:
        if version == 2:
            return V2AgentLink(self._sessions, self._routes, self._settings.additions)
        from acpgen._shared.v1_adapter.agent_link import V1AgentLink

        return V1AgentLink(
            self._sessions, self._routes, self._settings.files, self._settings.terminals, self._settings.additions
        )

    def _hello(self) -> v2.InitializeRequest:
        settings = self._settings
        capabilities: dict[str, Any] = {}
        if settings.elicit is not None:
            capabilities["elicitation"] = {mode: {} for mode in settings.elicit_modes}
        if self._dialer.launch is not None:
            # Some agents give their sign-in command only under this key of `_meta`.
            capabilities |= {"auth": {"terminal": {}}, "_meta": {"terminal-auth": True}}
        ask_for_every_update({"capabilities": capabilities}, v2.methods.SESSION_UPDATE)
        offered = codec.decode(codec.encode(capabilities), v2.ClientCapabilities)
        return v2.InitializeRequest(protocol_version=2, info=settings.info, capabilities=offered, meta=settings.meta)

    async def aclose(self) -> None:
        """Cancel any turn, close the connection, and end the agent's process if there is one. Any task may call it."""
        self._closed, connection = True, self._link.connection
        if self._dialing is not None:
            self._dialing()
        try:
            # The end of input alone would let the agent work on for a grace.
            with anyio.move_on_after(connection.limits.flush_timeout, shield=True):
                with suppress(ConnectionClosed, CapabilityError):
                    await self._sessions.cancel_all()
        finally:
            connection.close()
        try:
            await connection.aclose()
        finally:
            await self._sessions.tools.stop_all()
        await self._dialer.join()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.aclose()


def _may_pass(error: Exception) -> bool:
    """A command that fails, or a refusal such as HTTP 401, would only do so again."""
    if isinstance(error, RemoteError):
        # An agent on acpgen 0.1 gives only the message.
        return error.data == {"reason": "store_unavailable"} or error.message == "The session store is unavailable"
    lasting = isinstance(error, ProcessError) or getattr(error, "status", None) in (401, 403, 404)
    return isinstance(error, ConnectionClosed) and not lasting
