"""What a v1 client gets for each v2 update."""

import pytest

from acpgen import v2
from acpgen.rpc import CapabilityError, Limits, UsageError, codec
from tests.agent.wire import agent_of, of_kind, said, statuses, talking, text

pytestmark = pytest.mark.anyio

STEP = {"content": "Look", "priority": "medium", "status": "pending"}
OPTED_IN = {"plan": {}, "session": {"notices": {}, "compaction": {}}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def update(kind, /, **fields):
    return {"sessionUpdate": kind, **fields}


def plan(plan_id, *entries):
    return update("plan_update", plan={"type": "items", "planId": plan_id, "entries": list(entries)})


def tool(**fields):
    return update("tool_call_update", toolCallId="t", **fields)


BEGUN = update("tool_call", toolCallId="t", title="T")
NOTICE = update("notice", severity="info", title="Hi")
WHOLE = update("agent_message", messageId="m", content=[text("a"), text("b")])


def sender(updates):
    async def send(turn):
        try:
            for each in updates:
                await turn.send(codec.from_wire(each, v2.SessionUpdate))
        except CapabilityError as error:
            await turn.say(str(error))

    return agent_of(send)


@pytest.mark.parametrize(
    ("given", "offers", "expected", "logged"),
    [
        ([WHOLE], {}, [update("agent_message_chunk", messageId="m", content=text(each)) for each in "ab"], None),
        ([plan("main", STEP)], {}, [update("plan", entries=[STEP])], None),
        ([plan("main", STEP | {"status": "cancelled"})], {}, [update("plan", entries=[])], "PlanItems.entries"),
        ([update("plan_removed", planId="main")], {}, [update("plan", entries=[])], None),
        ([plan("main", STEP)], OPTED_IN, [plan("main", STEP)], None),
        ([update("plan_removed", planId="main")], OPTED_IN, [update("plan_removed", planId="main")], None),
        ([plan("other", STEP)], OPTED_IN, [plan("other", STEP)], None),
        ([tool(title="T"), tool(status="paused")], {}, [BEGUN, tool(status="in_progress")], None),
        ([tool(title="T"), tool(content=None, kind=None)], {}, [BEGUN, tool(content=[], kind="other")], None),
        ([tool(title="T"), tool(title=None)], {}, [BEGUN, tool()], "clearing of ToolCallUpdate.title"),
        (
            [update("usage_update", size=9), update("usage_update", used=1)],
            {},
            [update("usage_update", used=1, size=9)],
            None,
        ),
        ([NOTICE], OPTED_IN, [NOTICE], None),
        ([NOTICE], {}, [], "Notice"),
    ],
)
async def test_mapped_or_withheld_openly(given, offers, expected, logged, caplog):
    async with talking(sender(given), 1, offers) as wire:
        assert await wire.turn("") == expected
    assert (logged in caplog.text) if logged else not caplog.text


@pytest.mark.parametrize(
    "given",
    [
        [WHOLE, WHOLE],
        [plan("other", STEP)],
        [update("plan_update", plan={"type": "markdown", "planId": "main", "content": "# Plan"})],
        [tool(status="pending")],
        [tool(title="T", content=[{"type": "terminal", "terminalId": "x"}])],
        [tool(title="T", content=[{"type": "diff", "changes": [{"operation": "add", "path": "/a"}]}])],
        [update("terminal_update", terminalId="x")],
        [update("agent_message_chunk", messageId="m", content={"type": "_hologram"})],
        [update("_custom")],
    ],
)
async def test_refused_in_v1_and_left_out_of_its_replay_but_exact_in_v2(given, caplog):
    agent = sender(given)
    async with talking(agent, 1) as old, talking(agent, 2) as new:
        assert "cannot express" in (await old.turn("go"))[-1]["content"]["text"]
        assert (await new.turn(""))[2:-1] == given
        await old.load(new.session)
    assert "left an update out of a replay" in caplog.text


async def test_tool_output_past_the_message_limit_keeps_its_end(caplog):
    lines = [text(f"{number:500}") for number in range(40)]

    async def chatter(turn):
        async with turn.tool("T") as tool:
            for line in lines:
                await tool.output(line["text"])

    async with talking(agent_of(chatter), 1, limits=Limits(max_message_bytes=10_000)) as wire:
        for updates in (await wire.turn("go"), await wire.load()):
            assert statuses(updates)[-1] == "completed"
            shown = [each["content"] for each in of_kind(updates, "tool_call_update") if "content" in each][-1]
            assert [item["content"] for item in shown][-4:] == lines[-4:]
    assert "the start of a tool call's content" in caplog.text


async def test_a_diff_whose_patch_is_too_large_is_left_out_of_a_replay(caplog):
    async def edit(turn):
        async with turn.tool("T") as tool:
            await tool.diff("a", None, "\n" * 4000)
        await turn.say("done")

    agent, limits = agent_of(edit), Limits(max_message_bytes=10_000)
    async with talking(agent, 1, limits=limits) as old, talking(agent, 2, limits=limits) as new:
        await old.turn("go")
        assert said(await new.load(old.session)) == "done"
    assert "left an update out of a replay" in caplog.text


async def test_plan_usage_and_notice_helpers(version):
    async def report(turn):
        await turn.plan(["Look", ("Leap", "in_progress")])
        await turn.usage(5, 10, cost=0.25)
        await turn.notice("Hi")
        with pytest.raises(UsageError, match="library sends"):
            await turn.send(v2.IdleStateUpdate())

    steps = [STEP, STEP | {"content": "Leap", "status": "in_progress"}]
    expected = [
        plan("main", *steps),
        update("usage_update", used=5, size=10, cost={"amount": 0.25, "currency": "USD"}),
    ]
    kinds = ("plan", "plan_update", "usage_update", "notice")
    async with talking(agent_of(report), version, OPTED_IN) as wire:
        assert of_kind(await wire.turn("go"), *kinds) == [*expected, NOTICE]
        assert of_kind(await wire.load(), *kinds) == expected  # A notice is no part of the history.
