"""The adapter puts a v1 client before any v2 agent, which may order its messages otherwise than ours does."""

import anyio
import pytest

from acpgen import v2
from acpgen._shared.v1_adapter.client_handler import V1Handler
from acpgen.rpc.handler import Route
from tests.agent.wire import of_kind, said, talking
from tests.support import notification

pytestmark = pytest.mark.anyio


class Foreign:
    """Does what each word of the prompt says. It answers the prompt at `answer`, and goes on in the background."""

    def __init__(self, link):
        self.link, self.cancelled, self.count = link, anyio.Event(), 0

    def routes(self):
        async def initialize(params):
            capabilities = v2.AgentCapabilities(session=v2.SessionCapabilities())
            return v2.InitializeResponse(protocol_version=2, info=params.info, capabilities=capabilities)

        async def new(params):
            return v2.NewSessionResponse(session_id="s")

        async def cancel(params):
            self.cancelled.set()

        known = v2.methods
        routes = {known.INITIALIZE: initialize, known.SESSION_NEW: new, known.SESSION_CANCEL: cancel}
        others = [known.SESSION_PROMPT, known.SESSION_LIST, known.SESSION_DELETE]
        return [Route(*route) for route in (routes | dict.fromkeys(others)).items()]

    async def prompt(self, params, then):
        self.count += 1
        before, _, after = params.prompt[0].text.partition("answer")
        await self.play(before)
        self.link.connection.start_soon(self.play, after)
        return v2.PromptResponse(message_id=str(self.count))

    async def play(self, words):
        writer, block = self.link.writer("s"), v2.TextContent(text="hi")
        updates = {
            "echo": v2.UserMessage(message_id=str(self.count), content=[block]),
            "running": v2.RunningStateUpdate(),
            "say": v2.AgentMessageChunk(message_id="m", content=block),
        }
        for word in words.split():
            if word == "wait":
                await self.cancelled.wait()
                continue
            for params in writer.notifications(updates.get(word) or v2.IdleStateUpdate(stop_reason=word)):
                await self.link.connection.notify(writer.method, params)

    async def close(self):
        pass


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("answer echo running say max_tokens", "max_tokens"),
        ("running echo answer say refusal", "refusal"),
        ("echo running say max_tokens answer", "max_tokens"),
        ("answer refusal echo running say max_tokens", "max_tokens"),
        ("answer echo running say _custom", "end_turn"),
        ("answer echo running say error", {"code": -32603, "message": "Internal error"}),
    ],
)
async def test_a_prompt_is_answered_at_the_end_of_its_own_turn(script, ending):
    async with talking(V1Handler(Foreign), 1) as wire:
        for _ in range(2):
            updates = await wire.turn(script, ending)
            assert (said(updates), of_kind(updates, "user_message_chunk")) == ("hi", [])


async def test_only_the_agents_capabilities_are_advertised():
    async with talking(V1Handler(Foreign), 1) as wire:
        assert wire.hello["agentCapabilities"] == {"sessionCapabilities": {"list": {}}}


async def test_withdrawing_the_request_cancels_the_turn():
    async with talking(V1Handler(Foreign), 1) as wire:
        call_id = await wire.begin("answer echo running say wait say cancelled")
        await wire.until_update("agent_message_chunk")
        await wire.peer.send(notification("$/cancel_request", {"requestId": call_id}))
        assert (await wire.ending(call_id))["code"] == -32800
        await wire.until_update("agent_message_chunk", len(wire.log))
