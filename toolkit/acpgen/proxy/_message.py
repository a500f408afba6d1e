"""What hooks are given."""

from collections.abc import Awaitable
from typing import Any, Generic, Protocol, TypeVar

from acpgen.rpc.errors import Code, RpcError, UsageError
from acpgen.rpc.method import Notification, P, R, Request

T = TypeVar("T")
U = TypeVar("U")

NO_ANSWER: Any = object()


class Peer(Protocol):
    """The client or the agent. What a hook sends to it passes no hooks, and may be in either version's types."""

    def call(self, method: Request[T, U], params: T, /) -> Awaitable[U]:
        """Send a request, and return its result. An error reply raises RemoteError."""

    def notify(self, method: Notification[T], params: T, /) -> Awaitable[None]:
        """Send a notification. It arrives before the message that the hook is holding."""


class Conversation:
    """What the two directions of one connection share."""

    client: Peer
    agent: Peer

    def __init__(self, caller: str | None) -> None:
        self.caller = caller
        self.version: int | None = None
        """None until `initialize` has succeeded, and while it is repeated."""
        self.state: dict[Any, Any] = {}


class Hooked(Generic[P]):
    __slots__ = ("_conversation", "method", "params", "protocol", "refusal")

    params: P
    method: str
    """The method's name on the wire. On a connection of the other version, it may not be the hook's."""
    protocol: int | None
    """The version that the message is in. None for an extension's, before the handshake."""
    refusal: RpcError | None
    """What `refuse` was given."""
    _conversation: Conversation

    @property
    def client(self) -> Peer:
        return self._conversation.client

    @property
    def agent(self) -> Peer:
        return self._conversation.agent

    @property
    def caller(self) -> str | None:
        """In a mounted proxy, who the authenticator says the client is."""
        return self._conversation.caller

    @property
    def state(self) -> dict[Any, Any]:
        """A place for your own data, one for each connection."""
        return self._conversation.state

    def refuse(self, reason: str = "Refused by a proxy", *, code: int = Code.INVALID_PARAMS) -> None:
        """Do not pass the message on. A request fails with this error, and a notification is dropped.

        A permission request is answered with its option to reject once, if it has one.
        """
        self.refusal = RpcError(code, reason)


class Message(Hooked[P], Generic[P, R]):
    """A request or notification. Change `params` in place, or assign to it."""

    __slots__ = ("given_answer", "given_text")

    def __init__(self, conversation: Conversation, method: str, protocol: int | None, params: P) -> None:
        self._conversation, self.method, self.protocol, self.params = conversation, method, protocol, params
        self.refusal = None
        self.given_answer: Any = NO_ANSWER
        self.given_text: str | None = None

    def answer(self, result: R) -> None:
        """Answer a request in its receiver's place. Later hooks do not run."""
        self.given_answer = result

    def end_turn(self, text: str) -> None:
        """Answer a prompt in the agent's place, with a whole turn in which the agent seems to say `text`."""
        if self.method != "session/prompt":
            raise UsageError("end_turn() answers only session/prompt")
        self.given_text = text


class Reply(Hooked[P], Generic[P, R]):
    """The result of a request, with the `params` that were passed on. Change `result` in place, or assign to it."""

    __slots__ = ("result",)

    def __init__(self, conversation: Conversation, method: str, protocol: int | None, params: P, result: R) -> None:
        self._conversation, self.method, self.protocol, self.params = conversation, method, protocol, params
        self.refusal = None
        self.result = result
