"""A cancel or a lost connection at any point of a turn: nothing hangs, and no turn gets another's text."""

from contextlib import suppress

import anyio
import pytest

from acpgen.agent import Agent
from acpgen.client import allow_all, connect
from acpgen.rpc import ConnectionClosed

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("fault", ["scope", "cancel", "disconnect"])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("protocol", [1, 2])
async def test_a_fault_after_any_number_of_steps(protocol, streamed, fault):
    worker, runs = Agent("worker"), []

    @worker.prompt
    async def reply(turn):
        runs.append(turn.text)
        await turn.say(turn.text)
        async with turn.tool("Work") as tool:
            await tool.ask_permission()
        await turn.say("!")

    async def take_turn(words):
        with scope, suppress(ConnectionClosed):
            if streamed:
                async for _ in session.stream(words):
                    pass
            else:
                assert f"{words}\n\n!".startswith((await session.prompt(words)).text)

    async with connect(worker, protocol=protocol, permissions=allow_all) as agent:
        for steps in range(24):
            session, scope = await agent.new_session(), anyio.CancelScope()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(take_turn, f"hit {steps}")
                for _ in range(steps):
                    await anyio.lowlevel.checkpoint()
                if fault == "scope":
                    scope.cancel()
                elif fault == "cancel":
                    await session.cancel()
                else:
                    await agent.stubs.connection.transport.aclose()
                    await agent.stubs.connection.wait_closed()
            await agent.reconnect()
            if session.interrupted and protocol == 2:
                assert f"hit {steps}\n\n!".startswith((await session.retry()).text)
            turn = await session.prompt(f"next {steps}")
            assert (turn.text, turn.stop_reason) == (f"next {steps}\n\n!", "end_turn")
            await session.close()
    assert len(runs) == len(set(runs))
