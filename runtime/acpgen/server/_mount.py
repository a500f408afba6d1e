"""An endpoint as routes of a web framework, behind the application's middleware. None needs lifespan wiring."""

import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.server import _asgi as asgi
from acpgen.server._exchange import Refused, Request, Response
from acpgen.server.endpoint import Endpoint
from acpgen.server.event_stream import Reader

if TYPE_CHECKING:
    from litestar.handlers import ASGIRouteHandler
    from starlette.routing import BaseRoute

_ADMITTED = "acpgen.admitted"
"""In the scope of a handshake that is passing through Django as a GET: a list for the view's verdict."""


def starlette_routes(endpoint: Endpoint, path: str = "/acp") -> "list[BaseRoute]":
    """For `Starlette(routes=...)`, `FastAPI(routes=...)` or `app.routes.extend(...)`."""
    from starlette.routing import Route, WebSocketRoute

    return [Route(path, endpoint, include_in_schema=False), WebSocketRoute(path, endpoint)]


def litestar_route(endpoint: Endpoint, path: str = "/acp") -> "ASGIRouteHandler":
    """For `Litestar(route_handlers=[...])`."""
    from litestar import asgi as asgi_route
    from litestar.types import Receive, Scope, Send

    async def acp(scope: Scope, receive: Receive, send: Send) -> None:
        await endpoint(scope, receive, send)

    return asgi_route(path, copy_scope=False)(acp)


def django_view(endpoint: Endpoint) -> Callable[[Any], Awaitable[Any]]:
    """For `path("acp", ...)` in a project that runs on ASGI. WebSocket also needs `django_websockets`."""
    import django.http  # type: ignore[import-untyped]

    async def view(native: Any) -> Any:
        scope = getattr(native, "scope", None)
        if scope is None:
            response = Refused(500, "this endpoint needs Django to run on ASGI, not WSGI").response()
        else:
            endpoint.hosts.notice(scope)
            # The request's context ties `sync_to_async`, and so the ORM, to a thread that ends with the request.
            request = Request(native.method, asgi.read_headers(scope), native, context=Context())
            response = await _respond(endpoint, request, scope)
        if response.events is None:
            return django.http.HttpResponse(response.body, status=response.status, headers=response.headers)
        chunks = _chunks(response.events)
        # A middleware can drop the response unread.
        weakref.finalize(chunks, response.events.release).atexit = False
        # GZipMiddleware leaves alone a response that names its encoding.
        headers = response.headers | {"content-encoding": "identity"}
        return django.http.StreamingHttpResponse(chunks, headers=headers)

    # The endpoint's own Origin check does what a CSRF token would, and ACP clients have no token.
    vars(view).update(csrf_exempt=True, _non_atomic_requests=_EveryDatabase())
    return view


class _EveryDatabase:
    """Django refuses an async view under ATOMIC_REQUESTS unless it opts out."""

    def __contains__(self, alias: object) -> bool:
        return True


async def _respond(endpoint: Endpoint, request: Request, scope: asgi.Scope) -> Response:
    async def body() -> AsyncIterator[bytes]:
        # Not `.body`, which stops at Django's own, smaller limit.
        yield request.native.read(endpoint.limits.max_body_bytes + 1)

    if _ADMITTED not in scope:
        return await endpoint.respond(request, body())
    try:
        await endpoint.admit(request)
    except Refused as refusal:
        return refusal.response()
    scope[_ADMITTED].append((endpoint, request))
    return Response(200)


async def _chunks(events: Reader) -> AsyncIterator[bytes]:
    try:
        async for chunk in events:
            yield chunk
    finally:
        events.release()


def django_websockets(application: asgi.App, path: str = "/acp") -> asgi.App:
    """Wrap Django's ASGI application, which has no WebSocket, so that `django_view` at `path` takes those too.

    Each handshake first goes through Django as a GET, so the project's middleware sees it and can refuse it.
    """

    async def app(scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] != "websocket" or scope["path"].removeprefix(scope.get("root_path", "")) != path:
            return await application(scope, receive, send)
        socket = await asgi.open_socket(scope, receive, send)
        admitted: list[tuple[Endpoint, Request]] = []
        scheme = "https" if scope.get("scheme") == "wss" else "http"
        as_get = {**scope, "type": "http", "method": "GET", "scheme": scheme, _ADMITTED: admitted}
        response = await _get(application, as_get)
        if admitted and response.status == 200:
            endpoint, request = admitted[0]
            return await endpoint.run_socket(request, socket)
        with suppress(ConnectionClosed):
            await socket.deny(response)
        return None

    return app


async def _get(application: asgi.App, scope: asgi.Scope) -> Response:
    response, messages = Response(500), [{"type": "http.request"}]

    async def receive() -> asgi.Message:
        if not messages:
            await anyio.sleep_forever()
        return messages.pop()

    async def send(message: asgi.Message) -> None:
        if message["type"] == "http.response.start":
            response.status, response.headers = message["status"], asgi.read_headers(message)
        response.body += message.get("body", b"")

    await application(scope, receive, send)
    return response
