"""A server of our own for an endpoint: HTTP/1.1, HTTP/2 and WebSocket on one port, inside the caller's event loop."""

import errno
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from ssl import SSLContext
from typing import Any

import anyio

from acpgen.rpc.errors import UsageError, needs_extra, ungrouped
from acpgen.rpc.limits import Limits
from acpgen.server._endpoint import Endpoint
from acpgen.server._guard import as_names, host_name
from acpgen.server._listener._site import Site
from acpgen.server._tasks import on_asyncio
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
        allow_unauthenticated: Serve everyone who can reach this listener, although the endpoint has no authenticator.
    """
    with needs_extra("remote"):
        from acpgen.server._listener._server import Server
    if on_asyncio():
        from acpgen.server._listener._asyncio import accepting
    else:
        from acpgen.server._listener._trio import accepting
    if not path.startswith("/") or not 0 <= port <= 65535:
        raise UsageError("a path starts with '/', and a port is from 0 to 65535")
    places = await _resolve(host)
    local = all(is_loopback(address[0]) for _, address in places)
    names = {host_name(name) or name for name in as_names(allowed_hosts)}
    if not allow_unauthenticated and not local:
        endpoint.guard.refuse_local_only(f"other machines can reach {host}")
    if not allow_unauthenticated and not all(map(is_loopback, names)):
        endpoint.guard.refuse_local_only("allowed_hosts lets other machines in through a proxy")
    any_host = "*" in names or not (local or names)
    site = Site(endpoint, path, None if any_host else names | {(host or "").lower()} - {""}, allow_unauthenticated)
    if ssl is not None:
        ssl.set_alpn_protocols(["h2", "http/1.1"])
    with ExitStack() as stack, ungrouped():
        sockets = [stack.enter_context(each) for each in _bind_all(places, port, endpoint.limits)]
        port = sockets[0].getsockname()[1]
        async with accepting(Server(site), sockets, ssl):
            yield Listener(tuple(each.getsockname()[0] for each in sockets), port, path, ssl is not None)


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
        if sys.platform == "linux":
            # Closing waits for the peer to take what is unsent, which one that has stalled never does.
            patience = min(2 * limits.stall_timeout + limits.flush_timeout, 86_400)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * patience))
        sock.bind((address, port))
        sock.listen(2048)
    except OSError:
        sock.close()
        raise
    return sock
