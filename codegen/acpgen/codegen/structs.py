"""Plans the msgspec flavour: each class's source, its reading rules, and what msgspec can decode unaided."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from acpgen.codegen import leniency, python
from acpgen.codegen.glossary import Glossary
from acpgen.codegen.model import Alias, Api, Choice, Class, Field, Named, Scalar, Type, named_in
from acpgen.codegen.python import literal


@dataclass
class StructView:
    name: str
    header: str
    doc: str
    lines: list[str]
    untag: list[str]
    """Fields that may be given a variant, whose tag does not belong there."""
    default: str | None
    rules: dict[str, str]


class Structs:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.glossary = Glossary(api)
        self.bases = {cls.base for cls in api.classes.values() if cls.base}
        self.frozen = python.frozen(api)
        self.native = {name for name, cls in api.classes.items() if self._plain(cls)}
        while lost := {name for name in self.native if not all(self._direct(f.type) for f in self._fields(name))}:
            self.native -= lost

    def _fields(self, name: str) -> list[Field]:
        return list(self.api.classes[name].fields.values())

    def tag(self, cls: Class) -> str | None:
        """The constant that is msgspec's tag. It has room for one, and a base must leave that to its variants."""
        key = next(iter(cls.constants), None)
        inherited = self.api.classes[cls.base].constants if cls.base else {}
        usable = key is not None and key not in inherited and not isinstance(cls.constants[key], bool)
        return key if usable and cls.name not in self.bases else None

    def _plain(self, cls: Class) -> bool:
        rules = cls.open or cls.reserved or cls.implied or cls.forbidden or cls.conditions
        return not rules and cls.constants.keys() <= {self.tag(cls)}

    def _direct(self, type: Type) -> bool:
        """Whether msgspec is right about a type. Every alias has a run-time form that it is right about."""
        return all(
            name in self.api.aliases or (name in self.native and not self.api.classes[name].constants)
            for name in named_in(type)
        )

    def run_time_aliases(self) -> Iterator[tuple[str, str]]:
        """What each alias that a field uses means to msgspec."""
        for name in self.api.used_aliases():
            yield name, self._narrowed(self.api.aliases[name]) or f"placeholder(__name__, {literal(name)})"

    def _narrowed(self, alias: Alias) -> str | None:
        api = self.api
        if len(alias.members) == 1 and self._direct(alias.members[0]):
            return python.union(api, alias.members)
        members = list(dict.fromkeys(api.members(Named(alias.name))))
        scalars = {member.kind: member for member in members if isinstance(member, Scalar)}
        choices = [member for member in members if isinstance(member, Choice)]
        if len(scalars) + len(choices) == len(members) and not any(each.limits for each in scalars.values() if choices):
            if not choices:
                return python.union(api, members)
            kinds = {{str: "string", int: "integer"}.get(type(value)) for each in choices for value in each.values}
            return python.union(api, scalars.values()) if kinds <= scalars.keys() else None
        classes = [api.classes[member.name] for member in members if isinstance(member, Named)]
        tags = [(key, cls.constants[key]) if (key := self.tag(cls)) else None for cls in classes]
        native = [(cls, tag) for cls, tag in zip(classes, tags, strict=True) if tag and cls.name in self.native]
        native = [(cls, tag) for cls, tag in native if tags.count(tag) == 1]
        # A lone tagged Struct would accept a missing tag.
        alike = len(native) > 1 and len({(key, type(value)) for _, (key, value) in native}) == 1
        return " | ".join(cls.name for cls, _ in native) if alike else None

    def view(self, cls: Class) -> StructView:
        api, tag = self.api, self.tag(cls)
        base = api.classes[cls.base] if cls.base else None
        root = "OpenModel" if cls.open else "FrozenModel" if cls.name in self.frozen else "Model"
        header = [cls.base or root]
        if tag is not None:
            header += [f"tag_field={literal(tag)}", f"tag={literal(cls.constants[tag])}"]
        header += ["kw_only=True"] * (not cls.open) + ["frozen=True"] * (cls.name in self.frozen)
        lines = []
        for key, constant in cls.constants.items():
            name, hint = cls.tag_names[key], f"Literal[{literal(constant)}]"
            if key == tag:
                lines.append(f"{name}: ClassVar[{hint}] = {literal(constant)}")
            elif not (base and key in base.constants):
                lines.append(python.declaration(name, key, hint, literal(constant), always_sent=True))
            else:
                continue
            lines.append(python.docstring(self.glossary.of_tag(key, constant)))
        own = [field for field in cls.fields.values() if not (base and field.wire in base.fields)]
        for field in own:
            hint, value = python.field_annotation(api, field, abstract=cls.attributes()), python.default(api, field)
            # Whether a string or number "is" its default would depend on interning.
            always_sent = type(field.default) in (str, int, float) or python.is_filled(field)
            lines.append(python.declaration(field.name, field.wire, hint, value, always_sent=always_sent))
            lines.append(python.docstring(self.glossary.of_field(cls, field)))
        if not cls.open and (cls.name in self.native) != (base is None or base.name in self.native):
            lines.append(f"acp_native = {cls.name in self.native}")
        untag = [field.name for field in cls.fields.values() if self._holds_base(field.type)]
        return StructView(
            cls.name,
            ", ".join(header),
            python.docstring(self.glossary.of_class(cls)),
            lines,
            untag,
            python.default_name(cls) if cls.name in self.frozen else None,
            self._rules(cls),
        )

    def _holds_base(self, type: Type) -> bool:
        aliases = self.api.aliases
        return any(
            any(map(self._holds_base, aliases[name].members)) if name in aliases else name in self.bases
            for name in named_in(type)
        )

    def _rules(self, cls: Class) -> dict[str, str]:
        fields = cls.fields.values()
        flags = ("default_on_error", "skip_invalid_items", "default_on_null")
        values: dict[str, Any] = {flag: tuple(f.wire for f in fields if getattr(f, flag)) for flag in flags}
        values["not_null"] = tuple(
            f.wire for f in fields if not (f.required or f.nullable or f.patch) and f.default is None
        )
        values |= {key: getattr(cls, key) for key in ("constants", "reserved", "implied", "forbidden", "open_unless")}
        values["only_with"] = {field.wire: field.only_with for field in fields if field.only_with}
        values |= {"fallbacks": leniency.stand_ins(cls, "values"), "copies": leniency.stand_ins(cls, "copies")}
        values["skip_unknown_items"] = leniency.optional_items(self.api, cls)
        rules = {key: literal(value) for key, value in values.items() if value}
        if cls.conditions:
            rules["conditions"] = "({})".format(
                "".join(
                    f"({literal(each.key)}, {python.annotation(self.api, each.when)}, "
                    f"{literal(each.other)}, {python.annotation(self.api, each.then)}),"
                    for each in cls.conditions
                )
            )
        return rules
