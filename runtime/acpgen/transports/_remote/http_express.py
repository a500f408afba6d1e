"""Small POSTs over plain HTTP/1.1, on zttp.

Without TLS the server is close by, and httpx2's work for one request is then most of a round trip.
"""

import selectors
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

import anyio
import httpx2
import zttp
from anyio.abc import SocketAttribute, SocketStream

from acpgen.rpc.limits import Limits

KEEP_IDLE = 2.0
"""Servers close an idle socket after 5 s, and a POST that meets the close cannot safely be repeated."""

MOST_IDLE = 16
MOST_BYTES = 64 * 1024
"""For a message, which must fit the socket's buffers in case the server answers before it reads, and for a reply."""

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Idle(NamedTuple):
    stream: SocketStream
    state: zttp.H1Connection
    since: float


class Express:
    def __init__(self, url: httpx2.URL, limits: Limits) -> None:
        self._host, self._port = url.raw_host.decode(), url.port or 80
        self._authority, self._path = url.netloc, url.raw_path
        self._limits = limits
        self._idle: list[_Idle] = []

    async def post(self, headers: Mapping[str, str], body: bytes) -> tuple[zttp.Response, bytes]:
        """Raises `OSError`, `TimeoutError` among them, or zttp's or anyio's error for a broken link."""
        fields = {"host": self._authority.decode(), **headers, "content-length": str(len(body))}
        with anyio.fail_after(self._limits.silence_timeout):
            stream, state = await self._take()
            try:
                state.send_request(b"POST", self._path, b"1.1", [(k.encode(), v.encode()) for k, v in fields.items()])
                state.send_data(body)
                state.end_message()
                await stream.send(state.data_to_send())
                response, reply, reusable = await _read(stream, state)
            except BaseException:
                await anyio.aclose_forcefully(stream)
                raise
        if reusable and not state.should_close() and len(self._idle) < MOST_IDLE:
            state.start_next_cycle()
            self._idle.append(_Idle(stream, state, monotonic()))
        else:
            await anyio.aclose_forcefully(stream)
        return response, reply

    async def _take(self) -> tuple[SocketStream, zttp.H1Connection]:
        while self._idle:
            stream, state, since = self._idle.pop()
            if monotonic() - since < KEEP_IDLE and _is_quiet(stream):
                return stream, state
            await anyio.aclose_forcefully(stream)
        return await anyio.connect_tcp(self._host, self._port), zttp.Connection(zttp.CLIENT)

    async def aclose(self) -> None:
        while self._idle:
            await anyio.aclose_forcefully(self._idle.pop().stream)


def _is_quiet(stream: SocketStream) -> bool:
    """An idle socket that has something to read has been closed by the server."""
    with _Selector() as selector:
        selector.register(stream.extra(SocketAttribute.raw_socket).fileno(), selectors.EVENT_READ)
        return not selector.select(0)


async def _read(stream: SocketStream, state: zttp.H1Connection) -> tuple[zttp.Response, bytes, bool]:
    """The response, the start of its body, and whether the socket can carry another."""
    response, body, ended = None, b"", False
    while True:
        event = state.next_event()
        if isinstance(event, zttp.Response):
            response = event
        elif isinstance(event, zttp.Data) and response is not None:
            body += event.data
            if len(body) > MOST_BYTES:
                return response, body, False
        elif isinstance(event, zttp.EndOfMessage) and response is not None:
            return response, body, not ended
        elif ended:
            raise ConnectionResetError("the server closed the socket without an answer")
        else:
            try:
                state.receive_data(await stream.receive())
            except anyio.EndOfStream:
                state.receive_data(b"")
                ended = True
