"""acpgen's stubs as the agent of turn_peer.py, in both versions."""

from acpgen import v1, v2
from acpgen.rpc import after_response
from acpgen.transports import run_agent
from tests.support import Plain, PlainV2


async def work(acp, client, params, **subject):
    async def say(text):
        chunk = acp.AgentMessageChunk(message_id="m", content=acp.TextContent(text=text))
        await client.session_update(session_id=params.session_id, update=chunk)

    for word in params.prompt[0].text.split():
        await say(word)
    options = [acp.PermissionOption(option_id="yes", name="Yes", kind="allow_once")]
    answer = await client.session_request_permission(session_id=params.session_id, options=options, **subject)
    await say(answer.outcome.option_id)


class One(Plain):
    async def session_prompt(self, params):
        await work(v1, self.client, params, tool_call=v1.ToolCallUpdate(tool_call_id="t"))
        return v1.PromptResponse(stop_reason="end_turn")


class Two(PlainV2):
    async def session_prompt(self, params):
        after_response(self.turn, params)
        return v2.PromptResponse(message_id="u")

    async def turn(self, params):
        for update in (v2.UserMessage(message_id="u", content=params.prompt), v2.RunningStateUpdate()):
            await self.client.session_update(session_id=params.session_id, update=update)
        await work(v2, self.client, params, title="Go on?")
        await self.client.session_update(
            session_id=params.session_id, update=v2.IdleStateUpdate(stop_reason="end_turn")
        )


run_agent(One, Two, strict=True)
