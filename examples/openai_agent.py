"""An agent of the OpenAI Agents SDK over ACP, as a pattern for a framework that has no integration.

It streams, shows tool calls, asks for approvals, takes images and the client's MCP tools, reports usage, stops on a
cancel and keeps its conversation. It needs `openai-agents`, acpgen's `mcp` and `sql` extras, and OPENAI_API_KEY.
"""

import json
from pathlib import Path

import agents

from acpgen.agent import Agent, Turn
from acpgen.agent.sql import SqlStore
from acpgen.integrations import Media, prompt_parts
from acpgen.mcp import McpTool, mcp_tools


@agents.function_tool(needs_approval=True)
async def add_note(context: agents.RunContextWrapper[Turn], text: str) -> str:
    """Add a line to the project's notes."""
    with Path(context.context.session.path("NOTES.md")).open("a", encoding="utf-8") as notes:
        print(text, file=notes)
    return "Added."


assistant = agents.Agent("Assistant", instructions="You keep the notes of a project.", tools=[add_note])

agent = Agent("notes", store=SqlStore("threads.db"), accepts=["image", "resource"])
client_tools = mcp_tools(agent)


@agent.prompt
async def reply(turn: Turn) -> None:
    worker = assistant.clone(tools=[*assistant.tools, *map(as_function, turn.session.get(client_tools))])
    prompt = {"role": "user", "content": [as_input(part) for part in await prompt_parts(turn)]}
    run = agents.Runner.run_streamed(worker, [*turn.session.state.get("items", ()), prompt], context=turn)
    try:
        while True:
            async for event in run.stream_events():
                await show(turn, event)
            if not run.interruptions:
                break
            paused = run.to_state()
            for request in run.interruptions:
                allowed = await turn.tools[request.call_id].ask_permission(remember=request.name)
                (paused.approve if allowed else paused.reject)(request)
            run = agents.Runner.run_streamed(worker, paused)
    finally:
        # The SDK runs in a task of its own, which a cancel of the turn may not have reached.
        run.cancel()
        turn.session.state["items"] = with_results(run.to_input_list())
        usage = run.context_wrapper.usage
        turn.add_tokens(usage.input_tokens, usage.output_tokens)


async def show(turn: Turn, event: agents.StreamEvent) -> None:
    match event:
        case agents.RawResponsesStreamEvent(data=data) if data.type == "response.output_text.delta":
            await turn.say(data.delta)
        case agents.RawResponsesStreamEvent(data=data) if data.type == "response.reasoning_summary_text.delta":
            await turn.think(data.delta)
        case agents.RunItemStreamEvent(name="tool_called", item=item) if item.raw_item.type == "function_call":
            call = item.raw_item
            if call.call_id not in turn.tools:
                await turn.start_tool(call.name, id=call.call_id, raw_input={"arguments": call.arguments})
        case agents.RunItemStreamEvent(name="tool_output", item=item):
            if tool := turn.tools.get(item.raw_item["call_id"]):
                await tool.output(str(item.output))
                await tool.end()


def with_results(items: list) -> list:
    """The API refuses a conversation in which a call has no result, as after a cancel."""
    answered = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    return items + [
        {"type": "function_call_output", "call_id": item["call_id"], "output": "The turn was cancelled."}
        for item in items
        if item.get("type") == "function_call" and item["call_id"] not in answered
    ]


def as_input(part: str | Media) -> dict:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    url = f"data:{part.mime_type};base64,{part.base64}"
    if part.mime_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": "attachment", "file_data": url}


def as_function(tool: McpTool) -> agents.FunctionTool:
    async def call(context: object, arguments: str) -> str:
        result = await tool.call(json.loads(arguments))
        return "\n".join(block.text for block in result.content if block.type == "text")

    return agents.FunctionTool(tool.name, tool.description, tool.input_schema, call, strict_json_schema=False)


if __name__ == "__main__":
    agent.run()
