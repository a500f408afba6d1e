"""The object on which an agent is declared."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from acpgen._shared.values import as_list
from acpgen.agent.declared import MODE, Command, Declared, Login, Option, Reply
from acpgen.agent.memory import MemoryStore
from acpgen.agent.peer import Peer
from acpgen.agent.session import S, Session
from acpgen.agent.store import Store
from acpgen.agent.turn import Turn
from acpgen.rpc.errors import UsageError
from acpgen.rpc.handler import Handler
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Bindings, Method, P

if TYPE_CHECKING:
    from acpgen.server.endpoint import Endpoint
    from acpgen.server.guard import Authenticator

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T")


class Agent(Generic[S]):
    """An agent for ACP v1 and v2. Give it a prompt function, then `run` it, mount `asgi()`, or pass it to `serve`.

    Args:
        name: With `version` and `title`, what the agent tells clients about itself.
        store: Where sessions are kept. By default, in memory.
        state: The class of `session.state`, which is called with no arguments. By default, a dict.
        accepts: The prompt content that it understands, beyond text and resource links.
        mcp: The kinds of MCP server that clients may give it. v1 clients may always give stdio ones.
        additional_directories: Whether it honours `session.additional_directories`.
        protocols: The protocol versions to serve.
        max_open_sessions: How many sessions one connection may have open.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        store: Store | None = None,
        state: type[S] | None = None,
        accepts: Sequence[Literal["image", "audio", "resource"]] = (),
        mcp: Sequence[Literal["stdio", "http"]] = ("stdio",),
        additional_directories: bool = False,
        protocols: Sequence[Literal[1, 2]] = (1, 2),
        max_open_sessions: int = 10_000,
    ) -> None:
        if not (store is None or isinstance(store, Store)):
            raise UsageError("store must be a Store, such as acpgen.agent.sql.SqlStore(path)")
        self._protocols = sorted(_among("protocols", protocols, 1, 2))
        if not self._protocols:
            raise UsageError("protocols must name at least one version")
        self._declared = Declared(
            name=name,
            version=version,
            title=title,
            store=MemoryStore() if store is None else store,
            state=state or dict,
            accepts=_among("accepts", accepts, "image", "audio", "resource"),
            mcp=_among("mcp", mcp, "stdio", "http"),
            additional_directories=additional_directories,
            max_open_sessions=max_open_sessions,
        )

    def __repr__(self) -> str:
        return f"Agent({self._declared.name!r})"

    # Turns and sessions

    def prompt(self, function: Callable[[Turn[S]], Reply]) -> Callable[[Turn[S]], Reply]:
        """Declare the function that answers prompts. It may return a stop reason; nothing means `end_turn`."""
        self._declared.prompt = _coroutine(function)
        return function

    def command(
        self, name: str, description: str, *, hint: str | None = None
    ) -> Callable[[Callable[[Turn[S], str], Reply]], Callable[[Turn[S], str], Reply]]:
        """Declare `/name`. Its function gets the turn and the text after the name, of which `hint` tells the user."""
        if name.split() != [name] or name[0] == "/":
            raise UsageError(f"{name!r} cannot name a command: leave out the slash and any whitespace")

        def declare(function: Callable[[Turn[S], str], Reply]) -> Callable[[Turn[S], str], Reply]:
            _add("command", self._declared.commands, name, Command(description, hint, _coroutine(function)))
            return function

        return declare

    def lifespan(self, function: Callable[[Session[S]], AsyncIterator[T]]) -> Callable[[Session[S]], AsyncIterator[T]]:
        """Declare an async generator that sets up each new or resumed session, yields, and cleans up when it closes.

        It has a task of its own, so it can hold `async with` blocks open. What it yields is `session.resources`.
        """
        if not inspect.isasyncgenfunction(function):
            raise UsageError("a lifespan must be an 'async def' that yields once")
        self._declared.lifespan = function
        return function

    def option(
        self,
        option_id: str,
        name: str,
        choices: Mapping[str, str] | Sequence[str] | None = None,
        *,
        default: str | bool | None = None,
        description: str | None = None,
        category: str | None = None,
    ) -> None:
        """Declare a setting in `session.config`: one of `choices` (values, or labels by value), or else a boolean.

        The default is the first choice, or False.
        """
        named = dict(choices) if isinstance(choices, Mapping) else {choice: choice for choice in choices or ()}
        labels = {"name": name, "description": description, "category": category}
        option = Option(labels, named, next(iter(named), False) if default is None else default)
        if isinstance(choices, str) or not (named or choices is None) or not option.allows(option.default):
            raise UsageError(f"the option {option_id!r} needs a list of choices with its default, or a boolean default")
        _add("option", self._declared.options, option_id, option)

    def modes(self, choices: Mapping[str, str] | Sequence[str], *, default: str | None = None) -> None:
        """Declare the values of `session.mode`. Clients see the config option `mode` and, in v1, session modes too."""
        self.option(MODE, "Mode", choices, default=default, category="mode")

    # Sign-in

    def login(
        self, method_id: str, name: str, *, description: str | None = None
    ) -> Callable[[Callable[[Peer], Awaitable[bool]]], Callable[[Peer], Awaitable[bool]]]:
        """Declare a way to sign in, whose function returns True on success. Sessions then need a sign-in."""

        def declare(function: Callable[[Peer], Awaitable[bool]]) -> Callable[[Peer], Awaitable[bool]]:
            _add("login", self._declared.logins, method_id, Login(name, description, _coroutine(function)))
            return function

        return declare

    def terminal_login(
        self,
        method_id: str,
        name: str,
        *,
        args: Sequence[str],
        env: Mapping[str, str] | None = None,
        description: str | None = None,
    ) -> None:
        """Declare a sign-in for which the client runs this program in a terminal, with `args`. It needs `signed_in`."""
        _add("login", self._declared.logins, method_id, Login(name, description, None, as_list(args), env or {}))

    def signed_in(self, function: Callable[[Peer], Awaitable[bool]]) -> Callable[[Peer], Awaitable[bool]]:
        """Declare the check for stored credentials. Without one, each connection must log in."""
        self._declared.signed_in = _coroutine(function)
        return function

    def logout(self, function: Callable[[Peer], Awaitable[None]]) -> Callable[[Peer], Awaitable[None]]:
        """Declare the function that forgets stored credentials."""
        self._declared.logout = _coroutine(function)
        return function

    def extension(
        self, method: Method[P]
    ) -> Callable[[Callable[[Peer, P], Awaitable[T]]], Callable[[Peer, P], Awaitable[T]]]:
        """Declare the handler of an extension `Request` or `Notification`. Like sessions, it needs any sign-in."""
        if not method.name.startswith("_"):
            raise UsageError(f"the name of an extension must start with an underscore, and {method.name!r} does not")

        def declare(function: Callable[[Peer, P], Awaitable[T]]) -> Callable[[Peer, P], Awaitable[T]]:
            self._declared.extensions[method] = _coroutine(function)
            return function

        return declare

    # Serving

    def run(
        self, *, limits: Limits | None = None, strict: bool = False, backend: Literal["asyncio", "trio"] = "asyncio"
    ) -> None:
        """Serve on standard input and output, as editors expect, until the end of input."""
        from acpgen.transports.runner import run_agent

        run_agent(self, limits=limits, strict=strict, backend=backend)

    def asgi(
        self,
        *,
        authenticate: Authenticator | None = None,
        allowed_origins: str | Iterable[str] = (),
        limits: Limits | None = None,
        strict: bool = False,
        websocket_only: bool = False,
    ) -> Endpoint:
        """An ASGI application for HTTP and WebSocket. Sessions belong to the caller that `authenticate` names."""
        from acpgen.server.endpoint import Endpoint

        return Endpoint(
            self,
            authenticate=authenticate,
            allowed_origins=allowed_origins,
            limits=limits,
            strict=strict,
            websocket_only=websocket_only,
        )

    def acp_makers(self) -> Mapping[int, Callable[[], Handler[Any]]]:
        declared = self._declared
        if declared.prompt is None:
            raise UsageError(f"{self!r} has no prompt function: declare one with @agent.prompt")
        if declared.signed_in is None and any(login.function is None for login in declared.logins.values()):
            raise UsageError("a terminal login needs @agent.signed_in, to find the credentials that it stores")
        return {version: partial(self._make, version) for version in self._protocols}

    def acp_all_bindings(self) -> list[Bindings]:
        return [_handler_class(version).acp_bindings for version in self._protocols]

    def _make(self, version: int) -> Handler[Any]:
        handler: Handler[Any] = _handler_class(version)(self._declared)
        return handler


def _handler_class(version: int) -> Any:
    return import_module(f"acpgen.agent.v{version}_handler").AgentHandler


def _coroutine(function: F) -> F:
    if inspect.isasyncgenfunction(function) or (
        inspect.isfunction(function)
        and not inspect.iscoroutinefunction(function)
        and function.__name__ != "<lambda>"
        and not hasattr(function, "__wrapped__")
    ):
        raise UsageError(f"{function.__name__} must be defined with 'async def', and must not yield")
    return function


def _among(what: str, given: Collection[T], *known: T) -> frozenset[T]:
    if not set(given) <= set(known):
        raise UsageError(f"{what} takes a list of any of {', '.join(map(repr, known))}, not {given!r}")
    return frozenset(given)


def _add(what: str, table: dict[str, T], name: str, item: T) -> None:
    if name in table:
        raise UsageError(f"the {what} {name!r} is declared twice")
    table[name] = item
