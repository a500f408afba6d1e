"""A file as prompt content, in the best form that the agent accepts."""

import binascii
import mimetypes
import stat
from pathlib import Path

from acpgen import v2
from acpgen._shared import habits
from acpgen._shared.files import FILE_THREADS
from acpgen.client._turn import Prompt
from acpgen.rpc.errors import CapabilityError, LimitError, UsageError
from acpgen.rpc.limits import MIB

MAX_BYTES = 10 * MIB
"""The largest file whose content is sent. Its base64 still fits the request that an endpoint takes by default."""

_IMAGES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}
"""The kinds of image that models take. Any other, such as SVG, goes as a file."""


async def attach(prompt: Prompt, handshake: v2.InitializeResponse, *, remote: bool) -> None:
    """Put a prompt's files in their places."""
    session = handshake.capabilities.session
    accepts = (session and session.prompt) or v2.PromptCapabilities()
    blocks = [*prompt.content]
    for position, name in prompt.attachments.items():
        blocks[position] = await FILE_THREADS.run(_read, name, accepts, remote)
    has_media = any(isinstance(block, v2.ImageContent | v2.AudioContent) for block in blocks)
    if has_media and handshake.info.name in habits.DROPS_MEDIA_BESIDE_FILES.only:
        for position, name in prompt.attachments.items():
            if isinstance(resource := getattr(blocks[position], "resource", None), v2.TextResourceContents):
                blocks[position] = _as_plain_text(Path(name), resource.text)
    prompt.content, prompt.attachments = blocks, {}


def _read(name: str, accepts: v2.PromptCapabilities, remote: bool) -> v2.ContentBlock:
    """Read a file. An agent on this machine gets a link to whatever it cannot be sent, and a folder is a link too."""
    path = Path(name)
    try:
        status = path.stat()
        data = None
        if stat.S_ISREG(status.st_mode):
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        elif not stat.S_ISDIR(status.st_mode):
            raise OSError("it is neither a file nor a folder")
    except OSError as error:
        raise UsageError(f"cannot attach {name!r}: {error.strerror or error}") from None
    media_type = _IMAGES.get(path.suffix.lower()) or mimetypes.guess_type(path.name)[0]
    too_large = data is not None and len(data) > MAX_BYTES
    if data is not None and not too_large and (block := _with_content(path, data, media_type, accepts, remote)):
        return block
    if not remote:
        size = None if data is None else status.st_size
        return v2.ResourceLink(name=path.name, uri=path.as_uri(), mime_type=media_type, size=size)
    if too_large:
        raise LimitError(f"cannot attach {name!r} for an agent on a server: it is over {MAX_BYTES} bytes")
    raise CapabilityError(f"cannot attach {name!r}: the agent is on a server, and does not accept such content")


def _with_content(
    path: Path, data: bytes, media_type: str | None, accepts: v2.PromptCapabilities, remote: bool
) -> v2.ContentBlock | None:
    uri, embeds = path.as_uri(), accepts.embedded_context is not None
    if data and media_type and media_type in _IMAGES.values() and accepts.image is not None:
        return v2.ImageContent(data=_base64(data), mime_type=media_type, uri=uri)
    if (text := _text(data)) is not None:
        if embeds:
            # The system's table takes some source files for media, such as `.ts`.
            text_type = None if (media_type or "").startswith(("audio/", "video/")) else media_type
            return v2.EmbeddedResource(resource=v2.TextResourceContents(uri=uri, text=text, mime_type=text_type))
        return _as_plain_text(path, text) if remote else None
    if media_type and media_type.startswith("audio/") and accepts.audio is not None:
        return v2.AudioContent(data=_base64(data), mime_type=media_type)
    # Agents do more with a binary file that they can open than with its bytes.
    if embeds and remote:
        return v2.EmbeddedResource(resource=v2.BlobResourceContents(uri=uri, blob=_base64(data), mime_type=media_type))
    return None


def _as_plain_text(path: Path, text: str) -> v2.TextContent:
    return v2.TextContent(text=f"The file {path.name}:\n\n{text}")


def _text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()
