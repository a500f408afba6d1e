"""What a harness or a web back end needs: JSON, forks, `_meta`, attachments, subagents' calls and any method."""

import base64
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpgen import v1, v2, v2_unstable
from acpgen.client import View
from acpgen.client._attachments import MAX_BYTES
from acpgen.rpc import CapabilityError, DecodeError, LimitError, RemoteError, UsageError, codec
from acpgen.v2 import pydantic as v2_pydantic
from tests.client.wire import greeted, text, wired

pytestmark = pytest.mark.anyio
both_versions = pytest.mark.parametrize("version", [1, 2])
SAVED = Path(__file__).with_name("formats") / "view-1.json"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def update(kind, /, **members):
    return {"sessionUpdate": kind, **members}


UPDATES = [
    update("user_message", messageId="u", content=[text("one"), text("two")]),
    update("agent_message_chunk", messageId="m", content=text("I will")),
    update("agent_message_chunk", messageId="m", content=text("!") | {"_meta": {"k": 1}}),
    update("agent_thought", messageId="m", content=[{"type": "_chart", "points": [1]}], _meta={"a": 1}),
    update("tool_call_update", toolCallId="t", title="Run", kind="execute", rawInput={"command": "ls"}),
    update("agent_message_chunk", messageId="m", content=text("Done")),
    update("tool_call_content_chunk", toolCallId="t", content={"type": "content", "content": text("x")}),
    update("tool_call_content_chunk", toolCallId="t", content={"type": "content", "content": text("y")}),
    update("tool_call_update", toolCallId="r", title=None, content=[{"type": "terminal", "terminalId": "x"}]),
    update("terminal_output_chunk", terminalId="x", data=base64.b64encode(b"out\xff").decode()),
    update("terminal_update", terminalId="x", command="ls", exitStatus={"exitCode": 3}),
    update("plan_update", plan={"type": "markdown", "planId": "p", "content": "# Plan"}),
    update("subagent_update", sessionId="c", state={"state": "idle", "stopReason": "end_turn"}),
    update("session_message", messageId="m", senderSessionId="c", content=[text("hi")]),
    update("compaction_summary_chunk", compactionId="k", content=text("so far")),
    update("usage_update", used=1, size=2, cost={"amount": 0.5, "currency": "EUR"}),
    update("session_info_update", title="Title"),
    update("available_commands_update", availableCommands=[{"type": "command", "name": "x", "description": ""}]),
    update(
        "config_option_update", configOptions=[{"type": "boolean", "configId": "b", "name": "B", "currentValue": True}]
    ),
    update("state_update", state="running", background=[{"type": "terminal", "terminalId": "x"}]),
    update("_acme", x=1),
]


def view_of(updates):
    view = View()
    for each in updates:
        view.apply(codec.from_wire(each, v2.SessionUpdate))
    return view


def typed_parts(view):
    return (
        [
            (type(record), getattr(record, "text", None), getattr(record, "content", None) or [])
            for record in view.timeline
        ],
        [(call.output, call.exit_code) for call in view.tool_calls.values()],
        [each.state for each in view.subagents.values()],
        (view.plans, view.state, view.commands, view.config_options, view.usage.cost, view.info.title),
        view.other_updates,
    )


@given(st.lists(st.sampled_from(UPDATES), max_size=30))
def test_a_view_survives_json(updates):
    view = view_of(updates)
    for saved in (view.to_json(), view.to_dict(), b"\xef\xbb\xbf" + view.to_json().encode()):
        assert typed_parts(View.from_json(saved)) == typed_parts(view)
    assert View.from_json(view.to_json()).to_dict() == view.to_dict() == json.loads(view.to_json())


def test_records_encode_inside_other_values():
    from fastapi.encoders import jsonable_encoder

    view = view_of(UPDATES)
    value = {"calls": [*view.tool_calls.values()], "view": view}
    assert jsonable_encoder(value) == codec.to_wire(value)
    assert [(call["output"], call["exitCode"]) for call in codec.to_wire(value)["calls"]] == [
        ("xy", None),
        ("out\ufffd", 3),
    ]


def test_a_view_saved_in_format_1_opens_whole():
    assert typed_parts(View.from_json(SAVED.read_bytes())) == typed_parts(view_of(UPDATES))


def test_what_another_pin_saved_is_kept():
    saved = view_of(UPDATES).to_dict()
    saved["timeline"] += [{"type": "bookmark", "bookmarkId": "b"}, {"type": "agent_message", "id": "renamed"}]
    saved["timeline"][0]["mood"] = "calm"
    saved["timeline"][0]["content"][0]["font"] = "serif"
    saved["stores"]["state"] = {"state": "idle", "stopReason": "end_turn", "usage": {"totalTokens": 1}}
    saved["stores"]["weather"] = {"sky": "blue"}
    again = View.from_json(View.from_json(saved).to_json()).to_json()
    assert all(word in again for word in ("bookmarkId", "renamed", "calm", "serif", "totalTokens", "blue"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "no format"),
        ('{"format": 2}', "newer acpgen"),
        ('{"format": 1}', "timeline"),
        ('{"format": 1, "timeline": [], "otherUpdates": [], "stores": {"usage": 3}}', "stores.usage"),
    ],
)
def test_json_that_is_no_view_is_refused(data, cause):
    with pytest.raises(DecodeError, match=cause):
        View.from_json(data)


@both_versions
async def test_meta_goes_both_ways(version):
    method = {"type": "agent", "name": "Key", "id" if version == 1 else "methodId": "key"}
    hello = {"_meta": {"from": "agent"}, "authMethods": [method]}
    options = {"setup": {"meta": {"on": "session"}}, "opened": {"_meta": {"n": 1}}, "meta": {"on": "hello"}}
    async with wired(version, hello, **options) as (wire, session):
        assert wire.hello["params"]["_meta"] == {"on": "hello"}
        assert (session.agent.meta, session.meta) == ({"from": "agent"}, {"n": 1})
        done = wire.soon(session.agent.login, "key", meta={"on": "login"})
        await wire.reply(request := await wire.expect("authenticate" if version == 1 else "auth/login"))
        await done()
        running = await wire.begin(session, meta={"on": "prompt"})
        await running.end()
        assert [each["params"]["_meta"] for each in (request, running.request)] == [{"on": "login"}, {"on": "prompt"}]


@both_versions
async def test_a_fork_starts_from_the_history_and_goes_its_own_way(version):
    async with wired(version) as (wire, session):
        with pytest.raises(CapabilityError, match="fork"):
            await session.fork()
    hello = {"agentCapabilities": {"sessionCapabilities": {"fork": {}}}}
    async with wired(version, hello if version == 1 else {"capabilities": {"session": {"fork": {}}}}) as (
        wire,
        session,
    ):
        await wire.say("shared")
        await wire.settle()
        forking = wire.soon(session.fork, "/copy")
        await wire.reply(request := await wire.expect("session/fork"), sessionId="f")
        fork = await forking()
        await wire.say("own", "n", session="f")
        await wire.settle()
    assert (request["params"]["sessionId"], request["params"]["cwd"], fork.id, fork.cwd) == ("s", "/copy", "f", "/copy")
    assert [[each.text for each in one.view.messages] for one in (session, fork)] == [["shared"], ["shared", "own"]]


@both_versions
async def test_a_turn_gives_the_calls_that_its_subagents_made(version):
    async with wired(version) as (wire, session):
        running = await wire.begin(session)
        await wire.update("subagent_update", sessionId="child")
        await wire.tool("a", session="child")
        await wire.update("subagent_update", sessionId="grandchild", session="child")
        await wire.tool("b", session="grandchild")
        first = await running.end()
        await wire.tool("between", session="child")
        await wire.settle()
        running = await wire.begin(session)
        await wire.tool("c", session="grandchild")
        second = await running.end()
    ids = [
        {key: [c.tool_call_id for c in calls] for key, calls in t.subagent_tool_calls.items()} for t in (first, second)
    ]
    assert ids == [{"child": ["a"], "grandchild": ["b"]}, {"grandchild": ["c"]}]


def accepting(version, *kinds):
    if version == 1:
        return {"agentCapabilities": {"promptCapabilities": dict.fromkeys(kinds, True)}}
    return {"capabilities": {"session": {"prompt": {kind: {} for kind in kinds}}}}


ALL = ("image", "audio", "embeddedContext")


@both_versions
@pytest.mark.parametrize(
    ("name", "data", "accepts", "remote", "expected"),
    [
        ("a b.PNG", b"\x89PNG", ALL, False, {"type": "image", "mimeType": "image/png", "data": "iVBORw=="}),
        ("a.png", b"\x89PNG", (), False, {"type": "resource_link", "name": "a.png", "size": 4}),
        ("a.wav", b"RIFF\0", ALL, False, {"type": "audio"}),
        ("a.svg", b"<svg/>", ALL, False, {"type": "resource", "text": "<svg/>"}),
        ("a.ts", b"\xef\xbb\xbfone\r\n", ALL, False, {"type": "resource", "text": "one\r\n"}),
        ("a.txt", b"one", (), False, {"type": "resource_link"}),
        ("a.txt", b"one", (), True, {"type": "text", "text": "The file a.txt:\n\none"}),
        ("a.pdf", b"%PDF\0", ALL, False, {"type": "resource_link", "mimeType": "application/pdf"}),
        ("a.pdf", b"%PDF\0", ALL, True, {"type": "resource", "blob": "JVBERgA="}),
    ],
)
async def test_a_file_goes_in_the_best_form_that_the_agent_accepts(
    version, name, data, accepts, remote, expected, tmp_path
):
    (path := tmp_path / name).write_bytes(data)
    async with wired(version, accepting(version, *accepts), remote=remote) as (wire, session):
        running = await wire.begin(session, ["See", path, "now"])
        await running.end()
    before, block, after = running.request["params"]["prompt"]
    flat = block | block.get("resource", {})
    assert (before, after, flat.get("uri", path.as_uri())) == (text("See"), text("now"), path.as_uri())
    assert expected.items() <= flat.items()


@pytest.mark.posix("needs a named pipe")
async def test_a_file_that_cannot_be_attached_is_named_and_nothing_is_sent(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "binary").write_bytes(b"\0")
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    faults = {"missing": UsageError, "pipe": UsageError, "binary": CapabilityError, "large": LimitError}
    async with wired(2, remote=True) as (wire, session):
        for name, fault in faults.items():
            with pytest.raises(fault, match=f"cannot attach .*{name}"):
                await session.prompt(tmp_path / name)
        await wire.settle()
    async with wired(2, accepting(2, *ALL)) as (wire, session):
        running = await wire.begin(session, [tmp_path / "large", tmp_path])
        await running.end()
    assert [block["type"] for block in running.request["params"]["prompt"]] == ["resource_link"] * 2


@both_versions
@pytest.mark.parametrize("package", [v1, v2_unstable, v2_pydantic])
async def test_values_of_other_packages_are_taken_by_their_wire_form(version, package):
    hello = {"capabilities": {"session": {"mcp": {"stdio": {}}}}} if version == 2 else {}
    setup = {"mcp_servers": [package.McpServerStdio(name="m", command="/m", args=["a"], env=[])]}
    options = {
        "elicit": lambda _: package.ElicitationDeclineAction(),
        "info": package.Implementation(name="n", version="1"),
    }
    async with wired(version, hello, setup=setup, **options) as (wire, session):
        running = await wire.begin(session, package.TextContent(text="hi"))
        form = {"type": "object", "properties": {}}
        answer = await wire.call("elicitation/create", mode="form", message="?", requestedSchema=form)
        await running.end()
    assert (running.request["params"]["prompt"], answer["result"]) == ([text("hi")], {"action": "decline"})


@both_versions
@pytest.mark.parametrize("package", [v2, v2_unstable, v2_pydantic])
async def test_any_generated_method_can_be_called_and_handled(version, package):
    async def completed(params):
        heard.append(params)

    heard, methods = [], package.methods
    hello = {"agentCapabilities": {"sessionCapabilities": {"title": {}}}}
    hello = hello if version == 1 else {"capabilities": {"session": {"title": {}}}}
    async with wired(version, hello, handlers={methods.ELICITATION_COMPLETE: completed}) as (wire, session):
        request = package.SetSessionTitleRequest(session_id="s", title="T")
        result = wire.soon(session.agent.call, methods.SESSION_SET_TITLE, request)
        await wire.reply(await wire.expect("session/set_title"), title="Tidied")
        assert await result() == package.SetSessionTitleResponse(title="Tidied")
        await wire.send(method="elicitation/complete", params={"elicitationId": "e"})
        await wire.settle()
    assert (session.view.info.title, heard) == ("Tidied", [package.CompleteElicitationNotification(elicitation_id="e")])


async def test_a_method_that_v1_lacks_is_refused_locally():
    async with greeted(1) as (_, agent):
        with pytest.raises(CapabilityError, match="v1, which has no tool_call/cancel"):
            await agent.call(v2.methods.TOOL_CALL_CANCEL, v2.CancelToolCallRequest(session_id="s", tool_call_id="t"))


async def test_a_repeated_key_reports_its_turn_as_it_ended():
    async def repeat(content, key, message_id, **result):
        turn = wire.soon(session.prompt, content, idempotency_key=key)
        await wire.reply(await wire.expect("session/prompt"), messageId=message_id, **result)
        return await turn()

    async with wired(2) as (wire, session):
        await wire.update("user_message", messageId="old", content=[text("go")])
        await wire.say("before", "b")
        failed = await wire.begin(session, idempotency_key="a")
        with pytest.raises(RemoteError):
            await failed.end("error", error={"code": 7, "message": "Quota"})
        await (await wire.begin(session)).end()
        with pytest.raises(RemoteError, match="Quota"):
            await repeat("go", "a", f"u{failed.request['id']}")
        with pytest.raises(UsageError, match="another prompt"):
            await repeat("stop", "a", f"u{failed.request['id']}")
        turn = await repeat("go", "b", "old", _meta={"acpgen/ending": {"stopReason": "max_tokens"}})
        assert (turn.text, turn.stop_reason) == ("before", "max_tokens")
        turn = await repeat("go", "c", "not in the view", _meta={"acpgen/ending": {"stopReason": "refusal"}})
        assert (turn.text, turn.stop_reason) == ("", "refusal")


async def test_reconnect_waits_for_a_store_that_is_down_but_not_for_one_that_is_full():
    async def refuse(reason):
        error = {"code": -32603, "message": reason, "data": {"reason": reason}}
        await wire.send(id=(await wire.expect("session/resume"))["id"], error=error)

    async with wired(2) as (wire, session):
        done = wire.soon(session.agent.reconnect, force=True)
        await wire.greetings.acquire()
        await refuse("store_unavailable")
        await refuse("store_full")
        with pytest.raises(RemoteError, match="store_full"):
            await done()
