"""Reading types that were not generated: users' Structs, dataclasses and pydantic models."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from acpgen.codec._repairs import Reader
from acpgen.codec.errors import DecodeError, UsageError
from acpgen.codec.structs import GENERATED, Placeholder, fields_of


def safe_step(key: object) -> str | int:
    """A peer's key as a step of a path, unless it could be more than a name."""
    return (
        key if isinstance(key, int) or (isinstance(key, str) and re.fullmatch(r"[\w-]{1,64}", key, re.ASCII)) else "*"
    )


def fields(cls: Any) -> list[tuple[str, str, bool]]:
    """The name and wire name of each field of a Struct or dataclass, and whether it is required."""
    if not isinstance(cls, type):
        return []
    if issubclass(cls, msgspec.Struct):
        return [(field.name, field.encode_name, field.required) for field in fields_of(cls)]
    own = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [(f.name, f.name, f.default is f.default_factory is dataclasses.MISSING) for f in own if f.init]


def generated_parts(hint: Any, seen: frozenset[Any] = frozenset()) -> Iterator[Any]:
    """The generated classes, of either flavour, that `hint` holds."""
    if isinstance(hint, type) and (issubclass(hint, GENERATED) or hasattr(hint, "acp_struct_class")):
        yield hint
    elif fields(hint):
        for inner in () if hint in seen else get_type_hints(hint).values():
            yield from generated_parts(inner, seen | {hint})
    else:
        for inner in get_args(hint):
            yield from generated_parts(inner, seen)


def reader(hint: Any, inner: Callable[[Any], Reader]) -> Reader:
    """Read a user's type. `inner` gives the reader of any type inside it, so generated parts keep their leniency."""
    if hasattr(hint, "model_validate"):
        return lambda value: _validate(hint, value)
    if not fields(hint) or not any(generated_parts(hint)):
        return lambda value: _convert(hint, value, inner)
    hints = get_type_hints(hint, include_extras=True)
    members = [_Member(name, wire, required, hints[name]) for name, wire, required in fields(hint)]
    config = getattr(hint, "__struct_config__", None)

    def read(value: Any) -> Any:
        if type(value) is not dict:
            raise DecodeError("expected an object")
        if config and config.tag_field and value.get(config.tag_field, config.tag) != config.tag:
            raise DecodeError("no variant has this tag", (config.tag_field,))
        given = _read_members(members, value, inner)
        try:
            return hint(**given)
        except (TypeError, ValueError):
            raise DecodeError("invalid value") from None

    return read


class _Member(NamedTuple):
    name: str | int
    wire: str | int
    required: bool
    hint: Any


def _read_members(members: list[_Member], value: dict[Any, Any], inner: Callable[[Any], Reader]) -> dict[Any, Any]:
    given = {}
    for name, wire, required, hint in members:
        try:
            if wire in value:
                given[name] = inner(hint)(value[wire])
            elif required:
                raise DecodeError("a required member is missing")
        except DecodeError as error:
            raise DecodeError(error.reason, (wire, *error.path)) from None
    return given


def _validate(model: Any, value: Any) -> Any:
    from pydantic import ValidationError

    try:
        return model.model_validate_json(msgspec.json.encode(value))
    except ValidationError as error:
        first = error.errors()[0]
        raise DecodeError(f"invalid value ({first['type']})", [safe_step(step) for step in first["loc"]]) from None


def _convert(hint: Any, value: Any, inner: Callable[[Any], Reader]) -> Any:
    def hook(cls: Any, item: Any) -> Any:
        if cls is object:
            return item
        if isinstance(cls, Placeholder):
            return inner(cls.resolve())(item)
        if hasattr(cls, "model_validate") or issubclass(cls, GENERATED):
            return inner(cls)(item)
        if issubclass(cls, os.PathLike):  # The encoder writes a path as its text.
            return cls(item)
        raise UsageError(f"{cls.__name__} cannot be read from JSON")

    try:
        return msgspec.convert(value, hint, str_keys=True, dec_hook=hook)
    except TypeError as error:
        raise UsageError(f"{hint!r} cannot be read from JSON: {error}") from None
    except msgspec.ValidationError:
        pass
    # msgspec's message can quote the peer's value, so the fault is found by reading the value's parts one by one.
    if type(value) is list:
        _read_members(_items(hint, len(value)), dict(enumerate(value)), inner)
    elif type(value) is dict:
        _read_members(_named_members(hint), value, inner)
    is_object = _named_members(hint) and type(value) not in (dict, list)
    raise DecodeError("expected an object" if is_object else "invalid value")


def _named_members(hint: Any) -> list[_Member]:
    """The members of a Struct, dataclass or TypedDict. One whose type is a type variable takes anything."""
    cls = get_origin(hint) or hint
    if is_typeddict(cls):
        named = [(name, name, name in cls.__required_keys__) for name in cls.__annotations__]
    else:
        named = fields(cls)
    hints = get_type_hints(cls, include_extras=not is_typeddict(cls)) if named else {}
    return [_Member(*field, Any if isinstance(hints[field[0]], TypeVar) else hints[field[0]]) for field in named]


def _items(hint: Any, length: int) -> list[_Member]:
    """The items of a tuple or set of some length."""
    origin, hints = get_origin(hint), get_args(hint)
    if origin in (set, frozenset) or hints[1:] == (...,):
        hints = hints[:1] * length
    return [_Member(i, i, True, each) for i, each in enumerate(hints)] if origin in (tuple, set, frozenset) else []
