"""A scripted LangChain agent, served by `acpgen` or the `peer`, or run `alone`."""

import asyncio
import sys
from uuid import uuid4

from framework_orders import follow
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, *args, **options):
        raise NotImplementedError

    async def _astream(self, messages, *args, **options):
        count = int(messages[-1].text)
        if messages[-1].type == "tool":
            for _ in range(count):
                yield ChatGenerationChunk(message=AIMessageChunk("token"))
        else:
            call = {"index": 0, "id": uuid4().hex, "name": "look_up", "args": f'{{"count": {count}}}'}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))


async def look_up(count: int) -> int:
    """Return the count."""
    return count


def graph(**options):
    return create_agent(Model(), [look_up], **options)


async def new_session():
    remembering = graph(checkpointer=InMemorySaver())

    async def play(prompt):
        events = remembering.astream({"messages": [prompt]}, {"thread_id": "1"}, stream_mode="messages")
        messages = [message async for message, _ in events]
        return "".join(message.content for message in messages), sum(message.type == "tool" for message in messages)

    return play


if sys.argv[1] == "acpgen":
    from acpgen.integrations.langgraph import acp_agent

    acp_agent(graph()).run()
elif sys.argv[1] == "peer":
    from langchain_acp import run_acp

    run_acp(graph())
else:
    asyncio.run(follow(new_session))
