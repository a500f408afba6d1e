"""Decides which methods, classes and members of one version stand for which of the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from acpgen.codegen.model import Api, Class, Field, Method, Named, Type


@dataclass(frozen=True)
class Place:
    """A member of a class, or with `nested_class` a member of the object that the class has in `outer`."""

    field: Field
    outer: Field | None = None
    nested_class: Class | None = None


def is_catch_all(cls: Class) -> bool:
    """Whether a class holds the variants of a union that the schema does not name."""
    return cls.open and any(key in cls.fields for key in cls.reserved)


def classes_of(api: Api, type: Type) -> list[Class]:
    return [api.classes[member.name] for member in dict.fromkeys(api.members(type)) if isinstance(member, Named)]


class Pairing:
    """The correspondence in one direction. `facts` is the overlay's `bridge` table."""

    def __init__(self, source: Api, target: Api, facts: Mapping[str, Any]) -> None:
        self.source, self.target, self.facts = source, target, facts
        self._upward = source.version < target.version

    def _directed(self, table: str) -> list[tuple[str, str]]:
        """The overlay's pairs of names, with the source's name first."""
        return [(old, new) if self._upward else (new, old) for old, new in self.facts.get(table, {}).items()]

    def listed(self, table: str, cls: Class, field: Field) -> bool:
        """Whether one of the overlay's lists names a member, alone or with its class."""
        return not {field.wire, f"{cls.name}.{field.wire}"}.isdisjoint(self.facts.get(table, ()))

    def by_hand(self, name: str) -> bool:
        return name in self.facts.get("by_hand", ())

    def methods(self) -> Iterator[tuple[Method, Method]]:
        """Each method with its counterpart. Where a request and a notification share a name, the request is last."""
        others = {(method.wire, method.side, method.result is None): method for method in self.target.methods}
        renamed = dict(self._directed("methods"))
        for method in sorted(self.source.methods, key=lambda method: (method.wire, method.result is not None)):
            kind = (method.side, method.result is None)
            if other := others.get((method.wire, *kind)) or others.get((renamed.get(method.wire, ""), *kind)):
                yield method, other

    def is_second_form(self, cls: Class, other: Class) -> bool:
        """Whether `other` is not the usual counterpart of `cls`."""
        if not self._upward and (cls.name, other.name) in self._directed("second_forms"):
            return True
        return other.name != cls.name and cls.name in self.target.classes

    def declared_types(self) -> list[tuple[Class, Class]]:
        return [
            (self.source.classes[mine], self.target.classes[theirs])
            for mine, theirs in self._directed("types") + self._directed("second_forms")
            if mine in self.source.classes and theirs in self.target.classes
        ]

    def variant(self, cls: Class, siblings: Sequence[Class], others: Sequence[Class]) -> Class | None:
        """Which of `others` stands for `cls`, which is one of `siblings`."""
        if self.by_hand(cls.name):
            return None
        alike = [other for other in others if is_catch_all(other) == is_catch_all(cls)]
        tagged = [other for other in alike if cls.constants and other.constants == cls.constants]
        declared = [other for mine, other in self.declared_types() if mine is cls and other in alike]
        # One version may tag a variant that the other leaves untagged, but two different tags are two variants.
        possible = [other for other in alike if not (cls.constants and other.constants)]
        named = [other for other in possible if other.name == cls.name]
        alone = possible if len(alike) == 1 and sum(is_catch_all(s) == is_catch_all(cls) for s in siblings) == 1 else []
        taken = {sibling.name for sibling in siblings}
        taken |= {other.name for mine, other in self.declared_types() if mine.name in taken}
        shaped = [other for other in possible if other.name not in taken and _required(other) == _required(cls)]
        found = tagged or declared or named or alone or shaped
        return max(found, key=lambda other: (other.name == cls.name, _required(other) == _required(cls)), default=None)

    def is_moved(self, cls: Class, field: Field) -> bool:
        """Whether a member is carried by the conversion of the object that holds `cls`."""
        places = [
            _place(self.source, self.source.classes[name], path)
            for key, path in self.facts.get("members", {}).items()
            if (name := key.partition(".")[0]) in self.source.classes
        ]
        return any(place and place.nested_class is cls and place.field == field for place in places)

    def members(self, cls: Class, other: Class) -> list[tuple[Place, Place]]:
        """Each place in `cls` that has one in `other`."""
        old, new = (cls, other) if self._upward else (other, cls)
        new_api = self.target if self._upward else self.source
        moved = {
            wire: place
            for wire in old.fields
            if (path := self.facts.get("members", {}).get(f"{old.name}.{wire}"))
            if (place := _place(new_api, new, path))
        }
        used = {place.field.wire for place in moved.values() if place.outer is None}
        kept = {wire: Place(new.fields[wire]) for wire in old.fields if wire in new.fields and wire not in used}
        pairs = [(Place(old.fields[wire]), place) for wire, place in (kept | moved).items()]
        return pairs if self._upward else [(second, first) for first, second in pairs]


def _required(cls: Class) -> set[str]:
    return {wire for wire, field in cls.fields.items() if field.required}


def _place(api: Api, cls: Class, path: str) -> Place | None:
    outer, _, inner = path.partition("/")
    if outer not in cls.fields:
        return None
    if not inner:
        return Place(cls.fields[outer])
    nested_classes = [each for each in classes_of(api, cls.fields[outer].type) if inner in each.fields]
    return Place(nested_classes[0].fields[inner], cls.fields[outer], nested_classes[0]) if nested_classes else None
