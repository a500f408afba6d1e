"""What the user chose in `connect`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from acpgen import v2
from acpgen._shared.additions import Additions
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Method

if TYPE_CHECKING:
    from acpgen._shared.commands import Terminals
    from acpgen._shared.files import Files

Elicitor = Callable[
    [v2.CreateElicitationRequest], v2.CreateElicitationResponse | Awaitable[v2.CreateElicitationResponse]
]
Handlers = Mapping[Method[Any], Callable[[Any], Awaitable[Any]]]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    protocol: Literal[1, 2] | None
    info: v2.Implementation
    meta: dict[str, Any] | None
    permissions: Callable[[Any], object]
    files: "Files | None"
    terminals: "Terminals | None"
    on_update: Callable[[Any, v2.SessionUpdate], object] | None
    elicit: Elicitor | None
    elicit_modes: Sequence[str]
    handlers: Handlers
    additions: Additions
    connect_timeout: float
    cancel_timeout: float
    limits: Limits | None
    strict: bool
    remote: bool
    """Whether the agent is on a server, and so cannot read this machine's files."""
