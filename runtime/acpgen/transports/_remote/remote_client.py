"""Reaching a peer by URL."""

import re
from base64 import b64encode
from collections.abc import Mapping
from http.cookiejar import CookieJar
from ssl import SSLContext
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes, urlsplit, urlunsplit

from acpgen.rpc.errors import UsageError, needs_extra
from acpgen.rpc.transport import Transport
from acpgen.transports._remote.target import Target

if TYPE_CHECKING:
    import httpx2


def remote(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    token: str | None = None,
    ssl: SSLContext | None = None,
    cookies: CookieJar | None = None,
    http_client: "httpx2.AsyncClient | None" = None,
    http2: bool | None = None,
) -> Transport:
    """A transport to an `http(s)://` or `ws(s)://` endpoint. It connects when its connection opens.

    Args:
        headers: Sent with every request.
        token: Sent as `Authorization: Bearer`.
        ssl: For a private authority or a client certificate. By default the system's trust store is used.
        cookies: Pass one jar to several connections to keep a load balancer's affinity between them.
        http_client: Your own client for an HTTP URL, with its TLS settings, cookies and proxy. It is left open.
        http2: True tries HTTP/2 first on `http://` too, and falls back to HTTP/1.1. False uses only HTTP/1.1. By
            default HTTP/2 is used over TLS if the server offers it, and without TLS if the server speaks nothing else.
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
    if http_client is not None and (parts.scheme.startswith("ws") or (ssl, cookies, http2) != (None, None, None)):
        raise UsageError("http_client= is for an http(s):// URL, and brings its own TLS, cookie and HTTP/2 settings")
    if http2 and parts.scheme.startswith("ws"):
        raise UsageError("http2= is for an http(s):// URL; a WebSocket is opened over HTTP/1.1")
    jar = http_client.cookies.jar if http_client else CookieJar() if cookies is None else cookies
    url = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, parts.query, ""))
    target = Target(url, named, ssl, jar, http_client, http2)
    with needs_extra("remote"):
        if parts.scheme.startswith("ws"):
            from acpgen.transports._remote.ws_client import WebSocketClient

            return WebSocketClient(target)
        from acpgen.transports._remote.http_client import HttpClient

        return HttpClient(target)
