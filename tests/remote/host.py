"""`host.py FRAMEWORK SERVER`: an application with gzip and a middleware of its own, which prints its port."""

import asyncio
import signal
import socket
import sys

import anyio

from acpgen import server
from acpgen.rpc import Limits, Notification, Request
from acpgen.testing import TransportSuite

SLEEP = Request("_test/sleep", dict, dict)
ASLEEP = Notification("_test/asleep", dict)


class Sleeper(TransportSuite.agents[0]):
    @SLEEP.handler
    async def sleep(self, params):
        await self.connection.notify(ASLEEP, {})
        await anyio.sleep(params["seconds"])
        return {}


limits = Limits(shutdown_timeout=3)
endpoint = server.Endpoint(Sleeper, *TransportSuite.agents[1:], allow_unauthenticated=True, limits=limits)


def gate(app):
    async def gated(scope, receive, send):
        if scope["type"] == "lifespan" or (b"x-banned", b"1") not in scope["headers"]:
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": b""})

    return gated


def starlette():
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.middleware.gzip import GZipMiddleware

    middleware = [Middleware(GZipMiddleware, minimum_size=1), Middleware(gate)]
    return Starlette(routes=server.starlette_routes(endpoint), middleware=middleware)


def fastapi():
    from fastapi import FastAPI
    from fastapi.middleware.gzip import GZipMiddleware

    app = FastAPI()
    app.include_router(server.fastapi_router(endpoint))
    app.add_middleware(GZipMiddleware, minimum_size=1)
    app.add_middleware(gate)

    @app.middleware("http")
    async def passing(request, call_next):
        return await call_next(request)

    return app


def litestar():
    from litestar import Litestar
    from litestar.config.compression import CompressionConfig

    compression = CompressionConfig(backend="gzip", minimum_size=1)
    return Litestar([server.litestar_route(endpoint)], middleware=[gate], compression_config=compression)


urlpatterns = []


def django_gate(get_response):
    from django.http import HttpResponseForbidden

    return lambda request: HttpResponseForbidden() if "x-banned" in request.headers else get_response(request)


def django():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.urls import path

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["127.0.0.1"],
        SECRET_KEY="test",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:", "ATOMIC_REQUESTS": True}},
        MIDDLEWARE=[
            "django.middleware.gzip.GZipMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            f"{__name__}.django_gate",
        ],
    )
    urlpatterns.append(path("acp", server.django_view(endpoint)))
    return server.django_websockets(get_asgi_application())


def uvicorn(app, sock, **options):
    import uvicorn

    uvicorn.Server(uvicorn.Config(app, log_level="warning", **options)).run([sock])


def impatient_uvicorn(app, sock):
    uvicorn(app, sock, timeout_graceful_shutdown=1)


def hypercorn_config(sock):
    from hypercorn import Config

    return Config.from_mapping(bind=[f"fd://{sock.detach()}"], loglevel="WARNING", graceful_timeout=60)


def hypercorn(app, sock):
    from hypercorn.asyncio import serve

    asyncio.run(serve(app, hypercorn_config(sock)))


def hypercorn_trio(app, sock):
    import trio
    from hypercorn.trio import serve

    async def terminated():
        with trio.open_signal_receiver(signal.SIGTERM) as signals:
            await anext(signals)

    trio.run(lambda: serve(app, hypercorn_config(sock), shutdown_trigger=terminated))


if __name__ == "__main__":
    listening = socket.socket(proto=socket.IPPROTO_TCP)
    listening.bind(("127.0.0.1", 0))
    listening.listen()
    application = globals()[sys.argv[1]]()
    print(listening.getsockname()[1], flush=True)
    globals()[sys.argv[2]](application, listening)
