"""LangChain's content blocks, to and from text and media."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException

from acpgen.agent import History, Turn
from acpgen.integrations._calls import Calls, as_block, mcp_parts
from acpgen.integrations._prompt import Media
from acpgen.mcp import McpTool


def for_model(parts: list[str | Media]) -> str | list[Any]:
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else [_block(part) for part in parts]


def _block(part: str | Media) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.mime_type.partition("/")[0]
    return {"type": kind if kind in ("image", "audio") else "file", "base64": part.base64, "mime_type": part.mime_type}


def parts_of(blocks: Iterable[Any]) -> Iterator[str | Media]:
    for block in blocks:
        if block["type"] == "text":
            yield block["text"]
        elif block.get("base64") and block.get("mime_type"):
            yield Media(block["base64"], block["mime_type"])


async def show_reply(output: Turn[Any, Any] | History, message: BaseMessage) -> str:
    """Show a model's message, or a chunk of one, and return its text."""
    if isinstance(text := message.content, str) and not message.additional_kwargs:
        if text:
            await output.say(text)
        return text
    for block in message.content_blocks:
        if block["type"] == "reasoning" and block.get("reasoning"):
            await output.think(block["reasoning"])
        for part in filter(None, parts_of([block])):
            await output.say(part if isinstance(part, str) else as_block(part))
    return message.text


async def show_result(calls: Calls, message: ToolMessage) -> None:
    parts = list(parts_of(message.content_blocks))
    if message.content and not parts:
        parts.append(msgspec.json.encode(message.content, enc_hook=str).decode())
    await calls.end(message.tool_call_id, parts, failed=message.status == "error")


class _McpTool(BaseTool):
    """A `StructuredTool` would take an argument that is named `config` for its own."""

    tool: McpTool

    def _run(self, /, **arguments: Any) -> Any:
        raise NotImplementedError("an MCP tool can only be awaited")

    async def _arun(self, /, **arguments: Any) -> str | list[Any]:
        result = await self.tool.call(arguments)
        parts = mcp_parts(result)
        if result.is_error:
            raise ToolException("\n".join(part for part in parts if isinstance(part, str)))
        return for_model(parts or [""])


def mcp_tool(tool: McpTool) -> BaseTool:
    return _McpTool(
        tool=tool,
        name=tool.name,
        description=tool.description,
        args_schema={"properties": {}, **tool.input_schema},
        handle_tool_error=True,
        metadata={"server": tool.server, "read_only": tool.read_only},
    )
