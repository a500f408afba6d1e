"""HTTP/2 on one socket."""

from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings

from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.log import log_failure
from acpgen.server._exchange import Request, Response, body_cut_short, body_stalled
from acpgen.server._listener._site import Site
from acpgen.server._listener._wire import KEEP_ALIVE, MAX_HEAD_BYTES, Wire
from acpgen.transports.log_filter import library_logs_hidden

_STREAM_WINDOW, _SOCKET_WINDOW = 1 << 20, 4 << 20
"""How many bytes of request bodies may wait for the endpoint to read them."""

_SPARE_STREAMS = 64
"""Room for POSTs and the connection's own event stream, beside `Limits.max_streams` session streams."""


class _Stream:
    """One request in progress. Iterating gives its body."""

    def __init__(self, stream_id: int, timeout: float, acknowledge: Callable[[int, int], None]) -> None:
        self.id = stream_id
        self.unread = bytearray()
        self.complete = False
        self.reset = False
        self.writing: anyio.CancelScope | None = None
        self.changed = current_backend().condition()
        self._timeout = timeout
        self._acknowledge = acknowledge

    def __aiter__(self) -> "_Stream":
        return self

    async def __anext__(self) -> bytes:
        if not (self.unread or self.complete):
            with anyio.move_on_after(self._timeout):
                while not (self.unread or self.complete or self.reset):
                    await self.changed.wait()
        if self.unread:
            return self.take()
        if self.complete:
            raise StopAsyncIteration
        raise body_cut_short() if self.reset else body_stalled(self._timeout)

    def take(self) -> bytes:
        data, self.unread = bytes(self.unread), bytearray()
        self._acknowledge(len(data), self.id)
        return data

    def on_reset(self) -> None:
        self.reset = True
        self.changed.notify_all()
        if self.writing is not None:
            self.writing.cancel()


class Http2:
    """Answers a socket's requests, each in a task of its own."""

    def __init__(self, site: Site, wire: Wire) -> None:
        self._site = site
        self._wire = wire
        self._limits = site.endpoint.limits
        self._max_streams = self._limits.max_streams + _SPARE_STREAMS
        self._h2 = H2Connection(H2Configuration(client_side=False))
        self._h2.local_settings = Settings(
            client=False,
            initial_values={
                SettingCodes.MAX_CONCURRENT_STREAMS: self._max_streams,
                SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
                SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
            },
        )
        self._streams: dict[int, _Stream] = {}
        self._changed = current_backend().condition()
        """Wakes those who wait for a flow-control window to open, or for a request to finish."""

    async def serve(self, upgraded: Request | None) -> None:
        """`upgraded` is the HTTP/1.1 request that asked for HTTP/2, if there was one. It becomes stream 1."""
        async with anyio.create_task_group() as tasks:
            with suppress(ConnectionClosed, ProtocolError):
                self._greet(upgraded)
                if upgraded is not None:
                    self._start(1, upgraded, tasks).complete = True
                await self._read(tasks)
            for stream in self._streams.values():
                stream.on_reset()
            self._changed.notify_all()
            self._flush()
        with suppress(ProtocolError):
            self._h2.close_connection()
        self._flush()

    def _greet(self, upgraded: Request | None) -> None:
        if upgraded is None:
            self._h2.initiate_connection()
        else:
            try:
                self._h2.initiate_upgrade_connection(upgraded.headers["http2-settings"].encode("latin-1"))
            except Exception:  # h2 lets the errors of base64 and of its frame parser through.
                raise ConnectionClosed("the HTTP2-Settings header is malformed") from None
            self._wire.write(b"HTTP/1.1 101 Switching Protocols\r\nconnection: Upgrade\r\nupgrade: h2c\r\n\r\n")
        self._h2.increment_flow_control_window(_SOCKET_WINDOW - self._h2.inbound_flow_control_window)
        self._flush()

    async def _read(self, tasks: TaskGroup) -> None:
        while (data := await self._wire.read(KEEP_ALIVE)) or self._streams:
            with library_logs_hidden():
                received = self._h2.receive_data(data)
            for event in received:
                self._on_event(event, tasks)
            self._flush()
            await self._wire.drain()
            # h2 stops counting a stream when the client resets it, although its task may still be running.
            while len(self._streams) > self._max_streams:
                await self._changed.wait()

    def _on_event(self, event: events.Event, tasks: TaskGroup) -> None:
        stream = self._streams.get(getattr(event, "stream_id", 0))
        if isinstance(event, events.RequestReceived):
            self._start(event.stream_id, self._request(event), tasks)
        elif isinstance(event, events.DataReceived):
            kept = 0 if stream is None else len(event.data)
            self._acknowledge(event.flow_controlled_length - kept, event.stream_id)
            if stream is not None:
                stream.unread += event.data
                stream.changed.notify_all()
        elif isinstance(event, events.StreamEnded) and stream is not None:
            stream.complete = True
            stream.changed.notify_all()
        elif isinstance(event, events.StreamReset) and stream is not None:
            stream.on_reset()
            self._changed.notify_all()
        elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._changed.notify_all()
        elif isinstance(event, events.ConnectionTerminated):
            raise ConnectionClosed("the peer has closed its HTTP/2 connection")

    def _request(self, event: events.RequestReceived) -> Request:
        fields = [(name, value) for name, value in event.headers]
        pseudo = {name: value for name, value in fields if name.startswith(b":")}
        headers = [(name, value) for name, value in fields if not name.startswith(b":")]
        if b":authority" in pseudo:
            headers = [(b"host", pseudo[b":authority"]), *[each for each in headers if each[0] != b"host"]]
        return self._site.request(self._wire, b"2", pseudo[b":method"], pseudo.get(b":path", b""), headers)

    def _start(self, stream_id: int, request: Request, tasks: TaskGroup) -> _Stream:
        stream = self._streams[stream_id] = _Stream(stream_id, self._limits.stall_timeout, self._acknowledge)
        tasks.start_soon(self._answer, stream, request)
        return stream

    async def _answer(self, stream: _Stream, request: Request) -> None:
        written = False
        try:
            if not stream.reset:
                response = await self._site.respond(request, stream)
                written = await self._write(stream, response, with_body=request.method != "HEAD")
        except (ConnectionClosed, ProtocolError):
            pass
        except Exception as error:
            log_failure("answering a request", error)
        finally:
            del self._streams[stream.id]
            stream.take()
            if not written and not stream.reset:
                with suppress(ProtocolError):
                    self._h2.reset_stream(stream.id, ErrorCodes.CANCEL)
            self._flush()
            if len(self._streams) >= self._max_streams:
                self._changed.notify_all()

    async def _write(self, stream: _Stream, response: Response, with_body: bool) -> bool:
        """Write a response, and say whether it was written whole."""
        if response.events is None:
            body = response.body if with_body else b""
            self._send_headers(stream, response, end=not body)
            if body:
                await self._send_data(stream, body)
                self._h2.end_stream(stream.id)
            return True
        try:
            with response.events.writing as stream.writing:
                self._send_headers(stream, response, end=False)
                async for chunk in response.events:
                    await self._send_data(stream, chunk)
                self._h2.end_stream(stream.id)
                return True
            return False
        finally:
            response.events.release()

    def _send_headers(self, stream: _Stream, response: Response, end: bool) -> None:
        if stream.reset:
            raise ConnectionClosed("the stream was reset")
        with library_logs_hidden():
            self._h2.send_headers(stream.id, [(b":status", b"%d" % response.status), *response.raw_headers()], end)

    async def _send_data(self, stream: _Stream, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            if (window := self._h2.local_flow_control_window(stream.id)) <= 0:
                await self._wait_for_window(stream)
                continue
            piece = data[sent : sent + min(window, self._h2.max_outbound_frame_size)]
            self._h2.send_data(stream.id, piece)
            sent += len(piece)
        self._flush()
        await self._wire.drain()

    async def _wait_for_window(self, stream: _Stream) -> None:
        self._flush()
        with anyio.move_on_after(2 * self._limits.stall_timeout):
            while not stream.reset:
                if self._h2.local_flow_control_window(stream.id) > 0:
                    return
                await self._changed.wait()
        raise ConnectionClosed("the stream was reset, or its client stopped reading")

    def _acknowledge(self, size: int, stream_id: int) -> None:
        """Let the client send `size` more bytes."""
        if size:
            with suppress(ProtocolError):
                self._h2.acknowledge_received_data(size, stream_id)
            self._flush()

    def _flush(self) -> None:
        if data := self._h2.data_to_send():
            self._wire.write(data)
