"""JSON in and out, for generated types of either flavour and for users' own.

Decoding is msgspec's, at its full speed. Only what it refuses goes to `tolerant`, which is imported at that moment.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, overload

import msgspec

from acpgen.rpc.errors import DecodeError, EncodeError
from acpgen.rpc.structs import GENERATED, OpenModel, Placeholder

T = TypeVar("T")
Data = bytes | bytearray | memoryview | str | msgspec.Raw


def _plain(value: Any) -> Any:
    """What msgspec encodes in place of a value that it does not know."""
    if shallow := getattr(value, "acp_shallow", None):
        return shallow()
    if isinstance(value, OpenModel):
        known = msgspec.to_builtins(value.acp_known(), enc_hook=_plain)
        return known | {key: item for key, item in value.extra.items() if key not in known}
    if hasattr(value, "__pydantic_serializer__"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, msgspec.Raw):
        return _parse(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise EncodeError(f"a value of type {type(value).__name__} cannot be written as JSON")


ENCODER = msgspec.json.Encoder(enc_hook=_plain)


def encode(value: Any) -> bytes:
    """Write a value as JSON. Half a surrogate pair becomes U+FFFD.

    Raises:
        EncodeError: if it is not JSON. The text quotes no value.
    """
    try:
        try:
            return ENCODER.encode(value)
        except UnicodeEncodeError:
            return ENCODER.encode(_whole_characters(msgspec.to_builtins(value, enc_hook=_plain)))
    except EncodeError:
        raise
    except RecursionError:
        raise EncodeError("the value is nested too deeply, or contains itself") from None
    except Exception as error:
        raise EncodeError(f"the value cannot be written as JSON ({type(error).__name__})") from error


def _whole_characters(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_whole_characters(key): _whole_characters(item) for key, item in value.items()}
    return [_whole_characters(item) for item in value] if isinstance(value, list | tuple) else value


def to_wire(value: Any) -> Any:
    """A value as the dicts, lists and scalars that its JSON parses to."""
    return _parse(encode(value))


def repair_surrogates(data: bytes) -> bytes:
    """Replace each escape of half a surrogate pair, which JavaScript peers send, by that of U+FFFD."""
    escapes = rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
    return re.sub(escapes, lambda found: rb"\ufffd" if found[1] else found[0], data)


def _parse(data: Data) -> Any:
    try:
        return msgspec.json.decode(data)
    except UnicodeError as error:
        raise DecodeError("the text is not valid UTF-8") from error
    except RecursionError:
        raise DecodeError("the value is nested too deeply") from None
    except msgspec.ValidationError:
        raise DecodeError("a number is out of range") from None
    except msgspec.DecodeError:
        given = data.encode() if isinstance(data, str) else bytes(data)
        try:
            given.decode()
        except UnicodeDecodeError as error:
            raise DecodeError("the text is not valid UTF-8") from error
        if (repaired := repair_surrogates(given)) == given:
            raise DecodeError("the text is not valid JSON") from None
    return _parse(repaired)


def _read(value: Any, hint: Any, strict: bool = False) -> Any:
    try:
        return _reader(hint, strict)(value)
    except RecursionError:
        raise DecodeError("the value is nested too deeply") from None


@cache
def _reader(hint: Any, strict: bool) -> Callable[[Any], Any]:
    from acpgen.rpc.tolerant import reader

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
    from acpgen.rpc.foreign import generated_parts

    simple = all(issubclass(part, GENERATED) and _native(part) for part in generated_parts(hint))
    return hint if simple and not hasattr(hint, "model_validate") else None


def _tag_field(cls: Any) -> str | None:
    field: str | None = cls.__struct_config__.tag_field
    return field


@cache
def _fast(hint: Any, strict: bool) -> Callable[[Data], Any] | None:
    """msgspec's decoder. What it accepts is right, and what it refuses may yet be."""
    try:
        native = _native(hint.acp_twin() if strict and hasattr(hint, "acp_twin") else hint)
        decoder = native and msgspec.json.Decoder(native, dec_hook=lambda inner, value: _read(value, inner, strict))
    except TypeError:  # A user's union that msgspec cannot tell apart.
        return None
    return decoder.decode if decoder else None


@cache
def _decoder(hint: Any) -> Callable[[Data], Any]:
    if twin := getattr(hint, "acp_twin", None):
        decode_twin, convert = _decoder(twin()), hint.from_struct
        return lambda data: convert(decode_twin(data))
    fast = _fast(hint, False)
    if fast is None:
        return lambda data: _read(_parse(data), hint)

    def decode_fast(data: Data) -> Any:
        try:
            return fast(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        return _read(_parse(data), hint)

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
    """Raise DecodeError unless JSON text is valid as a type with no repair at all (DEC-1)."""
    # The one repair that msgspec makes unasked is to read null as omitted.
    if isinstance(data, bytes) and b"null" not in data and (fast := _fast(hint, True)):
        try:
            fast(data)
            return
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
    _read(_parse(data), hint, True)
