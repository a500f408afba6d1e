"""MCP servers that an agent cannot use, in forms that v1's decoder cannot read."""

import pytest

from tests.agent.wire import CWD, Refused, agent_of, of_kind, said, talking

pytestmark = pytest.mark.anyio
NOTICES = {"session": {"notices": {}}}
LOCAL = {"type": "stdio", "name": "local", "command": "/bin/a", "args": [], "env": []}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def names(turn):
    await turn.say(" ".join(server.name for server in turn.session.mcp_servers))


@pytest.mark.parametrize("kind", ["ws", "acp", "http", "sse"])
@pytest.mark.parametrize("method", ["new", "resume"])
async def test_a_server_that_cannot_be_used_gets_a_notice_whatever_its_form(version, kind, method, caplog):
    servers = [{"type": kind, "name": "docs", "token": "t0ken"}, LOCAL]
    async with talking(agent_of(names), version, NOTICES, session=method == "resume") as wire:
        if method == "new":
            await wire.new(mcpServers=servers)
        else:
            await wire.call("session/resume", sessionId=wire.session, cwd=CWD, mcpServers=servers)
        await wire.settle()
        [notice] = of_kind(wire.take(), "notice")
        assert f"{kind} MCP server docs" in notice["description"]
        assert said(await wire.turn("go")) == "local"
    assert "t0ken" not in caplog.text + str(wire.log)


async def test_a_malformed_server_of_a_declared_kind_is_still_named():
    async with talking(agent_of(names), 1, session=False) as wire:
        with pytest.raises(Refused, match=r"mcpServers\[1\]\.command"):
            await wire.new(mcpServers=[{"type": "http", "name": "a", "url": "/", "headers": []}, {"name": "b"}])
