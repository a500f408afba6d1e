"""The listener on trio."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ssl import SSLContext
from typing import Any

import trio
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from acpgen.rpc.log import log
from acpgen.server import _asgi as asgi
from acpgen.server import hypercorn_host
from acpgen.server.endpoint import Endpoint


@asynccontextmanager
async def serving(
    app: asgi.App, endpoint: Endpoint, sockets: list[socket.socket], ssl: SSLContext | None
) -> AsyncIterator[None]:
    config, context = hypercorn_host.configure(endpoint.limits), WorkerContext(None)
    adapted: Any = hypercorn_host.adapt(app)
    streams: set[trio.SocketStream] = set()
    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(each)) for each in sockets]

    async def serve_one(plain: trio.SocketStream) -> None:
        streams.add(plain)
        stream: Any = trio.SSLStream(plain, ssl, server_side=True, https_compatible=True) if ssl else plain
        try:
            await hypercorn_host.run(TCPServer(adapted, config, context, {}, stream))
        except Exception:
            log.debug("a client's socket failed", exc_info=True)
        finally:
            streams.discard(plain)

    async def accept(task_status: trio.TaskStatus[trio.CancelScope]) -> None:
        # Shielded, so that connections outlive a cancelled caller for long enough to be told of the shutdown.
        with trio.CancelScope(shield=True) as everything:
            async with trio.open_nursery() as connections:
                task_status.started(everything)
                with accepting:
                    await trio.serve_listeners(serve_one, listeners, handler_nursery=connections)

    accepting = trio.CancelScope()
    async with trio.open_nursery() as nursery:
        everything = await nursery.start(accept)
        try:
            yield
        finally:
            accepting.cancel()
            with trio.CancelScope(shield=True):
                async with endpoint.stopped():
                    await context.terminated.set()
                    with trio.move_on_after(endpoint.limits.shutdown_timeout / 10):
                        while any(stream.socket.fileno() >= 0 for stream in streams):
                            await trio.sleep(0.002)
                for stream in list(streams):
                    await stream.aclose()
            everything.cancel()
