"""A client that speaks bare HTTP, and an agent's end that a test drives message by message."""

import functools
import json
import socket
import ssl
from contextlib import aclosing, asynccontextmanager

import anyio
import httpx2
import trustme
from anyio.streams.buffered import BufferedByteStream
from websockets.exceptions import InvalidStatus

from acpgen import rpc, v1, v2
from acpgen.server import Endpoint, listen
from acpgen.testing import TransportSuite
from tests.support import Plain, raw_peer, request, response

INITIALIZE = request("initialize", {"protocolVersion": 1}, "init")
BINDINGS = rpc.bindings_of(v1.Agent, v2.Agent)


@functools.cache
def _authority():
    authority = trustme.CA()
    return authority, authority.issue_cert("127.0.0.1")


def server_tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _authority()[1].configure_cert(context)
    return context


def client_tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _authority()[0].configure_trust(context)
    return context


def http_client(**options):
    return httpx2.AsyncClient(verify=client_tls(), trust_env=False, timeout=60, **options)


def websocket(url, **options):
    if anyio.get_cancelled_exc_class().__name__ == "Cancelled":
        from websockets.trio.client import connect
    else:
        from websockets.asyncio.client import connect
    return connect(url, proxy=None, **options)


class Events:
    def __init__(self, response):
        self.response = response
        self.lines = self._lines()

    async def _lines(self):
        """Unlike `aiter_lines`, this closes the generators under it, as trio wants."""
        rest = b""
        async with aclosing(self.response.aiter_bytes()) as pieces:
            async for piece in pieces:
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    yield line.decode()

    async def next(self):
        while not (line := await anext(self.lines)).startswith("data: "):
            pass
        return json.loads(line[6:])

    async def rest(self):
        return [line async for line in self.lines if line]


class Bare:
    def __init__(self, http, url):
        self.http, self.url, self.id = http, url, None

    def headers(self, session=None, **more):
        named = {"acp-connection-id": self.id, "acp-session-id": session, **more}
        return {name: value for name, value in named.items() if value is not None}

    async def post(self, message, session=None, **headers):
        return await self.http.post(self.url, json=message, headers=self.headers(session, **headers))

    async def get(self, session=None, **headers):
        """The status of a GET."""
        headers = self.headers(session, **{"accept": "text/event-stream", **headers})
        async with self.http.stream("GET", self.url, headers=headers) as answer:
            return answer.status_code

    async def open(self):
        answer = await self.post(INITIALIZE)
        assert answer.json()["result"]["protocolVersion"] == 1
        self.id = answer.headers["acp-connection-id"]
        return self

    @asynccontextmanager
    async def events(self, session=None):
        async with self.http.stream("GET", self.url, headers=self.headers(session, accept="text/event-stream")) as got:
            assert got.status_code == 200
            events = Events(got)
            try:
                yield events
            finally:
                await events.lines.aclose()


@asynccontextmanager
async def bare(endpoint=None, **options):
    """A bare client, not yet initialized, of a listener of its own."""
    async with listen(endpoint or Endpoint(*TransportSuite.agents, **options)) as listener, http_client() as http:
        yield Bare(http, listener.url)


class Puppet(Endpoint):
    """Answers `initialize`, and leaves the rest of its latest connection to the test, as `agent`."""

    def __init__(self, **options):
        super().__init__(handler=self._hold, **options)

    async def _hold(self, transport, _):
        transport.bindings = BINDINGS
        async with raw_peer(transport) as self.agent:
            await self.agent.send(response((await self.agent.next())["id"], {"protocolVersion": 1}))
            while transport.ending is None and not transport.stopping:
                await transport.changed.wait()


async def statuses(client, **headers):
    """What a POST and a handshake get."""
    posted = (await client.post(INITIALIZE, **headers)).status_code
    try:
        async with websocket(ws(client.url), additional_headers=headers):
            return posted, 101
    except InvalidStatus as refusal:
        return posted, refusal.response.status_code


async def status_for(endpoint, kind, headers=(), **changes):
    """What a request gets that an ASGI server reports in this way. It is a local one, but for the changes."""
    headers = {"host": "localhost:8000", "content-type": "application/json", **dict(headers)}
    scope = {
        "type": kind,
        "method": "POST",
        "http_version": "1.1",
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "client": ("127.0.0.1", 50000),
        "server": ("127.0.0.1", 8000),
        "extensions": {"websocket.http.response": {}},
        **changes,
    }
    incoming = [{"type": "websocket.disconnect"}, {"type": "http.request", "body": json.dumps(INITIALIZE).encode()}]
    sent = []

    async def receive():
        return incoming.pop()

    async def send(message):
        sent.append(message)

    await endpoint(scope, receive, send)
    await endpoint.shutdown()
    return sent[0].get("status", 200)


@asynccontextmanager
async def connected(**options):
    async with (
        listen(Endpoint(Plain, **options)) as listener,
        await anyio.connect_tcp("127.0.0.1", listener.port) as stream,
    ):
        with anyio.fail_after(30):
            yield BufferedByteStream(stream)


async def status(stream):
    await stream.receive_until(b"HTTP/1.1 ", 1 << 16)
    return int((await stream.receive_until(b"\r\n\r\n", 4096))[:3])


async def flood(port, first, piece, patience=0.5):
    """Write without ever reading. The result says whether the server took it all, stopped reading or hung up."""
    with socket.socket() as raw:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        raw.connect(("127.0.0.1", port))
        raw.sendall(first)
        raw.setblocking(False)
        unsent = memoryview(piece * (30_000_000 // len(piece)))
        try:
            while unsent:
                with anyio.fail_after(patience):
                    await anyio.wait_writable(raw)
                unsent = unsent[raw.send(unsent) :]
        except TimeoutError:
            return "stopped reading"
        except ConnectionError:
            return "hung up"
    return "took it all"


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


def ws(url):
    return "ws" + url.removeprefix("http")
