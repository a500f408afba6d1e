"""A node behind nginx."""

import json

import anyio
import httpx2
import pytest
from httpx2 import ReadTimeout

from acpgen import v2
from acpgen.client import allow_all
from tests.cluster.programs import AUTHORIZED, PATIENCE, nginx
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
