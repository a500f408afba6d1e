"""The listener's HTTP/1.1, HTTP/2 and WebSocket, seen from a bare socket."""

import json
import logging
import time
from contextlib import suppress

import anyio
import h2.connection
import h2.events
import pytest
from websockets.exceptions import InvalidStatus

from acpgen.rpc import Limits
from acpgen.server import Endpoint, Refused, bearer, listen
from acpgen.transports.log_filter import library_logs_hidden
from tests.remote.support import (
    INITIALIZE,
    Bare,
    bare,
    client_tls,
    connected,
    http_client,
    server_tls,
    status,
    until,
    websocket,
    ws,
)
from tests.stress.wires import UPGRADE, encode, http_request, ws_frame
from tests.support import Plain

pytestmark = pytest.mark.anyio

OPEN = http_request("POST", {}, encode(INITIALIZE))
POST = {":method": "POST", ":path": "/acp", ":scheme": "http", ":authority": "localhost"}
JSON = {"content-type": "application/json"}


async def rest(stream):
    return b"".join([data async for data in stream])


async def http2_event(stream, state, kind):
    while True:
        await stream.send(state.data_to_send() or b"")
        if found := [event for event in state.receive_data(await stream.receive()) if isinstance(event, kind)]:
            return found[0]


async def test_requests_may_be_pipelined_split_or_followed_by_the_end_of_input():
    async with connected() as stream:
        await stream.send(http_request("HEAD", {}) + OPEN + OPEN[:20])
        assert [await status(stream), await status(stream)] == [405, 200]
        await stream.send(OPEN[20:])
        await stream.send_eof()
        assert await status(stream) == 200
        assert json.loads(await rest(stream))["result"]


async def test_a_client_that_asks_first_is_told_to_continue():
    head, body = http_request("POST", {"Expect": "100-continue"}, encode(INITIALIZE)).split(b"\r\n\r\n")
    async with connected() as stream:
        await stream.send(head + b"\r\n\r\n")
        assert await status(stream) == 100
        await stream.send(body)
        assert await status(stream) == 200


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"GET /acp HTTP/1.1\r\nAuthorization s3cret\r\n\r\n", 400),
        (b"GET /acp HTTP/1.1\r\nCookie: " + b"s3cret" * 50_000, 431),
        (http_request("GET", UPGRADE | {"Sec-WebSocket-Key": "s3cret"}), 400),
        (http_request("GET", {"Upgrade": "websocket"}), 400),
        (OPEN[:-5], 408),
    ],
    ids=["TLS", "a bad header", "an endless head", "a bad key", "half a handshake", "a stalled body"],
)
async def test_a_bad_request_is_answered_and_its_socket_closed(sent, expected, caplog):
    caplog.set_level(logging.DEBUG)
    async with connected(limits=Limits(stall_timeout=0.05)) as stream:
        await stream.send(sent)
        assert await status(stream) == expected
        await stream.send_eof()
        assert "s3cret" not in (await rest(stream)).decode() + caplog.text


@pytest.mark.parametrize("sent", [b"", b"GET /acp HT", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"])
async def test_a_socket_with_no_request_is_closed(sent, monkeypatch):
    for module in ("_http1", "_http2"):
        monkeypatch.setattr(f"acpgen.server._listener.{module}.KEEP_ALIVE", 0.1)
    async with connected() as stream:
        await stream.send(sent)
        assert b"HTTP/1.1" not in await rest(stream)


async def test_an_offer_of_h2c_is_taken_unless_the_request_has_a_body():
    state = h2.connection.H2Connection()
    settings = state.initiate_upgrade_connection().decode()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": settings}
    async with connected() as stream:
        await stream.send(http_request("POST", offer, encode(INITIALIZE)) + http_request("PUT", offer))
        assert [await status(stream), await status(stream)] == [200, 101]
        assert (await http2_event(stream, state, h2.events.ResponseReceived)).headers[0] == (b":status", b"405")


async def test_http2_takes_bodies_beyond_its_windows_whether_it_reads_or_refuses_them():
    large = INITIALIZE | {"params": {"protocolVersion": 1, "_meta": {"a": "x" * 2_500_000}}}
    async with listen(Endpoint(Plain)) as listener, http_client(http1=False, http2=True) as http:
        client = Bare(http, listener.url)
        for _ in range(2):
            assert (await client.post(large)).status_code == 200
            assert (await client.post(large, origin="https://foreign.example")).status_code == 403
        assert (await client.post(INITIALIZE, host="foreign.example")).status_code == 403


async def test_http2_gives_back_the_window_of_a_body_that_it_held_and_then_refused():
    async def refuse_once_it_has_come(request):
        await anyio.wait_all_tasks_blocked()

    endpoint = Endpoint(Plain, authenticate=refuse_once_it_has_come)
    async with listen(endpoint) as listener, http_client(http1=False, http2=True) as http:
        with anyio.fail_after(30):
            for _ in range(7):
                assert (await http.post(listener.url, content=bytes(1_000_000))).status_code == 401


async def test_http2_answers_a_stalled_body():
    state = h2.connection.H2Connection()
    state.initiate_connection()
    state.send_headers(1, list((POST | JSON).items()))
    async with connected(limits=Limits(stall_timeout=0.05)) as stream:
        assert (await http2_event(stream, state, h2.events.ResponseReceived)).headers[0] == (b":status", b"408")


async def test_http2_stops_reading_while_reset_streams_are_still_being_handled():
    started, release = [], anyio.Event()

    async def slow(request):
        started.append(request)
        await release.wait()

    state = h2.connection.H2Connection()
    state.initiate_connection()
    async with connected(authenticate=slow, limits=Limits(max_streams=1)) as stream:
        for batch in range(5):
            ids = range(1 + 80 * batch, 80 * (batch + 1), 2)
            for id in ids:
                state.send_headers(id, list(POST.items()))
            await stream.send(state.data_to_send())
            await anyio.wait_all_tasks_blocked()
            for id in ids:
                state.reset_stream(id)
        release.set()
        assert 40 <= len(started) <= 80


@pytest.mark.parametrize("version", ["1.1", "2"])
async def test_an_event_stream_is_free_again_once_its_client_has_gone(version):
    limits = Limits(keepalive_interval=600, abandon_timeout=0.3)
    endpoint = Endpoint(Plain, limits=limits)
    async with listen(endpoint) as listener:
        async with (
            http_client(http1=version == "1.1", http2=version == "2") as http,
            (await Bare(http, listener.url).open()).events() as events,
        ):
            await anext(events.lines)
        await until(lambda: endpoint.connection_count == 0)


async def test_text_that_is_not_utf8_closes_a_websocket_with_1007():
    async with connected() as stream:
        await stream.send(http_request("GET", UPGRADE) + ws_frame(b'{"a":"\xff"}'))
        assert await status(stream) == 101
        closing = await rest(stream)
    assert (closing[0], int.from_bytes(closing[2:4])) == (0x88, 1007)


async def test_a_character_may_be_split_between_fragments():
    message = json.dumps(INITIALIZE | {"id": "é"}, ensure_ascii=False).encode()
    middle = message.index(b"\xa9")
    async with connected() as stream:
        await stream.send(http_request("GET", UPGRADE))
        await stream.send(ws_frame(message[:middle], 0x01) + ws_frame(b"", 0x89) + ws_frame(message[middle:], 0x80))
        assert '"id":"é"' in (await stream.receive_until(b"}\n", 4096)).decode(errors="ignore")


async def test_a_quiet_websocket_gets_pings():
    async with connected(limits=Limits(keepalive_interval=0.02)) as stream:
        await stream.send(http_request("GET", UPGRADE))
        assert await status(stream) == 101
        assert await stream.receive_exactly(4) == b"\x89\x00" * 2


async def test_a_refusals_header_cannot_break_out_of_its_line():
    def refuse(request):
        raise Refused(401, "no", {"x-why": "a\r\nset-cookie: injected"})

    for sent in (OPEN, http_request("GET", UPGRADE)):
        async with connected(authenticate=refuse) as stream:
            await stream.send(sent)
            assert b"injected" not in await rest(stream)


async def test_an_authenticator_sees_an_asgi_scope():
    seen = []
    async with bare(authenticate=lambda request: seen.append(request.native)) as client:
        await client.http.get(client.url + "?key=1")
        with pytest.raises(InvalidStatus):
            await websocket(ws(client.url) + "?key=2").__aenter__()
    assert [(each["type"], each["scheme"], each["path"], each["query_string"], each["client"][0]) for each in seen] == [
        ("http", "http", "/acp", b"key=1", "127.0.0.1"),
        ("websocket", "ws", "/acp", b"key=2", "127.0.0.1"),
    ]


@pytest.mark.parametrize("token", ["s3cret", "s3cret-but-wrong"])
async def test_no_log_level_shows_a_credential(token, caplog):
    caplog.set_level(1)
    headers = {"authorization": f"Bearer {token}", "cookie": "session=s3cret", "x-api-key": "s3cret"}
    quiet = logging.Logger("the client's own", logging.CRITICAL)
    async with listen(Endpoint(Plain, authenticate=bearer("s3cret")), ssl=server_tls()) as listener:
        with library_logs_hidden():  # This hides only what this task, the client, logs.
            for http2 in (False, True):
                async with http_client(http2=http2, headers=headers) as http:
                    answer = await http.post(listener.url + "?key=s3cret", json=INITIALIZE)
                assert answer.status_code == (200 if token == "s3cret" else 401)
                assert answer.headers.get("acp-connection-id", "no id") not in caplog.text
        with suppress(InvalidStatus):
            url = listener.ws_url + "?key=s3cret"
            async with websocket(url, additional_headers=headers, ssl=client_tls(), logger=quiet) as socket:
                await socket.send(json.dumps(INITIALIZE))
                await socket.recv()
    assert "s3cret" not in caplog.text


async def test_idle_sockets_do_not_delay_the_shutdown():
    async with http_client() as one, http_client(http1=False, http2=True) as two:
        async with listen(Endpoint(Plain, limits=Limits(shutdown_timeout=100))) as listener:
            for http in (one, two):
                await http.put(listener.url)
            began = time.monotonic()
        assert time.monotonic() - began < 9
