"""What a receiver accepts beyond the schema's own repair keywords, so that one odd member does not fail a message."""

from typing import Any

from acpgen.codegen import data_files
from acpgen.codegen.model import Alias, Api, Choice, Class, Field, ListOf, Named, named_in


def open_enums(api: Api) -> set[str]:
    """The enums whose type includes `Unlisted`, because an unknown value would fail the object that holds it."""
    fields = (field for cls in api.classes.values() for field in cls.fields.values())
    exposed = {name for field in fields if not _repairs_itself(field) for name in named_in(field.type)}
    return {name for name, alias in api.aliases.items() if name in exposed and _is_string_enum(alias)}


def _repairs_itself(field: Field) -> bool:
    """Whether the schema already says what becomes of a bad value in this member."""
    is_list = isinstance(field.type, ListOf)
    return (field.default_on_error and not field.required) or (is_list and field.skip_invalid_items)


def _is_string_enum(alias: Alias) -> bool:
    first, *others = alias.members
    values = first.values if isinstance(first, Choice) and not others else ()
    return len(values) > 1 and all(isinstance(value, str) for value in values)


def stand_ins(cls: Class, section: str) -> dict[str, Any]:
    """The entries for a class's required members in one section of `schema/fallbacks.toml`."""
    entries = data_files.table("fallbacks")[section].get(cls.name, {})
    return {wire: entry for wire, entry in entries.items() if wire in cls.fields and cls.fields[wire].required}


def optional_items(api: Api, cls: Class) -> tuple[str, ...]:
    """A class's lists that go without an item of an unknown kind. A union with a catch-all keeps such items instead."""
    unions = {ListOf(Named(name)) for name in data_files.table("fallbacks")["skip_unknown"]["unions"]}
    lists = [field for field in cls.fields.values() if field.type in unions and not field.skip_invalid_items]
    return tuple(field.wire for field in lists if not any(shape.open for shape in api.shapes(field.type)))
