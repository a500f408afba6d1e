"""HTTP/1.1 on one socket."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.server._asgi import DISCARD_IDLE_TIMEOUT, DISCARD_TIMEOUT
from acpgen.server._exchange import Events, Refused, Request, Response, body_cut_short, body_stalled
from acpgen.server._listener._http1_syntax import Head, RequestParser, response_head
from acpgen.server._listener._site import Site
from acpgen.server._listener._websocket import serve_websocket
from acpgen.server._listener._wire import KEEP_ALIVE, Wire

NextProtocol = Callable[[], Awaitable[None]]

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"


async def serve_http2(site: Site, wire: Wire, upgraded: Request | None = None) -> None:
    from acpgen.server._listener._http2 import Http2  # Only a server with HTTP/2 clients pays for importing h2.

    await Http2(site, wire).serve(upgraded)


class Http1:
    """Answers a socket's requests one after another. Iterating gives the body of the current request."""

    def __init__(self, site: Site, wire: Wire) -> None:
        self._site = site
        self._wire = wire
        self._parser = RequestParser(allow_h2c=not wire.secure)
        self._events = self._parser.events
        self._body_timeout = site.endpoint.limits.stall_timeout
        self._in_body = self._owes_continue = False

    async def serve(self) -> NextProtocol | None:
        """Serve until the socket should close, or until the client switches to the protocol that is returned."""
        deadline = monotonic() + KEEP_ALIVE
        if await self._starts_with_http2(deadline):
            return partial(serve_http2, self._site, self._wire)
        while (head := await self._read_head(deadline)) is not None:
            websocket = head.upgrade == b"websocket"
            request = self._site.request(self._wire, head.version, head.method, head.target, head.headers, websocket)
            if head.upgrade is not None:
                self._wire.unread(self._parser.after_upgrade)
                return partial(serve_websocket if websocket else serve_http2, self._site, self._wire, request)
            self._in_body = True
            self._owes_continue = request.headers.get("expect", "").lower() == "100-continue" and head.version == b"1.1"
            response = await self._site.respond(request, self)
            if not await self._write(response, head) or not await self._finish_request() or not head.keep_alive:
                break
            deadline = monotonic() + KEEP_ALIVE
        return None

    async def _starts_with_http2(self, deadline: float) -> bool:
        start = b""
        while len(start) < len(_HTTP2_PREFACE) and _HTTP2_PREFACE.startswith(start):
            if not (data := await self._wire.read(deadline - monotonic())):
                raise ConnectionClosed("no request came")
            start += data
        self._wire.unread(start)
        return start.startswith(_HTTP2_PREFACE)

    async def _read_head(self, deadline: float) -> Head | None:
        while not self._events:
            if not (data := await self._wire.read(deadline - monotonic())):
                return None
            self._parser.feed(data)
        if isinstance(event := self._events.popleft(), Head):
            return event
        assert isinstance(event, Refused)
        response = event.response()
        self._wire.write(_head_of(response, keep_alive=False) + response.body)
        await self._wire.linger(DISCARD_IDLE_TIMEOUT)
        return None

    def __aiter__(self) -> "Http1":
        return self

    async def __anext__(self) -> bytes:
        if not self._in_body:
            raise StopAsyncIteration
        while not self._events:
            if self._owes_continue:
                self._owes_continue = False
                self._wire.write(response_head(100, ()))
            try:
                data = await self._wire.read(self._body_timeout)
            except ConnectionClosed:
                raise body_cut_short() from None
            if not data:
                raise body_stalled(self._body_timeout)
            self._parser.feed(data)
        if not isinstance(piece := self._events[0], bytes):
            raise body_cut_short()
        self._events.popleft()
        self._owes_continue = False
        if not piece:
            self._in_body = False
            raise StopAsyncIteration
        return piece

    async def _write(self, response: Response, request: Head) -> bool:
        """Write a response, and say whether it was written whole."""
        self._owes_continue = False
        if response.events is not None:
            return await self._write_events(response, response.events, request)
        self._wire.write(_head_of(response, request.keep_alive) + (b"" if request.method == b"HEAD" else response.body))
        return True

    async def _write_events(self, response: Response, events: Events, request: Head) -> bool:
        self._wire.on_end = events.writing.cancel
        chunked = request.version == b"1.1"  # In HTTP/1.0 a body of unknown length ends when the socket closes.
        try:
            with events.writing:
                if self._wire.ended:
                    return False
                if chunked:
                    response.headers["transfer-encoding"] = "chunked"
                self._wire.write(_head_of(response, request.keep_alive))
                async for chunk in events:
                    self._wire.write(b"".join((b"%x\r\n" % len(chunk), chunk, b"\r\n")) if chunked else chunk)
                    await self._wire.drain()
                if chunked:
                    self._wire.write(b"0\r\n\r\n")
                return True
            self._wire.abort()
            return False
        finally:
            self._wire.on_end = None
            events.release()

    async def _finish_request(self) -> bool:
        """Read what is left of the request, and say whether the socket can take another."""
        if self._in_body:
            self._body_timeout = DISCARD_IDLE_TIMEOUT
            with anyio.move_on_after(DISCARD_TIMEOUT), suppress(Refused):
                async for _ in self:
                    pass
            self._body_timeout = self._site.endpoint.limits.stall_timeout
        if self._in_body:
            await self._wire.linger(DISCARD_IDLE_TIMEOUT)
            return False
        if self._events:
            await anyio.lowlevel.checkpoint()  # Pipelined requests must not keep other sockets waiting.
        await self._wire.drain()
        return True


def _head_of(response: Response, keep_alive: bool) -> bytes:
    if not keep_alive:
        response.headers["connection"] = "close"
    return response_head(response.status, tuple(response.raw_headers()))
