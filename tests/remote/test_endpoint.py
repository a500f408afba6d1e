"""The endpoint's statuses and routing, seen by a bare HTTP client."""

import json

import anyio
import pytest

from acpgen import v1, v2
from acpgen.rpc import Limits, UsageError, negotiate
from acpgen.server import Endpoint, Refused, listen
from acpgen.testing import TransportSuite
from acpgen.transports import remote
from tests.remote.support import INITIALIZE, Puppet, bare, until, websocket, ws
from tests.support import INFO, Plain, chunk, notification, prompt, request, response, update

pytestmark = pytest.mark.anyio
JSON = {"content-type": "application/json"}


@pytest.fixture
async def rig():
    endpoint = Puppet()
    async with bare(endpoint) as client:
        await client.open()
        yield client, endpoint.agent


async def test_each_bad_request_gets_its_status():
    async with bare() as client:
        http, url = client.http, client.url
        assert (await http.post(url, content=b"{}", headers={"content-type": "text/plain"})).status_code == 415
        assert (await http.put(url)).status_code == 405
        assert (await http.post(url + "x", json=INITIALIZE)).status_code == 404
        for client.id, status in [(None, 400), ("unknown", 404)]:
            assert (await client.post(prompt("x"), "s")).status_code == status
            assert await client.get() == status
            assert (await http.delete(url, headers=client.headers())).status_code == status
        client.id = None
        await client.open()
        assert (await client.post(INITIALIZE)).status_code == 400
        assert (await client.post(prompt("x"))).status_code == 400
        assert (await client.post(prompt("x"), "other")).status_code == 400
        assert (await client.post(request("_x/y", {"sessionId": "s"}), "other")).status_code == 400
        assert await client.get(accept="application/json") == 406
        accepted = await client.post(response(9, {}), **{"content-type": "Application/JSON; charset=utf-8"})
        assert (accepted.status_code, accepted.content) == (202, b"")
        async with client.events() as events:
            headers = events.response.headers
            assert (headers["cache-control"], headers["x-accel-buffering"]) == ("no-cache", "no")
            assert await client.get() == 409
            assert (await http.delete(url, headers=client.headers())).status_code == 202
            await events.rest()
        assert (await client.post(prompt("x"), "s")).status_code == 404


async def test_what_is_not_one_json_object_gets_400_and_an_error(rig):
    client, _ = rig
    deep = b"[" * 100_000
    not_text = [b'{"method":"_x/y","params":{"a":"%b\xff"}}' % ("é".encode() * count) for count in (0, 100_000)]
    broken = [b"{secret", b"", deep, *not_text]
    for body, code in [*((each, -32700) for each in broken), (b"[]", -32600), (b'"secret"', -32600)]:
        answer = await client.http.post(client.url, content=body, headers=client.headers(**JSON))
        assert (answer.status_code, answer.json()["error"]["code"], answer.json()["id"]) == (400, code, None)
        assert "secret" not in answer.text


async def test_a_large_body_of_long_characters_is_taken_whole():
    params = {"a": "é日🙂" * 100_000}
    body = json.dumps(request("_suite/echo", params), ensure_ascii=False).encode()
    async with bare() as client, (await client.open()).events() as events:
        assert (await client.http.post(client.url, content=body, headers=client.headers(**JSON))).status_code == 202
        assert (await events.next())["result"] == params


async def test_a_lone_surrogate_and_a_byte_order_mark_are_taken():
    async with bare() as client, (await client.open()).events() as events:
        body = '\ufeff{"jsonrpc":"2.0",\r\n"id":1,"method":"_suite/echo","params":{"a":"\\ud83d"}}\r\n'.encode()
        assert (await client.http.post(client.url, content=body, headers=client.headers(**JSON))).status_code == 202
        assert (await events.next())["result"] == {"a": "\ufffd"}


async def test_an_id_from_another_worker_is_named_as_such():
    async with bare() as one, bare() as other:
        other.id = (await one.open()).id
        answer = await other.post(prompt("x"), "s")
        assert (answer.status_code, "another worker or node" in answer.text) == (404, True)
        one.id += "x"
        assert "worker" not in (await one.post(prompt("x"), "s")).text


async def test_output_waits_for_its_streams_reader(rig):
    client, agent = rig
    await client.post(request("session/new", id=1))
    await client.post(request("_x/y", {"sessionId": "s"}, id="1"), "s")
    await agent.send(chunk("early"), response(1, {"sessionId": "s"}), response("1", {}), notification("_x/all", {}))
    async with client.events() as events, client.events("s") as session:
        assert [await session.next(), await session.next()] == [chunk("early"), response("1", {})]
        assert [(await events.next()).get("id"), (await events.next())["method"]] == [1, "_x/all"]


@pytest.mark.parametrize("method", ["session/load", "session/resume"])
@pytest.mark.parametrize("opened", [True, False])
async def test_history_and_its_result_share_a_stream(rig, method, opened):
    client, agent = rig
    async with client.events("s" if opened else None) as events:
        await client.post(request(method, {"sessionId": "s"}), "s")
        await agent.send(chunk("old"), response(1, {}), chunk("live"))
        assert [await events.next(), await events.next()] == [chunk("old"), response(1, {})]
        if opened:
            assert await events.next() == chunk("live")
        else:
            async with client.events("s") as session:
                assert await session.next() == chunk("live")


async def test_descendants_and_cancels_take_the_root_sessions_stream(rig):
    client, agent = rig
    grandchild = {"sessionUpdate": "subagent_update", "sessionId": "grandchild"}
    messages = [
        update({"sessionUpdate": "subagent_update", "sessionId": "child"}),
        notification("session/update", {"sessionId": "child", "update": grandchild}),
        request("session/request_permission", {"sessionId": "grandchild"}, id=7),
        notification("$/cancel_request", {"requestId": 7}),
    ]
    async with client.events("s") as session:
        await agent.send(*messages)
        assert [await session.next() for _ in messages] == messages


async def test_a_request_about_a_session_that_the_client_cannot_know_takes_the_connections_stream(rig):
    client, agent = rig
    await agent.send(request("fs/read_text_file", {"sessionId": "new"}))
    async with client.events() as events:
        assert (await events.next())["method"] == "fs/read_text_file"


async def test_what_follows_a_closed_session_takes_the_connections_stream_until_it_is_loaded(rig):
    client, agent = rig
    async with client.events() as events:
        await client.post(request("session/close", {"sessionId": "s"}), "s")
        await agent.send(chunk("late"), notification("_x/end", {}))
        assert await events.next() == chunk("late")
        assert await events.next() == notification("_x/end", {})
        await client.post(request("session/load", {"sessionId": "s"}, id=2), "s")
        await agent.send(response(2, {}), chunk("live"), notification("_x/end", {}))
        assert [await events.next(), await events.next()] == [response(2, {}), notification("_x/end", {})]


async def test_a_refusals_own_header_replaces_ours_however_it_is_spelt():
    def factory(request):
        raise Refused(402, "{}", {"Content-Type": "application/json"})

    async with bare(Endpoint(factory=factory)) as client:
        assert (await client.post(INITIALIZE)).headers["content-type"] == "application/json"


async def test_a_message_laid_out_over_lines_stays_one_event(rig):
    client, agent = rig
    await agent.send(b'{"method":\r\n\r\n"_x/y",\r"params":\n{}}', notification("_x/z", {}))
    async with client.events() as events:
        while not (line := await anext(events.lines)).startswith("data:"):
            pass
        lines = [line]
        while line := await anext(events.lines):
            lines.append(line)
    assert json.loads("\n".join(line.removeprefix("data:") for line in lines)) == {"method": "_x/y", "params": {}}


async def test_each_connection_gets_an_agent_of_its_own_from_the_request():
    seen = []

    async def factory(request):
        if "x-full" in request.headers:
            raise Refused(503, "no room")
        seen.append((request.caller, request.headers["x-team"]))
        return Plain()

    async with bare(Endpoint(factory=factory, authenticate=lambda request: "ann")) as client:
        ids = {(await client.post(INITIALIZE, **{"X-Team": team})).headers["acp-connection-id"] for team in "ab"}
        refused = await client.post(INITIALIZE, **{"x-full": "1"})
    assert (seen, len(ids)) == ([("ann", "a"), ("ann", "b")], 2)
    assert (refused.status_code, refused.text) == (503, "no room\n")


async def test_a_factory_that_crashes_gives_500_and_keeps_its_text_private(caplog):
    def factory(request):
        raise RuntimeError("secret")

    async with bare(Endpoint(factory=factory)) as client:
        answer = await client.post(INITIALIZE)
    assert answer.status_code == 500
    assert "secret" not in answer.text + caplog.text


async def test_a_failed_initialize_is_an_ordinary_answer():
    async with bare() as client:
        answer = await client.post(request("initialize", {"protocolVersion": "one"}))
        odd = await client.post(request("initialize", {"protocolVersion": 1}, id=1.5))
    assert (answer.status_code, answer.json()["error"]["code"]) == (200, -32602)
    assert (odd.status_code, odd.json()["error"]["code"]) == (200, -32600)


async def test_a_websocket_has_an_id_ignores_binary_and_survives_bad_text():
    async with bare() as client, websocket(ws(client.url)) as socket:
        client.id = socket.response.headers["acp-connection-id"]
        assert await client.get() == 404
        for frame in (b"{}", "{", "[]", json.dumps(INITIALIZE)):
            await socket.send(frame)
        answers = [json.loads(await socket.recv()) for _ in range(3)]
    assert [answer.get("error", {}).get("code") for answer in answers] == [-32700, -32600, None]


async def test_connections_and_streams_are_capped():
    endpoint = Endpoint(*TransportSuite.agents, limits=Limits(max_connections=1, max_streams=1))
    async with bare(endpoint) as client:
        await client.open()
        held, client.id = client.id, None
        assert (await client.post(INITIALIZE)).status_code == 503
        client.id = held
        async with client.events("a"):
            assert await client.get("b") == 429
        await client.http.delete(client.url, headers=client.headers())
        await until(lambda: endpoint.connection_count == 0)
        client.id = None
        await client.open()


async def test_an_abandoned_connection_expires_but_one_with_a_reader_is_kept_alive():
    endpoint = Endpoint(Plain, limits=Limits(abandon_timeout=0.8, keepalive_interval=0.02))
    async with bare(endpoint) as client:
        async with (await client.open()).events() as events:
            with anyio.fail_after(30):
                for _ in range(50):  # These take longer than the connection would be kept without a reader.
                    while await anext(events.lines) != ": keep-alive":
                        pass
            assert endpoint.connection_count == 1
        await until(lambda: endpoint.connection_count == 0)
        assert await client.get() == 404


def test_an_endpoint_needs_exactly_one_source_of_agents():
    for agents, options in [((), {}), ((Plain,), {"factory": print}), ((object(),), {}), ((Plain(),), {})]:
        with pytest.raises(UsageError):
            Endpoint(*agents, **options)


@pytest.mark.parametrize("url", ["url", "ws_url"])
async def test_at_the_cap_a_client_can_still_fall_back_to_v1(url):
    class SlowToClose(Plain):
        async def on_close(self):
            await anyio.sleep(0.2)

    async with listen(Endpoint(SlowToClose, limits=Limits(max_connections=1))) as listener:
        offers = v2.offer(info=v2.Implementation(**INFO)), v1.offer()
        async with negotiate(remote(getattr(listener, url)), *offers) as agent:
            assert agent.handshake.protocol_version == 1
