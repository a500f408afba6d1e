"""What happens to a connection among ordinary servers, proxies and browsers."""

import socket
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module

import anyio
import hypercorn
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from acpgen import v1
from acpgen.agent import Agent
from acpgen.client import connect
from acpgen.rpc import ConnectionClosed, Limits
from acpgen.server import Endpoint, django_view, django_websockets, listen
from acpgen.transports import remote
from tests.remote.support import INITIALIZE, bare, until
from tests.support import Plain, raw_peer, response, say

pytestmark = pytest.mark.anyio

agent = Agent("deployed")


@agent.prompt
async def reply(turn):
    await turn.say(turn.text)
    if turn.text == "wait":
        await anyio.sleep_forever()


@asynccontextmanager
async def on_hypercorn(app, backend, **settings):
    serve = import_module(f"hypercorn.{backend}").serve
    listening, stop = socket.create_server(("127.0.0.1", 0)), anyio.Event()
    url = f"http://127.0.0.1:{listening.getsockname()[1]}/acp"
    config = hypercorn.Config.from_mapping(
        bind=[f"fd://{listening.detach()}"], errorlog=None, graceful_timeout=0.1, **settings
    )
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(serve, app, config, shutdown_trigger=stop.wait))
        yield url
        stop.set()


async def test_a_page_that_is_allowed_by_name_may_send_cookies():
    """The TypeScript SDK always asks to, and a browser then discards any answer that does not permit it."""
    expected = {"https://app.example": "true", "http://localhost:3000": "true", "https://any.example": None}
    async with bare(allowed_origins=["https://app.example", "*"]) as client:
        for origin, permitted in expected.items():
            for answer in (
                await client.http.options(client.url, headers={"origin": origin}),
                await client.post(INITIALIZE, origin=origin),
            ):
                assert answer.headers.get("access-control-allow-credentials") == permitted


async def test_a_prompt_that_meets_a_shutdown_is_a_lost_connection():
    async def stay_busy(session):
        with suppress(ConnectionClosed):
            await session.prompt("wait")

    endpoint = agent.asgi(limits=Limits(shutdown_timeout=1.5))
    async with listen(endpoint) as listener, connect(listener.url, protocol=1) as connected:
        busy, session = await connected.new_session(), await connected.new_session()
        await session.prompt("one")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stay_busy, busy)
            await until(lambda: len(busy.view.messages) == 2)
            tasks.start_soon(endpoint.shutdown)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(ConnectionClosed, match="shutting down"):
                await session.prompt("two")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_forwarded_log_line_is_not_taken_for_the_answer_to_initialize():
    async def chatty(transport, _):
        async with raw_peer(transport) as peer:
            opening = await peer.next()
            await peer.send({"level": "info"}, response(opening["id"], {"protocolVersion": 1}))

    async with bare(Endpoint(handler=chatty)) as client:
        assert (await client.post(INITIALIZE)).json()["result"] == {"protocolVersion": 1}


urlpatterns = []


def blocking_middleware(get_response):
    return lambda request: get_response(request)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_agent_in_django_can_call_blocking_code_after_its_first_request_is_over(anyio_backend):
    """`sync_to_async` is how it reaches the ORM."""
    from asgiref.sync import sync_to_async
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.urls import path

    in_django = Agent("in django")

    @in_django.prompt
    async def shout(turn):
        await turn.say(await sync_to_async(turn.text.upper)())

    middleware = [f"{__name__}.blocking_middleware"]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], MIDDLEWARE=middleware, LOGGING_CONFIG=None)
    urlpatterns.append(path("acp", django_view(Endpoint(in_django, allow_unauthenticated=True))))
    async with on_hypercorn(get_asgi_application(), anyio_backend) as url, connect(url) as connected:
        assert (await (await connected.new_session()).prompt("hi")).text == "HI"


async def test_a_redirect_says_what_to_check(anyio_backend):
    app = Starlette(routes=[Mount("/acp", agent.asgi())])
    async with on_hypercorn(app, anyio_backend) as url:
        with pytest.raises(ConnectionClosed, match=r"307 Temporary Redirect: redirects are not followed.*slash"):
            async with connect(url):
                pass


@pytest.mark.parametrize("scheme", ["http", "ws"])
@pytest.mark.parametrize(
    ("user", "token", "sent"),
    [("ann:p%40ss", None, "Basic YW5uOnBAc3M="), ("ann", None, "Basic YW5uOg=="), ("ann:x", "t", "Bearer t")],
)
async def test_the_callers_host_and_credentials_are_sent_once(scheme, user, token, sent):
    seen = set()

    def note(request):
        seen.add((request.headers["host"], request.headers["authorization"]))
        return "ann"

    async with listen(Endpoint(agent, authenticate=note)) as listener:
        url = f"{scheme}://{user}@127.0.0.1:{listener.port}/acp"
        async with connect(remote(url, token=token, headers={"Host": "localhost"})) as connected:
            await connected.new_session()
    assert seen == {("localhost", sent)}


async def test_django_takes_a_websocket_under_a_root_path():
    async def project(scope, receive, send):
        await send({"type": "http.response.start", "status": 403, "headers": []})
        await send({"type": "http.response.body", "body": scope["type"].encode()})

    ours, theirs = anyio.create_memory_object_stream(3)
    scope = {
        "type": "websocket",
        "headers": [],
        "root_path": "/app",
        "path": "/app/acp",
        "extensions": {"websocket.http.response": {}},
    }
    with ours, theirs:
        await ours.send({"type": "websocket.connect"})
        await django_websockets(project, "/acp")(scope, theirs.receive, ours.send)
        assert [theirs.receive_nowait().get("body") for _ in range(2)] == [None, b"http"]


async def test_a_websocket_is_not_silent_while_its_client_is_too_busy_to_read():
    limits = Limits(keepalive_interval=0.05, silence_timeout=0.7, max_incoming=1)

    class Talker(Plain):
        async def session_prompt(self, params):
            for _ in range(3):
                await self.client.session_update(session_id="s", update=say("x"))
            return v1.PromptResponse(stop_reason="end_turn")

    class Busy(v1.Client):
        async def session_update(self, params):
            await anyio.sleep(limits.silence_timeout)

    async with listen(Endpoint(Talker)) as listener, v1.connect(remote(listener.ws_url), Busy(), limits=limits) as peer:
        await peer.initialize(protocol_version=1)
        await peer.session_prompt(session_id="s", prompt=[])
        assert (await peer.session_new(cwd="/", mcp_servers=[])).session_id
