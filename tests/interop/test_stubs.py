"""The generated stubs against both official SDKs on stdio: either role, either version."""

import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from acpgen import v1, v2
from acpgen.rpc import negotiate
from acpgen.transports import spawn

HERE = Path(__file__).parent
PEERS = {"python": [sys.executable, HERE / "turn_peer.py"], "typescript": ["node", HERE / "turn_peer.mjs"]}
WORDS = ["één", "🙂", "three", "yes"]

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("peer", PEERS), pytest.mark.parametrize("version", [1, 2])]


def test_their_client_drives_our_agent(peer, version):
    command = [*PEERS[peer], str(version), sys.executable, "-m", "tests.interop.turn_agent"]
    done = subprocess.run(command, cwd=HERE.parent.parent, stdout=subprocess.PIPE, check=True)
    assert json.loads(done.stdout) == [version, WORDS, "end_turn"]


@pytest.mark.anyio
async def test_our_dual_client_drives_their_agent(peer, version):
    said, stops, idle = [], [], anyio.Event()

    def client(acp):
        class Client(acp.Client):
            async def session_update(self, params):
                if isinstance(params.update, acp.AgentMessageChunk):
                    said.append(params.update.content.text)
                elif isinstance(params.update, v2.IdleStateUpdate):
                    stops.append(params.update.stop_reason)
                    idle.set()

            async def session_request_permission(self, params):
                return acp.RequestPermissionResponse(outcome=acp.SelectedPermissionOutcome(option_id="yes"))

        return Client()

    offers = v2.offer(client(v2), info=v2.Implementation(name="test", version="1")), v1.offer(client(v1))
    async with negotiate(spawn(*PEERS[peer], str(version)), *offers, strict=True) as agent:
        assert agent.handshake.protocol_version == version
        session = await agent.session_new(cwd="/", mcp_servers=[])
        text = (v1 if version == 1 else v2).TextContent(text="één 🙂 three")
        result = await agent.session_prompt(session_id=session.session_id, prompt=[text])
        if version == 1:
            stops.append(result.stop_reason)
        else:
            await idle.wait()
    assert (said, stops) == (WORDS, ["end_turn"])
