"""The rules of the `/acp` endpoint, once, for every framework and server."""

import inspect
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from acpgen import rpc
from acpgen.rpc.errors import Code, UsageError
from acpgen.rpc.handler import Handler
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Transport
from acpgen.server import _asgi, _stop_signals
from acpgen.server._exchange import Body, Refused, Request, Response, is_utf8
from acpgen.server._guard import Authenticator, Guard
from acpgen.server._handshake import HANDSHAKE, StarletteHandshake
from acpgen.server._http_link import HttpLink
from acpgen.server._link import SHUTTING_DOWN, ConnectionHandler, Link
from acpgen.server._socket_link import Socket, SocketLink
from acpgen.server._stop_listening import ListeningWatch
from acpgen.server._tail import TailBudget
from acpgen.server._tasks import detach
from acpgen.transports.http_wire import CONNECTION_ID, EVENT_STREAM, JSON, RESUMABLE, error_response, peek

if TYPE_CHECKING:
    from acpgen.rpc import AgentSource

    Agents = AgentSource | Sequence[AgentSource]

AgentFactory = Callable[[Request], "Agents | Awaitable[Agents]"]
"""Makes the agent of one connection, or one agent for each version, from the request that opens it."""

L = TypeVar("L", bound=Link)

_METHODS = "GET, POST, DELETE"
_STREAM_HEADERS = {"content-type": EVENT_STREAM, "cache-control": "no-cache", "x-accel-buffering": "no"}


class Endpoint:
    """Serves ACP over Streamable HTTP and WebSocket. It is an ASGI application and needs no lifespan wiring.

    Give it one of three things:

    - `agents`: agent classes, one for each version, or an `acpgen.agent.Agent`. Each connection gets a fresh instance.
    - `factory`: a function of the opening `Request` that returns such agents, or instances of them.
    - `handler`: an async function of each connection's unopened `Transport` and its `Request`.

    A factory or handler turns a connection away by raising `Refused`.

    With neither `authenticate` nor `allow_unauthenticated`, only programs on this machine are served.
    """

    def __init__(
        self,
        *agents: "AgentSource",
        factory: AgentFactory | None = None,
        handler: ConnectionHandler | None = None,
        authenticate: Authenticator | None = None,
        allow_unauthenticated: bool = False,
        allowed_origins: str | Iterable[str] = (),
        limits: Limits | None = None,
        strict: bool = False,
        websocket_only: bool = False,
    ) -> None:
        if bool(agents) + (factory is not None) + (handler is not None) != 1:
            raise UsageError("an Endpoint takes agents, or factory=, or handler=, and only one of them")
        if any(isinstance(agent, Handler) for agent in agents):
            raise UsageError("each connection needs an agent of its own; give the class, or make one in factory=")
        if agents:
            rpc.bindings_of(*agents)
        self.limits = limits or Limits()
        self.guard = Guard(authenticate, allow_unauthenticated, allowed_origins, self.limits)
        self._factory: AgentFactory = factory or (lambda request: agents)
        self._handler = handler or self._serve_agents
        self._strict = strict
        self._websocket_only = websocket_only
        self._links: dict[str, Link] = {}
        self._tails = TailBudget(self.limits)
        self._stoppers = 0
        self._hosted = False
        self._listening = ListeningWatch(self.shutdown)
        self._salt = secrets.randbits(48)
        self.uploading = 0
        """Bytes of POSTs that belong to no connection yet."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket" and "router" in scope and "app_root_path" in scope:  # Starlette's `Mount`.
            await StarletteHandshake()(scope, receive, send)
            return
        if scope["type"] != "lifespan":
            await self.serve_asgi(Request.from_scope(scope), receive, send)
            return
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        await self.shutdown()
        await send({"type": "lifespan.shutdown.complete"})

    async def serve_asgi(self, request: Request, receive: _asgi.Receive, send: _asgi.Send) -> None:
        """Serve an HTTP request or a WebSocket that came through an ASGI server."""
        self.stop_with_host(request)
        if request.scope["type"] == "http":
            body = _asgi.RequestBody(receive, self.limits.stall_timeout)
            await _asgi.write_response(await self.respond(request, body), request.method, body, send)
        else:
            await self.serve_socket(request, await _asgi.AsgiSocket.connect(request.scope, receive, send))

    def stop_with_host(self, request: Request) -> None:
        """Shut down when the ASGI server that runs this request begins to stop."""
        self._hosted = True
        _stop_signals.watch(self)
        self._listening.watch(request.scope.get("server"))

    @property
    def connection_count(self) -> int:
        return len(self._links)

    async def shutdown(self) -> None:
        """End every connection, within `Limits.shutdown_timeout`. Meanwhile new ones get 503."""
        async with self.stopped():
            pass

    @asynccontextmanager
    async def stopped(self) -> AsyncIterator[None]:
        """Shut down, and go on refusing new connections until the block ends."""
        self._stoppers += 1
        try:
            for link in list(self._links.values()):
                link.stop()
            with anyio.move_on_after(0.85 * self.limits.shutdown_timeout, shield=True):
                for link in list(self._links.values()):
                    while link.id in self._links:
                        await link.changed.wait()
            yield
        finally:
            self._stoppers -= 1

    async def respond(self, request: Request, body: Body) -> Response:
        """Answer one HTTP request."""
        cors: dict[str, str] = {}
        try:
            cors = self.guard.check_origin(request)
            if cors and request.method == "OPTIONS":
                wanted = request.headers.get("access-control-request-headers", "")
                allowed = {"access-control-allow-methods": _METHODS, "access-control-allow-headers": wanted}
                return Response(200, cors | allowed)
            await self.guard.identify(request)
            if HANDSHAKE in request.scope:
                request.scope[HANDSHAKE].run = partial(self.run_socket, request)
                return Response(200)
            response = await self._dispatch(request, body)
        except Refused as refusal:
            response = refusal.response()
        response.headers.update(cors | {RESUMABLE: "1"})
        return response

    async def serve_socket(self, request: Request, socket: Socket) -> None:
        """Check a WebSocket's handshake, and refuse it or run it to its end."""
        try:
            self.guard.check_origin(request)
            await self.guard.identify(request)
        except Refused as refusal:
            await socket.deny(refusal.response())
        else:
            await self.run_socket(request, socket)

    async def run_socket(self, request: Request, socket: Socket) -> None:
        """Run a WebSocket whose handshake has been checked."""
        await self._await_room()
        try:
            link = self._register(SocketLink(self._new_id(), request, self.limits, socket))
        except Refused as refusal:
            await socket.deny(refusal.response())
        else:
            await self._run(link)

    async def _dispatch(self, request: Request, body: Body) -> Response:
        if self._websocket_only:
            raise Refused(426, "this endpoint speaks WebSocket only", {"upgrade": "websocket"})
        if request.method == "POST":
            return await self._post(request, body)
        if request.method == "GET":
            if EVENT_STREAM not in request.headers.get("accept", "").lower():
                raise Refused(406, f"Accept must include {EVENT_STREAM}")
            reader = self._find(request).attach(request.headers, writes_never_wait=request.writes_never_wait)
            return Response(200, dict(_STREAM_HEADERS), events=reader)
        if request.method == "DELETE":
            self._find(request).abandon("the client closed the connection")
            return Response(202)
        raise Refused(405, f"this endpoint takes {_METHODS}", {"allow": _METHODS})

    async def _post(self, request: Request, body: Body) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
            raise Refused(415, f"Content-Type must be {JSON}")
        link = self._owned(request)
        payer, message = link or self, await self._read(request, body, link or self)
        payer.uploading += len(message)
        try:
            head = peek(message)
            # `peek` does not check the strings that it skips.
            if head is None or not is_utf8(message):
                return _not_a_message(message)
            if not head.opens:
                await (link or self._find(request)).deliver(head, message, request.headers)
                return Response(202)
            if request.headers.get(CONNECTION_ID):
                raise Refused(400, "initialize opens a new connection, so it cannot carry Acp-Connection-Id")
            return await self._open(request, message)
        finally:
            payer.uploading -= len(message)

    async def _read(self, request: Request, body: Body, payer: "HttpLink | Endpoint") -> bytes:
        limits = self.limits
        too_large = f"the body is larger than {limits.max_body_bytes} bytes (Limits.max_body_bytes)"
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and (len(declared) > 18 or int(declared) > limits.max_body_bytes):
            raise Refused(413, too_large)
        whole = BytesIO()
        try:
            async for chunk in body:
                payer.uploading += whole.write(chunk)
                if whole.tell() > limits.max_body_bytes:
                    raise Refused(413, too_large)
                if payer.uploading > limits.max_request_bytes:
                    raise Refused(429, "too many bytes are being posted at once (Limits.max_request_bytes)")
        finally:
            payer.uploading -= whole.tell()
        return whole.getvalue()

    async def _open(self, request: Request, message: bytes) -> Response:
        await self._await_room()
        link = self._register(HttpLink(self._new_id(), request, self._tails))
        detach(self._run, link, context=request.context)
        try:
            greeting = await link.greet(message)
        except BaseException:
            link.abandon("initialize failed")
            raise
        return Response(200, {"content-type": JSON, CONNECTION_ID: link.id}, greeting)

    async def _serve_agents(self, transport: Transport, request: Request) -> None:
        made = self._factory(request)
        made = await made if inspect.isawaitable(made) else made
        agents = made if isinstance(made, Sequence) else [made]
        transport.bindings = rpc.bindings_of(*agents)
        await rpc.serve(
            transport,
            *agents,
            limits=self.limits,
            strict=self._strict,
            caller=request.caller,
            headers=request.headers,
        )

    async def _await_room(self) -> None:
        """A client that falls back to an older version redials while its first connection is still winding up."""
        with anyio.move_on_after(2 * self.limits.close_grace):
            while len(self._links) >= self.limits.max_connections and not self._stoppers:
                if (ending := next((link for link in self._links.values() if link.ending is not None), None)) is None:
                    return
                await ending.changed.wait()

    def _register(self, link: L) -> L:
        if self._stoppers or (self._hosted and _stop_signals.host_is_stopping()):
            raise Refused(503, SHUTTING_DOWN)
        if len(self._links) >= self.limits.max_connections:
            reason = f"the server has {self.limits.max_connections} connections (Limits.max_connections)"
            raise Refused(503, reason, {"retry-after": "1"})
        self._links[link.id] = link
        return link

    async def _run(self, link: Link) -> None:
        try:
            await link.run(self._handler)
        finally:
            del self._links[link.id]
            link.changed.notify_all()

    def _node(self) -> str:
        """The part of a connection id that names this process. Workers forked from one parent share the salt."""
        return f"{self._salt ^ os.getpid():012x}"

    def _new_id(self) -> str:
        return f"{self._node()}.{secrets.token_urlsafe(24)}"

    def _owned(self, request: Request) -> HttpLink | None:
        link = self._links.get(request.headers.get(CONNECTION_ID, ""))
        return link if isinstance(link, HttpLink) and link.request.caller == request.caller else None

    def _find(self, request: Request) -> HttpLink:
        link = self._owned(request)
        if link is not None and (link.ending is None or (request.method == "GET" and link.has_output)):
            return link
        node, dot, _ = request.headers.get(CONNECTION_ID, "").partition(".")
        if not node and not dot:
            raise Refused(400, "the Acp-Connection-Id header is missing")
        if dot and node != self._node():
            raise Refused(
                404,
                "this connection was made by another worker or node, or before a restart; every request of a "
                "connection must reach one process, so use sticky routing or WebSocket",
            )
        raise Refused(404, "no such connection; it may have ended or expired")


def _not_a_message(body: bytes) -> Response:
    """Refuse bad JSON, an array or a bare value."""
    if not is_utf8(body) or peek(b'{"value":%b}' % body) is None:
        error = error_response(None, Code.PARSE_ERROR, "Parse error")
    else:
        error = error_response(None, Code.INVALID_REQUEST, "A message is one JSON object; batches are not supported")
    return Response(400, {"content-type": JSON}, error)
