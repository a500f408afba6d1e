"""The streams of messages to one MCP server, in the form that the `mcp` package's client takes."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from acpgen.agent import Session
from acpgen.mcp._config import ServerConfig
from acpgen.mcp._over_acp import acp_streams
from acpgen.mcp._stdio import stdio_streams
from acpgen.rpc.masking import remember_environment
from acpgen.transports.http_wire import is_loopback

Streams = tuple[Any, Any]
"""A stream of the server's messages, and one for messages to it."""

_HTTP_TIMEOUT = httpx2.Timeout(30, read=None)
"""A tool may work for any time, and an event stream may be silent for any time."""


class ServerTransport:
    """It notes how the connection ends, which the `mcp` package tells only to the next call."""

    def __init__(self, session: Session[Any, Any], config: ServerConfig) -> None:
        self.kind = config.kind
        self.ended = anyio.Event()
        self.failure: BaseException | None = None
        self.refusal: int | None = None
        """The HTTP status of the latest answer, if that was no success."""
        self._config = config
        self._session = session
        self._limits = session.peer.connection.limits
        remember_environment({**config.env, **config.headers})

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        sender, receiver = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def pass_on(incoming: Any) -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await sender.send(message)
            self.ended.set()

        with sender, receiver:
            async with self._streams() as (incoming, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(pass_on, incoming)
                try:
                    yield receiver, outgoing
                finally:
                    self.ended.set()
                tasks.cancel_scope.cancel()

    def _streams(self) -> AbstractAsyncContextManager[Streams]:
        if self.kind == "stdio":
            return stdio_streams(self._config, self._session.cwd, self._limits, self._note_failure)
        if self.kind == "acp":
            return acp_streams(self._session, self._config.server_id)
        if self.kind == "sse":
            return sse_client(
                self._config.url,
                httpx_client_factory=lambda *_, **__: self._http_client(),
                max_sse_event_size=self._limits.max_message_bytes,
            )
        return self._http_streams()

    @asynccontextmanager
    async def _http_streams(self) -> AsyncIterator[Streams]:
        async with (
            self._http_client() as client,
            streamable_http_client(
                self._config.url, http_client=client, max_sse_event_size=self._limits.max_message_bytes
            ) as streams,
        ):
            yield streams

    def _http_client(self) -> httpx2.AsyncClient:
        url = httpx2.URL(self._config.url)
        return httpx2.AsyncClient(
            headers=dict(self._config.headers),
            timeout=_HTTP_TIMEOUT,
            event_hooks={"response": [self._note_status]},
            # A proxy could not reach this machine's loopback, and should not see the headers.
            mounts={f"all://{url.netloc.decode()}": None} if is_loopback(url.host) else None,
        )

    def _note_failure(self, error: BaseException) -> None:
        if not self.ended.is_set():  # After that, the server stops because we asked it to.
            self.failure = self.failure or error

    async def _note_status(self, response: httpx2.Response) -> None:
        # Over streamable HTTP a server is free to refuse the optional GET and DELETE.
        if self.kind == "sse" or response.request.method == "POST":
            self.refusal = None if response.is_success else response.status_code
