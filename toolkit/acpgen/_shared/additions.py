"""Members and variants that a user's own generated package adds to the pinned schema.

The toolkit works with the types of `acpgen.v2`, whose decoders pass over anything else. This module keeps the additions
of the package that is given as `types=`. Nothing else is kept, so a peer cannot make us create classes without end.
"""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from acpgen.codec.structs import GENERATED, OpenModel, layout, wire_names
from acpgen.rpc import codec
from acpgen.rpc.adoption import rebuilt, with_members
from acpgen.rpc.errors import DecodeError, UsageError
from acpgen.rpc.method import Method, Request, Route

T = TypeVar("T")
M = TypeVar("M", bound=Method[Any])

Extra = Mapping[str, Any] | None
"""More members for an object that the toolkit builds, under their wire names."""


def with_extra(value: T, extra: Extra) -> T:
    return with_members(value, codec.to_wire(extra)) if extra else value


class Additions:
    def __init__(self, package: ModuleType | None = None) -> None:
        self._members: set[str] = set()
        self._tags: set[str | int | None] = set()
        if package is None:
            return
        if getattr(package, "PROTOCOL_VERSION", None) not in (1, 2) or not hasattr(package, "PIN"):
            raise UsageError("types must be a generated package, such as acpgen.v2_unstable or one of your own")
        own, pinned = _classes(package), _classes(import_module(f"acpgen.v{package.PROTOCOL_VERSION}"))
        for name in own.keys() & pinned.keys():
            self._members |= {*wire_names(own[name]).values()} - {*wire_names(pinned[name]).values()}
        self._tags = _tags(own.values()) - _tags(pinned.values())

    def has_variant(self, value: object) -> bool:
        """Whether a value is an `Other...` variant that stands for one of the package's."""
        tag = getattr(value, "session_update", None) or getattr(value, "type", None)
        return isinstance(value, OpenModel) and tag in self._tags

    def method(self, method: M) -> M:
        """The method, with decoders that keep the additions."""
        if not (self._members or self._tags):
            return method
        keeping: Any = copy(method)
        keeping.decode_params = partial(self._decode, method.decode_params, method.params)
        if isinstance(method, Request):
            keeping.decode_result = partial(self._decode, method.decode_result, method.result)
        result: M = keeping
        return result

    def routes(self, routes: Iterable[Route]) -> list[Route]:
        return [Route(self.method(method), handle) for method, handle in routes]

    def _decode(self, decode: Any, hint: Any, raw: Any) -> Any:
        wire = codec.decode(raw, Any)
        try:
            if self._tags and getattr(hint, "__module__", "").startswith("acpgen.v1."):
                # v1 has no `Other...` variants, so the package's own are taken out here and put back as plain JSON.
                raw = codec.encode(self._without_variants(wire))
            return self.restore(decode(raw), wire)
        except RecursionError:
            raise DecodeError("the value is nested too deeply") from None

    def _is_variant(self, wire: object) -> bool:
        """Whether a list item is one of the package's variants, or wraps one, as a tool call's content does."""
        objects = [wire, *wire.values()] if isinstance(wire, dict) else []
        return any(isinstance(each, dict) and str(each.get("type")) in self._tags for each in objects)

    def _without_variants(self, wire: Any) -> Any:
        if isinstance(wire, dict):
            return {key: self._without_variants(item) for key, item in wire.items()}
        if isinstance(wire, list):
            return [self._without_variants(item) for item in wire if not self._is_variant(item)]
        return wire

    def restore(self, decoded: Any, wire: Any) -> Any:
        """A decoded value, with the additions that its parsed JSON has."""
        if not (self._members or self._tags):
            return decoded
        if isinstance(decoded, GENERATED) and isinstance(wire, dict):
            return rebuilt(decoded, wire, self.restore, self._members)
        if isinstance(decoded, dict) and isinstance(wire, dict) and decoded.keys() == wire.keys():
            return {key: self.restore(item, wire[key]) for key, item in decoded.items()}
        if isinstance(decoded, list) and isinstance(wire, list):
            if len(decoded) == len(wire):
                return [*map(self.restore, decoded, wire)]
            if len(decoded) + sum(map(self._is_variant, wire)) == len(wire):
                rest = iter(decoded)
                return [item if self._is_variant(item) else self.restore(next(rest), item) for item in wire]
        return decoded


NO_ADDITIONS = Additions()


def _classes(package: ModuleType) -> dict[str, type]:
    return {name: cls for name, cls in vars(package).items() if isinstance(cls, type) and issubclass(cls, GENERATED)}


def _tags(classes: Iterable[type]) -> set[str | int | None]:
    return {layout(cls).__struct_config__.tag for cls in classes} - {None}
