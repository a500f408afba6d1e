"""Where a remote client connects, and the errors that name that place."""

import errno
import re
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from http.cookiejar import CookieJar
from ssl import SSLContext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from acpgen.rpc.errors import ConnectionClosed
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


class LinkError(ConnectionClosed):
    """The network failed, so another try may succeed. `refused` is true if nothing listens at the address."""

    refused = False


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
    http2: bool | None = None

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
        """The headers, with the jar's cookies after any that the caller gave."""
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

    def silent(self, seconds: float) -> LinkError:
        return LinkError(f"lost the link to {self.place}: it was silent for {seconds:g} s (Limits.silence_timeout)")

    def failed(self, what: str, error: BaseException) -> LinkError:
        """Libraries wrap a failure several times, often with no text, so the innermost text says most."""
        text, refused = type(error).__name__, False
        inner: BaseException | None = error
        while isinstance(inner, Exception):
            text = printable(str(inner)) or text
            # When a host has several addresses, asyncio joins their errors into one text.
            refused |= isinstance(inner, ConnectionRefusedError) or f"[Errno {errno.ECONNREFUSED}]" in text
            inner = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else inner.__cause__ or inner.__context__
        failure = LinkError(f"{what} {self.place}: {text}")
        failure.refused = refused
        return failure
