"""How the clients reach a server: HTTP versions, a caller's own client, proxies, and what the libraries log."""

import gc
import logging
from base64 import b64encode
from contextlib import asynccontextmanager, suppress

import anyio
import httpx2
import pytest
from anyio.streams.buffered import BufferedByteStream

from acpgen import v1
from acpgen.rpc import ConnectionClosed, Limits, UsageError
from acpgen.server import Endpoint, Refused, listen
from acpgen.transports import remote
from acpgen.transports._remote.target import Target
from tests.remote.cutter import GONE, cutter, tcp_server
from tests.remote.support import client_tls, http_client, server_tls, until
from tests.support import Plain, say

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class Talker(Plain):
    async def session_prompt(self, params):
        await self.client.session_update(session_id=params.session_id, update=say("hello"))
        return v1.PromptResponse(stop_reason="end_turn")


class Watched(Endpoint):
    def __init__(self, refused_version=None, **options):
        super().__init__(Talker, **options)
        self.requests, self._refused_version = [], refused_version

    async def respond(self, request, body):
        if request.native["http_version"] == self._refused_version:
            return Refused(505, "not this version").response()
        self.requests.append(request)
        answer = await super().respond(request, body)
        answer.headers["set-cookie"] = "login=cookie-secret; Path=/"
        return answer

    @property
    def versions(self):
        return {request.native["http_version"] for request in self.requests}


async def take_turns(transport, sessions="a", turns=1, **options):
    async with v1.connect(transport, **options) as agent:
        await agent.initialize(protocol_version=1)
        for _ in range(turns):
            for session in sessions:
                assert (await agent.session_prompt(session_id=session, prompt=[])).stop_reason == "end_turn"


@pytest.mark.parametrize(
    ("secure", "http2", "refused", "expected"),
    [
        (False, None, None, "1.1"),
        (False, None, "1.1", "2"),
        (False, True, None, "2"),
        (False, True, "2", "1.1"),
        (True, None, None, "2"),
        (True, False, None, "1.1"),
    ],
)
async def test_the_version_follows_the_option_and_the_server(secure, http2, refused, expected):
    endpoint = Watched(refused)
    async with listen(endpoint, ssl=server_tls() if secure else None) as listener:
        await take_turns(remote(listener.url, http2=http2, ssl=client_tls() if secure else None))
    assert endpoint.versions == {expected}


@on_asyncio
@pytest.mark.parametrize(("refused", "expected"), [(None, "1.1"), ("1.1", "2")])
async def test_a_large_message_goes_on_http1_if_the_server_takes_that(refused, expected):
    endpoint = Watched(refused)
    async with (
        listen(endpoint, ssl=server_tls()) as listener,
        v1.connect(remote(listener.url, ssl=client_tls())) as agent,
    ):
        await agent.initialize(protocol_version=1)
        await agent.session_prompt(session_id="a", prompt=[v1.TextContent(text="x" * 100_000)])
        posts = [request for request in endpoint.requests if request.method == "POST"]
        assert [request.native["http_version"] for request in posts] == ["2", expected]


async def join(near, port, first=b""):
    async def pump(source, sink):
        with suppress(*GONE):
            async for data in source:
                await sink.send(data)
        tasks.cancel_scope.cancel()

    async with await anyio.connect_tcp("127.0.0.1", port) as far, anyio.create_task_group() as tasks:
        await far.send(first)
        tasks.start_soon(pump, near, far)
        tasks.start_soon(pump, far, near)


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n"])
@pytest.mark.parametrize("http2", [None, True])
async def test_a_server_that_cannot_read_one_version_gets_the_other(http2, answer):
    if http2 is None:
        answer = answer and bytes.fromhex("000000 04 00 00000000  000008 07 00 00000000 00000000 00000001")  # GOAWAY

    async def one_version_only(near):
        first = await near.receive()
        if first.startswith(b"PRI") == bool(http2):
            await near.send(answer)
        else:
            await join(near, listener.port, first)

    endpoint = Watched()
    async with listen(endpoint) as listener, tcp_server(one_version_only) as port:
        await take_turns(remote(f"http://127.0.0.1:{port}/acp", http2=http2))
    assert endpoint.versions == {"1.1" if http2 else "2"}


@pytest.mark.parametrize("secure", [False, True])
async def test_a_callers_used_http2_client_is_never_held_up_by_a_quiet_stream(secure):
    """With no keep-alive comments, a request that queued behind a stream's reader would wait for ever."""
    endpoint, hooked = Watched(limits=Limits(keepalive_interval=600)), []

    async def note(request):
        hooked.append(request.method)

    async with (
        listen(endpoint, ssl=server_tls() if secure else None) as listener,
        http_client(http1=secure, http2=True, auth=("ann", "pw"), event_hooks={"request": [note]}) as own,
    ):
        assert (await own.put(listener.url)).http_version == "HTTP/2"
        with anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                for _ in range(2):
                    tasks.start_soon(take_turns, remote(listener.url, http_client=own), "abc", 7)
        assert (await own.put(listener.url)).status_code == 405
        await until(lambda: endpoint.connection_count == 0)
    assert endpoint.versions == {"2"}
    assert len(hooked) == len(endpoint.requests)
    assert {request.headers["authorization"] for request in endpoint.requests} == {"Basic YW5uOnB3"}


async def all_closed(relay):
    """Older versions of anyio leave a socket to the garbage collector if they are cancelled just as it connects."""
    with anyio.move_on_after(0.5):
        await until(lambda: not relay.open_sockets)
    if relay.open_sockets:
        gc.collect()
    await until(lambda: not relay.open_sockets)


@on_asyncio
async def test_a_callers_client_resumes_and_leaves_no_socket_open():
    endpoint = Watched()
    async with (
        listen(endpoint) as listener,
        cutter(listener.port) as relay,
        http_client(http1=False, http2=True) as own,
    ):
        async with v1.connect(remote(relay.url(), http_client=own)) as agent:
            await agent.initialize(protocol_version=1)
            for _ in range(2):
                await agent.session_prompt(session_id="a", prompt=[])
                relay.cut_all()
            await agent.session_prompt(session_id="a", prompt=[])
        await all_closed(relay)


@on_asyncio
async def test_a_socket_is_reused_but_retired_before_a_server_would_drop_it(monkeypatch):
    monkeypatch.setattr("acpgen.transports._remote.channels._MOST_REQUESTS", 10)
    endpoint = Watched()
    async with listen(endpoint) as listener:
        await take_turns(remote(listener.url, http2=True), turns=25)
    ports = [request.native["client"][1] for request in endpoint.requests]
    assert max(map(ports.count, ports)) == 10


@on_asyncio
async def test_one_tls_context_serves_https_and_wss():
    context = client_tls()
    async with listen(Endpoint(Talker), ssl=server_tls()) as listener:
        for url in (listener.url, listener.ws_url, listener.url):
            await take_turns(remote(url, ssl=context))


@asynccontextmanager
async def proxy_to(port, monkeypatch, variable, status=200):
    """An HTTP proxy, named in the environment, that gives the heads of the requests that open its sockets."""
    heads = []

    async def serve(near):
        near = BufferedByteStream(near)
        heads.append(head := await near.receive_until(b"\r\n\r\n", 8192))
        if head.startswith(b"CONNECT"):
            await near.send(b"HTTP/1.1 %d Said\r\n\r\n" % status)
            await join(near, port)
        else:
            # Later requests on this socket would need the same change, so the server is asked to close it.
            await join(
                near, port, head.replace(b"http://127.0.0.1:%d" % port, b"", 1) + b"\r\nconnection: close\r\n\r\n"
            )

    async with tcp_server(serve) as proxy_port:
        for scheme in ("http", "https", "ws", "wss", "socks", "all", "no"):
            for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper()):
                monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, f"http://bob:proxy-secret@127.0.0.1:{proxy_port}")
        yield heads


@pytest.fixture
def far_away(monkeypatch):
    monkeypatch.setattr(Target, "is_local", False)


@pytest.mark.parametrize(
    ("scheme", "variable"),
    [("http", "http_proxy"), ("https", "HTTPS_PROXY"), ("ws", "all_proxy"), ("wss", "https_proxy")],
)
async def test_the_environments_proxy_is_used_and_no_credential_is_logged(
    scheme, variable, monkeypatch, caplog, far_away
):
    secure = scheme in ("https", "wss")
    caplog.set_level(logging.DEBUG)
    async with (
        listen(Watched(), ssl=server_tls() if secure else None) as listener,
        proxy_to(listener.port, monkeypatch, variable) as heads,
    ):
        url = f"{scheme}://ann:url-secret@127.0.0.1:{listener.port}/acp?key=query-secret"
        await take_turns(remote(url, headers={"x-key": "header-secret"}, ssl=client_tls() if secure else None))
    assert heads
    assert all(b64encode(b"bob:proxy-secret") in head for head in heads)
    assert all(head.startswith(b"CONNECT") == (scheme != "http") for head in heads)
    assert "session/prompt" in caplog.text
    for secret in ("-secret", b64encode(b"ann:url-secret").decode(), b64encode(b"bob:proxy-secret").decode()):
        assert secret not in caplog.text


@on_asyncio
async def test_a_callers_client_logs_its_own_requests_and_none_of_ours(caplog):
    caplog.set_level(logging.DEBUG)
    async with listen(Watched(), ssl=server_tls()) as listener, http_client(http2=True) as own:
        await take_turns(remote(f"{listener.url}?key=query-secret", token="token-secret", http_client=own))
        assert "-secret" not in caplog.text
        await own.put(f"{listener.url}?theirs")
        assert "?theirs" in caplog.text


@on_asyncio
@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_loopback_and_no_proxy_go_direct(scheme, monkeypatch):
    async with listen(Endpoint(Talker)) as listener, proxy_to(listener.port, monkeypatch, "all_proxy") as heads:
        url = f"{scheme}://127.0.0.1:{listener.port}/acp"
        await take_turns(remote(url))
        monkeypatch.setattr(Target, "is_local", False)
        monkeypatch.setenv("no_proxy", "example.test, 127.0.0.1")
        await take_turns(remote(url))
    assert heads == []


@on_asyncio
@pytest.mark.parametrize("scheme", ["https", "ws"])
async def test_a_proxy_that_refuses_or_is_misspelt_is_named_without_its_password(scheme, monkeypatch, far_away):
    async with listen(Endpoint(Talker)) as listener, proxy_to(listener.port, monkeypatch, "https_proxy", 407):
        url = f"{scheme}://127.0.0.1:{listener.port}/acp"
        with pytest.raises(ConnectionClosed, match=r"could not connect.*407"):
            await take_turns(remote(url))
        monkeypatch.setenv("https_proxy", "ftp://bob:proxy-secret@127.0.0.1")
        with pytest.raises(ConnectionClosed, match="https_proxy is not") as failure:
            await take_turns(remote(url))
    assert "secret" not in str(failure.value)


@on_asyncio
@pytest.mark.parametrize("scheme", ["http", "ws"])
@pytest.mark.parametrize(("status", "expected"), [(200, "max_message_bytes|200 OK"), (500, "500")])
async def test_an_endless_answer_is_not_read_to_its_end(scheme, status, expected):
    async def endless(near):
        await near.receive()
        await near.send(b"HTTP/1.1 %d OK\r\n\r\n" % status)
        while True:
            await near.send(bytes(10_000))

    async with tcp_server(endless) as port:
        with pytest.raises(ConnectionClosed, match=expected), anyio.fail_after(5):
            await take_turns(remote(f"{scheme}://127.0.0.1:{port}/acp"), limits=Limits(max_message_bytes=50_000))


@on_asyncio
@pytest.mark.parametrize("scheme", ["http", "ws", "wss"])
async def test_a_server_that_never_answers_is_given_up(scheme):
    async with tcp_server(lambda _: anyio.sleep_forever()) as port:
        limits = Limits(initialize_timeout=0.1, silence_timeout=0.1 if scheme == "http" else 600)
        with pytest.raises(ConnectionClosed), anyio.fail_after(10):
            await take_turns(remote(f"{scheme}://127.0.0.1:{port}/acp"), limits=limits)


def test_http2_is_not_an_option_of_a_websocket_or_of_a_callers_client():
    for url, options in [("ws://localhost/", {}), ("http://localhost/", {"http_client": httpx2.AsyncClient()})]:
        with pytest.raises(UsageError):
            remote(url, http2=True, **options)


class Foreign(Watched):
    """Looks like a server that is not acpgen's, so its client can neither resume a stream nor repeat a POST."""

    async def respond(self, request, body):
        answer = await super().respond(request, body)
        answer.headers.pop("acp-resumable", None)
        return answer


@pytest.mark.parametrize(("http2", "refused", "expected"), [(None, None, "1.1"), (None, "1.1", "2"), (True, None, "2")])
async def test_a_stream_that_may_not_be_resumed_goes_on_http1_where_a_proxys_reload_spares_it(http2, refused, expected):
    endpoint = Foreign(refused)
    async with listen(endpoint, ssl=server_tls()) as listener:
        await take_turns(remote(listener.url, http2=http2, ssl=client_tls()))
    assert {request.native["http_version"] for request in endpoint.requests if request.method == "GET"} == {expected}


@pytest.mark.parametrize("callers", [False, True])
async def test_an_idle_http2_socket_that_the_server_has_closed_is_not_used_again(callers):
    endpoint = Foreign()
    async with (
        listen(endpoint) as listener,
        cutter(listener.port) as relay,
        http_client(http1=False, http2=True) as own,
        v1.connect(remote(relay.url(), **{"http_client": own} if callers else {"http2": True})) as agent,
    ):
        await agent.initialize(protocol_version=1)
        for_posts = next(iter(relay.open_sockets))
        for_posts.cancel()
        await until(lambda: for_posts not in relay.open_sockets)
        await anyio.wait_all_tasks_blocked()
        assert (await agent.session_prompt(session_id="a", prompt=[])).stop_reason == "end_turn"


@on_asyncio
async def test_closing_while_a_callers_client_opens_a_socket_leaves_none_open():
    async with listen(Watched()) as listener, cutter(listener.port) as relay:
        for steps in range(0, 30, 2):
            async with http_client(http1=False, http2=True) as own:
                async with v1.connect(remote(relay.url(), http_client=own)) as agent:
                    await agent.initialize(protocol_version=1)
                    for _ in range(steps):
                        await anyio.lowlevel.checkpoint()
                await all_closed(relay)
