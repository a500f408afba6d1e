"""The HTTP requests of one client connection, on httpx2."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from ssl import PROTOCOL_TLS_CLIENT, SSLContext
from typing import Any, NamedTuple
from urllib.request import getproxies

import anyio
import httpx2
import zttp

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.transports._remote.http2_repairs import Http2Stream, repair
from acpgen.transports._remote.http_express import KEEP_IDLE, MOST_BYTES, MOST_IDLE, Express
from acpgen.transports._remote.remote_client import Target
from acpgen.transports.http_wire import CONNECTION_ID, EVENT_STREAM, JSON, SESSION_ID

_STREAMS_A_CLIENT = 80
"""httpx2 lets 100 requests share an HTTP/2 connection and makes the rest wait, so streams must leave room for POSTs."""

_ERROR_BYTES = 4096

_ours = ContextVar("acpgen_request", default=False)
# httpx2 logs each whole URL at INFO, and ours can hold a token.
logging.getLogger("httpx2").addFilter(lambda record: not _ours.get())


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    connection_id: str | None = None


class HttpSession:
    """Its methods raise `ConnectionClosed` when the network fails."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self.target = target
        self.connection_id: str | None = None
        self._limits = limits
        self._timeout = httpx2.Timeout(
            limits.silence_timeout, connect=limits.initialize_timeout, pool=limits.initialize_timeout
        )
        self._client = target.http_client or self._new_client()
        self._streams = {self._client: 0}
        url = httpx2.URL(target.url)
        direct = target.http_client is None and (target.is_local or not getproxies())
        self._express = Express(url, limits) if direct and url.scheme == "http" else None

    def _new_client(self) -> httpx2.AsyncClient:
        target, secure = self.target, self.target.url.startswith("https")
        return httpx2.AsyncClient(
            http2=True,
            # Loading the trust store takes longer than a whole plain connection does.
            verify=target.ssl or (httpx2.create_ssl_context() if secure else SSLContext(PROTOCOL_TLS_CLIENT)),
            cookies=target.cookies,
            trust_env=not target.is_local,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=MOST_IDLE, keepalive_expiry=KEEP_IDLE),
        )

    def _headers(self, session: str | None, own: Mapping[str, str]) -> dict[str, str]:
        headers = {**self.target.headers, **own}
        if self.connection_id is not None:
            headers[CONNECTION_ID] = self.connection_id
        if session is not None:
            headers[SESSION_ID] = session
        return self.target.with_cookies(headers)

    @asynccontextmanager
    async def _request(
        self, client: httpx2.AsyncClient, method: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        mark = _ours.set(True)
        try:
            request = client.build_request(
                method, self.target.url, headers=headers, content=body, timeout=self._timeout
            )
            if request.url.scheme == "https" or client is self.target.http_client:
                request.extensions["trace"] = repair
            response = await client.send(request, stream=True)
            stream = Http2Stream(response)
            try:
                yield response
            finally:
                if not response.is_closed or method == "GET":
                    stream.reset()
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.InvalidURL) as error:
            raise self.target.failed("could not connect to", error) from error
        except httpx2.ReadTimeout as error:
            raise self.target.silent(self._limits.silence_timeout) from error
        except (httpx2.HTTPError, OSError) as error:
            raise self.target.failed("lost the link to", error) from error
        finally:
            _ours.reset(mark)

    async def _post_express(self, express: Express, headers: dict[str, str], message: bytes) -> Answer:
        try:
            response, body = await express.post({"user-agent": self._client.headers["user-agent"], **headers}, message)
        except TimeoutError as error:
            raise self.target.silent(self._limits.silence_timeout) from error
        except (OSError, anyio.BrokenResourceError, zttp.ProtocolError) as error:
            raise self.target.failed("lost the link to", error) from error
        cookies = [value.decode("latin-1") for name, value in response.headers if name.lower() == b"set-cookie"]
        self.target.keep_cookies(cookies)
        return Answer(response.status_code, body)

    async def post(self, message: bytes, session: str | None = None) -> Answer:
        headers = self._headers(session, {"content-type": JSON})
        if self._express is not None and self.connection_id is not None and len(message) < MOST_BYTES:
            return await self._post_express(self._express, headers, message)
        async with self._request(self._client, "POST", headers, message) as response:
            most = self._limits.max_message_bytes if response.is_success else _ERROR_BYTES
            body = await _read(response, most)
            if response.is_success and len(body) > most:
                raise ConnectionClosed(f"{self.target.place} sent a body over Limits.max_message_bytes ({most})")
            return Answer(response.status_code, body, response.headers.get(CONNECTION_ID))

    @asynccontextmanager
    async def stream(self, session: str | None) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open an event stream and give its bytes. A refusal raises `HttpStatusError`."""
        client = self._client_with_room()
        self._streams[client] += 1
        headers = self._headers(session, {"accept": EVENT_STREAM, "accept-encoding": "identity"})
        try:
            async with self._request(client, "GET", headers) as response:
                if response.status_code != 200:
                    raise self.target.refused(response.status_code, await _read(response, _ERROR_BYTES))
                if not response.headers.get("content-type", "").lower().startswith(EVENT_STREAM):
                    raise ConnectionClosed(f"{self.target.place} answered a GET with no {EVENT_STREAM}")
                chunks: Any = response.aiter_bytes()
                try:
                    yield chunks
                finally:
                    with anyio.CancelScope(shield=True):
                        await chunks.aclose()
        finally:
            self._streams[client] -= 1

    def _client_with_room(self) -> httpx2.AsyncClient:
        for client, count in self._streams.items():
            if count < _STREAMS_A_CLIENT or client is self.target.http_client:
                return client
        client = self._new_client()
        self._streams[client] = 0
        return client

    async def delete(self) -> None:
        """Tell the server that the connection is over, if it can be told quickly."""
        if self.connection_id is not None:
            with suppress(ConnectionClosed), anyio.move_on_after(self._limits.flush_timeout):
                async with self._request(self._client, "DELETE", self._headers(None, {})) as response:
                    await _read(response, _ERROR_BYTES)
            self.connection_id = None

    async def aclose(self) -> None:
        if self._express is not None:
            await self._express.aclose()
        for client in self._streams:
            if client is not self.target.http_client:
                await client.aclose()


async def _read(response: httpx2.Response, most: int) -> bytes:
    """The body, or a little more than `most` bytes of it."""
    body = bytearray()
    chunks: Any = response.aiter_bytes()
    try:
        async for chunk in chunks:
            body += chunk
            if len(body) > most:
                break
    finally:
        await chunks.aclose()
    return bytes(body)
