"""An endpoint as routes of Starlette, FastAPI or Litestar, behind the application's middleware."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any

from acpgen.server._asgi import Message, Receive, Scope, Send
from acpgen.server._endpoint import Endpoint
from acpgen.server._exchange import Refused, Request
from acpgen.server._guard import as_caller
from acpgen.server._handshake import StarletteHandshake

if TYPE_CHECKING:
    import fastapi
    from litestar.handlers import ASGIRouteHandler
    from starlette.routing import BaseRoute

_REACHABLE = "whoever can reach an application can reach its routes"


def starlette_routes(endpoint: Endpoint, path: str = "/acp") -> "list[BaseRoute]":
    """For `Starlette(routes=...)`. FastAPI runs no dependencies for such routes, so use `fastapi_router` there."""
    from starlette.routing import Route, WebSocketRoute

    endpoint.guard.refuse_local_only(_REACHABLE, "; to use FastAPI's dependencies, mount it with fastapi_router()")
    return [Route(path, endpoint, include_in_schema=False), WebSocketRoute(path, StarletteHandshake())]


def fastapi_router(
    endpoint: Endpoint,
    path: str = "/acp",
    *,
    caller: "Callable[..., Any] | fastapi.params.Depends | None" = None,
    dependencies: "Sequence[fastapi.params.Depends]" = (),
) -> "fastapi.APIRouter":
    """For `app.include_router(...)`. Dependencies, the application's too, run for every request and handshake.

    Args:
        caller: A dependency that returns the caller's name, or None for 401. Sessions belong to that name.
        dependencies: Further dependencies, which refuse a request by raising `HTTPException`.
    """
    import fastapi

    guarded = caller is not None or bool(dependencies)
    if not guarded:
        endpoint.guard.refuse_local_only(_REACHABLE, "; or give fastapi_router() caller= or dependencies=")
    named = caller if isinstance(caller, fastapi.params.Depends) else fastapi.Depends(caller or _no_caller)

    class EndpointResponse(fastapi.Response):
        """Hands the request to the endpoint, at the point where FastAPI would write a response."""

        def __init__(self, request: Request, body: AsyncIterator[bytes]) -> None:
            super().__init__()
            self._request, self._body = request, body

        async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
            await endpoint.serve_asgi(self._request, _receive_from(self._body, receive), send)

    async def acp(native: fastapi.Request, name: Annotated[Any, named]) -> fastapi.Response:
        request = Request.from_scope(native.scope, permitted=guarded)
        request.checked_by = native.app.router
        try:
            request.caller = None if caller is None else as_caller(name)
        except Refused as refusal:
            raise fastapi.HTTPException(refusal.status, refusal.reason, refusal.headers) from None
        return EndpointResponse(request, native.stream())

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        yield
        await endpoint.shutdown()

    router = fastapi.APIRouter(lifespan=lifespan)
    router.add_api_route(
        path, acp, methods=["GET", "POST", "DELETE"], dependencies=dependencies, include_in_schema=False
    )
    # These two are plain routes, which run no dependencies. A browser's preflight carries no credentials.
    preflight: Any = endpoint
    handshake: Any = StarletteHandshake()
    router.add_route(path, preflight, methods=["OPTIONS"], include_in_schema=False)
    router.add_websocket_route(path, handshake)
    return router


async def _no_caller() -> None:
    return None


def _receive_from(body: AsyncIterator[bytes], receive: Receive) -> Receive:
    """An ASGI `receive` that starts with Starlette's copy of the body, which a dependency may have read already."""
    from starlette.requests import ClientDisconnect

    more = True

    async def receive_again() -> Message:
        nonlocal more
        if not more:
            return await receive()
        try:
            chunk = await anext(body, None)
        except ClientDisconnect:
            return {"type": "http.disconnect"}
        more = chunk is not None
        return {"type": "http.request", "body": chunk or b"", "more_body": more}

    return receive_again


def litestar_route(endpoint: Endpoint, path: str = "/acp") -> "ASGIRouteHandler":
    """For `Litestar(route_handlers=[...])`."""
    from litestar import asgi, types

    endpoint.guard.refuse_local_only(_REACHABLE)

    async def acp(scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        await endpoint(scope, receive, send)

    return asgi(path, copy_scope=False)(acp)
