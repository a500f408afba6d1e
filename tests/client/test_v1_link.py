"""The adapter alone: a v1 agent as any client of v2 sees it, with nothing of `acpgen.client` behind it."""

import anyio
import pytest

from acpgen import v2
from acpgen._shared.v1_adapter.agent_link import V1AgentLink
from acpgen.rpc import negotiate
from acpgen.rpc.method import Route
from acpgen.transports import memory_pair
from tests.client.wire import Wire

pytestmark = pytest.mark.anyio
HELLO = v2.InitializeRequest(protocol_version=2, info=v2.Implementation(name="plain", version="1"))
ASK = {"toolCall": {"toolCallId": "t"}, "options": [{"optionId": "y", "name": "Yes", "kind": "allow_once"}]}


class Recorder:
    def __init__(self):
        self.updates, self.asked = [], []

    def receive(self, session_id, update):
        self.updates.append(update)

    def expects(self, session_id):
        return session_id == "s"

    async def disconnected(self, link):
        pass

    async def ask(self, request):
        self.asked.append(request.title)
        await anyio.sleep_forever()


async def test_a_cancelled_turn_is_told_as_v2_would_tell_it():
    client, (ours, theirs) = Recorder(), memory_pair()
    link = V1AgentLink(client, [Route(v2.methods.SESSION_REQUEST_PERMISSION, client.ask)])
    async with anyio.create_task_group() as tasks:
        wire = Wire(1, tasks)
        wire.transport = theirs
        tasks.start_soon(wire.listen, theirs)
        with wire._put, wire._inbox:
            connecting = wire.soon(negotiate, ours, link.offer(HELLO))
            await wire.reply(await wire.expect("initialize"), protocolVersion=1)
            stubs = await connecting()

            answer, run_turn = link.accept_prompt(v2.PromptRequest(session_id="s", prompt=[v2.TextContent(text="go")]))
            ended = wire.soon(run_turn)
            request = await wire.expect("session/prompt")
            await wire.tool("t")
            await wire.send(id=1, method="session/request_permission", params={"sessionId": "s", **ASK})
            await wire.settle()
            await link.notify(v2.methods.SESSION_CANCEL, v2.CancelSessionNotification(session_id="s"))
            await wire.expect("session/cancel")
            answers = [await wire.expect(), await wire.call("session/request_permission", **ASK)]
            await wire.reply(request, stopReason="cancelled")
            await ended()
            await stubs.aclose()

    assert ([each["result"]["outcome"]["outcome"] for each in answers], client.asked) == (["cancelled"] * 2, ["Work"])
    assert client.updates == [
        v2.UserMessage(message_id=answer.message_id, content=[v2.TextContent(text="go")]),
        v2.RunningStateUpdate(),
        v2.ToolCallUpdate(tool_call_id="t", title="Work"),
        v2.ToolCallUpdate(tool_call_id="t", status="cancelled"),
        v2.IdleStateUpdate(stop_reason="cancelled"),
    ]
