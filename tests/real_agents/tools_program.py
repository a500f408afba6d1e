"""A user's program that gives a real agent a function: `python -m tests.real_agents.tools_program NAME VERSION HOW`.

HOW is `acp` or `http`. It runs under plain `asyncio.run`, and prints a line for each call that worked.
"""

import asyncio
import sys
import tempfile
from typing import Any

from mcp.server.mcpserver import Context

from acpgen.client import allow_all, connect
from acpgen.rpc import Request
from tests.real_agents.installed import real_agent

calls = []


def add_numbers(a: int, b: int, context: Context) -> str:
    """Add two numbers."""
    calls.append("acp" if context.request_context.request is None else "http")
    return f"the sum is {a + b}"


async def check(step, session, real):
    calls.clear()
    await session.set_mode(real.asking_mode)
    turn = await asyncio.wait_for(session.prompt("@@add"), 60)
    assert turn.tool_calls[-1].status == "completed", turn
    assert "the sum is 5" in str(turn.tool_calls[-1]), turn
    print(f"{step}: called over {' and '.join(calls)}", flush=True)


async def main(real, version, transport):
    # A client that handles `mcp/message` itself gives its tools over HTTP, even to an agent that has both ways.
    own = {Request("mcp/message", dict[str, Any], dict[str, Any]): asyncio.sleep} if transport == "http" else {}
    async with connect(real.command, env=real.env, protocol=version, permissions=allow_all, handlers=own) as agent:
        session = await agent.new_session(real.folder, tools=[add_numbers])
        await check("new", session, real)
        await agent.reconnect(force=True)
        await check("reconnected", session, real)
        if real.name != "gemini":  # It has no fork.
            await check("forked", await session.fork(), real)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, real_agent(sys.argv[1], scratch) as real:
        asyncio.run(main(real, int(sys.argv[2]), sys.argv[3]))
