"""Content and tool calls, as the agent and the client both see them."""

from collections.abc import Container, Sequence
from operator import attrgetter
from typing import Any

from acpgen import v2
from acpgen.conversions import adopt
from acpgen.rpc.errors import DecodeError, UsageError

FINAL = ("completed", "failed", "cancelled")
"""The statuses of a tool call that has ended."""

BESIDES_TEXT = attrgetter(*(name for name in v2.TextContent.__struct_fields__ if name != "text"))
NOTHING_BESIDES = BESIDES_TEXT(v2.TextContent(text=""))


def as_block(content: object) -> v2.ContentBlock:
    """Text, or a content block of any generated package, as a block of `acpgen.v2`."""
    if isinstance(content, str):
        return v2.TextContent(text=content)
    if isinstance(content, v2.ContentBlock):
        return content
    try:
        if isinstance(getattr(content, "type", None), str):
            block: v2.ContentBlock = adopt(content, v2.ContentBlock)
            return block
    except DecodeError:
        pass
    raise UsageError(f"give text or a content block of acpgen.v2, not {type(content).__name__}")


def is_plain_text(block: object) -> bool:
    """Whether a block is text and nothing more, whatever other members the schema gives text."""
    return type(block) is v2.TextContent and BESIDES_TEXT(block) == NOTHING_BESIDES


def text_of(blocks: Sequence[Any], continued: Container[int] = ()) -> str:
    """The text of some blocks, with each link in its place as Markdown.

    A line feed keeps two blocks of text apart where no white space does, unless the second one's position is in
    `continued`, as that of a streamed chunk is.
    """
    parts: list[str] = []
    last_text = None
    for position, block in enumerate(blocks):
        if isinstance(block, v2.ResourceLink):
            parts.append(f"[{block.name}]({block.uri})")
            last_text = None
        elif isinstance(block, v2.TextContent) and block.text:
            apart = last_text is not None and not (position in continued and last_text == position - 1)
            if apart and not parts[-1][-1].isspace() and not block.text[0].isspace():
                parts.append("\n")
            parts.append(block.text)
            last_text = position
        elif isinstance(block, v2.TextContent) and last_text == position - 1 and position in continued:
            last_text = position
    return "".join(parts)
