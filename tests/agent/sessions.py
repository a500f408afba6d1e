"""What sessions do on every store. A subclass gives the `store` fixture, and `reopen`, which stands for a restart."""

from contextlib import nullcontext
from dataclasses import dataclass, field

import anyio
import pytest

from tests.agent.wire import CWD, Refused, agent_of, dialogue, of_kind, said, states, statuses, talking, text


@dataclass
class Notes:
    prompts: list[str] = field(default_factory=list)


async def count(turn):
    turn.session.state.prompts.append(turn.text)
    await turn.say("turn ")
    await turn.say(str(len(turn.session.state.prompts)))
    if turn.text == "wait":
        async with turn.tool("Wait"):
            await anyio.sleep_forever()
    while turn.text == "flood":
        await turn.say(".")
        await anyio.sleep(0.001)


def counter(store):
    return agent_of(count, store=store, state=Notes)


async def waiting(wire):
    """Begin a turn that waits for ever inside a tool call."""
    since, call_id = len(wire.log), await wire.begin("wait")
    await wire.until(lambda message: message.get("params", {}).get("update", {}).get("title") == "Wait", since)
    return call_id


@pytest.mark.anyio
class SessionsOnAStore:
    @pytest.fixture(params=[1, 2], ids=["v1", "v2"])
    def version(self, request):
        return request.param

    async def test_history_and_state_come_back_in_the_other_version(self, store, reopen, version):
        async with talking(counter(store), version) as wire:
            await wire.turn("één \0 🙂")
            await wire.turn("two")
        async with talking(counter(reopen()), 3 - version, session=False) as later:
            replay = await later.load(wire.session)
            assert dialogue(replay) == [
                ("user", "één \0 🙂"),
                ("agent", "turn 1"),
                ("user", "two"),
                ("agent", "turn 2"),
            ]
            assert said(await later.turn("three")) == "turn 3"

    async def test_a_windows_folder_is_the_same_in_any_case_and_another_is_not(self, store):
        async with talking(counter(store), 2, session=False) as wire:
            for made, asked, same in [("Z:\\Été", "z:/éTÉ/", True), ("/Work", "/work", False)]:
                await wire.new(cwd=made)
                await wire.turn("one")
                listed = (await wire.call("session/list", cwd=asked))["sessions"]
                assert [each["cwd"] for each in listed] == [made] * same
                with nullcontext() if same else pytest.raises(Refused, match="cwd"):
                    await wire.load(cwd=asked)

    async def test_a_v2_replay_has_the_prescribed_form(self, store):
        async with talking(counter(store), 2) as wire:
            assert [update["sessionUpdate"] for update in await wire.load()] == ["replay_complete", "state_update"]
            echo = (await wire.turn("one"))[0]
            replay = await wire.load()
            message_id = replay[1]["messageId"]
            assert replay == [
                echo,
                {"sessionUpdate": "agent_message", "messageId": message_id, "content": []},
                {"sessionUpdate": "agent_message_chunk", "messageId": message_id, "content": text("turn 1")},
                {"sessionUpdate": "session_info_update", "title": "one"},
                {"sessionUpdate": "replay_complete"},
                {"sessionUpdate": "state_update", "state": "idle", "stopReason": "end_turn"},
            ]
            with pytest.raises(Refused, match="-32602"):
                await wire.load(replayFrom={"type": "_middle"})

    async def test_resume_without_replay_sends_only_the_title_and_the_v2_state(self, store, version):
        async with talking(counter(store), version) as wire:
            await wire.turn("one")
            await wire.call("session/close", sessionId=wire.session)
            assert (await wire.refusal("session/resume", sessionId=wire.session, cwd="/other")).code == -32602
            await wire.call("session/resume", sessionId=wire.session, cwd=f"{CWD}/")
            idle = {"sessionUpdate": "state_update", "state": "idle", "stopReason": "end_turn"}
            assert wire.take() == [{"sessionUpdate": "session_info_update", "title": "one"}, idle][:version]

    async def test_a_replay_during_a_turn_loses_and_repeats_nothing(self, store):
        async with talking(counter(store), 2) as wire:
            call_id = await wire.begin("flood")
            await wire.until_update("agent_message_chunk")
            await wire.call("session/resume", sessionId=wire.session, cwd=CWD, replayFrom={"type": "start"})
            await wire.cancel()
            assert await wire.ending(call_id) == "cancelled"
            updates = wire.take()
            assert states(updates) == ["running", "running", "idle"]
            assert dialogue(updates) == dialogue(await wire.load())

    async def test_close_ends_the_turn_first_and_then_all_is_quiet(self, store, version):
        async with talking(counter(store), version) as wire:
            call_id = await waiting(wire)
            await wire.call("session/close", sessionId=wire.session)
            updates = wire.take()
            assert statuses(updates)[-1] == ("failed" if version == 1 else "cancelled")
            assert version == 1 or updates[-1]["stopReason"] == "cancelled"
            assert await wire.ending(call_id) == "cancelled"
            refusal = await wire.refusal("session/prompt", sessionId=wire.session, prompt=[text("hi")])
            assert (refusal.code, refusal.data) == (-32002, {"sessionId": wire.session})
            assert wire.take() == []

    async def test_requests_sent_without_waiting_take_effect_in_order(self, store, version):
        async with talking(counter(store), version) as wire:
            await wire.start("session/close", sessionId=wire.session)
            too_early = await wire.begin("closed")
            await wire.start("session/resume", sessionId=wire.session, cwd=CWD, mcpServers=[])
            await wire.begin("wait")
            await wire.cancel()
            assert await wire.ending(await wire.begin("last")) == "end_turn"
            with pytest.raises(Refused, match="-32002"):
                await wire.result(too_early)
            assert dialogue(await wire.load())[-2] == ("user", "last")

    async def test_a_replay_brings_the_title_back(self, store, version):
        async def replayed():
            return [update["title"] for update in of_kind(await wire.load(), "session_info_update")]

        async with talking(agent_of(lambda turn: turn.session.set_title(turn.text), store=store), version) as wire:
            await wire.turn("The agent's")
            assert await replayed() == ["The agent's"]
            await wire.call("session/close", sessionId=wire.session)
            await wire.call("session/set_title", sessionId=wire.session, title="The user's")
            assert (await replayed())[-1] == "The user's"

    async def test_unknown_sessions(self, store, version):
        async with talking(counter(store), version) as wire:
            deleted = wire.session
            await waiting(wire)
            await wire.call("session/delete", sessionId=deleted)
            assert await wire.listed() == []
            for unknown in (deleted, "no\0such"):
                with pytest.raises(Refused, match="-32002"):
                    await wire.load(unknown)
                assert (await wire.refusal("session/set_title", sessionId=unknown, title="T")).code == -32002
                assert await wire.call("session/close", sessionId=unknown) == {}
                assert await wire.call("session/delete", sessionId=unknown) == {}

    @pytest.mark.parametrize("anyio_backend", ["asyncio"])
    async def test_listing_pages_by_last_activity(self, store):
        async with talking(counter(store), 2, session=False) as wire:
            made = [(await wire.new())["sessionId"] for _ in range(101)]
            elsewhere = (await wire.new(cwd="/elsewhere"))["sessionId"]
            wire.session = made[0]
            await wire.turn("  A first\nprompt")
            first = await wire.call("session/list", cwd=CWD)
            rest = await wire.call("session/list", cwd=CWD, cursor=first["nextCursor"])
            assert [info["sessionId"] for info in first["sessions"] + rest["sessions"]] == [made[0], *made[:0:-1]]
            assert (first["sessions"][0]["title"], "nextCursor" in rest) == ("A first prompt", False)
            assert await wire.listed(cwd="/elsewhere") == [elsewhere]
            for wrong in ({"cursor": ""}, {"cursor": "x"}, {"cwd": "work"}):
                assert (await wire.refusal("session/list", **wrong)).code == -32602

    async def test_the_users_title_outlasts_the_agents(self, store, version):
        async def name(turn):
            await turn.session.set_title(turn.text)

        async with talking(agent_of(name, store=store), version) as wire:
            at = {"sessionId": wire.session}
            assert (await wire.refusal("session/set_title", **at, title=" \n")).code == -32602
            assert await wire.call("session/set_title", **at, title=" Mine\0 ") == {"title": "Mine"}
            assert not any("title" in update for update in await wire.turn("Theirs"))
            assert (await wire.call("session/list"))["sessions"][0]["title"] == "Mine"

    @pytest.mark.parametrize("stranger", ["second", None])
    async def test_a_session_is_its_callers_alone(self, store, stranger):
        agent = counter(store)
        async with talking(agent, 2, caller="first") as own, talking(agent, 2, session=False, caller=stranger) as other:
            call_id = await waiting(own)
            other.session, at = own.session, {"sessionId": own.session}
            assert await other.listed() == []
            with pytest.raises(Refused, match="-32002"):
                await other.load()
            assert (await other.refusal("session/prompt", **at, prompt=[text("hi")])).code == -32002
            assert (await other.refusal("session/set_title", **at, title="T")).code == -32002
            await other.cancel()
            await other.call("session/close", **at)
            await other.call("session/delete", **at)
            assert await own.listed() == [own.session]
            assert states(own.take()) == ["running"]
            await own.cancel()
            assert await own.ending(call_id) == "cancelled"

    async def test_an_idempotency_key_outlives_its_connection(self, store, reopen):
        async with talking(counter(store), 2) as wire:
            message_id = (await wire.turn("one", idempotencyKey="k\0é"))[0]["messageId"]
        async with talking(counter(reopen()), 2, session=False) as later:
            await later.load(wire.session)
            repeated = await later.result(await later.begin("one", idempotencyKey="k\0é"))
            assert repeated == {"messageId": message_id, "_meta": {"acpgen/ending": {"stopReason": "end_turn"}}}
            assert said(await later.turn("two", idempotencyKey="K\0é")) == "turn 2"
            await later.new()
            assert said(await later.turn("one", idempotencyKey="k\0é")) == "turn 1"

    async def test_a_disconnect_keeps_the_turn_so_far(self, store, version):
        agent = counter(store)
        async with talking(agent, version) as wire:
            await waiting(wire)
        async with talking(agent, 2, session=False) as later:
            replay = await later.load(wire.session)
            assert (said(replay), statuses(replay)) == ("turn 1", ["pending", "cancelled"])

    async def test_a_resume_takes_the_session_from_another_connection(self, store, version):
        agent = counter(store)
        async with talking(agent, version) as old, talking(agent, version, session=False) as new:
            call_id = await waiting(old)
            assert dialogue(await new.load(old.session)) == [("user", "wait"), ("agent", "turn 1")]
            assert await old.ending(call_id) == "cancelled"
            assert (await old.refusal("session/prompt", sessionId=old.session, prompt=[text("hi")])).code == -32002
            assert said(await new.turn("two")) == "turn 2"

    async def test_two_nodes_never_both_write(self, store, reopen, version):
        go_on = anyio.Event()

        async def slow(turn):
            await turn.say("early")
            await go_on.wait()
            await turn.say("late")

        async with (
            talking(agent_of(slow, store=store, state=Notes), version) as old,
            talking(counter(reopen()), version, session=False) as new,
        ):
            call_id = await old.begin("one")
            await old.until_update("agent_message_chunk")
            await new.load(old.session)
            await new.turn("two")
            go_on.set()
            assert (await old.ending(call_id))["code"] == -32002
            history = [words for _, words in dialogue(await old.load()) if words != "early"]
            assert history == ["one", "two", "turn 1"]
            assert (await new.refusal("session/prompt", sessionId=new.session, prompt=[text("hi")])).code == -32002
            assert said(await new.load() and await new.turn("three")) == "turn 2"
