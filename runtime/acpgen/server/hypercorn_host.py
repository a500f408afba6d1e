"""Hypercorn as the listener uses it: for HTTP/2, where uvicorn stops at 128 streams, and for everything on trio."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from hypercorn.config import Config

from acpgen.rpc.limits import Limits
from acpgen.server import asgi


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


def adapt(app: asgi.App) -> Callable[..., Any]:
    """An application as Hypercorn calls one, whose HTTP/2 writes wait for the reader.

    Hypercorn buffers without limit for a stream whose flow-control window is shut.
    """

    async def adapted(scope: asgi.Scope, receive: asgi.Receive, send: Any, *_: object) -> None:
        if scope["type"] != "http" or scope["http_version"] != "2" or scope["method"] != "GET":
            return await app(scope, receive, send)
        stream = send.__self__
        buffers = stream.send.__self__.stream_buffers

        async def send_and_wait(message: asgi.Message) -> None:
            await send(message)
            if message.get("body") and (buffer := buffers.get(stream.stream_id)) is not None and buffer.buffer:
                await buffer.drain()

        return await app(scope, receive, send_and_wait)

    return adapted
