"""What both directions of translation share: the two connections, their errors, and methods of neither version."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from msgspec import UNSET, Raw

from acpgen import v1, v2
from acpgen._shared.agent_link import AgentLink
from acpgen._shared.v1_adapter.members import carry_rest
from acpgen.conversions import Context
from acpgen.rpc import codec
from acpgen.rpc.connection import Connection
from acpgen.rpc.envelope import Envelope, body
from acpgen.rpc.errors import (
    AcpError,
    CapabilityError,
    Code,
    ConnectionClosed,
    LimitError,
    ProcessError,
    ProtocolError,
    RemoteError,
    RpcError,
)
from acpgen.rpc.handler import Handler, Offer
from acpgen.rpc.method import Method, Notification, Request, Route

T = TypeVar("T")
Connect = Callable[[Offer[Any]], Awaitable[None]]
Handle = Callable[[Any], Awaitable[Any]]

AGENT_METHODS = [method for method in v2.methods.BINDINGS.methods if method.side == "agent"]
CLIENT_METHODS = [
    method
    for method in v2.methods.BINDINGS.methods
    if method.side == "client" and method is not v2.methods.SESSION_UPDATE
]
_PROTOCOL_NAMES = {method.name for package in (v1, v2) for method in package.methods.BINDINGS.methods}
_ANY_NOTIFICATION: Notification[Any] = Notification("an extension", Any)
_ANY_REQUEST: Request[Any, Any] = Request("an extension", Any, Any)


def as_reply(error: AcpError) -> RpcError:
    """What went wrong with one peer, as an error reply for the other."""
    if isinstance(error, RpcError):
        return RpcError(error.code, error.message, error.data)
    if isinstance(error, CapabilityError):
        return RpcError(Code.INVALID_PARAMS, str(error))
    return RpcError(Code.INTERNAL_ERROR, error.summary if isinstance(error, ProcessError) else str(error))


@contextmanager
def errors_passed_on() -> Iterator[None]:
    try:
        yield
    except (RemoteError, CapabilityError, ConnectionClosed, ProtocolError, LimitError) as error:
        raise as_reply(error) from None


def route(method: Method[Any], handle: Handle) -> Route:
    async def passing_errors_on(params: Any) -> Any:
        with errors_passed_on():
            return await handle(params)

    return Route(method, passing_errors_on)


class KeepsEnvelope(AgentLink):
    """A link passes on only the update of a notification. This keeps the notification's other members."""

    received: Any = None
    """The params of the last `session/update`."""

    def acp_routes(self) -> list[Route]:
        routes = super().acp_routes()
        return [Route(each.method, self._update) if each.method.name == "session/update" else each for each in routes]

    def like_received(self, params: T, context: Context) -> T:
        """The params of a notification to send on, with the other members of the one that was received."""
        if (received := self.received) is None:
            return params
        sent: Any = params
        sent.meta = received.meta
        return carry_rest(received, params, context, "session_id", "update", "meta")

    def _update(self, params: Any) -> Awaitable[None]:
        self.received = params
        link: Any = self
        handling: Awaitable[None] = link.session_update(params)
        return handling


class Translator(ABC):
    """Serves the client through `handler`, and reaches the agent through `link`. Between the two, all is in v2."""

    handler: Handler[Any]
    link: AgentLink

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._connected = False
        self.error: AcpError | None = None
        """What ended the agent's connection, if that ended first."""
        self.opening = 0
        """How many sessions are being made. Their first updates may come before their ids."""

    async def initialize(self, params: v2.InitializeRequest) -> v2.InitializeResponse:
        """A repeated `initialize` gets the same answer."""
        if not self._connected:
            params.protocol_version = 2
            try:
                await self._connect(self.link.offer(params))
            except AcpError as error:
                self.error = error
                raise
            self._connected, self.error = True, None
            client, agent = self.handler.connection, self.link.connection
            client.responder.fallback = partial(_unknown_method, agent)
            agent.responder.fallback = partial(_unknown_method, client)
        return self.link.handshake

    async def open_session(self, request: Awaitable[T]) -> T:
        self.opening += 1
        try:
            return await request
        finally:
            self.opening -= 1

    async def ask_agent(self, method: Method[Any], params: Any) -> Any:
        send: Any = self.link.call if isinstance(method, Request) else self.link.notify
        return await send(method, params)

    async def close(self) -> None:
        if self._connected:
            self._connected = False
            await self.link.connection.aclose()

    def folders(self, session_id: str) -> Sequence[str]:
        return ()

    async def disconnected(self, link: AgentLink) -> None:
        if self._connected and not self.handler.connection.closed:
            self.error = link.connection.error
            await self.fail_turns(as_reply(self.error or ConnectionClosed("the agent closed the connection")))
            self.handler.connection.close()

    @abstractmethod
    async def fail_turns(self, error: RpcError) -> None:
        """End the running turns, since the agent is gone, and wait until the client has been told."""


def _unknown_method(receiver: Connection, message: Envelope) -> Route | None:
    """An extension, or a method that the pinned versions lack, has the same JSON in both."""
    if (name := message.method) is UNSET or name in _PROTOCOL_NAMES or name.startswith("$/"):
        return None
    params = Raw(bytes(body(message.params)))

    async def notify(_: object) -> None:
        await receiver.notify(Notification(name, Raw), params)

    async def call(_: object) -> Any:
        return codec.decode(await receiver.exchange(name, params), Any)

    return Route(_ANY_NOTIFICATION, notify) if message.id is UNSET else route(_ANY_REQUEST, call)
