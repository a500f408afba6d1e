"""What a host hides from a mounted endpoint: an outer application's checks, and a client that has stopped reading."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from starlette.applications import Starlette
from starlette.routing import Mount

from acpgen.rpc import Limits
from acpgen.server import Endpoint, bearer, django_websockets, fastapi_router, listen, starlette_routes
from tests.remote.support import INITIALIZE, Bare, Puppet, http_client
from tests.remote.test_access import in_process_statuses
from tests.support import Plain

pytestmark = pytest.mark.anyio
TOKEN = {"authorization": "Bearer right"}


def check(request: Request):
    if request.headers.get("authorization") != TOKEN["authorization"]:
        raise HTTPException(401)


def behind_middleware(inner):
    app = FastAPI(routes=[Mount("/api", inner)])

    @app.middleware("http")
    async def refuse_strangers(request, call_next):
        known = request.headers.get("authorization") == TOKEN["authorization"]
        return await call_next(request) if known else Response(status_code=401)

    return app


def with_router(endpoint, **options):
    app = FastAPI(**options)
    app.include_router(fastapi_router(endpoint))
    return app


INNER = {
    "FastAPI": with_router,
    "Starlette": lambda endpoint: Starlette(routes=starlette_routes(endpoint)),
    "a mount in a mount": lambda endpoint: Starlette(routes=[Mount("", endpoint)]),
    "Django's wrapper": django_websockets,
}


@pytest.mark.parametrize("inner", INNER.values(), ids=INNER)
def test_a_websocket_that_an_outer_application_cannot_check_is_refused(inner, caplog):
    app = behind_middleware(inner(Endpoint(Plain, allow_unauthenticated=True)))
    assert in_process_statuses(app, "/api/acp") == (401, 403)
    assert "app.mount()" in caplog.text and "authenticate=" in caplog.text
    assert in_process_statuses(app, "/api/acp", **TOKEN) == (200, 403)
    app = behind_middleware(inner(Endpoint(Plain, authenticate=bearer("right"))))
    assert in_process_statuses(app, "/api/acp", **TOKEN) == (200, 101)


@pytest.mark.parametrize("options", [{}, {"allow_unauthenticated": True}], ids=str)
def test_middleware_guards_the_websockets_of_an_endpoint_that_is_itself_mounted(options):
    app = behind_middleware(Endpoint(Plain, **options))
    assert in_process_statuses(app, "/api/") == (401, 401)
    assert in_process_statuses(app, "/api/", **TOKEN) == (200, 101)


@pytest.mark.parametrize(
    "routes",
    [
        lambda endpoint: starlette_routes(endpoint, "/api/acp"),
        lambda endpoint: [Mount("/api", endpoint)],
        lambda endpoint: [Mount("/api", with_router(endpoint))],
    ],
    ids=["plain routes", "mounted", "in a mounted application"],
)
def test_a_route_that_skips_the_applications_dependencies_is_refused(routes, caplog):
    app = FastAPI(dependencies=[Depends(check)], routes=routes(Endpoint(Plain, allow_unauthenticated=True)))
    assert in_process_statuses(app, "/api/acp") == (403, 403)
    assert "fastapi_router" in caplog.text


def test_plain_routes_that_skip_an_inner_applications_dependencies_are_refused():
    inner = FastAPI(dependencies=[Depends(check)], routes=starlette_routes(Endpoint(Plain, allow_unauthenticated=True)))
    assert in_process_statuses(Starlette(routes=[Mount("/api", inner)]), "/api/acp") == (403, 403)


def test_middleware_may_refuse_a_handshake_after_the_endpoint_has_admitted_it():
    app = with_router(Endpoint(Plain, allow_unauthenticated=True))

    @app.middleware("http")
    async def refuse_afterwards(request, call_next):
        await call_next(request)
        return Response(status_code=429)

    assert in_process_statuses(app) == (429, 429)


class Host:
    """An ASGI server that takes every write at once, as those for HTTP/2 do while the client reads nothing."""

    def __init__(self, endpoint, tasks, http_version):
        self.endpoint, self.tasks, self.http_version = endpoint, tasks, http_version
        self.headers = {"host": "localhost", "content-type": "application/json", "accept": "text/event-stream"}

    async def start(self, kind, method, *incoming, **headers):
        """Begin a request, and give the list of what is written for it."""
        raw = [(name.encode(), value.encode()) for name, value in (self.headers | headers).items()]
        scope = {"asgi": {"version": "3.0"}, "type": kind, "method": method, "http_version": self.http_version}
        incoming, written = list(incoming), []
        self.incoming, self.arrived = incoming, anyio.Event()

        async def receive():
            while not incoming:
                self.arrived = anyio.Event()
                await self.arrived.wait()
            return incoming.pop(0)

        async def send(message):
            written.append(message)

        self.tasks.start_soon(self.endpoint, scope | {"headers": raw, "client": ("127.0.0.1", 1)}, receive, send)
        await anyio.wait_all_tasks_blocked()
        return written

    async def post(self, message):
        start, *_ = await self.start("http", "POST", {"type": "http.request", "body": json.dumps(message).encode()})
        self.headers |= {name.decode(): value.decode() for name, value in start["headers"] if b"connection" in name}

    async def flood(self, count):
        for _ in range(count):
            await self.endpoint.agent.send(NOTE | {"params": {"text": "x" * 1000}})
            await anyio.wait_all_tasks_blocked()


NOTE = {"jsonrpc": "2.0", "method": "_note"}


@asynccontextmanager
async def hosted(http_version):
    endpoint = Puppet(limits=Limits(max_unconfirmed_bytes=4500, shutdown_timeout=0.2))
    async with anyio.create_task_group() as tasks:
        yield Host(endpoint, tasks, http_version)
        await endpoint.shutdown()
        tasks.cancel_scope.cancel()


def notes(written):
    return str(written).count("_note")


@pytest.mark.parametrize(("http_version", "first"), [("2", 5), ("1.1", 8)])
async def test_an_http2_stream_ends_before_its_server_buffers_too_much_and_can_be_resumed(http_version, first):
    async with hosted(http_version) as host:
        await host.post(INITIALIZE)
        written = await host.start("http", "GET", **{"acp-read-mode": "follow"})
        for _ in range(4):
            await host.flood(2)
            await host.post(NOTE)
        assert (notes(written), written[-1].get("more_body", False)) == (first, first == 8)
        assert notes(await host.start("http", "GET", **{"last-event-id": str(first)})) == 8 - first


async def test_an_http2_stream_that_will_not_be_resumed_lasts_while_its_client_sends():
    async with hosted("2") as host:
        await host.post(INITIALIZE)
        written = await host.start("http", "GET")
        for _ in range(3):
            await host.flood(3)
            await host.post(NOTE)
        await host.flood(8)
        assert notes(written) == 9 + 5


async def test_a_websocket_on_http2_closes_before_its_server_buffers_too_much():
    async with hosted("2") as host:
        hello = {"type": "websocket.receive", "text": json.dumps(INITIALIZE)}
        written = await host.start("websocket", "GET", {"type": "websocket.connect"}, hello)
        await host.flood(3)
        host.incoming.append({"type": "websocket.receive", "text": json.dumps(NOTE)})
        host.arrived.set()
        await anyio.wait_all_tasks_blocked()
        await host.flood(5)
        assert (notes(written), written[-1].get("code")) == (3 + 5, 1008)
        assert "max_unconfirmed_bytes" in written[-1]["reason"]


async def test_the_listener_needs_no_such_limit():
    endpoint = Puppet(limits=Limits(max_unconfirmed_bytes=1, shutdown_timeout=0.2))
    async with (
        listen(endpoint) as listener,
        http_client(http1=False, http2=True) as http,
        (await Bare(http, listener.url).open()).events() as events,
    ):
        await endpoint.agent.send(NOTE)
        assert await events.next() == NOTE
