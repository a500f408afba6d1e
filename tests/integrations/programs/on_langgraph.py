"""A scripted LangChain agent. The argument says where it keeps conversations: `store` or `checkpointer`."""

import sqlite3
import sys

import script
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.sqlite import SqliteSaver

from acpgen.agent.sql import SqlStore
from acpgen.integrations.langgraph import acp_agent


def transcript(messages):
    for message in messages:
        if message.type == "human":
            for block in message.content_blocks:
                yield ("user", block["text"]) if "text" in block else ("file", [block["mime_type"], block["base64"]])
        elif message.type == "ai":
            yield "model", None
            yield from [("said", message.text)] if message.text else []
            yield from (("call", call["id"]) for call in message.tool_calls)
        elif message.type == "tool":
            yield "result", [message.tool_call_id, message.text]


def chunk(content="", **fields):
    return ChatGenerationChunk(message=AIMessageChunk(content, **fields))


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, *args, **options):
        raise NotImplementedError

    async def _agenerate(self, messages, *args, **options):
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(self, messages, *args, **options):
        step = script.next_step(list(transcript(messages)))
        for text in step.get("think", ()):
            yield chunk([{"type": "reasoning", "reasoning": text, "index": 0}])
        for text in step.get("say", ()):
            yield chunk([{"type": "text", "text": text, "index": 1}] if "think" in step else text)
        for index, (call_id, name, arguments) in enumerate(step["calls"], 2):
            yield chunk(tool_call_chunks=[{"index": index, "id": call_id, "name": name, "args": arguments[:1]}])
            await script.end_step(step)
            yield chunk(tool_call_chunks=[{"index": index, "args": arguments[1:]}])
        await script.end_step(step)
        usage = {"input_tokens": 50, "output_tokens": 5, "total_tokens": 55, "input_token_details": {"cache_read": 7}}
        yield chunk(usage_metadata=usage, response_metadata={"finish_reason": step.get("finish", "stop")})


async def refuse() -> str:
    """Fail in the framework's own way."""
    raise ToolException("not today")


TOOLS = [*script.TOOLS, script.remove, StructuredTool.from_function(coroutine=refuse, handle_tool_error=True)]


def make(session, tools):
    return create_agent(Model(), [*TOOLS, *tools], middleware=[HumanInTheLoopMiddleware({"remove": True})])


if __name__ == "__main__":
    if sys.argv[1] == "store":
        keeping = {"store": SqlStore("threads.db")}
    else:
        keeping = {"checkpointer": SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False))}
    acp_agent(make, on_tool=script.describe, local_files=True, fork=True, **keeping).run()
