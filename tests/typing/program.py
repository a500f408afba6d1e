"""Read by the type checkers, and never run. Each line that ends in `# wrong` must fail, and no other."""

from collections.abc import AsyncIterator
from typing import assert_never, assert_type

import acpgen.v1.pydantic as models
from acpgen import v1, v2
from acpgen.agent import Agent, Session, Turn
from acpgen.rpc import Transport, codec, negotiate


def exhaustive(update: v2.SessionUpdate) -> str:
    match update:
        case v2.UserMessageChunk() | v2.AgentMessageChunk() | v2.AgentThoughtChunk():
            return assert_type(update.message_id, str)
        case v2.UserMessage() | v2.AgentMessage() | v2.AgentThought():
            return "message"
        case v2.IdleStateUpdate(stop_reason=reason):
            return reason or "idle"
        case v2.RunningStateUpdate() | v2.RequiresActionStateUpdate() | v2.UnknownStateUpdate() | v2.OtherStateUpdate():
            return update.state
        case v2.ToolCallUpdate():
            assert_type(update.title, str | v2.UnsetType | None)
            return update.tool_call_id
        case v2.ToolCallContentChunk() | v2.TerminalUpdate() | v2.TerminalOutputChunk():
            return "output"
        case v2.PlanUpdate() | v2.PlanRemoved() | v2.AvailableCommandsUpdate() | v2.ConfigOptionUpdate():
            return "list"
        case v2.SessionInfoUpdate() | v2.UsageUpdate() | v2.Notice() | v2.ReplayComplete():
            return "information"
        case v2.CompactionUpdate() | v2.CompactionSummaryChunk():
            return "compaction"
        case v2.SubagentUpdate() | v2.SessionMessage() | v2.SessionMessageChunk():
            return "subagent"
        case v2.OtherSessionUpdate():
            return f"{update.session_update} {update.extra}"
        case _:
            assert_never(update)


def forgets_unknown_variants(outcome: v2.RequestPermissionOutcome) -> None:
    match outcome:
        case v2.SelectedPermissionOutcome() | v2.CancelledPermissionOutcome():
            pass
        case _:
            assert_never(outcome)  # wrong


def unlisted_values(result: v1.PromptResponse) -> bool:
    match result.stop_reason:
        case "end_turn" | "max_tokens" | "max_turn_requests" | "refusal" | "cancelled":
            pass
        case _:
            assert_type(result.stop_reason, codec.Unlisted)
    models.PromptResponse(stop_reason="done")  # wrong
    return result.stop_reason == "error"


def narrows_by_tag(block: v1.ContentBlock) -> str:
    return block.text if block.type == "text" else ""


class Partial(v1.Agent):
    async def session_prompt(self, params: v1.PromptRequest) -> v1.PromptResponse:
        for block in params.prompt:
            await self.client.session_update(session_id=params.session_id, update=v1.AgentMessageChunk(content=block))
        call = v1.ToolCallUpdate(tool_call_id="t")
        await self.client.session_request_permission(session_id="s", tool_call=call, options=[])
        assert_type(self.client.handshake.client_capabilities.fs.read_text_file, bool)
        return v1.PromptResponse(stop_reason="end_turn")

    async def session_close(self, params: v1.CloseSessionRequest) -> None:
        pass


class Mistaken(v1.Agent):
    async def session_new(self, params: v1.NewSessionRequest) -> v1.PromptResponse:  # wrong
        return v1.PromptResponse(stop_reason="done")  # wrong

    async def session_prompt(self, params: v1.PromptRequest) -> None:  # wrong
        pass


async def calls(old: v1.AgentCaller, new: v2.AgentCaller, validated: models.AgentCaller) -> None:
    blocks = [v2.TextContent(text="x")]
    assert_type(await new.session_prompt(session_id="s", prompt=blocks), v2.PromptResponse)
    assert_type(
        await validated.session_prompt(session_id="s", prompt=[models.TextContent(text="x")]), models.PromptResponse
    )
    assert_type(await old.call(v1.methods.LOGOUT, v1.LogoutRequest()), v1.LogoutResponse)
    assert_type(codec.decode(b"{}", v2.Cost), v2.Cost)
    await new.session_new(cwd="/", mcpServers=[])  # wrong
    await old.session_new(cwd="/")  # wrong
    await new.session_new(cwd="/", additional_directories="/other")  # wrong
    await new.session_prompt(session_id="s", prompt=[v1.TextContent(text="x")])  # wrong
    await validated.session_prompt(session_id="s", prompt=[v1.TextContent(text="x")])  # wrong
    v2.IdleStateUpdate(stop_reason="end_turn", extra={"a": 1})
    v2.IdleStateUpdate(stopReason="end_turn")  # wrong
    v2.OtherContentBlock()  # wrong
    models.TextContent(txet="x", text="x")  # wrong


async def connects(transport: Transport) -> None:
    async with v1.connect(transport) as agent:
        assert_type(agent, v1.AgentCaller)
    async with negotiate(transport, v2.offer(info=v2.Implementation(name="n", version="1")), v1.offer()) as either:
        assert_type(either, v2.AgentCaller | v1.AgentCaller)
    opened = await models.connect(transport)
    assert_type(opened, models.AgentCaller)
    await opened.aclose()
    v2.connect(transport, v1.Client())  # wrong


def declares_an_agent() -> None:
    async def pool(session: Session[list[int]]) -> AsyncIterator[bytes]:
        yield b""

    agent = Agent("typed", state=list[int], lifespan=pool)
    assert_type(agent, Agent[list[int], bytes])
    model, web, other = agent.option("m", "M", ["a"]), agent.option("w", "W"), agent.resource(pool)
    agent.option("o", "O", ["a"], default=True)  # wrong

    async def reply(turn: Turn[list[int], bytes]) -> None:
        assert_type(turn.session.resources, bytes)
        assert_type((turn.session.get(model), turn.session.get(web), turn.session.get(other)), tuple[str, bool, bytes])

    async def mistaken(turn: Turn[list[int], str]) -> None: ...

    agent.prompt(reply)
    agent.prompt(mistaken)  # wrong
