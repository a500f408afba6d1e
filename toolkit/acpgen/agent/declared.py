"""What the author of an agent has declared. Capabilities are derived from it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from acpgen.agent.store import Store
from acpgen.rpc.method import Method

if TYPE_CHECKING:
    from acpgen.agent.live import Live
    from acpgen.agent.peer import Peer
    from acpgen.agent.session import Session
    from acpgen.agent.turn import Turn


StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
Reply = Awaitable[StopReason | None]

MODE = "mode"
"""The id of the config option that v1 also shows as the session's mode (MAP-11)."""


class Command(msgspec.Struct):
    description: str
    hint: str | None
    function: "Callable[[Turn[Any], str], Reply]"


class Option(msgspec.Struct):
    labels: Mapping[str, Any]
    """Its `name`, `description` and `category`, which both versions spell alike."""
    choices: Mapping[str, str]
    """Labels by value. Empty for a boolean."""
    default: str | bool

    def allows(self, value: object) -> bool:
        return isinstance(value, str) and value in self.choices if self.choices else isinstance(value, bool)


class Login(msgspec.Struct):
    name: str
    description: str | None
    function: "Callable[[Peer], Awaitable[bool]] | None" = None
    """None if the client runs this program in a terminal instead, with `args` and `env`."""
    args: Sequence[str] = ()
    env: Mapping[str, str] = {}


class Declared(msgspec.Struct, kw_only=True):
    name: str
    version: str
    title: str | None
    store: Store
    state: type[Any]
    accepts: frozenset[str]
    mcp: frozenset[str]
    additional_directories: bool
    max_open_sessions: int

    prompt: "Callable[[Turn[Any]], Reply] | None" = None
    lifespan: "Callable[[Session[Any]], AsyncIterator[object]] | None" = None
    commands: dict[str, Command] = {}
    options: dict[str, Option] = {}
    logins: dict[str, Login] = {}
    logout: "Callable[[Peer], Awaitable[object]] | None" = None
    signed_in: "Callable[[Peer], Awaitable[bool]] | None" = None
    extensions: "dict[Method[Any], Callable[[Peer, Any], Awaitable[Any]]]" = {}

    open_sessions: "dict[tuple[int, str], Live]" = {}
    """By thread and id, over all connections: only a task of the same event loop may stop another's session."""

    @property
    def needs_sign_in(self) -> bool:
        return bool(self.logins or self.signed_in)
