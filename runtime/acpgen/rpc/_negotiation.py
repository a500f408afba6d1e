"""Version negotiation for both roles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NoReturn

import msgspec

from acpgen.rpc import codec
from acpgen.rpc._responder import check_outgoing
from acpgen.rpc.connection import Connection
from acpgen.rpc.envelope import OPENERS, Envelope, body
from acpgen.rpc.errors import (
    Code,
    ConnectionClosed,
    DecodeError,
    LimitError,
    ProtocolError,
    RemoteError,
    RpcError,
    UsageError,
    VersionError,
    invalid_params,
)
from acpgen.rpc.gates import Gates, advertise, advertised
from acpgen.rpc.handler import Handler, Offer, Route
from acpgen.rpc.incoming import request_id
from acpgen.rpc.log import log
from acpgen.rpc.method import Bindings, Method, Request
from acpgen.rpc.selectors import plant, select

_VERSION = "protocolVersion"
_IN_EVERY_VERSION = {_VERSION, "_meta"}


class _Versioned(msgspec.Struct, rename="camel"):
    """The one member that is read before a decoder is chosen."""

    protocol_version: Annotated[int, msgspec.Meta(ge=0, le=65535)]


def _version_in(raw: Any) -> int:
    version: int = codec.decoder(_Versioned)(raw).protocol_version
    return version


def _read_object(raw: Any) -> dict[str, Any]:
    members: dict[str, Any] = codec.decoder(dict[str, Any])(raw)
    return members


def choose_version(requested: int, supported: Iterable[int]) -> int:
    """The highest supported version that is not above the requested one."""
    versions = sorted(supported)
    if fitting := [version for version in versions if version <= requested]:
        return fitting[-1]
    if versions == [1]:
        return 1  # v1 has no error for this: an agent answers with its newest version.
    raise RpcError(
        Code.UNSUPPORTED_VERSION, "Unsupported protocol version", {"requested": requested, "supported": versions}
    )


def _require_ready(ready: bool) -> None:
    if not ready:
        raise RpcError(Code.INVALID_REQUEST, "initialize must succeed before any other request")


class AgentHandshake:
    """Answers `initialize`, and binds the connection to the chosen version's handler."""

    def __init__(self, connection: Connection, makers: Mapping[int, Callable[[], Handler[Any]]]) -> None:
        self._connection = connection
        self._makers = makers
        self._agents: dict[int, Handler[Any]] = {}
        self._running = self._ready = self._settled = False
        connection.responder.intercept = self._intercept

    def _intercept(self, message: Envelope) -> Route | None:
        if message.method not in OPENERS:
            if not self._settled:
                _require_ready(self._ready and not self._running)
                self._settled = True
            return None
        if self._running:
            raise RpcError(Code.INVALID_REQUEST, "another initialize is still running")
        if self._settled:
            raise RpcError(Code.INVALID_REQUEST, "initialize cannot be repeated after another request")
        return Route(_UNVERSIONED, partial(self._initialize, message))

    async def _initialize(self, message: Envelope, _: object) -> dict[str, Any]:
        connection, raw = self._connection, body(message.params)
        try:
            requested = _version_in(raw)
            given = _read_object(raw)
            version = self._choose(requested, message, given)
            if version > 1 and request_id() is None:
                raise RpcError(Code.INVALID_REQUEST, "id must not be null")
            agent, (method, handle) = self._agent(version), self._route(version, message)
            params = method.decode_params(raw) if requested == version else _adapt(given, method, agent.acp_bindings)
        except DecodeError as error:
            raise invalid_params(error) from None
        self._running = True
        try:
            result = await handle(params)
        finally:
            self._running = False
        result = connection.responder.checked_result(method, result, Gates(advertised(params, given)))
        ours: dict[str, Any] = codec.to_wire(result) | {_VERSION: version}
        routes = agent.acp_routes()
        advertise(ours, (route.method for route in routes))
        connection.outbox.encode(ours)  # A reply that cannot be sent must change nothing.
        connection.route_to(agent.acp_bindings, routes, agent.on_undecodable)
        connection.set_ready(ours, params, given)
        self._ready = True
        return ours

    def _choose(self, requested: int, message: Envelope, given: dict[str, Any]) -> int:
        """Some clients raise the number but still write an older version's params. They get that version."""
        version = choose_version(requested, self._makers)
        if given.keys() - _IN_EVERY_VERSION or requested == version:
            for each in sorted((each for each in self._makers if each <= version), reverse=True):
                unnamed = codec.extras(body(message.params), self._route(each, message).method.params)
                if given.keys() - unnamed.keys() - _IN_EVERY_VERSION:
                    return each
        return min(self._makers) if requested == version else version

    def _agent(self, version: int) -> Handler[Any]:
        if (agent := self._agents.get(version)) is None:
            agent = self._agents[version] = self._makers[version]()
            agent.acp_attach(self._connection)
        return agent

    def _route(self, version: int, message: Envelope) -> Route:
        for route in self._agent(version).acp_routes():
            if route.method.name == message.method and isinstance(route.method, Request):
                return route
        raise RpcError(Code.METHOD_NOT_FOUND, "Method not found")


_UNVERSIONED: Request[Any, Any] = Request("initialize", msgspec.defstruct("Unread", []), dict)


def _adapt(given: dict[str, Any], method: Method[Any], bindings: Bindings) -> Any:
    """Make the best of params that were written for another version."""
    wire = {**bindings.stand_ins, **given, _VERSION: bindings.version}
    for source, target, how in bindings.from_newer:
        if target.partition("/")[0] not in given and (found := select(source, given)):
            plant(wire, target, found[0] if how == "copy" else True)
    while True:
        try:
            return method.decode_params(codec.encode(wire))
        except DecodeError as error:
            key = error.path[0] if error.path else None
            if not isinstance(key, str) or key not in wire or wire[key] is bindings.stand_ins.get(key, bindings):
                raise
            del wire[key]
            wire = {**bindings.stand_ins, **wire}


class ClientHandshake:
    """Sends `initialize` for one version's client, and makes the connection ready if the agent agrees."""

    def __init__(self, connection: Connection, client: Handler[Any]) -> None:
        self._connection = connection
        self._client = client
        connection.handshake = self._initialize
        connection.responder.intercept = lambda _: _require_ready(connection.peer_handshake is not None)
        connection.route_to(client.acp_bindings, client.acp_routes(), client.on_undecodable)

    async def ask(self, method: Request[Any, Any], params: Any) -> tuple[int, Any]:
        """The version that the agent answered in, and its undecoded result."""
        connection, client = self._connection, self._client
        if method.side == "proxy":
            connection.responder.intercept = None  # A proxy asks for its successor before it answers.
        if connection.strict:
            check_outgoing(params, method.params, f"the params object of {method.name}")
        ours = codec.to_wire(params)
        advertise(ours, (route.method for route in client.acp_routes()))
        raw = await connection.exchange(method.name, ours)
        answer = _read_object(body(raw))
        if answer.get(_VERSION) in (None, "1") or (type(answer[_VERSION]) is float and answer[_VERSION] == 1):
            # Only v1 agents leave the number out, or write it in another form.
            raw = codec.encode(answer | {_VERSION: 1})
        version = _version_in(raw)
        if version == client.acp_bindings.version:
            connection.set_ready(ours, method.decode_result(raw), answer)
            connection.responder.intercept = None
        return version, raw

    async def _initialize(self, method: Request[Any, Any], params: Any) -> Any:
        version, raw = await self.ask(method, params)
        if version != self._client.acp_bindings.version:
            _no_common_version(self._connection, [version], [self._client.acp_bindings.version])
        return raw


class Reconnect(Exception):
    """The agent must be asked again on a new connection, with these offers."""

    def __init__(self, offers: Sequence[Offer[Any]]) -> None:
        self.offers = offers


def newest_first(offers: Iterable[Offer[Any]]) -> list[Offer[Any]]:
    ordered = sorted(offers, key=_version_of, reverse=True)
    if not ordered or len({_version_of(offer) for offer in ordered}) < len(ordered):
        raise UsageError("give at least one offer, and at most one for each protocol version")
    return ordered


async def agree_on_version(connection: Connection, offers: Sequence[Offer[Any]]) -> Any:
    """Ask with each offer in turn, newest first, and return the caller for the one that the agent accepts.

    An agent that predates a version may refuse it with any error, echo its number in an older answer, or exit.
    """
    spoken = [_version_of(offer) for offer in offers]
    repeat = False
    first_error: Exception | None = None
    while True:
        offer, *lower = offers
        caller = offer.client.acp_attach(connection)
        try:
            version, _ = await ClientHandshake(connection, offer.client).ask(offer.method, offer.params)
        except (RemoteError, ProtocolError, ConnectionClosed) as error:
            if isinstance(error, RemoteError) and error.code == Code.UNSUPPORTED_VERSION:
                if first_error is not None:
                    raise first_error from None  # The version was not what the agent had objected to.
                supported = [each for each in select("supported", error.data) if type(each) is int]
                lower = [other for other in lower if not supported or _version_of(other) in supported]
                if not lower and not repeat:
                    _no_common_version(connection, supported, spoken)
            if repeat:
                raise Reconnect(offers) from error
            if not lower or isinstance(error.__cause__, LimitError | TimeoutError):
                raise
            log.info("asking for an older protocol version, after %s", type(error).__name__)
            if isinstance(error, ConnectionClosed):
                raise Reconnect(lower) from error
            first_error = error
        else:
            if version == _version_of(offer):
                return caller
            lower = [other for other in lower if _version_of(other) <= version]
            if not lower:
                _no_common_version(connection, [version], spoken)
        if not connection.transport.repeats_initialize:
            raise Reconnect(lower) from first_error
        offers, repeat = lower, True


def _version_of(offer: Offer[Any]) -> int:
    return offer.client.acp_bindings.version


def _no_common_version(connection: Connection, theirs: Sequence[int], ours: Sequence[int]) -> NoReturn:
    connection.close()
    raise VersionError(
        f"no protocol version in common: the agent offers {', '.join(map(str, theirs)) or 'another'}, "
        f"and this client speaks {', '.join(map(str, ours))}"
    )
