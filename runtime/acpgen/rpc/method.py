"""Descriptors of methods. Generated tables and users' extensions are made of the same ones."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError, UsageError

P = TypeVar("P")
R = TypeVar("R")
Owner = TypeVar("Owner")
Side = Literal["agent", "client", "both", "protocol", "proxy"]


class Gate(msgspec.Struct, frozen=True):
    """A capability that the receiver must have advertised in its half of `initialize`.

    `needs` and `when` are selectors over wire JSON: steps joined by `/`. A step `key` goes into that member, and
    through each item if it is a list. `key=text` and `key!=text` keep the objects whose member is, or is not, that
    string; `key=$name` compares with the message's own `name` member. A selector holds if it ends on anything but
    null or false.
    """

    needs: str
    """Selects from the receiver's `initialize` params (a client) or result (an agent)."""

    when: str | None = None
    """Selects from the message. The gate applies only if this holds; None gates the method as a whole."""

    grant: Literal["flag", "object"] | None = None
    """What stands at `needs` (`true` or `{}`) when the capability is derived from a handler; None if it cannot be."""

    text: str = ""
    """The rule in English, such as "a prompt with an image needs the agent capability promptCapabilities.image"."""

    optional: bool = False
    """Whether a request is still useful without what `when` selects. If so, its receiver takes that out and goes on."""


class Method(Generic[P]):
    """What requests and notifications share. An extension gives only a name and types."""

    def __init__(
        self,
        name: str,
        params: type[P] | Any,
        *,
        side: Side = "both",
        handler: str | None = None,
        gates: Sequence[Gate] = (),
        variant: str | None = None,
        urgent: bool = False,
    ) -> None:
        self.name = name
        self.params: Any = params
        self.side = side
        """Who handles it."""
        self.handler_name = handler
        """The Python name of its handler and caller. None for an extension."""
        self.gates = gates
        self.variant = variant
        """An attribute of the params whose class alone settles the first two steps of every gate's `when`."""
        self.urgent = urgent
        """True for a notification that cancels work, and so must not queue behind other handlers."""

    @cached_property
    def decode_params(self) -> Callable[[bytes | msgspec.Raw], P]:
        decode: Callable[[bytes | msgspec.Raw], P] = codec.decoder(self.params)
        return decode

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _mark(self, function: Owner) -> Owner:
        vars(function)["acp_method"] = self
        return function


class Notification(Method[P]):
    """A method with no response, such as `Notification("_acme/tick", Tick)`."""

    @overload
    def __init__(self, name: str, params: type[P], /) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        params: Any,
        /,
        *,
        side: Side = ...,
        handler: str | None = ...,
        gates: Sequence[Gate] = ...,
        variant: str | None = ...,
        urgent: bool = ...,
    ) -> None: ...
    def __init__(self, name: str, params: Any, /, **facts: Any) -> None:
        super().__init__(name, params, **facts)

    def handler(self, function: Callable[[Owner, P], Awaitable[None]]) -> Callable[[Owner, P], Awaitable[None]]:
        """Mark a method of an agent or client class as the handler of this extension."""
        return self._mark(function)


class Request(Method[P], Generic[P, R]):
    """A method with a response, such as `Request("acme/tool", dict[str, Any], Answer)`."""

    @overload
    def __init__(self, name: str, params: type[P], result: type[R], /) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        params: Any,
        result: Any,
        /,
        *,
        side: Side = ...,
        handler: str | None = ...,
        gates: Sequence[Gate] = ...,
        result_gates: Sequence[Gate] = ...,
        opens: bool = ...,
    ) -> None: ...
    def __init__(
        self,
        name: str,
        params: Any,
        result: Any,
        /,
        *,
        result_gates: Sequence[Gate] = (),
        opens: bool = False,
        **facts: Any,
    ) -> None:
        super().__init__(name, params, **facts)
        self.result: Any = result
        self.result_gates = result_gates
        """Gates on list items of the result, each with a `when` of the form `list/key=text`."""
        self.opens = opens
        """True for the handshake."""

    @cached_property
    def takes_null(self) -> bool:
        """Whether the result can be null. If not, null stands for an empty object."""
        try:
            codec.check(b"null", self.result)
        except DecodeError:
            return False
        return True

    @cached_property
    def _decode_result(self) -> Callable[[bytes | msgspec.Raw], R]:
        decode: Callable[[bytes | msgspec.Raw], R] = codec.decoder(self.result)
        return decode

    def decode_result(self, raw: bytes | msgspec.Raw) -> R:
        return self._decode_result(b"{}" if len(raw) == 4 and bytes(raw) == b"null" and not self.takes_null else raw)

    def handler(self, function: Callable[[Owner, P], Awaitable[R]]) -> Callable[[Owner, P], Awaitable[R]]:
        """Mark a method of an agent or client class as the handler of this extension."""
        return self._mark(function)


class Route(NamedTuple):
    """A method, and the function that handles it."""

    method: Method[Any]
    handle: Callable[[Any], Awaitable[Any]]


class Routing(msgspec.Struct, frozen=True, kw_only=True):
    """Which methods the HTTP transport treats specially, by wire name. Others go by `sessionId` in their params."""

    header_required: frozenset[str] = frozenset()
    """A POST must carry `Acp-Session-Id`."""

    replays: frozenset[str] = frozenset()
    """History and result share a stream, which the client may not have opened yet."""

    result_on_connection: frozenset[str] = frozenset()
    """The result uses the connection's stream although the params name a session."""

    ends_session: frozenset[str] = frozenset()
    """After success, the session's stream is no longer needed."""

    announces_child: Mapping[str, str] = {}
    """For a notification, a selector (see `Gate`) of the child session ids that its params announce."""


class Bindings(msgspec.Struct, frozen=True, kw_only=True):
    """What the runtime knows of one generated package."""

    version: int
    methods: Sequence[Method[Any]]
    routing: Routing = Routing()

    from_newer: Sequence[tuple[str, str, Literal["copy", "flag"]]] = ()
    """How a newer client's `initialize` params fill in this version's: from path, to path, and whether the
    value is copied or becomes `true`. Paths are member names joined by `/`."""

    stand_ins: Mapping[str, Any] = {}
    """Values for required `initialize` params that a newer client left out or shaped differently."""


def check_extension(method: Method[Any], bindings: Bindings) -> None:
    """Refuse an extension that takes one of the protocol's own names. Any other name will do."""
    if method.name.startswith("$/") or any(method.name == own.name for own in bindings.methods):
        raise UsageError(f"{method!r} is not this connection's own, and ACP v{bindings.version} uses its name")
