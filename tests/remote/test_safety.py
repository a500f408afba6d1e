"""Who gets in, what is bounded, and how things end."""

import json
import logging
import socket
import time
from contextlib import nullcontext

import anyio
import h2.connection
import h2.events
import pytest
from websockets.exceptions import ConnectionClosed

from acpgen import v1
from acpgen.rpc import Limits, UsageError
from acpgen.server import Endpoint, bearer, listen
from acpgen.transports import remote
from tests.remote.support import INITIALIZE, Bare, Puppet, bare, http_client, statuses, until, websocket, ws
from tests.support import Plain, chunk, prompt, say

pytestmark = pytest.mark.anyio


async def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            await socket.recv()
    return closed.value.rcvd.code


async def test_only_local_and_listed_origins_pass():
    passing = ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:8", "https://app.example"]
    foreign = ["null", "", "http://localhost.evil.example", "http://localhost@evil.example", "http://app.example"]
    async with bare(allowed_origins=["https://App.example:443/"]) as client:
        assert await statuses(client) == (200, 101)
        assert {await statuses(client, origin=origin) for origin in passing} == {(200, 101)}
        assert {await statuses(client, origin=origin) for origin in foreign} == {(403, 403)}
        preflight = await client.http.options(client.url, headers={"origin": "https://app.example"})
        assert preflight.headers["access-control-allow-origin"] == "https://app.example"
    async with bare(allowed_origins="*") as client:
        assert await statuses(client, origin="https://any.example") == (200, 101)
    with pytest.raises(UsageError, match="not an origin"):
        Endpoint(Plain, allowed_origins=["app.example"])


async def test_a_loopback_listener_refuses_a_foreign_host():
    async with (
        listen(Endpoint(Plain, allow_unauthenticated=True), allowed_hosts=["proxy.example"]) as listener,
        http_client() as http,
    ):
        assert listener.addresses in [("127.0.0.1", "::1"), ("127.0.0.1",)]
        client = Bare(http, listener.url)
        hosts = {"localhost:1": 200, "[::1]": 200, "Proxy.example:443": 200, "evil.example": 403, "localhost@x": 403}
        assert {host: (await client.post(INITIALIZE, host=host)).status_code for host in hosts} == hosts


async def test_other_addresses_need_an_authenticator_and_a_taken_port_is_named():
    with pytest.raises(UsageError, match="no authenticator"):
        async with listen(Endpoint(Plain), "0.0.0.0"):
            pass
    async with listen(Endpoint(Plain)) as listener:
        with pytest.raises(OSError, match=f"port {listener.port}"):
            async with listen(Endpoint(Plain), port=listener.port):
                pass


async def test_a_connection_belongs_to_its_caller():
    async with bare(authenticate=bearer({"ann": "a-token", "bob": "b-token"})) as client:
        for wrong in ({}, {"authorization": "Bearer a-toke"}, {"authorization": "Basic a-token"}):
            assert await statuses(client, **wrong) == (401, 401)
        ann, bob = {"authorization": "bearer a-token"}, {"authorization": "Bearer b-token"}
        assert await statuses(client, **ann) == (200, 101)
        client.id = (await client.post(INITIALIZE, **ann)).headers["acp-connection-id"]
        assert (await client.post(prompt("x"), "s", **bob)).status_code == 404
        assert (await client.http.delete(client.url, headers=client.headers(**bob))).status_code == 404
        assert [await client.get(**who) for who in ({}, bob, ann)] == [401, 404, 200]
    with pytest.raises(UsageError):
        bearer(" ")


@pytest.mark.parametrize("answer", [True, 7])
async def test_an_authenticator_that_names_nobody_lets_nobody_in(answer):
    async with bare(authenticate=lambda request: answer) as client:
        assert await statuses(client) == (500, 500)


@pytest.mark.parametrize("http2", [False, True])
async def test_a_large_body_gets_413_with_or_without_a_length(http2):
    async def pieces():
        for _ in range(30):
            yield bytes(100_000)

    endpoint = Endpoint(Plain, limits=Limits(max_body_bytes=100_000))
    async with listen(endpoint) as listener, http_client(http1=not http2, http2=http2) as http:
        for body in (bytes(3_000_000), pieces()):
            answer = await http.post(listener.url, content=body, headers={"content-type": "application/json"})
            assert (answer.status_code, "100000 bytes" in answer.text) == (413, True)
        await Bare(http, listener.url).open()


async def test_a_declared_length_is_refused_before_the_body_comes():
    async with listen(Endpoint(Plain)) as listener, await anyio.connect_tcp("127.0.0.1", listener.port) as stream:
        head = "POST /acp HTTP/1.1|Host: localhost|Content-Type: application/json|Content-Length: 16777217||"
        await stream.send(head.replace("|", "\r\n").encode())
        assert (await stream.receive()).startswith(b"HTTP/1.1 413")


class Mute(Plain):
    async def initialize(self, params):
        await anyio.sleep_forever()


async def test_initialize_has_a_deadline():
    endpoint = Endpoint(Mute, limits=Limits(initialize_timeout=0.3))
    async with bare(endpoint) as client:
        answer = await client.post(INITIALIZE)
        assert (answer.status_code, "initialize_timeout" in answer.text) == (500, True)
        async with websocket(ws(client.url)) as silent:
            assert await close_code(silent) == 1008
        await until(lambda: endpoint.connection_count == 0)


async def test_an_idle_websocket_is_closed_with_1001():
    async with bare(limits=Limits(idle_timeout=0.2)) as client, websocket(ws(client.url)) as idle:
        await idle.send(json.dumps(INITIALIZE))
        assert await close_code(idle) == 1001


def flooding():
    class Flood(Plain):
        sent, stopped = 0, False

        async def session_prompt(self, params):
            try:
                while True:
                    await self.client.session_update(session_id="s", update=say("x" * 50_000))
                    Flood.sent += 50_000
            finally:
                Flood.stopped = True

    return Flood


async def stall_http1(client):
    stream = await anyio.connect_tcp("127.0.0.1", client.http.base_url.join(client.url).port)
    head = f"GET /acp HTTP/1.1|Host: localhost|Accept: text/event-stream|Acp-Connection-Id: {client.id}|"
    await stream.send(f"{head}Acp-Session-Id: s||".replace("|", "\r\n").encode())
    await stream.receive(1)
    await client.post(prompt("go"), "s")
    return stream


async def open_http2_streams(client, sessions):
    stream = await anyio.connect_tcp("127.0.0.1", client.http.base_url.join(client.url).port)
    state, line = h2.connection.H2Connection(), {":method": "GET", ":path": "/acp", ":scheme": "http"}
    state.initiate_connection()
    heads = []
    for batch in (sessions[:200], sessions[200:]):  # The first go out before the server's settings have come.
        for session in batch:
            headers = {**line, ":authority": "localhost", **client.headers(session, accept="text/event-stream")}
            state.send_headers(state.get_next_available_stream_id(), list(headers.items()), end_stream=True)
        await stream.send(state.data_to_send())
        while len(heads) < state.open_outbound_streams:
            events = state.receive_data(await stream.receive())
            heads += [event.headers[0] for event in events if isinstance(event, h2.events.ResponseReceived)]
    assert len(heads) == len(sessions)
    assert set(heads) == {(b":status", b"200")}
    assert state.remote_settings.max_concurrent_streams > 1024
    return stream


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_one_http2_connection_carries_1024_streams(anyio_backend):
    async with bare() as client:
        stream = await open_http2_streams(await client.open(), [str(n) for n in range(1024)])
        await stream.aclose()


async def stall_http2(client):
    """Leaves the flow-control window shut, so the socket itself never fills."""
    stream = await open_http2_streams(client, ["s"])
    await client.post(prompt("go"), "s")
    return stream


async def stall_websocket(client):
    stream = await anyio.connect_tcp("127.0.0.1", client.http.base_url.join(client.url).port)
    head = "GET /acp HTTP/1.1|Host: localhost|Upgrade: websocket|Connection: Upgrade|Sec-WebSocket-Version: 13|"
    await stream.send(f"{head}Sec-WebSocket-Key: {'A' * 22}==||".replace("|", "\r\n").encode())
    for message in (INITIALIZE, prompt("go")):
        await stream.receive()
        text = json.dumps(message, separators=(",", ":")).encode()
        await stream.send(bytes([0x81, 0x80 + len(text), 0, 0, 0, 0]) + text)
    return stream


async def never_read(client):
    await client.post(prompt("go"), "s")
    return nullcontext()


@pytest.mark.parametrize("stall", [stall_http1, stall_http2, stall_websocket, never_read])
async def test_a_stalled_reader_slows_its_agent_then_is_closed(stall):
    flood = flooding()
    limits = Limits(stall_timeout=0.5, flush_timeout=0.05, max_pending_bytes=1 << 20)
    async with bare(Endpoint(flood, limits=limits)) as client, await stall(await client.open()):
        await until(lambda: flood.sent)
        async with v1.connect(remote(ws(client.url))) as other:
            await other.initialize(protocol_version=1)
            await until(lambda: flood.stopped)
            assert (await other.session_new(cwd="/", mcp_servers=[])).session_id == "s"
    assert flood.sent < 20 << 20


async def test_shutdown_drains_then_says_so():
    endpoint = Puppet()
    async with bare(endpoint) as client, (await client.open()).events("s") as events:
        await endpoint.agent.send(*[chunk(str(n)) for n in range(500)])
        await endpoint.shutdown()
        lines = [line for line in await events.rest() if line != ": connected"]
    assert (sum(line.startswith("data: ") for line in lines), lines[-1]) == (500, ": shutting down")


async def test_shutdown_answers_an_initialize_in_flight_with_503():
    endpoint = Endpoint(Mute)

    async def stop():
        await until(lambda: endpoint.connection_count)
        await endpoint.shutdown()

    async with bare(endpoint) as client, anyio.create_task_group() as tasks:
        tasks.start_soon(stop)
        assert (await client.post(INITIALIZE)).status_code == 503


async def test_a_cancelled_listener_lets_short_work_finish_and_stops_the_rest_in_time():
    class Slow(Plain):
        async def session_prompt(self, params):
            await self.client.session_update(session_id="s", update=say("begun"))
            await anyio.sleep(float(params.prompt[0].text))
            return v1.PromptResponse(stop_reason="end_turn")

    async def run(task_status):
        with anyio.CancelScope() as scope:
            async with listen(Endpoint(Slow, limits=Limits(shutdown_timeout=2))) as listener:
                task_status.started((listener, scope))
                await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        listener, scope = await tasks.start(run)
        async with websocket(listener.ws_url) as client:
            for message in (INITIALIZE, prompt("999", id=1), prompt("0.1", id=2)):
                await client.send(json.dumps(message))
                await client.recv()
            began = time.monotonic()
            scope.cancel()
            assert json.loads(await client.recv())["result"] == {"stopReason": "end_turn"}
            assert await close_code(client) == 1001
    assert time.monotonic() - began < 4.5
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", listener.port))


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_logs_hold_no_content_query_or_user_information(scheme, caplog):
    caplog.set_level(logging.INFO)
    async with listen(Endpoint(Plain)) as listener:
        url = f"{scheme}://secret:secret@127.0.0.1:{listener.port}/acp?key=secret"
        async with v1.connect(remote(url)) as agent:
            await agent.initialize(protocol_version=1)
            await agent.session_new(cwd="/secret", mcp_servers=[])
    assert "secret" not in caplog.text
