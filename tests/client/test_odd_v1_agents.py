"""What a v1 agent says in a form that v1 does not list reaches the user, and what it says apart stays apart."""

import asyncio

import pytest

from acpgen.client import allow_kinds, patch_text
from acpgen.rpc import RemoteError, UserCodeError
from tests.client.wire import text, wired

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_tool_call_keeps_a_kind_a_status_and_content_that_v1_does_not_list():
    content = [{"type": "table", "rows": [1]}, {"type": "content", "content": text("ok")}]
    content.append({"type": "content", "content": {"type": "video", "uri": "file:///a"}})
    async with wired(1) as (wire, session):
        running = await wire.begin(session)
        await wire.tool("a", kind="shell", status="running", content=[*content, 5])
        await wire.tool("b", kind="read", status="in_progress")
        await wire.update("tool_call_update", toolCallId="b", kind=5, status="cancelled", content=content[:1])
        first, second = (await running.end()).tool_calls
    assert (first.kind, first.status, first.to_dict()["content"]) == ("shell", "running", content)
    assert (second.kind, second.finished, second.to_dict()["content"]) == ("read", True, content[:1])


async def test_a_kind_that_v1_does_not_list_is_no_consent():
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
    async with wired(1, permissions=allow_kinds("read")) as (wire, _):
        await wire.tool("t", kind="read")
        await wire.update("tool_call_update", toolCallId="t", kind="shell")
        reply = await wire.call("session/request_permission", toolCall={"toolCallId": "t"}, options=options)
    assert reply["result"]["outcome"] == {"outcome": "cancelled"}


async def test_a_missing_label_costs_no_call_link_or_permission():
    async with wired(1, permissions=lambda asked: True) as (wire, session):
        running = await wire.begin(session)
        await wire.update("tool_call", toolCallId="t", kind="read")
        await wire.update("agent_message_chunk", content={"type": "resource_link", "uri": "file:///a"})
        options = [{"optionId": "yes", "kind": "allow_once"}]
        reply = await wire.call("session/request_permission", toolCall={"toolCallId": "t"}, options=options)
        turn = await running.end()
    assert reply["result"]["outcome"]["optionId"] == "yes"
    assert ([call.kind for call in turn.tool_calls], turn.text) == (["read"], "[file:///a](file:///a)")


@pytest.mark.parametrize(
    "said", [{"error": "No quota"}, {"error": {"message": "No quota"}}, {"message": "No quota"}], ids=str
)
async def test_a_failed_turn_says_why_in_whatever_form_the_agent_did(said):
    async with wired(1) as (wire, session):
        with pytest.raises(RemoteError, match="No quota") as failure:
            await (await wire.begin(session)).end("error", **said, _meta={"retry": 5})
    assert failure.value.data == said | {"_meta": {"retry": 5}}


async def test_one_odd_model_does_not_hide_the_others():
    models = {"currentModelId": "a", "availableModels": [{"modelId": "a"}, {"name": "No id"}, {"modelId": "b"}]}
    async with wired(1, opened={"models": models}) as (_, session):
        assert [each.value for each in session.view.model.options] == ["a", "b"]


async def test_a_terminal_id_that_comes_again_starts_afresh():
    async with wired(1) as (wire, session):
        calls = []
        for word, ending in [("one", {"terminal_exit": {"terminal_id": "x", "exit_code": 3}}), ("two", {})]:
            running = await wire.begin(session)
            shown = [{"type": "terminal", "terminalId": "x"}]
            await wire.tool("t", content=shown, _meta={"terminal_info": {"terminal_id": "x"}})
            output = {"terminal_output_delta": {"terminal_id": "x", "data": word}}
            await wire.update("tool_call_update", toolCallId="t", _meta=output | ending)
            calls += (await running.end()).tool_calls
    assert [(call.output, call.exit_code) for call in calls] == [("one", 3), ("two", None)]


async def test_a_fragment_takes_its_line_from_an_earlier_update_of_its_call():
    async with wired(1) as (wire, session):
        await wire.tool("t", locations=[{"path": "/f", "line": 21}])
        diff = {"type": "diff", "path": "/f", "oldText": "a\nb\n", "newText": "a\nc\n"}
        await wire.update("tool_call_update", toolCallId="t", status="completed", content=[diff])
        await wire.settle()
    assert "@@ -21,2 " in patch_text(session.view.tool_calls["t"].content[0])


@pytest.mark.parametrize("version", [1, 2])
async def test_what_is_said_around_a_plan_is_kept_apart(version):
    async with wired(version) as (wire, session):
        running = await wire.begin(session)
        await wire.say("I will plan")
        if version == 1:
            await wire.update("plan", entries=[])
        else:
            await wire.update("plan_update", plan={"type": "items", "planId": "main", "entries": []})
        await wire.say("Done.")
        turn = await running.end()
    assert (turn.text, turn.last_message) == ("I will plan\n\nDone.", "Done.")


@pytest.mark.parametrize("awaits", [False, True])
async def test_a_cancel_that_nobody_asked_for_in_on_update_comes_out_of_the_turn(awaits):
    async def wait(future):
        await future

    def on_update(session, update):
        if update.session_update != "agent_message_chunk":
            return None
        (future := asyncio.Future()).cancel()
        return wait(future) if awaits else future.result()

    async with wired(1, on_update=on_update) as (wire, session):
        running = await wire.begin(session)
        await wire.say("Hello")
        with pytest.raises(UserCodeError, match="on_update raised CancelledError"):
            await running.end()


@pytest.mark.parametrize("announced", [{}, {"_meta": {"terminal_info": {"terminal_id": "x"}}}])
@pytest.mark.parametrize("last", [{}, {"content": []}, {"content": [{"type": "terminal", "terminalId": "x"}]}])
async def test_a_terminal_that_only_meta_names_belongs_to_its_call(announced, last):
    async with wired(1) as (wire, session):
        running = await wire.begin(session)
        await wire.tool("t", **announced)
        for word in ("one", "two"):
            output = {"terminal_output_delta": {"terminal_id": "x", "data": word}}
            await wire.update("tool_call_update", toolCallId="t", _meta=output)
        ending = {"terminal_exit": {"terminal_id": "x", "exit_code": 3}}
        await wire.update("tool_call_update", toolCallId="t", status="completed", _meta=ending, **last)
        [call] = (await running.end()).tool_calls
    assert (call.output, call.exit_code) == ("onetwo", 3)
