"""An endpoint as a Django view, behind the project's middleware."""

import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import Context
from typing import Any

from acpgen.server._asgi import App, Receive, Scope, Send
from acpgen.server._endpoint import Endpoint
from acpgen.server._exchange import Events, Refused, Request, Response
from acpgen.server._handshake import serve_through


def django_view(endpoint: Endpoint) -> Callable[[Any], Awaitable[Any]]:
    """For `path("acp", ...)` in a project that runs on ASGI. WebSocket also needs `django_websockets`."""
    from django.db import connections, transaction  # type: ignore[import-untyped]
    from django.http import HttpResponse, StreamingHttpResponse  # type: ignore[import-untyped]
    from django.views.decorators.csrf import csrf_exempt  # type: ignore[import-untyped]

    endpoint.guard.refuse_local_only("whoever can reach a Django project can reach its views")

    async def view(native: Any) -> Any:
        response = await _respond(endpoint, native)
        if response.events is None:
            return HttpResponse(response.body, status=response.status, headers=response.headers)
        chunks = _chunks(response.events)
        # A middleware can drop the response unread.
        weakref.finalize(chunks, response.events.release).atexit = False
        # GZipMiddleware leaves alone a response that names its encoding.
        return StreamingHttpResponse(chunks, headers=response.headers | {"content-encoding": "identity"})

    # The endpoint's own Origin check does what a CSRF token would, and ACP clients have no token.
    exempt: Callable[[Any], Awaitable[Any]] = csrf_exempt(view)
    for alias in connections:
        # Django refuses an async view under ATOMIC_REQUESTS unless the view opts out.
        exempt = transaction.non_atomic_requests(using=alias)(exempt)
    return exempt


async def _respond(endpoint: Endpoint, native: Any) -> Response:
    async def body() -> AsyncIterator[bytes]:
        # Not `.body`, which stops at Django's own, smaller limit.
        yield native.read(endpoint.limits.max_body_bytes + 1)

    if not hasattr(native, "scope"):
        return Refused(500, "this endpoint needs Django to run on ASGI, not WSGI").response()
    request = Request.from_scope(native.scope)
    endpoint.stop_with_host(request)
    # The request's context ties `sync_to_async`, and so the ORM, to a thread that ends with the request.
    request.native, request.context = native, Context()
    return await endpoint.respond(request, body())


async def _chunks(events: Events) -> AsyncIterator[bytes]:
    try:
        async for chunk in events:
            yield chunk
    finally:
        events.release()


def django_websockets(application: App, path: str = "/acp") -> App:
    """Wrap Django's ASGI application, which has no WebSocket, so that `django_view` at `path` takes those too.

    Each handshake first goes through Django as a GET, so the project's middleware sees it and can refuse it.
    """

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and scope["path"].removeprefix(scope.get("root_path", "")) == path:
            await serve_through(application, scope, receive, send)
        else:
            await application(scope, receive, send)

    return app
