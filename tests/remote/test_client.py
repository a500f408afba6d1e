"""The HTTP and WebSocket clients."""

import json
import ssl
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpgen import v1, v2
from acpgen.rpc import ConnectionClosed, LimitError, Limits, RemoteError, UsageError, negotiate, serve
from acpgen.server import Endpoint, Refused, bearer, listen
from acpgen.testing import TransportSuite
from acpgen.transports import HttpStatusError, remote
from acpgen.transports._remote.events import EventParser
from tests.remote.cutter import cutter
from tests.remote.support import BINDINGS, INITIALIZE, Puppet, client_tls, http_client, server_tls, until, ws
from tests.support import INFO, Plain, notification, prompt, raw_peer, request, response, say, update

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("address", [str, ws], ids=["http", "ws"])


@asynccontextmanager
async def connected(transport, client=None, **options):
    async with v1.connect(transport, client, **options) as agent:
        await agent.initialize(protocol_version=1)
        yield agent


class Watched(Endpoint):
    """Notes each request's HTTP version, cookie and stream, and sets a cookie as a load balancer would."""

    def __init__(self, *agents, **options):
        super().__init__(*agents, **options)
        self.seen = []

    async def respond(self, request, body):
        self.seen.append((request.native["http_version"], request.headers.get("cookie")))
        answer = await super().respond(request, body)
        answer.headers["set-cookie"] = "node=a; Path=/"
        return answer

    async def run_socket(self, request, socket):
        self.seen.append(("ws", request.headers.get("cookie")))
        accept = socket.accept
        socket.accept = lambda headers: accept(headers | {"set-cookie": "node=a; Path=/"})
        await super().run_socket(request, socket)


@both
async def test_a_jar_outlives_its_connection_and_adds_to_the_callers_cookies(address):
    endpoint, jar = Watched(Plain), CookieJar()
    async with listen(endpoint) as listener:
        for _ in range(2):
            async with connected(remote(address(listener.url), cookies=jar, headers={"Cookie": "own=1"})) as agent:
                await agent.session_new(cwd="/", mcp_servers=[])
    first, *later = [cookie for _, cookie in endpoint.seen]
    assert (first, set(later)) == ("own=1", {"own=1; node=a"})


async def test_tls_brings_http2_and_an_unknown_authority_is_refused():
    endpoint = Watched(Plain)
    async with listen(endpoint, ssl=server_tls()) as listener:
        async with connected(remote(listener.url, ssl=client_tls())):
            pass
        for url in (listener.url, listener.ws_url):
            with pytest.raises(ConnectionClosed, match="certificate"):
                async with connected(remote(url)):
                    pass
    assert {version for version, _ in endpoint.seen} == {"2"}


async def test_the_callers_client_is_used_and_left_open():
    async with (
        listen(Endpoint(Plain, authenticate=bearer("t"))) as listener,
        http_client(headers={"authorization": "Bearer t"}) as own,
    ):
        async with connected(remote(listener.url, http_client=own)) as agent:
            await agent.session_new(cwd="/", mcp_servers=[])
        assert (await own.post(listener.url, json=INITIALIZE)).status_code == 200


@both
async def test_v2_falls_back_to_v1_on_a_new_connection(address):
    endpoint = Endpoint(Plain)
    async with listen(endpoint) as listener:
        offers = v2.offer(info=v2.Implementation(**INFO)), v1.offer()
        async with negotiate(remote(address(listener.url)), *offers) as agent:
            assert isinstance(await agent.session_new(cwd="/", mcp_servers=[]), v1.NewSessionResponse)
        await until(lambda: endpoint.connection_count == 0)


@both
async def test_a_refusal_and_a_closed_port_are_told_plainly(address):
    def factory(request):
        raise Refused(503, "no \x1b[31mroom")

    async with listen(Endpoint(factory=factory, authenticate=bearer("t"))) as listener:
        url = address(listener.url) + "?key=secret"
        for token, text in [("wrong", "401 Unauthorized"), ("t", "503 Service Unavailable: no [31mroom")]:
            with pytest.raises(HttpStatusError) as refusal:
                async with connected(remote(url, token=token)):
                    pass
            assert text in str(refusal.value)
            assert "secret" not in str(refusal.value)
    with pytest.raises(ConnectionClosed, match=f"could not connect to {address(listener.url)}: "):
        async with connected(remote(url)):
            pass


@pytest.mark.parametrize(("address", "fault"), [(ws, "cut"), (ws, "freeze"), (str, "freeze")])
async def test_a_dropped_link_fails_open_calls(address, fault):
    class Saboteur(v1.Client):
        async def session_update(self, params):
            relay.frozen = True
            if fault == "cut":
                relay.cut_all()

    limits = Limits(
        keepalive_interval=0.05, silence_timeout=0.7, resume_timeout=0.3, flush_timeout=0.1, shutdown_timeout=0.2
    )
    async with (
        listen(Endpoint(*TransportSuite.agents, limits=limits)) as listener,
        cutter(listener.port) as relay,
        connected(remote(address(relay.url())), Saboteur(), limits=limits) as agent,
    ):
        with pytest.raises(ConnectionClosed, match="lost the link"):
            await agent.session_prompt(session_id="s", prompt=[v1.TextContent(text="wait")])
        await agent.connection.wait_closed()


class Sessions(Plain):
    made = 0

    async def session_new(self, params):
        self.made += 1
        return v1.NewSessionResponse(session_id=str(self.made))

    async def session_prompt(self, params):
        await self.client.session_update(session_id=params.session_id, update=say("hello"))
        return v1.PromptResponse(stop_reason="end_turn")

    async def session_close(self, params):
        return v1.CloseSessionResponse()


@pytest.mark.parametrize("secure", [False, True], ids=["http1", "http2"])
async def test_streams_are_capped_and_a_closed_session_gives_its_place_back(secure):
    limits = Limits(max_client_streams=2)
    async with (
        listen(Endpoint(Sessions), ssl=server_tls() if secure else None) as listener,
        connected(remote(listener.url, ssl=client_tls() if secure else None), limits=limits) as agent,
    ):
        for session in "ab":
            await agent.session_prompt(session_id=session, prompt=[])
        with pytest.raises(RemoteError, match="max_client_streams"):
            await agent.session_prompt(session_id="c", prompt=[])
        for old, new in ["ac", "ca"]:
            await agent.session_close(session_id=old)
            await agent.session_prompt(session_id=new, prompt=[])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_more_sessions_than_servers_allow_on_one_http2_socket(anyio_backend):
    async with (
        listen(Endpoint(Sessions), ssl=server_tls()) as listener,
        connected(remote(listener.url, ssl=client_tls()), limits=Limits(max_client_streams=110)) as agent,
    ):
        sessions = [(await agent.session_new(cwd="/", mcp_servers=[])).session_id for _ in range(110)]
        for session in sessions[::12]:
            assert (await agent.session_prompt(session_id=session, prompt=[])).stop_reason == "end_turn"


async def test_a_message_too_large_for_the_server_fails_only_its_call():
    class Reader(v1.Client):
        async def fs_read_text_file(self, params):
            return v1.ReadTextFileResponse(content="x" * 2000)

    endpoint = Endpoint(*TransportSuite.agents, limits=Limits(max_body_bytes=1000))
    async with listen(endpoint) as listener, connected(remote(listener.url), Reader()) as agent:
        for text, expected in [("x" * 2000, "413"), ("read", "Internal error")]:
            with pytest.raises(RemoteError, match=expected):
                await agent.session_prompt(session_id="s", prompt=[v1.TextContent(text=text)])
        await agent.session_new(cwd="/", mcp_servers=[])


class Picky(Puppet):
    """As other servers do, knows no session's stream until told, and can lose one."""

    def __init__(self):
        super().__init__()
        self.known, self.streams, self.posts = {None, "s", "child"}, {}, []

    async def respond(self, request, body):
        session = request.headers.get("acp-session-id")
        if request.method == "GET" and session not in self.known:
            return Refused(404, "no such session").response()
        answer = await super().respond(request, body)
        if request.method == "GET":
            self.streams[session] = answer.events
        else:
            self.posts.append(session)
        return answer


@pytest.fixture
async def rig():
    endpoint = Picky()
    async with listen(endpoint) as listener:
        transport = remote(listener.url)
        transport.bindings = BINDINGS
        async with raw_peer(transport) as client:
            assert (await client.ask(prompt("early")))["error"]["code"] == -32600
            await client.ask(INITIALIZE)
            yield client, endpoint.agent, endpoint


async def test_a_stream_refused_with_404_is_opened_after_the_load(rig):
    client, agent, endpoint = rig
    await client.send(request("session/load", {"sessionId": "old"}))
    await agent.next()
    endpoint.known.add("old")
    live = notification("session/update", {"sessionId": "old"})
    await agent.send(response(1, {}), live)
    assert [await client.next(), await client.next()] == [response(1, {}), live]


async def test_the_session_header_goes_on_a_sessions_calls_and_replies_only(rig):
    client, agent, endpoint = rig
    await client.send(prompt("x"), notification("$/cancel_request", {"requestId": 1}))
    assert [(await agent.next())["method"] for _ in range(2)] == ["session/prompt", "$/cancel_request"]
    for params in ({"sessionId": "s"}, {}):
        await agent.send(request("_x/y", params))
        await client.send(response((await client.next())["id"], {}))
        await agent.next()
    await until(lambda: len(endpoint.posts) == 5)
    assert endpoint.posts == [None, "s", None, "s", None]
    assert (await client.ask(INITIALIZE))["error"]["code"] == -32600


async def test_an_announced_child_gets_a_stream(rig):
    client, agent, endpoint = rig
    await client.send(prompt("x"))
    await agent.next()
    await agent.send(update({"sessionUpdate": "subagent_update", "sessionId": "child"}))
    await until(lambda: "child" in endpoint.streams)


async def test_a_cancel_that_overtakes_its_request_is_repeated_after_it(rig):
    client, agent, _ = rig
    cancel = notification("$/cancel_request", {"requestId": 5})
    await agent.send(cancel, request("_x/y", id=5))
    assert [await client.next() for _ in range(3)] == [cancel, request("_x/y", id=5), cancel]


@both
async def test_a_client_that_does_not_keep_up_slows_the_agent(address):
    endpoint, big = Puppet(), json.dumps(notification("_x/y", {"text": "x" * 100_000})).encode()
    async with listen(endpoint) as listener, raw_peer(remote(address(listener.url))) as client:
        await client.ask(INITIALIZE)
        client.full, sent = True, []

        async def flood():
            while client.full:
                await endpoint.agent.send(big)
                sent.append(big)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(flood)
            before = None
            while before != len(sent) < 400:
                before = len(sent)
                await anyio.sleep(0.1)
            client.read_again()
        assert len(sent) < 400
        for _ in sent:
            assert (await client.next())["method"] == "_x/y"


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("localhost:8000", {}),
        ("ftp://localhost/acp", {}),
        ("http://localhost:port/acp", {}),
        ("http://localhost/", {"headers": {"a": "b\r\nc: d"}}),
        ("ws://localhost/", {"token": "a\nb"}),
        ("ws://localhost/", {"ssl": client_tls()}),
        ("ws://localhost/", {"http_client": object()}),
    ],
)
def test_a_bad_address_is_refused_before_anything_is_sent(url, options):
    with pytest.raises(UsageError):
        remote(url, **options)


def events_in(pieces, max_bytes):
    parser = EventParser(max_bytes)
    return [event for piece in pieces for event in parser.feed(piece)]


@given(
    events=st.lists(
        st.lists(st.text(min_size=1).map(str.encode).filter(lambda line: not set(line) & {10, 13}), min_size=1)
    ),
    end=st.sampled_from([b"\n", b"\r", b"\r\n"]),
    start=st.sampled_from([b"", b"\xef\xbb\xbf"]),
    size=st.integers(1, 40),
)
def test_events_are_the_same_however_they_are_ended_and_split(events, end, start, size):
    lines = [line for event in events for line in [*(b"data: " + each for each in event), b": note", b"id: 1", b""]]
    wire = start + b"".join(line + end for line in lines)
    parsed = events_in((wire[at : at + size] for at in range(0, len(wire), size)), 1 << 20)
    assert parsed == [b"\n".join(event) for event in events]


@pytest.mark.parametrize("piece", [b"data: " + b"x" * 30, b"data:xxxxxxxx\n", b"data: " + b"x" * 101 + b"\n\n"])
def test_an_endless_event_is_refused(piece):
    with pytest.raises(LimitError, match="max_message_bytes"):
        events_in([piece] * 20, 100)


@pytest.mark.parametrize("scheme", ["https", "wss"])
@pytest.mark.parametrize("server", ["untrusted", "plain"])
async def test_a_failed_tls_handshake_is_one_error_and_no_wait(scheme, server, caplog):
    async with listen(Endpoint(Plain), "127.0.0.1", ssl=server_tls() if server == "untrusted" else None) as listener:
        transport = remote(f"{scheme}://127.0.0.1:{listener.port}/acp")
        with pytest.raises(ConnectionClosed, match="could not connect"):
            async with v1.connect(transport, limits=Limits(initialize_timeout=600)) as agent:
                await agent.initialize(protocol_version=1)
    assert [each.getMessage() for each in caplog.records if each.levelname == "ERROR"] == []


@both
async def test_the_environment_can_name_a_certificate_authority(address, monkeypatch, tmp_path):
    (tmp_path / "ca.pem").write_text(ssl.DER_cert_to_PEM_cert(client_tls().get_ca_certs(binary_form=True)[0]))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with (
        listen(Endpoint(Plain), "127.0.0.1", ssl=server_tls()) as listener,
        connected(remote(address(listener.url))) as agent,
    ):
        assert agent.handshake.protocol_version == 1


async def test_an_agent_that_dials_in_over_http_is_told_to_use_websocket():
    async with listen(Endpoint(Plain), "127.0.0.1") as listener:
        with pytest.raises(UsageError, match="dials in with a ws://"):
            await serve(remote(listener.url), Plain)
