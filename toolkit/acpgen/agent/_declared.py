"""What the author of an agent has declared. The public signatures of these functions are on `Agent`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from acpgen._shared.additions import Additions
from acpgen.agent._settings import Command, Option, Reply
from acpgen.rpc import codec
from acpgen.rpc.errors import Code, EncodeError, RemoteError, RpcError, UserCodeError, lone
from acpgen.rpc.log import log_failure
from acpgen.rpc.method import Method

T = TypeVar("T", covariant=True)

AsyncFunction = Callable[..., Awaitable[Any]]


def invalid(reason: str) -> RpcError:
    return RpcError(Code.INVALID_PARAMS, f"Invalid params: {reason}")


class Resource(Generic[T]):
    """Something that each session sets up and cleans up. Made by `@agent.resource`, and read with `session.get`."""

    def __init__(self, function: Callable[[Any], AsyncIterator[T]]) -> None:
        self.function = function


class Login(msgspec.Struct):
    name: str
    description: str | None
    meta: dict[str, Any] | None
    function: AsyncFunction | None = None
    """None if the client runs this program in a terminal instead, with `args` and `env`."""
    args: Sequence[str] = ()
    env: Mapping[str, str] = {}


class Extension(msgspec.Struct):
    function: AsyncFunction
    takes_session: bool


class Declared(msgspec.Struct, kw_only=True):
    name: str
    version: str
    title: str | None
    meta: dict[str, Any] | None
    state: type[Any]
    accepts: frozenset[str]
    mcp: frozenset[str]
    system_prompt: frozenset[str]
    additional_directories: bool
    fork: bool
    local_files: Any
    local_commands: Any
    max_open_sessions: int
    additions: Additions

    prompt: Callable[[Any], Reply] | None = None
    commands: dict[str, Command] = {}
    options: dict[str, Option[Any]] = {}
    resources: list[Resource[Any]] = []
    lifespan: Resource[Any] | None = None
    """The resource that is also `session.resources`."""
    logins: dict[str, Login] = {}
    logout: AsyncFunction | None = None
    signed_in: AsyncFunction | None = None
    extensions: dict[Method[Any], Extension] = {}
    config_hooks: list[AsyncFunction] = []
    delete_hooks: list[AsyncFunction] = []
    request_hooks: list[Callable[[Any, Any], object]] = []
    error_hooks: list[Callable[[Exception], RpcError | str | None]] = []

    @property
    def needs_sign_in(self) -> bool:
        return bool(self.logins or self.signed_in)

    def explain(self, error: BaseException) -> RpcError | None:
        """What the agent chooses to tell the user of a failure: an `RpcError` that it raised, or a hook's words."""
        error = lone(error)
        if isinstance(error, RpcError) and not isinstance(error, RemoteError):
            return error
        if not isinstance(error, Exception) or isinstance(error, UserCodeError):
            return None
        for hook in reversed(self.error_hooks):
            try:
                if told := hook(error):
                    return told if isinstance(told, RpcError) else RpcError(Code.INTERNAL_ERROR, str(told))
            except Exception as fault:
                log_failure("an error hook", fault)
        return None

    def report(self, what: str, error: BaseException) -> RpcError:
        """Log a failure, unless it is a reply that the agent chose to raise, and return the reply to give."""
        told = self.explain(error)
        if told is not lone(error):
            log_failure(what, error)
        try:
            codec.encode(told and told.data)
        except EncodeError as fault:
            log_failure(what, fault)
            told = None
        return told or RpcError(Code.INTERNAL_ERROR, "Internal error")
