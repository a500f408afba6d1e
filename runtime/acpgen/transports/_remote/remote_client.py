"""Reaching a peer by URL."""

import re
import urllib.request
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from http.cookiejar import CookieJar
from ssl import SSLContext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes, urlsplit

from acpgen.rpc.errors import ConnectionClosed, UsageError, needs_extra
from acpgen.rpc.transport import Transport
from acpgen.transports.http_wire import is_loopback

if TYPE_CHECKING:
    import httpx2


class HttpStatusError(ConnectionClosed):
    """The server turned the connection away, or no longer knows it. `detail` is its own text, and is never logged."""

    def __init__(self, place: str, status: int, detail: str = "") -> None:
        super().__init__(place, status, detail)
        self.place = place
        self.status = status
        self.detail = detail

    def __str__(self) -> str:
        phrase = next((known.phrase for known in HTTPStatus if known == self.status), "")
        return f"{self.place} answered {self.status} {phrase}".rstrip() + (f": {self.detail}" if self.detail else "")


def printable(text: str | bytes | bytearray) -> str:
    """The start of a peer's text, as one line that is safe in a terminal."""
    start = text[:300] if isinstance(text, str) else text[:300].decode(errors="replace")
    return " ".join("".join(char if char.isprintable() else " " for char in start).split())


@dataclass(frozen=True, repr=False)
class Target:
    """Where and how to connect."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    ssl: SSLContext | None = None
    cookies: CookieJar = field(default_factory=CookieJar)
    http_client: "httpx2.AsyncClient | None" = None

    @property
    def place(self) -> str:
        """The URL without its query, which can hold secrets. `remote` has taken out any user information."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}{parts.path}"

    @property
    def is_local(self) -> bool:
        """A proxy named by the environment cannot reach this machine's loopback, and should not see its tokens."""
        return is_loopback(urlsplit(self.url).hostname or "")

    def with_cookies(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The headers, with the jar's cookies after any that the caller gave (HTTP-6)."""
        if not len(self.cookies):
            return dict(headers)
        self.cookies.add_cookie_header(asking := self._as_request())
        cookies = "; ".join(filter(None, [headers.get("cookie"), asking.get_header("Cookie")]))
        return {**headers, "cookie": cookies} if cookies else dict(headers)

    def keep_cookies(self, set_cookies: Sequence[str]) -> None:
        if set_cookies:
            headers = Message()
            for each in set_cookies:
                headers["Set-Cookie"] = each
            answer: Any = SimpleNamespace(info=lambda: headers)
            self.cookies.extract_cookies(answer, self._as_request())

    def _as_request(self) -> urllib.request.Request:
        """A jar knows only HTTP, and a WebSocket's handshake is an HTTP request."""
        return urllib.request.Request(re.sub("^ws", "http", self.place))

    def refused(self, status: int, body: bytes | bytearray) -> HttpStatusError:
        if 300 <= status < 400:
            body = b"redirects are not followed; check the URL's scheme, and whether it needs a slash at the end"
        return HttpStatusError(self.place, status, printable(body))

    def silent(self, seconds: float) -> ConnectionClosed:
        return ConnectionClosed(
            f"lost the link to {self.place}: it was silent for {seconds:g} s (Limits.silence_timeout)"
        )

    def failed(self, what: str, error: BaseException) -> ConnectionClosed:
        """Libraries wrap a failure several times, often with no text, so the innermost text says most."""
        text = type(error).__name__
        inner: BaseException | None = error
        while isinstance(inner, Exception):
            text = printable(str(inner)) or text
            inner = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else inner.__cause__ or inner.__context__
        return ConnectionClosed(f"{what} {self.place}: {text}")


def remote(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    token: str | None = None,
    ssl: SSLContext | None = None,
    cookies: CookieJar | None = None,
    http_client: "httpx2.AsyncClient | None" = None,
) -> Transport:
    """A transport to an `http(s)://` or `ws(s)://` endpoint. It connects when its connection opens.

    Args:
        headers: Sent with every request.
        token: Sent as `Authorization: Bearer`.
        ssl: For a private authority or a client certificate. By default the system's trust store is used.
        cookies: Pass one jar to several connections to keep a load balancer's affinity between them (HTTP-6).
        http_client: Your own client for an HTTP URL, with its TLS settings, cookies and proxy. It is left open.
    """
    try:
        parts = urlsplit(url := url.strip())
        valid = parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise UsageError("the URL needs http://, https://, ws:// or wss://, then a host and, if any, a valid port")
    named = {name.lower(): value.strip() for name, value in (headers or {}).items()}
    if token is not None:
        named["authorization"] = f"Bearer {token.strip()}".strip()
    if parts.username or parts.password:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        named.setdefault("authorization", f"Basic {b64encode(credentials).decode()}")
    for name, value in named.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~]*", value):
            raise UsageError(f"the header {name!r} has a character that HTTP does not allow")
    if ssl is not None and parts.scheme in ("http", "ws"):
        raise UsageError(f"ssl= was given, but a {parts.scheme}:// URL is not encrypted; use {parts.scheme}s://")
    if http_client is not None and (parts.scheme.startswith("ws") or ssl is not None or cookies is not None):
        raise UsageError("http_client= is for an http(s):// URL, and brings its own TLS settings and cookies")
    jar = http_client.cookies.jar if http_client else CookieJar() if cookies is None else cookies
    target = Target(
        parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl(), named, ssl, jar, http_client
    )
    with needs_extra("remote"):
        if parts.scheme.startswith("ws"):
            from acpgen.transports._remote.ws_client import WebSocketClient

            return WebSocketClient(target)
        from acpgen.transports._remote.http_client import HttpClient

        return HttpClient(target)
