"""The client without `await`, for scripts and notebooks. It runs the async client in a thread of its own."""

import atexit
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from functools import partial, wraps
from threading import get_ident
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, overload

from anyio.from_thread import BlockingPortal, start_blocking_portal

import acpgen.client as client  # Apart from v2: pyright finds one portion of a namespace package for each statement.
from acpgen import v2
from acpgen.client.turns import Content, Prompt, Turn
from acpgen.client.view import View
from acpgen.rpc.errors import ConnectionClosed, UsageError

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")


class _Loop:
    def __init__(self, portal: BlockingPortal) -> None:
        self.portal, self.thread, self.running = portal, portal.call(get_ident), True

    @overload
    def call(self, function: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    def call(self, function: Callable[[], T]) -> T: ...
    def call(self, function: Callable[[], Any]) -> Any:
        if not self.running:
            raise ConnectionClosed("the connection is closed")
        if get_ident() == self.thread:
            raise UsageError("a callback cannot make a blocking call; make it async, and await the session it is given")
        future = self.portal.start_task_soon(function)
        try:
            return future.result()
        except BaseException:
            future.cancel()  # Ctrl+C in this thread cancels the call, and so the turn.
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
        updates = self._loop.call(self._stream.__aiter__)
        try:
            # A crossing between threads costs as much as many updates, so each takes all that are waiting.
            while batch := self._loop.call(updates.batch):
                yield from batch
        finally:
            with suppress(ConnectionClosed, UsageError):
                self._loop.call(updates.close)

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
    set_title = _blocks(client.Session.set_title)
    cancel_tool_call = _blocks(client.Session.cancel_tool_call)
    cancel_terminal = _blocks(client.Session.cancel_terminal)
    resume = _blocks(client.Session.resume)
    close = _blocks(client.Session.close)

    def stream(self, content: Content, *, idempotency_key: str | None = None) -> Stream:
        return Stream(self.aio.stream(content, idempotency_key=idempotency_key), self._loop)

    @property
    def id(self) -> str:
        return self.aio.id

    @property
    def cwd(self) -> str:
        return self.aio.cwd

    @property
    def view(self) -> View:
        """Another thread updates it, so during a turn copy a dict before looping over it."""
        return self.aio.view

    @property
    def interrupted(self) -> Prompt | None:
        return self.aio.interrupted

    @property
    def subagents(self) -> dict[str, "Session"]:
        return {id: Session(child, self._loop) for id, child in self.aio.subagents.copy().items()}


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
            super().__init__(stack.enter_context(loop.portal.wrap_async_context_manager(connecting)), loop)
            self._stack = stack.pop_all()
        atexit.register(self.close)

    @property
    def protocol(self) -> Literal[1, 2]:
        return self.aio.protocol

    @property
    def info(self) -> v2.Implementation | None:
        return self.aio.info

    @property
    def connected(self) -> bool:
        return self.aio.connected

    @property
    def auth_methods(self) -> Sequence[v2.AuthMethod]:
        return self.aio.auth_methods

    def close(self) -> None:
        self._loop.running = False
        atexit.unregister(self.close)
        self._stack.close()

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
