"""Two nodes behind HAProxy share PostgreSQL, and the one that holds a session is lost."""

import os
import subprocess
import sys

import anyio
import pytest

from acpgen.client import allow_all
from acpgen.rpc import CapabilityError, ConnectionClosed
from tests.cluster.programs import EXAMPLE, TOKEN

pytestmark = [pytest.mark.cluster, pytest.mark.anyio]

# Each case restarts a node, so the event loops take turns.
every_client = pytest.mark.parametrize(
    ("scheme", "protocol", "anyio_backend"),
    [("http", 1, "asyncio"), ("http", 2, "trio"), ("ws", 1, "trio"), ("ws", 2, "asyncio")],
)
both_transports = pytest.mark.parametrize(("scheme", "anyio_backend"), [("http", "asyncio"), ("ws", "asyncio")])


def history(session):
    return [(message.role, message.text) for message in session.view.messages]


def prompts(session):
    return [text for role, text in history(session) if role == "user"]


@both_transports
async def test_clients_are_spread_over_the_nodes_and_each_stays_with_its_own(cluster, scheme):
    async def speaker(agent):
        return (await (await agent.new_session()).prompt("hello")).text.split()[0]

    async with cluster.front.connect(scheme, 2) as first, cluster.front.connect(scheme, 2) as second:
        ours, theirs = await speaker(first), await speaker(second)
        assert {ours, theirs} == {"a", "b"}
        assert [await speaker(each) for each in (first, first, second, second)] == [ours, ours, theirs, theirs]


@every_client
async def test_a_kill_between_turns_loses_nothing(cluster, scheme, protocol):
    async with cluster.front.connect(scheme, protocol, permissions=allow_all) as agent:
        session, beside = await agent.new_session(), await agent.new_session()
        holder, other = cluster.speaker((await session.prompt("één")).text)
        await beside.prompt("aside")
        await session.prompt("/deploy")
        await session.prompt("two")
        holder.kill()
        await agent.stubs.connection.wait_closed()
        with pytest.raises(ConnectionClosed):
            await session.prompt("never sent")
        assert session.interrupted is None

        before = session.view
        await agent.reconnect()
        assert session.view is not before
        assert history(session) == [
            ("user", "één"),
            ("agent", f"{holder.name} answers prompt 1: één"),
            ("user", "/deploy"),
            ("agent", f"{holder.name} is ready to deploy. "),
            ("agent", "Deployed."),
            ("user", "two"),
            ("agent", f"{holder.name} answers prompt 2: two"),
        ]
        assert session.view.state.stop_reason == ("end_turn" if protocol == 2 else None)
        assert [call.status for call in session.view.tool_calls.values()] == ["completed"]
        assert (await session.prompt("three")).text == f"{other.name} answers prompt 3: three"
        assert (await beside.prompt("again")).text == f"{other.name} answers prompt 2: again"


@every_client
async def test_a_kill_in_mid_turn_never_repeats_the_prompt(cluster, scheme, protocol):
    asked = []

    async def kill_instead_of_answering(permission):
        asked.append(permission)
        holder.kill()
        await anyio.sleep_forever()

    async with cluster.front.connect(scheme, protocol, permissions=kill_instead_of_answering) as agent:
        session = await agent.new_session()
        holder, other = cluster.speaker((await session.prompt("one")).text)
        with pytest.raises(ConnectionClosed):
            await session.prompt("/deploy")

        await agent.reconnect()
        assert history(session)[:3] == [
            ("user", "one"),
            ("agent", f"{holder.name} answers prompt 1: one"),
            ("user", "/deploy"),
        ]
        assert session.interrupted.content[0].text == "/deploy"
        assert not session.view.busy
        if protocol == 1:
            with pytest.raises(CapabilityError, match="idempotency"):
                await session.retry()
        else:
            cut_off = await session.retry()
            assert cut_off.stop_reason == "cancelled"
            assert "Deployed" not in cut_off.text
        assert (await session.prompt("two")).text == f"{other.name} answers prompt 2: two"
        await session.resume()
        assert prompts(session) == ["one", "/deploy", "two"]
        assert len(asked) == 1


@both_transports
async def test_a_node_that_is_stopped_in_mid_turn_cancels_and_saves_the_turn(cluster, scheme):
    async def stop_instead_of_answering(permission):
        holder.process.terminate()
        await anyio.sleep_forever()

    async with cluster.front.connect(scheme, 2, permissions=stop_instead_of_answering) as agent:
        session = await agent.new_session()
        holder, other = cluster.speaker((await session.prompt("one")).text)
        assert (await session.prompt("/deploy")).stop_reason == "cancelled"
        await agent.stubs.connection.wait_closed()
        await agent.reconnect()  # At once, while HAProxy still takes the node to be up.
        assert history(session)[2:] == [("user", "/deploy"), ("agent", f"{holder.name} is ready to deploy. ")]
        assert (await session.prompt("two")).text == f"{other.name} answers prompt 2: two"
    holder.process.wait()


@both_transports
async def test_a_prompt_sent_to_a_dead_node_is_run_once_by_retry(cluster, scheme):
    async with cluster.front.connect(scheme, 2) as agent:
        session = await agent.new_session()
        holder, other = cluster.speaker((await session.prompt("one", idempotency_key="first")).text)
        holder.kill()  # This blocks the event loop, so the client has not heard of it.
        with pytest.raises(ConnectionClosed):
            await session.prompt("two")
        await agent.reconnect()
        turn = await (session.retry() if session.interrupted else session.prompt("two"))
        assert (turn.text, turn.stop_reason) == (f"{other.name} answers prompt 2: two", "end_turn")

        # The other node knows the keys that the dead one took.
        assert (await session.prompt("one", idempotency_key="first")).text == f"{holder.name} answers prompt 1: one"
        await session.resume()
        assert prompts(session) == ["one", "two"]


def test_the_example_client_outlives_a_node_that_is_stopped_for_an_upgrade(cluster):
    command = [sys.executable, EXAMPLE / "client.py", cluster.front.url()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"ACPGEN_TOKEN": TOKEN}, **pipes) as client:
        print("one", file=client.stdin, flush=True)
        holder, other = cluster.speaker(client.stdout.readline())
        holder.process.terminate()
        holder.process.wait()
        said, complaints = client.communicate("two\n")
    assert (said, client.returncode) == (f"{other.name} answers prompt 2: two\n", 0), complaints
    assert "is shutting down" in complaints
