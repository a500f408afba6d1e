"""Living inside a server that is somebody else's.

ASGI gives a mounted application no task of its own, and reports shutdown only after every response has ended, which
an event stream never does. So connections run in detached tasks, and we ask the server itself when it is stopping.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import anyio

from acpgen.server._tasks import detach

if TYPE_CHECKING:
    from acpgen.server.endpoint import Endpoint

_MOST_PATHS = 64


class HostWatch:
    """Shuts an endpoint down when the uvicorn or Hypercorn that serves it begins to stop."""

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self.ports: set[int | None] = set()
        """The ports whose servers were looked for. A Unix socket's is None."""

        self._paths: set[bytes | None] = set()

    def notice(self, scope: Mapping[str, Any]) -> None:
        """Note where a request came in."""
        port = (scope.get("server") or (None, None))[1]
        if len(self._paths) < _MOST_PATHS:
            self._paths.add(scope.get("raw_path"))
        if port in self.ports:
            return
        self.ports.add(port)
        for frame in _suspended_frames():
            where = frame.f_globals.get("__name__"), frame.f_code.co_name
            if where == ("uvicorn.server", "main_loop"):
                server = frame.f_locals["self"]
                if _listens(port, [sock for each in server.servers for sock in each.sockets]):
                    self._watch_uvicorn(server, port)
            elif where in (("hypercorn.asyncio.run", "worker_serve"), ("hypercorn.trio.run", "worker_serve")):
                sockets, context = frame.f_locals.get("sockets"), frame.f_locals.get("context")
                if sockets and context and _listens(port, sockets.secure_sockets + sockets.insecure_sockets):
                    detach(self._watch_hypercorn, context, port)
                    _bound_http2(frame.f_locals.get("app"))

    def _watch_uvicorn(self, server: Any, port: int | None) -> None:
        """We go first, because uvicorn's first step is to close every WebSocket with 1012."""
        shutdown = server.shutdown

        async def after_endpoint(sockets: Any = None) -> None:
            self.ports.discard(port)
            lame_duck = getattr(server.config, "timeout_lame_duck", 0)
            stopping = asyncio.create_task(shutdown(sockets)) if lame_duck else None
            await asyncio.sleep(max(0, lame_duck - self._endpoint.limits.shutdown_timeout))
            async with self._endpoint.stopped():
                grace = self._endpoint.limits.shutdown_timeout / 50
                cutting = asyncio.get_running_loop().call_later(grace, self._cut_stalled, server)
                await (stopping or shutdown(sockets))
                cutting.cancel()

        server.shutdown = after_endpoint

    def _cut_stalled(self, server: Any) -> None:
        """uvicorn would wait for ever for our peers to take what is unsent."""
        for connection in list(server.server_state.connections):
            ours = (getattr(connection, "scope", None) or {}).get("raw_path", b"") in self._paths
            if ours and connection.transport.get_write_buffer_size():
                connection.transport.abort()

    async def _watch_hypercorn(self, context: Any, port: int | None) -> None:
        try:
            await context.terminated.wait()
            await self._endpoint.shutdown()
        finally:
            self.ports.discard(port)


def _bound_http2(wrapper: Any) -> None:
    """This is in time for every event stream, since none can come before its `initialize`."""
    from acpgen.server import hypercorn_host

    if type(wrapper).__name__ == "ASGIWrapper":
        wrapper.app = hypercorn_host.repair_streams(wrapper.app)


def _suspended_frames() -> Iterator[FrameType]:
    for task in anyio.get_running_tasks():
        awaited: Any = task.coro
        while (frame := getattr(awaited, "cr_frame", None)) is not None:
            yield frame
            awaited = awaited.cr_await


def _listens(port: int | None, sockets: Sequence[Any]) -> bool:
    names = [sock.getsockname() for sock in sockets if sock.fileno() >= 0]
    return port in [name[1] if isinstance(name, tuple) else None for name in names]
