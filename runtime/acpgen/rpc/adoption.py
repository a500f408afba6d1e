"""Accepts a value of one generated package where a type of another package is wanted, with nothing lost."""

import keyword
import re
from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, overload

import msgspec

from acpgen.codec.structs import GENERATED, OpenModel, layout, rules_of, wire_names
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
    try:
        if isinstance(value, hint):
            return value
    except TypeError:  # The hint is not a class or a union of classes.
        pass
    wire = codec.to_wire(value)
    return _restored(codec.from_wire(wire, hint), wire)


@lru_cache(maxsize=1024)
def _classes(hint: Any) -> tuple[type, ...]:
    """The generated classes that a class or a union stands for."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return tuple(each for each in members if isinstance(each, type) and issubclass(each, GENERATED))


@lru_cache(maxsize=1024)
def _attributes(cls: type) -> dict[str, str]:
    """The attribute for each member of a generated class, by wire name."""
    return {wire: name for name, wire in wire_names(cls).items()}


@lru_cache(maxsize=1024)
def _tags(cls: type) -> set[str | None]:
    return {layout(cls).__struct_config__.tag_field, *rules_of(cls)[0].constants}


def _values(value: Any) -> dict[str, Any]:
    """The arguments that build a generated value again."""
    return dict(vars(value)) if isinstance(value, OpenModel) else msgspec.structs.asdict(value)


def _restored(decoded: Any, wire: Any) -> Any:
    """Put back whatever the decoder passed over in `wire`."""
    if isinstance(decoded, GENERATED):
        return rebuilt(decoded, wire, _restored, wire)
    if isinstance(decoded, list) and isinstance(wire, list) and len(decoded) == len(wire):
        return [*map(_restored, decoded, wire)]
    if isinstance(decoded, dict) and isinstance(wire, dict) and decoded is not wire and decoded.keys() == wire.keys():
        return {key: _restored(item, wire[key]) for key, item in decoded.items()}
    return decoded if decoded == wire else wire


def rebuilt(decoded: T, wire: Mapping[str, Any], restore: Callable[[Any, Any], Any], wanted: Container[str]) -> T:
    """A generated value with the `wanted` members of its JSON that it lacks. `restore` does that for each member."""
    cls: Any = type(decoded)
    names, tags, values = _attributes(cls), _tags(cls), _values(decoded)
    for key, item in wire.items():
        if key in names and item is not None:
            values[names[key]] = restore(values[names[key]], item)
    added = {key: item for key, item in wire.items() if key in wanted and key not in names and key not in tags}
    result: T = with_members(cls(**values), added)
    return result


def with_members(value: T, members: Mapping[str, Any]) -> T:
    """A generated value with more members, given as JSON under their wire names."""
    if not members or not isinstance(value, GENERATED):
        return value
    cls: Any = type(value)
    if not members.keys().isdisjoint(_attributes(cls)):
        result: T = adopt(codec.to_wire(value) | dict(members), cls)
    elif isinstance(value, OpenModel):
        result = cls(**_values(value) | {"extra": value.extra | dict(members)})
    else:
        wider = _subclass(cls, tuple(sorted(members)))
        names = _attributes(wider)
        result = wider(**_values(value), **{names[key]: item for key, item in members.items()})
    return result


@lru_cache(maxsize=1024)
def _subclass(cls: Any, wires: tuple[str, ...]) -> Any:
    fields: dict[str, Any] = {}
    for wire in wires:
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", wire).strip("_").lower()
        name = name if name.isidentifier() else f"x_{name}"
        while keyword.iskeyword(name) or hasattr(cls, name) or name in fields:
            name += "_"
        fields[name] = (name, Any, msgspec.field(default=msgspec.UNSET, name=wire))
    return msgspec.defstruct(cls.__name__, list(fields.values()), bases=(cls,), kw_only=True, module=__name__)


def split(value: Any, hint: Any) -> tuple[Any, dict[str, Any]]:
    """A value as exactly one of the classes of `hint`, and the members that this class lacks.

    The members' own values stay as they are, so nothing large is copied.

    Raises:
        DecodeError: if the value does not fit the type.
    """
    given = value.acp_shallow() if hasattr(value, "acp_shallow") else value
    own: Any = type(given)
    cls = _equivalent(own, hint)
    if cls is None:
        return split(adopt(codec.to_wire(value), hint), hint)
    names, values, defaults = _attributes(cls), _values(given), _defaults(own)
    members = {
        wire: values[name]
        for wire, name in _attributes(own).items()
        if wire not in _tags(cls) and not _is_omitted(values[name], defaults.get(name, msgspec.NODEFAULT))
    }
    plain = cls(**{names[wire]: item for wire, item in members.items() if wire in names})
    added = {wire: item for wire, item in members.items() if wire not in names}
    added |= given.extra if isinstance(given, OpenModel) else {}
    return plain, codec.to_wire(added) if added else {}


def _is_omitted(value: Any, default: Any) -> bool:
    """Whether a member is left off the wire: it is its default, or it is empty and its default is made afresh."""
    return value is default or (value in ([], {}) and default not in (None, msgspec.UNSET, msgspec.NODEFAULT))


@lru_cache(maxsize=1024)
def _defaults(cls: type) -> dict[str, Any]:
    struct = layout(cls)
    pairs = zip(reversed(struct.__struct_fields__), reversed(struct.__struct_defaults__), strict=False)
    return {name: default for name, default in pairs if default is not msgspec.NODEFAULT}


@lru_cache(maxsize=1024)
def _equivalent(given: type, hint: Any) -> Any:
    """The class of `hint` that `given` extends, or that has its name, its tags and no other required member."""
    classes = _classes(hint)
    if base := next((cls for cls in given.__mro__ if cls in classes), None):
        return base
    for cls in classes if issubclass(given, GENERATED) else ():
        alike = cls.__name__ == given.__name__ and rules_of(cls)[0].constants == rules_of(given)[0].constants
        if alike and not issubclass(cls, OpenModel) and _required(cls) <= _required(given):
            return cls
    return None


def _required(cls: type) -> set[str]:
    return {wire for wire, name in _attributes(cls).items() if name not in _defaults(cls)}
