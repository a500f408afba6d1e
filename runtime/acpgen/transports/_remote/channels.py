"""The sockets of an HTTP connection. Each carries one request at a time, on HTTP/2 as on HTTP/1.1.

httpcore2 can put several HTTP/2 requests on one socket, but their tasks then take turns to read it. An event stream
that hears nothing keeps its turn, and so holds up answers that have already arrived for the others.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from typing import Any

import httpcore2
import httpx2

from acpgen.transports._remote.network import Network

_KEEP_IDLE = 2.0
"""Servers close an idle socket after 5 s, and not every server lets us repeat a POST that meets the close."""

_MOST_REQUESTS = 500
"""nginx and Hypercorn drop an HTTP/2 socket at 1,000 requests, which loses the last answer."""


class Channel(ABC):
    requests = 0

    @abstractmethod
    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None) -> httpcore2.Response: ...

    @abstractmethod
    async def aclose(self) -> None:
        """Close the socket. On HTTP/2 that is also the only way to tell the server that a stream is not wanted."""

    def is_reusable(self) -> bool:
        return self.requests < _MOST_REQUESTS


class OwnChannel(Channel):
    def __init__(self, network: Network, *, http1: bool, http2: bool) -> None:
        self._network = network
        self._connection = network.connection(http1=http1, http2=http2, keep_idle=_KEEP_IDLE)

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None) -> httpcore2.Response:
        response = await self._connection.handle_async_request(self._network.request(method, headers, body))
        self._socket: httpcore2.AsyncNetworkStream = response.extensions["network_stream"]
        return response

    async def aclose(self) -> None:
        await self._connection.aclose()

    def is_reusable(self) -> bool:
        if not super().is_reusable() or not self._connection.is_available() or self._connection.has_expired():
            return False
        # An idle socket that has something to read is being closed. httpcore2 checks for that only on HTTP/1.1.
        return not self._socket.get_extra_info("is_readable")


class CallersChannel(Channel):
    """A socket in the pool of the caller's own client, so that all of that client's settings apply."""

    def __init__(self, network: Network, client: httpx2.AsyncClient, *, unshared: bool) -> None:
        self._network, self._client = network, client
        self._host = _UnsharedHost(network.url.raw_host) if unshared else None
        self._timeout = httpx2.Timeout(**network.timeouts)
        self._socket: httpcore2.AsyncNetworkStream | None = None

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None) -> httpcore2.Response:
        url, client = self._network.url, self._client
        request = client.build_request(method, url, headers=headers, content=body, timeout=self._timeout)
        if self._host is not None:
            request.url = _UnsharedUrl(request.url, self._host)
            request.extensions["trace"] = self._note_socket
        response = await client.send(request, stream=True)
        if response.http_version != "HTTP/2" or response.history:
            # The pool itself closes an HTTP/1.1 socket when need be, and after a redirect the socket may be shared.
            self._socket = None
        return httpcore2.Response(
            response.status_code, headers=response.headers.raw, content=_Body(response), extensions=response.extensions
        )

    async def _note_socket(self, event: str, details: Mapping[str, Any]) -> None:
        """Learn of the socket as it opens, so that it can be closed even if its request is cancelled."""
        if event.endswith((".connect_tcp.complete", ".connect_unix_socket.complete", ".start_tls.complete")):
            self._socket = details["return_value"]

    async def aclose(self) -> None:
        if self._socket is not None:
            await self._socket.aclose()


class _Body:
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.aiter_bytes()

    async def aclose(self) -> None:
        await self._response.aclose()


class _UnsharedHost(bytes):
    """A host's name that equals only itself. A pool shares a socket between requests whose hosts are equal.

    httpx2 has no setting that keeps a request off a shared HTTP/2 socket, nor a way to copy a client's settings.
    """

    def __eq__(self, other: Any) -> bool:
        return self is other

    __hash__ = bytes.__hash__


class _UnsharedUrl(httpx2.URL):
    def __init__(self, url: httpx2.URL, host: _UnsharedHost) -> None:
        super().__init__(url)
        self._unshared_host = host

    @property
    def raw_host(self) -> bytes:
        return self._unshared_host
