"""`acpgen.client` drives agents on the official SDKs, and real agents as far as they go offline."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from acpgen import v2
from acpgen.client import SignInRequired, allow_all, connect

pytestmark = [pytest.mark.interop, pytest.mark.anyio]

HERE = Path(__file__).parent
PEERS = {"python": [sys.executable, HERE / "turn_peer.py"], "typescript": ["node", HERE / "turn_peer.mjs"]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def offline(program, *args):
    return ["unshare", "--map-root-user", "--net", HERE / "node_modules" / ".bin" / program, *args]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("peer", PEERS)
async def test_an_agent_on_an_official_sdk(peer, version):
    async with connect([*PEERS[peer], str(version)], permissions=allow_all, strict=True) as agent:
        session = await agent.new_session()
        turn = await session.prompt("één 🙂")
        # In v1 the permission request names a tool call, which stands between the two texts.
        text = "één🙂\n\nyes" if version == 1 else "één🙂yes"
        assert (agent.protocol, turn.text, turn.stop_reason) == (version, text, "end_turn")
        updates = [update async for update in session.stream("a b")]
        assert [update.content for update in updates] == [v2.TextContent(text=text) for text in ("a", "b", "yes")]


@pytest.mark.parametrize(("asked", "version"), [(None, 2), (1, 1)])
async def test_claude_agent_acp(asked, version, tmp_path):
    async with connect(offline("claude-agent-acp"), protocol=asked, env={"HOME": str(tmp_path)}, strict=True) as agent:
        session = await agent.new_session(tmp_path)
        await session.set_mode("plan")
        assert (agent.protocol, session.view.mode.current_value) == (version, "plan")
        with pytest.raises(SignInRequired, match=r"needs sign-in(?s:.*)\n  console-login: Anthropic Console") as caught:
            await session.prompt("Hello")
        assert all(isinstance(method, v2.AuthMethodTerminal) for method in caught.value.methods)
        assert (session.view.messages[0].text, session.view.busy) == ("Hello", False)
        await session.close()


async def test_gemini(tmp_path):
    async with connect(offline("gemini", "--acp"), env={"HOME": str(tmp_path)}, strict=True) as agent:
        assert (agent.protocol, agent.info.name) == (1, "gemini-cli")
        with pytest.raises(SignInRequired, match=r"API key is missing(?s:.*)\n  gemini-api-key: Gemini API key"):
            await agent.new_session(tmp_path)


def test_run_shows_the_ways_to_sign_in(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "acpgen.cli", "run", "Hello", "--", *offline("gemini", "--acp")],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "\n  oauth-personal: Log in with Google" in done.stderr
