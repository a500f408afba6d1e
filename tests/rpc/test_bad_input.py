"""Whatever a peer sends gets the right error or one log line, and the connection lives on."""

import json
import logging

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET

from acpgen import v1, v2
from acpgen.rpc import DecodeError, ProtocolError, RemoteError, raw_params
from tests.support import (
    NEW_SESSION,
    Plain,
    PlainV2,
    answered_with,
    chunk,
    notification,
    raw_agent,
    raw_client,
    request,
    response,
    update,
)

pytestmark = pytest.mark.anyio

NEW = b'"method":"session/new","params":{"cwd":"/w","mcpServers":[]}'
DEEP = b"[" * 1_000_000 + b"]" * 1_000_000  # Python 3.14 can go as deep as its stack allows.


def new_session_with(members):
    return b'{"jsonrpc":"2.0","id":7,"method":"session/new","params":{"mcpServers":[],' + members + b"}}"


@pytest.mark.parametrize(
    ("line", "code", "id"),
    [
        (b"starting up SECRET", -32700, None),
        (b"[SECRET] starting up", -32700, None),
        (b'{"jsonrpc":"2.0","id":7,"method":"SECRET', -32700, None),
        (b'\x1b[1m{"jsonrpc":"2.0","id":7,' + NEW + b"}", -32700, None),
        (b'{"jsonrpc":"2.0","id":7,' + NEW + b"} SECRET", -32700, None),
        (b"\xff\xfe{\x00}\x00", -32700, None),
        (b'"SECRET"', -32600, None),
        (b"12", -32600, None),
        (b"null", -32600, None),
        (b"{}", -32600, None),
        (b"[]", -32600, None),
        (b'[{"jsonrpc":"2.0","id":7,' + NEW + b"}]", -32600, None),
        (DEEP, -32600, None),
        (b'{"id":7,' + NEW + b"}", -32600, 7),
        (b'{"jsonrpc":"1.0","id":7,' + NEW + b"}", -32600, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":5}', -32600, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":null}', -32600, 7),
        (b'{"jsonrpc":"2.0","id":true,' + NEW + b"}", -32600, None),
        (b'{"jsonrpc":"2.0","id":1.5,' + NEW + b"}", -32600, None),
        (b'{"jsonrpc":"2.0","id":{},' + NEW + b"}", -32600, None),
        (b'{"jsonrpc":"2.0","id":' + b"9" * 100_000 + b"," + NEW + b"}", -32600, None),
        (b'{"jsonrpc":"2.0","id":7,"method":"SECRET"}', -32601, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"$/cancel_request"}', -32601, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"session/new"}', -32602, 7),
        (b'{"jsonrpc":"2.0","id":7,"method":"session/new","params":["SECRET"]}', -32602, 7),
        (new_session_with(b'"cwd":1e999'), -32602, 7),
        (new_session_with(b'"cwd":["SECRET"]'), -32602, 7),
        (new_session_with(b'"cwd":"SECRET\xff"'), -32700, 7),
        (new_session_with(b'"cwd":"/","_meta":{"a":' + DEEP + b"}"), -32600, 7),
        (b'{"params":{"a":' + DEEP + b'},"jsonrpc":"2.0","method":"session/new","id":"z"}', -32600, "z"),
    ],
    ids=lambda value: repr(value)[:60],
)
async def test_bad_call_gets_one_error_that_quotes_nothing(line, code, id, caplog):
    caplog.set_level(logging.INFO)
    async with raw_client(Plain) as peer:
        await peer.send(line)
        [reply] = await peer.until_probe()
    assert (reply["error"]["code"], reply["id"]) == (code, id)
    assert "SECRET" not in json.dumps(reply) + caplog.text
    assert len(caplog.records) <= 1


@pytest.mark.parametrize(
    "line",
    [
        b" \r",
        b"\xef\xbb\xbf",
        b'{"jsonrpc":"2.0","method":"_vendor/beat","params":{"n":1}}',
        b'{"jsonrpc":"2.0","method":"session/new","params":{}}',
        b'{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":99}}',
        b'{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":[]}}',
        b'{"jsonrpc":"2.0","method":"_vendor/deep","params":' + DEEP + b"}",
        b'{"jsonrpc":"2.0","id":99,"result":{}}',
        b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"no"}}',
        b'{"id":[]}',
        b'{"result":1}',
        b'{"jsonrpc":"2.0","id":3,"result":{"cut',
    ],
    ids=lambda value: repr(value)[:60],
)
async def test_notifications_and_responses_are_never_answered(line):
    async with raw_client(Plain) as peer:
        await peer.send(line)
        assert await peer.until_probe() == []


@pytest.mark.parametrize("id", [0, -1, 2**63, "", "7", "ask-é", None])
@pytest.mark.parametrize("dress", [b"%s", b"\xef\xbb\xbf%s", b"  %s\r"])
async def test_ids_are_echoed_with_their_type(id, dress):
    async with raw_client(Plain) as peer:
        reply = await peer.ask(dress % json.dumps(request("session/new", NEW_SESSION, id)).encode())
    assert reply == response(id, {"sessionId": "s"})


async def test_v2_forbids_a_null_id():
    async with raw_client(PlainV2, version=2) as peer:
        reply = await peer.ask(request("session/new", NEW_SESSION, None))
    assert (reply["id"], reply["error"]["code"]) == (None, -32600)


@pytest.mark.parametrize(
    ("server", "path"),
    [
        ({"name": "db", "command": "/bin/db", "args": [], "env": {"KEY": "SECRET"}}, "$.mcpServers[0].env"),
        ({"name": "db", "command": "/bin/db"}, "$.mcpServers[0]"),
    ],
)
async def test_bad_params_name_the_path(server, path):
    async with raw_client(Plain) as peer:
        error = (await peer.ask(request("session/new", {"cwd": "/", "mcpServers": [server]})))["error"]
    assert error["code"] == -32602
    assert path in error["message"]
    assert "SECRET" not in json.dumps(error)


async def test_handler_sees_a_tagged_stdio_server_and_fields_that_the_schema_lacks():
    class Agent(Plain):
        async def session_new(self, params):
            return v1.NewSessionResponse(session_id=f"{params.mcp_servers[0].command} {raw_params()['colour']}")

    server = {"type": "stdio", "name": "db", "command": "/bin/db", "args": [], "env": []}
    async with raw_client(Agent) as peer:
        reply = await peer.ask(request("session/new", {"cwd": "/", "mcpServers": [server], "colour": "red"}))
    assert reply["result"] == {"sessionId": "/bin/db red"}


async def updates_from(version, *messages):
    seen = []

    class Client((v1 if version == 1 else v2).Client):
        async def session_update(self, params):
            seen.append(params.update)

        async def on_undecodable(self, method, params, error):
            seen.append(json.loads(params)["update"])

    async with raw_agent(Client(), version) as (_, peer):
        await peer.send(*messages)
        assert await peer.until_probe() == []
    return seen


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("a\u2028b\u0085c", "a\u2028b\u0085c"),
        ("half \ud83d", "half \ufffd"),
        ("\ude00 half", "\ufffd half"),
        ("\ud83d\ud83d\ude00", "\ufffd\U0001f600"),
        ("\\ud83d \ud83d", "\\ud83d \ufffd"),
    ],
    ids=ascii,
)
async def test_awkward_text_arrives(version, sent, received):
    [seen] = await updates_from(version, chunk(sent))
    assert seen.content.text == received


async def test_v1_hands_an_undecodable_update_to_the_hook_in_its_turn():
    unknown, empty = {"sessionUpdate": "tide", "level": 3}, {"sessionUpdate": "usage_update", "used": None, "size": 9}
    seen = await updates_from(1, update(unknown), chunk("between"), update(empty))
    assert [seen[0], seen[1].content.text, seen[2]] == [unknown, "between", empty]


async def test_an_undecodable_update_costs_one_short_log_line_by_default(caplog):
    class Client(v1.Client):
        async def session_update(self, params):
            raise AssertionError

    async with raw_agent(Client()) as (_, peer):
        await peer.send(update({"sessionUpdate": "SECRET"}))
        assert await peer.until_probe() == []
    [line] = caplog.messages
    assert "$.update" in line
    assert "SECRET" not in line


async def test_v2_keeps_what_it_does_not_know():
    from acpgen.rpc.codec import to_wire

    bodies = [
        {"sessionUpdate": "tide", "level": 3},
        {"sessionUpdate": "usage_update", "used": None, "size": 9},
        {"sessionUpdate": "tool_call_update", "toolCallId": "t", "kind": "knit", "status": "tangled"},
    ]
    seen = await updates_from(2, *map(update, bodies))
    assert [to_wire(each) for each in seen] == bodies
    assert (seen[1].used, seen[2].kind, seen[2].title) == (None, "knit", UNSET)


async def test_v1_repairs_what_the_schema_lets_it():
    tool = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Knit", "kind": "knit", "status": "tangled"}
    command = {"name": "go", "description": "Go", "input": {"hint": "where"}}
    commands = {"sessionUpdate": "available_commands_update", "availableCommands": [command]}
    call, listed = await updates_from(1, update(tool), update(commands))
    assert call == v1.ToolCall(tool_call_id="t", title="Knit")
    assert listed.available_commands[0].input.hint == "where"


@pytest.mark.parametrize(
    ("reply", "raised", "text"),
    [
        (b'{"jsonrpc":"2.0","id":@}', ProtocolError, "exactly one"),
        (b'{"jsonrpc":"2.0","id":@,"result":{},"error":{"code":1,"message":""}}', ProtocolError, "exactly one"),
        (b'{"jsonrpc":"2.0","id":@,"error":"no"}', ProtocolError, "malformed"),
        (b'{"jsonrpc":"2.0","id":@,"result":{"sessionId":', ProtocolError, "not valid JSON"),
        (b'{"jsonrpc":"2.0","id":@,"result":' + DEEP + b"}", ProtocolError, "nested"),
        (b'{"jsonrpc":"2.0","result":{"sessionId":NaN},"id":@}', ProtocolError, "not valid JSON"),
        (b'{"jsonrpc":"2.0","id":@,"result":{"sessionId":"s","id":99}', ProtocolError, "not valid JSON"),
        (b'{"jsonrpc":"2.0","id":@,"result":null}', DecodeError, "sessionId"),
        (b'{"jsonrpc":"2.0","id":@,"result":{"sessionId":"\xff"}}', DecodeError, "UTF-8"),
        (b'{"jsonrpc":"2.0","id":@,"error":{"code":-32000,"message":"\\u001b[2Jno"}}', RemoteError, r"\\x1b\[2Jno"),
    ],
    ids=lambda value: repr(value)[:60],
)
async def test_a_broken_response_fails_only_its_call(reply, raised, text):
    async with raw_agent(v1.Client()) as (agent, peer):
        with pytest.raises(raised, match=text):
            await answered_with(peer, agent.session_new(cwd="/", mcp_servers=[]), reply)
        assert await peer.until_probe() == []


async def test_only_the_same_integer_matches_a_call():
    async with raw_agent(v1.Client()) as (agent, peer), anyio.create_task_group() as tasks:

        async def answer():
            assert (await peer.next())["id"] == 1
            await peer.send(*(response(id, {"sessionId": repr(id)}) for id in (True, 1.0, "1", 1)))

        tasks.start_soon(answer)
        assert (await agent.session_new(cwd="/", mcp_servers=[])).session_id == "1"
        tasks.cancel_scope.cancel()


async def test_null_stands_for_an_empty_result_and_raw_results_keep_unknown_fields():
    async with raw_agent(v1.Client(), answer={"agentCapabilities": {"loadSession": True}}) as (agent, peer):
        load = agent.session_load(session_id="s", cwd="/", mcp_servers=[])
        assert await answered_with(peer, load, b'{"jsonrpc":"2.0","id":@,"result":null}') == v1.LoadSessionResponse()
        new = agent.call_raw(v1.methods.SESSION_NEW, v1.NewSessionRequest(cwd="/", mcp_servers=[]))
        reply = await answered_with(peer, new, b'{"jsonrpc":"2.0","id":@,"result":{"sessionId":"s","models":[1]}}')
    assert (reply.result.session_id, reply.raw["models"]) == ("s", [1])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["cwd", "mcpServers", "_meta"]), inner),
    max_leaves=6,
)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(["session/new", "session/load", "initialize", "x"]), JSON), max_size=6),
    st.binary(),
)
def test_every_request_gets_exactly_one_response(calls, noise):
    async def main():
        async with raw_client(Plain) as peer:
            await peer.send(b"\0" + noise, notification("session/cancel", None))
            await peer.send(*(request(name, params, id) for id, (name, params) in enumerate(calls)))
            return await peer.until_probe()

    assert [reply["id"] for reply in anyio.run(main)] == [None, *range(len(calls))]
