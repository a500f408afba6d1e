"""A connection is opened, used and closed by different tasks."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest

from acpgen import v1, v2
from acpgen.rpc import ConnectionClosed, Limits, RemoteError, negotiate
from acpgen.rpc.opening import DetachedContext
from acpgen.transports import memory_pair
from tests.support import INFO, Plain, served

pytestmark = pytest.mark.anyio

QUICK = Limits(flush_timeout=0.01)


async def in_another_task(function, *args):
    """The task's cancel scope is cancelled afterwards, as a web framework's may be at the end of a request."""
    results = []

    async def run():
        results.append(await function(*args))
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
    return results[0]


class Client(v1.Client):
    closed = False

    async def on_close(self):
        await anyio.sleep(0.01)
        self.closed = True


async def by_connect(transport, client, stack):
    agent = await v1.connect(transport, client)
    stack.push_async_callback(agent.aclose)
    await agent.initialize(protocol_version=1)
    return agent


async def by_negotiate(transport, client, stack):
    agent = await negotiate(transport, v2.offer(info=v2.Implementation(**INFO)), v1.offer(client))
    stack.push_async_callback(agent.aclose)
    return agent


async def by_async_with(transport, client, stack):
    return await stack.enter_async_context(negotiate(transport, v1.offer(client)))


@pytest.mark.parametrize("opener", [by_connect, by_negotiate, by_async_with])
async def test_three_tasks_open_use_and_close(opener):
    client, stack = Client(), AsyncExitStack()
    async with served(Plain) as transport:
        agent = await in_another_task(opener, transport, client, stack)
        assert (await in_another_task(lambda: agent.session_new(cwd="/", mcp_servers=[]))).session_id == "s"
        await in_another_task(stack.aclose)
        assert client.closed
        with pytest.raises(ConnectionClosed):
            await agent.session_new(cwd="/", mcp_servers=[])
        await agent.aclose()


async def test_a_cancelled_opening_closes_its_transport():
    client, (ours, _) = Client(), memory_pair()
    with anyio.move_on_after(0.01):
        await negotiate(ours, v1.offer(client), limits=QUICK)
    assert client.closed


async def test_a_handler_can_close_its_own_connection():
    class Agent(Plain):
        async def session_new(self, params):
            with anyio.CancelScope(shield=True):
                await self.client.aclose()
            steps.append("closed")
            return await super().session_new(params)

        async def on_close(self):
            await self.client.aclose()
            steps.append("on_close")

    steps = []
    async with served(Agent, limits=QUICK) as transport, negotiate(transport, v1.offer()) as agent:
        with pytest.raises(RemoteError, match="cancelled"):
            await agent.session_new(cwd="/", mcp_servers=[])
    assert steps == ["closed", "on_close"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_body_of_a_block_sees_plain_asyncio_cancellation():
    inside, sessions = asyncio.Event(), []

    async def use(transport):
        async with await asyncio.create_task(negotiate(transport, v1.offer())) as agent:
            try:
                inside.set()
                await asyncio.Future()
            finally:
                sessions.append(await agent.session_new(cwd="/", mcp_servers=[]))

    async with served(Plain) as transport:
        task = asyncio.create_task(use(transport))
        await inside.wait()
        task.cancel()
        await asyncio.wait([task])
    assert (task.cancelled(), len(sessions)) == (True, 1)


@asynccontextmanager
async def resource(steps, trouble=None):
    async with anyio.create_task_group():
        try:
            if trouble == "hangs":
                await anyio.sleep_forever()
            if trouble == "entering":
                raise OSError(trouble)
            yield "value"
            if trouble == "leaving":
                raise OSError(trouble)
        finally:
            steps.append("left")


async def test_a_holder_keeps_a_task_group_open_across_tasks():
    holder, steps = DetachedContext(), []
    assert (await in_another_task(holder.enter, resource(steps)), steps) == ("value", [])
    await in_another_task(holder.aclose)
    assert steps == ["left"]


@pytest.mark.parametrize("trouble", ["entering", "leaving"])
async def test_a_holder_raises_what_its_context_manager_does(trouble):
    holder = DetachedContext()

    async def use():
        await holder.enter(resource([], trouble))
        await holder.aclose()

    with pytest.raises(OSError, match=trouble):
        await use()


async def test_a_cancelled_holder_stops_entering():
    steps = []
    with anyio.move_on_after(0.01):
        await DetachedContext().enter(resource(steps, "hangs"))
    assert steps == ["left"]
