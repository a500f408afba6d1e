"""The client without `await`, for scripts and notebooks. It runs the async client in a thread of its own."""

import atexit
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from functools import partial, wraps
from inspect import isawaitable
from threading import Lock, get_ident
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, overload

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

import acpgen.client as client  # Apart from v2: pyright finds one portion of a namespace package for each statement.
from acpgen import v2
from acpgen._shared.additions import Extra
from acpgen._shared.paths import StrPath
from acpgen._shared.view import View
from acpgen.client._turn import Content, Prompt, Turn
from acpgen.rpc.errors import ConnectionClosed, UsageError
from acpgen.rpc.method import Notification, Request

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A", covariant=True)
Params = TypeVar("Params")


_SIGNAL_CHECK = 0.1
"""A wait with no time limit does not end at Ctrl+C on Windows, nor anywhere if another thread gets the signal."""


class _Call:
    """One call from another thread. It exists before it is started, so that it can be cancelled at any moment."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._scope: anyio.CancelScope | None = None
        self.finished = self._cancelled = False
        self._result: Any = None
        self._error: BaseException | None = ConnectionClosed("the connection is closed")
        # A bare lock, because Ctrl+C can leave the lock inside a Future or an Event held.
        self._running = Lock()
        self._running.acquire()

    async def run(self) -> None:
        try:
            with anyio.CancelScope() as self._scope:
                if not self._cancelled:
                    result = self._function()
                    self._result, self._error = await result if isawaitable(result) else result, None
        except (Exception, SystemExit) as error:
            self._error = error
        finally:
            self.finished = True
            self._running.release()

    def cancel(self) -> None:
        self._cancelled = True
        if self._scope is not None:
            self._scope.cancel()

    def result(self) -> Any:
        while not self._running.acquire(timeout=_SIGNAL_CHECK):
            pass
        if self._error is not None:
            raise self._error
        return self._result


class _Loop:
    def __init__(self, portal: BlockingPortal) -> None:
        self.portal, self.thread, self.running = portal, portal.call(get_ident), True

    def check_thread(self) -> None:
        if get_ident() == self.thread:
            raise UsageError("a callback cannot make a blocking call; make it async, and await the session it is given")

    @overload
    def call(self, function: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    def call(self, function: Callable[[], T]) -> T: ...
    def call(self, function: Callable[[], Any]) -> Any:
        if not self.running:
            raise ConnectionClosed("the connection is closed")
        self.check_thread()
        call = _Call(function)
        try:
            self.portal.start_task_soon(call.run)
            return call.result()
        except BaseException:
            if not call.finished:  # Ctrl+C in this thread cancels the call, and so the turn.
                self.portal.start_task_soon(call.cancel)
            raise


class _Blocking(Generic[A]):
    def __init__(self, aio: A, loop: _Loop) -> None:
        self.aio = aio
        """The async object behind this one, which callbacks are given. Use it only in them."""
        self._loop = loop

    def run(self, function: Callable[[A], Awaitable[T]]) -> T:
        """Await anything that has no blocking form, such as a call on `stubs`."""
        return self._loop.call(partial(function, self.aio))


def _blocks(method: Callable[Concatenate[A, P], Awaitable[T]]) -> Callable[Concatenate[_Blocking[A], P], T]:
    @wraps(method)
    def call(self: _Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run(lambda aio: method(aio, *args, **kwargs))

    return call


class Stream:
    """The updates of one turn, for a `for` loop. Leaving the loop early cancels the turn."""

    def __init__(self, stream: client.Stream, loop: _Loop) -> None:
        self._stream, self._loop = stream, loop

    def __iter__(self) -> Iterator[v2.SessionUpdate]:
        try:
            updates = self._loop.call(self._stream.__aiter__)
            # A crossing between threads costs as much as many updates, so each takes all that are waiting.
            while batch := self._loop.call(updates.batch):
                yield from batch
        finally:
            with suppress(UsageError):
                self.close()

    def close(self) -> None:
        """See `acpgen.client.Stream.aclose`."""
        with suppress(ConnectionClosed):
            self._loop.call(self._stream.aclose)

    @property
    def turn(self) -> Turn:
        return self._stream.turn


class Session(_Blocking[client.Session]):
    """See `acpgen.client.Session`."""

    prompt = _blocks(client.Session.prompt)
    retry = _blocks(client.Session.retry)
    cancel = _blocks(client.Session.cancel)
    wait = _blocks(client.Session.wait)
    set_option = _blocks(client.Session.set_option)
    set_mode = _blocks(client.Session.set_mode)
    set_model = _blocks(client.Session.set_model)
    set_title = _blocks(client.Session.set_title)
    cancel_tool_call = _blocks(client.Session.cancel_tool_call)
    cancel_terminal = _blocks(client.Session.cancel_terminal)
    resume = _blocks(client.Session.resume)
    close = _blocks(client.Session.close)

    def stream(
        self,
        content: Content,
        *,
        idempotency_key: str | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> Stream:
        return Stream(self.aio.stream(content, idempotency_key=idempotency_key, meta=meta, extra=extra), self._loop)

    def fork(self, cwd: StrPath | None = None, *, meta: dict[str, Any] | None = None) -> "Session":
        return Session(self.run(lambda session: session.fork(cwd, meta=meta)), self._loop)

    @property
    def id(self) -> str:
        return self.aio.id

    @property
    def cwd(self) -> str:
        return self.aio.cwd

    @property
    def meta(self) -> dict[str, Any] | None:
        return self.aio.meta

    @property
    def opened(self) -> v2.NewSessionResponse | v2.ResumeSessionResponse | None:
        return self.aio.opened

    @property
    def view(self) -> View:
        """Another thread updates it, so during a turn copy a dict before looping over it."""
        return self.aio.view

    @property
    def interrupted(self) -> Prompt | None:
        return self.aio.interrupted

    @property
    def subagents(self) -> dict[str, "Session"]:
        return {id: Session(child, self._loop) for id, child in self.aio.subagents.items()}


def _opens(
    method: Callable[Concatenate[client.AgentConnection, P], Awaitable[client.Session]],
) -> Callable[Concatenate["AgentConnection", P], Session]:
    @wraps(method)
    def call(self: "AgentConnection", /, *args: P.args, **kwargs: P.kwargs) -> Session:
        return Session(_blocks(method)(self, *args, **kwargs), self._loop)

    return call


class AgentConnection(_Blocking[client.AgentConnection]):
    """See `acpgen.client.AgentConnection`. Use it in a `with` block or call `close`; else it closes at exit."""

    new_session = _opens(client.AgentConnection.new_session)
    resume_session = _opens(client.AgentConnection.resume_session)
    list_sessions = _blocks(client.AgentConnection.list_sessions)
    delete_session = _blocks(client.AgentConnection.delete_session)
    login = _blocks(client.AgentConnection.login)
    logout = _blocks(client.AgentConnection.logout)
    auth_status = _blocks(client.AgentConnection.auth_status)
    reconnect = _blocks(client.AgentConnection.reconnect)

    def __init__(self, connecting: AbstractAsyncContextManager[client.AgentConnection]) -> None:
        with ExitStack() as stack:
            loop = _Loop(stack.enter_context(start_blocking_portal()))
            super().__init__(loop.call(connecting.__aenter__), loop)
            self._stack = stack.pop_all()
        atexit.register(self.close)

    @property
    def protocol(self) -> Literal[1, 2]:
        return self.aio.protocol

    @property
    def info(self) -> v2.Implementation | None:
        return self.aio.info

    @property
    def capabilities(self) -> v2.AgentCapabilities:
        return self.aio.capabilities

    @property
    def meta(self) -> dict[str, Any] | None:
        return self.aio.meta

    @property
    def connected(self) -> bool:
        return self.aio.connected

    @property
    def auth_methods(self) -> Sequence[v2.AuthMethod]:
        return self.aio.auth_methods

    def call(self, method: Request[Params, T], params: Params) -> T:
        return self.run(lambda agent: agent.call(method, params))

    def notify(self, method: Notification[Params], params: Params) -> None:
        self.run(lambda agent: agent.notify(method, params))

    def close(self) -> None:
        if self._loop.running:
            self._loop.check_thread()
            atexit.unregister(self.close)
            with self._stack:
                try:
                    self._loop.call(self.aio.aclose)
                finally:
                    self._loop.running = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def _connects(
    function: Callable[P, AbstractAsyncContextManager[client.AgentConnection]],
) -> Callable[P, AgentConnection]:
    @wraps(function)
    def connect(*args: P.args, **kwargs: P.kwargs) -> AgentConnection:
        return AgentConnection(function(*args, **kwargs))

    return connect


connect = _connects(client.connect)
