"""The object on which an agent is declared."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from threading import get_ident
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from acpgen import v2
from acpgen._shared.additions import Additions, Extra
from acpgen._shared.values import as_list
from acpgen.agent._capabilities import CONTENT_KINDS, MCP_KINDS
from acpgen.agent._declared import Declared, Extension, Login, Resource
from acpgen.agent._handler import AgentConnection, V2Handler
from acpgen.agent._own_sessions import OwnSessions
from acpgen.agent._peer import Peer, RequestInfo
from acpgen.agent._session import R, S, Session, SessionTypes
from acpgen.agent._sessions import EverywhereOpen
from acpgen.agent._settings import MODE, Choices, Command, Option, Reply
from acpgen.agent._turn import Turn
from acpgen.agent.memory import MemoryStore
from acpgen.agent.store import Store
from acpgen.rpc.errors import RpcError, UsageError
from acpgen.rpc.handler import Handler
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Bindings, Method, P

if TYPE_CHECKING:
    from acpgen._shared.commands import Terminals
    from acpgen._shared.files import Files
    from acpgen.server import Authenticator, Endpoint

F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T")

_ANSWERED_HERE = frozenset(
    f"session/{name}"
    for name in (
        "new",
        "load",
        "resume",
        "fork",
        "close",
        "delete",
        "prompt",
        "cancel",
        "set_mode",
        "set_config_option",
    )
) | {"initialize"}
"""The methods that keep the library's own state in step, and so cannot be given another handler."""


class Agent(SessionTypes[S, R]):
    """An agent for ACP v1 and v2. Give it a prompt function, then `run` it, mount `asgi()`, or pass it to `serve`.

    Args:
        name: With `version` and `title`, what the agent tells clients about itself.
        store: Where sessions are kept: in memory by default, in a `Store`, or in storage of your own.
        state: The class of `session.state`, which is called with no arguments. By default, a dict.
        lifespan: The same as the decorator `lifespan`, and it lets a type checker infer `session.resources`.
        accepts: The prompt content that it understands beyond text and links: `image`, `audio` or `resource`.
        mcp: The kinds of MCP server that it uses: `stdio`, `http`, `sse` or `acp`. In v1, stdio is always allowed.
        additional_directories: Whether it honours `session.additional_directories`.
        system_prompt: Whether a client may add to its instructions (`append`), or also replace them (`override`).
        fork: Whether clients may copy a session, with its history and state.
        local_files: Use this machine's files, inside the session's folders, if the client offers none.
        local_commands: Run commands on this machine if the client offers no terminal.
        meta: The `_meta` of its capabilities, where an agent announces its extensions.
        types: A generated package whose own members and variants it receives, and sends to v1 clients too.
        protocols: The protocol versions to serve.
        max_open_sessions: How many sessions one connection may have open.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        store: Store | OwnSessions | None = None,
        state: type[S] | None = None,
        lifespan: Callable[[Session[S, Any]], AsyncIterator[R]] | None = None,
        accepts: Sequence[str] = (),
        mcp: Sequence[str] = ("stdio",),
        additional_directories: bool = False,
        system_prompt: Literal["append", "override"] | None = None,
        fork: bool = False,
        local_files: "bool | Files" = False,
        local_commands: "bool | Terminals" = False,
        meta: dict[str, Any] | None = None,
        types: ModuleType | None = None,
        protocols: Sequence[Literal[1, 2]] = (1, 2),
        max_open_sessions: int = 10_000,
    ) -> None:
        if not (store is None or isinstance(store, Store | OwnSessions)):
            raise UsageError("store must be a Store, such as acpgen.agent.sql.SqlStore(path), or an OwnSessions")
        self._store = MemoryStore() if store is None else store
        self._open: EverywhereOpen = {}
        self._protocols = sorted(_among("protocols", protocols, 1, 2))
        if not self._protocols:
            raise UsageError("protocols must name at least one version")
        if local_files is True:
            from acpgen._shared.files import Files

            local_files = Files()
        if local_commands is True:
            from acpgen._shared.commands import Terminals

            local_commands = Terminals()
        self._declared = Declared(
            name=name,
            version=version,
            title=title,
            meta=meta,
            state=state or dict,
            accepts=_among("accepts", accepts, *CONTENT_KINDS),
            mcp=_among("mcp", mcp, *MCP_KINDS),
            system_prompt=_among("system_prompt", [system_prompt] if system_prompt else (), "append", "override"),
            additional_directories=additional_directories,
            fork=fork,
            local_files=local_files or None,
            local_commands=local_commands or None,
            max_open_sessions=max_open_sessions,
            additions=Additions(types),
        )
        if lifespan:
            self.lifespan(lifespan)

    def __repr__(self) -> str:
        return f"Agent({self._declared.name!r})"

    # Turns and sessions

    def prompt(self, function: Callable[[Turn[S, R]], Reply]) -> Callable[[Turn[S, R]], Reply]:
        """Declare the function that answers prompts. It may return a stop reason; nothing means `end_turn`."""
        self._declared.prompt = _coroutine(function)
        return function

    def command(
        self, name: str, description: str, *, hint: str | None = None, extra: Extra = None
    ) -> Callable[[Callable[[Turn[S, R], str], Reply]], Callable[[Turn[S, R], str], Reply]]:
        """Declare `/name`. Its function gets the turn and the text after the name, of which `hint` tells the user."""
        Command(name, description)  # Refuses a bad name where it is written.

        def declare(function: Callable[[Turn[S, R], str], Reply]) -> Callable[[Turn[S, R], str], Reply]:
            _add(
                "command",
                self._declared.commands,
                name,
                Command(name, description, _coroutine(function), hint, extra=extra),
            )
            self._tell_open_sessions(commands=True)
            return function

        return declare

    def resource(self, function: Callable[[Session[S, R]], AsyncIterator[T]]) -> Resource[T]:
        """Declare an async generator that sets up each new or resumed session, yields, and cleans up when it closes.

        It runs in a task of its own, so it can hold `async with` blocks open. `session.get(resource)` is what it
        yielded. Several are set up in the order of their declaration, and cleaned up in reverse.
        """
        if not inspect.isasyncgenfunction(function):
            raise UsageError("a lifespan or resource must be an 'async def' that yields once")
        self._declared.resources.append(resource := Resource(function))
        return resource

    def accept_mcp(self, *kinds: str) -> None:
        """Advertise more kinds of MCP server than `mcp=` gave, to the clients that connect from now on."""
        self._declared.mcp |= _among("mcp", kinds, *MCP_KINDS)

    def lifespan(
        self, function: Callable[[Session[S, R]], AsyncIterator[R]]
    ) -> Callable[[Session[S, R]], AsyncIterator[R]]:
        """Declare the one resource whose value is `session.resources`."""
        resource = self.resource(function)
        if self._declared.lifespan:
            self._declared.resources.remove(self._declared.lifespan)
        self._declared.lifespan = resource
        return function

    @overload
    def option(
        self,
        option_id: str,
        name: str,
        choices: Choices,
        *,
        default: str | None = None,
        description: str | None = None,
        category: str | None = None,
        extra: Extra = None,
    ) -> Option[str]: ...
    @overload
    def option(
        self,
        option_id: str,
        name: str,
        choices: None = None,
        *,
        default: bool | None = None,
        description: str | None = None,
        category: str | None = None,
        extra: Extra = None,
    ) -> Option[bool]: ...
    def option(self, option_id: str, name: str, choices: Any = None, **details: Any) -> Option[Any]:
        """Declare a setting of every session: one of `choices`, or else a boolean. `session.get(option)` is its value.

        The default is the first choice, or False.
        """
        _add("option", self._declared.options, option_id, option := Option(option_id, name, choices, **details))
        self._tell_open_sessions(commands=False)
        return option

    def modes(self, choices: Choices, *, default: str | None = None) -> Option[str]:
        """Declare the values of `session.mode`. Clients see the config option `mode` and, in v1, session modes too."""
        return self.option(MODE, "Mode", choices, default=default, category=MODE)

    def _tell_open_sessions(self, *, commands: bool) -> None:
        for (thread, _, _), opened in list(self._open.items()):
            if (
                thread == get_ident()
                and opened.settings.told
                and not (opened.closing or opened.updates.connection.error)
            ):
                opened.updates.tell(opened.settings.update(commands=commands))

    # Hooks. There may be several of each.

    def on_config(
        self, function: Callable[[Session[S, R], str, Any], Awaitable[object]]
    ) -> Callable[[Session[S, R], str, Any], Awaitable[object]]:
        """Declare a function that gets the id and the new value before a client changes an option or the mode.

        It may act on the change, or refuse it by raising `RpcError`.
        """
        self._declared.config_hooks.append(_coroutine(function))
        return function

    def on_delete(self, function: Callable[[Peer, str], Awaitable[object]]) -> Callable[[Peer, str], Awaitable[object]]:
        """Declare a function that removes what you keep elsewhere for a session that its owner deletes, given its id.

        It runs once the session has closed. If it raises, the session stays in the store, so the user can try again.
        """
        self._declared.delete_hooks.append(_coroutine(function))
        return function

    def on_request(self, function: Callable[[Peer, RequestInfo], None]) -> Callable[[Peer, RequestInfo], None]:
        """Declare a plain function that sees each request first. It may set `reply_meta`, or raise `RpcError`."""
        self._declared.request_hooks.append(_plain(function))
        return function

    def on_error(
        self, function: Callable[[Exception], RpcError | str | None]
    ) -> Callable[[Exception], RpcError | str | None]:
        """Declare a plain function that says what the user is told of an exception. None leaves it undisclosed."""
        self._declared.error_hooks.append(_plain(function))
        return function

    # Sign-in

    def login(
        self, method_id: str, name: str, *, description: str | None = None, meta: dict[str, Any] | None = None
    ) -> Callable[[Callable[[Peer], Awaitable[bool]]], Callable[[Peer], Awaitable[bool]]]:
        """Declare a way to sign in, whose function returns True on success. Sessions then need a sign-in."""

        def declare(function: Callable[[Peer], Awaitable[bool]]) -> Callable[[Peer], Awaitable[bool]]:
            _add("login", self._declared.logins, method_id, Login(name, description, meta, _coroutine(function)))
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
        meta: dict[str, Any] | None = None,
    ) -> None:
        """Declare a sign-in for which the client runs this program in a terminal, with `args`. It needs `signed_in`."""
        login = Login(name, description, meta, None, as_list(args), env or {})
        _add("login", self._declared.logins, method_id, login)

    def signed_in(self, function: Callable[[Peer], Awaitable[bool]]) -> Callable[[Peer], Awaitable[bool]]:
        """Declare the check for stored credentials. Without one, each connection must log in."""
        self._declared.signed_in = _coroutine(function)
        return function

    def logout(self, function: Callable[[Peer], Awaitable[None]]) -> Callable[[Peer], Awaitable[None]]:
        """Declare the function that forgets stored credentials."""
        self._declared.logout = _coroutine(function)
        return function

    # Other methods

    def extension(
        self, method: Method[P]
    ) -> Callable[[Callable[[Peer, P], Awaitable[T]]], Callable[[Peer, P], Awaitable[T]]]:
        """Declare the handler of a `Request` or `Notification`: one of your own, or of any generated package.

        Like sessions, it needs any sign-in. A generated method's capability is advertised.
        """
        return partial(self._extend, method, False)

    def session_extension(
        self, method: Method[P]
    ) -> Callable[[Callable[[Session[S, R], P], Awaitable[T]]], Callable[[Session[S, R], P], Awaitable[T]]]:
        """Like `extension`, for a method whose `sessionId` names an open session. The handler gets that session."""
        return partial(self._extend, method, True)

    def _extend(self, method: Method[Any], takes_session: bool, function: Any) -> Any:
        if method.name in _ANSWERED_HERE or method.name.startswith("$/") or method.side == "client":
            raise UsageError(f"{method.name} is answered by the library or by the client, and takes no handler")
        self._declared.extensions[method] = Extension(_coroutine(function), takes_session)
        return function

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
        authenticate: "Authenticator | None" = None,
        allow_unauthenticated: bool = False,
        allowed_origins: str | Iterable[str] = (),
        limits: Limits | None = None,
        strict: bool = False,
        websocket_only: bool = False,
    ) -> "Endpoint":
        """An ASGI application for HTTP and WebSocket. Sessions belong to the caller that `authenticate` names."""
        from acpgen.server import Endpoint

        return Endpoint(
            self,
            authenticate=authenticate,
            allow_unauthenticated=allow_unauthenticated,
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
        return [self._make(version).acp_bindings for version in self._protocols]

    def _make(self, version: int) -> Handler[Any]:
        make_agent = partial(AgentConnection, self._declared, self._store, self._open)
        if version == v2.PROTOCOL_VERSION:
            return V2Handler(make_agent, self._declared.additions)
        from acpgen._shared.v1_adapter.client_handler import V1Handler

        kinds = self._declared.mcp
        return V1Handler(make_agent, sse="sse" in kinds, acp="acp" in kinds, additions=self._declared.additions)


def _plain(function: F) -> F:
    if inspect.iscoroutinefunction(function):
        raise UsageError(f"{function.__name__} must be defined with 'def', not 'async def'")
    return function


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
