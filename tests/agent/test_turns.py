"""The endings, ids, echoes and states that the library owns."""

import logging
import time
import tracemalloc

import anyio
import pytest

from acpgen import v1, v2
from acpgen.agent import Agent, MemoryStore
from acpgen.rpc import CapabilityError, LimitError, Limits, RpcError, UsageError
from tests.agent.wire import Refused, agent_of, dialogue, of_kind, said, states, talking, text
from tests.support import notification, served

pytestmark = pytest.mark.anyio

INTERNAL = {"code": -32603, "message": "Internal error"}


async def obey(turn):
    await turn.say(turn.text)
    if turn.text == "wait":
        await anyio.sleep_forever()
    elif turn.text == "flood":
        while True:
            await turn.say("x")
    elif turn.text == "raise":
        raise RuntimeError("a secret")
    elif turn.text == "refuse":
        raise RpcError(7, "Out of credit")
    elif turn.text == "break on cancel":
        try:
            await anyio.sleep_forever()
        finally:
            raise RuntimeError("a secret")
    elif turn.text.startswith("return "):
        return turn.text.removeprefix("return ")
    return None


async def test_a_v2_turn_is_response_echo_running_content_idle():
    async with talking(agent_of(obey), 2) as wire:
        call_id = await wire.begin("hi")
        await wire.ending(call_id)
        message_id = (await wire.result(call_id))["messageId"]
        assert wire.log[2]["id"] == call_id
        updates = wire.take()
    assert updates == [
        {"sessionUpdate": "user_message", "messageId": message_id, "content": [text("hi")]},
        {"sessionUpdate": "state_update", "state": "running"},
        {"sessionUpdate": "session_info_update", "title": "hi"},
        {"sessionUpdate": "agent_message_chunk", "messageId": updates[3]["messageId"], "content": text("hi")},
        {"sessionUpdate": "state_update", "state": "idle", "stopReason": "end_turn"},
    ]


async def test_a_v1_turn_is_content_alone():
    async with talking(agent_of(obey), 1) as wire:
        title, update = await wire.turn("hi")
        assert title == {"sessionUpdate": "session_info_update", "title": "hi"}
        [update] = await wire.turn("hi")
    assert update["content"] == text("hi")


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("raise", INTERNAL),
        ("refuse", {"code": 7, "message": "Out of credit"}),
        ("return max_tokens", "max_tokens"),
        ("return some text", INTERNAL),
    ],
)
async def test_each_ending_leaves_the_session_usable(version, words, ending, caplog):
    async with talking(agent_of(obey), version) as wire:
        assert said(await wire.turn(words, ending)) == words
        assert said(await wire.turn("again")) == "again"
    assert "a secret" not in str(wire.log) + caplog.text


@pytest.mark.parametrize("words", ["wait", "flood", "break on cancel"])
async def test_a_cancel_ends_the_turn_as_cancelled(version, words):
    async with talking(agent_of(obey), version) as wire:
        call_id = await wire.begin(words)
        await wire.until_update("agent_message_chunk")
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        assert said(await wire.turn("again")) == "again"


async def test_a_cancel_right_behind_its_prompt_is_not_missed(version):
    async with talking(agent_of(obey), version) as wire:
        call_id = await wire.begin("wait")
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"


async def test_a_cancel_with_no_turn_sends_nothing_and_spares_the_next(version):
    async with talking(agent_of(obey), version) as wire:
        await wire.cancel()
        await wire.settle()
        assert wire.take() == []
        await wire.turn("hi")


async def test_prompts_that_arrive_while_busy_run_in_order(version):
    async def slow(turn):
        await turn.say(f"{turn.text}<")
        await anyio.wait_all_tasks_blocked()
        await turn.say(">")

    async with talking(agent_of(slow), version) as wire:
        calls = [await wire.begin(str(number)) for number in range(5)]
        assert [await wire.ending(call_id) for call_id in calls] == ["end_turn"] * 5
        updates = wire.take()
    assert said(updates) == "0<>1<>2<>3<>4<>"
    assert states(updates) == ["running", "idle"] * 5 * (version - 1)


async def test_a_cancel_takes_held_prompts_but_not_later_ones(version):
    async with talking(agent_of(obey), version) as wire:
        first, held = await wire.begin("wait"), await wire.begin("held")
        await wire.until_update("agent_message_chunk")
        await wire.cancel()
        later = await wire.begin("later")
        assert (await wire.ending(first), await wire.ending(later)) == ("cancelled", "end_turn")
        if version == 1:
            assert await wire.ending(held) == "cancelled"
        else:
            with pytest.raises(Refused, match="-32800"):
                await wire.result(held)
        assert [words for who, words in dialogue(await wire.load()) if who == "user"] == ["wait", "later"]


async def test_cancelling_a_request_drops_a_held_prompt_and_ends_a_v1_turn(version):
    async with talking(agent_of(obey), version) as wire:
        first, held = await wire.begin("wait"), await wire.begin("held")
        await wire.until_update("agent_message_chunk")
        for call_id in (held, first) if version == 1 else (held,):
            await wire.peer.send(notification("$/cancel_request", {"requestId": call_id}))
            with pytest.raises(Refused, match="-32800"):
                await wire.result(call_id)
        await wire.cancel()
        assert said(await wire.turn("again")) == "again"


@pytest.mark.parametrize(
    ("version", "how"), [(1, "cancel"), (2, "cancel"), (1, "request"), (1, "disconnect"), (2, "disconnect")]
)
async def test_a_worker_thread_sees_every_kind_of_cancel(version, how):
    seen = []

    def work(turn):
        seen.append(turn.cancelled)
        anyio.from_thread.run(turn.say, "working")
        deadline = time.monotonic() + 10
        while not turn.cancelled and time.monotonic() < deadline:
            time.sleep(0.001)
        seen.append(turn.cancelled)
        anyio.from_thread.run_sync(done.set)

    done, agent = anyio.Event(), agent_of(lambda turn: anyio.to_thread.run_sync(work, turn))
    async with talking(agent, version, limits=Limits(close_grace=0.05)) as wire:
        call_id = await wire.begin("go")
        await wire.until_update("agent_message_chunk")
        if how != "disconnect":
            withdrawal = notification("$/cancel_request", {"requestId": call_id})
            await (wire.cancel() if how == "cancel" else wire.peer.send(withdrawal))
            await done.wait()
    await done.wait()
    assert seen == [False, True]


async def test_thoughts_and_tool_calls_split_messages(version):
    async def speak(turn):
        await turn.say("a")
        await turn.say(v2.ImageContent(data="AA==", mime_type="image/png"))
        await turn.say("b")
        await turn.think("hm")
        await turn.think("m")
        await turn.say("c")
        async with turn.tool("Look"):
            pass
        await turn.say("d")
        turn.end_message()
        await turn.say("e")

    async with talking(agent_of(speak), version) as wire:
        live = await wire.turn("go")
        for updates in (live, await wire.load()):
            assert [words for who, words in dialogue(updates) if who == "agent"] == ["ab", "c", "d", "e"]
            assert said(updates, "agent_thought_chunk") == "hmm"
            kinds = [update["content"]["type"] for update in of_kind(updates, "agent_message_chunk")]
            assert kinds[:3] == ["text", "image", "text"]


async def test_a_turn_that_has_ended_can_send_nothing(version):
    turns = []

    async def keep(turn):
        turns.append(turn)
        await turn.say("hi")

    async with talking(agent_of(keep), version) as wire:
        await wire.turn("go")
        for late in (turns[0].say("late"), turns[0].usage(1, 2), turns[0].ask_permission("Late?")):
            with pytest.raises(UsageError, match="has ended"):
                await late
        await turns[0].session.send(v2.UsageUpdate(used=1, size=2))
        background = turns[0].session.send(v2.AgentMessage(message_id="m", content=[v2.TextContent(text="news")]))
        if version == 1:
            with pytest.raises(CapabilityError, match="between turns"):
                await background
        else:
            await background
        await wire.settle()
        assert [update["sessionUpdate"] for update in wire.take()] == ["usage_update", "agent_message"][:version]


async def test_prompt_content_is_v2s_in_both_versions(version):
    seen = []

    async def look(turn):
        seen.append((turn.text, [type(block) for block in turn.prompt], turn.meta, turn.version, type(turn.client)))

    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    blocks = [text("a "), {"type": "resource_link", "name": "f", "uri": "file:///f"}, image, text("b")]
    async with talking(agent_of(look, accepts=["image"]), version) as wire:
        await wire.turn("", prompt=blocks, _meta={"k": 1})
        audio = image | {"type": "audio"}
        assert (await wire.refusal("session/prompt", sessionId=wire.session, prompt=[audio])).code == -32602
    types = [v2.TextContent, v2.ResourceLink, v2.ImageContent, v2.TextContent]
    assert seen == [("a /f b", types, {"k": 1}, version, (v1, v2)[version - 1].ClientCaller)]


@pytest.mark.parametrize(
    "params",
    [
        {"prompt": []},
        {"prompt": [{"type": "_hologram"}]},
        *({"idempotencyKey": key} for key in ("", "k" * 256, 5)),
    ],
)
async def test_a_bad_v2_prompt_is_refused_with_no_echo(params):
    async with talking(agent_of(obey), 2) as wire:
        with pytest.raises(Refused, match="-32602"):
            await wire.result(await wire.begin("hi", **params))
        await wire.settle()
        assert wire.take() == []


async def test_a_retry_gets_the_first_id_at_once_even_while_held_or_running():
    async with talking(agent_of(obey), 2) as wire:
        first = await wire.begin("wait", idempotencyKey="a")
        assert await wire.result(await wire.begin("wait", idempotencyKey="a")) == await wire.result(first)
        await wire.cancel()
        calls = [await wire.begin(words, idempotencyKey=key) for words, key in [("wait", "b"), ("wait", "b")]]
        assert await wire.result(calls[0]) == await wire.result(calls[1]) != await wire.result(first)
        assert [who for who, _ in dialogue(await wire.load())].count("user") == 2


async def test_slash_commands_get_their_argument(version):
    agent = agent_of(obey)

    @agent.command("shout", "Say it loudly", hint="words")
    async def shout(turn, words):
        await turn.say(words.upper())

    async with talking(agent, version, session=False) as wire:
        opened = await wire.new()
        assert wire.take() == []  # Nothing comes before the response.
        await wire.settle()
        [listed] = (opened if version == 2 else wire.take()[0])["availableCommands"]
        assert (listed["name"], listed["description"], listed["input"]["hint"]) == ("shout", "Say it loudly", "words")
        assert said(await wire.turn("/shout \n two words ")) == "TWO WORDS"
        assert said(await wire.turn("/shouting")) == "/shouting"


async def test_half_a_surrogate_pair_is_sent_and_replayed_alike(version):
    async def stutter(turn):
        for words in ("", "a\ud800", "\n{b"):
            await turn.say(words)

    async with talking(agent_of(stutter), version) as wire:
        assert said(await wire.turn("go")) == said(await wire.load()) == "a\ufffd\n{b"


async def test_what_is_too_large_to_send_does_not_spoil_the_history(version):
    async def overdo(turn):
        for _ in range(2):
            with pytest.raises(LimitError):
                await turn.say("x" * 5000)
            await turn.say("é" * 500)

    async with talking(agent_of(overdo), version, limits=Limits(max_message_bytes=4000)) as wire:
        assert said(await wire.turn("go")) == said(await wire.load()) == "é" * 1000


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_long_turn_takes_memory_near_the_size_of_its_text(caplog):
    caplog.set_level(logging.ERROR)
    count, word, peaks = 40_000, "some token", []
    agent = Agent("long", store=MemoryStore())

    @agent.prompt
    async def stream(turn):
        tracemalloc.start()
        for number in range(count):
            await turn.say(f"{word}{number % 10}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    async with (
        served(agent, limits=Limits()) as transport,
        v1.connect(transport, limits=Limits(max_incoming=64)) as client,
    ):
        await client.initialize(protocol_version=1)
        session = await client.session_new(cwd="/", mcp_servers=[])
        await client.session_prompt(session_id=session.session_id, prompt=[])
    assert peaks[0] < 2 * count * (len(word) + 1)


def test_mistakes_in_declarations_are_named():
    agent = Agent("test")

    def blocking(turn): ...

    for mistake, words in [
        (agent.acp_makers, "no prompt function"),
        (lambda: agent.prompt(blocking), "async def"),
        (lambda: agent.lifespan(obey), "yields once"),
        (lambda: agent.command("/x", "X"), "slash"),
        (lambda: agent.option("o", "O", ["a"], default="b"), "default"),
        (lambda: agent.option("o", "O", []), "choices"),
        (lambda: Agent("test", accepts="image"), "accepts takes a list"),
        (lambda: Agent("test", store="sessions.db"), "SqlStore"),
    ]:
        with pytest.raises(UsageError, match=words):
            mistake()


@pytest.mark.parametrize("update", ["Hello", {"sessionUpdate": "plan"}, v1.Plan(entries=[])], ids=["str", "dict", "v1"])
async def test_only_an_update_of_v2_can_be_sent(version, update):
    async def reply(turn):
        with pytest.raises(UsageError, match=r"give an update of acpgen\.v2"):
            await turn.send(update)

    async with talking(agent_of(reply), version) as wire:
        await wire.turn("go")
