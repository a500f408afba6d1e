"""The `Agent` around a framework's agent: its options, its MCP tools and its place in the session's state."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Generic, Literal, TypedDict, TypeVar

import msgspec

from acpgen.agent import Agent, OwnSessions, Session, StopReason, Store, Tool, Turn
from acpgen.mcp import Allow, McpTool, connect_servers
from acpgen.rpc import Code, RpcError, UsageError

T = TypeVar("T")

RunArgs = Callable[[Turn[Any, Any]], Mapping[str, Any]]
OnTool = Callable[[Tool, str, Mapping[str, Any]], Awaitable[object]]
Factory = Callable[[Session[Any, Any], list[Any]], T | Awaitable[T]]

_FIELD = "conversation"
_FORMAT = 1
_turn: ContextVar[Turn[Any, Any]] = ContextVar("acpgen_turn")


class AgentOptions(TypedDict, total=False):
    """The arguments of `Agent`."""

    name: str
    version: str
    title: str | None
    store: Store | OwnSessions | None
    state: type[Any] | None
    lifespan: Callable[[Session[Any, Any]], AsyncIterator[Any]] | None
    accepts: Sequence[str]
    mcp: Sequence[str]
    additional_directories: bool
    system_prompt: Literal["append", "override"] | None
    fork: bool
    local_files: Any
    local_commands: Any
    meta: dict[str, Any] | None
    types: ModuleType | None
    protocols: Sequence[Literal[1, 2]]
    max_open_sessions: int


def current_turn() -> Turn[Any, Any]:
    """The turn that the calling tool, node or hook works for. It is found from their worker threads too."""
    try:
        return _turn.get()
    except LookupError:
        raise UsageError("current_turn() works only during a turn of an agent that acp_agent made") from None


def make_agent(
    reply: Callable[[Turn[Any, Any]], Awaitable[StopReason | None]], name: str, options: AgentOptions
) -> Agent[Any, Any]:
    state = options.get("state") or dict
    if not (isinstance(sample := state(), dict) or hasattr(sample, _FIELD)):
        raise UsageError(f"{state.__name__} needs the field `{_FIELD}: str = ''`, where the model's messages are kept")
    defaults: AgentOptions = {"name": name, "accepts": ["image", "resource"], "mcp": ["stdio", "http", "sse", "acp"]}
    agent: Agent[Any, Any] = Agent(**(defaults | options))

    @agent.prompt
    async def prompt(turn: Turn[Any, Any]) -> StopReason | None:
        token = _turn.set(turn)
        try:
            return await reply(turn)
        finally:
            _turn.reset(token)

    return agent


class PerSession(Generic[T]):
    """What a factory makes for a session. It is made when first needed, and again after an option has changed."""

    def __init__(
        self,
        agent: Agent[Any, Any],
        factory: Callable[[Session[Any, Any], list[Any]], Awaitable[T]],
        convert: Callable[[McpTool], Any] | None,
        allow: Allow | None,
    ) -> None:
        """`convert` makes one of the framework's tools. Without it, the client's MCP servers are not started."""

        async def connect(session: Session[Any, Any]) -> AsyncIterator[_Made[T]]:
            if convert is None:
                yield _Made([])
            else:
                async with connect_servers(session, allow=allow) as tools:
                    yield _Made([convert(tool) for tool in tools])

        self._resource = agent.resource(connect)
        self._factory = factory

    async def get(self, session: Session[Any, Any]) -> T:
        made, config = session.get(self._resource), dict(session.config)
        if made.value is None or made.config != config:
            made.value, made.config = await self._factory(session, list(made.tools)), config
        return made.value


class _Made(Generic[T]):
    def __init__(self, tools: list[Any]) -> None:
        self.tools = tools
        self.value: T | None = None
        self.config: Mapping[str, object] = {}


class _Saved(msgspec.Struct):
    format: int
    framework: str
    data: msgspec.Raw


def load_conversation(session: Session[Any, Any], framework: str) -> bytes | None:
    """The JSON that `save_conversation` was last given."""
    state = session.state
    if not (text := state.get(_FIELD) if isinstance(state, dict) else getattr(state, _FIELD)):
        return None
    saved = msgspec.json.decode(text, type=_Saved)
    if (saved.format, saved.framework) != (_FORMAT, framework):
        message = f"This conversation was saved for {saved.framework}, in format {saved.format}: start a new session"
        raise RpcError(Code.INTERNAL_ERROR, message)
    return bytes(saved.data)


def save_conversation(session: Session[Any, Any], framework: str, data: bytes) -> None:
    text = msgspec.json.encode(_Saved(_FORMAT, framework, msgspec.Raw(data))).decode()
    if isinstance(session.state, dict):
        session.state[_FIELD] = text
    else:
        setattr(session.state, _FIELD, text)
