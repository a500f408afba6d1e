"""One connection to an agent, as a client that speaks only v2 sees it."""

from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from functools import cache
from typing import Any, ClassVar, Literal, Protocol

from acpgen import v2
from acpgen._shared.additions import NO_ADDITIONS, Additions
from acpgen.rpc import codec
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import CapabilityError
from acpgen.rpc.handler import Handler, Offer
from acpgen.rpc.incoming import IncomingRequest, handling, raw_params
from acpgen.rpc.method import Gate, Method, Notification, Request, Route
from acpgen.rpc.selectors import plant, select

SESSION_FORK = "session/fork"


class ClientSide(Protocol):
    """What a link needs of the client behind it."""

    def receive(self, session_id: str, update: v2.SessionUpdate) -> Awaitable[None] | None:
        """Take an update. Most need no waiting, and then there is nothing to await."""

    def expects(self, session_id: str) -> bool:
        """Whether the session is open, or may be one that is being opened."""

    def folders(self, session_id: str) -> Sequence[str]:
        """A session's working directory, and then its other folders. Raises RpcError if it is not open."""

    async def disconnected(self, link: "AgentLink") -> None:
        """The connection has ended."""


class AgentLink(Handler[Any]):
    """Takes and gives v2's methods and types, whichever version the agent speaks.

    Pass `offer()` to `negotiate`. The link whose version is agreed on then serves that connection.

    Args:
        routes: The client's handlers, for all that the agent sends but updates.
    """

    version: ClassVar[Literal[1, 2]]
    agent: Any
    """The generated caller of the link's version."""

    def __init__(self, client: ClientSide, routes: Sequence[Route], additions: Additions = NO_ADDITIONS) -> None:
        self._client, self._routes, self._additions = client, routes, additions

    @abstractmethod
    def offer(self, request: v2.InitializeRequest) -> Offer[Any]: ...

    @property
    @abstractmethod
    def handshake(self) -> v2.InitializeResponse: ...

    @property
    def info(self) -> v2.Implementation | None:
        """The agent's name and version, if it gave them."""
        return self.handshake.info

    @abstractmethod
    def call(self, method: Request[Any, Any], params: Any) -> Awaitable[Any]:
        """Send a request of v2 or an extension. The answer to a prompt may come as late as the end of its turn."""

    @abstractmethod
    def notify(self, method: Notification[Any], params: Any) -> Awaitable[None]: ...

    @abstractmethod
    def fork(self, session_id: str, setup: v2.NewSessionRequest) -> Awaitable[v2.NewSessionResponse]:
        """Start a session from another's history."""

    def _send_request(self, method: Request[Any, Any], params: Any) -> Awaitable[Any]:
        """Send a request of the connection's own version."""
        if (keeping := self._additions.method(method)) is method:
            return self.connection.call(method, params)

        async def call() -> Any:
            return keeping.decode_result(await self.connection.call_undecoded(method, params))

        return call()

    def replays(self, wanted: bool) -> bool:
        """Whether a resume will replay history, given whether that is wanted."""
        return wanted

    async def forget(self, session_id: str) -> None:
        """Let go of what is kept for a session that the client no longer has open."""

    async def on_close(self) -> None:
        await self._client.disconnected(self)


class V2AgentLink(AgentLink, v2.Client):
    version = 2
    agent: v2.AgentCaller

    def offer(self, request: v2.InitializeRequest) -> Offer[Any]:
        return Offer(self, v2.methods.INITIALIZE, request)

    def acp_routes(self) -> list[Route]:
        return self._additions.routes([*super().acp_routes(), *self._routes])

    @property
    def handshake(self) -> v2.InitializeResponse:
        return self.agent.handshake

    def call(self, method: Request[Any, Any], params: Any) -> Awaitable[Any]:
        for server in getattr(params, "mcp_servers", ()):
            if server.type == "sse":
                raise CapabilityError("ACP v2 has no SSE MCP servers; connect with protocol=1")
        return self._send_request(method, params)

    def notify(self, method: Notification[Any], params: Any) -> Awaitable[None]:
        return self.connection.notify(method, params)

    def fork(self, session_id: str, setup: v2.NewSessionRequest) -> Awaitable[v2.NewSessionResponse]:
        method = fork_method(self.acp_bindings.methods, "capabilities/session/fork")
        return self._fork(method, {**codec.to_wire(setup), "sessionId": session_id})

    async def _fork(self, method: Request[Any, Any], params: Any) -> v2.NewSessionResponse:
        raw = await self.connection.call_undecoded(method, params)
        return self._additions.method(v2.methods.SESSION_NEW).decode_result(raw)

    async def session_update(self, params: v2.UpdateSessionNotification) -> None:
        update = params.update
        # Real agents end a turn with `usage`. The stable schema has no such member, so the decoder leaves it out.
        if type(update) is v2.IdleStateUpdate and (usage := raw_params()["update"].get("usage")) is not None:
            update.extra["usage"] = usage
        if (waiting := self._client.receive(params.session_id, update)) is not None:
            await waiting


def request_block() -> Cancellable:
    """Inside a request's handler: what cancels that handler, as the agent's withdrawing the request does."""
    request = handling.get()
    assert isinstance(request, IncomingRequest)
    assert request.scope is not None
    return request.scope


def ask_for_every_update(handshake: dict[str, Any], session_update: Method[Any]) -> None:
    """Add to a client's handshake each capability without which an agent must hold back some kind of update."""
    for gate in session_update.gates:
        if not select(gate.needs, handshake):
            plant(handshake, gate.needs, True if gate.grant == "flag" else {})


def find_method(methods: Sequence[Method[Any]], name: str) -> Any:
    """The method of this name, or None if the pinned schema lacks it."""
    return next((method for method in methods if method.name == name), None)


@cache
def fork_method(methods: Sequence[Method[Any]], capability: str) -> Request[Any, Any]:
    """`session/fork`, which is unstable. It takes and gives what `session/new` does, and the id of the source."""
    gates = [Gate(capability), *find_method(methods, "session/new").gates]
    return find_method(methods, SESSION_FORK) or Request(SESSION_FORK, dict, dict, side="agent", gates=gates)
