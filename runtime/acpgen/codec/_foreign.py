"""Reading types that were not generated: users' Structs, dataclasses and pydantic models."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, get_args, get_type_hints

import msgspec

from acpgen.codec.errors import DecodeError, UsageError
from acpgen.codec.structs import GENERATED, Placeholder

Reader = Callable[[Any], Any]

# Of msgspec's messages, those that hold only our own type's words. The others quote the peer's value.
_SAFE = r"Expected `[a-z |]+`(, got `[a-z]+`|( of length)? [<>=]+ [-\d.]+)|Object missing required field `\w+`"


def safe_step(key: object) -> str | int:
    """A peer's key as a step of a path, unless it could be more than a name."""
    return (
        key if isinstance(key, int) or (isinstance(key, str) and re.fullmatch(r"[\w-]{1,64}", key, re.ASCII)) else "*"
    )


def struct_fields(cls: type[msgspec.Struct]) -> list[tuple[str, str, bool]]:
    """Each field's name, wire name and whether it is required, without evaluating any annotation."""
    names, defaults = cls.__struct_fields__, cls.__struct_defaults__
    padded = (msgspec.NODEFAULT,) * (len(names) - len(defaults)) + defaults
    required = [default is msgspec.NODEFAULT for default in padded]
    return list(zip(names, cls.__struct_encode_fields__, required, strict=True))


def _fields(cls: Any) -> list[tuple[str, str, bool]]:
    if not isinstance(cls, type):
        return []
    if issubclass(cls, msgspec.Struct):
        return struct_fields(cls)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [(f.name, f.name, f.default is f.default_factory is dataclasses.MISSING) for f in fields if f.init]


def generated_parts(hint: Any, seen: frozenset[Any] = frozenset()) -> Iterator[Any]:
    """The generated classes, of either flavour, that `hint` holds."""
    if isinstance(hint, type) and (issubclass(hint, GENERATED) or hasattr(hint, "acp_twin")):
        yield hint
    elif _fields(hint):
        for inner in () if hint in seen else get_type_hints(hint).values():
            yield from generated_parts(inner, seen | {hint})
    else:
        for inner in get_args(hint):
            yield from generated_parts(inner, seen)


def reader(hint: Any, inner: Callable[[Any], Reader]) -> Reader:
    """Read a user's type. `inner` gives the reader of any type inside it, so generated parts keep their leniency."""
    if hasattr(hint, "model_validate"):
        return lambda value: _validate(hint, value)
    if not _fields(hint) or not any(generated_parts(hint)):
        return lambda value: _convert(hint, value, inner)
    hints, fields = get_type_hints(hint, include_extras=True), _fields(hint)
    config = getattr(hint, "__struct_config__", None)

    def read(value: Any) -> Any:
        if type(value) is not dict:
            raise DecodeError("expected an object")
        if config and config.tag_field and value.get(config.tag_field, config.tag) != config.tag:
            raise DecodeError("no variant has this tag", (config.tag_field,))
        given = {}
        for name, wire, required in fields:
            try:
                if wire in value:
                    given[name] = inner(hints[name])(value[wire])
                elif required:
                    raise DecodeError("a required member is missing")
            except DecodeError as error:
                raise DecodeError(error.reason, (wire, *error.path)) from None
        try:
            return hint(**given)
        except (TypeError, ValueError):
            raise DecodeError("invalid value") from None

    return read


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
    except msgspec.ValidationError as error:
        text, _, where = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
        steps = re.findall(r"\.(\w+)|\[(\d+)\]|\[\.\.\.\]", where)
        path = [int(index) if index else safe_step(name) for name, index in steps]
        if isinstance(cause := error.__cause__, DecodeError):
            raise DecodeError(cause.reason, (*path, *cause.path)) from None
        raise DecodeError(text[0].lower() + text[1:] if re.fullmatch(_SAFE, text) else "invalid value", path) from None
