"""How both clients reach a server through httpcore2: TLS settings, proxies, timeouts and failures."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from functools import cached_property
from ssl import SSLContext
from urllib.request import getproxies, proxy_bypass

import anyio
import h2.exceptions
import httpcore2
import httpx2

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.transports._remote.asyncio_network import AsyncioBackend
from acpgen.transports._remote.target import LinkError, Target

ERROR_BYTES = 4096
"""How much of a refusal's body is read."""

NETWORK_ERRORS = (
    httpcore2.ConnectionNotAvailable,
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    httpcore2.TimeoutException,
    httpx2.RequestError,
    h2.exceptions.ProtocolError,
    OSError,
)

CONNECT_ERRORS = (
    httpcore2.ConnectError,
    httpcore2.ConnectTimeout,
    httpcore2.ProxyError,
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.ProxyError,
)

_PROXY_NAMES = {
    "http": ("http", "all"),
    "https": ("https", "all"),
    "ws": ("ws", "socks", "https", "http", "all"),
    "wss": ("wss", "socks", "https", "all"),
}
"""For each scheme, the proxy settings that apply to it, most specific first."""


class Network:
    """Makes the connections and requests of one target."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self._target, self._limits = target, limits
        try:
            url = self.url = httpx2.URL(target.url)
        except httpx2.InvalidURL:
            raise ConnectionClosed(f"could not connect to {target.place}: the URL is not valid") from None
        self.is_secure = url.scheme in ("https", "wss")
        self.timeouts = {
            "connect": limits.initialize_timeout,
            "pool": limits.initialize_timeout,
            "read": limits.silence_timeout,
            "write": limits.silence_timeout,
        }
        self._url = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        self._headers = {"host": url.netloc.decode(), "user-agent": "acpgen", "accept": "*/*"}
        self._backend = AsyncioBackend() if anyio.get_cancelled_exc_class() is asyncio.CancelledError else None

    def request(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> httpcore2.Request:
        fields = [(name.encode(), value.encode()) for name, value in {**self._headers, **headers}.items()]
        if body is not None:
            fields.append((b"content-length", b"%d" % len(body)))
        return httpcore2.Request(method, self._url, headers=fields, content=body, extensions={"timeout": self.timeouts})

    def connection(
        self, *, http1: bool, http2: bool, keep_idle: float | None = None
    ) -> httpcore2.AsyncConnectionInterface:
        """A connection that opens its socket with its first request."""
        pool = httpcore2.AsyncConnectionPool(
            ssl_context=self._tls,
            proxy=self._proxy,
            keepalive_expiry=keep_idle,
            http1=http1,
            http2=http2,
            network_backend=self._backend,
        )
        return pool.create_connection(self._url.origin)

    async def websocket_connection(self) -> httpcore2.AsyncConnectionInterface:
        """A connection for a WebSocket's handshake. httpcore2 would start TLS in a proxy's tunnel for `ws://` too."""
        proxy, origin = self._proxy, self._url.origin
        if self.is_secure or proxy is None or proxy.url.scheme.startswith(b"socks"):
            return self.connection(http1=True, http2=False)
        host = f"[{self.url.host}]".encode() if ":" in self.url.host else origin.host
        authority = b"%b:%d" % (host, origin.port)
        request = httpcore2.Request(
            "CONNECT",
            proxy.url,
            headers=[(b"host", authority), *proxy.headers],
            extensions={"target": authority, "timeout": self.timeouts},
        )
        to_proxy = httpcore2.AsyncHTTPConnection(proxy.url.origin, network_backend=self._backend)
        response = await to_proxy.handle_async_request(request)
        if not 200 <= response.status < 300:
            await to_proxy.aclose()
            raise httpcore2.ProxyError(f"the proxy answered {response.status}")
        return httpcore2.AsyncHTTP11Connection(origin, response.extensions["network_stream"])

    @cached_property
    def _tls(self) -> SSLContext | None:
        """Loading the trust store takes longer than a whole plain connection does, so it is done once, if at all."""
        return (self._target.ssl or httpx2.create_ssl_context()) if self.is_secure else None

    @cached_property
    def _proxy(self) -> httpcore2.Proxy | None:
        if self._target.is_local or proxy_bypass(self.url.netloc.decode()):
            return None
        proxies = getproxies()
        name = next((name for name in _PROXY_NAMES[self.url.scheme] if name in proxies), None)
        if name is None:
            return None
        address = proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}"
        try:
            # The system's settings name a SOCKS proxy as http://.
            proxy = httpx2.Proxy(address.replace("http://", "socks5h://", 1) if name == "socks" else address)
        except (ValueError, httpx2.InvalidURL):
            # The library's text would quote the address, which can hold a password.
            raise ConnectionClosed(f"{name}_proxy is not an http, https, socks5 or socks5h URL") from None
        return httpcore2.Proxy(str(proxy.url), auth=proxy.raw_auth)

    def failure(self, error: Exception) -> LinkError:
        """Describe one of `NETWORK_ERRORS`."""
        if isinstance(error, httpcore2.ReadTimeout | httpx2.ReadTimeout):
            return self._target.silent(self._limits.silence_timeout)
        what = "could not connect to" if isinstance(error, CONNECT_ERRORS) else "lost the link to"
        return self._target.failed(what, error)


def header_values(response: httpcore2.Response, name: bytes) -> list[str]:
    return [value.decode("latin-1") for key, value in response.headers if key.lower() == name]


async def read_body(chunks: AsyncIterator[bytes], most: int) -> bytes:
    """A body, or a little more than `most` bytes of it."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > most:
            break
    return bytes(body)
