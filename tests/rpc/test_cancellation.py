"""How a cancel, a SystemExit and a stray CancelledError reach and leave users' code."""

import asyncio
import sys
import time
from contextlib import suppress

import anyio
import pytest

from acpgen import v1
from acpgen.rpc import Limits, after_response
from acpgen.rpc.backend import current_backend
from acpgen.rpc.cancellation import Cancellable, UserCodeError
from acpgen.transports import memory_pair
from tests.support import NEW_SESSION, Plain, chunk, connected, notification, prompt, raw_agent, raw_client, request

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])

CANCEL = notification("$/cancel_request", {"requestId": 1})
DONE = v1.PromptResponse(stop_reason="end_turn")


class Library:
    """Cleans up as asyncio libraries do: by awaiting, after it has been cancelled."""

    def __init__(self):
        self.started, self.cleaning = asyncio.Event(), asyncio.Event()
        self.cleaned = False

    async def work(self):
        try:
            self.started.set()
            await asyncio.Future()
        finally:
            self.cleaning.set()
            for _ in range(20):
                await anyio.lowlevel.checkpoint()
            self.cleaned = True

    async def work_in_a_task(self):
        await asyncio.create_task(self.work())

    async def work_in_a_group(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self.work())

    async def work_and_raise_a_new_cancel(self):
        with suppress(asyncio.CancelledError):
            await self.work()
        raise asyncio.CancelledError


def prompting(work):
    class Agent(Plain):
        async def session_prompt(self, params):
            await work()
            return DONE

    return Agent()


@on_asyncio
@pytest.mark.parametrize("way", ["work", "work_in_a_task", "work_in_a_group", "work_and_raise_a_new_cancel"])
async def test_a_cancelled_request_finishes_its_clean_up(way, caplog):
    library = Library()
    async with raw_client(prompting(getattr(library, way))) as peer:
        await peer.send(prompt("go"))
        await library.started.wait()
        assert (await peer.ask(CANCEL))["error"]["code"] == -32800
        assert library.cleaned
    assert not caplog.records


@on_asyncio
@pytest.mark.parametrize("place", ["request", "hook", "background", "notification", "urgent", "on_close"])
async def test_closing_lets_every_kind_of_handler_clean_up(place):
    library = Library()

    class Agent(Plain):
        async def session_prompt(self, params):
            if place == "request":
                await library.work()
            elif place == "hook":
                after_response(library.work)
            elif place == "background":
                self.connection.start_soon(library.work)
            elif place == "notification":
                await self.client.session_update(session_id="s", update=v1.SessionInfoUpdate())
            return DONE

        async def session_cancel(self, params):
            if place == "urgent":
                await library.work()

        async def on_close(self):
            if place == "on_close":
                await library.work()

    class Client(v1.Client):
        async def session_update(self, params):
            await library.work()

    async with connected(Agent, Client(), agent_limits=Limits(close_grace=0.01)) as agent:
        call = asyncio.create_task(agent.session_prompt(session_id="s", prompt=[]))
        await agent.session_cancel(session_id="s")
        if place != "on_close":
            await library.started.wait()
    await asyncio.gather(call, return_exceptions=True)
    assert library.cleaned


async def test_a_shield_holds_and_the_cancel_lands_right_after_it():
    inside, release, steps = anyio.Event(), anyio.Event(), []

    async def work():
        with anyio.CancelScope(shield=True):
            inside.set()
            await release.wait()
            steps.append("shielded")
        await anyio.lowlevel.checkpoint()
        steps.append("too far")

    async with raw_client(prompting(work)) as peer:
        await peer.send(prompt("go"))
        await inside.wait()
        await peer.send(CANCEL)
        assert await peer.until_probe() == []
        release.set()
        assert (await peer.next())["error"]["code"] == -32800
    assert steps == ["shielded"]


@on_asyncio
async def test_a_timeout_inside_a_shield_is_not_taken_for_the_cancel_and_waiting_costs_no_cpu():
    inside, library, used = anyio.Event(), Library(), []

    async def work():
        before = time.thread_time()
        with anyio.move_on_after(0.2, shield=True):
            inside.set()
            await anyio.sleep_forever()
        used.append(time.thread_time() - before)
        await library.work()

    async with raw_client(prompting(work), limits=Limits(cancel_grace=600)) as peer:
        await peer.send(prompt("go"))
        await inside.wait()
        assert (await peer.ask(CANCEL))["error"]["code"] == -32800
    assert library.cleaned
    assert used[0] < 0.05


@on_asyncio
async def test_code_that_ignores_the_cancel_is_forced_after_the_grace():
    started = anyio.Event()

    async def work():
        with suppress(asyncio.CancelledError):
            started.set()
            await asyncio.Future()
        await asyncio.Future()

    async with raw_client(prompting(work), limits=Limits(cancel_grace=0.05)) as peer:
        await peer.send(prompt("go"))
        await started.wait()
        with anyio.fail_after(4):
            assert (await peer.ask(CANCEL))["error"]["code"] == -32800


@on_asyncio
@pytest.mark.parametrize("order", ["inner first", "outer first"])
async def test_nested_blocks_that_are_both_cancelled_interrupt_once(order):
    library = Library()

    async def work():
        with block:
            await library.work()

    block = Cancellable(current_backend(), 600)
    async with raw_client(prompting(work)) as peer:
        await peer.send(prompt("go"))
        await library.started.wait()
        block.cancel() if order == "inner first" else await peer.send(CANCEL)
        await library.cleaning.wait()
        await peer.send(CANCEL) if order == "inner first" else block.cancel()
        assert (await peer.next())["error"]["code"] == -32800
    assert library.cleaned


@on_asyncio
async def test_a_block_works_in_a_task_of_the_users_own():
    library, block = Library(), Cancellable(current_backend(), 600)

    async def work():
        with block:
            await library.work()
        return asyncio.current_task().cancelling()

    task = asyncio.create_task(work())
    await library.started.wait()
    block.cancel()
    assert (await task, library.cleaned, block.cancelled_caught) == (0, True, True)


async def test_a_block_can_be_cancelled_before_it_is_entered():
    block = Cancellable(current_backend(), 600)
    block.cancel()
    with block:
        await anyio.sleep_forever()
    assert block.cancelled_caught


async def leave():
    sys.exit(2)


async def leave_from_a_group():
    async with anyio.create_task_group():
        sys.exit(2)


async def await_a_cancelled_future():
    (future := asyncio.Future()).cancel()
    await future


FAULTS = [
    ("asyncio", leave, "SystemExit"),
    ("trio", leave, "SystemExit"),
    ("asyncio", leave_from_a_group, "SystemExit"),
    ("trio", leave_from_a_group, "SystemExit"),
    ("asyncio", await_a_cancelled_future, "CancelledError"),
]


@pytest.mark.parametrize(("anyio_backend", "fault", "name"), FAULTS)
async def test_an_exit_or_a_stray_cancel_fails_only_its_own_handler(fault, name, caplog):
    class Agent(Plain):
        async def session_prompt(self, params):
            await fault()

        async def session_new(self, params):
            after_response(fault)
            self.connection.start_soon(fault)
            return await super().session_new(params)

        async def session_cancel(self, params):
            await fault()

        async def on_close(self):
            await fault()

    async with raw_client(Agent) as peer:
        assert (await peer.ask(prompt("go")))["error"]["code"] == -32603
        await peer.send(notification("session/cancel", {"sessionId": "s"}))
        assert "result" in await peer.ask(request("session/new", NEW_SESSION))
        assert await peer.until_probe() == []
    assert caplog.text.count(f"raised {name}") == 5
    with pytest.raises(UserCodeError), Cancellable(current_backend(), 1):
        await fault()


@pytest.mark.parametrize(("anyio_backend", "fault", "name"), FAULTS)
async def test_later_notifications_are_still_handled_in_order(fault, name, caplog):
    heard = []

    class Client(v1.Client):
        async def session_update(self, params):
            heard.append(params.update.content.text)
            if heard[-1] == "bad":
                await fault()

    async with raw_agent(Client()) as (_, peer):
        await peer.send(*map(chunk, ["a", "bad", "bad", "b", "bad"]))
        await peer.until_probe()
        await peer.send(chunk("c"))
        await peer.until_probe()
    assert heard == ["a", "bad", "bad", "b", "bad", "c"]
    assert caplog.text.count(f"a notification handler raised {name}") == 3


@on_asyncio
async def test_a_handler_whose_task_the_user_cancels_is_answered_as_cancelled(caplog):
    library, tasks = Library(), []

    async def work():
        tasks.append(asyncio.current_task())
        await library.work()

    async with raw_client(prompting(work)) as peer:
        await peer.send(prompt("go"))
        await library.started.wait()
        tasks[0].cancel()
        assert (await peer.next())["error"]["code"] == -32800
    assert library.cleaned
    assert not caplog.records


@on_asyncio
async def test_a_handler_cancelled_by_the_close_can_still_send():
    started = anyio.Event()

    async def work():
        try:
            started.set()
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            await agent.client.session_update(session_id="s", update=v1.SessionInfoUpdate(title="last"))

    async with raw_client(agent := prompting(work)) as peer:
        await peer.send(prompt("go"))
        await started.wait()
        agent.connection.close()
        assert (await peer.next())["error"]["code"] == -32800
        assert (await peer.next())["params"]["update"]["title"] == "last"


@on_asyncio
async def test_a_connection_can_be_used_from_a_loop_callback():
    ran, loop = anyio.Event(), asyncio.get_running_loop()

    async def work():
        ran.set()

    async with connected(Plain) as agent:
        loop.call_soon(agent.connection.start_soon, work)
        await ran.wait()
        loop.call_soon(agent.connection.close)
        await agent.connection.wait_closed()


def test_the_end_of_asyncio_run_waits_for_a_task_that_has_not_started():
    steps = []

    async def work():
        try:
            await asyncio.Future()
        finally:
            steps.append("cleaned")

    async def main():
        agent = await v1.connect(memory_pair()[0])
        # This runs in the loop's last pass, so the task is cancelled before its first step.
        asyncio.get_running_loop().call_soon(agent.connection.start_soon, work)

    asyncio.run(main())
    assert steps == ["cleaned"]


@on_asyncio
async def test_a_block_lets_an_earlier_cancel_pass_although_its_own_interrupted_the_clean_up():
    async def work():
        with Cancellable(current_backend(), 1) as block:
            asyncio.current_task().cancel()
            try:
                await asyncio.Future()
            finally:
                asyncio.get_running_loop().call_soon(block.cancel)
                await asyncio.Future()

    await asyncio.wait([task := asyncio.create_task(work())])
    assert task.cancelled()
