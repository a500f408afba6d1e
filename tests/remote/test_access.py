"""Who is served when nobody has said who may be, and what guards an endpoint inside a framework."""

import asyncio
import logging
import sys
from typing import Annotated

import anyio
import httpx2
import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient, WebSocketDenialResponse

from acpgen import server, v1
from acpgen.rpc import Limits, UsageError
from acpgen.server import DialIn, Endpoint, bearer, fastapi_router, listen, starlette_routes
from tests.remote.support import INITIALIZE, Bare, bare, http_client, status_for, statuses
from tests.support import NEW_SESSION, Plain, request

pytestmark = pytest.mark.anyio


STRANGERS = {
    "another machine": {"client": ("192.0.2.7", 1)},
    "another machine, over IPv6": {"client": ("::ffff:192.0.2.7", 1)},
    "a Unix socket": {"client": None, "server": ("/run/agent.sock", None)},
    "a Unix socket under Hypercorn": {"client": ("", 0)},
    "a foreign host": {"headers": {"host": "agent.example"}},
    "the machine's public address": {"headers": {"host": "192.0.2.1"}, "server": ("192.0.2.1", 8000)},
    "no host": {"headers": {"host": ""}, "server": None},
    "nginx with no settings": {"http_version": "1.0"},
    "a peer that the server took from a header": {"client": ("testclient", 0), "headers": {"x-forwarded-for": "x"}},
    **{
        name: {"headers": {name: "127.0.0.1"}}
        for name in ("x-forwarded-for", "x-forwarded-host", "forwarded", "x-real-ip", "via", "cf-connecting-ip")
    },
}


@pytest.mark.parametrize("kind", ["http", "websocket"])
async def test_a_bare_endpoint_serves_only_its_own_machine(kind, caplog):
    for peer, host in [("127.0.0.1", "127.0.0.1:1"), ("::1", "[::1]"), ("::ffff:127.0.0.1", "LOCALHOST")]:
        assert await status_for(Endpoint(Plain), kind, {"host": host}, client=(peer, 1)) == 200
    for name, stranger in STRANGERS.items():
        caplog.clear()
        assert await status_for(Endpoint(Plain), kind, **stranger) == 403, name
        assert "authenticate=" in caplog.text and "allow_unauthenticated=True" in caplog.text
        assert await status_for(Endpoint(Plain, allow_unauthenticated=True), kind, **stranger) == 200, name
        assert await status_for(Endpoint(Plain, authenticate=lambda request: "ann"), kind, **stranger) == 200, name


async def test_a_flood_of_strangers_makes_one_log_line(caplog):
    door = DialIn()
    assert {await status_for(door, "websocket", client=(f"192.0.2.{n}", 1)) for n in range(20)} == {403}
    assert len(caplog.records) == 1


async def test_a_listener_behind_a_proxy_needs_a_decision():
    async with bare() as client:
        assert await statuses(client, **{"x-forwarded-for": "192.0.2.7"}) == (403, 403)
    with pytest.raises(UsageError, match="allow_unauthenticated=True"):
        async with listen(Endpoint(Plain), allowed_hosts="proxy.example"):
            pass
    async with listen(Endpoint(Plain), allow_unauthenticated=True) as listener, http_client() as http:
        assert await statuses(Bare(http, listener.url), **{"x-forwarded-for": "192.0.2.7"}) == (200, 101)


@pytest.mark.parametrize("helper", ["starlette_routes", "fastapi_router", "litestar_route", "django_view"])
def test_mounting_needs_a_decision(helper):
    with pytest.raises(UsageError, match=r"authenticate=.*allow_unauthenticated=True"):
        getattr(server, helper)(Endpoint(Plain))


def in_process_statuses(app, path="/acp", **headers):
    with TestClient(app) as client:
        posted = client.post(path, json=INITIALIZE, headers=headers).status_code
        try:
            with client.websocket_connect(path, headers=headers) as socket:
                socket.send_json(INITIALIZE)
                assert "result" in socket.receive_json()
                return posted, 101
        except WebSocketDenialResponse as denial:
            return posted, denial.status_code


def test_starlettes_test_client_needs_no_setting():
    assert in_process_statuses(Endpoint(Plain)) == (200, 101)


async def test_httpxs_in_process_transport_needs_no_setting():
    endpoint = Endpoint(Plain)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(endpoint), base_url="http://test") as client:
        assert (await client.post("/acp", json=INITIALIZE)).status_code == 200
    await endpoint.shutdown()


def user(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    """FastAPI's own security classes take a `Request`, so they cannot run on a WebSocket route."""
    if not credentials.credentials.endswith("-token"):
        raise HTTPException(401)
    return credentials.credentials.removesuffix("-token")


def guarded_by_the_application():
    app = FastAPI(dependencies=[Depends(user)])
    app.include_router(fastapi_router(Endpoint(Plain, allow_unauthenticated=True), "/api/acp"))
    return app


def guarded_where_it_is_included():
    app, outer = FastAPI(), APIRouter(dependencies=[Depends(user)])
    outer.include_router(fastapi_router(Endpoint(Plain, allow_unauthenticated=True)))
    app.include_router(outer, prefix="/api")
    return app


def guarded_by_its_router():
    app = FastAPI()
    app.include_router(fastapi_router(Endpoint(Plain), dependencies=[Depends(user)]), prefix="/api")
    return app


def guarded_in_a_mounted_application():
    app, inner = FastAPI(), FastAPI()
    inner.include_router(fastapi_router(Endpoint(Plain), caller=user))
    app.mount("/api", inner)
    return app


def guarded_by_http_middleware():
    app = FastAPI(routes=[Mount("/api", routes=starlette_routes(Endpoint(Plain, allow_unauthenticated=True)))])

    @app.middleware("http")
    async def check(request, call_next):
        known = request.headers.get("authorization") == "Bearer ann-token"
        return await call_next(request) if known else Response(status_code=401)

    return app


def guarded_by_its_authenticator():
    return Starlette(routes=starlette_routes(Endpoint(Plain, authenticate=bearer("ann-token")), "/api/acp"))


@pytest.mark.parametrize("make", [each for name, each in list(globals().items()) if name.startswith("guarded_")])
def test_the_applications_checks_guard_both_transports(make):
    assert in_process_statuses(make(), "/api/acp") == (401, 401)
    assert in_process_statuses(make(), "/api/acp", authorization="Bearer wrong") == (401, 401)
    assert in_process_statuses(make(), "/api/acp", authorization="Bearer ann-token") == (200, 101)
    with TestClient(make()).websocket_connect("/api/acp", ["acp.v1", "bearer.ann-token"]) as socket:
        assert socket.accepted_subprotocol == "acp.v1"


def test_a_dependency_names_the_caller():
    class Greeter(Plain):
        async def session_new(self, params):
            return v1.NewSessionResponse(session_id=f"for {self.connection.caller}")

    async def reads_the_body(request: Request):
        await request.body()

    app = FastAPI(dependencies=[Depends(reads_the_body)])
    app.include_router(fastapi_router(Endpoint(Greeter), caller=Depends(user)))
    ann, bob, nobody = [{"authorization": f"Bearer {name}-token"} for name in ("ann", "bob", "")]
    assert in_process_statuses(app, **nobody) == (401, 401)
    with TestClient(app) as client:
        with client.websocket_connect("/acp", headers=dict(ann)) as socket:
            for message in (INITIALIZE, request("session/new", NEW_SESSION)):
                socket.send_json(message)
                answer = socket.receive_json()
        assert answer["result"] == {"sessionId": "for ann"}
        opened = {"acp-connection-id": client.post("/acp", json=INITIALIZE, headers=ann).headers["acp-connection-id"]}
        assert [client.delete("/acp", headers=opened | who).status_code for who in (bob, ann)] == [404, 202]
        assert client.options("/acp", headers={"origin": "http://localhost:3000"}).status_code == 200
        assert client.get("/openapi.json").json()["paths"] == {}


def leave(request):
    sys.exit(2)


async def leave_later(request):
    await anyio.lowlevel.checkpoint()
    sys.exit(2)


async def await_what_was_cancelled(request):
    (future := asyncio.Future()).cancel()
    await future


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("role", ["authenticate", "factory"])
@pytest.mark.parametrize("function", [leave, leave_later, await_what_was_cancelled])
async def test_users_code_that_exits_fails_one_request(anyio_backend, role, function, caplog):
    endpoint = Endpoint(factory=function) if role == "factory" else Endpoint(Plain, authenticate=function)
    async with bare(endpoint) as client:
        assert await statuses(client) == (500, 500)
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 2


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("role", ["authenticate", "factory"])
async def test_users_code_that_hangs_is_cancelled_once(anyio_backend, role):
    cleaned_up = anyio.Event()

    async def hang(request):
        try:
            await anyio.sleep_forever()
        finally:
            await anyio.sleep(0.01)
            cleaned_up.set()

    limits = Limits(initialize_timeout=0.05, close_grace=0.05)
    endpoint = Endpoint(factory=hang, limits=limits) if role == "factory" else None
    async with bare(endpoint or Endpoint(Plain, authenticate=hang, limits=limits)) as client:
        assert (await client.post(INITIALIZE)).status_code == 500
        with anyio.fail_after(10):
            await cleaned_up.wait()
