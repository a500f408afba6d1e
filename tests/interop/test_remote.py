"""Both official SDKs over HTTP and WebSocket, in both roles and both versions, with a replay."""

import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from acpgen import v1, v2
from acpgen.rpc import ConnectionClosed, negotiate
from acpgen.server import Endpoint, listen
from acpgen.transports import remote
from tests.remote.cutter import cutter
from tests.remote.support import until
from tests.support import INFO, Plain, PlainV2

pytestmark = [pytest.mark.interop, pytest.mark.anyio]
both_transports = pytest.mark.parametrize("scheme", ["http", "ws"])

HERE = Path(__file__).parent
PEERS = {"python": [sys.executable, HERE / "remote_peer.py"], "typescript": ["node", HERE / "remote_peer.mjs"]}
TEXT = "één 🙂"
EXPECTED = [TEXT, *map(str, range(50)), TEXT]


@pytest.fixture(scope="module", params=[(sdk, version) for sdk in PEERS for version in (1, 2)], ids=str)
def peer(request):
    sdk, version = request.param
    return [*PEERS[sdk], str(version)], v1 if version == 1 else v2


@pytest.fixture(scope="module")
def port(peer):
    with subprocess.Popen(peer[0], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def agent_in(types, base):
    class Agent(base):
        async def _say(self, session, text):
            chunk = types.AgentMessageChunk(message_id="m", content=types.TextContent(text=text))
            await self.client.session_update(session_id=session, update=chunk)

        async def _replay(self, params):
            for n in range(50):
                await self._say(params.session_id, str(n))
            return v1.LoadSessionResponse() if types is v1 else v2.ResumeSessionResponse()

        if types is v1:
            session_load = _replay
        else:
            session_resume = _replay

        async def session_prompt(self, params):
            subject = {"tool_call": v1.ToolCallUpdate(tool_call_id="t")} if types is v1 else {"title": "Go on?"}
            options = [types.PermissionOption(option_id=params.prompt[0].text, name="Yes", kind="allow_once")]
            answer = await self.client.session_request_permission(
                session_id=params.session_id, options=options, **subject
            )
            await self._say(params.session_id, answer.outcome.option_id)
            return v1.PromptResponse(stop_reason="end_turn") if types is v1 else v2.PromptResponse(message_id="u")

    return Agent


def client_in(types, said):
    class Client(types.Client):
        async def session_update(self, params):
            if isinstance(params.update, types.AgentMessageChunk):
                said.append(params.update.content.text)

        async def session_request_permission(self, params):
            outcome = types.SelectedPermissionOutcome(option_id=params.options[0].option_id)
            return types.RequestPermissionResponse(outcome=outcome)

    return Client()


@both_transports
async def test_their_client_with_our_server(peer, scheme):
    endpoint = Endpoint(agent_in(v1, Plain), agent_in(v2, PlainV2))
    async with listen(endpoint) as listener:
        done = await anyio.run_process([*peer[0], listener.ws_url if scheme == "ws" else listener.url], stderr=None)
        assert json.loads(done.stdout) == EXPECTED
        await until(lambda: endpoint.connection_count == 0)


@both_transports
async def test_our_client_with_their_server(peer, port, scheme):
    """It always asks for v2 first, so a v1 server makes it fall back."""
    types, said = peer[1], []
    offers = v2.offer(client_in(v2, said), info=v2.Implementation(**INFO)), v1.offer(client_in(v1, said))
    async with negotiate(remote(f"{scheme}://127.0.0.1:{port}/acp"), *offers) as agent:
        assert isinstance(agent, types.AgentCaller)
        prompt = [types.TextContent(text=TEXT)]
        session = await agent.session_new(cwd="/", mcp_servers=[])
        await agent.session_prompt(session_id=session.session_id, prompt=prompt)
        if types is v1:
            await agent.session_load(session_id="old", cwd="/", mcp_servers=[])
        else:
            await agent.session_resume(session_id="old", cwd="/", replay_from=v2.ReplayFromStart())
        await agent.session_prompt(session_id="old", prompt=prompt)
        assert said == EXPECTED


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_cut_in_mid_turn_ends_the_connection_since_their_server_gives_no_ids(peer, port):
    types, said = peer[1], []

    async def cut_this_stream(params):
        relay.cut_where(b"session/request_permission")
        await anyio.sleep_forever()

    client = client_in(types, said)
    client.session_request_permission = cut_this_stream
    async with cutter(port) as relay, types.connect(remote(relay.url()), client) as agent:
        await agent.initialize(protocol_version=1 if types is v1 else 2, **({} if types is v1 else {"info": INFO}))
        session = await agent.session_new(cwd="/", mcp_servers=[])
        for text in ("ONE", "TWO"):
            with pytest.raises(ConnectionClosed, match=r"session's event stream was lost.*no event ids"):
                await agent.session_prompt(session_id=session.session_id, prompt=[types.TextContent(text=text)])
    assert said == []
