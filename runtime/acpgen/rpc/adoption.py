"""Accepts a value of one generated package where a type of another package is wanted, with nothing lost."""

import keyword
import re
from collections.abc import Mapping
from functools import lru_cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, overload

import msgspec

from acpgen.codec.structs import GENERATED, OpenModel, layout, rules_of
from acpgen.rpc import codec

T = TypeVar("T")


@overload
def adopt(value: object, hint: type[T], /) -> T: ...
@overload
def adopt(value: object, hint: Any, /) -> Any: ...
def adopt(value: object, hint: Any, /) -> Any:
    """A value as the generated type `hint`. A value that has this type already is returned as it is.

    Any other value is read by its wire form, so it may come from an unstable package, the pydantic flavour or a
    package of your own. Members that `hint` lacks are kept on a subclass, and are written out again with the rest.

    Raises:
        DecodeError: if the wire form does not fit the type.
    """
    if isinstance(value, _classes(hint)):
        return value
    wire = codec.to_wire(value)
    return _restored(codec.from_wire(wire, hint), wire)


@lru_cache(maxsize=1024)
def _classes(hint: Any) -> tuple[type, ...]:
    """The generated classes that a class or a union stands for."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return tuple(each for each in members if isinstance(each, type) and issubclass(each, GENERATED))


def _wire_names(cls: type) -> dict[str, str]:
    """The attribute for each member of a generated class, by wire name."""
    struct = layout(cls)
    return dict(zip(struct.__struct_encode_fields__, struct.__struct_fields__, strict=True))


def _tags(cls: type) -> set[str | None]:
    return {layout(cls).__struct_config__.tag_field, *rules_of(cls)[0].constants}


def _values(value: Any) -> dict[str, Any]:
    """The arguments that build a generated value again."""
    return dict(vars(value)) if isinstance(value, OpenModel) else msgspec.structs.asdict(value)


def _restored(decoded: Any, wire: Any) -> Any:
    """Put back whatever the decoder passed over in `wire`."""
    if isinstance(decoded, GENERATED):
        cls = type(decoded)
        names, tags, values = _wire_names(cls), _tags(cls), _values(decoded)
        for key, item in wire.items():
            if key in names and item is not None:
                values[names[key]] = _restored(values[names[key]], item)
        return with_members(cls(**values), {k: v for k, v in wire.items() if k not in names and k not in tags})
    if isinstance(decoded, list) and isinstance(wire, list) and len(decoded) == len(wire):
        return [*map(_restored, decoded, wire)]
    if isinstance(decoded, dict) and isinstance(wire, dict) and decoded is not wire and decoded.keys() == wire.keys():
        return {key: _restored(item, wire[key]) for key, item in decoded.items()}
    return decoded if decoded == wire else wire


def with_members(value: T, members: Mapping[str, Any]) -> T:
    """A generated value with more members, given as JSON under their wire names."""
    if not members or not isinstance(value, GENERATED):
        return value
    cls: Any = type(value)
    if not members.keys().isdisjoint(_wire_names(cls)):
        result: T = adopt(codec.to_wire(value) | dict(members), cls)
    elif isinstance(value, OpenModel):
        result = cls(**_values(value) | {"extra": value.extra | dict(members)})
    else:
        wider = _subclass(cls, tuple(members))
        names = _wire_names(wider)
        result = wider(**_values(value), **{names[key]: item for key, item in members.items()})
    return result


@lru_cache(maxsize=1024)
def _subclass(cls: Any, wire_names: tuple[str, ...]) -> Any:
    fields: dict[str, Any] = {}
    for wire in wire_names:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", wire).strip("_").lower()
        name = name if name.isidentifier() else f"x_{name}"
        while keyword.iskeyword(name) or hasattr(cls, name) or name in fields:
            name += "_"
        fields[name] = (name, Any, msgspec.field(default=msgspec.UNSET, name=wire))
    return msgspec.defstruct(cls.__name__, list(fields.values()), bases=(cls,), kw_only=True, module=__name__)


def split(value: Any, hint: Any) -> tuple[Any, dict[str, Any]]:
    """An instance of a subclass as the class of `hint` that it extends, and the members that the subclass adds."""
    classes = _classes(hint)
    base = next(cls for cls in type(value).__mro__ if cls in classes)
    names, tags, values = _wire_names(base), _tags(type(value)), _values(value)
    plain = base(**{name: values[name] for name in [*names.values(), "extra"] if name in values})
    added = _wire_names(type(value)).keys() - names.keys() - tags
    return plain, {key: item for key, item in codec.to_wire(value).items() if key in added} if added else {}
