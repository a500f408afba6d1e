"""The normalised form of a schema. Emitters see nothing else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Constant: TypeAlias = str | int | bool
Limits: TypeAlias = tuple[tuple[str, Any], ...]
"""Constraints, as JSON Schema keywords and their values."""


class GenerateError(Exception):
    """Generation cannot go on. The text names the definition, file or folder at fault."""


class _Located(GenerateError):
    pass


@contextmanager
def inside(definition: str) -> Iterator[None]:
    """Put the name of the innermost definition that was being read on any failure."""
    try:
        yield
    except _Located:
        raise
    except GenerateError as error:
        raise _Located(f"in the definition {definition!r}: {error}") from None
    except RecursionError:
        raise _Located(f"in the definition {definition!r}: it includes itself, or is nested too deeply") from None


@dataclass(frozen=True)
class Scalar:
    kind: Literal["string", "integer", "number", "boolean", "null", "any"]
    limits: Limits = ()


@dataclass(frozen=True)
class Choice:
    values: tuple[Constant, ...]


@dataclass(frozen=True)
class Named:
    name: str


@dataclass(frozen=True)
class ListOf:
    item: "Type"
    limits: Limits = ()


@dataclass(frozen=True)
class MapOf:
    item: "Type"


@dataclass(frozen=True)
class Nullable:
    item: "Type"


Type: TypeAlias = Scalar | Choice | Named | ListOf | MapOf | Nullable
ANY = Scalar("any")
NULL = Scalar("null")


def named_in(type: Type) -> Iterator[str]:
    if isinstance(type, Named):
        yield type.name
    elif isinstance(type, ListOf | MapOf | Nullable):
        yield from named_in(type.item)


@dataclass(frozen=True)
class Field:
    wire: str
    type: Type
    name: str = ""
    required: bool = False
    nullable: bool = False
    default: Any = None
    """The value when omitted: plain JSON that holds no class, or `{}` for a class with all its own defaults."""
    patch: bool = False
    """Omitted and null differ."""
    default_on_error: bool = False
    skip_invalid_items: bool = False
    default_on_null: bool = False
    only_with: tuple[str, tuple[Constant, ...]] | None = None
    description: str = field(default="", compare=False)


@dataclass(frozen=True)
class Condition:
    """If `key` has type `when`, then `other` is required and has type `then`."""

    key: str
    when: Type
    other: str
    then: Type


@dataclass
class Class:
    """One object shape. Unions of objects are multiplied out until each shape is a class."""

    name: str
    fields: dict[str, Field] = field(default_factory=dict)
    """By wire name, inherited ones included."""
    constants: dict[str, Constant] = field(default_factory=dict)
    """Tags, the outermost first."""
    reserved: dict[str, tuple[Constant, ...]] = field(default_factory=dict)
    implied: dict[str, str] = field(default_factory=dict)
    forbidden: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    open: bool = False
    open_unless: tuple[str, tuple[Constant, ...]] | None = None
    state: Mapping[str, Any] | None = None
    """`x-state`."""
    scope: Mapping[str, Any] | None = None
    """`x-scope`."""
    base: str | None = None
    tag_names: dict[str, str] = field(default_factory=dict)
    """The attribute for each of `constants`."""
    description: str = field(default="", compare=False)

    def attributes(self) -> list[str]:
        return [*self.tag_names.values(), *(each.name for each in self.fields.values())]


@dataclass
class Alias:
    """A name for a type, or for a union of several."""

    name: str
    members: tuple[Type, ...]
    description: str = field(default="", compare=False)


@dataclass(frozen=True)
class Gate:
    needs: str
    when: str | None = None
    grant: str | None = None
    optional: bool = False


@dataclass
class Method:
    wire: str
    side: str
    params: str
    result: str | None
    """None for a notification."""
    name: str = ""
    summary: str = ""
    link: str = ""
    gates: list[Gate] = field(default_factory=list)
    result_gates: list[Gate] = field(default_factory=list)
    variant: str | None = None
    urgent: bool = False
    opens: bool = False


@dataclass
class Api:
    """Everything that one generated package holds."""

    version: int
    classes: dict[str, Class]
    aliases: dict[str, Alias]
    definitions: dict[str, str]
    """The Python name that stands for each of the schema's definitions, exactly as it defines it."""
    methods: list[Method] = field(default_factory=list)
    routing: dict[str, Any] = field(default_factory=dict)
    from_newer: list[tuple[str, str, str]] = field(default_factory=list)
    stand_ins: dict[str, Any] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    """Overlay entries that were left out, because they match nothing in this schema."""

    def members(self, type: Type) -> list[Type]:
        """The alternatives of a type, with aliases looked through."""
        if isinstance(type, Nullable):
            return [*self.members(type.item), NULL]
        if isinstance(type, Named) and type.name in self.aliases:
            return [each for member in self.aliases[type.name].members for each in self.members(member)]
        return [type]

    def shapes(self, type: Type) -> list[Class]:
        """The classes that a value of this type, or an item of it if it is a list, can have."""
        found = []
        for member in self.members(type):
            if isinstance(member, Named):
                found.append(self.classes[member.name])
            elif isinstance(member, ListOf):
                found += self.shapes(member.item)
        return found

    def only_class(self, type: Type) -> Class | None:
        """The class that a type stands for, if it is just one."""
        first, *rest = self.members(type)
        return self.classes[first.name] if isinstance(first, Named) and not rest else None

    def used_aliases(self) -> list[str]:
        """The aliases that some field needs, each after those that it needs."""
        used = {name for cls in self.classes.values() for each in cls.fields.values() for name in named_in(each.type)}
        for alias in reversed(self.aliases.values()):
            if alias.name in used:
                used.update(name for member in alias.members for name in named_in(member))
        return [name for name in self.aliases if name in used]
