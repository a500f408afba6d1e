"""What editors really send, and the rules of the specification that are easy to miss."""

import asyncio
import json
import subprocess
import sys

import anyio
import pytest

from acpgen import v1_unstable, v2_unstable
from acpgen.rpc import RpcError
from acpgen.transports import spawn
from acpgen.v2 import pydantic as models
from tests.agent.wire import CWD, PERMISSION, Refused, agent_of, of_kind, said, states, statuses, talking, text, wired
from tests.support import INFO, notification, request

pytestmark = pytest.mark.anyio

INTERNAL = {"code": -32603, "message": "Internal error"}
NOTICES = {"session": {"notices": {}}}
PAGES = {"elicitation": {"url": {}}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def link(uri, name="file"):
    return {"type": "resource_link", "name": name, "uri": uri}


async def obey(turn):
    await turn.say(turn.text)
    if turn.text == "wait":
        await anyio.sleep_forever()
    if turn.text == "fail":
        raise RpcError(7, "Out of credit")


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_server_of_an_undeclared_kind_is_left_out_with_a_notice(version, kind, caplog):
    async def names(turn):
        await turn.say(" ".join(server.name for server in turn.session.mcp_servers))

    local = {"type": "stdio", "name": "local", "command": "/bin/a", "args": [], "env": []}
    remote = {"type": kind, "name": "docs", "url": "https://example.com/", "headers": [{"name": "A", "value": "t0ken"}]}
    async with talking(agent_of(names), version, NOTICES, session=False) as wire:
        await wire.new(mcpServers=[remote, local])
        await wire.settle()
        [notice] = wire.take()
        assert f"{kind} MCP server docs" in notice["description"]
        assert said(await wire.turn("go")) == "local"
    assert "MCP server" in caplog.text
    assert "t0ken" not in caplog.text + str(wire.log)


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([text("Compare "), link("file:///a.py"), text(" with "), link("file:///b.py")], "Compare /a.py with /b.py"),
        ([text("Explain build 41"), text("Open tab: main.py")], "Explain build 41\nOpen tab: main.py"),
        ([text("See"), link("file:///a%20b/%C3%A9.py#L1:5"), link("file:///c")], "See /a b/é.py#L1:5 /c"),
        ([link("file:///C:/proj/a.py"), link("file://host/share/b")], "C:\\proj\\a.py \\\\host\\share\\b"),
        ([text("As in "), link("zed:///thread/1", "My thread")], "As in My thread (zed:///thread/1)"),
        ([text("Fix "), {"type": "resource", "resource": {"uri": "file:///a.py", "text": "x"}}], "Fix /a.py"),
        ([text("a"), {"type": "image", "data": "AA==", "mimeType": "image/png"}, text(""), text("b")], "a\nb"),
        ([text("/review "), link("file:///a.py"), text("Open tab")], "reviewed /a.py Open tab"),
        ([text("/review"), link("file:///a.py")], "reviewed /a.py"),
        ([link("file:///review"), text(" is a file")], "/review is a file"),
    ],
)
async def test_the_text_keeps_its_boundaries_and_mentions(version, blocks, expected):
    agent = agent_of(obey, accepts=["image", "resource"])
    agent.command("review", "Review")(lambda turn, argument: turn.say(f"reviewed {argument}"))
    async with talking(agent, version) as wire:
        assert said(await wire.turn("", prompt=blocks)) == expected


@pytest.mark.parametrize(
    ("cwd", "given", "expected"),
    [
        ("C:\\proj", "C:\\proj\\a.txt", "C:\\proj\\a.txt"),
        ("C:\\proj\\", "src/../a.txt", "C:\\proj\\a.txt"),
        ("\\\\host\\share\\proj", "a.txt", "\\\\host\\share\\proj\\a.txt"),
        ("/proj", "D:\\a.txt", "D:\\a.txt"),
        ("C:\\proj", "/etc/a", "/etc/a"),
        ("/proj", "a\\b", "/proj/a\\b"),
    ],
)
async def test_a_path_follows_the_rules_of_its_own_system(cwd, given, expected):
    agent = agent_of(lambda turn: turn.write_file(given, ""))
    async with talking(agent, 1, {"fs": {"writeTextFile": True}}, session=False) as wire:
        wire.answers["fs/write_text_file"] = lambda params: {}
        await wire.new(cwd=cwd)
        await wire.turn("go")
        assert await wire.listed(cwd=cwd.rstrip("\\")) == [wire.session]
    assert wire.requests("fs/write_text_file")[0]["path"] == expected


async def test_commands_reach_a_v1_client_that_drops_those_right_behind_the_response():
    agent = agent_of(obey)
    agent.command("review", "Review")(lambda turn, argument: turn.say(argument))
    async with talking(agent, 1) as wire:
        first = await wire.until_update("available_commands_update")
        assert await wire.until_update("available_commands_update", len(wire.log)) == first


@pytest.mark.parametrize(("name", "times"), [("zed", 2), ("a program", 1)])
async def test_a_client_that_prompts_at_once_gets_the_commands_again_only_if_it_is_zed(name, times):
    agent = agent_of(obey)
    agent.command("review", "Review")(lambda turn, argument: turn.say(argument))
    async with talking(agent, 1, session=False) as wire:
        await wire.call("initialize", protocolVersion=1, clientInfo={"name": name, "version": "1"})
        first = (await wire.new())["sessionId"]
        await wire.turn("go")
        await wire.new()
        await wire.settle()
        # Repeats come in order, so by the second session's the first has had its own.
        await wire.until(lambda message: message.get("params", {}).get("sessionId") == wire.session, len(wire.log))
    lists = [each for each in wire.requests("session/update") if "availableCommands" in each["update"]]
    assert [each["sessionId"] for each in lists].count(first) == times


SIGN_IN = """
import pathlib, sys
from acpgen.agent import Agent

token = pathlib.Path(__file__).with_name("token")
agent = Agent("private")
agent.prompt(lambda turn: turn.say("hi"))
agent.terminal_login("cli", "Sign in", args=["--login"], env={"A": "b"})

@agent.signed_in
async def check(peer):
    return token.exists()

token.touch() if "--login" in sys.argv else agent.run()
"""


async def test_a_client_that_asks_in_meta_gets_a_command_that_signs_in(version, tmp_path):
    (tmp_path / "private.py").write_text(SIGN_IN)
    process, login = spawn(sys.executable, "private.py", cwd=tmp_path), "authenticate" if version == 1 else "auth/login"
    async with wired(process, version, {"_meta": {"terminal-auth": True}}, session=False) as wire:
        how = wire.hello["authMethods"][0]["_meta"]["terminal-auth"]
        assert (how["label"], how["env"]) == ("Sign in", {"A": "b"})
        assert (await wire.refusal(login, methodId="cli")).code == -32000
        await anyio.run_process([how["command"], *how["args"]])
        await wire.call(login, methodId="cli")
        await wire.new()


async def test_a_remote_client_is_not_told_the_servers_command_line():
    agent = agent_of(obey)
    agent.terminal_login("cli", "Sign in", args=["--login"])
    agent.signed_in(lambda peer: anyio.sleep(0))
    async with talking(agent, 1, {"_meta": {"terminal-auth": True}}, session=False, headers={"host": "a"}) as wire:
        assert not wire.hello.get("authMethods")


async def test_asking_for_the_sign_in_status_changes_nothing(version):
    agent, stored = agent_of(obey), ["token"]

    @agent.signed_in
    async def check(peer):
        return bool(stored)

    async with talking(agent, version) as wire:
        stored.clear()
        assert await wire.call("auth/status") == {"state": "unauthenticated"}
        await wire.turn("go")


@pytest.mark.parametrize("withdrawn", [0, 1], ids=["first", "retry"])
async def test_withdrawing_any_request_of_a_held_prompt_withdraws_them_all(withdrawn):
    async with talking(agent_of(obey), 2) as wire:
        await wire.result(await wire.begin("wait"))
        held = [await wire.begin("held", idempotencyKey="k") for _ in range(3)]
        await wire.settle()
        await wire.peer.send(notification("$/cancel_request", {"requestId": held[withdrawn]}))
        for call_id in held:
            with pytest.raises(Refused, match="-32800"):
                await wire.result(call_id)


async def test_a_key_is_for_one_prompt_and_reports_how_its_turn_ended():
    async with talking(agent_of(obey), 2) as wire:
        await wire.turn("fail", {"code": 7, "message": "Out of credit"}, idempotencyKey="failed")
        assert (await wire.load())[-1]["error"]["message"] == "Out of credit"
        running = await wire.begin("wait", idempotencyKey="running")
        for key in ("failed", "running"):
            with pytest.raises(Refused, match="another prompt"):
                await wire.result(await wire.begin("other", idempotencyKey=key))
        await wire.cancel()
        assert await wire.ending(running) == "cancelled"
        endings = [
            (await wire.result(await wire.begin(words, idempotencyKey=key)))["_meta"]["acpgen/ending"]
            for words, key in [("fail", "failed"), ("wait", "running")]
        ]
    assert endings == [
        {"stopReason": "error", "error": {"code": 7, "message": "Out of credit"}},
        {"stopReason": "cancelled"},
    ]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_visit_needs_the_user_until_its_block_ends(cancelled):
    finished = anyio.Event()

    async def sign_in(turn):
        await turn.say("Go there.")
        async with turn.visit("Sign in", "https://example.com/"):
            await turn.say("Waiting.")
            await finished.wait()

    async with talking(agent_of(sign_in), 2, PAGES) as wire:
        wire.answers["elicitation/create"] = lambda params: {"action": "accept"}
        call_id = await wire.begin("")
        await wire.until(lambda message: "Waiting." in str(message))
        await wire.settle()
        # No message may come while the state is `requires_action`.
        order = [each.get("state") or each["content"]["text"] for each in wire.take()[1:]]
        assert order == ["running", "Go there.", "requires_action", "running", "Waiting.", "requires_action"]
        await wire.cancel() if cancelled else finished.set()
        await wire.ending(call_id)
        assert states(wire.take()) == (["idle"] if cancelled else ["running", "idle"])
        assert len(wire.requests("elicitation/complete")) == (not cancelled)


async def test_always_says_what_it_covers(version):
    async def ask(turn):
        await turn.ask_permission("Go on?", remember="write a.py")

    async with talking(agent_of(ask), version) as wire:
        await wire.begin("go")
        names = [option["name"] for option in (await wire.until_request(PERMISSION))["params"]["options"]]
        await wire.cancel()
    assert names[1] == "Always allow 'write a.py' in this session"


@pytest.mark.parametrize("how", ["exit", "stray cancel"])
async def test_an_exit_or_a_cancel_that_nobody_asked_for_fails_only_the_turn(version, how):
    async def reply(turn):
        async with turn.tool("Deploy"):
            if turn.text == "exit":
                sys.exit(2)
            if turn.text == "stray cancel":
                (future := asyncio.get_running_loop().create_future()).cancel()
                await future

    async with talking(agent_of(reply), version) as wire:
        assert statuses(await wire.turn(how, INTERNAL))[-1] == "failed"
        await wire.turn("again")


async def test_a_cancel_comes_once_so_that_clean_up_can_await(version):
    async def reply(turn):
        try:
            await turn.say("working")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.001)
            await turn.say(" and tidy")

    async with talking(agent_of(reply), version) as wire:
        call_id = await wire.begin("go")
        await wire.until_update("agent_message_chunk")
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        assert said(wire.take()) == "working and tidy"


CUT = """
import anyio
from acpgen.agent import Agent
from acpgen.rpc import Limits

agent = Agent("slow")

@agent.prompt
async def reply(turn):
    async with turn.tool("Wait"):
        await anyio.sleep_forever()

agent.run(limits=Limits(close_grace=0.05))
"""


def test_a_turn_that_the_end_of_input_cuts_off_reports_idle():
    with subprocess.Popen([sys.executable, "-c", CUT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call(method, **params):
            process.stdin.write(json.dumps(request(method, params, method)).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())["result"]

        call("initialize", protocolVersion=2, info=INFO)
        call("session/prompt", sessionId=call("session/new", cwd=CWD)["sessionId"], prompt=[text("go")])
        process.stdin.close()
        updates = [json.loads(line)["params"]["update"] for line in process.stdout]
    assert (statuses(updates)[-1], updates[-1]["state"], updates[-1]["stopReason"]) == (
        "cancelled",
        "idle",
        "cancelled",
    )


async def test_values_of_other_packages_go_by_their_wire_form(version):
    async def reply(turn):
        await turn.say(models.TextContent(text="a"))
        await turn.say(v2_unstable.TextContent(text="b"))
        await turn.send(models.AgentMessageChunk(message_id="m", content=models.TextContent(text="c")))
        await turn.plan([v2_unstable.PlanEntry(content="Look", priority="high", status="pending")])
        async with turn.tool("Look", locations=[models.ToolCallLocation(path="a", meta={"k": 1})]) as tool:
            await tool.update(content=models.TextContent(text="d"))

    async with talking(agent_of(reply), version) as wire:
        for updates in (await wire.turn("go"), await wire.load()):
            assert said(updates) == "abc"
            assert "'priority': 'high'" in str(of_kind(updates, "plan", "plan_update"))
            assert "'text': 'd'" in str(updates)
            assert "'locations': [{'path': '/project/a', '_meta': {'k': 1}}]" in str(updates)


async def test_any_generated_method_can_be_handled_and_is_advertised(version):
    agent, seen = agent_of(obey), []

    @agent.extension(v2_unstable.methods.SESSION_ARCHIVE)
    async def archive(peer, params):
        seen.append(type(params))
        return v2_unstable.ArchiveSessionResponse()

    @agent.extension(v1_unstable.methods.PROVIDERS_LIST)
    async def providers(peer, params):
        return v1_unstable.ListProvidersResponse(providers=[])

    @agent.extension(models.methods.SESSION_LIST)
    async def listing(peer, params):
        seen.append(type(params))
        return models.ListSessionsResponse(sessions=[models.SessionInfo(session_id="mine", cwd=params.cwd)])

    async with talking(agent, version) as wire:
        offered = wire.hello.get("agentCapabilities") or wire.hello["capabilities"]
        assert "archive" in (offered.get("sessionCapabilities") or offered["session"])
        assert await wire.call("session/archive", sessionId=wire.session) == {}
        assert await wire.listed(cwd=CWD) == ["mine"]
        assert ("providers" in offered) == (version == 1)
        if version == 1:
            assert await wire.call("providers/list") == {"providers": []}
        else:
            assert (await wire.refusal("providers/list")).code == -32601
    assert seen == [v2_unstable.ArchiveSessionRequest, models.ListSessionsRequest]
