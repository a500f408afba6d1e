"""examples/openai_agent.py on the real SDK and a scripted model."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from acpgen import v2
from acpgen.client import connect

pytestmark = [pytest.mark.integrations, pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

HERE = Path(__file__).parent


@pytest.mark.parametrize("version", [1, 2])
async def test_approvals_mcp_tools_and_a_cancelled_turn_across_a_restart(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = asyncio.Event()

    async def policy(permission):
        if "wait" in (arguments := permission.tool_call.raw_input["arguments"]):
            asked.set()
            await asyncio.Event().wait()
        return "yes" in arguments

    def start(*steps):
        command = [sys.executable, str(HERE / "programs/on_openai.py"), json.dumps(steps)]
        return connect(command, protocol=version, inherit_env=True, permissions=policy)

    yes, no, wait = (["add_note", {"text": text}] for text in ("yes", "no", "wait"))
    server = v2.McpServerStdio(name="s", command=sys.executable, args=[str(HERE.parent / "mcp/plain_server.py"), "{}"])
    async with start(yes, no, ["s__echo", {}], "Noted", wait) as agent:
        session = await agent.new_session(mcp_servers=[server])
        turn = await session.prompt(["First", v2.ImageContent(data="AAAA", mime_type="image/png")])
        assert [call.status for call in turn.tool_calls] == ["completed", "failed", "completed"]
        assert (turn.text, turn.tool_calls[2].output, turn.usage.input_tokens) == ("Noted", "echo", 40)
        cancelled = asyncio.create_task(session.prompt("Second"))
        await asked.wait()
        await session.cancel()
        assert (await cancelled).stop_reason == "cancelled"
    async with start("Again") as agent:
        assert (await (await agent.resume_session(session.id)).prompt("Third")).text == "Again"

    assert Path("NOTES.md").read_text() == "yes\n"
    seen = json.loads(Path("seen.json").read_text())
    kinds = [item.get("role") or item["type"] for item in seen]
    call = ["function_call", "function_call_output"]
    assert kinds == ["user", *call * 3, "assistant", "user", *call, "user"]
    assert seen[0]["content"][1]["image_url"] == "data:image/png;base64,AAAA"
