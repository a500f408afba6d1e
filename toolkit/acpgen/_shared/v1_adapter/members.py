"""What the hand-written conversions share: their stand-in values, their contexts, and a way to lose no member."""

from functools import lru_cache
from typing import Any, TypeVar

from msgspec import UNSET

from acpgen import v2
from acpgen._shared.additions import NO_ADDITIONS, Additions, with_extra
from acpgen._shared.values import version_of
from acpgen.codec.structs import wire_names
from acpgen.conversions import CannotExpress, Context

T = TypeVar("T")

MAIN_PLAN = "main"
"""The id of the one plan that v1 has without the `plan` capability."""
UNKNOWN_PEER = v2.Implementation(name="unknown", version="unknown")
"""Stands for the name and version that v2 requires, and a v1 peer need not give."""
UNTITLED_CALL = "A tool call"


class AdapterContext(Context):
    """Lets through the variants of the user's own package, which the peer is taken to share."""

    def __init__(self, additions: Additions = NO_ADDITIONS) -> None:
        self.additions = additions

    def unmatched(self, value: Any) -> Any:
        if self.additions.has_variant(value):
            return value
        if isinstance(value, v2.OtherContentBlock | v2.OtherToolCallContent):
            raise CannotExpress(f"ACP v1 cannot express content of type {value.type!r}; give its package as types=")
        return super().unmatched(value)


class HandshakeContext(Context):
    """Reports nothing. The adapter itself uses the capabilities that only one version has, so they are no loss."""

    def left_out(self, what: str) -> None:
        pass


def carry_rest(source: Any, target: T, context: Context, *used: str) -> T:
    """`target`, with the members of `source` besides the attributes in `used`.

    A member that only the source's version has is reported instead. With None as the target, every one is.
    """
    rest = {}
    classes: tuple[type, type] = type(source), type(target)
    for name, wire, has_place in _unused(*classes, used):
        if (value := getattr(source, name)) not in (None, UNSET, [], {}):
            if has_place:
                rest[wire] = value
            else:
                context.left_out(f"{type(source).__name__}.{wire}")
    return with_extra(target, rest)


@lru_cache(maxsize=1024)
def _unused(source: type, target: type, used: tuple[str, ...]) -> list[tuple[str, str, bool]]:
    """Each other member's attribute and wire name, and whether the target takes it."""
    members = [(name, wire) for name, wire in wire_names(source).items() if name not in used]
    if target is type(None):
        return [(name, wire, False) for name, wire in members]
    # The members of a user's own package are on a subclass of the pinned class, and go along as they are.
    pinned = wire_names(next(cls for cls in source.__mro__ if version_of(cls)))
    return [(name, wire, name not in pinned or wire in wire_names(target).values()) for name, wire in members]
