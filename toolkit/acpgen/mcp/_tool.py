"""One tool of an MCP server, under a name that models accept."""

import re
from collections.abc import Awaitable, Callable, Container, Mapping
from typing import TYPE_CHECKING, Any
from zlib import crc32

if TYPE_CHECKING:
    from mcp.types import CallToolResult, Tool

_LONGEST_NAME = 64


class McpTool:
    """A tool to offer to a model. It works until its session closes."""

    def __init__(
        self, name: str, server: str, tool: "Tool", call: Callable[[str, dict[str, Any]], Awaitable["CallToolResult"]]
    ) -> None:
        self.name = name
        """`server__tool`, unique in the session: up to 64 ASCII letters, digits, `_` and `-`."""
        self.server = server
        """The name that the client gave to the server."""
        self.description = tool.description or ""
        self.input_schema: dict[str, Any] = tool.input_schema
        self.read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        """Whether the server says that the tool changes nothing."""
        self.definition = tool
        """The tool as the server listed it."""
        self._call = call

    def __repr__(self) -> str:
        return f"McpTool({self.name!r})"

    async def call(self, arguments: Mapping[str, Any] | None = None) -> "CallToolResult":
        """Run the tool. Any failure, of the server too, is a result with `is_error` and a text for the model."""
        return await self._call(self.definition.name, dict(arguments or {}))


def model_name(server: str, tool: str, taken: Container[str]) -> str:
    """A name that the main providers all accept. It stays the same across resumes, as saved conversations hold it."""
    whole = f"{server}__{tool}"
    plain = re.sub(r"[^\w-]|^(?=[\d-])", "_", whole, flags=re.ASCII)
    name, checksum = plain, 0
    while len(name) > _LONGEST_NAME or name in taken:
        checksum = crc32(ascii(whole).encode(), checksum)
        # The end is kept, since the tool's own name tells a model more than the server's.
        name = f"_{plain[-(_LONGEST_NAME - 10) :]}_{checksum:08x}"
    return name
