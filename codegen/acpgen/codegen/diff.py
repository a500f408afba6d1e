"""What changed between two schemas, as users of the bindings would meet it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from acpgen.codegen import python, stubs
from acpgen.codegen.model import (
    Alias,
    Api,
    Choice,
    Class,
    Constant,
    Field,
    ListOf,
    MapOf,
    Method,
    Named,
    Nullable,
    Scalar,
    Type,
)

T = TypeVar("T")


class Change(NamedTuple):
    section: str
    verb: str
    text: str
    breaks: bool = False
    """Whether code or messages that were right before can now be wrong."""


def compare(old: Api, new: Api) -> list[Change]:
    def methods(api: Api) -> dict[str, Method]:
        return {method.name: method for method in api.methods}

    def types(api: Api) -> dict[str, Class | Alias]:
        return {**api.classes, **api.aliases}

    both = _Comparison(old, new)
    return [
        *_each("Methods", methods(old), methods(new), both.method),
        *_each("Types", types(old), types(new), both.type),
    ]


def report(changes: list[Change]) -> str:
    lines = []
    for section in ("Methods", "Types", "Fields", "Variants"):
        rows = [change for change in changes if change.section == section]
        lines += [section] * bool(rows)
        lines += [f"  {'BREAKING' * row.breaks:8}  {row.verb:7}  {row.text}" for row in rows]
    total = f"{len(changes)} change{'s' * (len(changes) != 1)}, {sum(change.breaks for change in changes)} breaking"
    return "\n".join([*lines, total if changes else "No changes"])


def _each(
    section: str, old: Mapping[str, T], new: Mapping[str, T], changed: Callable[[T, T], Iterator[Change]]
) -> Iterator[Change]:
    for name in sorted({*old, *new}):
        if name not in old:
            yield Change(section, "added", name)
        elif name not in new:
            yield Change(section, "removed", name, True)
        else:
            yield from changed(old[name], new[name])


def _essence(api: Api, type: Type) -> Type:
    """A type with plain aliases looked through, so that `str` is the same as an id."""
    if isinstance(type, Named) and type.name in api.aliases:
        first, *rest = api.aliases[type.name].members
        return type if rest else _essence(api, first)
    return replace(type, item=_essence(api, type.item)) if isinstance(type, ListOf | MapOf | Nullable) else type


def _covers(old: Type, new: Type) -> bool:
    """Whether `new` is `old` with, at most, looser limits or more values of the same kind."""
    if isinstance(old, Choice) and isinstance(new, Choice):
        return {*map(repr, old.values)} <= {*map(repr, new.values)}
    if isinstance(old, Choice) and isinstance(new, Scalar):
        return {*map(_constant_kind, old.values)} == {new.kind} and not new.limits
    if isinstance(old, Scalar | ListOf) and isinstance(new, Scalar | ListOf):
        before: dict[str, Any] = dict(old.limits)
        for key, limit in new.limits:
            pick = min if "min" in key.lower() else max
            if key not in before or (before[key] != limit and (key == "pattern" or pick(limit, before[key]) != limit)):
                return False
        old, new = replace(old, limits=()), replace(new, limits=())
    if isinstance(old, ListOf | MapOf | Nullable) and isinstance(new, ListOf | MapOf | Nullable):
        return type(old) is type(new) and _covers(old.item, new.item)
    return old == new


def _kind(type: Type) -> str:
    """The JSON type of a type's values."""
    if isinstance(type, Choice):
        return _constant_kind(type.values[0])
    return type.kind if isinstance(type, Scalar) else "array" if isinstance(type, ListOf) else "object"


def _constant_kind(value: Constant) -> str:
    return "string" if isinstance(value, str) else "boolean" if isinstance(value, bool) else "integer"


def _rules(api: Api, cls: Class) -> set[str]:
    """Which members may go together, in words."""

    def name(wire: str) -> str:
        return cls.fields[wire].name if wire in cls.fields else ascii(wire)

    return {f"refuses the member {name(wire)}" for wire in cls.forbidden} | {
        f"requires {name(each.other)}: {python.annotation(api, each.then)} "
        f"when {name(each.key)} is {python.annotation(api, each.when)}"
        for each in cls.conditions
    }


class _Comparison:
    def __init__(self, old: Api, new: Api) -> None:
        self.old, self.new = old, new
        self.frozen_before, self.frozen_now = python.frozen(old), python.frozen(new)

    def method(self, old: Method, new: Method) -> Iterator[Change]:
        for part in ("wire", "side", "params", "result"):
            if (before := getattr(old, part)) != (after := getattr(new, part)):
                widened = part == "side" and before in ("agent", "client") and after == "both"
                yield Change("Methods", "changed", f"{new.name}: {part} {before!a} -> {after!a}", not widened)
        whole = stubs.keyword_fields(self.new, new) is None
        if whole != (stubs.keyword_fields(self.old, old) is None):
            form = "the params object, not keywords" if whole else "keywords, not the params object"
            yield Change("Methods", "changed", f"{new.name}: a call now takes {form}", True)
        for gate in new.gates:
            if gate.when is None and gate not in old.gates:
                yield Change("Methods", "changed", f"{new.name}: now needs {gate.needs}")

    def type(self, old: Class | Alias, new: Class | Alias) -> Iterator[Change]:
        if isinstance(old, Class) and isinstance(new, Class):
            yield from self._class(old, new)
        elif isinstance(old, Alias) and isinstance(new, Alias):
            yield from self._alias(old, new)
        else:
            yield Change(
                "Types", "changed", f"{new.name}: now {'a class' if isinstance(new, Class) else 'an alias'}", True
            )

    def _alias(self, old: Alias, new: Alias) -> Iterator[Change]:
        def variants(api: Api, alias: Alias) -> dict[str, Type]:
            split = [[Choice((v,)) for v in m.values] if isinstance(m, Choice) else [m] for m in alias.members]
            return {f"{alias.name}: {python.annotation(api, m, limits=False)}": m for part in split for m in part}

        def limits(before: Type, after: Type) -> Iterator[Change]:
            if before != after:
                text = f"{new.name}: {python.annotation(self.old, before)} -> {python.annotation(self.new, after)}"
                yield Change("Types", "changed", text, not _covers(before, after))

        before, after = variants(self.old, old), variants(self.new, new)
        was, now = self.old.members(Named(old.name)), self.new.members(Named(new.name))
        for change in _each("Variants", before, after, limits):
            if change.verb == "removed" and len(now) == 1:
                gone = _essence(self.old, before[change.text])
                yield change._replace(breaks=not _covers(gone, _essence(self.new, now[0])))
            elif change.verb == "added":
                # Readers expect a new constant or a new object among others, but not a new kind of value.
                kinds = {_kind(member) for member in self.new.members(after[change.text])}
                yield change._replace(breaks=not kinds <= {_kind(member) for member in was})
            else:
                yield change

    def _class(self, old: Class, new: Class) -> Iterator[Change]:
        def fields(cls: Class) -> dict[str, Field]:
            return {f"{cls.name}.{field.name}": field for field in cls.fields.values()}

        if old.constants != new.constants:
            yield Change("Types", "changed", f"{new.name}: tags {old.constants!a} -> {new.constants!a}", True)
        if old.open != new.open:
            yield Change("Types", "changed", f"{new.name}: `extra` {'added' if new.open else 'removed'}", old.open)
        if (frozen := new.name in self.frozen_now) != (old.name in self.frozen_before):
            yield Change("Types", "changed", f"{new.name}: {'now' if frozen else 'no longer'} frozen", frozen)
        before, after = _rules(self.old, old), _rules(self.new, new)
        yield from (Change("Types", "changed", f"{new.name}: now {rule}", True) for rule in sorted(after - before))
        yield from (Change("Types", "changed", f"{new.name}: no longer {rule}") for rule in sorted(before - after))
        for change in _each("Fields", fields(old), fields(new), lambda a, b: self._field(new.name, a, b)):
            required = change.verb == "added" and fields(new)[change.text].required
            yield change._replace(text=f"{change.text} (required)", breaks=True) if required else change

    def _field(self, owner: str, old: Field, new: Field) -> Iterator[Change]:
        def spelt(api: Api, field: Field) -> str:
            default = python.default(api, field)
            return python.field_annotation(api, field) + ("" if default is None else f" = {default}")

        def reads_as(api: Api, field: Field) -> str:
            return python.field_annotation(api, replace(field, type=Scalar("string")))

        name = f"{owner}.{new.name}"
        if old.wire != new.wire:
            yield Change("Fields", "changed", f"{name}: wire name {old.wire!a} -> {new.wire!a}", True)
        if (before := spelt(self.old, old)) != (after := spelt(self.new, new)):
            same_type = _covers(_essence(self.old, old.type), _essence(self.new, new.type))
            same_absence = reads_as(self.old, old) == reads_as(self.new, new)
            same_default = old.required or (old.default == new.default and not new.required)
            yield Change(
                "Fields", "changed", f"{name}: {before} -> {after}", not (same_type and same_absence and same_default)
            )
        for rule in ("default_on_error", "skip_invalid_items", "default_on_null"):
            if getattr(old, rule) != getattr(new, rule):
                yield Change("Fields", "changed", f"{name}: {rule} {'on' if getattr(new, rule) else 'off'}")
