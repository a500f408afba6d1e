"""A turn that starts asyncio tasks of its own."""

import asyncio
import sys

import pytest

from acpgen.client import connect
from acpgen.rpc import RemoteError
from tests.agent.wire import agent_of, talking

pytestmark = pytest.mark.anyio

AGENT = """
import asyncio, sys, anyio
from acpgen.agent import Agent

agent = Agent("exits")

async def leave():
    sys.exit(2)

@agent.prompt
async def reply(turn):
    match turn.text:
        case "wait_for":
            await asyncio.wait_for(leave(), 60)
        case "gather":
            await asyncio.gather(leave())
        case "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(leave())
        case "anyio":
            async with anyio.create_task_group() as group:
                group.start_soon(leave)
    asyncio.create_task(leave()).cancel()
    await turn.say(await asyncio.create_task(asyncio.sleep(0, "alive"), name="named"))

agent.run()
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_an_exit_in_a_task_fails_only_the_turn():
    errors = []
    async with connect([sys.executable, "-c", AGENT], stderr=errors.append) as agent:
        session = await agent.new_session()
        for way in ("wait_for", "gather", "group", "anyio"):
            with pytest.raises(RemoteError, match="-32603"):
                await session.prompt(way)
        assert (await session.prompt("Hello")).text == "alive"
    assert "never awaited" not in "".join(errors)


async def test_a_turn_is_cancelled_as_usual_after_one_of_its_task_groups_failed(version):
    """Before Python 3.13, such a group leaves its parent counted as being cancelled."""

    async def fail():
        await asyncio.sleep(0)
        raise LookupError

    async def reply(turn):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        except* LookupError:
            await turn.say("Still here")
        await asyncio.Future()

    async with talking(agent_of(reply), version) as wire:
        running = await wire.begin("go")
        await wire.until_update("agent_message_chunk")
        await wire.cancel()
        assert await wire.ending(running) == "cancelled"
