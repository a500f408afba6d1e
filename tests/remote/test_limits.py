"""Limits and guards of an endpoint that only an unusual request meets."""

import os
import signal
import sys

import anyio
import pytest
from fastapi import FastAPI, Response
from starlette.testclient import TestClient, WebSocketDenialResponse
from websockets.exceptions import ConnectionClosed

from acpgen import v1
from acpgen.rpc import Limits, UsageError
from acpgen.server import Endpoint, Refused, bearer, fastapi_router, listen
from tests.remote.support import INITIALIZE, bare, connected, flood, status, status_for, statuses, until, websocket, ws
from tests.stress.wires import UPGRADE, encode, http_request, ws_frame
from tests.support import NEW_SESSION, Plain, notification, request

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def test_two_callers_cannot_share_a_token():
    with pytest.raises(UsageError, match="same bearer token"):
        bearer({"ann": "token", "bob": " token"})


async def test_a_second_origin_cannot_hide_a_foreign_one():
    async with bare() as client:
        for origins in (
            ["https://foreign.example", "http://localhost"],
            ["http://localhost", "https://foreign.example"],
        ):
            answer = await client.http.post(client.url, json=INITIALIZE, headers=[("origin", each) for each in origins])
            assert answer.status_code == 403


async def test_unfinished_uploads_are_bounded_together():
    async with connected(limits=Limits(max_request_bytes=1000)) as stream:
        await stream.send(http_request("POST", {}, bytes(2000))[:-1])
        assert await status(stream) == 429


async def test_an_endpoint_can_turn_http_away():
    async with bare(websocket_only=True) as client:
        assert await statuses(client) == (426, 101)


async def test_new_connections_are_refused_during_a_shutdown():
    endpoint = Endpoint(Plain)
    async with bare(endpoint) as client:
        async with endpoint.stopped():
            assert await statuses(client) == (503, 503)
        assert await statuses(client) == (200, 101)


async def test_a_strict_endpoint_does_not_send_a_wrong_value():
    class Wrong(Plain):
        async def session_new(self, params):
            return v1.NewSessionResponse(session_id=7)

    async with bare(Endpoint(Wrong, strict=True)) as client, (await client.open()).events() as events:
        await client.post(request("session/new", NEW_SESSION))
        assert (await events.next())["error"]["code"] == -32603


async def test_a_long_reason_is_cut_to_fit_a_close_frame():
    async def handler(transport, request):
        await transport.open(Limits(), None)
        raise Refused(403, "é" * 100)

    async with bare(Endpoint(handler=handler)) as client, websocket(ws(client.url)) as peer:
        with pytest.raises(ConnectionClosed) as closed:
            await peer.recv()
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (1008, "é" * 61)


async def test_a_body_that_stalls_under_an_asgi_server_gets_408():
    sent = []

    async def send(message):
        sent.append(message)

    headers = [(b"content-type", b"application/json")]
    endpoint = Endpoint(Plain, allow_unauthenticated=True, limits=Limits(stall_timeout=0.01))
    with anyio.fail_after(5):
        await endpoint({"type": "http", "method": "POST", "headers": headers}, anyio.sleep_forever, send)
    assert sent[0]["status"] == 408


@on_asyncio
async def test_a_websocket_is_not_read_while_its_agent_is_behind(anyio_backend):
    class Busy(Plain):
        async def session_cancel(self, params):
            await done.wait()

    done = anyio.Event()
    note = ws_frame(encode(notification("session/cancel", {"sessionId": "s" * 50_000})))
    async with listen(Endpoint(Busy, limits=Limits(max_incoming_bytes=100_000))) as listener:
        opening = http_request("GET", UPGRADE) + ws_frame(encode(INITIALIZE))
        assert await flood(listener.port, opening, note) == "stopped reading"
        done.set()


LARGE_ANSWER = {"Origin": "http://localhost", "Access-Control-Request-Headers": "x" * 30_000}


@on_asyncio
@pytest.mark.parametrize(("stall_timeout", "expected"), [(60, "stopped reading"), (0.02, "hung up")])
async def test_answers_that_are_never_read_do_not_pile_up(anyio_backend, stall_timeout, expected):
    async with listen(Endpoint(Plain, limits=Limits(stall_timeout=stall_timeout, shutdown_timeout=0.5))) as listener:
        assert await flood(listener.port, http_request("PUT", {}), http_request("OPTIONS", LARGE_ANSWER)) == expected


def test_a_middleware_that_refuses_after_the_route_has_run_still_stops_a_websocket():
    app = FastAPI()
    app.include_router(fastapi_router(Endpoint(Plain), caller=lambda: "ann"))

    @app.middleware("http")
    async def refuse_late(request, call_next):
        await call_next(request)
        return Response(status_code=403)

    with pytest.raises(WebSocketDenialResponse), TestClient(app).websocket_connect("/acp"):
        pass


def test_dependencies_let_other_machines_in():
    app = FastAPI()
    app.include_router(fastapi_router(Endpoint(Plain), caller=lambda: "ann"))
    with TestClient(app, client=("192.0.2.7", 1)) as client:
        assert client.post("/acp", json=INITIALIZE).is_success


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
@on_asyncio
async def test_the_hosts_signal_handler_is_called_and_is_all_that_a_forked_child_inherits(anyio_backend):
    heard, endpoint = [], Endpoint(Plain)

    def host(number, frame):
        heard.append(number)

    before = {number: signal.signal(number, host) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        assert await status_for(endpoint, "http") == 200
        if not (child := os.fork()):
            os._exit(0 if signal.getsignal(signal.SIGTERM) is host else 1)
        assert os.waitpid(child, 0)[1] == 0
        signal.raise_signal(signal.SIGTERM)
        await until(lambda: heard)
        assert (heard, await status_for(endpoint, "http")) == ([signal.SIGTERM], 503)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert await status_for(endpoint, "http") == 200
