"""HTTP requests and responses, independent of any web framework."""

import codecs
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import unquote

import anyio

from acpgen.rpc.errors import AcpError

RawHeaders = Iterable[tuple[bytes, bytes]]
Body = AsyncIterator[bytes]

SUBPROTOCOL = "sec-websocket-protocol"

_PIECE = 32 * 1024
_is_acp_subprotocol = re.compile(r"acp(\.v[0-9]+)?").fullmatch
_is_token = re.compile(r"[!-~]+").fullmatch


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

    scope: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The ASGI scope, in every framework."""

    permitted: bool = False
    """For a framework's adapter: the host has let this request in, so it may come from another machine."""

    checked_by: object = field(default=None, repr=False)
    """For a framework's adapter: the router whose dependencies have run for this request."""

    @property
    def writes_never_wait(self) -> bool:
        """On HTTP/2, uvicorn and Hypercorn take all that we write, even while the client reads nothing."""
        return "asgi" in self.scope and self.scope.get("http_version") in ("2", "3")

    @classmethod
    def from_scope(cls, scope: Mapping[str, Any], *, permitted: bool = False) -> "Request":
        headers = decode_headers(scope["headers"])
        if scope["type"] == "websocket":
            headers = subprotocol_authorization(headers) | headers
        return cls(scope.get("method", "GET"), headers, scope, scope=scope, permitted=permitted)


class Events(Protocol):
    """The body of an event stream."""

    writing: anyio.CancelScope
    """For the writer of the response to enter. It is cancelled when the connection gives up on the client."""

    def __aiter__(self) -> AsyncIterator[bytes]: ...

    def release(self) -> None:
        """Let go of the stream, once the response is written or lost."""


@dataclass(slots=True)
class Response:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    events: Events | None = None
    """For an event stream, in place of `body`. Whoever writes the response must release it."""

    def raw_headers(self) -> list[tuple[bytes, bytes]]:
        length = {} if self.events is not None else {"content-length": str(len(self.body))}
        return encode_headers(self.headers | length)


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


def body_cut_short() -> Refused:
    return Refused(400, "the body was cut short")


def body_stalled(timeout: float) -> Refused:
    return Refused(408, f"the body stalled for {timeout:g} s (Limits.stall_timeout)")


def is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    # In pieces, a large message needs no second copy.
    pieces = (data[start : start + _PIECE] for start in range(0, len(data), _PIECE))
    try:
        return sum(map(len, codecs.iterdecode(pieces, "utf-8"))) > 0
    except UnicodeDecodeError:
        return False


def decode_headers(raw: RawHeaders) -> dict[str, str]:
    """A repeated header becomes one list, so a second `Origin` or `Authorization` cannot hide behind the first."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in headers else value
    return headers


def encode_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1").lower(), value.encode("latin-1")) for name, value in headers.items()]


def _subprotocols(headers: Mapping[str, str]) -> list[str]:
    return [name.strip() for name in headers.get(SUBPROTOCOL, "").split(",")]


def choose_subprotocol(headers: Mapping[str, str]) -> dict[str, str]:
    """The header that selects the first subprotocol that names ACP. The version is still agreed in `initialize`."""
    chosen = next(filter(_is_acp_subprotocol, _subprotocols(headers)), None)
    return {SUBPROTOCOL: chosen} if chosen else {}


def subprotocol_authorization(headers: Mapping[str, str]) -> dict[str, str]:
    """A web page cannot set a handshake's headers, so it offers its token as the subprotocol `bearer.TOKEN`.

    Returns the `Authorization` header that this stands for, if the handshake has none of its own.
    """
    tokens = [unquote(name.removeprefix("bearer.")) for name in _subprotocols(headers) if name.startswith("bearer.")]
    if len(tokens) != 1 or not _is_token(tokens[0]) or "authorization" in headers:
        return {}
    return {"authorization": f"Bearer {tokens[0]}"}
