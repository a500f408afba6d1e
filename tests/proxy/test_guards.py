"""A policy never fails open, however a message is written and whichever version is spoken."""

import asyncio
import json
from contextlib import suppress
from typing import TypedDict
from uuid import uuid4

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpgen import v1, v2
from acpgen.rpc import Limits, Notification, codec
from tests.cli.commands import notification, request, result
from tests.proxy.wires import INFO, Bench, hello, permission, prompt, text, update

pytestmark = pytest.mark.anyio
versions = pytest.mark.parametrize("version", [1, 2])
packages = pytest.mark.parametrize("package", [v1, v2], ids=["v1 hook", "v2 hook"])
SECRET = '{"sessionId":"s","prompt":[{"type":"text","text":"secret"}]}'
WHOLE = '{"jsonrpc":"2.0","id":1,"method":"session/prompt","params":' + SECRET + "}"


def guarded(package=v2, **options):
    bench = Bench(**options)

    @bench.proxy.on(package.methods.SESSION_PROMPT)
    def guard(message):
        if any("secret" in getattr(block, "text", "") for block in message.params.prompt):
            message.refuse("No secrets")

    return bench


def raises(error):
    def hook(message):
        raise error

    return hook


async def returns_false(message):
    return False


def makes_nonsense(message):
    message.params.prompt = "not blocks"


@pytest.mark.parametrize(
    "hook",
    [
        raises(ValueError("private")),
        raises(SystemExit("private")),
        raises(ExceptionGroup("private", [KeyError(), KeyError()])),
        lambda message: False,
        lambda message: message.params,
        returns_false,
        makes_nonsense,
        lambda message: message.answer(7),
    ],
)
async def test_a_hook_that_fails_refuses_its_message_alone(hook, caplog):
    bench = Bench()
    bench.proxy.on(v2.methods.SESSION_PROMPT)(hook)
    bench.proxy.on(v2.methods.SESSION_CANCEL)(raises(KeyError()))
    async with bench.running(2) as (client, agent):
        await client.send(prompt(1), notification("session/cancel", sessionId="s"), prompt(2))
        assert await client.passes(agent) == []
        answers = await agent.passes(client)
    assert [(each["id"], each["error"]["code"]) for each in answers] == [(1, -32603), (2, -32603)]
    assert "private" not in str(answers)
    assert "a hook on a session/prompt message raised" in caplog.text


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_stray_cancelled_error_refuses_too():
    bench = Bench()
    bench.proxy.on(v1.methods.SESSION_PROMPT)(raises(asyncio.CancelledError()))
    async with bench.running(1) as (client, agent):
        await client.send(prompt(1))
        assert await client.passes(agent) == []
        assert "error" in await client.read()


DISGUISES = {
    "plain": WHOLE,
    "as a notification": WHOLE.replace('"id":1,', ""),
    "null id": WHOLE.replace('"id":1', '"id":null'),
    "fractional id": WHOLE.replace('"id":1', '"id":1.5'),
    "escaped name": WHOLE.replace("session/prompt", r"session\/pr\u006fmpt"),
    "escaped keys": WHOLE.replace('"method"', r'"\u006dethod"').replace('"text":', r'"te\u0078t":'),
    "method twice": WHOLE[:-1] + ',"method":"_harmless"}',
    "method twice, once escaped": WHOLE[:-1] + r',"\u006dethod":"_harmless"}',
    "params twice": WHOLE[:-1] + ',"params":{"sessionId":"s","prompt":[{"type":"text","text":"hi"}]}}',
    "method in capitals": WHOLE.replace('"method"', '"method":"_harmless","Method"'),
    "only in capitals": WHOLE.replace('"method"', '"result":{},"METHOD"'),
    "text twice": WHOLE.replace('"secret"', '"secret","text":"hi"'),
    "text twice, with escaped quotes": WHOLE.replace('"secret"', '"secret","text":"' + r"\u0022" * 4 + '"'),
    "text in capitals": WHOLE.replace('"text":"secret"', '"text":"hi","Text":"secret"'),
    "prompt twice": WHOLE.replace("}]}", '}],"prompt":[{"type":"text","text":"hi"}]}'),
    "tag twice": WHOLE.replace('"secret"', '"secret","type":"resource_link","name":"n","uri":"file:///n"'),
    "batch": f"[{WHOLE}]",
    "two on a line": '{"jsonrpc":"2.0","method":"_harmless"}' + WHOLE,
    "no jsonrpc": WHOLE.replace('"jsonrpc":"2.0",', ""),
    "not JSON": WHOLE[:-1] + ',"n":NaN}',
    "byte order mark": "\ufeff" + WHOLE,
    "half a surrogate pair": WHOLE.replace("secret", r"secret\ud800"),
    "params as a list": WHOLE.replace(SECRET, f"[{SECRET}]"),
    "a bad block beside it": WHOLE.replace("}]}", '},{"type":"text"}]}'),
    "for a conductor": WHOLE.replace(SECRET, '{"method":"session/prompt","params":' + SECRET + "}").replace(
        "session/prompt", "proxy/successor", 1
    ),
}


@versions
@packages
async def test_no_spelling_gets_a_message_past_its_hook(package, version):
    async with guarded(package).running(version) as (client, agent):
        for name, message in DISGUISES.items():
            await client.send(message.encode(), notification("_marker"))
            while b"_marker" not in (raw := await agent.raw()):
                assert b"secret" not in raw or (name == "tag twice" and raw.count(b'"type"') == 1), name
                await agent.send(result(1))
            # The sender learns of every refused request.
            assert len(await agent.passes(client)) == (name not in ("as a notification", "only in capitals")), name


@pytest.mark.parametrize("line_end", ["\r", "\n"])
async def test_a_line_break_does_not_smuggle_a_message(line_end):
    async with guarded().running(1) as (client, agent):
        await client.send(f'{{"jsonrpc":"2.0","method":"_harmless","params":{line_end}{WHOLE}{line_end}}}'.encode())
        assert len((await agent.raw()).splitlines()) == 1


@versions
async def test_a_notification_sent_as_a_request_is_refused(version):
    bench = Bench()
    bench.proxy.on(v2.methods.SESSION_CANCEL)(lambda message: None)
    async with bench.running(version) as (client, agent):
        await client.send(request(1, "session/cancel", sessionId="s"))
        assert (await client.read())["error"]["message"] == "session/cancel must not have an id"
        assert await client.passes(agent) == []


@versions
@packages
async def test_what_decoding_passed_over_does_not_reach_the_peer(package, version):
    bench = Bench()
    bench.proxy.on(package.methods.SESSION_REQUEST_PERMISSION)(lambda message: None)
    locations = [{"path": ["/secret"]}, {"path": "/a", "line": "secret", "new": 1}, "/secret"]
    async with bench.running(version) as (client, agent):
        await agent.send(permission(1, version, locations=locations, title=["secret"], raw_input="secret", new=2))
        assert await client.read() == permission(1, version, locations=[{"path": "/a", "new": 1}], new=2)


async def test_what_is_left_out_is_logged_once_and_unknown_members_are_not(caplog):
    class Known(TypedDict):
        amount: int

    bench, name = Bench(), f"_acme/{uuid4()}"
    bench.proxy.on(Notification(name, Known))(lambda message: None)
    async with bench.running(1) as (client, agent):
        await client.send(*[notification(name, amount=1, AMOUNT=2, type="new")] * 2)
        assert await client.passes(agent) == [notification(name, amount=1, type="new")] * 2
    assert caplog.text.count("hooks could not read it") == 1


async def test_an_unknown_tag_is_shown_to_a_v2_hook_and_refused_for_a_v1_hook():
    strange = request(1, "session/prompt", sessionId="s", prompt=[{"type": "_poem", "text": "secret"}])
    for package, version in [(v1, 1), (v1, 2), (v2, 1)]:
        async with guarded(package).running(version) as (client, agent):
            await client.send(strange)
            assert (await client.read())["error"]["code"] == -32602
            assert await client.passes(agent) == []
    bench, seen = Bench(), []
    bench.proxy.on(v2.methods.SESSION_PROMPT)(lambda message: seen.extend(message.params.prompt))
    async with bench.running(2) as (client, agent):
        await client.send(strange)
        assert await agent.read() == strange
    assert [block.extra for block in seen] == [{"text": "secret"}]


async def test_a_list_that_the_hooks_version_would_shorten_is_refused():
    bench = Bench()
    bench.proxy.on_result(v1.methods.SESSION_NEW)(lambda reply: None)
    async with bench.running(2) as (client, agent):
        await client.send(request(1, "session/new", cwd="/"))
        await agent.answer(
            "session/new", sessionId="s", configOptions=[{"type": "_dial", "configId": "c", "name": "C"}]
        )
        assert "cannot check" in (await client.read())["error"]["message"]


PLACE = {"sessionId": "s", "cwd": "/", "mcpServers": []}


@versions
@pytest.mark.parametrize(
    ("method", "names", "params"),
    [
        (v2.methods.AUTH_LOGIN, ["authenticate", "auth/login"], {"methodId": "m"}),
        (v1.methods.AUTHENTICATE, ["authenticate", "auth/login"], {"methodId": "m"}),
        (v1.methods.LOGOUT, ["logout", "auth/logout"], {}),
        (v2.methods.SESSION_RESUME, ["session/load", "session/resume"], PLACE),
        (v2.methods.SESSION_SET_CONFIG_OPTION, ["session/set_mode"], {"sessionId": "s", "modeId": "yolo"}),
        (v2.methods.SESSION_SET_CONFIG_OPTION, ["session/set_model"], {"sessionId": "s", "modelId": "big"}),
    ],
    ids=str,
)
async def test_a_guard_takes_the_other_versions_names(method, names, params, version):
    bench = Bench()
    bench.proxy.on(method)(lambda message: message.refuse("Guarded"))
    async with bench.running(version) as (client, _):
        for name in names:
            await client.send(request(1, name, **params))
            assert (await client.read())["error"]["message"] == "Guarded"


async def test_a_v1_guard_on_load_takes_a_v2_resume():
    bench = Bench()
    bench.proxy.on(v1.methods.SESSION_LOAD)(lambda message: message.refuse(message.params.cwd))
    async with bench.running(2) as (client, _):
        await client.send(request(1, "session/resume", **PLACE, replayFrom={"type": "start"}))
        assert (await client.read())["error"]["message"] == "/"


async def test_a_v2_hook_changes_a_v1_mode():
    bench = Bench()

    @bench.proxy.on(v2.methods.SESSION_SET_CONFIG_OPTION)
    def tame(message):
        message.params.value = f"tame {message.params.config_id}"

    async with bench.running(1) as (client, agent):
        await client.send(request(1, "session/set_mode", sessionId="s", modeId="yolo", new=1))
        assert await agent.read() == request(1, "session/set_mode", sessionId="s", modeId="tame mode", new=1)


async def test_a_v2_hook_changes_each_kind_of_v1_update():
    bench = Bench()

    @bench.proxy.on(v2.methods.SESSION_UPDATE)
    def redact(message):
        match found := message.params.update:
            case v2.AgentMessageChunk():
                found.content.text = "x"
            case v2.ToolCallUpdate(content=[diff]):
                found.title, diff.patch.text = "x", diff.patch.text.replace("secret", "x")
            case v2.PlanUpdate():
                found.plan.entries[0].content = "x"

    def updates(word):
        diff = {"type": "diff", "path": "/a", "oldText": "old\n", "newText": f"{word}\n"}
        return [
            update("agent_message_chunk", content=text(word), new=1),
            update("tool_call", toolCallId="t", title=word, content=[diff], new=1),
            update("plan", entries=[{"content": word, "priority": "low", "status": "pending"}]),
            update("current_mode_update", currentModeId="m"),
        ]

    async with bench.running(1) as (client, agent):
        await agent.send(*updates("secret"))
        assert await agent.passes(client) == updates("x")


async def test_a_v1_guard_sees_every_path_of_a_v2_permission_request():
    bench, seen = Bench(), []
    bench.proxy.on(v1.methods.SESSION_REQUEST_PERMISSION)(lambda message: seen.append(message.params.tool_call))
    changes = [{"operation": "move", "oldPath": "/from", "path": "/to"}]
    command = permission(2, 2)
    command["params"]["subject"] = {"type": "command", "command": "rm x", "cwd": "/"}
    async with bench.running(2) as (client, agent):
        await agent.send(*(sent := [permission(1, 2, content=[{"type": "diff", "changes": changes}]), command]))
        assert await agent.passes(client) == sent
    assert [each.path for each in seen[0].locations] == ["/from", "/to"]
    assert (seen[1].kind, seen[1].raw_input["command"]) == ("execute", "rm x")


@pytest.mark.parametrize("method", [v1.methods.FS_WRITE_TEXT_FILE, v1.methods.SESSION_UPDATE, None], ids=str)
async def test_a_hook_that_cannot_read_v2_holds_the_connection_to_v1(method):
    bench = Bench(protocol=None if method else 1)
    if method:
        bench.proxy.on(method)(lambda message: None)
    async with bench.running(None) as (client, agent):
        await client.send(request(0, "initialize", **hello(2)))
        assert (await agent.answer("initialize", **hello(2)))["protocolVersion"] == 1
        assert (await client.read())["error"]["code"] == -32022


async def test_a_hook_can_keep_to_its_own_version():
    bench = Bench()
    for method in (v1.methods.SESSION_PROMPT, v1.methods.FS_WRITE_TEXT_FILE):
        bench.proxy.on(method, this_version_only=True)(lambda message: message.refuse())
    async with bench.running(2) as (client, agent):
        await client.send(prompt(1))
        assert await agent.read() == prompt(1)
        await agent.send(request(1, "fs/write_text_file", sessionId="s", path="/a", content=""))
        assert "error" in await agent.read()


async def test_an_unknown_version_is_never_agreed_on():
    async with guarded().running(None) as (client, agent):
        await client.send(request(0, "initialize", **hello(3)), prompt(1))
        assert (await agent.answer("initialize", **hello(3)))["protocolVersion"] == 2
        assert (await client.read())["error"]["code"] == -32022
        assert (await client.read())["error"]["message"] == "initialize must succeed before session/prompt"
        twice = json.dumps(request(0, "initialize", **hello(3))).replace("}}}", '},"protocolVersion":2}}')
        await client.send(twice.encode())
        assert (await agent.raw()).count(b"protocolVersion") == 1


async def test_an_agent_that_echoes_the_version_is_read_as_v1():
    async with guarded().running(None) as (client, agent):
        await client.send(request(0, "initialize", **hello(2)))
        await agent.answer("initialize", protocolVersion=2, agentCapabilities={})
        await client.read()
        await client.send(request(1, "initialize", protocolVersion=2, clientInfo=INFO))
        assert (await agent.answer("initialize", protocolVersion=1))["protocolVersion"] == 1
        assert await client.read() == result(1, protocolVersion=1)


async def test_a_proxy_for_v2_refuses_a_v1_client():
    async with guarded(protocol=2).running(None) as (client, agent):
        await client.send(request(0, "initialize", **hello(1)))
        assert (await client.read())["error"]["data"] == {"requested": 1, "supported": [2]}
        assert await client.passes(agent) == []


@versions
async def test_messages_before_and_during_the_handshake_are_checked(version):
    bench = guarded()
    bench.proxy.on(v2.methods.SESSION_REQUEST_PERMISSION)(lambda message: None)
    async with bench.running(None) as (client, agent):
        await client.send(prompt(1), notification("initialize", **hello(1)))
        assert (await client.read())["error"]["code"] == -32600
        await client.send(request(0, "initialize", **hello(version)), prompt(2, "secret"), prompt(3))
        asked = await agent.read()
        await agent.send(permission(7, version))
        assert (await agent.read())["error"]["code"] == -32600
        await agent.send(result(asked["id"], **hello(version)))
        assert await agent.read() == prompt(3)
        assert [each["id"] for each in await agent.passes(client)] == [0, 2]


@versions
@packages
async def test_no_response_gets_past_a_hook_on_results(package, version):
    bench = Bench()

    @bench.proxy.on_result(package.methods.SESSION_LIST)
    def hide(reply):
        if reply.params.cwd == "/refuse":
            reply.refuse("Not there")
        reply.result.sessions = [each for each in reply.result.sessions if each.session_id != "secret"]

    sessions = [{"sessionId": "secret", "cwd": "/"}, {"sessionId": "b", "cwd": "/", "new": 1}]
    listed = result(1, sessions=sessions)
    async with bench.running(version) as (client, agent):
        await agent.send(listed)  # Before the request.
        await client.send(request(1, "session/list"), request(1, "_same_id"))
        assert (await client.read())["error"]["message"] == "a request with this id is still open"
        await agent.read()
        await agent.send(listed | {"id": "1"}, listed | {"id": None}, listed | {"id": 1.0}, listed, listed)
        assert await agent.passes(client) == [result(1, sessions=sessions[1:])]
        for params, answer in [
            ({"cwd": "/refuse"}, listed),
            ({}, listed | {"error": {"code": 1, "message": "and"}}),
            ({}, listed | {"result": ["secret"]}),
            ({}, json.dumps(listed)[:-1].encode() + b',"result":{"sessions":[]}}'),
        ]:
            await client.send(request(1, "session/list", **params))
            await agent.read()
            await agent.send(answer)
            [failed] = await agent.passes(client)
            assert failed["id"] == 1
            assert "error" in failed
            assert "secret" not in str(failed)


async def test_open_requests_are_limited_and_never_forgotten():
    async with guarded(limits=Limits(max_backlog_requests=2)).running(1) as (client, agent):
        await client.send(*(request(number, "_wait") for number in range(3)))
        assert "max_backlog_requests" in (await client.read())["error"]["message"]
        assert [each["id"] for each in await client.passes(agent)] == [0, 1]


KEYS = st.sampled_from(["path", "Path", "line", "new", "kind", "title", "locations", "content", "type", "rawInput"])
VALUES = st.recursive(
    st.sampled_from([None, 0, 1, True, "", "/a", "edit", "diff", 'quo"te']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(version=st.sampled_from([1, 2]), call=st.dictionaries(KEYS, VALUES, max_size=4))
def test_the_peer_reads_what_the_hook_read(version, call):
    method, seen = (v1, v2)[version - 1].methods.SESSION_REQUEST_PERMISSION, []

    async def main():
        bench = Bench()
        bench.proxy.on(method)(lambda message: seen.append(message.params))
        async with bench.running(version) as (client, agent):
            await agent.send(permission(1, version, **call))
            return json.dumps((await client.read())["params"]).encode()

    passed = asyncio.run(main())
    assert [method.decode_params(passed)] == seen
    if b"null" not in passed:  # Null is read as omitted, and is left as it is.
        codec.check(passed, method.params)


async def test_no_peer_reads_another_version_than_the_proxy():
    bench = Bench(protocol=1)

    @bench.proxy.on(v1.methods.INITIALIZE)
    def raise_it(message):
        message.params.protocol_version = 2

    twice = b'{"jsonrpc":"2.0","id":0,"result":{"protocolVersion":2,"protocolVersion":1}}'
    async with bench.running(None) as (client, agent):
        for answer, expected in [(result(0, protocolVersion=2), b"-32022"), (twice, b'{"protocolVersion":1}')]:
            await client.send(request(0, "initialize", protocolVersion=1))
            assert (await agent.read())["params"] == {"protocolVersion": 1}
            await agent.send(answer)
            assert expected in await client.raw()


async def test_a_null_error_is_not_taken_for_an_empty_result():
    bench = Bench()
    bench.proxy.on_result(v1.methods.SESSION_LIST)(lambda reply: None)
    async with bench.running(1) as (client, agent):
        await client.send(request(1, "session/list"))
        await agent.read()
        await agent.send({"jsonrpc": "2.0", "id": 1, "error": None})
        assert "neither a result nor an error" in (await client.read())["error"]["message"]


async def test_a_hook_that_ignores_its_cancel_passes_nothing_on():
    bench, started = Bench(), anyio.Event()

    @bench.proxy.on(v2.methods.SESSION_PROMPT)
    async def stubborn(message):
        started.set()
        with suppress(anyio.get_cancelled_exc_class()):
            await anyio.sleep_forever()

    async with bench.running(2) as (client, agent):
        await client.send(prompt(1))
        await started.wait()
        # The id is free again once its request is cancelled, and the hook must not pass the old one on under it.
        await client.send(notification("$/cancel_request", requestId=1), again := request(1, "_again"))
        assert await client.passes(agent) == [again]
