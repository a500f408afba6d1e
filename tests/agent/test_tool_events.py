"""Tool calls that follow events, choices of the author's own, child sessions, and work on the agent's machine."""

import os
import sys

import anyio
import pytest

from acpgen import v2
from acpgen.agent import Files
from acpgen.client import connect
from acpgen.rpc import Limits, RpcError, UsageError
from tests.agent.test_tools import shown
from tests.agent.wire import PERMISSION, agent_of, choose, of_kind, said, states, statuses, talking
from tests.platforms import is_running
from tests.support import notification

pytestmark = pytest.mark.anyio


def texts(updates):
    return [item["content"]["text"] for item in shown(updates) if item["type"] == "content"]


def has_status(status):
    return lambda message: message.get("params", {}).get("update", {}).get("status") == status


async def test_a_call_begins_changes_and_ends_by_events(version):
    async def reply(turn):
        await turn.start_tool("grep", id="call_1")
        tool = turn.tools["call_1"]
        await tool.write('{"pat')
        await tool.update(title="grep TODO", kind="search", name="grep", raw_input={"a": 1}, content="Searching")
        for piece in ("one\n", "", "two\n"):
            await tool.write(piece)
        await tool.output("apart")
        await tool.write("three")
        await (tool.end() if turn.text == "succeed" else tool.fail("No such folder"))
        assert not turn.tools
        with pytest.raises(UsageError, match="from its start to its end"):
            await tool.write("late")

    async with talking(agent_of(reply), version) as wire:
        for updates in (await wire.turn("succeed"), await wire.load()):
            assert texts(updates) == ["Searching", "one\ntwo\n", "apart", "three"]
            assert statuses(updates) == ["pending", "in_progress", "completed"]
            call = {name: value for each in updates if "toolCallId" in each for name, value in each.items()}
            assert [call[name] for name in ("toolCallId", "title", "kind", "name", "rawInput")] == [
                *("call_1", "grep TODO", "search", "grep", {"a": 1})
            ]
        updates = await wire.turn("fail")
        assert (texts(updates)[-1], statuses(updates)[-1]) == ("\nNo such folder", "failed")


async def test_an_id_that_the_framework_repeats_never_changes_an_earlier_call(version):
    async def reply(turn):
        async with turn.tool("Look", id="call_0") as tool:
            await turn.say(tool.id + " ")

    async with talking(agent_of(reply), version) as wire:
        await wire.turn("go")
        await wire.turn("go")
        await wire.call("session/close", sessionId=wire.session)
        await wire.call("session/resume", sessionId=wire.session, cwd="/project")
        await wire.turn("go")
        assert said(await wire.load()) == "call_0 call_0#2 call_0#3 "


async def test_a_long_text_grows_with_traffic_near_its_size(version):
    lines = [f"line {number:90}\n" for number in range(2000)]

    async def reply(turn):
        tool = await turn.start_tool("Build")
        for line in lines:
            await tool.write(line)
        await anyio.sleep_forever()

    async with talking(agent_of(reply), version) as wire:
        await wire.begin("go")
        await wire.until(lambda message: lines[-1][-20:-1] in str(message))
        for updates in (wire.take(), await wire.load()):
            assert texts(updates) == ["".join(lines)]
            assert len(str(updates)) < 10 * len("".join(lines))


async def test_a_text_past_the_message_limit_is_whole_in_v2_and_keeps_its_end_in_v1(version):
    lines = [f"{number:499}\n" for number in range(60)]

    async def reply(turn):
        async with turn.tool("Build") as tool:
            for line in lines:
                await tool.write(line)

    async with talking(agent_of(reply), version, limits=Limits(max_message_bytes=10_000)) as wire:
        for updates in (await wire.turn("go"), await wire.load()):
            whole = "".join(texts(updates))
            assert whole == "".join(lines) if version == 2 else whole.endswith("".join(lines[-4:]))


OPTIONS = [
    v2.PermissionOption(option_id="once", name="Approve once", kind="allow_once"),
    v2.PermissionOption(option_id="session", name="Approve for this session", kind="allow_always"),
    v2.PermissionOption(option_id="plan", name="Keep planning", kind="reject_once"),
]


async def test_choices_of_the_authors_own_are_remembered_until_revoked(version):
    async def reply(turn):
        if turn.text == "revoke":
            assert turn.session.permissions == {"edit": True}
            await turn.session.forget_permissions("edit")
            return
        async with turn.tool("Edit") as tool:
            await turn.say(f"{await tool.ask_permission(options=OPTIONS, remember='edit')} {tool.choice}")

    async with talking(agent_of(reply), version) as wire:
        for answer, expected in [
            ("allow", "False None"),
            ("plan", "False plan"),
            ("once", "True once"),
            ("session", "True session"),
            ("plan", "True session"),
        ]:
            wire.answers[PERMISSION] = choose(answer)
            updates = await wire.turn("go")
            assert said(updates) == expected
            assert texts(updates) == ["Permission was refused."] * expected.startswith("False")
        await wire.turn("revoke")
        await wire.call("session/close", sessionId=wire.session)
        await wire.load()
        assert said(await wire.turn("go")) == "False plan"
    assert [option["name"] for option in wire.requests(PERMISSION)[0]["options"]] == [each.name for each in OPTIONS]


@pytest.mark.parametrize("how", ["block", "events"])
async def test_one_call_is_cancelled_and_the_turn_goes_on(how):
    async def reply(turn):
        if how == "block":
            async with turn.tool("Wait", id="t", cancellable=True) as tool:
                await anyio.sleep_forever()
        else:
            tool = await turn.start_tool("Wait", id="t", on_cancel=(stop := anyio.Event()).set)
            await stop.wait()
            await tool.end()
        await turn.say(f"{tool.cancelled} {turn.cancelled}")

    async with talking(agent_of(reply), 2) as wire:
        call_id, at = await wire.begin("go"), {"sessionId": wire.session, "toolCallId": "t"}
        assert (await wire.until(has_status("pending")))["params"]["update"]["capabilities"] == {"cancel": {}}
        assert await wire.call("tool_call/cancel", **at) == {}
        assert await wire.ending(call_id) == "end_turn"
        assert (said(updates := wire.take()), statuses(updates)) == ("True False", ["pending", "cancelled"])
        assert (await wire.refusal("tool_call/cancel", **at)).code == -32602


# Child sessions


async def delegate(turn):
    async with turn.subagent("Research", turn.text) as child:
        await child.say("Found ")
        async with child.tool("Edit") as tool:
            await tool.diff("a", "old\n", "new\n")
            await tool.ask_permission()
        await child.say("it.")
        child.add_tokens(1, 2)
        if child.text == "wait":
            await anyio.sleep_forever()
        if child.text == "fail":
            raise RpcError(7, "Lost")
    await turn.say(f"Back, cancelled={child.cancelled}")


def by_session(log):
    sessions = {}
    for params in (message["params"] for message in log if message.get("method") == "session/update"):
        sessions.setdefault(params["sessionId"], []).append(params["update"])
    return sessions


async def test_a_child_session_is_announced_works_and_is_replayed(version):
    async with talking(agent_of(delegate), version, {"subagents": {}}) as wire:
        wire.answers[PERMISSION] = choose("allow")
        await wire.turn("go")
        live, since = list(wire.log), len(wire.log)
        await wire.load()
        for log in (live, wire.log[since:]):
            (_, parent), (child_id, child) = by_session(log).items()
            first, last = of_kind(parent, "subagent_update")
            assert (first["sessionId"], first["title"], first["state"]["state"]) == (child_id, "Research", "running")
            assert last["state"] == {"state": "idle", "stopReason": "end_turn"}
            assert (said(parent), said(child)) == ("Back, cancelled=False", "Found it.")
            assert [item["type"] for item in shown(child)] == ["diff"]
    assert wire.requests(PERMISSION)[0]["sessionId"] == child_id
    assert "'totalTokens': 3" in str(live[-1])
    for updates in by_session(live).values() if version == 2 else ():
        assert states(updates) == ["running", "requires_action", "running", "idle"]


async def test_a_v1_client_that_knows_no_child_sessions_sees_a_tool_call():
    async with talking(agent_of(delegate), 1) as wire:
        wire.answers[PERMISSION] = choose("allow")
        for updates in (await wire.turn("go"), await wire.load()):
            research, edit = of_kind(updates, "tool_call")
            own = [update for update in updates if update.get("toolCallId") == research["toolCallId"]]
            assert (research["title"], edit["title"]) == ("Research", "Edit")
            assert (texts(own), statuses(own)[-1]) == (["Found \n\nit."], "completed")
    assert set(by_session(wire.log)) == {wire.requests(PERMISSION)[0]["sessionId"]} == {wire.session}


@pytest.mark.parametrize("whom", ["child", "parent"])
async def test_a_child_is_cancelled_alone_or_with_its_parent(version, whom):
    async with talking(agent_of(delegate), version, {"subagents": {}}) as wire:
        wire.answers[PERMISSION] = choose("allow")
        call_id = await wire.begin("wait")
        child_id = (await wire.until(lambda message: "'it.'" in str(message)))["params"]["sessionId"]
        await wire.peer.send(
            notification("session/cancel", {"sessionId": child_id if whom == "child" else wire.session})
        )
        await wire.result(call_id)
        await wire.until(lambda message: wire.session in str(message) and "'cancelled'" in str(message))
        await wire.settle()
        parent = by_session(wire.log)[wire.session]
        assert of_kind(parent, "subagent_update")[-1]["state"]["stopReason"] == "cancelled"
        assert said(parent) == ("Back, cancelled=True" if whom == "child" else "")


async def test_a_child_that_fails_says_why():
    async with talking(agent_of(delegate), 2) as wire:
        wire.answers[PERMISSION] = choose("allow")
        await wire.turn("fail", {"code": 7, "message": "Lost"})
        replayed = of_kind(await wire.load(), "subagent_update")
    assert replayed[-1]["state"]["error"] == {"code": 7, "message": "Lost"}


async def test_a_child_that_a_killed_process_left_running_is_replayed_as_cancelled():
    async def announce(turn):
        await turn.send(v2.SubagentUpdate(session_id="child", state=v2.RunningStateUpdateFields()))

    async with talking(agent_of(announce), 2) as wire:
        await wire.turn("go")
        assert of_kind(await wire.load(), "subagent_update")[-1]["state"]["stopReason"] == "cancelled"


# The agent's own machine


async def test_local_files_serve_inside_the_sessions_folders_when_the_client_offers_none(version, tmp_path):
    async def copy(turn):
        await turn.write_file(turn.text, await turn.read_file("a", line=2))

    (project := tmp_path / "project").mkdir()
    (project / "a").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    agent = agent_of(copy, local_files=True)
    async with talking(agent, version, session=False) as wire:
        await wire.new(cwd=str(project))
        await wire.turn("new/b")
        assert "outside the session's folders" in (await wire.ending(await wire.begin("../c")))["message"]
    assert (project / "new/b").read_bytes() == b"two\r\n"
    assert os.listdir(tmp_path) == ["project"]
    async with talking(agent, 1, {"fs": {"readTextFile": True}}, session=False) as wire:
        wire.answers["fs/read_text_file"] = lambda params: {"content": "unsaved"}
        await wire.new(cwd=str(project))
        await wire.turn("d")
    assert (project / "d").read_text() == "unsaved"


async def test_local_files_may_be_read_only():
    agent = agent_of(lambda turn: turn.say(f"{turn.can('read_file')} {turn.can('write_file')} {turn.can('run')}"))
    async with talking(agent, 2) as wire:
        assert said(await wire.turn("go")) == "False False False"
    agent = agent_of(lambda turn: turn.write_file("a", ""), local_files=Files(writable=False))
    async with talking(agent, 2) as wire:
        await wire.turn("go", {"code": -32603, "message": "Internal error"})


SLOW_FLOOD = "import time\nfor _ in range(5): print('x' * 20_000, end=''); time.sleep(0.06)\nprint('done', end='')"


async def python(turn):
    async with turn.tool("Run", kind="execute") as tool:
        result = await tool.run([sys.executable, "-ISu", "-c", turn.text], output_limit=1000)
        await turn.say(f"{result.exit_code} {result.truncated} {result.output[-5:]}")


async def test_a_local_command_streams_is_bounded_and_keeps_secrets(version, tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "a secret")
    async with talking(agent_of(python, local_commands=True), version, session=False) as wire:
        await wire.new(cwd=str(tmp_path))
        updates = await wire.turn("import os; print(os.environ.get('ACME_KEY'), end=''); os._exit(3)")
        assert (said(updates), texts(updates)) == ("3 False None", ["None", "\nThe command ended with exit code 3."])
        updates = await wire.turn(SLOW_FLOOD)
        assert said(updates) == "0 True xdone"
        assert texts(updates)[0].endswith("done")
        assert len(texts(updates)[0]) < 3100


@pytest.mark.parametrize("data", [b"caf\xe9 au lait", b"\xff\xfe\xfd!", "\u00e9\u65e5".encode()[:-1], b"line\n"])
async def test_a_local_commands_output_is_shown_once_and_apart_from_its_failure(version, tmp_path, data):
    async with connect(agent_of(python, local_commands=True), protocol=version) as agent:
        session = await agent.new_session(tmp_path)
        [call] = (await session.prompt(f"import os, sys; sys.stdout.buffer.write({data!r}); os._exit(3)")).tool_calls
        assert call.output.splitlines() == [
            data.decode(errors="replace").strip(),
            "The command ended with exit code 3.",
        ]


async def test_request_hooks_see_a_cancel_and_cannot_stop_it(version):
    async def reply(turn):
        await turn.say("Working")
        await anyio.sleep_forever()

    agent, seen = agent_of(reply), []

    @agent.on_request
    def refuse(peer, request):
        if request.method == "session/cancel":
            seen.append(request.meta)
            raise RpcError(7, "Refused")

    async with talking(agent, version) as wire:
        call_id = await wire.begin("go")
        await wire.until_update("agent_message_chunk")
        await wire.peer.send(notification("session/cancel", {"sessionId": wire.session, "_meta": {"why": "typo"}}))
        assert (await wire.ending(call_id), seen) == ("cancelled", [{"why": "typo"}])


async def test_a_cancel_ends_a_local_command_and_keeps_its_output(tmp_path):
    async with talking(agent_of(python, local_commands=True), 2, session=False) as wire:
        await wire.new(cwd=str(tmp_path))
        call_id = await wire.begin("import os, time; print(os.getpid(), end=''); time.sleep(60)")
        await wire.until(lambda message: "'type': 'content'" in str(message))
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        [pid] = texts(await wire.load(cwd=str(tmp_path)))
        assert not is_running(int(pid))
