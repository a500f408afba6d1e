"""A prompt's blocks as the one text that the user wrote."""

import re
from collections.abc import Sequence

from acpgen import v2

_TITLE_LENGTH = 200
_DRIVE = re.compile(r"/[A-Za-z]:[\\/]")


def prompt_text(blocks: Sequence[v2.ContentBlock]) -> str:
    """Each mention stands in its place, and blocks that no white space keeps apart get some."""
    parts: list[str] = []
    after_mention = False
    for block in blocks:
        if isinstance(block, v2.TextContent):
            piece, mention = block.text, False
        elif isinstance(block, v2.ResourceLink):
            piece, mention = _mention(block.uri, block.name), True
        elif isinstance(block, v2.EmbeddedResource):
            piece, mention = _mention(block.resource.uri, ""), True
        else:
            continue
        if not piece:
            continue
        if parts and not (parts[-1][-1].isspace() or piece[0].isspace()):
            parts.append(" " if mention or after_mention else "\n")
        parts.append(piece)
        after_mention = mention
    return "".join(parts)


def _mention(uri: str, name: str) -> str:
    """A file's path, as the client's system spells it. Anything else by its name and URI."""
    if uri[:7].lower() != "file://":
        return uri if name in uri else f"{name} ({uri})"
    from urllib.parse import unquote

    host, slash, rest = uri[7:].partition("/")
    path = unquote(slash + rest)
    if host not in ("", "localhost"):
        return f"//{host}{path}".replace("/", "\\")
    return path[1:].replace("/", "\\") if _DRIVE.match(path) else path


def as_title(text: str) -> str:
    """One short line of printable text."""
    words = " ".join(text.lstrip()[: _TITLE_LENGTH * 4].split())
    if not words.isprintable():
        words = "".join(letter for letter in words if letter.isprintable() or letter == "\N{ZWJ}")
    return words[:_TITLE_LENGTH].strip()
