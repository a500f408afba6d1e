"""What a side did not advertise is not sent to it, and not taken by it."""

import pytest

from acpgen import v1, v2
from acpgen.rpc import CapabilityError
from tests.support import (
    INFO,
    Plain,
    PlainV2,
    answered_with,
    connected,
    raw_agent,
    raw_client,
    request,
    say,
    served,
)

pytestmark = pytest.mark.anyio

IMAGE = {"data": "AA==", "mime_type": "image/png"}
METHODS = [{"type": "agent", "methodId": "key", "name": "Key"}, {"type": "terminal", "methodId": "tui", "name": "TUI"}]
EMPTY = b'{"jsonrpc":"2.0","id":@,"result":{"sessionId":"s","messageId":"m","stopReason":"end_turn","sessions":[]}}'


@pytest.mark.parametrize(
    ("version", "send", "advertised"),
    [
        (2, lambda agent: agent.auth_login(method_id="key"), {"authMethods": METHODS}),
        (2, lambda agent: agent.auth_logout(), {"authMethods": METHODS}),
        (2, lambda agent: agent.session_delete(session_id="s"), {"capabilities": {"session": {"delete": {}}}}),
        (
            2,
            lambda agent: agent.session_prompt(session_id="s", prompt=[v2.ImageContent(**IMAGE)]),
            {"capabilities": {"session": {"prompt": {"image": {}}}}},
        ),
        (1, lambda agent: agent.authenticate(method_id="key"), {"authMethods": [{"id": "key", "name": "Key"}]}),
        (1, lambda agent: agent.session_list(), {"agentCapabilities": {"sessionCapabilities": {"list": {}}}}),
        (
            1,
            lambda agent: agent.session_prompt(
                session_id="s", prompt=[v1.TextContent(text=""), v1.ImageContent(**IMAGE)]
            ),
            {"agentCapabilities": {"promptCapabilities": {"image": True}}},
        ),
        (
            1,
            lambda agent: agent.session_new(cwd="/", mcp_servers=[], additional_directories=["/b"]),
            {"agentCapabilities": {"sessionCapabilities": {"additionalDirectories": {}}}},
        ),
    ],
)
async def test_a_gated_message_is_sent_only_once_advertised(version, send, advertised):
    client = (v1 if version == 1 else v2).Client
    async with raw_agent(client(), version) as (agent, peer):
        with pytest.raises(CapabilityError, match="did not advertise"):
            await send(agent)
        assert await peer.until_probe() == []
    async with raw_agent(client(), version, advertised) as (agent, peer):
        assert await answered_with(peer, send(agent), EMPTY) is not None


@pytest.mark.parametrize("method_id", ["tui", "unlisted"])
async def test_login_takes_only_a_listed_method_that_is_not_a_terminal_one(method_id):
    async with raw_agent(v2.Client(), 2, {"authMethods": METHODS}) as (agent, _):
        assert agent.supports(v2.methods.AUTH_LOGIN)
        with pytest.raises(CapabilityError):
            await agent.auth_login(method_id=method_id)


async def test_a_gated_update_is_refused_after_free_ones_have_passed():
    agent = Plain()
    async with connected(agent):
        await agent.client.session_update(session_id="s", update=say("free"))
        for _ in range(2):
            with pytest.raises(CapabilityError, match=r"clientCapabilities\.plan"):
                await agent.client.session_update(session_id="s", update=v1.PlanRemoved(plan_id="p"))


async def test_capabilities_follow_the_handlers_unless_they_are_given():
    class Client(v1.Client):
        async def fs_read_text_file(self, params): ...

    class Agent(Plain):
        async def session_load(self, params): ...

    for given, readable in [({}, True), ({"client_capabilities": v1.ClientCapabilities()}, False)]:
        theirs = Agent()
        async with served(theirs) as transport, v1.connect(transport, Client()) as agent:
            assert (await agent.initialize(protocol_version=1, **given)).agent_capabilities.load_session
            assert theirs.client.supports(v1.methods.FS_READ_TEXT_FILE) is readable
            assert not theirs.client.supports(v1.methods.FS_WRITE_TEXT_FILE)


async def test_what_we_did_not_advertise_is_refused_on_receipt():
    class Agent(PlainV2):
        async def auth_logout(self, params): ...
        async def session_prompt(self, params): ...

    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    async with raw_client(Agent, version=2) as peer:
        assert (await peer.ask(request("auth/logout")))["error"]["code"] == -32601
        assert (await peer.ask(request("session/prompt", {"sessionId": "s", "prompt": [image]})))["error"][
            "code"
        ] == -32602


@pytest.mark.parametrize(("capabilities", "listed"), [({}, ["key"]), ({"auth": {"terminal": {}}}, ["key", "tui"])])
async def test_terminal_sign_in_is_listed_only_to_a_client_that_can_run_it(capabilities, listed):
    class Agent(PlainV2):
        async def initialize(self, params):
            return {"protocolVersion": 2, "info": INFO, "authMethods": METHODS}

    async with raw_client(Agent, version=None) as peer:
        reply = await peer.ask(
            request("initialize", {"protocolVersion": 2, "info": INFO, "capabilities": capabilities})
        )
    assert [method["methodId"] for method in reply["result"]["authMethods"]] == listed
