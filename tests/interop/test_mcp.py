"""MCP over ACP against the official TypeScript SDK, in both roles and both versions."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from acpgen.client import connect

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("version", [1, 2])]

PEER = ["node", str(Path(__file__).with_name("mcp_peer.mjs"))]


def test_its_agent_calls_a_function_in_our_client(version):
    from mcp.server.mcpserver import Context

    async def add(a: int, b: int, context: Context) -> int:
        await context.report_progress(1, 2)
        return a + b

    async def main():
        async with connect([*PEER, "agent", str(version)], protocol=version) as agent:
            return (await agent.new_session(tools=[add])).meta

    seen = asyncio.run(main())
    assert seen == {"tools": ["add"], "sum": "5", "progress": [1], "unknownMethod": -32601, "unknownServer": -32002}


def test_our_agent_calls_a_tool_in_its_client(version, pytestconfig):
    agent = [sys.executable, "-c", "from tests.mcp.support import tool_agent; tool_agent().run()"]
    command = [*PEER, "client", str(version), *agent]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("hi, session named: true\n", "")
