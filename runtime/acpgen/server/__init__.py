"""Serving agents over Streamable HTTP and WebSocket: the endpoint, ways to mount it, and a listener."""

from acpgen.server._dial_in import Arrival, DialIn
from acpgen.server._django import django_view, django_websockets
from acpgen.server._endpoint import AgentFactory, Endpoint
from acpgen.server._exchange import Refused, Request
from acpgen.server._guard import Authenticator, bearer
from acpgen.server._link import ConnectionHandler
from acpgen.server._listener import Listener, listen
from acpgen.server._routes import fastapi_router, litestar_route, starlette_routes

__all__ = [
    "AgentFactory",
    "Arrival",
    "Authenticator",
    "ConnectionHandler",
    "DialIn",
    "Endpoint",
    "Listener",
    "Refused",
    "Request",
    "bearer",
    "django_view",
    "django_websockets",
    "fastapi_router",
    "listen",
    "litestar_route",
    "starlette_routes",
]
