"""Shutting mounted endpoints down when their ASGI server stops without a signal.

A program can stop its server from code, and the `hypercorn` command tells its workers through a channel of its own.
Every server then closes its listening socket and waits for the open responses, so we watch that socket. This works on
Linux, where a process can list its descriptors.
"""

import os
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio

from acpgen.server._tasks import detach

_INTERVAL = 0.1


class ListeningWatch:
    def __init__(self, shutdown: Callable[[], Awaitable[None]]) -> None:
        self._shutdown = shutdown
        self._seen: set[int | str] = set()

    def watch(self, server: Sequence[Any] | None) -> None:
        """Watch the socket on which a request came in. `server` is that member of the request's ASGI scope."""
        if server and (place := server[1] or server[0]) not in self._seen:
            self._seen.add(place)
            if listening := _listening_at(place):
                detach(self._shut_down_when_closed, place, listening)

    async def _shut_down_when_closed(self, place: int | str, listening: dict[int, int | None]) -> None:
        try:
            while all(_inode(descriptor) == inode for descriptor, inode in listening.items()):
                await anyio.sleep(_INTERVAL)
        finally:
            self._seen.discard(place)
        await self._shutdown()


def _listening_at(place: int | str) -> dict[int, int | None]:
    """The descriptors that listen on a port or a Unix socket's path, each with its inode, since numbers are reused."""
    found = {}
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if _listening_place(descriptor) == place:
                found[descriptor] = _inode(descriptor)
    return found


def _listening_place(descriptor: int) -> object:
    with suppress(OSError):
        # An event loop's sockets do not block. Wrapping one that does could change its mode.
        if sys.platform == "linux" and not os.get_blocking(descriptor):
            borrowed = socket.socket(fileno=descriptor)
            try:
                if borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    address = borrowed.getsockname()
                    return address[1] if isinstance(address, tuple) else address
            finally:
                borrowed.detach()
    return None


def _inode(descriptor: int) -> int | None:
    with suppress(OSError):
        return os.fstat(descriptor).st_ino
    return None
