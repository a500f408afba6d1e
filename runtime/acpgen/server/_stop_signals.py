"""Shutting mounted endpoints down when their ASGI server is told to stop.

ASGI reports a shutdown only after every response has ended, which an event stream never does by itself. So a handler of
ours goes in front of the server's own for SIGINT and SIGTERM. It ends the ACP connections, and then calls the server's.
The server removes it as it exits, when it restores the handlers that it found.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, Protocol
from weakref import WeakSet

import anyio

from acpgen.server._tasks import detach, on_asyncio


class Stoppable(Protocol):
    async def shutdown(self) -> None: ...


_endpoints: WeakSet[Stoppable] = WeakSet()


class _Handler:
    def __init__(self) -> None:
        self.signalled = False
        self._held: list[Callable[[], object]] = []
        self._hosts: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._on_asyncio = on_asyncio()
        self.loop = _current_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(host := signal.getsignal(number)) and host is not signal.default_int_handler:
                self._hosts[number] = host
                signal.signal(number, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._held.append(partial(self._hosts[number], number, frame))
        first, self.signalled = not self.signalled, True
        if first and self._on_asyncio and self.loop.is_running():
            # The host waits for its turn, because uvicorn's first step is to cut every WebSocket.
            self.loop.call_soon_threadsafe(self._start_on_asyncio)
            return
        if first and not self._on_asyncio:
            with suppress(RuntimeError):  # trio has finished.
                self.loop.run_sync_soon(detach, self._shut_down)
        self._call_host()

    def _start_on_asyncio(self) -> None:
        self._task = self.loop.create_task(self._shut_down())

    async def _shut_down(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                for endpoint in list(_endpoints):
                    tasks.start_soon(endpoint.shutdown)
        finally:
            self._call_host()

    def _call_host(self) -> None:
        while self._held:
            self._held.pop(0)()

    def remove(self) -> None:
        for number, host in self._hosts.items():
            if signal.getsignal(number) is self:
                signal.signal(number, host)


def _current_loop() -> Any:
    if on_asyncio():
        return asyncio.get_running_loop()
    import trio

    return trio.lowlevel.current_trio_token()


_handler: _Handler | None = None


def watch(endpoint: Stoppable) -> None:
    """Shut `endpoint` down when the server gets a signal to stop. Call this from one of the server's tasks."""
    global _handler
    if threading.current_thread() is not threading.main_thread():
        return
    _endpoints.add(endpoint)
    current = signal.getsignal(signal.SIGTERM)
    if not isinstance(current, _Handler) or current.loop is not _current_loop():
        _remove()
        # With no handler for SIGTERM there is no server that stops gracefully, as under an in-process test client.
        if callable(current):
            _handler = _Handler()


def host_is_stopping() -> bool:
    return _handler is not None and _handler.signalled and signal.getsignal(signal.SIGTERM) is _handler


def _remove() -> None:
    global _handler
    if _handler is not None:
        _handler.remove()
        _handler = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_remove)
