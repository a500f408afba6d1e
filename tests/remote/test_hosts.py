"""The endpoint mounted in each framework, on each server, in a process of its own."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
import uvicorn
from websockets.exceptions import ConnectionClosed, InvalidStatus

from acpgen.server import Endpoint
from acpgen.testing import TransportSuite
from acpgen.transports import remote
from tests.platforms import WINE
from tests.remote.support import INITIALIZE, Bare, http_client, websocket, ws
from tests.support import NEW_SESSION, Plain, request

pytestmark = pytest.mark.anyio

HOSTS = [
    *((app, server) for app in ("starlette", "fastapi", "django", "litestar") for server in ("uvicorn", "hypercorn")),
    ("starlette", "hypercorn_trio"),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="class", params=HOSTS, ids="-".join)
def host(request):
    if WINE and "trio" in request.param[1]:
        pytest.skip("not under Wine: trio does not start")
    with hosting(*request.param) as process:
        yield process


@contextmanager
def hosting(framework, server):
    command = [sys.executable, Path(__file__).with_name("host.py"), framework, server]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = f"http://127.0.0.1:{int(process.stdout.readline())}/acp"
            yield process
        finally:
            process.kill()


class TestMounted(TransportSuite):
    @pytest.fixture(params=["http", "ws"])
    def transport(self, request, host):
        return remote(host.url if request.param == "http" else ws(host.url))

    @pytest.mark.parametrize("headers", [{"x-banned": "1"}, {"origin": "https://foreign.example"}], ids=str)
    async def test_middleware_and_the_origin_check_guard_both_transports(self, host, headers):
        async with http_client() as http:
            assert (await Bare(http, host.url).post(INITIALIZE, **headers)).status_code == 403
        with pytest.raises(InvalidStatus) as refusal:
            await websocket(ws(host.url), additional_headers=headers)
        assert refusal.value.response.status_code == 403

    @pytest.mark.parametrize("declared", [True, False])
    async def test_the_client_receives_its_413(self, host, declared):
        async def pieces():
            for _ in range(20):
                yield bytes(1 << 20)

        async with http_client() as http:
            body = bytes(20 << 20) if declared else pieces()
            answer = await http.post(host.url, content=body, headers={"content-type": "application/json"})
        assert (answer.status_code, "max_body_bytes" in answer.text) == (413, True)

    @pytest.mark.posix("sends SIGTERM")
    async def test_gzip_holds_nothing_back_and_shutdown_is_prompt_and_announced(self, host):
        """This stops the host, so it comes last."""
        async with http_client(headers={"accept-encoding": "gzip"}) as http, websocket(ws(host.url)) as peer:
            client = await Bare(http, host.url).open()
            await peer.send(json.dumps(INITIALIZE))
            await peer.recv()
            async with client.events() as events:
                await client.post(request("session/new", NEW_SESSION))
                assert (await events.next())["result"] == {"sessionId": "project1"}
                began = time.monotonic()
                host.terminate()
                assert await events.rest() == [": shutting down"]
            with pytest.raises(ConnectionClosed) as closed:
                await peer.recv()
            assert closed.value.rcvd.code == 1001
        host.wait(60)
        assert time.monotonic() - began < 5


@pytest.mark.parametrize("signals", [1, 2])
@pytest.mark.posix("sends SIGTERM")
async def test_running_work_may_finish_before_uvicorn_stops_unless_the_signal_comes_twice(signals):
    with hosting("starlette", "uvicorn") as host:
        async with http_client() as http, websocket(ws(host.url)) as peer:
            await peer.send(json.dumps(INITIALIZE))
            await peer.recv()
            await peer.send(json.dumps(request("_test/sleep", {"seconds": 1 if signals == 1 else 600})))
            await peer.recv()
            host.terminate()
            while (await Bare(http, host.url).post(INITIALIZE)).status_code != 503:
                pass
            if signals == 1:
                assert json.loads(await peer.recv())["result"] == {}
            else:
                host.terminate()
            with pytest.raises(ConnectionClosed) as closed:
                await peer.recv()
        assert closed.value.rcvd.code == (1001 if signals == 1 else 1012)
        host.wait(20)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's sockets")
async def test_a_server_that_is_stopped_from_code_does_not_wait_for_event_streams():
    server = uvicorn.Server(uvicorn.Config(Endpoint(Plain), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening, anyio.fail_after(30):
        async with anyio.create_task_group() as tasks, http_client() as http:
            tasks.start_soon(server.serve, [listening])
            client = await Bare(http, f"http://127.0.0.1:{listening.getsockname()[1]}/acp").open()
            async with client.events() as events:
                server.should_exit = True
                assert (await events.rest())[-1] == ": shutting down"


@pytest.mark.posix("sends SIGTERM")
async def test_a_stalled_reader_holds_up_uvicorn_only_for_its_graceful_timeout():
    with hosting("starlette", "impatient_uvicorn") as host:
        async with http_client() as http, (client := await Bare(http, host.url).open()).events("s") as unread:
            await client.post(request("_suite/echo", {"sessionId": "s", "text": "x" * (15 << 20)}), "s")
            pieces = unread.response.aiter_raw()
            while len(await anext(pieces)) < 1000:
                pass
            host.terminate()
            host.wait(20)
