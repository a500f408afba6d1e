"""The model's types and values as Python source. Text from a schema only ever leaves here quoted."""

import re
import textwrap
from collections.abc import Container, Iterable
from typing import Any

from acpgen.codegen import names
from acpgen.codegen.model import Api, Choice, Class, Field, Limits, ListOf, MapOf, Named, Nullable, Type

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "any": "Any"}
_META = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "pattern": "pattern",
    "minLength": "min_length",
    "minItems": "min_length",
    "maxLength": "max_length",
    "maxItems": "max_length",
}
_RANGES: dict[Limits, str] = {
    (("minimum", 0),): "UInt",
    (("minimum", 0), ("maximum", 2**16 - 1)): "UInt16",
    (("minimum", 0), ("maximum", 2**32 - 1)): "UInt32",
    (("minimum", -(2**31)), ("maximum", 2**31 - 1)): "Int32",
}


def literal(value: Any) -> str:
    """A JSON value, or tuples of them."""
    return repr(value)


def printable(text: str) -> str:
    """Text with each control character but the newline spelt out, so that it can hide nothing from a reader."""
    return "".join(each if each == "\n" or each.isprintable() else ascii(each)[1:-1] for each in text)


def wrapped(text: str, width: int) -> str:
    """Text with each long line broken between words. An indented line or a list item continues further indented."""
    lines = []
    for line in text.split("\n"):
        hanging = " " * (8 if line.startswith(" ") else 2 if line.startswith("- ") else 0)
        lines.append(
            textwrap.fill(line, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False)
        )
    return "\n".join(lines)


def docstring(*paragraphs: str, indent: int = 4) -> str:
    """A string literal that reads as the paragraphs, whatever they hold. Empty if they are."""
    text = "\n\n".join(paragraph.strip() for paragraph in paragraphs if paragraph.strip())
    text = printable(text).replace("\\", "\\\\")
    text = re.sub(r'"(?="|$)|^"', r'\\"', text)
    body = textwrap.indent(wrapped(text, 114 - indent), " " * indent).lstrip()
    return text and (f'"""{body}"""' if "\n" not in body else f'"""{body}\n{" " * indent}"""')


def annotation(api: Api, type: Type, *, limits: bool = True, abstract: Container[str] = ()) -> str:
    """`limits` keeps constraints. `abstract` names the builtin containers that must not be used."""
    if isinstance(type, Named):
        return type.name
    if isinstance(type, Choice):
        return f"Literal[{', '.join(map(literal, type.values))}]"
    if isinstance(type, ListOf | MapOf | Nullable):
        item = annotation(api, type.item, limits=limits, abstract=abstract)
        if isinstance(type, Nullable):
            return f"{item} | None"
        # Containers of unions are covariant, so that a `list[TextContent]` is a prompt.
        narrower = len(api.members(type.item)) > 1 or any(_has_subclass(api, c) for c in api.shapes(type.item))
        if isinstance(type, MapOf):
            return f"{'Mapping' if narrower or 'dict' in abstract else 'dict'}[str, {item}]"
        text = f"{'Sequence' if narrower or 'list' in abstract else 'list'}[{item}]"
    else:
        text = _SCALARS[type.kind]
    if not (limits and type.limits):
        return text
    if text == "int" and type.limits in _RANGES:
        return _RANGES[type.limits]
    return f"Annotated[{text}, Meta({', '.join(f'{_META[key]}={literal(limit)}' for key, limit in type.limits)})]"


def _has_subclass(api: Api, cls: Class) -> bool:
    return any(other.base == cls.name for other in api.classes.values())


def union(api: Api, members: Iterable[Type]) -> str:
    return " | ".join(sorted((annotation(api, member) for member in members), key=lambda text: text == "None"))


def field_annotation(api: Api, field: Field, *, limits: bool = True, abstract: Container[str] = ()) -> str:
    text = annotation(api, field.type, limits=limits, abstract=abstract)
    if text in ("Any", "None"):
        return "UnsetType | " * (field.patch and text == "None") + text
    optional = not field.required and not field.patch and field.default is None
    return text + " | UnsetType" * field.patch + " | None" * (field.nullable or optional)


def shared_default(api: Api, field: Field) -> Class | None:
    """The class whose one shared instance is this field's default."""
    return api.only_class(field.type) if field.default == {} else None


def frozen(api: Api) -> set[str]:
    """The classes that cannot be changed, because an instance is shared as a default."""
    defaults = (shared_default(api, field) for cls in api.classes.values() for field in cls.fields.values())
    return {cls.name for cls in defaults if cls}


def is_filled(field: Field) -> bool:
    """Whether a field's default is a list or map with something in it."""
    return isinstance(field.default, list | dict) and bool(field.default)


def default_name(cls: Class) -> str:
    return f"DEFAULT_{names.snake(cls.name).upper()}{'_' * (len(cls.name) - len(cls.name.rstrip('_')))}"


def default(api: Api, field: Field) -> str | None:
    if field.required:
        return None
    if cls := shared_default(api, field):
        return default_name(cls)
    return "UNSET" if field.patch else literal(field.default)


def declaration(name: str, wire: str, hint: str, value: str | None, *, always_sent: bool = False) -> str:
    """One field of a Struct. `omit_defaults` leaves alone only a default that a function makes."""
    options = [] if value is None else [f"default_factory=lambda: {value}" if always_sent else f"default={value}"]
    if not names.is_camel(name, wire):
        options.append(f"name={literal(wire)}")
    elif not always_sent:
        return f"{name}: {hint}" + ("" if value is None else f" = {value}")
    return f"{name}: {hint} = msgspec.field({', '.join(options)})"
