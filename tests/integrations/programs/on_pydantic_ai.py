"""A scripted Pydantic AI agent."""

import pydantic_ai as ai
import script
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from acpgen.agent.sql import SqlStore
from acpgen.integrations.pydantic_ai import acp_agent


def transcript(messages):
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            yield "model", None
        for part in message.parts:
            if part.part_kind == "user-prompt":
                for item in [part.content] if isinstance(part.content, str) else part.content:
                    yield ("user", item) if isinstance(item, str) else ("file", [item.media_type, item.base64])
            elif part.part_kind == "text":
                yield "said", part.content
            elif part.part_kind == "tool-call":
                yield "call", part.tool_call_id
            elif part.part_kind in ("tool-return", "retry-prompt"):
                yield "result", [part.tool_call_id, str(part.content)]


async def stream(messages, info):
    step = script.next_step(list(transcript(messages)))
    for text in step.get("think", ()):
        yield {0: DeltaThinkingPart(content=text)}
    for text in step.get("say", ()):
        yield text
    for index, (call_id, name, arguments) in enumerate(step["calls"], 1):
        yield {index: DeltaToolCall(name, arguments[:1], tool_call_id=call_id)}
        await script.end_step(step)
        yield {index: DeltaToolCall(json_args=arguments[1:])}
    await script.end_step(step)


async def refuse() -> str:
    """Fail in the framework's own way."""
    raise ai.ModelRetry("not today")


MODEL = FunctionModel(stream_function=stream)
TOOLS = [*script.TOOLS, refuse, ai.Tool(script.remove, requires_approval=True)]

if __name__ == "__main__":
    agent = ai.Agent(MODEL, tools=TOOLS)
    acp_agent(agent, store=SqlStore("threads.db"), on_tool=script.describe, local_files=True, fork=True).run()
