"""The hand-written bases of generated handler and caller classes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import DecodeError, UsageError
from acpgen.rpc.log import log
from acpgen.rpc.method import Bindings, Method, Notification, P, R, Request, Route, check_extension

__all__ = ["C", "Caller", "Handler", "Offer", "Reply", "Route", "unhandled"]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Reply(msgspec.Struct, Generic[R], frozen=True):
    """A result, and the JSON that it was decoded from."""

    result: R
    raw: Any


class Caller(Generic[R]):
    """Sends to the peer. `R` is the peer's half of `initialize`. Generated subclasses add ACP's methods."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._call = connection.call
        self._notify = connection.notify

    @property
    def handshake(self) -> R:
        """What the peer said in `initialize`: a client's params, or an agent's result."""
        if self.connection.peer_handshake is None:
            raise UsageError("initialize has not succeeded yet")
        said: R = self.connection.peer_handshake
        return said

    def supports(self, method: Method[P], params: P | None = None) -> bool:
        """Whether the peer advertised `method`, and everything that `params` use."""
        return self.connection.gates.unmet(method, params) is None

    async def call(self, method: Request[P, T], params: P) -> T:
        """Send any request, such as an extension, and return its result."""
        return await self._call(method, params)

    async def call_raw(self, method: Request[P, T], params: P) -> Reply[T]:
        """Like `call`, but also return the result's JSON, with any fields that the schema lacks."""
        raw = await self.connection.call_undecoded(method, params)
        return Reply(method.decode_result(raw), codec.decoder(Any)(raw))

    async def notify(self, method: Notification[P], params: P) -> None:
        """Send any notification, such as an extension."""
        await self._notify(method, params)

    async def aclose(self) -> None:
        """Close the connection and wait for its end, from any task. A child process is stopped."""
        await self.connection.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.connection.aclose_despite_cancel()


C = TypeVar("C", bound=Caller[Any], covariant=True)


def unhandled(function: F) -> F:
    """Mark a generated placeholder, which the runtime treats as no handler at all."""
    vars(function)["acp_unhandled"] = True
    return function


class Handler(Generic[C]):
    """One side of one connection. Generated subclasses add a placeholder for each method that the side handles."""

    acp_bindings: ClassVar[Bindings]
    acp_methods: ClassVar[Sequence[Method[Any]]]
    acp_caller: ClassVar[type[Caller[Any]]]
    _acp_routes: ClassVar[dict[str, Method[Any]]]

    connection: Connection
    """Set before the first handler runs, as is the generated class's `client` or `agent`."""

    acp_peer: ClassVar[str]
    """The name of the attribute that holds the caller."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._acp_routes = _find_handlers(cls)

    async def on_undecodable(self, method: Method[Any], params: bytes, error: DecodeError) -> None:
        """Receive a notification whose params do not decode, in its turn. By default, log one line."""
        log.warning("dropped a %s notification: %s", method.name, error)

    async def on_close(self) -> None:
        """Clean up after the connection has ended and the handlers have stopped."""

    def acp_attach(self, connection: Connection) -> C:
        """Tie this handler to a connection and return the caller for its peer."""
        if getattr(self, "connection", connection) is not connection and not self.connection.closed:
            raise UsageError(f"this {type(self).__name__} already serves a connection; make one for each")
        self.connection = connection
        connection.call_on_close(self.on_close)
        caller: Any = self.acp_caller(connection)
        setattr(self, self.acp_peer, caller)
        typed: C = caller
        return typed

    def acp_routes(self) -> list[Route]:
        """The methods that this object handles."""
        return [Route(method, getattr(self, name)) for name, method in self._acp_routes.items()]


class Offer(msgspec.Struct, Generic[C], frozen=True):
    """A client and the `initialize` params that it asks with, for one protocol version."""

    client: Handler[C]
    method: Request[Any, Any]
    params: Any


def _find_handlers(cls: type[Handler[Any]]) -> dict[str, Method[Any]]:
    """Map attribute names to the methods that they handle, refusing what could only be a mistake."""
    if "acp_methods" in vars(cls) or not hasattr(cls, "acp_methods"):
        return {}
    import inspect

    known = {method.handler_name: method for method in cls.acp_methods if method.handler_name}
    routes: dict[str, Method[Any]] = {}
    strays: list[str] = []
    for base in reversed(cls.__mro__):
        for name, value in vars(base).items():
            if extension := getattr(value, "__dict__", {}).get("acp_method"):
                check_extension(extension, cls.acp_bindings)
                routes[name] = extension
            elif name in known and not hasattr(value, "acp_unhandled"):
                routes[name] = known[name]
            elif (
                inspect.iscoroutinefunction(value) and name[0] != "_" and not (name in known or hasattr(Handler, name))
            ):
                strays.append(name)
    for name in routes:
        function = getattr(cls, name)
        if inspect.isfunction(function) and not (
            inspect.iscoroutinefunction(function) or hasattr(function, "__wrapped__")
        ):
            raise UsageError(f"{cls.__name__}.{name} must be defined with 'async def'")
    for name in strays:
        if name not in routes and (meant := _meant(name, [other for other in known if other not in routes])):
            raise UsageError(
                f"{cls.__name__}.{name} handles no method: did you mean {meant!r}? "
                "If it is a helper, start its name with an underscore"
            )
    return routes


def _meant(name: str, candidates: list[str]) -> str | None:
    """The handler that `name` misspells, reorders (`new_session`) or shortens (`prompt`)."""
    from difflib import get_close_matches

    words = sorted(word.removesuffix("s") for word in name.lower().split("_"))
    for candidate in candidates:
        parts = [part.removesuffix("s") for part in candidate.split("_")]
        if words == sorted(parts) or (words == sorted(parts[1:]) and (len(words) > 1 or name in ("prompt", "cancel"))):
            return candidate
    return next(iter(get_close_matches(name.lower(), candidates, cutoff=0.86)), None)
