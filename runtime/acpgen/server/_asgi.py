"""The endpoint's ASGI face."""

from collections.abc import Awaitable, Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.server._exchange import Refused, Request, Response
from acpgen.server._socket_link import Socket
from acpgen.server._tasks import beside
from acpgen.server.event_stream import Reader

if TYPE_CHECKING:
    from acpgen.server.endpoint import Endpoint

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]

FAST_SOCKET = "acpgen.socket"
"""An extension of the built-in listener: a function from `receive` and `send` to a quicker `Socket`."""

KEEP_ALIVE = 75
"""How long the listener keeps an idle socket: longer than proxies and clients keep theirs, so that they close first."""

_LINGER, _LINGER_IDLE = 30.0, 1.0


async def serve(endpoint: "Endpoint", scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _lifespan(endpoint, receive, send)
        return
    endpoint.hosts.notice(scope)
    request = Request(scope.get("method", "GET"), read_headers(scope), scope)
    if scope["type"] == "http":
        body = RequestBody(receive, endpoint.limits.stall_timeout)
        await write_response(await endpoint.respond(request, body), scope, body, send)
        return
    socket = await open_socket(scope, receive, send)
    try:
        await endpoint.admit(request)
    except Refused as refusal:
        with suppress(ConnectionClosed):
            await socket.deny(refusal.response())
    else:
        await endpoint.run_socket(request, socket)


async def refuse(refusal: Refused, scope: Scope, receive: Receive, send: Send) -> None:
    """Turn away a request or handshake that no endpoint has seen."""
    if scope["type"] == "http":
        await write_response(refusal.response(), scope, RequestBody(receive, _LINGER_IDLE), send)
    else:
        with suppress(ConnectionClosed):
            await (await open_socket(scope, receive, send)).deny(refusal.response())


async def _lifespan(endpoint: "Endpoint", receive: Receive, send: Send) -> None:
    while (await receive())["type"] == "lifespan.startup":
        await send({"type": "lifespan.startup.complete"})
    await endpoint.shutdown()
    await send({"type": "lifespan.shutdown.complete"})


def read_headers(scope: Scope) -> dict[str, str]:
    """A repeated header becomes one list, so a second `Origin` or `Authorization` cannot hide behind the first."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in headers else value
    return headers


def _raw(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1").lower(), value.encode("latin-1")) for name, value in headers.items()]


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
                raise Refused(400, "the body was cut short")
            self.more = message.get("more_body", False)
            chunk: bytes = message.get("body", b"")
            return chunk
        raise Refused(408, f"the body stalled for {self.timeout:g} s (Limits.stall_timeout)")

    async def discard(self) -> None:
        """Read on for a while. A client that is cut off as it uploads sees a reset and not our answer."""
        self.timeout = _LINGER_IDLE
        with anyio.move_on_after(_LINGER), suppress(Refused):
            async for _ in self:
                pass


async def write_response(response: Response, scope: Scope, body: RequestBody, send: Send) -> None:
    start = {"type": "http.response.start", "status": response.status, "headers": _raw(response.headers)}
    try:
        if response.events is not None:
            await _stream(response.events, start, body.receive, send)
            return
        unread = body.more and scope["method"] == "POST"
        start["headers"] = [*_raw(response.headers), (b"content-length", b"%d" % len(response.body))]
        await send(start)
        await send({"type": "http.response.body", "body": response.body, "more_body": unread})
        if unread:
            await body.discard()
            await send({"type": "http.response.body", "body": b""})
    except OSError:
        pass  # Since ASGI 2.4, this is how a server says that the client has gone.


async def _stream(events: Reader, start: Message, receive: Receive, send: Send) -> None:
    async def watch() -> None:
        with suppress(Exception):  # A stream whose end cannot be seen is as good as lost.
            while (await receive())["type"] != "http.disconnect":
                pass
        events.writing.cancel()

    try:
        with beside(watch), events.writing, suppress(OSError):
            await send(start)
            async for chunk in events:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
    finally:
        events.release()


async def open_socket(scope: Scope, receive: Receive, send: Send) -> Socket:
    await receive()  # websocket.connect
    extensions = scope.get("extensions") or {}
    if FAST_SOCKET in extensions:
        fast: Socket = extensions[FAST_SOCKET](receive, send)
        return fast
    return AsgiSocket(receive, send, can_respond="websocket.http.response" in extensions)


class AsgiSocket(Socket):
    def __init__(self, receive: Receive, send: Send, *, can_respond: bool = True) -> None:
        self._receive = receive
        self._send = send
        self._can_respond = can_respond

    async def _tell(self, *messages: Message) -> None:
        try:
            for message in messages:
                await self._send(message)
        except (OSError, RuntimeError) as error:
            # Servers and middleware use either to say that the socket has closed.
            raise ConnectionClosed("the peer's WebSocket has closed") from error

    async def accept(self, headers: dict[str, str]) -> None:
        await self._tell({"type": "websocket.accept", "headers": _raw(headers)})

    async def deny(self, response: Response) -> None:
        if not self._can_respond:
            await self._tell({"type": "websocket.close"})
            return
        headers = _raw(response.headers | {"content-length": str(len(response.body))})
        await self._tell(
            {"type": "websocket.http.response.start", "status": response.status, "headers": headers},
            {"type": "websocket.http.response.body", "body": response.body},
        )

    async def receive(self) -> bytes:
        while (message := await self._receive())["type"] == "websocket.receive":
            text: str | None = message.get("text")
            if text is not None:
                return text.encode()
        raise ConnectionClosed(f"the peer's WebSocket has closed (code {int(message.get('code', 1005))})")

    async def send(self, messages: Sequence[bytes]) -> None:
        await self._tell(*[{"type": "websocket.send", "text": each.decode(errors="replace")} for each in messages])

    async def close(self, code: int, reason: str) -> None:
        await self._tell({"type": "websocket.close", "code": code, "reason": reason})
