"""Serving agents over Streamable HTTP and WebSocket: the endpoint, ways to mount it, and a listener."""

from acpgen.server.dial_in import Arrival, DialIn
from acpgen.server.endpoint import AgentFactory, Endpoint
from acpgen.server.exchange import Refused, Request
from acpgen.server.guard import Authenticator, bearer
from acpgen.server.link import ConnectionHandler
from acpgen.server.listener import Listener, listen
from acpgen.server.mount import django_view, django_websockets, litestar_route, starlette_routes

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
    "listen",
    "litestar_route",
    "starlette_routes",
]
