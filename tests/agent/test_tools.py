"""Tool calls, permissions, and the client's files, terminals and forms."""

import enum
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

import anyio
import pydantic
import pytest

from acpgen.rpc import CapabilityError, DecodeError, UsageError
from tests.agent.wire import PERMISSION, agent_of, choose, of_kind, said, states, statuses, talking, text
from tests.support import response

pytestmark = pytest.mark.anyio

INTERNAL = {"code": -32603, "message": "Internal error"}
FORMS = {"elicitation": {"form": {}, "url": {}}}


def shown(updates):
    """The content that a client ends up showing for one tool call."""
    items = []
    for update in updates:
        if update["sessionUpdate"] == "tool_call_content_chunk":
            items.append(update["content"])
        elif update["sessionUpdate"].startswith("tool_call"):
            items = list(update.get("content", items))
    return items


async def test_status_follows_the_block(version):
    async def work(turn):
        async with turn.tool("Work", kind="execute", name="sh", raw_input={"a": 1}, locations=[("a.py", 3)]) as tool:
            await tool.output("started")
            tool.raw_output = {"b": 2}
            if turn.text == "raise":
                raise RuntimeError("a secret")
            if turn.text == "fail":
                await tool.fail("no")
            if turn.text == "wait":
                await anyio.sleep_forever()

    async with talking(agent_of(work), version) as wire:
        updates = await wire.turn("succeed")
        assert statuses(updates) == ["pending", "in_progress", "completed"]
        first, *later = of_kind(updates, "tool_call", "tool_call_update")
        assert first == {
            "sessionUpdate": "tool_call" if version == 1 else "tool_call_update",
            "toolCallId": first["toolCallId"],
            "title": "Work",
            "kind": "execute",
            "name": "sh",
            "status": "pending",
            "rawInput": {"a": 1},
            "locations": [{"path": "/project/a.py", "line": 3}],
        }
        assert [update["rawOutput"] for update in later if "rawOutput" in update] == [{"b": 2}]
        assert statuses(await wire.turn("raise", INTERNAL))[-1] == "failed"
        assert statuses(await wire.turn("fail"))[-1] == "failed"
        since, call_id = len(wire.log), await wire.begin("wait")
        await wire.until_update("tool_call_update", since)
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        assert statuses(wire.take())[-1] == ("failed" if version == 1 else "cancelled")
    assert "a secret" not in str(wire.log)


async def test_a_tool_call_left_open_ends_with_its_turn(version):
    async def leak(turn):
        await turn.tool("Leak").__aenter__()

    async with talking(agent_of(leak), version) as wire:
        assert statuses(await wire.turn("go")) == ["pending", "failed" if version == 1 else "cancelled"]


async def test_single_items_cannot_be_cancelled():
    async with talking(agent_of(guarded), 2) as wire:
        assert (await wire.refusal("tool_call/cancel", sessionId=wire.session, toolCallId="t")).code == -32602
        assert (await wire.refusal("terminal/cancel", sessionId="other", terminalId="t")).code == -32002


async def guarded(turn):
    async with turn.tool("Delete", kind="delete") as tool:
        await turn.say(str(await tool.ask_permission("It is old", remember=turn.text or None)))


@pytest.mark.parametrize(
    ("outcome", "allowed"),
    [
        ({"outcome": "selected", "optionId": "allow"}, True),
        ({"outcome": "selected", "optionId": "reject"}, False),
        ({"outcome": "selected", "optionId": "allow_always"}, False),  # It was not offered.
        ({"outcome": "cancelled"}, False),
    ],
)
async def test_only_an_offered_yes_is_permission(version, outcome, allowed):
    async with talking(agent_of(guarded), version) as wire:
        wire.answers[PERMISSION] = lambda params: {"outcome": outcome}
        updates = await wire.turn("")
        [asked] = wire.requests(PERMISSION)
    assert said(updates) == str(allowed)
    assert statuses(updates) == (["pending", "in_progress", "completed"] if allowed else ["pending", "failed"])
    assert [option["kind"] for option in asked["options"]] == ["allow_once", "reject_once"]
    if version == 1:
        assert asked["toolCall"]["content"] == [{"type": "content", "content": text("It is old")}]
    else:
        assert (asked["title"], asked["description"]) == ("Delete", "It is old")
        assert states(updates) == ["running", "requires_action", "running", "idle"]
    call = asked.get("toolCall") or asked["subject"]["toolCall"]
    assert (call["title"], call["kind"], "sessionUpdate" in call) == ("Delete", "delete", False)


@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"outcome": {"outcome": "later"}}},
        {"result": None},
        {"error": {"code": -32601, "message": "Method not found"}},
        {"error": {"code": -32800, "message": "Request cancelled"}},
    ],
)
async def test_an_answer_that_is_no_choice_refuses_the_call_and_spares_the_turn(version, answer):
    async with talking(agent_of(guarded), version) as wire:
        call_id = await wire.begin("")
        await wire.peer.send({"jsonrpc": "2.0", "id": (await wire.until_request(PERMISSION))["id"], **answer})
        assert await wire.ending(call_id) == "end_turn"
    assert (said(updates := wire.take()), statuses(updates)) == ("False", ["pending", "failed"])


async def test_always_is_remembered_for_its_key_and_across_connections(version):
    agent = agent_of(guarded)
    async with talking(agent, version) as wire:
        wire.answers[PERMISSION] = choose("allow_always")
        assert said(await wire.turn("a")) == "True"
        wire.answers[PERMISSION] = choose("reject_always")
        assert said(await wire.turn("b")) == "False"
    async with talking(agent, version, session=False) as later:
        await later.load(wire.session)
        assert [said(await later.turn(key)) for key in "ab"] == ["True", "False"]
        assert later.requests(PERMISSION) == []


async def test_a_cancel_withdraws_the_permission_request_and_ignores_a_late_yes(version):
    async with talking(agent_of(guarded), version) as wire:
        call_id = await wire.begin("")
        asked = await wire.until_request(PERMISSION)
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        assert wire.requests("$/cancel_request") == [{"requestId": asked["id"]}]
        assert states(wire.take()) == ["running", "requires_action", "idle"][: 3 * (version - 1)]
        await wire.peer.send(response(asked["id"], choose("allow")(None)))
        await wire.settle()
        assert wire.take() == []


@pytest.mark.parametrize("outcome", [{"outcome": "cancelled"}, {"outcome": "selected", "optionId": "allow"}])
async def test_an_answer_that_comes_with_the_cancel_does_not_outrun_it(version, outcome):
    async with talking(agent_of(guarded), version) as wire:
        call_id = await wire.begin("")
        asked = await wire.until_request(PERMISSION)
        cancel = {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": wire.session}}
        await wire.peer.send(cancel, response(asked["id"], {"outcome": outcome}))
        assert await wire.ending(call_id) == "cancelled"
        assert said(wire.take()) == ""


async def test_requires_action_waits_until_nothing_else_can_run():
    finish = anyio.Event()

    async def both(turn):
        async with anyio.create_task_group() as tasks, turn.tool("Busy"):
            tasks.start_soon(turn.ask_permission, "Go on?")
            await finish.wait()

    async with talking(agent_of(both), 2) as wire:
        call_id = await wire.begin("go")
        asked = await wire.until_request(PERMISSION)
        assert states(wire.take()) == ["running"]
        finish.set()
        await wire.until_update("state_update", len(wire.log))
        await wire.peer.send(response(asked["id"], choose("allow")(None)))
        await wire.ending(call_id)
        assert states(wire.take()) == ["requires_action", "running", "idle"]


@pytest.mark.parametrize("replayed_in", [1, 2])
async def test_a_diff_suits_each_version_also_in_replay(version, replayed_in):
    async def edit(turn):
        async with turn.tool("Edit", kind="edit") as tool:
            await tool.diff("a.txt", "old\n", "new\n")

    path = "/project/a.txt"
    patch = f"diff --git {path} {path}\n--- {path}\n+++ {path}\n@@ -1,1 +1,1 @@\n-old\n+new\n"
    expected = {
        1: {"type": "diff", "path": "/project/a.txt", "oldText": "old\n", "newText": "new\n"},
        2: {
            "type": "diff",
            "changes": [{"operation": "modify", "path": "/project/a.txt", "fileType": "text"}],
            "patch": {"format": "git_patch", "text": patch},
        },
    }
    agent = agent_of(edit)
    async with talking(agent, version) as wire, talking(agent, replayed_in, session=False) as other:
        assert shown(await wire.turn("go")) == [expected[version]]
        assert shown(await other.load(wire.session)) == [expected[replayed_in]]


async def test_v1_gets_all_of_a_long_output_without_a_resend_for_each_line():
    lines = [f"line {number}" for number in range(1000)]

    async def chatter(turn):
        async with turn.tool("Build") as tool:
            for line in lines:
                await tool.output(line)
            await anyio.sleep_forever()

    async with talking(agent_of(chatter), 1) as wire:
        await wire.begin("go")
        await wire.until(lambda m: len(m.get("params", {}).get("update", {}).get("content", ())) == len(lines))
        for updates in (wire.take(), await wire.load()):
            assert [item["content"]["text"] for item in shown(updates)] == lines
            assert sum(len(update.get("content", ())) for update in updates) < 10 * len(lines)


async def test_files_are_the_clients_where_v1_offers_them(version):
    async def copy(turn):
        if turn.can("read_file") and turn.can("write_file"):
            await turn.write_file("b", await turn.read_file("a", line=2, limit=1, meta={"k": 1}))
        else:
            for attempt in (turn.read_file("a"), turn.write_file("b", "")):
                with pytest.raises(CapabilityError):
                    await attempt
            await turn.say("cannot")

    async with talking(agent_of(copy), version) as wire:
        assert said(await wire.turn("go")) == "cannot"
    async with talking(agent_of(copy), 1, {"fs": {"readTextFile": True, "writeTextFile": True}}) as wire:
        wire.answers = {"fs/read_text_file": lambda params: {"content": "é"}, "fs/write_text_file": lambda params: {}}
        await wire.turn("go")
    assert wire.requests("fs/read_text_file") == [
        {"sessionId": wire.session, "path": "/project/a", "line": 2, "limit": 1, "_meta": {"k": 1}}
    ]
    assert wire.requests("fs/write_text_file") == [{"sessionId": wire.session, "path": "/project/b", "content": "é"}]


async def make(turn):
    async with turn.tool("Make", kind="execute") as tool:
        result = await tool.run(["make", "all"], env={"CC": "cc"})
        await turn.say(f"{result.exit_code} {result.output}")


TERMINAL = {
    "terminal/create": lambda params: {"terminalId": "t"},
    "terminal/wait_for_exit": lambda params: {"exitCode": 2},
    "terminal/output": lambda params: {"output": "broken", "truncated": False},
    "terminal/release": lambda params: {},
}


async def test_a_terminal_is_shown_released_and_replayed_as_text():
    async with talking(agent_of(make), 1, {"terminal": True}) as wire:
        wire.answers = TERMINAL
        updates = await wire.turn("go")
        assert (said(updates), statuses(updates)[-1]) == ("2 broken", "failed")
        reason = {"type": "content", "content": text("The command ended with exit code 2.")}
        assert shown(updates) == [{"type": "terminal", "terminalId": "t"}, reason]
        [created] = wire.requests("terminal/create")
        assert (created["command"], created["args"], created["cwd"]) == ("make", ["all"], "/project")
        assert len(wire.requests("terminal/release")) == 1
        assert shown(await wire.load()) == [{"type": "content", "content": text("broken")}, reason]


@pytest.mark.parametrize("slow", ["terminal/create", "terminal/wait_for_exit"])
async def test_a_cancel_releases_the_terminal_and_keeps_its_output(slow):
    async with talking(agent_of(make), 1, {"terminal": True}) as wire:
        wire.answers = TERMINAL | {slow: None}
        call_id = await wire.begin("go")
        asked = await wire.until_request(slow)
        await wire.cancel()
        await anyio.wait_all_tasks_blocked()
        await wire.peer.send(response(asked["id"], TERMINAL[slow](None)))
        assert await wire.ending(call_id) == "cancelled"
        assert wire.requests("terminal/release") == [{"sessionId": wire.session, "terminalId": "t"}]
        assert shown(await wire.load()) == [{"type": "content", "content": text("broken")}]


async def test_a_command_that_times_out_fails_its_call():
    async def reply(turn):
        async with turn.tool("Make") as tool:
            with timeout:
                await tool.run(["make"])

    timeout = anyio.CancelScope()
    async with talking(agent_of(reply), 1, {"terminal": True}) as wire:
        wire.answers = TERMINAL | {"terminal/wait_for_exit": None}
        call_id = await wire.begin("go")
        await wire.until_request("terminal/wait_for_exit")
        timeout.cancel()
        assert await wire.ending(call_id) == "end_turn"
        assert statuses(wire.take())[-1] == "failed"


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Order:
    size: Size
    count: int = 1
    note: str | None = None
    extras: list[Literal["milk", "sugar"]] = field(default_factory=list)


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0, description="In years")


ORDER_FIELDS = {
    "size": {"type": "string", "title": "Size", "enum": ["large", "small"]},
    "count": {"type": "integer", "default": 1},
    "note": {"type": "string"},
    "extras": {"type": "array", "items": {"type": "string", "enum": ["milk", "sugar"]}, "default": []},
}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("form", "fields", "content", "value"),
    [
        (str, {"answer": {"type": "string"}}, {"answer": "é"}, "é"),
        (bool, {"answer": {"type": "boolean"}}, {"answer": False}, False),
        (Literal["a", "b"], {"answer": {"type": "string", "enum": ["a", "b"]}}, {"answer": "b"}, "b"),
        (Order, ORDER_FIELDS, {"size": "small", "extras": ["milk"]}, Order(Size.SMALL, extras=["milk"])),
        (
            Person,
            {"age": {"type": "integer", "title": "Age", "description": "In years", "minimum": 0}},
            {"age": 3},
            Person(age=3),
        ),
    ],
)
async def test_a_form_comes_from_a_type_and_gives_that_type(version, form, fields, content, value):
    got = []

    async def ask(turn):
        got.append(await turn.ask("Well?", form))
        got.append(await turn.ask("Well?", form))
        with pytest.raises(DecodeError):
            await turn.ask("Well?", form)

    answers = iter([{"action": "accept", "content": content}, {"action": "decline"}, {"action": "accept"}])
    async with talking(agent_of(ask), version, FORMS) as wire:
        wire.answers["elicitation/create"] = lambda params: next(answers)
        assert ("requires_action" in states(await wire.turn("go"))) == (version == 2)
    asked = wire.requests("elicitation/create")[0]
    assert (asked["mode"], asked["message"], asked["sessionId"]) == ("form", "Well?", wire.session)
    properties = asked["requestedSchema"]["properties"]
    if "extras" in properties:
        properties["extras"].setdefault("default", [])  # Older msgspec does not report a default from a factory.
    assert properties == fields
    assert got == [value, None]


async def test_forms_and_pages_need_the_clients_support(version):
    async def ask(turn):
        with pytest.raises(UsageError, match="cannot ask for 'answer'"):
            await turn.ask("Well?", list[int])
        with pytest.raises(UsageError, match=r"cannot ask for .*PurePosixPath"):
            await turn.ask("Well?", PurePosixPath)
        if turn.can("visit"):
            async with turn.visit("Sign in", "https://example.com/") as agreed:
                await turn.say(str(agreed))
        else:
            assert not turn.can("ask")
            with pytest.raises(CapabilityError):
                await turn.ask("Well?")

    async with talking(agent_of(ask), version) as wire:
        await wire.turn("go")
    async with talking(agent_of(ask), version, FORMS) as wire:
        wire.answers["elicitation/create"] = lambda params: {"action": "accept"}
        assert said(await wire.turn("go")) == "True"
    [asked] = wire.requests("elicitation/create")
    assert wire.requests("elicitation/complete") == [{"elicitationId": asked["elicitationId"]}]


async def test_a_lone_string_or_path_is_a_list_of_one(version):
    async def reply(turn):
        await turn.plan("Look")
        async with turn.tool("Read", locations=PurePosixPath("a")) as tool:
            await tool.update(locations="bc")

    async with talking(agent_of(reply), version) as wire:
        updates = await wire.turn("")
    [plan] = of_kind(updates, "plan", "plan_update")
    assert [entry["content"] for entry in plan.get("plan", plan)["entries"]] == ["Look"]
    places = [update["locations"] for update in updates if "locations" in update]
    assert places == [[{"path": "/project/a"}], [{"path": "/project/bc"}]]
