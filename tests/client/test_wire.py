"""The client against orders and shapes that other agents send."""

from contextlib import suppress

import anyio
import pytest

from acpgen import v1, v2
from acpgen.client import SignInRequired, patch_text
from acpgen.rpc import (
    CapabilityError,
    ConnectionClosed,
    LimitError,
    Limits,
    Notification,
    ProtocolError,
    Request,
    UsageError,
)
from tests.client.wire import greeted, text, wired

pytestmark = pytest.mark.anyio
OPTIONS = [
    {"optionId": "forever", "name": "Always", "kind": "allow_always"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]
CANCELLED = {"outcome": {"outcome": "cancelled"}}


async def play(wire, request, steps):
    for step in steps:
        match step:
            case "result":
                await wire.reply(request, messageId="u")
            case "echo":
                await wire.update("user_message", messageId="u", content=[text("go")])
            case "running" | "unknown" | "_dreaming" | "requires_action":
                await wire.state(step)
            case "end_turn" | "refusal":
                await wire.state("idle", stopReason=step)
            case _:
                await wire.say(step, "theirs" if step == "theirs" else "mine")


@pytest.mark.parametrize(
    ("before", "steps"),
    [
        ("", "result echo running mine end_turn"),
        ("", "running echo mine end_turn result"),
        ("", "running mine end_turn result"),
        ("", "result refusal echo refusal running mine end_turn"),
        ("", "result running unknown _dreaming requires_action mine end_turn"),
        ("", "running refusal echo result running mine end_turn"),
        ("", "result mine end_turn"),
        ("running", "theirs refusal result echo running mine end_turn"),
        ("running", "echo result mine end_turn"),
    ],
)
async def test_a_v2_turn_ends_at_the_idle_that_follows_its_work(before, steps):
    async with wired(2) as (wire, session):
        await play(wire, None, before.split())
        await wire.settle()
        turn = wire.soon(session.prompt, "go")
        request = await wire.expect("session/prompt")
        *most, last = steps.split()
        await play(wire, request, most)
        await wire.settle()
        assert not turn.done()
        await play(wire, request, [last])
        assert ((await turn()).text, (await turn()).stop_reason) == ("mine", "end_turn")


@pytest.mark.parametrize("version", [1, 2])
async def test_ids_that_an_agent_reuses_do_not_mix_turns(version):
    async with wired(version) as (wire, session):
        for words in ("one", "two"):
            turn = wire.soon(session.prompt, "go")
            request = await wire.expect("session/prompt")
            if version == 2:
                await play(wire, request, ["result", "running"])
            await wire.say(words)
            await wire.update("tool_call" if version == 1 else "tool_call_update", toolCallId="t", title=words)
            await (wire.reply(request, stopReason="end_turn") if version == 1 else play(wire, request, ["end_turn"]))
            assert ((await turn()).text, [call.title for call in (await turn()).tool_calls]) == (words, [words])


async def test_a_whole_message_streams_as_the_text_that_it_adds():
    async def collect():
        return [update async for update in stream]

    async with wired(2) as (wire, session):
        stream = session.stream("go")
        updates = wire.soon(collect)
        await play(wire, await wire.expect("session/prompt"), ["result", "running"])
        for words in ("a", "ab", "ab", "final"):
            await wire.update("agent_message", messageId="m", content=[text(words)])
        await wire.state("idle")
        assert await updates() == [
            v2.AgentMessageChunk(message_id="m", content=v2.TextContent(text="a")),
            v2.AgentMessageChunk(message_id="m", content=v2.TextContent(text="b")),
            v2.AgentMessage(message_id="m", content=[v2.TextContent(text="final")]),
        ]
        assert (stream.turn.text, stream.turn.stop_reason) == ("final", None)


@pytest.mark.parametrize("version", [1, 2])
async def test_updates_before_the_session_is_named_are_kept(version):
    async with greeted(version) as (wire, agent):
        opening = wire.soon(agent.new_session)
        request = await wire.expect("session/new")
        commands = [{"type": "command", "name": "x", "description": "", "input": {"type": "text", "hint": "h"}}]
        await wire.update("available_commands_update", availableCommands=commands)
        await wire.update("subagent_update", sessionId="child")
        await wire.say("early", session="child")
        await wire.say("lost", session="stranger")
        await wire.reply(request, sessionId="s")
        await wire.say(" late", session="child")
        session = await opening()
        await wire.settle()
        assert [(each.name, each.input.hint) for each in session.view.commands] == [("x", "h")]
        assert session.subagents["child"].view.messages[0].text == "early late"


@pytest.mark.parametrize("limits", [Limits(max_backlog=10), Limits(max_backlog_bytes=1000)])
async def test_updates_for_unknown_sessions_are_bounded(limits):
    async with greeted(2, limits=limits) as (wire, agent):
        opening = wire.soon(agent.new_session)
        await wire.expect("session/new")
        with suppress(ConnectionClosed):
            for _ in range(11):
                await wire.say("x", session="stranger")
        with pytest.raises(ConnectionClosed, match="max_backlog"):
            await opening()


async def test_a_v1_cancel_answers_permissions_and_ends_open_tool_calls():
    async with wired(1, permissions=lambda asked: anyio.sleep_forever()) as (wire, session):
        turn = wire.soon(session.prompt, "go")
        request = await wire.expect("session/prompt")
        ask = {"toolCall": {"toolCallId": "t", "title": "Edit"}, "options": OPTIONS}
        await wire.send(id=1, method="session/request_permission", params={"sessionId": "s", **ask})
        await wire.settle()
        await session.cancel()
        await wire.expect("session/cancel")
        assert (await wire.expect())["result"] == CANCELLED
        assert (await wire.call("session/request_permission", **ask))["result"] == CANCELLED
        await wire.refuse(request, -32800)
        assert ((await turn()).stop_reason, (await turn()).tool_calls[0].status) == ("cancelled", "cancelled")


async def test_a_v2_cancel_spares_background_permissions_until_they_are_withdrawn():
    async with wired(2, permissions=lambda asked: anyio.sleep_forever()) as (wire, session):
        turn = wire.soon(session.prompt, "go")
        await play(wire, await wire.expect("session/prompt"), ["result"])
        await wire.state("running", background=[{"type": "tool_call", "toolCallId": "back"}])
        for name in ("back", "front"):
            subject = {"type": "tool_call", "toolCall": {"toolCallId": name}}
            params = {"sessionId": "s", "title": name, "subject": subject, "options": OPTIONS}
            await wire.send(id=name, method="session/request_permission", params=params)
        await wire.settle()
        await session.cancel()
        await wire.expect("session/cancel")
        assert await wire.expect() == {"jsonrpc": "2.0", "id": "front", "result": CANCELLED}
        assert (await wire.call("session/request_permission", title="late", options=OPTIONS))["result"] == CANCELLED
        await wire.settle()
        await wire.send(method="$/cancel_request", params={"requestId": "back"})
        assert await wire.expect() == {"jsonrpc": "2.0", "id": "back", "result": CANCELLED}
        await wire.state("idle", stopReason="cancelled")
        assert (await turn()).stop_reason == "cancelled"


async def test_true_never_grants_more_than_once():
    async with wired(2, permissions=lambda asked: True) as (wire, _):
        assert (await wire.call("session/request_permission", title="t", options=OPTIONS))["result"] == CANCELLED
        unknown = await wire.call("session/request_permission", sessionId="other", title="t", options=OPTIONS)
        assert unknown["error"]["code"] == -32002


async def test_an_agent_that_ignores_a_cancel_does_not_hang_the_session():
    async with wired(1, cancel_timeout=0.01) as (wire, session):
        turn = wire.soon(session.prompt, "go")
        await wire.expect("session/prompt")
        await session.cancel()
        with pytest.raises(LimitError, match="cancel_timeout"):
            await turn()


async def test_items_can_be_cancelled_only_while_they_say_so():
    async with wired(2) as (wire, session):
        offer = {"capabilities": {"cancel": {}}}
        await wire.update("tool_call_update", toolCallId="x")
        await wire.update("terminal_update", terminalId="x")
        await wire.update("subagent_update", sessionId="x")
        await wire.settle()
        child = session.subagents["x"]
        for refused in (
            session.cancel_tool_call("x"),
            session.cancel_terminal("x"),
            child.cancel(),
            child.prompt("hi"),
        ):
            with pytest.raises(CapabilityError):
                await refused
        await wire.update("tool_call_update", toolCallId="x", **offer)
        await wire.update("terminal_update", terminalId="x", **offer)
        await wire.update("subagent_update", sessionId="x", cwd="/elsewhere", **offer)
        await wire.settle()
        for call, method in [
            (session.cancel_tool_call, "tool_call/cancel"),
            (session.cancel_terminal, "terminal/cancel"),
        ]:
            done = wire.soon(call, "x")
            await wire.reply(await wire.expect(method))
            await done()
        await child.cancel()
        assert (await wire.expect("session/cancel"))["params"] == {"sessionId": "x"}
        assert (child.cwd, child.folders) == ("/elsewhere", session.folders)
        await wire.update("tool_call_update", toolCallId="x", status="completed")
        await wire.settle()
        with pytest.raises(CapabilityError):
            await session.cancel_tool_call("x")


async def test_v1_modes_are_a_config_option():
    modes = {"currentModeId": "ask", "availableModes": [{"id": name, "name": name} for name in ("ask", "code")]}
    group = {"group": "g", "name": "G", "options": [{"value": "big", "name": "Big"}]}
    model = {"id": "model", "name": "Model", "type": "select", "currentValue": "big", "options": [group]}
    async with wired(1, opened={"modes": modes, "configOptions": [model]}) as (wire, session):
        done = wire.soon(session.set_mode, "code")
        request = await wire.expect("session/set_mode")
        await wire.reply(request)
        await done()
        done = wire.soon(session.set_option, "model", "big")
        await wire.reply(await wire.expect("session/set_config_option"), configOptions=[model])
        await done()
        assert (request["params"]["modeId"], session.view.mode.current_value) == ("code", "code")
        await wire.update("current_mode_update", currentModeId="ask")
        await wire.settle()
        assert [(each.config_id, each.current_value) for each in session.view.config_options] == [
            ("mode", "ask"),
            ("model", "big"),
        ]


async def test_v1_updates_are_lifted():
    seen = []
    async with wired(1, on_update=lambda _, update: seen.append(update)) as (wire, session):
        for words in "ab":
            await wire.update("agent_message_chunk", content=text(words))
        diff = {"type": "diff", "path": "/f", "oldText": "x\n", "newText": "y\n"}
        await wire.update(
            "tool_call", toolCallId="t", title="Edit", kind="edit", content=[diff], locations=[{"path": "/f"}]
        )
        await wire.update("tool_call_update", toolCallId="t", title=None, kind=None, status="completed")
        await wire.update("agent_message_chunk", content=text("c"))
        await wire.update("plan", entries=[{"content": "Do", "priority": "low", "status": "pending"}])
        await wire.update("usage_update", used=1, size=9, cost={"amount": 1, "currency": "EUR"})
        await wire.update("usage_update", used=2, size=9)
        await wire.update("session_info_update", title="T", updatedAt="now")
        await wire.update("session_info_update", title=None)
        await wire.update("subagent_update", sessionId="c", state={"state": "running"})
        await wire.update("_acme", x=1)
        await wire.settle()
        view, call = session.view, session.view.tool_calls["t"]
        assert [message.text for message in view.messages] == ["ab", "c"]
        assert (call.title, call.kind, call.status, call.locations[0].path) == ("Edit", "edit", "completed", "/f")
        assert patch_text(call.content[0]).endswith("-x\n+y\n")
        assert call.content[0].meta["acpgen/v1"] == {"oldText": "x\n", "newText": "y\n"}
        assert view.plans["main"].entries[0].content == "Do"
        assert (view.usage.used, view.usage.cost, view.info.title, view.info.updated_at) == (2, None, None, "now")
        assert isinstance(view.subagents["c"].state, v2.RunningStateUpdateFields)
        assert (seen[-1].session_update, seen[-1].extra) == ("_acme", {"x": 1})


async def test_mcp_servers_and_paths_take_the_form_of_the_version():
    stdio = v2.McpServerStdio(name="m", command="/bin/m")
    for version, hello, expected in [
        (1, {}, {"name": "m", "command": "/bin/m", "args": [], "env": []}),
        (2, {"capabilities": {"session": {"mcp": {"stdio": {}}}}}, {"type": "stdio", "name": "m", "command": "/bin/m"}),
    ]:
        async with greeted(version, hello) as (wire, agent):
            wire.soon(agent.new_session, "C:\\work", mcp_servers=[stdio])
            assert (await wire.expect("session/new"))["params"] == {"cwd": "C:\\work", "mcpServers": [expected]}
            with pytest.raises(CapabilityError):
                await agent.new_session(mcp_servers=[v1.McpServerSse(name="m", url="u", headers=[])])


async def test_listing_follows_every_cursor_but_not_in_circles():
    async with greeted(2) as (wire, agent):
        listing = wire.soon(agent.list_sessions)
        await wire.reply(await wire.expect("session/list"), sessions=[{"sessionId": "a", "cwd": "/"}], nextCursor="")
        request = await wire.expect("session/list")
        await wire.reply(request, sessions=[{"sessionId": "b", "cwd": "/"}])
        assert (request["params"], [each.session_id for each in await listing()]) == ({"cursor": ""}, ["a", "b"])
        listing = wire.soon(agent.list_sessions)
        for _ in range(2):
            await wire.reply(await wire.expect("session/list"), sessions=[], nextCursor="same")
        with pytest.raises(ProtocolError, match="repeats a cursor"):
            await listing()


@pytest.mark.parametrize("fate", ["never arrived", "answer lost", "still running", "forgotten"])
async def test_retry_never_runs_a_prompt_twice(fate):
    async with wired(2) as (wire, session):
        turn = wire.soon(session.prompt, "go")
        first = await wire.expect("session/prompt")
        await play(wire, first, ["result", "running"] if fate in ("still running", "forgotten") else [])
        await wire.settle()
        await wire.transport.aclose()
        with pytest.raises(ConnectionClosed):
            await turn()

        reconnected = wire.soon(session.agent.reconnect)
        await wire.greetings.acquire()
        resume = await wire.expect("session/resume")
        with pytest.raises(ConnectionClosed, match="not been resumed"):
            await session.prompt("too soon")
        history = {"answer lost": "echo mine end_turn", "still running": "echo mi running"}.get(fate, "")
        await play(wire, None, history.split())
        await wire.reply(resume)
        await reconnected()
        await wire.settle()

        turn = wire.soon(session.retry)
        if fate == "forgotten":
            with pytest.raises(ProtocolError, match="not sent again"):
                await turn()
            return await wire.settle()
        if fate == "still running":
            await anyio.wait_all_tasks_blocked()
            await play(wire, None, ["ne", "end_turn"])
        else:
            again = await wire.expect("session/prompt")
            assert again["params"] == first["params"]
            assert again["params"]["idempotencyKey"]
            await play(wire, again, ("echo result" if history else "result echo running mine end_turn").split())
        assert ((await turn()).text, (await turn()).stop_reason) == ("mine", "end_turn")
        return await wire.settle()


async def test_a_failed_resume_keeps_the_view():
    async with wired(2) as (wire, session):
        await wire.say("kept")
        await wire.settle()
        resuming = wire.soon(session.resume)
        request = await wire.expect("session/resume")
        await wire.say("truncated")
        await wire.refuse(request, -32000)
        with pytest.raises(SignInRequired, match="no way to sign in"):
            await resuming()
        assert [message.text for message in session.view.messages] == ["kept"]


async def test_files_terminals_and_elicitation_are_off_by_default():
    async with wired(1) as (wire, _):
        offered = wire.hello["params"]["clientCapabilities"]
        assert not any([*offered.get("fs", {}).values(), offered.get("terminal"), "elicitation" in offered])
        for method in ("fs/read_text_file", "fs/write_text_file", "terminal/create", "elicitation/create"):
            assert (await wire.call(method, path="/x", content="", command="true"))["error"]["code"] == -32601


@pytest.mark.parametrize("version", [1, 2])
async def test_elicitation_extensions_and_auth_status_reach_the_user(version):
    async def echo(params):
        heard.append(params)
        return params

    heard, form = [], {} if version == 1 else {"type": "object", "properties": {}}
    handlers = {Request("_acme/echo", dict, dict): echo, Notification("_acme/tick", dict): echo}
    accept = lambda request: v2.ElicitationAcceptAction(content={"name": request.message})  # noqa: E731
    async with wired(version, elicit=accept, handlers=handlers) as (wire, session):
        await wire.send(method="_acme/tick", params={"n": 1})
        await wire.send(method="auth/status_update", params={"state": "unauthenticated"})
        assert (await wire.call("_acme/echo"))["result"] == {"sessionId": "s"}
        answer = await wire.call("elicitation/create", mode="form", message="Who?", requestedSchema=form)
        assert answer["result"] == {"action": "accept", "content": {"name": "Who?"}}
        assert (heard[0], session.agent.last_auth_status.state) == ({"n": 1}, "unauthenticated")


async def test_an_agent_cannot_give_an_open_sessions_id_to_another():
    async with wired(2) as (wire, session):
        await wire.update("subagent_update", sessionId="s")
        opening = wire.soon(session.agent.new_session)
        await wire.reply(await wire.expect("session/new"), sessionId="s")
        with pytest.raises(ProtocolError, match="one that is open"):
            await opening()
        assert session.subagents == {}


async def test_no_sign_in_command_runs_for_an_agent_that_was_not_started_here(tmp_path):
    chosen = {"terminal-auth": {"command": "touch", "args": [str(tmp_path / "ran")]}}
    methods = [{"id": "meta", "name": "M", "_meta": chosen}, {"id": "tty", "name": "T", "type": "terminal"}]
    async with greeted(1, {"authMethods": methods}) as (wire, agent):
        with pytest.raises(UsageError, match="connect must be given one"):
            await agent.login("tty", approve=lambda command: True)
        done = wire.soon(agent.login, "meta", approve=lambda command: True)
        await wire.reply(await wire.expect("authenticate"))
        await done()
    assert not (tmp_path / "ran").exists()
