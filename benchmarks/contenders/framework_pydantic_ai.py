"""A scripted Pydantic AI agent, served by `acpgen` or the `peer`, or run `alone`."""

import asyncio
import sys
from uuid import uuid4

import pydantic_ai as ai
from framework_orders import follow
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


async def stream(messages, info):
    last = messages[-1].parts[-1]
    if isinstance(last, ai.ToolReturnPart):
        for _ in range(last.content):
            yield "token"
    else:
        count = last.content if isinstance(last.content, str) else last.content[0]
        yield {0: DeltaToolCall("look_up", f'{{"count": {count}}}', tool_call_id=uuid4().hex)}


async def look_up(count: int) -> int:
    return count


agent = ai.Agent(FunctionModel(stream_function=stream), tools=[look_up], name="scripted")


async def new_session():
    history = []

    async def handle(context, events):
        async for _ in events:
            pass

    async def play(prompt):
        result = await agent.run(prompt, message_history=history, event_stream_handler=handle)
        history[:] = result.all_messages()
        return result.output, result.usage.tool_calls

    return play


if sys.argv[1] == "acpgen":
    from acpgen.integrations.pydantic_ai import acp_agent

    acp_agent(agent).run()
elif sys.argv[1] == "peer":
    from pydantic_acp import run_acp

    run_acp(agent)
else:
    asyncio.run(follow(new_session))
