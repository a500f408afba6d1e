"""The client's handle on an agent: its sessions, its sign-in, and the connection under them."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import anyio

from acpgen import v1, v2
from acpgen._shared.v1_adapter.twins import recast
from acpgen._shared.values import as_list
from acpgen.client.dialects import V1, V2
from acpgen.client.handlers import V1Handler, V2Handler
from acpgen.client.session import McpServer, Session, Setup, StrPath, absolute, missing_is_fine
from acpgen.client.settings import Settings
from acpgen.client.sign_in import Command, SignInRequired, sign_in_at_terminal
from acpgen.rpc.client import negotiate
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import (
    Code,
    ConnectionClosed,
    LimitError,
    ProcessError,
    ProtocolError,
    RemoteError,
    RpcError,
    UsageError,
    VersionError,
)
from acpgen.rpc.handler import Offer
from acpgen.rpc.jobs import handling
from acpgen.rpc.log import log
from acpgen.rpc.transport import Transport

if TYPE_CHECKING:
    from anyio.abc import TaskGroup, TaskStatus

T = TypeVar("T")


class AgentConnection:
    """Made by `connect`."""

    stubs: v1.AgentCaller | v2.AgentCaller
    """The generated calls of the agreed version, for anything that this layer does not cover."""

    def __init__(
        self, settings: Settings, dial: Callable[[], Transport], command: Command | None, tasks: "TaskGroup"
    ) -> None:
        self.last_auth_status: v2.AuthStatusResponse | None = None
        """What the agent last said about its sign-in, asked or not."""
        self._settings, self._dial, self._command, self._tasks = settings, dial, command, tasks
        self._dialect: V1 | V2
        self._sessions: dict[str, Session] = {}
        """The sessions that are open on this connection, subagents included."""
        self._to_resume: dict[str, Session] = {}
        """The sessions that the user has opened and not closed, on any connection."""
        self._opening = self._early_bytes = 0
        self._early: list[tuple[str, Callable[[Session], Awaitable[None]]]] = []
        self._listening_task: int | None = None
        self._reconnecting = anyio.Lock(fast_acquire=True)
        self._hosted: anyio.Event | None = None
        self._left = False

    @property
    def protocol(self) -> Literal[1, 2]:
        return 1 if isinstance(self.stubs, v1.AgentCaller) else 2

    @property
    def info(self) -> v2.Implementation | None:
        """The agent's name and version. A v1 agent need not give them."""
        return self._dialect.info

    @property
    def connected(self) -> bool:
        return self.stubs.connection.error is None

    # Sessions

    async def new_session(
        self,
        cwd: StrPath = os.curdir,
        *,
        additional_directories: Sequence[StrPath] = (),
        mcp_servers: Sequence[McpServer] = (),
        system_prompt: v2.SystemPrompt | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Session:
        """Start a conversation.

        Raises:
            SignInRequired: Call `login` first.
        """
        setup = Setup(absolute(cwd), _folders(additional_directories), mcp_servers, system_prompt, meta)
        self._opening += 1
        try:
            result: v1.NewSessionResponse | v2.NewSessionResponse = await self._call(self._dialect.new(setup))
            if result.session_id in self._sessions:
                raise ProtocolError("the agent gave a new session the id of one that is open")
            session = Session(self, result.session_id, setup)
            self._dialect.opened(session, result)
            await self._register(session)
            self._to_resume[session.id] = session
            return session
        finally:
            self._opening -= 1
            if not self._opening:
                self._early, self._early_bytes = [], 0

    async def resume_session(
        self,
        session_id: str,
        cwd: StrPath = os.curdir,
        *,
        replay: bool = True,
        additional_directories: Sequence[StrPath] = (),
        mcp_servers: Sequence[McpServer] = (),
        system_prompt: v2.SystemPrompt | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Session:
        """Open an earlier conversation. With `replay`, its view holds whatever history the agent can give.

        For a session that was opened here and has not been closed, this returns the same object.
        """
        setup = Setup(absolute(cwd), _folders(additional_directories), mcp_servers, system_prompt, meta)
        session = self._to_resume.get(session_id) or Session(self, session_id, setup)
        await session._resume(setup, replay)
        return session

    async def list_sessions(self, cwd: StrPath | None = None) -> list[v2.SessionInfo]:
        """Every page of the agent's sessions, or of those in one directory."""
        found: list[v2.SessionInfo] = []
        cursor: str | None = None
        seen: set[str] = set()
        while True:
            listing = self.stubs.session_list(cwd=None if cwd is None else absolute(cwd), cursor=cursor)
            page: v1.ListSessionsResponse | v2.ListSessionsResponse = await self._call(listing)
            found += recast(page.sessions, list[v2.SessionInfo])
            cursor = page.next_cursor
            if cursor is None or (not cursor and self.protocol == 1):  # DEC-9
                return found
            if cursor in seen:
                raise ProtocolError("the agent's list of sessions repeats a cursor, and so never ends")
            seen.add(cursor)

    async def delete_session(self, session_id: str) -> None:
        """Have the agent forget a session for good."""
        await self._call(missing_is_fine(self.stubs.session_delete(session_id=session_id)))
        if session := self._to_resume.get(session_id):
            await session.close()

    # Sign-in

    @property
    def auth_methods(self) -> Sequence[v2.AuthMethod]:
        """The ways to sign in. That there are some does not mean that one is needed (CAP-3)."""
        return self._dialect.auth_methods

    async def login(self, method_id: str) -> None:
        """Sign in. A terminal method runs the agent's command on this process's terminal, then reconnects."""
        methods = {method.method_id: method for method in self.auth_methods}
        if (method := methods.get(method_id)) is None:
            offered = ", ".join(map(repr, methods)) or "none"
            raise UsageError(f"the agent has no sign-in method {method_id!r}; it has {offered}")
        if not isinstance(method, v2.AuthMethodTerminal):
            return await self._call(self._dialect.login(method_id))
        if self._command is None:
            raise UsageError(f"sign-in method {method_id!r} runs the agent's command, so connect must be given one")
        await sign_in_at_terminal(self._command, method)
        try:
            return await self.reconnect(force=True)
        except RemoteError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return log.warning("signed in, but the restarted agent no longer has a session that was open")

    async def logout(self) -> None:
        await self._dialect.logout()

    async def auth_status(self) -> v2.AuthStatusResponse:
        status: v2.AuthStatusResponse = recast(await self.stubs.auth_status(), v2.AuthStatusResponse)
        self.last_auth_status = status
        return status

    # The connection

    async def reconnect(self, *, timeout: float = 30.0, force: bool = False) -> None:
        """If the connection is lost, make a new one and resume every open session with its history.

        No prompt is sent again: see `Session.retry`. Any number of tasks may call this for the same loss. If a session
        cannot be resumed the others still are, and then its error is raised.

        Args:
            timeout: How long to keep trying a server that cannot be reached.
            force: Replace the connection even if it seems to work.
        """
        async with self._reconnecting:
            if force or not self.connected:
                await self._redial(anyio.current_time() + timeout)
            errors = []
            for session in [each for each in self._to_resume.values() if each.id not in self._sessions]:
                try:
                    await session.resume()
                except (RemoteError, UsageError) as error:
                    errors.append(error)
            if errors:
                raise errors[0]

    async def _redial(self, deadline: float) -> None:
        self.stubs.connection.close()
        assert self._hosted is not None
        await self._hosted.wait()
        self._sessions.clear()
        self._listening_task, pause = None, 0.05
        while True:
            if self._left:
                raise UsageError("cannot reconnect after the connect block has ended")
            try:
                return await self._open([self.protocol])
            except ConnectionClosed as error:
                # A command that fails, or a refusal such as HTTP 401, would only do so again.
                lasting = isinstance(error, ProcessError) or getattr(error, "status", None) in (401, 403, 404)
                if lasting or anyio.current_time() + pause > deadline:
                    raise
            await anyio.sleep(pause)
            pause = min(pause * 2, 2.0)

    async def _connect(self) -> None:
        settings = self._settings
        if settings.protocol is not None:
            return await self._open([settings.protocol])
        if settings.files is None and settings.terminals is None:
            return await self._open([2, 1])
        try:
            return await self._open([1])  # Only v1 has them (MAP-12).
        except VersionError:
            log.warning("the agent does not speak ACP v1, so it cannot use this client's files or terminals")
            return await self._open([2])

    async def _open(self, versions: Sequence[int]) -> None:
        offers: list[Offer[Any]] = [(V1Handler if each == 1 else V2Handler)(self).offer() for each in versions]
        timeout = self._settings.connect_timeout
        with anyio.move_on_after(timeout):
            await self._tasks.start(self._host, offers)
            return
        raise ConnectionClosed(f"the agent did not answer initialize within connect_timeout ({timeout:g} s)")

    async def _host(self, offers: Sequence[Offer[Any]], task_status: "TaskStatus[None]") -> None:
        """Hold one connection open. It has a task of its own so that any task can replace it."""
        settings, hosted = self._settings, anyio.Event()
        try:
            async with negotiate(self._dial(), *offers, limits=settings.limits, strict=settings.strict) as stubs:
                self.stubs, self._hosted = stubs, hosted
                self._dialect = V1(stubs) if isinstance(stubs, v1.AgentCaller) else V2(stubs)
                task_status.started()
                await stubs.connection.wait_closed()
        finally:
            hosted.set()

    async def _leave(self) -> None:
        self._left = True
        if self._hosted is None:
            return
        connection = self.stubs.connection
        try:
            # The end of input alone would let the agent work on for a grace.
            with anyio.move_on_after(connection.limits.flush_timeout, shield=True), suppress(ConnectionClosed):
                for session in [each for each in self._sessions.values() if each._runs and not connection.error]:
                    await session.cancel()
        finally:
            connection.close()

    async def _closed(self, connection: Connection) -> None:
        if self._hosted is None or connection is not self.stubs.connection:
            return
        sessions = [*self._sessions.values()]
        for session in sessions:
            if session.view.busy:
                session.view.apply(v2.UnknownStateUpdate())
            for run in session._runs:
                run.lose_connection()
        await self._release_terminals(sessions)
        for session in sessions:
            await session.wait()

    # For sessions and handlers

    async def _call(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except RemoteError as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, RemoteError) and error.code == Code.AUTH_REQUIRED:
            return SignInRequired(error.message, error.data, self.auth_methods)
        return error

    def _session(self, session_id: str) -> Session:
        if (session := self._sessions.get(session_id)) is None:
            raise RpcError(Code.NOT_FOUND, "Unknown session", {"sessionId": session_id})
        return session

    def _forget(self, session: Session) -> None:
        for each in session._family():
            if self._sessions.get(each.id) is each:
                del self._sessions[each.id]

    async def _release_terminals(self, sessions: Sequence[Session]) -> None:
        if self._settings.terminals is not None:
            await self._settings.terminals.release_all(sessions)

    def _keep_early(self, session_id: str, deliver: Callable[[Session], Awaitable[None]]) -> None:
        """An update can come before the response that names its session (SES-1)."""
        if not self._opening:
            log.debug("dropped an update for a session that is not open")
            return
        connection, message = self.stubs.connection, handling.get()
        self._early.append((session_id, deliver))
        self._early_bytes += message.size if message else 0
        if len(self._early) > connection.limits.max_backlog or self._early_bytes > connection.limits.max_backlog_bytes:
            connection.abort(LimitError("updates for unknown sessions passed Limits.max_backlog or max_backlog_bytes"))

    async def _register(self, session: Session) -> None:
        """Hand over the early updates. Until they are done, later ones join them, so the order holds."""
        while mine := [deliver for session_id, deliver in self._early if session_id == session.id]:
            self._early = [entry for entry in self._early if entry[0] != session.id]
            for deliver in mine:
                await deliver(session)
        self._sessions[session.id] = session
        if self._early:
            for child in [*session.subagents.values()]:
                await self._register(child)


def _folders(paths: Sequence[StrPath]) -> list[str]:
    return [absolute(path) for path in as_list(paths)]
