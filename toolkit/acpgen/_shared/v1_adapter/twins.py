"""Values that have the same JSON in v1 and v2, as the other version's types. The client uses these too."""

from typing import Any

from msgspec.structs import asdict

from acpgen import v1, v2
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError, DecodeError
from acpgen.rpc.log import log

# Blocks that can be large, and whose members can be copied across without going through JSON.
_UP: dict[type, Any] = {v1.ImageContent: v2.ImageContent, v1.AudioContent: v2.AudioContent}
_DOWN: dict[type, Any] = {twin: kind for kind, twin in _UP.items()}
_TextV1, _TextV2 = v1.TextContent, v2.TextContent


def recast(value: Any, hint: Any) -> Any:
    return codec.decode(codec.encode(value), hint)


def cannot_express(what: str) -> CapabilityError:
    return CapabilityError(f"ACP v1 cannot express {what}")


def lowered(value: Any, hint: Any, what: str) -> Any:
    """Raises CapabilityError if the value does not fit v1's type."""
    try:
        return recast(value, hint)
    except DecodeError as error:
        raise cannot_express(f"{what}: {error}") from None


def lower_block(block: v2.ContentBlock) -> v1.ContentBlock:
    if type(block) is _TextV2 and block.annotations is None:
        return _TextV1(text=block.text, meta=block.meta)
    if isinstance(block, v2.ResourceLink) and block.icons:
        log.warning("left out the icons of a resource link, which ACP v1 cannot express")
    low: v1.ContentBlock = _copied(block, _DOWN) or lowered(block, v1.ContentBlock, "this content block")
    return low


def lift_block(block: v1.ContentBlock) -> v2.ContentBlock:
    if type(block) is _TextV1 and block.annotations is None:
        return _TextV2(text=block.text, meta=block.meta)
    high: v2.ContentBlock = _copied(block, _UP) or recast(block, v2.ContentBlock)
    return high


def _copied(block: Any, twins: dict[type, Any]) -> Any:
    twin = twins.get(type(block))
    return twin(**asdict(block)) if twin and block.annotations is None else None
