"""Content and tool calls, as the agent and the client both see them."""

from acpgen import v2
from acpgen.rpc.errors import UsageError

FINAL = ("completed", "failed", "cancelled")
"""The statuses of a tool call that has ended."""


def as_block(content: str | v2.ContentBlock) -> v2.ContentBlock:
    if isinstance(content, str):
        return v2.TextContent(text=content)
    if not isinstance(content, v2.ContentBlock):
        raise UsageError(f"give text or a content block of acpgen.v2, not {type(content).__name__}")
    return content
