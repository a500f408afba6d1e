"""The adapter forwards when the two peers agree on a version, and translates when they do not."""

import base64
from contextlib import asynccontextmanager

import anyio
import pytest

from acpgen import v1, v2
from acpgen.rpc import Limits, codec
from tests.cli.commands import notification, request, result
from tests.proxy.wires import INFO, OPTIONS, adapting, hello, permission, prompt, text, update

pytestmark = pytest.mark.anyio
PATCH = """diff --git /a /a
--- /a
+++ /a
@@ -1,2 +1,2 @@
 same
-old
+new
@@ -9 +9 @@
--- dashes
+end
\\ No newline at end of file
diff --git /b /b
new file mode 100644
--- /dev/null
+++ /b
@@ -0,0 +1 @@
+fresh
"""


def error(id, code, message="No", **more):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, **more}}


@asynccontextmanager
async def translating(client_version, handshake=None, opened=None, asks=None, limits=None):
    """A client of this version and an agent of the other, with the session "s" open."""
    async with adapting(protocol=3 - client_version, limits=limits) as (client, agent):
        await client.send(request(0, "initialize", **hello(client_version, **asks or {})))
        always = {"capabilities": {"session": {}}} if client_version == 1 else {}
        await agent.answer("initialize", **hello(3 - client_version, **always | (handshake or {})))
        client.handshake = (await client.read())["result"]
        await client.send(request(0, "session/new", cwd="/", mcpServers=[]))
        await agent.answer("session/new", sessionId="s", **opened or {})
        client.opened = (await client.read())["result"]
        yield client, agent


async def updates_until(client, version, last):
    """The valid updates that come before the first message that `last` picks, and that message."""
    found = []
    while not last(message := await client.read()):
        if message.get("method") == "session/update":
            codec.check(codec.encode(message["params"]), (v1, v2)[version - 1].methods.SESSION_UPDATE.params)
            found.append(message["params"]["update"])
    return found, message


async def v1_turn(client, agent, *sent, ending=None):
    """What a v1 client gets of a v2 agent's turn."""
    await client.send(prompt(1))
    await agent.answer("session/prompt", messageId="p")
    idle = update("state_update", state="idle", **ending or {"stopReason": "end_turn"})
    await agent.send(update("user_message", messageId="p", content=[text("hello")]), *sent, idle)
    return await updates_until(client, 1, lambda message: "id" in message)


def is_idle(message):
    return message.get("params", {}).get("update", {}).get("state") == "idle"


def shown(words):
    return {"type": "content", "content": text(words)}


@pytest.mark.parametrize("version", [1, 2, 3])
async def test_peers_that_agree_get_each_others_bytes(version):
    async with adapting() as (client, agent):
        first = codec.encode(request("i", "initialize", **hello(version, new=1))).replace(b",", b" , ")
        await client.send(first, second := b"[not even JSON")
        assert await agent.raw() == first
        await agent.send(
            *(answers := [b'{"jsonrpc":"2.0", "method":"_early"}', codec.encode(result("i", **hello(version)))])
        )
        assert [await client.raw(), await client.raw(), await agent.raw()] == [*answers, second]


@pytest.mark.parametrize(
    ("version", "first_answer"),
    [
        (2, result("i", protocolVersion=1)),
        (2, result("i", protocolVersion=2, agentCapabilities={})),
        (2, error("i", -32602)),
        (1, error("i", -32022, data={"supported": [2]})),
        (1, result("i", **hello(2))),
    ],
)
async def test_an_agent_that_declines_is_asked_for_the_other_version(version, first_answer):
    async with adapting() as (client, agent):
        # What the client sends without waiting is kept until the handshake is done.
        await client.send(request("i", "initialize", **hello(version)), request(1, "_next", a=1))
        await agent.read()
        await agent.send(first_answer)
        assert (await agent.answer("initialize", **hello(3 - version)))["protocolVersion"] == 3 - version
        assert (await client.read())["result"]["protocolVersion"] == version
        assert await agent.answer("_next", b=2) == {"a": 1}
        assert await client.read() == result(1, b=2)


async def test_input_before_the_handshake_gets_a_clear_error():
    async with adapting() as (client, agent):
        await client.send(b"", b"{", prompt(1), notification("_early"), request(2, "initialize") | {"params": [1]})
        assert [(await client.read())["error"]["code"] for _ in range(3)] == [-32700, -32600, -32602]
        await client.send(first := request(3, "initialize", **hello(1)))
        assert await agent.read() == first


@pytest.mark.parametrize("version", [1, 2])
async def test_extensions_errors_cancels_and_sign_in_cross(version):
    methods = [{"id": "key", "name": "Key"}] if version == 2 else [{"type": "agent", "methodId": "key", "name": "Key"}]
    async with translating(version, {"authMethods": methods}) as (client, agent):
        assert [each["name"] for each in client.handshake["authMethods"]] == ["Key"]
        names = ["authenticate", "auth/login"]
        await client.send(request(1, names[version - 1], methodId="key"))
        asked = await agent.read()
        assert (asked["method"], asked["params"]) == (names[2 - version], {"methodId": "key"})
        await agent.send(error(asked["id"], -32000, data={"why": 1}))
        assert await client.read() == error(1, -32000, data={"why": 1})
        for sender, receiver in [(client, agent), (agent, client)]:
            await sender.send(note := notification("_acme/note", n=1), request("x", "_acme/slow"))
            assert await receiver.read() == note
            slow = await receiver.read()
            await sender.send(notification("$/cancel_request", requestId="x"))
            assert await receiver.read() == notification("$/cancel_request", requestId=slow["id"])
            assert (await sender.read())["error"]["code"] == -32800


@pytest.mark.parametrize("version", [1, 2])
async def test_a_lost_agent_fails_the_turn_with_the_cause(version):
    async with translating(version) as (client, agent):
        await client.send(prompt(1))
        asked = await agent.read()
        if version == 1:
            await agent.send(result(asked["id"], messageId="p"), update("state_update", state="running"))
        await agent.send(update("agent_message_chunk", messageId="m", content=text("Last")))
        await agent.close()
        found, end = await updates_until(client, version, is_idle if version == 2 else lambda message: "id" in message)
        assert found[-1]["content"] == text("Last")
        failure = (end["params"]["update"] if version == 2 else end)["error"]
        assert failure == {"code": -32603, "message": "the peer closed the connection"}


# A v2 client and a v1 agent


async def test_a_v1_turn_reaches_a_v2_client():
    modes = {"currentModeId": "ask", "availableModes": [{"id": "ask", "name": "Ask"}, {"id": "go", "name": "Go"}]}
    async with translating(2, opened={"modes": modes}) as (client, agent):
        assert client.handshake["capabilities"]["session"]["mcp"] == {"stdio": {}}
        assert client.opened["configOptions"][0]["currentValue"] == "ask"
        await client.send(
            request(5, "session/set_config_option", sessionId="s", configId="mode", type="id", value="go")
        )
        assert (await agent.answer("session/set_mode"))["modeId"] == "go"
        assert (await client.read())["result"]["configOptions"][0]["currentValue"] == "go"

        await client.send(prompt(1))
        turn = await agent.read()
        assert "messageId" in (await client.read())["result"]
        diff = {"type": "diff", "path": "/a", "oldText": "old\n", "newText": "new\n"}
        said = update("agent_message_chunk", content=text("Hi"))
        said["params"]["_meta"] = {"trace": 1}
        await agent.send(said)
        assert (await updates_until(client, 2, lambda message: "_meta" in message["params"]))[1]["params"]["_meta"]
        await agent.send(
            update("plan", entries=[{"content": "Do", "priority": "low", "status": "pending"}]),
            update("available_commands_update", availableCommands=[{"name": "c", "description": "C"}]),
            update("usage_update", used=1, size=2),
            update("tool_call", toolCallId="t", title="Edit", content=[diff]),
            update("tool_call_update", toolCallId="t", _meta={"terminal_output_delta": {"data": "out"}}),
            permission(7, 1, content=[diff]),
        )
        found, asked = await updates_until(client, 2, lambda message: "id" in message)
        assert [each["sessionUpdate"] for each in found] == [
            "plan_update",
            "available_commands_update",
            "usage_update",
            "tool_call_update",
            "terminal_output_chunk",
            "tool_call_update",
            "state_update",
        ]
        patch = {"format": "git_patch", "text": "diff --git /a /a\n--- /a\n+++ /a\n@@ -1,1 +1,1 @@\n-old\n+new\n"}
        as_v2 = [{"type": "diff", "changes": [{"operation": "modify", "path": "/a"}], "patch": patch}]
        assert found[3]["content"] == asked["params"]["subject"]["toolCall"]["content"] == as_v2
        await client.send(result(asked["id"], outcome=(yes := {"outcome": "selected", "optionId": "yes"})))
        assert await agent.read() == result(7, outcome=yes)
        await agent.send(result(turn["id"], stopReason="max_tokens", usage={"totalTokens": 3}))
        found, idle = await updates_until(client, 2, is_idle)
        assert found == [{"sessionUpdate": "state_update", "state": "running"}]
        assert idle == update("state_update", state="idle", stopReason="max_tokens", usage={"totalTokens": 3})


async def test_a_retry_with_the_same_key_does_not_run_again():
    async with translating(2) as (client, agent):
        await client.send(*(prompt(id, words, idempotencyKey="k") for id, words in enumerate(["a", "a", "b"])))
        turn = await agent.read()
        assert await client.passes(agent) == []
        answers = {each["id"]: each for each in await agent.passes(client) if "id" in each}
        assert answers[0]["result"] == answers[1]["result"]
        assert answers[2]["error"]["code"] == -32602
        await agent.send(result(turn["id"], stopReason="refusal"))
        await updates_until(client, 2, is_idle)
        await client.send(prompt(3, "a", idempotencyKey="k"))
        assert (await client.read())["result"]["_meta"]["acpgen/ending"]["stopReason"] == "refusal"
        assert await client.passes(agent) == []


async def test_prompts_take_turns_and_a_cancel_ends_them_all():
    async with translating(2) as (client, agent):
        await client.send(prompt(1, "one"), prompt(2, "two"), prompt(3, "three"), prompt(4, session="unknown"))
        first = await agent.read()
        assert await client.passes(agent) == []
        await agent.send(result(first["id"], stopReason="end_turn"))
        second = await agent.read()
        assert [each["params"]["prompt"] for each in (first, second)] == [[text("one")], [text("two")]]
        await agent.send(permission(7, 1))
        await updates_until(client, 2, lambda message: message.get("method") == "session/request_permission")
        await client.send(cancel := notification("session/cancel", sessionId="s"))
        assert [await agent.read(), await agent.read()] == [cancel, result(7, outcome={"outcome": "cancelled"})]
        await agent.send(result(second["id"], stopReason="cancelled"))
        rest = await agent.passes(client)
        assert [each["error"]["code"] for each in rest if each.get("id") == 3] == [-32800]
        assert [each["params"]["update"]["stopReason"] for each in rest if is_idle(each)] == ["cancelled"]


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("method", ["session/load", "session/resume"])
async def test_a_resume_replays_only_if_asked_whichever_method_the_agent_has(method, wanted):
    has = {"loadSession": True} if method == "session/load" else {"sessionCapabilities": {"resume": {}}}
    async with translating(2, {"agentCapabilities": has}) as (client, agent):
        replay = {"replayFrom": {"type": "start"}} if wanted else {}
        await client.send(request(1, "session/resume", sessionId="old", cwd="/old", **replay))
        asked = await agent.read()
        history = [update("agent_message_chunk", "old", content=text("Before"))] * (method == "session/load")
        await agent.send(*history, result(asked["id"]))
        found, answer = await updates_until(client, 2, lambda message: "id" in message)
        expected = ["agent_message_chunk"] * len(history) + ["replay_complete"] if wanted else []
        assert (asked["method"], answer) == (method, result(1))
        assert [each["sessionUpdate"] for each in found] == [*expected, "state_update"]
        await client.send(request(2, "session/close", sessionId="old"), request(3, "session/list", cwd="/old"))
        assert [await client.read(), await client.read()] == [
            result(2),
            result(3, sessions=[{"sessionId": "old", "cwd": "/old"}]),
        ]


# A v1 client and a v2 agent


async def test_patches_become_old_and_new_text():
    changes = [
        {"operation": "add", "path": "/b"},
        {"operation": "modify", "path": "/a"},
        {"operation": "move", "oldPath": "/c", "path": "/d"},
    ]
    diff = {"type": "diff", "changes": changes, "patch": {"format": "git_patch", "text": PATCH}}
    as_v1 = [
        {"type": "diff", "path": "/b", "newText": "fresh\n"},
        {"type": "diff", "path": "/a", "oldText": "same\nold\n", "newText": "same\nnew\n"},
        {"type": "diff", "path": "/a", "oldText": "-- dashes\n", "newText": "end"},
        shown("Move /c to /d"),
    ]
    async with translating(1) as (client, agent):
        call = update("tool_call_update", toolCallId="t", content=[diff])
        found, asked = await v1_turn(client, agent, call, permission(7, 2, content=[diff]))
        assert found == [{"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Tool call", "content": as_v1}]
        assert (asked["params"]["toolCall"]["content"], asked["params"]["options"]) == (as_v1, OPTIONS)


async def test_a_terminal_becomes_the_text_of_its_tool_call():
    def output(data):
        return update("terminal_output_chunk", terminalId="x", data=base64.b64encode(data).decode())

    async with translating(1) as (client, agent):
        found, _ = await v1_turn(
            client,
            agent,
            output(b"early "),
            update("tool_call_update", toolCallId="t", title="Run", content=[{"type": "terminal", "terminalId": "x"}]),
            output(b"caf\xc3"),
            update("terminal_output_chunk", terminalId="x", data="not base64!"),
            output(b"\xa9"),
            update("terminal_update", terminalId="x", exitStatus={"exitCode": 3}),
            update("tool_call_update", toolCallId="t", status="failed"),
        )
    assert found[2]["content"] == [shown("early "), shown("café")]
    assert (found[-1]["status"], found[-1]["content"]) == ("failed", [shown("early café\n[exit code 3]")])


async def test_no_text_of_a_whole_message_is_lost_or_repeated():
    def whole(words):
        return update("agent_message", messageId="m", content=[text(words)])

    chunk = update("agent_message_chunk", messageId="m", content=text("b"))
    async with translating(1) as (client, agent):
        found, _ = await v1_turn(client, agent, whole("a"), chunk, whole("ab"), whole("abc"), whole("x"), chunk)
    assert [(each["content"]["text"], each["messageId"] == "m") for each in found] == [
        *[(letter, True) for letter in "abc"],
        *[(letter, False) for letter in "xb"],
    ]


async def test_what_v1_cannot_express_is_logged_and_the_turn_goes_on(caplog):
    entries = [{"content": "Do", "priority": "low", "status": "pending"}]
    async with translating(1) as (client, agent):
        found, answer = await v1_turn(
            client,
            agent,
            update("plan_update", plan={"type": "markdown", "planId": "notes", "content": "# Plan"}),
            update("_acme_thing", a=1),
            update("cursor_update", cursorId="c"),
            update("agent_message_chunk", messageId="m", content={"type": "_poem"}),
            update("agent_message_chunk", "unknown", messageId="m", content=text("Stray")),
            update("plan_update", plan={"type": "items", "planId": "other", "entries": entries}),
            update("tool_call_content_chunk", toolCallId="new", content=shown("Out")),
            ending={"stopReason": "_tired", "usage": {"totalTokens": 3}},
        )
    assert [each["sessionUpdate"] for each in found] == ["plan", "tool_call", "tool_call_update"]
    assert answer == result(1, stopReason="end_turn", usage={"totalTokens": 3}, _meta={"acpgen/stopReason": "_tired"})
    for name in ("PlanUpdate", "_acme_thing", "cursor_update", "AgentMessageChunk", "has not opened", "_tired"):
        assert name in caplog.text


async def test_a_subagent_shows_as_a_tool_call():
    async with translating(1) as (client, agent):
        found, _ = await v1_turn(
            client,
            agent,
            notification(
                "session/update", sessionId="s", update={"sessionUpdate": "subagent_update", "sessionId": "child"}
            ),
            update("agent_message_chunk", "child", messageId="m", content=text("Found")),
        )
    assert [(each["toolCallId"], each.get("content")) for each in found] == [
        ("child", None),
        ("child", [shown("Found")]),
    ]


async def test_a_v1_client_loads_a_session_and_sets_its_mode(caplog):
    choices = [{"value": "ask", "name": "Ask"}, {"value": "go", "name": "Go"}]
    option = {
        "type": "select",
        "configId": "m",
        "name": "M",
        "category": "mode",
        "currentValue": "ask",
        "options": choices,
    }
    async with translating(1) as (client, agent):
        assert client.handshake["agentInfo"] == INFO
        server = {"name": "tools", "command": "/bin/true", "args": [], "env": []}
        await client.send(request(1, "session/load", sessionId="old", cwd="/", mcpServers=[server]))
        asked = await agent.read()
        assert asked["params"] == {"sessionId": "old", "cwd": "/", "replayFrom": {"type": "start"}}
        assert "left an optional part out" in caplog.text
        await agent.send(
            update("user_message", "old", messageId="u", content=[text("Before")]),
            update("replay_complete", "old"),
            update("state_update", "old", state="idle"),
            result(asked["id"], configOptions=[option]),
        )
        found, answer = await updates_until(client, 1, lambda message: "id" in message)
        assert [(each["sessionUpdate"], each["content"]) for each in found] == [("user_message_chunk", text("Before"))]
        assert answer["result"]["modes"]["currentModeId"] == "ask"
        await client.send(request(2, "session/set_mode", sessionId="old", modeId="go"))
        params = await agent.answer("session/set_config_option", configOptions=[option | {"currentValue": "go"}])
        assert (params["configId"], params["value"]) == ("m", "go")
        found, _ = await updates_until(client, 1, lambda message: "id" in message)
        assert found[-1] == {"sessionUpdate": "current_mode_update", "currentModeId": "go"}


async def test_unknown_kinds_of_block_and_option_are_left_out():
    async with translating(2) as (client, agent):
        await client.send(request(1, "session/prompt", sessionId="s", prompt=[{"type": "_poem"}, text("Hi")]))
        assert (await agent.read())["params"]["prompt"] == [text("Hi")]
    async with translating(1) as (client, agent):
        asked = permission(7, 2)
        asked["params"]["options"] = [*OPTIONS, {"optionId": "later", "name": "Later", "kind": "_later"}]
        await agent.send(asked)
        assert (await client.read())["params"]["options"] == OPTIONS


@pytest.mark.parametrize("version", [1, 2])
async def test_forks_questions_and_session_lists_cross(version):
    has = {"agentCapabilities": {"sessionCapabilities": {"fork": {}, "list": {}}}}
    if version == 1:
        has = {"capabilities": {"session": {"fork": {}}}}
    asks = {"clientCapabilities" if version == 1 else "capabilities": {"elicitation": {"form": {}}}}
    async with translating(version, has, asks=asks) as (client, agent):
        assert "fork" in str(client.handshake)
        await client.send(request(1, "session/fork", sessionId="s", cwd="/"), request(2, "session/list"))
        assert (await agent.answer("session/fork", sessionId="copy"))["sessionId"] == "s"
        assert await client.read() == result(1, sessionId="copy")
        await agent.answer("session/list", sessions=(sessions := [{"sessionId": "s", "cwd": "/"}]))
        assert await client.read() == result(2, sessions=sessions)
        schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
        form = {"sessionId": "s", "mode": "form", "message": "Name?", "requestedSchema": schema}
        await agent.send(request(7, "elicitation/create", **form))
        assert (await client.answer("elicitation/create", action="accept", content={"a": 1}))["message"] == "Name?"
        assert await agent.read() == result(7, action="accept", content={"a": 1})


@pytest.mark.parametrize("version", [1, 2])
async def test_a_slow_client_slows_the_agent(version):
    sent = []

    async def flood():
        for number in range(300):
            await agent.send(update("usage_update", used=number, size=300))
            sent.append(number)

    limits = Limits(max_incoming=8, max_outgoing=8)
    async with translating(version, limits=limits) as (client, agent), anyio.create_task_group() as tasks:
        client.full = True
        tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        assert len(sent) < 60
        client.resume()
        assert [(await client.read())["params"]["update"]["used"] for _ in range(300)] == [*range(300)]


@pytest.mark.parametrize("answer", [error(0, -32603, "Aborted"), result(0, stopReason="error")])
async def test_a_v1_turn_that_fails_after_a_cancel_ends_as_cancelled(answer):
    async with translating(2) as (client, agent):
        endings = []
        for number, cancels in enumerate([True, False], 1):
            await client.send(prompt(number))
            asked = await agent.read()
            if cancels:
                await client.send(cancel := notification("session/cancel", sessionId="s"))
                assert await agent.read() == cancel
            await agent.send(answer | {"id": asked["id"]})
            ending = (await updates_until(client, 2, is_idle))[1]["params"]["update"]
            endings.append((ending["stopReason"], "error" in ending))
        assert endings == [("cancelled", False), ("error", True)]
