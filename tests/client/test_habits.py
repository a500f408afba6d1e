"""What real agents send outside the stable schema, or against it. See `acpgen._shared.habits`."""

import base64

import anyio
import pytest

from acpgen import v2
from acpgen.client import TokenUsage, allow_kinds, patch_text
from acpgen.rpc import RemoteError, UsageError
from tests.client.wire import text, wired

pytestmark = pytest.mark.anyio
both_versions = pytest.mark.parametrize("version", [1, 2])
CLAUDE = {"agentInfo": {"name": "@agentclientprotocol/claude-agent-acp", "version": "1"}}
GEMINI = {"agentInfo": {"name": "gemini-cli", "version": "1"}}
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def chosen(answer):
    return answer["result"]["outcome"].get("optionId")


async def test_a_v1_turn_that_stops_with_error_fails_and_the_session_goes_on():
    async with wired(1) as (wire, session):
        for ending, message in [({}, "The turn failed"), ({"error": {"code": 7, "message": "Quota"}}, "Quota")]:
            turn = await wire.begin(session)
            with pytest.raises(RemoteError, match=message):
                await turn.end("error", **ending)
            assert not session.view.busy
        assert (await (await wire.begin(session)).end("_paused")).stop_reason == "_paused"


@both_versions
@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"inputTokens": 12, "outputTokens": 3, "totalTokens": 20, "thoughtTokens": 5}, (20, 12, 3, 5)),
        ({"inputTokens": 12.0, "outputTokens": 3, "thoughtTokens": None, "cost": "?"}, (15, 12, 3, None)),
        ({"input_tokens": 1, "output_tokens": 2}, (3, 1, 2, None)),
        ({}, None),
        ("many", None),
    ],
)
async def test_a_turn_has_its_usage_and_meta(version, usage, expected):
    async with wired(version) as (wire, session):
        turn = await (await wire.begin(session)).end(usage=usage, _meta={"quota": 1})
    names = ("total_tokens", "input_tokens", "output_tokens", "thought_tokens")
    assert turn.usage == (expected and TokenUsage(**dict(zip(names, expected, strict=True))))
    assert turn.meta == {"quota": 1}


@both_versions
@pytest.mark.parametrize("second_id", ["m", "n"])
async def test_what_is_said_around_a_tool_call_is_kept_apart(version, second_id):
    async with wired(version) as (wire, session):
        running = await wire.begin(session)
        await wire.say("I will")
        await wire.update("usage_update", used=1, size=2)
        await wire.update("agent_message_chunk", messageId="m", content=text(" lo") | {"_meta": {"k": 1}})
        await wire.say("ok")
        await wire.tool("t")
        await wire.say("It is", second_id)
        await wire.say(" empty.", second_id)
        turn = await running.end()
    assert (turn.text, turn.last_message) == ("I will look\n\nIt is empty.", "It is empty.")
    assert "lookIt" not in "|".join(message.text for message in session.view.messages)


async def test_separate_blocks_are_not_fused():
    seen = []
    link = {"type": "resource_link", "name": "a.py", "uri": "file:///a.py"}
    async with wired(2, on_update=lambda _, update: seen.append(update)) as (wire, session):
        await wire.update("agent_message", messageId="m", content=[text("Build 41"), text("Open tab")])
        await wire.update("agent_message", messageId="n", content=[text("See "), link, text(" now")])
        await wire.tool("t", content=[{"type": "content", "content": text(word)} for word in ("out", "err")])
        for word in ("first", "second"):
            await wire.update("user_message_chunk", messageId="u", content=text(word))
        await wire.settle()
    texts = [message.text for message in session.view.messages]
    assert texts == ["Build 41\nOpen tab", "See [a.py](file:///a.py) now", "first\nsecond"]
    assert (seen[0].content.text, session.view.tool_calls["t"].text) == (texts[0], "out\nerr")


@both_versions
async def test_a_finished_turn_never_changes(version):
    async with wired(version) as (wire, session):
        turns = []
        for word in ("one", "two"):
            running = await wire.begin(session)
            await wire.say(word)
            await wire.tool("t", title=word, content=[{"type": "terminal", "terminalId": "t"}])
            await wire.update("terminal_update", terminalId="t", output={"data": encoded(word)})
            turns.append(await running.end())
        saved = [turn.to_dict() for turn in turns]
        await wire.say("late")
        await wire.update("tool_call_update", toolCallId="t", status="failed")
        await wire.update("terminal_output_chunk", terminalId="t", data=encoded("late"))
        await wire.settle()
    assert [turn.to_dict() for turn in turns] == saved
    assert [(t.messages[0].text, t.tool_calls[0].title, t.tool_calls[0].output) for t in turns] == [
        ("one",) * 3,
        ("two",) * 3,
    ]


def encoded(words):
    return base64.b64encode(words.encode()).decode()


@both_versions
async def test_a_cancel_ends_the_turns_running_calls_whatever_the_stop_reason(version):
    async with wired(version) as (wire, session):
        running = await wire.begin(session)
        await wire.tool("earlier", status="in_progress")
        await running.end()
        running = await wire.begin(session)
        await wire.tool("done", status="completed")
        await wire.tool("running", status="in_progress")
        await session.cancel()
        await wire.expect("session/cancel")
        turn = await running.end("end_turn")
    assert [call.status for call in turn.tool_calls] == ["completed", "cancelled"]
    assert session.view.tool_calls["earlier"].status == "in_progress"


async def test_a_cancel_spares_the_permission_and_the_call_of_a_background_terminal():
    async with wired(2, permissions=lambda asked: anyio.sleep_forever()) as (wire, session):
        running = await wire.begin(session)
        await wire.tool("t", status="in_progress", content=[{"type": "terminal", "terminalId": "x"}])
        await wire.state("running", background=[{"type": "terminal", "terminalId": "x"}])
        subjects = [
            {"type": "command", "command": "make", "cwd": "/", "terminalId": "x"},
            {"type": "tool_call", "toolCall": {"toolCallId": "t"}},
            {"type": "command", "command": "make", "cwd": "/", "terminalId": "other"},
        ]
        for number, subject in enumerate(subjects):
            params = {"sessionId": "s", "title": "Run", "subject": subject, "options": OPTIONS}
            await wire.send(id=number, method="session/request_permission", params=params)
        await wire.settle()
        await session.cancel()
        await wire.expect("session/cancel")
        assert (await wire.expect())["id"] == 2
        await wire.settle()
        assert (await running.end("cancelled")).tool_calls[0].status == "in_progress"


@pytest.mark.parametrize("policy", [allow_kinds("read"), lambda asked: asked.tool_call.kind == "read"])
async def test_a_policy_judges_what_is_asked_for(policy):
    async def ask(subject):
        return chosen(await wire.call("session/request_permission", title="?", subject=subject, options=OPTIONS))

    async with wired(2, permissions=policy) as (wire, session):
        await wire.tool("t", kind="read")
        the_call = {"type": "tool_call", "toolCall": {"toolCallId": "t"}}
        assert await ask(the_call) == "allow_once"
        assert await ask({"type": "command", "command": "make clean", "cwd": "/", "toolCallId": "t"}) == "reject_once"
        assert session.view.tool_calls["t"].kind == "read"
        await wire.update("tool_call_update", toolCallId="t", status="completed")
        assert await ask(the_call) == "reject_once"


async def test_a_command_is_of_the_kind_execute():
    async with wired(2, permissions=allow_kinds("execute")) as (wire, _):
        for subject, expected in [
            ({"type": "command", "command": "make", "cwd": "/"}, "allow_once"),
            ({"type": "_other", "toolCallId": "t"}, "reject_once"),
        ]:
            await wire.tool("t", kind="execute")
            answer = await wire.call("session/request_permission", title="?", subject=subject, options=OPTIONS)
            assert chosen(answer) == expected


async def test_odd_v1_permission_requests_are_answered_and_never_approved():
    asked = []
    async with wired(1, permissions=lambda permission: asked.append(permission) or True) as (wire, _):
        await wire.tool("t", title="Build", rawInput={"command": "make"})
        for options in ([], [{"optionId": "x", "name": "X", "kind": "allow_session"}]):
            call = {"toolCallId": "t", "rawInput": {}}
            assert chosen(await wire.call("session/request_permission", toolCall=call, options=options)) is None
    assert (asked[0].title, asked[0].tool_call.raw_input) == ("Build", {"command": "make"})


async def test_models_are_a_config_option():
    models = {"currentModelId": "a", "availableModels": [{"modelId": "a", "name": "A"}, {"modelId": "b"}]}
    async with wired(1, opened={"models": models}) as (wire, session):
        done = wire.soon(session.set_model, "b")
        request = await wire.expect("session/set_model")
        await wire.send(id=request["id"], result=None)
        await done()
        assert request["params"] == {"sessionId": "s", "modelId": "b"}
        assert [(each.config_id, each.current_value) for each in session.view.config_options] == [("model", "b")]
        with pytest.raises(UsageError, match="it takes 'a', 'b'"):
            await session.set_model("c")
    async with wired(1, opened={"models": {"availableModels": 3}}) as (wire, session):
        assert session.view.model is None


@both_versions
async def test_an_option_is_kept_when_the_answer_lists_none(version):
    choices = [{"value": value, "name": value} for value in "ab"]
    option = {"name": "Model", "type": "select", "currentValue": "a", "options": choices}
    opened = {"configOptions": [option | {"id" if version == 1 else "configId": "model"}]}
    async with wired(version, opened=opened) as (wire, session):
        done = wire.soon(session.set_model, "b")
        await wire.reply(await wire.expect("session/set_config_option"))
        await done()
        assert session.view.model.current_value == "b"


@pytest.mark.parametrize(
    ("hello", "key", "parts"),
    [
        ({}, "terminal_output_delta", ["one\r\n", "two\n"]),
        ({}, "terminal_output", ["one\n", "two\n"]),
        (CLAUDE, "terminal_output", ["one\n", "one\ntwo\n"]),
    ],
)
async def test_a_commands_output_in_meta_becomes_a_terminal(hello, key, parts):
    async with wired(1, hello) as (wire, session):
        running = await wire.begin(session)
        info = {"terminal_info": {"terminal_id": "x", "cwd": "/w"}, "kept": 1}
        await wire.tool("t", content=[{"type": "terminal", "terminalId": "x"}], rawInput={"command": "ls"}, _meta=info)
        for data in [*parts, 5]:
            await wire.update("tool_call_update", toolCallId="t", _meta={key: {"terminal_id": "x", "data": data}})
        ended = {"terminal_exit": {"terminal_id": "x", "exit_code": 3, "signal": None}}
        await wire.update("tool_call_update", toolCallId="t", status="failed", _meta=ended)
        [call] = (await running.end()).tool_calls
    terminal = session.view.terminals["x"]
    assert (call.output, call.exit_code, call.meta) == ("one\ntwo\n", 3, {"kept": 1})
    assert (terminal.command, terminal.cwd, terminal.exit_status.exit_code) == ("ls", "/w", 3)


@pytest.mark.parametrize(
    ("hello", "old", "line", "header", "marked"),
    [
        ({}, "hello", 21, "@@ -21", False),
        ({}, "hello", None, "@@ @@", False),
        ({}, "hello\n", 21, "@@ -21", False),
        (CLAUDE, "hello\n", None, "@@ @@", False),
        ({}, "hello\n", 1, "@@ -1", False),
        (GEMINI, "hello", None, "@@ -1", True),
    ],
)
async def test_a_fragment_gets_no_invented_line_numbers(hello, old, line, header, marked):
    diff = {"type": "diff", "path": "/f", "oldText": old, "newText": old.replace("hello", "bye")}
    async with wired(1, hello) as (wire, session):
        await wire.tool("t", content=[diff], locations=[{"path": "/other", "line": 7}, {"path": "/f", "line": line}])
        await wire.settle()
    patch = patch_text(session.view.tool_calls["t"].content[0])
    assert (f"\n{header}" in patch, "No newline" in patch) == (True, marked)


async def test_what_v1_does_not_list_still_arrives():
    async with wired(1) as (wire, session):
        running = await wire.begin(session, ["g", "o"])
        await wire.update("user_message_chunk", content=text("g"))
        await wire.update("user_message_chunk", content=text("g\n\no"))
        await wire.update("agent_message_chunk", content={"type": "_chart", "points": [1]})
        await wire.tool("t", locations=[{"path": "/f", "line": 0}])
        await wire.update("_acme", x=1)
        await wire.state("idle", stopReason="refusal")
        turn = await running.end()
    assert (turn.stop_reason, turn.messages[0].content[0].extra) == ("end_turn", {"points": [1]})
    assert turn.tool_calls[0].locations == [v2.ToolCallLocation(path="/f")]
    assert [message.text for message in session.view.messages if message.role == "user"] == ["g\no"]
    assert [each.session_update for each in session.view.other_updates] == ["_acme"]


@pytest.mark.parametrize("data", ["not base64!", "b25l\x00", "é"])
async def test_terminal_output_that_is_not_base64_is_ignored(data):
    async with wired(2) as (wire, session):
        await wire.update("terminal_output_chunk", terminalId="x", data=encoded("kept"))
        await wire.update("terminal_output_chunk", terminalId="x", data=data)
        await wire.update("terminal_update", terminalId="x", output={"data": data})
        await wire.settle()
    assert session.view.terminals["x"].text == "kept"


@both_versions
@pytest.mark.parametrize("mode", ["url", "_hologram"])
async def test_an_elicitation_mode_that_was_not_advertised_is_refused(version, mode):
    async with wired(version, elicit=lambda request: v2.ElicitationAcceptAction()) as (wire, _):
        params = {"mode": mode, "message": "?", "url": "https://example.com", "elicitationId": "e"}
        assert (await wire.call("elicitation/create", **params))["error"]["code"] == -32602


async def test_only_gemini_reads_a_missing_file_as_empty(tmp_path):
    for hello, expected in [(GEMINI, {"content": ""}), (CLAUDE, None)]:
        async with wired(1, hello, setup={"cwd": tmp_path}, files=True) as (wire, _):
            assert (await wire.call("fs/read_text_file", path=str(tmp_path / "new"))).get("result") == expected
            assert "outside" in (await wire.call("fs/read_text_file", path=f"{tmp_path}-other"))["error"]["message"]


@pytest.mark.parametrize(("peer", "kind"), [(GEMINI, "text"), (CLAUDE, "resource")])
async def test_gemini_gets_a_file_beside_an_image_as_plain_text(peer, kind, tmp_path):
    for name in ("a.png", "a.txt"):
        (tmp_path / name).write_text("data")
    hello = peer | {"agentCapabilities": {"promptCapabilities": {"image": True, "embeddedContext": True}}}
    async with wired(1, hello) as (wire, session):
        running = await wire.begin(session, [tmp_path / "a.png", tmp_path / "a.txt"])
        await running.end()
    assert [block["type"] for block in running.request["params"]["prompt"]] == ["image", kind]


async def test_usage_that_is_only_in_meta_is_found():
    async with wired(1) as (wire, session):
        quota = {"token_count": {"input_tokens": 8, "output_tokens": 9}}
        assert (await (await wire.begin(session)).end(_meta={"quota": quota})).usage.total_tokens == 17


async def test_opencodes_last_chunks_belong_to_the_turn_although_they_follow_its_result():
    async with wired(1, {"agentInfo": {"name": "OpenCode", "version": "1"}}) as (wire, session):
        turn = wire.soon(session.prompt, "go")
        request = await wire.expect("session/prompt")
        await wire.say("SYST")
        await wire.reply(request, stopReason="end_turn")
        await wire.say("EM")
        assert (await turn()).text == "SYSTEM"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("said", "answer"),
    [({}, "yes"), ({"kind": "read"}, "yes"), ({"kind": "shell"}, "no"), ({"kind": ["execute"]}, "no")],
    ids=str,
)
async def test_a_kind_that_we_cannot_read_is_not_taken_for_the_earlier_one(version, said, answer):
    options = [
        {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
        {"optionId": "no", "name": "No", "kind": "reject_once"},
    ]
    call = {"toolCallId": "t", **said}
    about = {"toolCall": call} if version == 1 else {"title": "T", "subject": {"type": "tool_call", "toolCall": call}}
    async with wired(version, permissions=allow_kinds("read")) as (wire, _):
        await wire.tool("t", kind="read")
        reply = await wire.call("session/request_permission", options=options, **about)
        assert reply["result"]["outcome"]["optionId"] == answer
