"""Each queue is bounded by its size in bytes as well as by its length."""

import anyio
import pytest

from acpgen import v1
from acpgen.rpc import LimitError, Limits
from tests.support import Plain, chunk, prompt, raw_agent, raw_client

pytestmark = pytest.mark.anyio

LARGE = "x" * 1000


async def test_large_requests_wait_for_running_ones():
    started = []

    class Agent(Plain):
        async def session_prompt(self, params):
            started.append(params)
            await anyio.sleep_forever()

    async with raw_client(Agent, limits=Limits(max_request_bytes=2000)) as peer:
        await peer.send(*(prompt(LARGE, id) for id in range(9)))
        await anyio.wait_all_tasks_blocked()
        assert len(started) == 2


async def test_large_notifications_pause_the_reading():
    sent = []

    class Client(v1.Client):
        async def session_update(self, params):
            await anyio.sleep_forever()

    async def flood():
        for _ in range(9):
            sent.append(await peer.send(chunk(LARGE)))

    async with raw_agent(Client(), limits=Limits(max_incoming_bytes=3000)) as (_, peer):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(flood)
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
        assert len(sent) == 3


async def test_large_notifications_end_a_connection_that_cannot_pause():
    class Client(v1.Client):
        async def session_update(self, params):
            await self.agent.session_new(cwd="/", mcp_servers=[])

    async with raw_agent(Client(), limits=Limits(max_incoming_bytes=1000, max_backlog_bytes=3000)) as (agent, peer):
        await peer.ask(chunk(LARGE))
        await peer.send(chunk(LARGE), chunk(LARGE))
        cause = agent.connection.error.__cause__
    assert isinstance(cause, LimitError)
    assert "max_backlog_bytes" in str(cause)


@pytest.mark.parametrize("limit", [{"max_outgoing": 3}, {"max_outgoing_bytes": 3500}])
async def test_a_sender_waits_once_the_outgoing_queue_is_full(limit, monkeypatch):
    monkeypatch.setattr("acpgen.transports.memory.MemoryTransport.write_through", False)
    sent = []

    async def flood():
        for _ in range(50):
            sent.append(await agent.session_cancel(session_id=LARGE))

    async with raw_agent(v1.Client(), limits=Limits(**limit)) as (agent, peer):
        peer.full = True
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(flood)
            await anyio.wait_all_tasks_blocked()
            assert 3 <= len(sent) <= 6  # One batch is being written, and the next is full.
            peer.read_again()
    assert len(sent) == 50
