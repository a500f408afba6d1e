"""A framework's tool calls, as the client sees them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from acpgen import v2
from acpgen.agent import History, Tool, Turn
from acpgen.integrations._prompt import Media
from acpgen.integrations._serving import OnTool

if TYPE_CHECKING:
    from mcp.types import CallToolResult

REFUSED = "The user refused this call."
UNFINISHED = "The turn ended before this call gave a result. It may have done part of its work."
"""What the model is told. Providers refuse a conversation in which a tool call has no result."""

_MAX_SHOWN = 100_000
"""The characters of a result that the client is shown. The model gets them all."""


class Calls:
    """The calls of one turn or replay, by the framework's ids."""

    def __init__(self, output: Turn[Any, Any] | History, on_tool: OnTool | None) -> None:
        self._output = output
        self._on_tool = on_tool
        self.open: dict[str, tuple[str, Mapping[str, Any]]] = {}
        """The name and arguments of each call that has no result yet."""

    async def show(self, call_id: str, name: str, arguments: Mapping[str, Any]) -> Tool:
        """Begin a call, unless it is open already, as one is that waited for approval."""
        if (tool := self._output.tools.get(call_id)) is None:
            tool = await self._output.start_tool(name, id=call_id, name=name, raw_input=arguments)
            self.open[call_id] = name, arguments
            if self._on_tool:
                await self._on_tool(tool, name, arguments)
        return tool

    async def start(self, call_id: str) -> None:
        if tool := self._output.tools.get(call_id):
            await tool.start()

    async def approve(self, call_id: str, name: str, arguments: Mapping[str, Any], description: str | None) -> bool:
        tool = await self.show(call_id, name, arguments)
        if not (allowed := await tool.ask_permission(description, remember=name)):
            await self.end(call_id, (), failed=True)
        return allowed

    async def end(self, call_id: str, result: Iterable[str | Media], *, failed: bool) -> None:
        self.open.pop(call_id, None)
        if tool := self._output.tools.get(call_id):
            for part in result:
                if part:
                    await tool.output(_shortened(part) if isinstance(part, str) else as_block(part))
            await tool.end("failed" if failed else "completed")

    async def fail_open(self) -> None:
        """The exception itself goes where the agent's errors go, since its text may hold secrets."""
        for call_id in self.open:
            if tool := self._output.tools.get(call_id):
                await tool.end("failed", "The turn failed before this call gave a result.")


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}\n[{len(text) - _MAX_SHOWN:,} more characters]"


def as_block(media: Media) -> v2.ContentBlock:
    if media.mime_type.startswith("image/"):
        return v2.ImageContent(data=media.base64, mime_type=media.mime_type)
    if media.mime_type.startswith("audio/"):
        return v2.AudioContent(data=media.base64, mime_type=media.mime_type)
    return v2.TextContent(text=f"[A file of type {media.mime_type}]")


def mcp_parts(result: "CallToolResult") -> list[str | Media]:
    """An MCP tool's result, for a model."""
    parts: list[str | Media] = []
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "image" or block.type == "audio":
            parts.append(Media(block.data, block.mime_type))
        elif block.type == "resource" and isinstance(text := getattr(block.resource, "text", None), str):
            parts.append(text)
        else:
            parts.append(str(block.resource.uri if block.type == "resource" else block.uri))
    if not parts and result.structured_content is not None:
        parts.append(msgspec.json.encode(result.structured_content).decode())
    return parts
