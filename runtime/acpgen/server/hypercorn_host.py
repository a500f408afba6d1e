"""Hypercorn as the listener uses it: for HTTP/2, where uvicorn stops at 128 streams, and for everything on trio."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import anyio
from h2.exceptions import ProtocolError
from hypercorn.config import Config
from hypercorn.protocol.events import Data, StreamClosed
from hypercorn.protocol.http_stream import HTTPStream
from wsproto.connection import ConnectionState
from wsproto.events import TextMessage

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.server import _asgi as asgi
from acpgen.transports.http_wire import CONNECTION_ID


def configure(limits: Limits) -> Config:
    config = Config()
    config.errorlog = logging.getLogger("acpgen")
    config.include_server_header = False
    config.h2_max_concurrent_streams = limits.max_streams
    config.keep_alive_max_requests = sys.maxsize
    config.keep_alive_timeout = asgi.KEEP_ALIVE
    config.websocket_max_message_size = limits.max_message_bytes
    config.websocket_ping_interval = limits.keepalive_interval
    return config


async def run(server: Any) -> None:
    """Serve one socket. Hypercorn would keep it and its tasks after the peer has gone, until their timers ran out."""
    gone, read = anyio.Event(), server._read_data
    server.config, server.context = copy(server.config), copy(server.context)

    async def sleep(seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await gone.wait()

    async def read_to_the_end() -> None:
        await read()
        gone.set()
        server.config.keep_alive_timeout = 0
        await server.idle_task.stop()

    server.context.sleep, server._read_data = sleep, read_to_the_end
    await server


def _close_on_oversize(stream: Any) -> None:
    """Hypercorn asks the peer to close, and goes on buffering the message for as long as the peer does not."""
    handle_events = stream._handle_events

    async def handle_or_close() -> None:
        await handle_events()
        if stream.buffer.length > stream.buffer.max_length:
            await stream.send(StreamClosed(stream_id=stream.stream_id))

    stream._handle_events = handle_or_close


def adapt(app: asgi.App) -> Callable[..., Any]:
    """An application as Hypercorn calls one."""

    async def adapted(scope: asgi.Scope, receive: asgi.Receive, send: Any, *_: object) -> None:
        if scope["type"] == "websocket":
            scope["extensions"][asgi.FAST_SOCKET] = _BatchSocket
            _close_on_oversize(send.__self__)
        if scope["http_version"] == "2":
            # Its scheduler stops at 1,000 streams, whatever its settings promise. h2 enforces those.
            send.__self__.send.__self__.priority._maximum_streams = sys.maxsize
        await repaired(scope, receive, send)

    repaired = repair_streams(app)
    return adapted


def repair_streams(app: asgi.App) -> asgi.App:
    """Wrap the outermost application, which alone gets Hypercorn's own `send`. Others' requests pass untouched."""

    async def repaired(scope: asgi.Scope, receive: asgi.Receive, send: Any) -> None:
        is_stream = scope["type"] == "http" and scope["http_version"] == "2" and scope["method"] == "GET"
        if not (is_stream and CONNECTION_ID in asgi.read_headers(scope) and type(send.__self__) is HTTPStream):
            await app(scope, receive, send)
            return
        stream = _LongStream(send)
        try:
            await app(scope, receive, stream.send)
        finally:
            await stream.release()

    return repaired


class _BatchSocket(asgi.AsgiSocket):
    """Writes a batch at once, where ASGI would write each frame."""

    async def send(self, messages: Sequence[bytes]) -> None:
        stream = self._send.__self__  # type: ignore[attr-defined]
        if stream.closed or stream.connection.state is not ConnectionState.OPEN:
            raise ConnectionClosed("the peer's WebSocket has closed")
        frames = [stream.connection.send(TextMessage(each.decode(errors="replace"))) for each in messages]
        await stream.send(Data(stream_id=stream.stream_id, data=b"".join(frames)))


class _LongStream:
    """Repairs what Hypercorn gets wrong about an HTTP/2 response that stays open."""

    def __init__(self, send: Any) -> None:
        self._send = send
        self._id = send.__self__.stream_id
        self._protocol = send.__self__.send.__self__

    async def send(self, message: asgi.Message) -> None:
        """It buffers without limit for a reader whose flow-control window is shut."""
        await self._send(message)
        buffer = self._protocol.stream_buffers.get(self._id)
        if buffer is not None and buffer.buffer:
            await buffer.drain()

    async def release(self) -> None:
        """It neither resets nor forgets a response that did not end."""
        protocol = self._protocol
        if (buffer := protocol.stream_buffers.get(self._id)) is None or buffer.complete:
            return
        with suppress(ProtocolError):
            protocol.connection.reset_stream(self._id)
        protocol.priority.unblock(self._id)
        with anyio.move_on_after(1):
            await buffer.close()
            await protocol.has_data.set()
            await protocol._flush()
