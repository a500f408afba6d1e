"""A server of our own for an endpoint: HTTP/1.1, HTTP/2 and WebSocket on one port, inside the caller's event loop."""

import errno
import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any

import anyio

from acpgen.rpc.errors import UsageError, needs_extra, ungrouped
from acpgen.rpc.limits import Limits
from acpgen.server import _asgi as asgi
from acpgen.server._exchange import Refused
from acpgen.server._tasks import on_asyncio
from acpgen.server.endpoint import Endpoint
from acpgen.server.guard import as_names, host_name
from acpgen.transports.http_wire import is_loopback


@dataclass(frozen=True)
class Listener:
    """Where an endpoint is being served."""

    addresses: tuple[str, ...]
    port: int
    path: str
    secure: bool

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.addresses[0], self.addresses[0])
        return f"http{'s' if self.secure else ''}://{f'[{host}]' if ':' in host else host}:{self.port}{self.path}"

    @property
    def ws_url(self) -> str:
        return "ws" + self.url.removeprefix("http")


@asynccontextmanager
async def listen(
    endpoint: Endpoint,
    host: str | None = None,
    port: int = 0,
    *,
    path: str = "/acp",
    ssl: SSLContext | None = None,
    allowed_hosts: str | Iterable[str] = (),
    allow_unauthenticated: bool = False,
) -> AsyncIterator[Listener]:
    """Serve an endpoint until the block ends, then shut it down.

    Args:
        host: By default 127.0.0.1 and ::1.
        port: 0 takes a free one, which the `Listener` tells.
        ssl: A server context with its certificate loaded. Its ALPN list is set here.
        allowed_hosts: Further names that a loopback listener answers to, such as a reverse proxy's, or "*".
            Given for another address, they and localhost are the only ones.
        allow_unauthenticated: Serve beyond this machine although the endpoint has no authenticator.
    """
    with needs_extra("remote"):
        if on_asyncio():
            from acpgen.server.asyncio_host import serving
        else:
            from acpgen.server.trio_host import serving
    if not path.startswith("/") or not 0 <= port <= 65535:
        raise UsageError("a path starts with '/', and a port is from 0 to 65535")
    places = await _resolve(host)
    local = all(is_loopback(address[0]) for _, address in places)
    if not local and endpoint.guard.authenticate is None and not allow_unauthenticated:
        raise UsageError(
            f"other machines can reach {host}, and this endpoint has no authenticator; give it one, such as "
            "authenticate=bearer(token), or pass allow_unauthenticated=True"
        )
    names = {host_name(name) or name for name in as_names(allowed_hosts)}
    app = _front(
        endpoint, path, None if "*" in names or not (local or names) else names | {(host or "").lower()} - {""}
    )
    if ssl is not None:
        ssl.set_alpn_protocols(["h2", "http/1.1"])
    with ExitStack() as stack, ungrouped():
        sockets = [stack.enter_context(each) for each in _bind_all(places, port, endpoint.limits)]
        port = sockets[0].getsockname()[1]
        endpoint.hosts.ports.add(port)
        stack.callback(endpoint.hosts.ports.discard, port)
        server: AbstractAsyncContextManager[None] = serving(app, endpoint, sockets, ssl)
        async with server:
            yield Listener(tuple(each.getsockname()[0] for each in sockets), port, path, ssl is not None)


def _front(endpoint: Endpoint, path: str, names: set[str] | None) -> asgi.App:
    async def app(scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if names is not None:
            # A web page can point a name of its own at this address, and so become our origin (HTTP-9).
            name = host_name(b",".join([value for key, value in scope["headers"] if key == b"host"]).decode("latin-1"))
            if name not in ("127.0.0.1", "localhost") and name not in names and not is_loopback(name):
                return await asgi.refuse(Refused(403, "this Host is not an allowed host"), scope, receive, send)
        if scope["path"].rstrip("/") != path.rstrip("/"):
            return await asgi.refuse(Refused(404, f"the ACP endpoint is at {path}"), scope, receive, send)
        return await asgi.serve(endpoint, scope, receive, send)

    return app


async def _resolve(host: str | None) -> list[tuple[int, Any]]:
    if not host or host == "localhost":
        return [(socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_INET6, ("::1", 0))]
    try:
        found = await anyio.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except OSError as error:
        raise OSError(error.errno, f"cannot listen on {host}: {error.strerror}") from None
    return list(dict.fromkeys((family, address) for family, _, _, _, address in found))


def _bind_all(places: list[tuple[int, Any]], port: int, limits: Limits, tries: int = 10) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    for family, (address, *_) in places:
        try:
            sockets.append(_bind(family, address, sockets[0].getsockname()[1] if sockets else port, limits))
        except OSError as error:
            if sockets and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                continue  # This machine has no IPv6.
            for each in sockets:
                each.close()
            if sockets and port == 0 and tries:
                return _bind_all(places, 0, limits, tries - 1)
            raise OSError(error.errno, f"cannot listen on {address} port {port}: {error.strerror}") from None
    return sockets


def _bind(family: int, address: str, port: int, limits: Limits) -> socket.socket:
    # asyncio turns Nagle's algorithm off only for sockets that name their protocol.
    sock = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if os.name == "posix":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Closing waits for the peer to take what is unsent, which one that has stalled never does.
            patience = min(2 * limits.stall_timeout + limits.flush_timeout, 86_400)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * patience))
        sock.bind((address, port))
        sock.listen(2048)
    except OSError:
        sock.close()
        raise
    return sock
