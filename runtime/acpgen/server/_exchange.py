"""HTTP requests and responses, in no framework's terms."""

from collections.abc import AsyncIterator, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from acpgen.rpc.errors import AcpError

if TYPE_CHECKING:
    from acpgen.server.event_stream import Reader


@dataclass(slots=True)
class Request:
    """An HTTP request or a WebSocket handshake, as authenticators and agent factories see it."""

    method: str
    headers: Mapping[str, str] = field(repr=False)
    """By lower-case name."""

    native: Any = field(default=None, repr=False)
    """The ASGI scope, or Django's request: where the application's middleware left what it found out."""

    caller: str | None = None
    """The authenticator's answer. None if the endpoint has no authenticator."""

    context: Context | None = field(default=None, repr=False)
    """For a framework's adapter: the context variables of an HTTP connection, if not this request's own."""


Body = AsyncIterator[bytes]


@dataclass(slots=True)
class Response:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    events: "Reader | None" = None
    """For an event stream, in place of `body`. Whoever writes the response must release it."""


class Refused(AcpError):
    """Raise this in an authenticator, factory or handler to turn a request away. The caller sees the reason."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}

    def __str__(self) -> str:
        return f"{self.reason} ({self.status})"

    def response(self) -> Response:
        headers = {"content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff", **self.headers}
        return Response(self.status, headers, f"{self.reason}\n".encode())
