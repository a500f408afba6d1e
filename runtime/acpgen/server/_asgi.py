"""Request bodies, responses and WebSockets as ASGI messages."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.server._exchange import SUBPROTOCOL, Events, Refused, Response, body_cut_short, body_stalled, encode_headers
from acpgen.server._socket_link import Deliver, Socket
from acpgen.server._tasks import beside

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]

DISCARD_TIMEOUT, DISCARD_IDLE_TIMEOUT = 30.0, 1.0
"""How long the rest of a refused body is read: in all, and after its last byte.

A client that is cut off as it uploads sees a reset, and not the reason for the refusal.
"""


class RequestBody:
    def __init__(self, receive: Receive, timeout: float) -> None:
        self.receive = receive
        self.timeout = timeout
        self.more = True

    def __aiter__(self) -> "RequestBody":
        return self

    async def __anext__(self) -> bytes:
        if not self.more:
            raise StopAsyncIteration
        self.more = False
        with anyio.move_on_after(self.timeout):
            message = await self.receive()
            if message["type"] != "http.request":
                raise body_cut_short()
            self.more = message.get("more_body", False)
            chunk: bytes = message.get("body", b"")
            return chunk
        raise body_stalled(self.timeout)

    async def discard(self) -> None:
        self.timeout = DISCARD_IDLE_TIMEOUT
        with anyio.move_on_after(DISCARD_TIMEOUT), suppress(Refused):
            async for _ in self:
                pass


async def write_response(response: Response, method: str, body: RequestBody, send: Send) -> None:
    start = {"type": "http.response.start", "status": response.status, "headers": response.raw_headers()}
    if response.events is not None:
        await _write_events(response.events, start, body.receive, send)
        return
    unread = body.more and method == "POST"
    with suppress(OSError):  # Since ASGI 2.4, this is how a server says that the client has gone.
        await send(start)
        await send({"type": "http.response.body", "body": response.body, "more_body": unread})
        if unread:
            await body.discard()
            await send({"type": "http.response.body", "body": b""})


async def _write_events(events: Events, start: Message, receive: Receive, send: Send) -> None:
    async def watch_for_disconnect() -> None:
        with suppress(Exception):  # If the client's departure cannot be seen, the stream counts as lost.
            while (await receive())["type"] != "http.disconnect":
                pass
        events.writing.cancel()

    try:
        with beside(watch_for_disconnect), events.writing, suppress(OSError):
            await send(start)
            async for chunk in events:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
    finally:
        events.release()


class AsgiSocket(Socket):
    def __init__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._can_respond = "websocket.http.response" in (scope.get("extensions") or {})

    @classmethod
    async def connect(cls, scope: Mapping[str, Any], receive: Receive, send: Send) -> "AsgiSocket":
        await receive()  # The first message is always `websocket.connect`.
        return cls(scope, receive, send)

    async def _send_all(self, *messages: Message) -> None:
        try:
            for message in messages:
                await self._send(message)
        except (OSError, RuntimeError) as error:
            # Servers and middleware use either to say that the socket has closed.
            raise ConnectionClosed("the peer's WebSocket has closed") from error

    async def accept(self, headers: dict[str, str]) -> None:
        others = encode_headers({name: value for name, value in headers.items() if name != SUBPROTOCOL})
        await self._send_all({"type": "websocket.accept", "headers": others, "subprotocol": headers.get(SUBPROTOCOL)})

    async def deny(self, response: Response) -> None:
        start = {"type": "websocket.http.response.start", "status": response.status, "headers": response.raw_headers()}
        with suppress(ConnectionClosed):
            if self._can_respond:
                await self._send_all(start, {"type": "websocket.http.response.body", "body": response.body})
            else:
                await self._send_all({"type": "websocket.close"})

    async def receive(self, deliver: Deliver) -> None:
        while (message := await self._receive())["type"] == "websocket.receive":
            text: str | None = message.get("text")
            if not deliver(message["bytes"] if text is None else text.encode(), text is None):
                return
        raise ConnectionClosed(f"the peer's WebSocket has closed (code {int(message.get('code', 1005))})")

    async def send(self, frames: Iterable[bytes]) -> None:
        await self._send_all(*[{"type": "websocket.send", "text": each.decode(errors="replace")} for each in frames])

    async def close(self, code: int, reason: str) -> None:
        with suppress(ConnectionClosed):
            await self._send_all({"type": "websocket.close", "code": code, "reason": reason})
