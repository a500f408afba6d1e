"""Capabilities, options, modes, sign-in, lifespans and extensions."""

import anyio
import pytest

from acpgen import v2
from acpgen.rpc import Request, RpcError
from tests.agent.wire import CWD, agent_of, of_kind, said, talking

pytestmark = pytest.mark.anyio

NEW = {"cwd": CWD, "mcpServers": []}
STDIO = {"type": "stdio", "name": "a", "command": "/bin/a", "args": [], "env": [{"name": "KEY", "value": "k"}]}
HTTP = {"type": "http", "name": "b", "url": "https://example.com/", "headers": []}


async def hello(turn):
    await turn.say("hello")


async def test_capabilities_follow_the_declarations():
    rich = agent_of(hello, accepts=["image", "resource"], mcp=["http"], additional_directories=True, version="3")
    async with talking(rich, 1) as old, talking(rich, 2) as new, talking(agent_of(hello), 2) as plain:
        pass
    assert old.hello["agentInfo"] == new.hello["info"] == {"name": "test", "version": "3"}
    assert old.hello["agentCapabilities"] == {
        "loadSession": True,
        "promptCapabilities": {"image": True, "embeddedContext": True},
        "mcpCapabilities": {"http": True},
        "sessionCapabilities": {
            key: {} for key in ("list", "delete", "additionalDirectories", "title", "resume", "close")
        },
    }
    always = {"delete": {}, "title": {}}
    assert new.hello["capabilities"] == {
        "session": always
        | {"prompt": {"image": {}, "embeddedContext": {}}, "mcp": {"http": {}}, "additionalDirectories": {}}
    }
    assert plain.hello["capabilities"] == {"session": always | {"prompt": {}, "mcp": {"stdio": {}}}}


async def test_a_session_has_its_directories_and_servers_as_last_stated(version):
    seen = []

    async def look(turn):
        session = turn.session
        seen.append((session.cwd, session.additional_directories, [type(each) for each in session.mcp_servers]))

    stdio = {key: value for key, value in STDIO.items() if key != "type" or version == 2}
    async with talking(agent_of(look, mcp=["stdio", "http"], additional_directories=True), version) as wire:
        await wire.new(mcpServers=[stdio, HTTP], additionalDirectories=["/more"])
        await wire.turn("go")
        await wire.load()
        await wire.turn("go")
    assert seen == [(CWD, ("/more",), [v2.McpServerStdio, v2.McpServerHttp]), (CWD, (), [])]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("params", "refused_in"),
    [
        ({"cwd": "relative"}, (1, 2)),
        ({"cwd": "/a\0b"}, (1, 2)),
        ({"cwd": "C:\\work"}, ()),
        ({"cwd": "\\\\server\\share"}, ()),
        ({"additionalDirectories": ["/more"]}, ()),
        ({"mcpServers": [HTTP]}, ()),
        ({"mcpServers": [HTTP | {"type": "sse"}]}, ()),
        ({"mcpServers": [STDIO, STDIO]}, (2,)),
        ({"mcpServers": [STDIO | {"command": "npx"}]}, (2,)),
        ({"systemPrompt": {"mode": "append", "content": [{"type": "text", "text": "x"}]}}, (1, 2)),
    ],
)
async def test_new_session_params(version, params, refused_in):
    async with talking(agent_of(hello), version, session=False) as wire:
        if version in refused_in:
            assert (await wire.refusal("session/new", **NEW | params)).code == -32602
        else:
            await wire.new(**params)
        assert len(await wire.listed()) == (version not in refused_in)


def configurable():
    async def tell(turn):
        if turn.text == "switch":
            await turn.session.set_mode("ask")
        await turn.say(" ".join(map(str, turn.session.config.values())))

    agent = agent_of(tell)
    agent.modes({"ask": "Ask", "code": "Code"})
    agent.option("model", "Model", ["fast", "smart"], default="smart", category="model")
    agent.option("web", "Search the web")
    return agent


def current(result):
    return {option.get("id") or option["configId"]: option["currentValue"] for option in result["configOptions"]}


async def test_options_are_checked_changed_and_kept(version):
    agent, booleans = configurable(), {"session": {"configOptions": {"boolean": {}}}}
    kind = {"type": "id"} if version == 2 else {}
    async with talking(agent, version, booleans, session=False) as wire:
        assert current(await wire.new()) == {"mode": "ask", "model": "smart", "web": False}
        at = {"sessionId": wire.session}
        for wrong in [
            {"configId": "nothing", "value": "fast", **kind},
            {"configId": "model", "value": "slow", **kind},
            {"configId": "model", "value": True, "type": "boolean"},
            {"configId": "web", "value": "true", **kind},
        ]:
            assert (await wire.refusal("session/set_config_option", **at, **wrong)).code == -32602
        await wire.call("session/set_config_option", **at, configId="mode", value="code", **kind)
        result = await wire.call("session/set_config_option", **at, configId="web", value=True, type="boolean")
        assert current(result) == {"mode": "code", "model": "smart", "web": True}
    async with talking(agent, version, booleans, session=False) as later:
        await later.load(wire.session)
        assert said(await later.turn("go")) == "code smart True"
        [changed] = of_kind(await later.turn("switch"), "config_option_update")
        assert current(changed)["mode"] == "ask"


async def test_v1_sees_the_mode_both_ways_in_step():
    async with talking(configurable(), 1, session=False) as wire:
        opened = await wire.new()
        assert current(opened) == {"mode": "ask", "model": "smart", "web": "false"}
        assert opened["modes"] == {
            "currentModeId": "ask",
            "availableModes": [{"id": "ask", "name": "Ask"}, {"id": "code", "name": "Code"}],
        }
        await wire.call("session/set_mode", sessionId=wire.session, modeId="code")
        assert current(wire.take()[0])["mode"] == "code"
        assert (await wire.refusal("session/set_mode", sessionId=wire.session, modeId="other")).code == -32602
        assert [update["currentModeId"] for update in of_kind(await wire.turn("switch"), "current_mode_update")] == [
            "ask"
        ]


async def test_a_v1_client_that_knows_no_booleans_gets_a_choice_of_on_and_off():
    async with talking(configurable(), 1) as wire:
        result = await wire.call("session/set_config_option", sessionId=wire.session, configId="web", value="true")
        assert result["configOptions"][-1] == {
            "type": "select",
            "id": "web",
            "name": "Search the web",
            "currentValue": "true",
            "options": [{"value": "false", "name": "Off"}, {"value": "true", "name": "On"}],
        }
        assert said(await wire.turn("go")) == "ask smart True"


async def test_sign_in_guards_sessions_on_each_connection(version, caplog):
    agent = agent_of(hello)
    login, logout = ("authenticate", "logout") if version == 1 else ("auth/login", "auth/logout")

    @agent.login("team", "Team name")
    async def by_name(peer):
        if (name := await peer.ask("Which team?")) == "raise":
            raise RuntimeError("a secret")
        return name == "right"

    answers = iter(["wrong", "raise", "right"])
    async with talking(agent, version, {"elicitation": {"form": {}}}, session=False) as wire:
        wire.answers["elicitation/create"] = lambda params: {"action": "accept", "content": {"answer": next(answers)}}
        assert [method["name"] for method in wire.hello["authMethods"]] == ["Team name"]
        assert await wire.call("auth/status") == {"state": "unauthenticated"}
        assert (await wire.refusal(login, methodId="other")).code == -32602
        for _ in range(2):
            assert (await wire.refusal(login, methodId="team")).code == -32000
            assert (await wire.refusal("session/new", **NEW)).code == -32000
        await wire.call(login, methodId="team")
        assert "requestId" in wire.requests("elicitation/create")[0]
        await wire.new()
        await wire.turn("go")
        async with talking(agent, version, session=False) as other:
            assert (await other.refusal("session/list")).code == -32000
        await wire.call(logout)
        assert (
            await wire.refusal("session/prompt", sessionId=wire.session, prompt=[{"type": "text", "text": ""}])
        ).code == -32000
    assert "a secret" not in str(wire.log) + caplog.text


async def test_a_logins_chosen_error_passes_through_its_task_group():
    agent = agent_of(hello)

    @agent.login("key", "Key")
    async def expired(peer):
        async with anyio.create_task_group():
            raise RpcError(7, "The key has expired")

    async with talking(agent, 2, session=False) as wire:
        assert (await wire.refusal("auth/login", methodId="key")).message == "The key has expired"


async def test_a_terminal_login_is_listed_only_for_clients_that_can_run_it(version):
    agent, stored = agent_of(hello), []
    agent.terminal_login("cli", "Sign in", args=["--login"], env={"A": "b"})

    @agent.signed_in
    async def check(peer):
        return bool(stored)

    async with talking(agent, version, session=False) as wire:
        assert not wire.hello.get("authMethods")
    async with talking(agent, version, {"auth": {"terminal": True if version == 1 else {}}}, session=False) as wire:
        assert [(method["type"], method["args"]) for method in wire.hello["authMethods"]] == [("terminal", ["--login"])]
        assert (await wire.refusal("authenticate" if version == 1 else "auth/login", methodId="cli")).code == -32601
        assert (await wire.refusal("session/new", **NEW)).code == -32000
        stored.append("token")
        await wire.new()


async def test_an_agent_with_no_sign_in_offers_none(version):
    async with talking(agent_of(hello), version) as wire:
        for method in ("auth/status", "logout", "auth/logout"):
            assert (await wire.refusal(method)).code == -32601


async def test_a_lifespan_spans_the_session_and_speaks_only_after_the_response(version):
    events = []

    async def use(turn):
        await turn.say(turn.session.resources)

    agent = agent_of(use)

    @agent.lifespan
    async def lifespan(session):
        if session.cwd == "/forbidden":
            raise RpcError(7, "Not here")
        await session.set_title("Ready")
        async with anyio.create_task_group():
            events.append("up")
            yield "a pool"
        await anyio.lowlevel.checkpoint()
        events.append("down")

    async with talking(agent, version) as wire:
        assert wire.take() == []
        await wire.settle()
        assert wire.take() == [{"sessionUpdate": "session_info_update", "title": "Ready"}]
        assert (await wire.refusal("session/new", **NEW | {"cwd": "/forbidden"})).message == "Not here"
        assert await wire.listed() == [wire.session]
        await wire.call("session/close", sessionId=wire.session)
        assert events == ["up", "down"]
        await wire.load()
        assert said(await wire.turn("go")) == "a pool"
    assert events == ["up", "down"] * 2


async def test_a_prompt_right_behind_a_resume_waits_for_it(version):
    agent, slow = agent_of(hello), anyio.Event()

    @agent.lifespan
    async def lifespan(session):
        if session.title:
            await slow.wait()
        yield

    async with talking(agent, version) as wire:
        await wire.turn("one")
        await wire.call("session/close", sessionId=wire.session)
        resume = await wire.start("session/resume", sessionId=wire.session, cwd=CWD)
        prompt = await wire.begin("two")
        await wire.settle()
        slow.set()
        await wire.result(resume)
        assert said(wire.take()) == ""
        assert await wire.ending(prompt) == "end_turn"


async def test_a_slow_sign_in_check_lets_no_prompt_pass_a_resume(version):
    agent = agent_of(lambda turn: turn.say(turn.text))

    @agent.signed_in
    async def check(peer):
        await anyio.wait_all_tasks_blocked()
        return True

    async with talking(agent, version) as wire:
        await wire.call("session/close", sessionId=wire.session)
        await wire.start("session/resume", sessionId=wire.session, cwd=CWD, mcpServers=[])
        assert said(await wire.turn("hi")) == "hi"


async def test_an_extension_gets_its_caller(version):
    agent = agent_of(hello)

    @agent.extension(Request("_test/who", dict[str, str], dict[str, str]))
    async def who(peer, params):
        return params | {"caller": peer.caller}

    async with talking(agent, version, caller="first") as wire:
        assert await wire.call("_test/who", a="b") == {"a": "b", "caller": "first"}


async def test_open_sessions_are_bounded(version):
    async with talking(agent_of(hello, max_open_sessions=1), version) as wire:
        assert "max_open_sessions (1)" in (await wire.refusal("session/new", **NEW)).message
        await wire.call("session/close", sessionId=wire.session)
        await wire.new()
