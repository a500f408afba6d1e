"""Serve a Pydantic AI agent over ACP."""

from base64 import b64decode
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from acpgen.agent import Agent, Session, StopReason, Turn
from acpgen.integrations._calls import REFUSED, UNFINISHED, Calls, as_block, mcp_parts
from acpgen.integrations._prompt import Media, prompt_parts
from acpgen.integrations._serving import (
    AgentOptions,
    Factory,
    OnTool,
    PerSession,
    RunArgs,
    load_conversation,
    make_agent,
    save_conversation,
)
from acpgen.mcp import Allow, McpTool
from acpgen.rpc import UsageError
from acpgen.rpc.errors import needs_extra

with needs_extra("pydantic-ai"):
    import pydantic_ai as ai
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_core import to_json

__all__ = ["acp_agent"]

_FRAMEWORK = "pydantic-ai"
_STOP_REASONS: dict[str | None, StopReason] = {"length": "max_tokens", "content_filter": "refusal"}
# Early 2.x releases have no ToolFailed. There a failure counts against the tool's retries.
_ToolFailed: type[Exception] = getattr(ai, "ToolFailed", ai.ModelRetry)


def acp_agent(
    agent: AbstractAgent[Any, Any] | Factory[AbstractAgent[Any, Any]],
    /,
    *,
    run_args: RunArgs | None = None,
    on_tool: OnTool | None = None,
    allow_mcp: Allow | None = None,
    **options: Unpack[AgentOptions],
) -> Agent[Any, Any]:
    """An ACP agent that answers each prompt with a run of `agent`.

    Args:
        agent: An agent, or a function that makes one from the session and the client's MCP tools. It may be async.
        run_args: Gives more arguments for each `agent.run`, such as `deps`, `model` or `usage_limits`.
        on_tool: Gets each new tool call, its name and its arguments, and may give it a title, a kind or a diff.
        allow_mcp: Which of a client's MCP servers to use. By default, all of a local client's and no others.
        options: Those of `Agent`.
    """
    fixed = agent if isinstance(agent, AbstractAgent) else None
    if not (fixed or callable(agent)):
        raise UsageError(f"acp_agent takes a pydantic_ai.Agent or a function that makes one, not {type(agent)}")
    if fixed and options.get("system_prompt") == "override":
        raise UsageError("to let clients replace the instructions, give a function that uses session.instructions()")

    async def make(session: Session[Any, Any], tools: list[Any]) -> tuple[AbstractAgent[Any, Any], list[Any]]:
        if isinstance(agent, AbstractAgent):
            return agent, [ai.FunctionToolset(tools)] if tools else []
        made = agent(session, tools)
        return made if isinstance(made, AbstractAgent) else await made, []

    async def reply(turn: Turn[Any, Any]) -> StopReason | None:
        runner, toolsets = await runners.get(turn.session)
        arguments = dict(run_args(turn)) if run_args else {}
        if toolsets:
            arguments["toolsets"] = [*(arguments.get("toolsets") or ()), *toolsets]
        if fixed and (theirs := turn.session.instructions()):
            own = arguments.get("instructions") or ()
            arguments["instructions"] = [*(own if isinstance(own, list | tuple) else [own]), theirs]
        return await _run(runner, _Reporter(turn, Calls(turn, on_tool)), arguments)

    served = make_agent(reply, (fixed and fixed.name) or _FRAMEWORK, options)
    runners = PerSession(served, make, _mcp_tool, allow_mcp)
    return served


async def _run(agent: AbstractAgent[Any, Any], reporter: "_Reporter", arguments: dict[str, Any]) -> StopReason | None:
    turn = reporter.turn
    history = ai.ModelMessagesTypeAdapter.validate_json(load_conversation(turn.session, _FRAMEWORK) or b"[]")
    parts = [_for_model(part) for part in await prompt_parts(turn)]
    prompt = parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts
    usage = ai.RunUsage()
    arguments["capabilities"] = [*(arguments.get("capabilities") or ()), reporter]
    with ai.capture_run_messages() as captured:
        messages: Sequence[ai.ModelMessage] = captured
        try:
            result = await agent.run(prompt, message_history=history, usage=usage, infer_name=False, **arguments)
            messages = result.all_messages()
        except ai.UsageLimitExceeded:
            return "max_turn_requests"
        except Exception:
            if not reporter.answered:  # A prompt that the provider refuses would make every later turn fail too.
                messages = history
            await reporter.calls.fail_open()
            raise
        finally:
            if messages is captured and not captured:  # It was cancelled before it began.
                messages = [*history, ai.ModelRequest([ai.UserPromptPart(prompt)])]
            save_conversation(turn.session, _FRAMEWORK, ai.ModelMessagesTypeAdapter.dump_json(_closed(messages)))
            _count(turn, usage)
    response = result.response
    if not (response.text or result.output is None or isinstance(result.output, ai.BinaryContent)):
        output = result.output
        await turn.say(output if isinstance(output, str) else f"```json\n{to_json(output, indent=2).decode()}\n```")
    if reporter.context_window and response.usage.total_tokens:
        await turn.usage(response.usage.total_tokens, reporter.context_window)
    return _STOP_REASONS.get(response.finish_reason)


@dataclass
class _Reporter(AbstractCapability[Any]):
    """Shows one run to the client, and asks the user for its approvals."""

    turn: Turn[Any, Any]
    calls: Calls
    answered: bool = False
    context_window: int | None = None

    async def wrap_run_event_stream(
        self, ctx: ai.RunContext[Any], *, stream: AsyncIterable[ai.AgentStreamEvent]
    ) -> AsyncIterator[ai.AgentStreamEvent]:
        self.context_window = getattr(ctx.model, "context_window", None)
        self.turn.end_message()
        async for event in stream:
            self.answered = True
            await self._show(event)
            yield event

    async def _show(self, event: ai.AgentStreamEvent) -> None:
        match event:
            case (
                ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                | ai.PartStartEvent(part=ai.TextPart(content=text))
            ):
                if text:
                    await self.turn.say(text)
            case (
                ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought))
                | ai.PartStartEvent(part=ai.ThinkingPart(content=thought))
            ):
                if thought:
                    await self.turn.think(thought)
            case ai.PartStartEvent(part=ai.FilePart(content=file)):
                await self.turn.say(as_block(Media(file.base64, file.media_type)))
            case ai.FunctionToolCallEvent(part=call) | ai.PartEndEvent(part=ai.NativeToolCallPart() as call):
                await self.calls.show(call.tool_call_id, call.tool_name, call.args_as_dict())
            case (
                ai.FunctionToolResultEvent(part=ai.BaseToolReturnPart() as result)
                | ai.PartStartEvent(part=ai.NativeToolReturnPart() as result)
            ):
                files = [Media(f.base64, f.media_type) for f in result.files if isinstance(f, ai.BinaryContent)]
                text = result.content if isinstance(result.content, str) else result.model_response_str()
                await self.calls.end(result.tool_call_id, [text, *files], failed=result.outcome != "success")
            case ai.FunctionToolResultEvent():  # Early 2.x releases report a retry as a part of another class.
                retry: Any = event.part
                await self.calls.end(retry.tool_call_id, [retry.model_response()], failed=True)
            case _:
                pass

    async def before_tool_execute(
        self, ctx: ai.RunContext[Any], *, call: ai.ToolCallPart, tool_def: ai.ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        await self.calls.start(call.tool_call_id)
        return args

    async def handle_deferred_tool_calls(
        self, ctx: ai.RunContext[Any], *, requests: ai.DeferredToolRequests
    ) -> ai.DeferredToolResults | None:
        results = ai.DeferredToolResults()
        for call in requests.approvals:
            allowed = await self.calls.approve(call.tool_call_id, call.tool_name, call.args_as_dict(), None)
            results.approvals[call.tool_call_id] = allowed or ai.ToolDenied(REFUSED)
        return results if results.approvals else None


def _closed(messages: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
    """The conversation with a result for every call of its last response, and without calls that were cut short."""
    closed = list(messages)
    last = next((n for n in reversed(range(len(closed))) if isinstance(closed[n], ai.ModelResponse)), None)
    if last is None or not isinstance(response := closed[last], ai.ModelResponse):
        return closed
    if response.state == "interrupted" and last == len(closed) - 1:
        parts = [part for part in response.parts if isinstance(part, ai.TextPart | ai.ThinkingPart)]
        return closed[:last] + ([replace(response, parts=parts)] if response.text else [])
    answered = {getattr(part, "tool_call_id", None) for message in closed[last + 1 :] for part in message.parts}
    if missing := [call for call in response.tool_calls if call.tool_call_id not in answered]:
        results = [ai.ToolReturnPart(c.tool_name, UNFINISHED, c.tool_call_id, outcome="failed") for c in missing]
        closed.insert(last + 1, ai.ModelRequest(results))
    return closed


def _count(turn: Turn[Any, Any], usage: ai.RunUsage) -> None:
    if usage.total_tokens:
        thought = getattr(usage, "output_reasoning_tokens", 0) or usage.details.get("reasoning_tokens")
        read, written = usage.cache_read_tokens or None, usage.cache_write_tokens or None
        turn.add_tokens(
            usage.input_tokens, usage.output_tokens, thought=thought, cached_read=read, cached_write=written
        )


def _for_model(part: str | Media) -> str | ai.BinaryContent:
    return part if isinstance(part, str) else ai.BinaryContent(b64decode(part.base64), media_type=part.mime_type)


def _mcp_tool(tool: McpTool) -> ai.Tool[Any]:
    async def call(**arguments: Any) -> object:
        result = await tool.call(arguments)
        parts = mcp_parts(result)
        if result.is_error:
            raise _ToolFailed("\n".join(part for part in parts if isinstance(part, str)))
        return _for_model(parts[0]) if len(parts) == 1 else [_for_model(part) for part in parts]

    return ai.Tool.from_schema(call, tool.name, tool.description, dict(tool.input_schema))
