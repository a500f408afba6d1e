"""Sending a WebSocket handshake through an application as an ordinary GET.

Django has no WebSocket, and Starlette's HTTP middleware and FastAPI's security dependencies do not see one. As a GET, a
handshake meets the same checks as every other request of the endpoint.
"""

import anyio

from acpgen.server._asgi import App, AsgiSocket, Message, Receive, Scope, Send
from acpgen.server._endpoint import ADMITTED, Endpoint
from acpgen.server._exchange import Request, Response, decode_headers, encode_headers, subprotocol_authorization


async def serve_through(application: App, scope: Scope, receive: Receive, send: Send) -> None:
    """Run a WebSocket if its handshake reaches an endpoint through `application`. If not, pass on the refusal."""
    socket = await AsgiSocket.connect(scope, receive, send)
    admitted: list[tuple[Endpoint, Request]] = []
    as_get = {
        **scope,
        "type": "http",
        "method": "GET",
        "http_version": scope.get("http_version", "1.1"),
        "scheme": "https" if scope.get("scheme") == "wss" else "http",
        "headers": [*scope["headers"], *encode_headers(subprotocol_authorization(decode_headers(scope["headers"])))],
        ADMITTED: admitted,
    }
    response = await _get(application, as_get)
    if admitted and response.status == 200:
        endpoint, request = admitted[0]
        await endpoint.run_socket(request, socket)
    else:
        await socket.deny(response)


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
