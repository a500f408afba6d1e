"""What the user chose in `connect`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from acpgen import v2
from acpgen.client.permissions import Policy
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Method

if TYPE_CHECKING:
    from acpgen.client.files import Files
    from acpgen.client.session import Session
    from acpgen.client.terminals import Terminals

Listener = Callable[["Session", v2.SessionUpdate], object]
Elicitor = Callable[
    [v2.CreateElicitationRequest], v2.CreateElicitationResponse | Awaitable[v2.CreateElicitationResponse]
]
Extensions = Mapping[Method[Any], Callable[[Any], Awaitable[Any]]]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    protocol: Literal[1, 2] | None
    info: v2.Implementation
    permissions: Policy
    files: "Files | None"
    terminals: "Terminals | None"
    on_update: Listener | None
    elicit: Elicitor | None
    elicit_modes: Sequence[Literal["form", "url"]]
    handlers: Extensions
    connect_timeout: float
    cancel_timeout: float
    limits: Limits | None
    strict: bool
