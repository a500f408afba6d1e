"""A node behind nginx."""

import json
import logging
import signal
import ssl
from contextlib import ExitStack

import anyio
import httpx2
import pytest
import trustme
from httpx2 import ReadTimeout

from acpgen import v2
from acpgen.agent import Agent
from acpgen.client import allow_all, connect
from acpgen.rpc import RemoteError
from acpgen.server import bearer, listen
from acpgen.transports import remote
from tests.cluster.programs import AUTHORIZED, PATIENCE, TOKEN, nginx
from tests.remote.support import until
from tests.support import request

pytestmark = [pytest.mark.cluster, pytest.mark.anyio]

GZIP = "gzip on; gzip_proxied any; gzip_types *; gzip_min_length 1;"


@pytest.fixture
def front(cluster, tmp_path):
    with nginx(tmp_path, cluster.nodes["a"], GZIP) as program:
        yield program


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_updates_arrive_while_the_turn_is_running(front, scheme, protocol):
    """The agent writes nothing more until it is answered, so a proxy that waited to fill a buffer would stall it."""
    heard = anyio.Event()

    async def allow_once_heard(permission):
        await heard.wait()
        return allow_all(permission)

    async with front.connect(scheme, protocol, permissions=allow_once_heard) as agent:
        session, said = await agent.new_session(), []
        with anyio.fail_after(14):  # The first keep-alive comment could push an event through.
            async for update in session.stream("/deploy"):
                if isinstance(update, v2.AgentMessageChunk):
                    said.append(update.content.text)
                    heard.set()
    assert said == ["a is ready to deploy. ", "Deployed."]


def first_event(front, patience):
    """Read a stream as a browser does, which lets nginx compress it. That is when its buffers hold events back."""
    url = front.url()
    with httpx2.Client(headers=AUTHORIZED, trust_env=False, verify=False, timeout=PATIENCE) as http:
        opened = http.post(url, json=request("initialize", {"protocolVersion": 1}, 0))
        http.headers["acp-connection-id"] = opened.headers["acp-connection-id"]
        http.post(url, json=request("session/new", {"cwd": "/", "mcpServers": []}, "new"))
        accept = {"accept": "text/event-stream", "accept-encoding": "gzip"}
        with http.stream("GET", url, headers=accept, timeout=patience) as events:
            return json.loads(next(line for line in events.iter_lines() if line.startswith("data: "))[6:])


def test_it_is_the_endpoints_header_that_turns_buffering_off(cluster, front, tmp_path_factory):
    assert first_event(front, PATIENCE)["id"] == "new"
    ignoring = f"{GZIP} proxy_ignore_headers X-Accel-Buffering;"
    with nginx(tmp_path_factory.mktemp("deaf"), cluster.nodes["a"], ignoring) as deaf, pytest.raises(ReadTimeout):
        first_event(deaf, 1)


@pytest.mark.parametrize(("scheme", "anyio_backend"), [("http", "asyncio"), ("ws", "asyncio")])
async def test_a_prompt_of_several_megabytes_passes(front, scheme):
    text = "é" * 1_500_000
    async with front.connect(scheme, 2) as agent:
        assert (await (await agent.new_session()).prompt(text)).text == f"a answers prompt 1: {text}"


async def test_http2_outlives_the_sockets_that_nginx_retires(cluster, tmp_path):
    """After `keepalive_requests`, nginx says GOAWAY and ignores the requests that were already on their way."""
    authority, heard = trustme.CA(), []
    texts = [str(n) * (100_000 if n % 4 == 0 else 1) for n in range(8)]

    async def talk(agent):
        session = await agent.new_session()
        heard.append([(await session.prompt(text)).text for text in texts])

    with nginx(tmp_path, cluster.nodes["a"], "keepalive_requests 7;", authority) as front:
        async with (
            connect(remote(front.url("https"), token=TOKEN, ssl=trusting(authority)), protocol=1) as agent,
            anyio.create_task_group() as tasks,
        ):
            for _ in range(6):
                tasks.start_soon(talk, agent)
    assert heard == 6 * [[f"a answers prompt {n}: {text}" for n, text in enumerate(texts, 1)]]


def trusting(authority):
    authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return context


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_prompt_that_nginx_refuses_in_mid_upload_on_http2_fails_only_its_call(cluster, tmp_path):
    authority = trustme.CA()
    with nginx(tmp_path, cluster.nodes["a"], authority=authority) as front:
        async with connect(remote(front.url("https"), token=TOKEN, ssl=trusting(authority)), protocol=1) as agent:
            session = await agent.new_session()
            with pytest.raises(RemoteError, match="413"):
                await session.prompt("x" * (17 << 20))
            assert (await session.prompt("small")).text == "a answers prompt 1: small"


@pytest.mark.parametrize(
    ("scheme", "protocol", "anyio_backend"),
    [("http", 1, "asyncio"), ("http", 2, "trio"), ("https", 1, "trio"), ("https", 2, "asyncio")],
)
async def test_turns_go_on_through_reloads(tmp_path, scheme, protocol, caplog):
    caplog.set_level(logging.INFO, "acpgen")
    agent, said, answers = Agent("reloaded"), {}, {}

    @agent.prompt
    async def talk_until_reloaded(turn):
        assert turn.text not in said
        words = said[turn.text] = []
        while not reloaded.is_set():
            words.append(f"{turn.text}{len(words)} ")
            await turn.say(words[-1])
            await (anyio.sleep(0.002) if len(words) % 5 else turn.ask_permission("Go on"))

    async def ask(text):
        answers[text] = (await (await client.new_session()).prompt(text)).text.split()

    def resumes():
        return caplog.text.count("resuming an event stream")

    authority, reloaded = trustme.CA() if scheme == "https" else None, anyio.Event()
    async with listen(agent.asgi(authenticate=bearer(TOKEN))) as listener:
        with ExitStack() as stack:
            front = await anyio.to_thread.run_sync(stack.enter_context, nginx(tmp_path, listener, "", authority))
            transport = remote(front.url(scheme), token=TOKEN, ssl=authority and trusting(authority))
            async with (
                connect(transport, protocol=protocol, permissions=allow_all) as client,
                anyio.create_task_group() as tasks,
            ):
                for text in "abc":
                    tasks.start_soon(ask, text)
                for _ in range(4):
                    goals = {text: len(said.get(text, ())) + 20 for text in "abc"}
                    await until(lambda goals=goals: all(len(said.get(text, ())) > goals[text] for text in goals))
                    # A stream that is between two tries during a reload is not cut, so not all four need resume.
                    before = resumes()
                    front.process.send_signal(signal.SIGHUP)
                    await until(lambda before=before: resumes() > before)
                reloaded.set()
    assert answers == {text: "".join(said[text]).split() for text in "abc"}
