"""Turns JSON into generated types of either flavour, and into users' own.

Decoding is msgspec's, at its full speed. Only what it refuses goes to `_tolerant`, which is imported at that moment.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, overload

import msgspec

from acpgen.codec._json import Data, parse
from acpgen.codec.errors import DecodeError
from acpgen.codec.structs import GENERATED, Placeholder

T = TypeVar("T")


def _read(value: Any, hint: Any, strict: bool = False) -> Any:
    try:
        return _reader(hint, strict)(value)
    except RecursionError:
        raise DecodeError("the value is nested too deeply") from None


@cache
def _reader(hint: Any, strict: bool) -> Callable[[Any], Any]:
    from acpgen.codec._tolerant import reader

    return reader(hint.resolve() if isinstance(hint, Placeholder) else hint, strict)


def _native(hint: Any) -> Any:
    """The part of `hint` that msgspec decodes by the schema's rules, or None."""
    if isinstance(hint, type) and issubclass(hint, GENERATED):
        # On its own, a tagged Struct would accept a missing tag.
        return hint if hint.acp_native and _tag_field(hint) is None else None
    if get_origin(hint) in (Union, UnionType):
        tagged = tuple(member for member in get_args(hint) if getattr(member, "acp_native", 0) and _tag_field(member))
        if len(tagged) > 1 and len({_tag_field(member) for member in tagged}) == 1:
            return Union[tagged]  # noqa: UP007
    if get_origin(hint) in (list, Sequence):
        item = _native(get_args(hint)[0])
        return item and list[item]  # type: ignore[valid-type]
    from acpgen.codec._foreign import generated_parts

    simple = all(issubclass(part, GENERATED) and _native(part) for part in generated_parts(hint))
    return hint if simple and not hasattr(hint, "model_validate") else None


def _tag_field(cls: Any) -> str | None:
    field: str | None = cls.__struct_config__.tag_field
    return field


@cache
def _fast(hint: Any, strict: bool) -> Callable[[Data], Any] | None:
    """msgspec's decoder. What it accepts is right, and what it refuses may yet be."""
    try:
        native = _native(hint.acp_struct_class() if strict and hasattr(hint, "acp_struct_class") else hint)
        decoder = native and msgspec.json.Decoder(native, dec_hook=lambda inner, value: _read(value, inner, strict))
    except TypeError:  # A user's union that msgspec cannot tell apart.
        return None
    return decoder.decode if decoder else None


@cache
def _decoder(hint: Any) -> Callable[[Data], Any]:
    if struct_class := getattr(hint, "acp_struct_class", None):
        decode_struct, convert = _decoder(struct_class()), hint.from_struct
        return lambda data: convert(decode_struct(data))
    fast = _fast(hint, False)
    if fast is None:
        return lambda data: _read(parse(data), hint)

    def decode_fast(data: Data) -> Any:
        try:
            return fast(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        return _read(parse(data), hint)

    return decode_fast


@overload
def decoder(hint: type[T], /) -> Callable[[Data], T]: ...
@overload
def decoder(hint: Any, /) -> Callable[[Data], Any]: ...
def decoder(hint: Any, /) -> Callable[[Data], Any]:
    """The function that decodes received JSON as a type, with the repairs that the schema allows.

    It raises only DecodeError, whose text names the JSON path and quotes no value.
    """
    return _decoder(hint)


@overload
def decode(data: Data, hint: type[T], /) -> T: ...
@overload
def decode(data: Data, hint: Any, /) -> Any: ...
def decode(data: Data, hint: Any, /) -> Any:
    """Decode JSON text as a type. See `decoder`."""
    return _decoder(hint)(data)


@overload
def from_wire(value: Any, hint: type[T], /) -> T: ...
@overload
def from_wire(value: Any, hint: Any, /) -> Any: ...
def from_wire(value: Any, hint: Any, /) -> Any:
    """Like `decode`, for JSON that is already parsed."""
    return _read(value, hint)


def check(data: Data, hint: Any, /) -> None:
    """Raise DecodeError unless JSON text is valid as a type with no repair at all."""
    # The one repair that msgspec makes unasked is to read null as omitted.
    if isinstance(data, bytes) and b"null" not in data and (fast := _fast(hint, True)):
        try:
            fast(data)
            return
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
    _read(parse(data), hint, True)
