"""The HTTP requests of one client connection."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import NamedTuple

import anyio
import httpcore2

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.transports._remote.channels import CallersChannel, Channel, OwnChannel
from acpgen.transports._remote.network import (
    CONNECT_ERRORS,
    ERROR_BYTES,
    NETWORK_ERRORS,
    Network,
    header_values,
    read_body,
)
from acpgen.transports._remote.retry import Retry
from acpgen.transports._remote.target import HttpStatusError, LinkError, Target
from acpgen.transports.http_wire import CONNECTION_ID, EVENT_STREAM, JSON, POST_ID, RESUMABLE, SESSION_ID
from acpgen.transports.log_filter import library_logs_hidden

GATEWAY_ERRORS = frozenset([502, 503, 504])
"""A proxy answers with these both when it did not reach the server, and when it lost the server's answer."""

_WRONG_VERSION = frozenset([426, 505])
_MAYBE_WRONG_VERSION = _WRONG_VERSION | {400, 403, 421}
_MOST_IDLE = 16

_LARGE = 65_535
"""How much of a body HTTP/2 lets a client send before the server has asked for more."""


class Answer(NamedTuple):
    status: int
    body: bytes
    from_endpoint: bool
    """Whether an acpgen endpoint gave this answer, and not a proxy or another kind of server."""
    connection_id: str | None = None


class HttpSession:
    """Its methods raise `ConnectionClosed` when the network fails."""

    def __init__(self, target: Target, limits: Limits) -> None:
        self.target = target
        self.connection_id: str | None = None
        self.resumable = False
        """Whether the server numbers its events from the start, and recognises a repeated POST."""
        self._limits = limits
        self._network = Network(target, limits)
        self._idle: dict[bool, list[Channel]] = {False: [], True: []}
        """Sockets to use again, by whether they were opened for HTTP/2."""
        self._http2 = target.http2 or (target.http2 is None and self._network.is_secure)
        self._free_slots: list[int] = []
        self._posts = 0

    async def initialize(self, message: bytes) -> Answer:
        """POST `initialize`. Without TLS, trying is the only way to learn which HTTP version the server speaks."""
        if self._network.is_secure or self.target.http_client is not None or self.target.http2 is False:
            return await self._initialize(message)
        first: Answer | LinkError
        try:
            first = await self._initialize(message)
            if first.status not in _WRONG_VERSION or first.from_endpoint:
                return first
        except LinkError as error:
            if isinstance(error.__cause__, (*CONNECT_ERRORS, httpcore2.TimeoutException)):
                raise
            first = error
        await self.aclose()
        self._http2 = not self._http2
        with suppress(LinkError):
            return await self._initialize(message)
        if isinstance(first, LinkError):
            raise first
        return first

    async def _initialize(self, message: bytes) -> Answer:
        headers = self._headers(None, {"content-type": JSON})
        async with self._request("POST", headers, message, self._http2) as (response, chunks):
            most = self._limits.max_message_bytes if response.status == 200 else ERROR_BYTES
            body = await read_body(chunks, most)
        if response.status == 200 and len(body) > most:
            raise ConnectionClosed(f"{self.target.place} sent a body over Limits.max_message_bytes ({most})")
        self.resumable = bool(header_values(response, RESUMABLE.encode()))
        self._http2 = response.extensions.get("http_version") == b"HTTP/2"
        connection_id = next(iter(header_values(response, CONNECTION_ID.encode())), None)
        return Answer(response.status, body, self.resumable, connection_id)

    async def post(self, message: bytes, session: str | None) -> Answer:
        """POST a message. If the server recognises repeats, repeat it until it is known to have arrived or not."""
        if not self.resumable:
            return await self._post(message, session, {})
        # The server remembers the latest number of each slot, and a slot has one message on its way at a time.
        self._posts += 1
        slot = self._free_slots.pop() if self._free_slots else self._posts
        headers = {POST_ID: f"{slot}.{self._posts}"}
        try:
            outcome = await self._try_post(message, session, headers)
            return outcome if isinstance(outcome, Answer) else await self._repeat(message, session, headers, outcome)
        finally:
            self._free_slots.append(slot)

    async def _repeat(
        self, message: bytes, session: str | None, headers: Mapping[str, str], failure: ConnectionClosed
    ) -> Answer:
        log.info("repeating a POST: %s", failure)
        retry = Retry(self._limits)
        outcome: Answer | ConnectionClosed | None = failure
        while not isinstance(outcome, Answer):
            await retry.wait(outcome)
            outcome = None
            # A large message may need longer than that on a slow link, so only a stall ends its upload.
            with anyio.CancelScope(deadline=retry.deadline if len(message) <= _LARGE else math.inf):
                outcome = await self._try_post(message, session, headers)
        if outcome.status >= 300 and outcome.status != 413:
            # An earlier try may have arrived, so failing just this call could leave a turn running.
            raise self.target.refused(outcome.status, outcome.body)
        return outcome

    async def _try_post(
        self, message: bytes, session: str | None, headers: Mapping[str, str]
    ) -> Answer | ConnectionClosed:
        """The answer, or else why it is not known whether the message arrived."""
        try:
            answer = await self._post(message, session, headers)
        except LinkError as error:
            return error
        if answer.status in GATEWAY_ERRORS and not answer.from_endpoint:
            return self.target.refused(answer.status, answer.body)
        return answer

    async def _post(self, message: bytes, session: str | None, own: Mapping[str, str]) -> Answer:
        headers = self._headers(session, {"content-type": JSON, **own})
        if len(message) > _LARGE and self._may_try_http1():
            # On HTTP/2, httpcore2 never reads a refusal that comes before the whole body is sent, such as a proxy's
            # 413. It waits for room to send the rest. So HTTP/1.1 is used if the server takes it.
            try:
                answer = await self._post_once(headers, message, http2=False)
                if answer.from_endpoint or answer.status not in _MAYBE_WRONG_VERSION:
                    return answer
            except LinkError as error:
                if not isinstance(error.__cause__, CONNECT_ERRORS):
                    raise
        return await self._post_once(headers, message, self._http2)

    async def _post_once(self, headers: Mapping[str, str], message: bytes, http2: bool) -> Answer:
        async with self._request("POST", headers, message, http2) as (response, chunks):
            body = await read_body(chunks, ERROR_BYTES)
        return Answer(response.status, body, bool(header_values(response, RESUMABLE.encode())))

    @asynccontextmanager
    async def stream(self, session: str | None, own: Mapping[str, str]) -> AsyncIterator[AsyncIterator[bytes]]:
        """Open an event stream and give its bytes. A refusal raises `HttpStatusError`."""
        headers = self._headers(session, {"accept": EVENT_STREAM, **own})
        async with AsyncExitStack() as stack:
            chunks = None
            if self._may_try_http1() and not self.resumable and self.target.http2 is None:
                # A proxy that reloads lets its streams finish, but on HTTP/2 it says GOAWAY, and httpcore2 then drops
                # them. This one may be impossible to resume.
                try:
                    chunks = await stack.enter_async_context(self._stream(headers, http2=False))
                except (LinkError, HttpStatusError) as error:
                    if isinstance(error, HttpStatusError) and error.status not in _MAYBE_WRONG_VERSION:
                        raise
            yield chunks or await stack.enter_async_context(self._stream(headers, self._http2))

    @asynccontextmanager
    async def _stream(self, headers: Mapping[str, str], http2: bool) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self._request("GET", headers, None, http2) as (response, chunks):
            if response.status != 200:
                raise self.target.refused(response.status, await read_body(chunks, ERROR_BYTES))
            if not "".join(header_values(response, b"content-type")).lower().startswith(EVENT_STREAM):
                raise ConnectionClosed(f"{self.target.place} answered a GET with no {EVENT_STREAM}")
            yield chunks

    def _may_try_http1(self) -> bool:
        """Whether HTTP/2 was agreed over TLS by our own client, so that the server may well speak both."""
        return self._http2 and self._network.is_secure and self.target.http_client is None

    async def delete(self) -> None:
        """Tell the server that the connection is over, if it can be told quickly."""
        if self.connection_id is not None:
            with suppress(ConnectionClosed), anyio.move_on_after(self._limits.flush_timeout):
                async with self._request("DELETE", self._headers(None, {}), None, self._http2) as (_, chunks):
                    await read_body(chunks, ERROR_BYTES)
            self.connection_id = None

    async def aclose(self) -> None:
        with library_logs_hidden():
            for idle in self._idle.values():
                while idle:
                    await _close(idle.pop())

    def _headers(self, session: str | None, own: Mapping[str, str]) -> dict[str, str]:
        headers = {**self.target.headers, "accept-encoding": "identity", **own}
        if self.connection_id is not None:
            headers[CONNECTION_ID] = self.connection_id
        if session is not None:
            headers[SESSION_ID] = session
        return self.target.with_cookies(headers)

    @asynccontextmanager
    async def _request(
        self, method: str, headers: Mapping[str, str], body: bytes | None, http2: bool
    ) -> AsyncIterator[tuple[httpcore2.Response, AsyncIterator[bytes]]]:
        """Make a request, and give its response and the response's body."""
        idle, channel, response, keep = self._idle[http2], None, None, False
        with library_logs_hidden():
            try:
                while response is None:
                    # A stream gets a new socket, which the server cannot be about to close.
                    reused = bool(idle) and method != "GET"
                    channel = idle.pop() if reused else self._new_channel(http2)
                    if not reused or channel.is_reusable():
                        response = await _send(channel, method, headers, body, reused)
                    if response is None:
                        await _close(channel)
                self.target.keep_cookies(header_values(response, b"set-cookie"))
                async with aclosing(response.aiter_stream()) as chunks:
                    yield response, chunks
                    keep = method == "POST" and response.status < 300 and await anext(chunks, None) is None
            except NETWORK_ERRORS as error:
                raise self._network.failure(error) from error
            finally:
                with anyio.CancelScope(shield=True):
                    if response is not None:
                        await response.aclose()
                    if channel is not None and keep and len(idle) < _MOST_IDLE:
                        idle.append(channel)
                    elif channel is not None:
                        await _close(channel)

    def _new_channel(self, http2: bool) -> Channel:
        if (client := self.target.http_client) is not None:
            # Until `initialize` is answered, the version that this client speaks is not known.
            return CallersChannel(self._network, client, unshared=http2 or self.connection_id is None)
        return OwnChannel(self._network, http1=self._network.is_secure or not http2, http2=http2)


async def _send(
    channel: Channel, method: str, headers: Mapping[str, str], body: bytes | None, reused: bool
) -> httpcore2.Response | None:
    """None if the server closed a used socket without having read the request."""
    channel.requests += 1
    try:
        return await channel.send(method, headers, body)
    except httpcore2.ConnectionNotAvailable:
        if reused:
            return None
        raise


async def _close(channel: Channel) -> None:
    with anyio.CancelScope(shield=True), suppress(*NETWORK_ERRORS, anyio.BrokenResourceError):
        await channel.aclose()
