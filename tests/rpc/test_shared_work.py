"""Work that is shared between messages: writes, cancel scopes and waiting."""

import asyncio
import weakref

import anyio
import pytest

from acpgen import v1
from acpgen.rpc import after_response
from acpgen.rpc.backend import current_backend
from tests.support import Plain, prompt, raw_client, say

pytestmark = pytest.mark.anyio


async def test_notifications_in_bulk_keep_their_order_share_writes_and_stay_bounded():
    count, queued, writes = 2000, [], []

    class Agent(Plain):
        async def session_prompt(self, params):
            for number in range(count):
                update = v1.SessionNotification(session_id="s", update=say(str(number)))
                await self.connection.notify_in_bulk(v1.methods.SESSION_UPDATE, update)
                queued.append(self.connection.outbox.queued_bytes)
            writes.append(self.connection.outbox.batches_written)
            return v1.PromptResponse(stop_reason="end_turn")

    async with raw_client(Agent) as peer:
        await peer.send(prompt("go"))
        *updates, answer = [await peer.next() for _ in range(count + 1)]
    assert [each["params"]["update"]["content"]["text"] for each in updates] == [*map(str, range(count))]
    assert answer["result"] == {"stopReason": "end_turn"}
    assert 1 < writes[0] < count / 50
    assert max(queued) < 40_000


@pytest.mark.parametrize("error", [ValueError, SystemExit])
async def test_a_hook_that_fails_is_logged_and_the_next_one_runs(error, caplog):
    ran = anyio.Event()

    async def fail():
        raise error

    async def follow():
        await anyio.lowlevel.checkpoint()
        ran.set()

    class Agent(Plain):
        async def session_prompt(self, params):
            after_response(fail)
            after_response(follow)
            return v1.PromptResponse(stop_reason="end_turn")

    async with raw_client(Agent) as peer:
        assert "result" in await peer.ask(prompt("go"))
        with anyio.fail_after(5):
            await ran.wait()
        assert await peer.until_probe() == []
    [line] = caplog.messages
    assert line.startswith(f"an after-response hook raised {error.__name__}")


async def test_the_hook_of_a_handler_that_answers_its_cancel_is_not_cancelled():
    started, ran = anyio.Event(), anyio.Event()

    async def follow():
        await anyio.lowlevel.checkpoint()
        ran.set()

    class Agent(Plain):
        async def session_prompt(self, params):
            after_response(follow)
            started.set()
            try:
                await anyio.sleep_forever()
            except anyio.get_cancelled_exc_class():
                return v1.PromptResponse(stop_reason="cancelled")

    async with raw_client(Agent) as peer:
        await peer.send(prompt("go"))
        await started.wait()
        assert "result" in await peer.ask({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": 1}})
        with anyio.fail_after(5):
            await ran.wait()


def test_a_condition_forgets_waiters_that_were_cancelled():
    async def main():
        condition, waiters = current_backend().condition(), weakref.WeakSet()
        patient = condition.wait()
        for _ in range(1000):
            waiters.add(waiter := condition.wait())
            waiter.cancel()
        assert len(waiters) < 20
        condition.notify_all()
        assert patient.done()

    asyncio.run(main())
