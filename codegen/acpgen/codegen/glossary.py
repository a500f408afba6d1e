"""The words in docstrings and reference pages: `schema/glossary.toml`, and what a schema's structure says."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from acpgen.codegen import data_files
from acpgen.codegen.model import Alias, Api, Class, Field, Gate, ListOf, Named, Scalar, named_in

_UNTAGGED = "Fields"
_LIMITS = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "More than {}.",
    "exclusiveMaximum": "Less than {}.",
    "minLength": "Its length is at least {}.",
    "maxLength": "Its length is at most {}.",
    "minItems": "Its length is at least {}.",
    "maxItems": "Its length is at most {}.",
}


class Glossary:
    """The text for one package. A schema's own description comes first, then the glossary, and then bare facts."""

    def __init__(self, api: Api, *, pydantic: bool = False) -> None:
        self.api = api
        self._omitted = "Leave it out" if pydantic else "Leave it `UNSET`"
        whole = data_files.table("glossary")
        own = whole.get(f"v{api.version}", {})
        self._types: dict[str, str] = whole["types"] | own.get("types", {})
        self._fields: dict[str, str] = whole["fields"] | own.get("fields", {})
        self._members: list[dict[str, dict[str, str]]] = [own.get("members", {}), whole["members"]]
        self.shapes: dict[str, str] = whole["shapes"] | own.get("shapes", {})

    def of_class(self, cls: Class) -> str:
        meaning = cls.description or self._class_entry(cls)
        facts = self._roles(cls) or (self._places(cls) if _is_marker(cls) or not meaning else [])
        return " ".join(filter(None, [meaning, *facts])) or f"The schema's `{cls.name}`."

    def of_alias(self, alias: Alias) -> str:
        return alias.description or self._type_entry(alias.name)

    def of_field(self, cls: Class, field: Field) -> str:
        meaning = field.description or self._field_entry(cls, field)
        facts = [meaning or f"`{field.wire}` on the wire. {'Required' if field.required else 'Optional'}."]
        limits = field.type.limits if isinstance(field.type, Scalar | ListOf) else ()
        facts += [_LIMITS[key].format(limit) for key, limit in limits if key in _LIMITS and limit]
        if field.patch and field.wire == "_meta" and "patched_meta" in self.shapes:
            facts.append(self.shapes["patched_meta"])
        if field.patch:
            facts.append(f"{self._omitted} to keep the old value; None clears it.")
        return " ".join(facts)

    def of_tag(self, key: str, value: Any) -> str:
        return f"Tells this variant from the others: `{key}` is always `{value}`. It is filled in for you."

    def missing(self) -> Iterator[str]:
        """The types and fields that have nothing but bare facts, and the gates that have no English."""
        for cls in self.api.classes.values():
            if not (cls.description or self._class_entry(cls)):
                yield cls.name
            fields = cls.fields.values()
            yield from (f"{cls.name}.{f.wire}" for f in fields if not (f.description or self._field_entry(cls, f)))
        yield from (alias.name for alias in self.api.aliases.values() if not self.of_alias(alias))
        known = data_files.table("glossary")["gates"]
        for gate in dict.fromkeys(gate for method in self.api.methods for gate in method.gates + method.result_gates):
            if (gate.when and gate.when not in known["when"]) or (
                "=" in gate.needs and gate.needs not in known["needs"]
            ):
                yield f"the gate {gate.when or gate.needs}"

    def _type_entry(self, name: str) -> str:
        return self._types.get(name) or self._types.get(name.removesuffix(_UNTAGGED), "")

    def _class_entry(self, cls: Class) -> str:
        if entry := self._type_entry(cls.name):
            return entry
        if cls.open and cls.reserved:
            return self.shapes["catch_all"]
        if _is_marker(cls):
            return self.shapes["marker"]
        is_result = any(method.result == cls.name for method in self.api.methods)
        return self.shapes["empty_result"] if is_result and _is_empty(cls) else ""

    def _field_entry(self, cls: Class, field: Field) -> str:
        owners = [cls.name, cls.name.removesuffix(_UNTAGGED), cls.base or "", *self._unions.get(cls.name, ())]
        for owner in owners:
            for members in self._members:
                if entry := members.get(owner, {}).get(field.wire):
                    return entry
        if field.wire in cls.reserved:
            return self.shapes["catch_all_tag"]
        # In a type that the glossary does not know, a word such as `path` or `name` could mean anything.
        applies = self._class_entry(cls) or field.wire == "_meta" or field.wire.endswith("Id")
        return self._fields.get(field.wire, "") if applies else ""

    @cached_property
    def _unions(self) -> dict[str, list[str]]:
        """For each class, the unions that list it, the widest first."""
        found: dict[str, list[str]] = {}
        for alias in sorted(self.api.aliases.values(), key=lambda alias: -len(alias.members)):
            for member in alias.members:
                if isinstance(member, Named) and len(alias.members) > 1:
                    found.setdefault(member.name, []).append(alias.name)
        return found

    def _roles(self, cls: Class) -> list[str]:
        """The methods that carry a class, or else the union that it is a variant of, and its own variants."""
        api, facts = self.api, []
        for method in api.methods:
            for role, type in (("params", method.params), ("result", method.result)):
                if type and Named(cls.name) in (members := api.members(Named(type))):
                    facts.append(f"{'A form of the' if len(members) > 1 else 'The'} {role} of `{method.wire}`.")
        if cls.name in self._unions and not facts:
            facts.append(f"A variant of `{self._unions[cls.name][0]}`.")
        if variants := [other.name for other in api.classes.values() if other.base == cls.name]:
            facts.append(f"The untagged form of {', '.join(f'`{name}`' for name in variants)}.")
        return facts

    def _places(self, cls: Class) -> list[str]:
        places = sorted(
            f"`{other.name}.{field.name}`"
            for other in self.api.classes.values()
            for field in other.fields.values()
            if cls.name in named_in(field.type) and not other.base
        )
        return [f"Used in {', '.join(places[:3])}{' and elsewhere' * (len(places) > 3)}."] if places else []


def _is_empty(cls: Class) -> bool:
    return cls.fields.keys() <= {"_meta"}


def _is_marker(cls: Class) -> bool:
    return cls.name.endswith("Capabilities") and _is_empty(cls)


def gate_text(gate: Gate) -> str:
    """A gate as a clause, such as "an image in a prompt needs capabilities.session.prompt.image"."""
    known = data_files.table("glossary")["gates"]
    subject = known["when"].get(gate.when) or f"a message with {_in_words(gate.when)}" if gate.when else "it"
    return f"{subject} needs {known['needs'].get(gate.needs) or _in_words(gate.needs)}"


def _in_words(selector: str) -> str:
    return selector.replace("/", ".").replace("!=", " other than ").replace("=$", " matching ").replace("=", " set to ")
