"""A prompt in the two forms that models take: text, and encoded files."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from acpgen import v2
from acpgen.agent import Turn
from acpgen.rpc import RpcError

_MAX_LINKED_TEXT = 256_000
"""A longer linked file would crowd out the conversation, so the model gets only its path."""


@dataclass(frozen=True)
class Media:
    """An image, a sound or a document."""

    base64: str
    mime_type: str


async def prompt_parts(turn: Turn[Any, Any]) -> list[str | Media]:
    """The prompt's text, with each mention in its place, and then its images and the content of its files."""
    parts: list[str | Media] = [turn.text] if turn.text else []
    for block in turn.prompt:
        match block:
            case v2.ImageContent() | v2.AudioContent():
                parts.append(Media(block.data, block.mime_type))
            case v2.EmbeddedResource(resource=v2.TextResourceContents() as file):
                parts.append(_quoted(file.uri, file.text))
            case v2.EmbeddedResource(resource=v2.BlobResourceContents() as file):
                parts.append(Media(file.blob, file.mime_type or "application/octet-stream"))
            case v2.ResourceLink() if (text := await _read(turn, block.uri)) is not None:
                parts.append(_quoted(block.uri, text))
            case _:
                pass
    return parts


async def _read(turn: Turn[Any, Any], uri: str) -> str | None:
    """None for a link to anything but a text file that the turn may read."""
    from urllib.request import url2pathname

    with suppress(RpcError, ValueError):
        link = urlsplit(uri)
        if link.scheme == "file" and link.netloc in ("", "localhost") and turn.can("read_file"):
            text = await turn.read_file(url2pathname(link.path))
            return text if len(text) <= _MAX_LINKED_TEXT else None
    return None


def _quoted(uri: str, text: str) -> str:
    """The fence is longer than any in the file, so the file cannot pass for the user's own words."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"The content of {uri}:\n{fence}\n{text}\n{fence}"
