"""Sending a WebSocket handshake through an application as an ordinary GET.

Django has no WebSocket, and Starlette's HTTP middleware and FastAPI's security dependencies do not see one. As a GET, a
handshake meets the same checks as every other request of the endpoint.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from acpgen.server._asgi import App, AsgiSocket, Message, Receive, Scope, Send
from acpgen.server._exchange import Request, Response, decode_headers, encode_headers, subprotocol_authorization
from acpgen.server._socket_link import Socket

HANDSHAKE = "acpgen.handshake"
"""The key of a `Handshake` in the scope of its GET."""


@dataclass(slots=True)
class Handshake:
    through: App
    run: Callable[[Socket], Awaitable[None]] | None = None
    """Set by the endpoint that admits it."""


async def serve_through(application: App, scope: Scope, receive: Receive, send: Send) -> None:
    """Run a WebSocket if its handshake reaches an endpoint through `application`. If not, pass on the refusal."""
    socket, handshake = await AsgiSocket.connect(scope, receive, send), Handshake(application)
    as_get = {
        **scope,
        "type": "http",
        "method": "GET",
        "http_version": scope.get("http_version", "1.1"),
        "scheme": "https" if scope.get("scheme") == "wss" else "http",
        "headers": [*scope["headers"], *encode_headers(subprotocol_authorization(decode_headers(scope["headers"])))],
        HANDSHAKE: handshake,
    }
    response = await _get(application, as_get)
    if handshake.run and response.status == 200:
        await handshake.run(socket)
    else:
        await socket.deny(response)


class StarletteHandshake:
    """The ASGI application of a WebSocket route. It sends the handshake to the HTTP route of the same path."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # `router` is the outermost router, and `app` the innermost application. They differ under `app.mount()`.
        app, router = scope.get("app"), scope["router"]
        start = app if app is not None and getattr(app, "router", None) is router else router
        unrouted = {**scope, "root_path": scope.get("app_root_path", scope.get("root_path", ""))}
        await serve_through(start, unrouted, receive, send)


def skipped_checks(request: Request) -> str | None:
    """Which checks of a Starlette or FastAPI application this request has not met, if there may be any."""
    scope = request.scope
    if (outermost := scope.get("router")) is None:
        return None
    for router in (outermost, getattr(scope.get("app"), "router", None)):
        if getattr(router, "dependencies", None) and router is not request.checked_by:
            return "the application's dependencies run only for a fastapi_router() that is included in it"
    if scope["type"] == "websocket" or HANDSHAKE in scope:
        through = scope[HANDSHAKE].through if HANDSHAKE in scope else None
        if "app" in scope and getattr(through, "router", None) is not outermost:
            return "the outer application's HTTP middleware does not see this WebSocket, as under app.mount()"
    return None


async def _get(application: App, scope: Scope) -> Response:
    response, messages = Response(500), [{"type": "http.request"}]

    async def receive() -> Message:
        if not messages:
            await anyio.sleep_forever()
        return messages.pop()

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            response.status, response.headers = message["status"], decode_headers(message.get("headers", ()))
        response.body += message.get("body", b"")

    await application(scope, receive, send)
    return response
