"""HTTP/1.1 on one socket."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from http.client import responses
from time import monotonic

import anyio
import h11

from acpgen.rpc.errors import ConnectionClosed
from acpgen.server._asgi import DISCARD_IDLE_TIMEOUT, DISCARD_TIMEOUT
from acpgen.server._exchange import Events, Refused, Request, Response, body_cut_short, body_stalled
from acpgen.server._listener._site import Site
from acpgen.server._listener._websocket import serve_websocket
from acpgen.server._listener._wire import KEEP_ALIVE, MAX_HEAD_BYTES, Wire

NextProtocol = Callable[[], Awaitable[None]]

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\n"
_END = h11.EndOfMessage()


@lru_cache(maxsize=16)
def _head(status: int, headers: tuple[tuple[bytes, bytes], ...]) -> h11.Response:
    """Nearly every response is the same 202, and h11 takes long to check one."""
    return h11.Response(status_code=status, headers=list(headers), reason=responses.get(status, ""))


async def serve_http2(site: Site, wire: Wire, upgraded: Request | None = None) -> None:
    from acpgen.server._listener._http2 import Http2  # Only a server with HTTP/2 clients pays for importing h2.

    await Http2(site, wire).serve(upgraded)


class Http1:
    """Answers a socket's requests one after another. Iterating gives the body of the current request."""

    def __init__(self, site: Site, wire: Wire) -> None:
        self._site = site
        self._wire = wire
        self._h11 = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._body_timeout = site.endpoint.limits.stall_timeout

    async def serve(self) -> NextProtocol | None:
        """Serve until the socket should close, or until the client switches to the protocol that is returned."""
        while (head := await self._read_head()) is not None:
            if head.method == b"PRI" and head.http_version == b"2.0":
                self._wire.unread(_HTTP2_PREFACE + self._h11.trailing_data[0])
                return partial(serve_http2, self._site, self._wire)
            headers = list(head.headers)
            upgrade = next((value.lower() for name, value in headers if name == b"upgrade"), None)
            websocket = upgrade == b"websocket" and head.method == b"GET"
            request = self._site.request(self._wire, head.http_version, head.method, head.target, headers, websocket)
            if websocket or (upgrade == b"h2c" and self._can_upgrade_to_http2(request)):
                self._wire.unread(self._h11.trailing_data[0])
                return partial(serve_websocket if websocket else serve_http2, self._site, self._wire, request)
            await self._write(await self._site.respond(request, self), with_body=head.method != b"HEAD")
            if not await self._finish_request():
                break
        return None

    def _can_upgrade_to_http2(self, request: Request) -> bool:
        """A server may ignore the offer. We do if the request has a body, which would have to be read first."""
        has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        return not self._wire.secure and not has_body and "http2-settings" in request.headers

    async def _read_head(self) -> h11.Request | None:
        deadline = monotonic() + KEEP_ALIVE
        try:
            while (event := self._h11.next_event()) is h11.NEED_DATA:
                if not (data := await self._wire.read(deadline - monotonic())):
                    return None
                self._h11.receive_data(data)
        except h11.RemoteProtocolError as error:
            # The error's own text can quote a header, and so a credential.
            reason = "this is not a valid HTTP/1.1 request, or its head is too large"
            await self._write(Refused(error.error_status_hint, reason, {"connection": "close"}).response())
            await self._wire.linger(DISCARD_IDLE_TIMEOUT)
            return None
        return event if isinstance(event, h11.Request) else None

    def __aiter__(self) -> "Http1":
        return self

    async def __anext__(self) -> bytes:
        try:
            while (event := self._h11.next_event()) is h11.NEED_DATA:
                if self._h11.they_are_waiting_for_100_continue:
                    self._send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
                if not (data := await self._wire.read(self._body_timeout)):
                    raise body_stalled(self._body_timeout)
                self._h11.receive_data(data)
        except (h11.RemoteProtocolError, ConnectionClosed):
            raise body_cut_short() from None
        if not isinstance(event, h11.Data):
            raise StopAsyncIteration
        return event.data

    def _send(self, *events: h11.Event) -> None:
        self._wire.write(b"".join([self._h11.send(event) or b"" for event in events]))

    async def _write(self, response: Response, with_body: bool = True) -> None:
        head = _head(response.status, tuple(response.raw_headers()))
        if response.events is not None:
            await self._write_events(head, response.events)
        elif response.body and with_body:
            self._send(head, h11.Data(response.body), _END)
        else:
            self._send(head, _END)

    async def _write_events(self, head: h11.Response, events: Events) -> None:
        self._wire.on_end = events.writing.cancel
        try:
            with events.writing:
                if self._wire.ended:
                    return
                self._send(head)
                async for chunk in events:
                    self._send(h11.Data(chunk))
                    await self._wire.drain()
                self._send(_END)
                return
            self._wire.abort()
        finally:
            self._wire.on_end = None
            events.release()

    async def _finish_request(self) -> bool:
        """Read what is left of the request, and say whether the socket can take another."""
        if self._h11.our_state is h11.SEND_BODY:
            return False
        if self._h11.their_state is h11.SEND_BODY:
            self._body_timeout = DISCARD_IDLE_TIMEOUT
            with anyio.move_on_after(DISCARD_TIMEOUT), suppress(Refused):
                async for _ in self:
                    pass
            self._body_timeout = self._site.endpoint.limits.stall_timeout
        if self._h11.our_state is not h11.DONE or self._h11.their_state is not h11.DONE:
            return False
        self._h11.start_next_cycle()
        if self._h11.trailing_data[0]:
            await anyio.lowlevel.checkpoint()  # Pipelined requests must not keep other sockets waiting.
        await self._wire.drain()
        return True
