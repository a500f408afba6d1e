"""What a reader sees in a field that was omitted."""

import operator
import re
from collections.abc import Callable
from typing import Any

from acpgen.codegen import schema
from acpgen.codegen.model import Api, Choice, Field, Limits, ListOf, MapOf, Scalar, Type

_KINDS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "any": (str, int, float, bool, type(None)),
}
_HOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "pattern": lambda value, limit: re.search(limit, value),
    **dict.fromkeys(("minLength", "minItems"), lambda value, limit: len(value) >= limit),
    **dict.fromkeys(("maxLength", "maxItems"), lambda value, limit: len(value) <= limit),
}


def of(api: Api, field: Field) -> Any:
    """The field's default. It is None if the schema's is not a valid value, or would have to build a class."""
    if field.required or field.patch:
        return None
    given, members = field.default, api.members(field.type)
    if len(members) == 1 and isinstance(members[0], ListOf | MapOf):
        if given is None and not field.nullable:
            given = [] if isinstance(members[0], ListOf) else {}
        # A caller's None asks for the default, so it cannot also mean null.
        return given if _fits(api, field.type, given) and not (given and field.nullable) else None
    if isinstance(given, dict):
        return {} if _all_defaults(api, field.type, given, ()) else None
    if isinstance(given, list) or not _fits(api, field.type, given):
        return None
    numbers_only = all(isinstance(member, Scalar) and member.kind in ("number", "null") for member in members)
    return float(given) if numbers_only and given is not None else given


def _within(limits: Limits, value: Any) -> bool:
    return all(_HOLDS[key](value, limit) for key, limit in limits)


def _fits(api: Api, wanted: Type, value: Any) -> bool:
    """Whether plain JSON is a value of a type as it stands."""

    def fits(member: Type) -> bool:
        if isinstance(member, Choice):
            return repr(value) in map(repr, member.values)
        if isinstance(member, Scalar):
            return type(value) in _KINDS[member.kind] and schema.is_portable(value) and _within(member.limits, value)
        if isinstance(member, ListOf) and isinstance(value, list):
            return _within(member.limits, value) and all(_fits(api, member.item, item) for item in value)
        if isinstance(member, MapOf) and isinstance(value, dict):
            return all(schema.is_portable(key) and _fits(api, member.item, item) for key, item in value.items())
        return False

    return any(map(fits, api.members(wanted)))


def _all_defaults(api: Api, type: Type, given: dict[str, Any], outer: tuple[str, ...]) -> bool:
    """Whether `given` is what the type's class holds when it is built with no arguments, and that can be shared."""
    cls = api.only_class(type)
    if cls is None or cls.name in outer or cls.open or cls.constants or any(f.required for f in cls.fields.values()):
        return False
    if cls.base or any(other.base == cls.name for other in api.classes.values()):
        return False

    def holds(field: Field) -> bool:
        value = given.get(field.wire, field.default)
        if not api.only_class(field.type):
            # What one user appended to a shared list, all would see, and none would send.
            return bool(value == field.default) and not isinstance(of(api, field), list | dict)
        if isinstance(field.default, dict) and isinstance(value, dict):
            return _all_defaults(api, field.type, value, (*outer, cls.name))
        return bool(value == field.default)

    return all(map(holds, cls.fields.values()))
