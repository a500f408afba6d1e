"""Requests with one idempotency key share their outcome, however soon one of them is cancelled."""

import anyio
import pytest

from tests.agent.test_turns import obey
from tests.agent.wire import Refused, agent_of, dialogue, said, talking, text
from tests.support import notification, request

pytestmark = pytest.mark.anyio


async def retry_and_cancel_at_once(wire, words, key):
    params = {"sessionId": wire.session, "prompt": [text(words)], "idempotencyKey": key}
    await wire.peer.send(
        request("session/prompt", params, "retry"), notification("$/cancel_request", {"requestId": "retry"})
    )
    with pytest.raises(Refused, match="-32800"):
        await wire.result("retry")


async def test_a_retry_that_is_cancelled_before_it_starts_withdraws_the_held_prompt():
    async with talking(agent_of(obey), 2) as wire:
        await wire.begin("wait")
        pending = [await wire.begin("held", idempotencyKey="k") for _ in range(2)]
        await wire.until_update("agent_message_chunk")
        await retry_and_cancel_at_once(wire, "held", "k")
        for call_id in pending:
            with pytest.raises(Refused, match="-32800"):
                await wire.result(call_id)
        await wire.cancel()
        assert said(await wire.turn("again")).endswith("again")
        assert [words for who, words in dialogue(await wire.load()) if who == "user"] == ["wait", "again"]


@pytest.mark.parametrize(("words", "key"), [("held", "other"), ("other", "k"), ("held", None), ("held", 5)])
async def test_the_cancel_of_another_prompt_withdraws_nothing(words, key):
    go_on = anyio.Event()

    async def pause(turn):
        await turn.say(turn.text)
        await go_on.wait()

    async with talking(agent_of(pause), 2) as wire:
        await wire.begin("first")
        held = await wire.begin("held", **({"idempotencyKey": "k"} if key else {}))
        await wire.until_update("agent_message_chunk")
        await retry_and_cancel_at_once(wire, words, key)
        await wire.settle()
        go_on.set()
        assert "messageId" in await wire.result(held)


async def test_the_cancel_of_a_retry_leaves_a_running_turn_alone():
    go_on = anyio.Event()

    async def pause(turn):
        await turn.say(turn.text)
        await go_on.wait()

    async with talking(agent_of(pause), 2) as wire:
        first = await wire.begin("first", idempotencyKey="k")
        await wire.until_update("agent_message_chunk")
        await retry_and_cancel_at_once(wire, "first", "k")
        await wire.settle()
        go_on.set()
        assert await wire.ending(first) == "end_turn"
