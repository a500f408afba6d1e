"""Lets a constructor take a ready-made model at once, where pydantic would try each variant of a union in turn."""

from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import core_schema


def add_shortcuts(model_schema: Any, model: type[BaseModel]) -> None:
    """Change the schema of each field that holds a union of models or a list of models, and has no limits."""
    inner = model_schema
    while "fields" not in inner:
        inner = inner["schema"]
    for name, declared in model.model_fields.items():
        if not declared.metadata and (shortcut := _shortcut(declared.annotation)):
            field = inner["fields"][name]
            holder = field["schema"] if field["schema"]["type"] == "default" else field
            holder["schema"] = core_schema.no_info_wrap_validator_function(shortcut, holder["schema"])


def _shortcut(hint: Any) -> Callable[[Any, Callable[[Any], Any]], Any] | None:
    """A validator that accepts the plainly valid values of a type, and leaves every other to pydantic."""
    lists = [each for each in _alternatives(hint) if get_origin(each) is Sequence]
    if len(lists) == 1 and (items := _models(get_args(lists[0])[0])):
        return lambda value, validate: (
            value.copy() if type(value) is list and items.issuperset(map(type, value)) else validate(value)
        )
    if len(variants := _models(hint)) > 1:
        return lambda value, validate: value if type(value) in variants else validate(value)
    return None


def _models(hint: Any) -> frozenset[type]:
    return frozenset(each for each in _alternatives(hint) if isinstance(each, type) and issubclass(each, BaseModel))


def _alternatives(hint: Any) -> list[Any]:
    """The members of a union, with type aliases looked through."""
    hint = getattr(hint, "__value__", hint)
    if get_origin(hint) in (Union, UnionType):
        return [each for member in get_args(hint) for each in _alternatives(member)]
    return [hint]
