"""`uvicorn --workers 2`: the kernel gives each new socket to either worker."""

import inspect
import os
import signal
from contextlib import ExitStack

import httpx2
import pytest
import uvicorn

from acpgen.client import connect
from acpgen.transports import HttpStatusError, remote
from tests.cluster.programs import TOKEN, Node

pytestmark = [pytest.mark.cluster, pytest.mark.anyio]


@pytest.fixture(scope="module")
def node(database, tmp_path_factory):
    with ExitStack() as stack:
        node = Node(stack, tmp_path_factory.mktemp("workers"), "workers")
        # uvicorn replaces a worker that is paused for long. Older versions have no such option.
        known = "timeout_worker_healthcheck" in inspect.signature(uvicorn.Config).parameters
        patience = ["--timeout-worker-healthcheck", "100"] if known else []
        node.start(database, "--workers", "2", *patience, named=False)
        node.wait_until(lambda: node.log.read_text().count("Application startup complete") == 2)
        yield node


@pytest.fixture
def give_sockets_to(node):
    """Takes the kernel's choice away, by pausing the other worker."""

    def give(chosen):
        for pid in node.workers():
            if pid != chosen:
                os.kill(pid, signal.SIGSTOP)
                node.wait_until(lambda pid=pid: _is_paused(pid))
        os.kill(chosen, signal.SIGCONT)

    yield give
    for pid in node.workers():
        os.kill(pid, signal.SIGCONT)


def _is_paused(pid):
    with open(f"/proc/{pid}/status") as status:
        return "T (stopped)" in status.read()


@pytest.mark.parametrize("protocol", [1, 2])
async def test_http_that_reaches_the_wrong_worker_fails_and_names_the_cause(node, give_sockets_to, protocol):
    first, second = node.workers()

    async def switch(response):
        if response.request.method == "POST":
            await response.aread()
        give_sockets_to(second)

    give_sockets_to(first)
    options = {"limits": httpx2.Limits(max_keepalive_connections=0), "event_hooks": {"response": [switch]}}
    async with httpx2.AsyncClient(trust_env=False, verify=False, **options) as http:
        with pytest.raises(HttpStatusError, match=r"another worker or node.*sticky routing or WebSocket") as refusal:
            async with connect(remote(node.url(), token=TOKEN, http_client=http), protocol=protocol) as agent:
                await agent.new_session()
    assert refusal.value.status == 404


@pytest.mark.parametrize("protocol", [1, 2])
async def test_websocket_works_on_any_worker_and_sessions_move_between_them(node, give_sockets_to, protocol):
    first, second = node.workers()
    give_sockets_to(first)
    async with node.connect("ws", protocol) as agent:
        session = await agent.new_session()
        assert (await session.prompt("one")).text == f"process {first} answers prompt 1: one"
    give_sockets_to(second)
    async with node.connect("ws", protocol) as agent:
        session = await agent.resume_session(session.id)
        assert (await session.prompt("two")).text == f"process {second} answers prompt 2: two"
        assert [message.role for message in session.view.messages] == ["user", "agent"] * 2
