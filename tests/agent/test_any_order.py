"""Whatever a client does, in whatever order, each request ends once and the session's rules hold."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpgen.agent import MemoryStore
from tests.agent.wire import CWD, PERMISSION, Refused, agent_of, choose, said, talking
from tests.support import notification

STEPS = ["say", "wait", "tool", "raise", "keyed", "cancel", "withdraw", "close", "resume", "replay", "take", "pause"]


class SlowStore(MemoryStore):
    """Lets other tasks run inside its calls, as a database does."""

    async def get(self, *args):
        await anyio.lowlevel.checkpoint()
        return await super().get(*args)

    async def save(self, *args):
        await anyio.lowlevel.checkpoint()
        await super().save(*args)
        await anyio.lowlevel.checkpoint()


async def act(turn):
    await turn.say(turn.text)
    if turn.text == "tool":
        await turn.ask_permission("Go on?")
    elif turn.text == "raise":
        raise RuntimeError
    elif turn.text == "wait":
        async with turn.tool("Wait"):
            await anyio.sleep_forever()


async def play(version, steps):
    agent = agent_of(act, store=SlowStore())
    async with talking(agent, version) as wire, talking(agent, version, session=False) as other:
        wire.answers[PERMISSION] = choose("allow")
        at, calls = {"sessionId": wire.session}, []
        place = at | {"cwd": CWD, "mcpServers": []}
        for step in steps:
            if step == "cancel":
                await wire.cancel()
            elif step == "withdraw":
                await wire.peer.send(notification("$/cancel_request", {"requestId": calls[-1] if calls else 0}))
            elif step == "close":
                calls.append(await wire.start("session/close", **at))
            elif step == "resume":
                calls.append(await wire.start("session/resume", **place))
            elif step == "replay":
                method = "session/load" if version == 1 else "session/resume"
                calls.append(await wire.start(method, **place, replayFrom={"type": "start"}))
            elif step == "take":
                await other.call("session/resume", **place)
            elif step == "pause":
                await anyio.lowlevel.checkpoint()
            else:
                calls.append(await wire.begin(step, **({"idempotencyKey": "k"} if step == "keyed" else {})))
        for _ in range(2):  # The first may overtake a resume that was waiting.
            await wire.call("session/close", **at)
        for call_id in calls:
            try:
                await wire.result(call_id)
            except Refused as refusal:
                assert refusal.code in (-32800, -32002) or (version, refusal.code) == (1, -32603)
        answered = [message["id"] for message in wire.log if "method" not in message]
        assert len(answered) == len(set(answered))
        reported = [update["state"] for update in wire.take() if "state" in update]
        assert reported[-1:] in ([], ["idle"])

        history = await wire.load()
        last_status = {update["toolCallId"]: update["status"] for update in history if "status" in update}
        assert set(last_status.values()) <= {"completed", "failed", "cancelled"}
        assert version == 1 or said(history).count("keyed") <= 1
        assert said(await wire.turn("say")) == "say"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@settings(max_examples=120)
@given(version=st.sampled_from([1, 2]), steps=st.lists(st.sampled_from(STEPS), min_size=3, max_size=14))
def test_any_order(backend, version, steps):
    async def bounded():
        with anyio.fail_after(30):
            await play(version, steps)

    anyio.run(bounded, backend=backend)
