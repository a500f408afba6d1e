"""Harmless oddities of real peers, none of which may fail a call."""

import anyio
import pytest

from acpgen import v1, v1_unstable, v2
from acpgen.rpc import left_out, negotiate
from acpgen.transports import memory_pair
from tests.support import INFO, NEW_SESSION, Plain, PlainV2, raw_agent, raw_client, raw_peer, request, response, served

pytestmark = pytest.mark.anyio


def offers():
    return v2.offer(info=v2.Implementation(**INFO)), v1.offer()


@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"protocolVersion": 2, "agentCapabilities": {}}},
        {"result": {"protocolVersion": 2}},
        {"result": {"protocolVersion": "2", "agentInfo": INFO}},
        {"result": {"agentCapabilities": {}}},
        {"result": None},
        {"error": "unsupported"},
        *({"error": {"code": code, "message": "no"}} for code in (-32600, -32601, -32602, -32603, -32000, 1)),
        "exit",
    ],
)
async def test_any_sign_that_v2_is_not_understood_gives_v1(answer):
    async def old_agent():
        hello = await peer.next()
        if answer == "exit":
            await theirs.aclose()
            return
        await peer.send({"jsonrpc": "2.0", "id": hello["id"], **answer})
        hello = await peer.next()
        await peer.send(response(hello["id"], {"protocolVersion": hello["params"]["protocolVersion"]}))

    ours, theirs = memory_pair()
    async with served(Plain) as second, raw_peer(theirs) as peer, anyio.create_task_group() as tasks:
        ours.another = lambda: second
        tasks.start_soon(old_agent)
        async with negotiate(ours, *offers()) as agent:
            assert isinstance(agent, v1.AgentCaller)
            assert agent.connection.transport is (second if answer == "exit" else ours)


@pytest.mark.parametrize("version", [None, "1", 1.0])
async def test_a_v1_answer_may_write_its_version_loosely(version):
    async with raw_agent(v1.Client(), 1, {"protocolVersion": version}) as (agent, _):
        assert agent.handshake.protocol_version == 1


@pytest.mark.parametrize(
    ("params", "version"),
    [
        ({"protocolVersion": 2, "clientInfo": INFO, "clientCapabilities": {"terminal": True}}, 1),
        ({"protocolVersion": 3, "clientCapabilities": {"terminal": True}, "_meta": {}}, 1),
        ({"protocolVersion": 2}, 1),
        ({"protocolVersion": 2, "info": INFO, "clientInfo": INFO}, 2),
        ({"protocolVersion": 65535}, 2),
        ({"protocolVersion": 3, "future": {}}, 2),
    ],
)
async def test_a_client_gets_the_version_whose_params_it_wrote(params, version):
    old = Plain()
    async with raw_client(old, PlainV2, version=None) as peer:
        assert (await peer.ask(request("initialize", params)))["result"]["protocolVersion"] == version
    if "clientCapabilities" in params:
        assert old.client.supports(v1.methods.TERMINAL_CREATE)


HTTP = {"type": "http", "name": "web", "url": "https://example.com/", "headers": [{"name": "A", "value": "SECRET"}]}
STDIO = {"name": "local", "command": "/bin/tool", "args": [], "env": []}


@pytest.mark.parametrize(
    ("base", "servers", "kept"),
    [(Plain, [HTTP, STDIO, HTTP | {"type": "sse"}], ["local"]), (PlainV2, [HTTP, STDIO | {"type": "stdio"}], [])],
)
async def test_a_session_opens_without_the_extras_that_were_not_declared(base, servers, kept, caplog):
    class Agent(base):
        async def session_new(self, params):
            self.params, self.left_out = params, left_out()
            return await super().session_new(params)

    async with raw_client(agent := Agent(), version=base.acp_bindings.version) as peer:
        params = NEW_SESSION | {"mcpServers": servers, "additionalDirectories": ["/more"]}
        assert "result" in await peer.ask(request("session/new", params))
    assert [server.name for server in agent.params.mcp_servers or ()] == kept
    assert not agent.params.additional_directories
    assert sorted(each.member for each in agent.left_out) == ["additionalDirectories", "mcpServers", "mcpServers"]
    assert HTTP in [each.value for each in agent.left_out]
    assert "MCP server over HTTP" in caplog.text
    assert "SECRET" not in caplog.text


async def test_a_system_prompt_is_too_important_to_leave_out():
    async with raw_client(Plain) as peer:
        params = NEW_SESSION | {"systemPrompt": {"mode": "append", "content": [{"type": "text", "text": "Be careful"}]}}
        assert (await peer.ask(request("session/new", params)))["error"]["code"] == -32602


@pytest.mark.parametrize(
    "line",
    [
        {"level": "info", "msg": "handling"},
        {},
        {"level": "error", "error": "timed out"},
        {"level": "info", "result": "ok"},
        {"level": "info", "method": "GET"},
    ],
)
async def test_a_log_line_with_the_id_of_an_open_call_costs_one_warning(line, caplog):
    async def answer():
        id = (await peer.next())["id"]
        await peer.send(line | {"id": id})
        assert [message for message in await peer.until_probe() if message["id"] is not None] == []
        await peer.send({"id": id, "result": {"sessionId": "s"}})

    async with raw_agent(v1.Client()) as (agent, peer), anyio.create_task_group() as tasks:
        tasks.start_soon(answer)
        assert (await agent.session_new(cwd="/", mcp_servers=[])).session_id == "s"
    assert len(caplog.records) == 1


@pytest.mark.parametrize(("fork", "supported"), [({}, True), (None, False), (False, False)])
async def test_a_gate_sees_a_capability_that_the_stable_types_lack(fork, supported):
    answer = {"agentCapabilities": {"sessionCapabilities": {"fork": fork}}}
    async with raw_agent(v1.Client(), 1, answer) as (agent, _):
        assert agent.supports(v1_unstable.methods.SESSION_FORK) is supported
        assert agent.connection.raw_peer_handshake["agentCapabilities"] == answer["agentCapabilities"]
