"""Multiplies objects and unions of objects out into classes, with one rule for each shape of union."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from acpgen.codegen import names, schema
from acpgen.codegen.model import ANY, Choice, Class, Condition, Field, GenerateError, Nullable, Scalar, Type
from acpgen.codegen.schema import Node
from acpgen.codegen.values import Definitions


class Objects:
    def __init__(
        self, defs: Definitions, patches: Collection[str], closed: Collection[str], empty: Collection[str]
    ) -> None:
        self.empty = empty
        self.closed = closed
        self.defs = defs
        self.patches = set(patches)
        self.as_variant: Counter[str] = Counter()
        self.standalone: set[str] = set()
        """Definitions that are used other than as a variant."""
        self.made: set[str] = set()
        self._classes: dict[str, list[Class]] = {}

    def survey(self, name: str) -> None:
        """Note how one definition uses the others. All are surveyed before any is expanded."""
        node = self.defs[name]
        if "x-method" in node:
            self.standalone.add(name)
        self._survey(node, variant=False)

    def _survey(self, node: Node, *, variant: bool) -> None:
        if variant:
            self._recognise(node)
        included = [self.defs.resolve(ref) for ref in schema.refs(node)]
        if variant and len(included) == 1:
            self.as_variant.update(included)
        else:
            self.standalone.update(included)
        effects = [effect for scope in node.get("x-state", {}).values() for effect in scope]
        if any(effect.get("action") == "upsert" and "value" not in effect for effect in effects):
            self.patches.update(included)
        for child in schema.variants(node):
            self._survey(child, variant=self.defs.is_object(node))
        inner = [node.get(key) for key in ("items", "additionalProperties", "then")]
        for value in [
            *node.get("properties", {}).values(),
            *inner,
            *(p for p in node.get("allOf", ()) if "$ref" not in p),
        ]:
            if isinstance(value, dict):
                self._survey(value, variant=False)

    def _recognise(self, variant: Node) -> None:
        """Early schemas copy a definition into its variant. Make that a reference, so the variant gets its name."""
        tags = schema.constants(variant)
        if len(tags) != 1 or any(schema.refs(variant)) or len(variant["properties"]) == 1:
            return
        [(key, tag)] = tags.items()
        body = {name: child for name, child in variant["properties"].items() if name != key}
        copies = [
            name
            for name, node in self.defs.nodes.items()
            if names.pascal(str(tag)) in name and node.get("properties") == body
            if {*node.get("required", ()), key} == set(variant["required"]) and not schema.variants(node)
        ]
        if len(copies) == 1:
            variant.update(properties={key: variant["properties"][key]}, required=[key])
            variant["$ref"] = f"#/$defs/{copies[0]}"

    def lends_name(self, name: str) -> bool:
        """Whether exactly one variant is this definition, and so takes its name."""
        return self.as_variant[name] == 1

    def classes(self, name: str) -> list[Class]:
        if name not in self._classes:
            node = self.defs[name]
            if not self.defs.is_object(node):
                raise GenerateError(f"it includes {name!r}, which is not an object")
            with self.defs.reading(name):
                found = self._expand(node, name)
            if schema.is_bare_object(node) and name not in self.empty:
                found = [replace(each, open=True) for each in found]
            if name in self.patches:
                found = [replace(each, fields={k: _patch(f) for k, f in each.fields.items()}) for each in found]
            self._classes[name] = found
        return self._classes[name]

    def _expand(self, node: Node, name: str, *, variant: bool = False) -> list[Class]:
        shapes = [self._own(node, name)]
        included = [self.defs.resolve(ref) for ref in schema.refs(node)]
        for ref in included:
            parts = self.classes(ref)
            if variant and len(included) == 1 and self.lends_name(ref):
                shapes = [_merge(shape, part, part.name) for shape in shapes for part in parts]
            elif len(parts) == 1:
                shapes = [replace(_merge(shape, parts[0], shape.name), base=parts[0].name) for shape in shapes]
            else:
                shapes = [_merge(s, part, self._name(s.name + part.name)) for s in shapes for part in parts]
        for inline in node.get("allOf", ()):
            if not any(schema.refs(inline)):
                parts = self._expand(inline, name)
                shapes = [_merge(s, part, part.name if len(parts) > 1 else s.name) for s in shapes for part in parts]
            elif not schema.only_ref(inline):
                raise GenerateError("a part of allOf that adds to a reference is not supported")
        if not (variants := schema.variants(node)):
            return shapes
        if len(shapes) > 1:
            raise GenerateError("a union that includes a second union is not supported")
        key = self._tag_key(variants)
        if key is not None and key in shapes[0].fields and not shapes[0].fields[key].required:
            return [self._fold(shapes[0], key, variants)]
        return [_merge(shapes[0], part, part.name) for part in self._variants(variants, key, name)]

    def _tags(self, variant: Node) -> dict[str, Any]:
        """A variant's constants, which may be written in the definition that it refers to."""
        ref = schema.only_ref(variant)
        return schema.constants(self.defs[ref] if ref else variant)

    def _tag_key(self, variants: list[Node]) -> str | None:
        keys = Counter(key for variant in variants for key in self._tags(variant))
        return min(keys, key=lambda key: (-keys[key], key), default=None)

    def _name(self, wanted: str) -> str:
        name = names.free(wanted, self.made, self.defs.taken, self.defs.nodes)
        self.made.add(name)
        return name

    def _variants(self, variants: list[Node], key: str | None, union: str) -> list[Class]:
        known = tuple(tags[key] for variant in variants if key in (tags := self._tags(variant)))
        found = []
        for variant in variants:
            tag = self._tags(variant).get(key or "")
            catch_all = tag is None and key in variant.get("properties", {})
            label = "Other" if catch_all else str(_label(variant) if tag is None else tag)
            # A tag such as `sessionUpdate: "agent_message_chunk"` already says what it is a variant of.
            alone = tag is not None and names.pascal(key or "") == union and names.pascal(label) not in self.defs.taken
            name = self._name(names.pascal(label) + ("" if alone else names.pascal(union)))
            for shape in self._expand(variant, name, variant=True):
                if key is not None and catch_all:
                    shape = replace(shape, open=True, reserved=_also(shape.reserved, key, known))
                elif key is not None and tag is None and union in self.closed:
                    shape = replace(shape, implied={**shape.implied, key: label})
                elif key is not None and tag is None:
                    shape = replace(shape, reserved=_also(shape.reserved, key, known))
                found.append(replace(shape, open=True) if schema.is_bare_object(variant) else shape)
        return found

    def _fold(self, shared: Class, key: str, variants: list[Node]) -> Class:
        """An optional member chooses the variant. That is one class, where the member is an enum."""
        known = tuple(tags[key] for variant in variants if key in (tags := self._tags(variant)))
        members: list[Type] = [Choice(known)]
        folded = replace(shared, fields=dict(shared.fields))
        for variant in variants:
            shape, *more = self._expand(variant, shared.name)
            if more:
                raise GenerateError(f"a union under the optional tag {key!r} is not supported")
            self.standalone.update(schema.refs(variant))
            if key in shape.fields and shape.fields[key].required:
                members.append(Scalar("string"))
                folded.open, folded.open_unless = True, (key, known)
            for wire, field in shape.fields.items():
                if wire in shared.fields:
                    continue
                earlier = folded.fields.get(wire)
                if key not in shape.constants or (earlier and earlier.type != field.type):
                    raise GenerateError(f"the variants of the optional tag {key!r} disagree about {wire!r}")
                chosen = (*(earlier.only_with[1] if earlier and earlier.only_with else ()), shape.constants[key])
                folded.fields[wire] = replace(field, required=False, only_with=(key, chosen))
                folded.open, folded.open_unless = True, (key, known)
                if field.required:
                    folded.conditions += (Condition(key, Choice(chosen[-1:]), wire, field.type),)
        name = names.pascal(key)
        enum = self.defs.add(shared.name + name if name in self.defs.taken else name, {"members": tuple(members)})
        folded.fields[key] = replace(shared.fields[key], type=enum)
        return folded

    def _own(self, node: Node, name: str) -> Class:
        """The class for what a node says itself, without what it includes."""
        if "additionalProperties" in node and isinstance(node["additionalProperties"], dict):
            raise GenerateError("properties beside typed additionalProperties are not supported")
        tags, required = schema.constants(node), node.get("required", ())
        properties = node.get("properties", {})
        fields = {
            wire: self._field(wire, properties.get(wire, {}), name, wire in required)
            for wire in dict.fromkeys([*properties, *required])
            if wire not in tags
        }
        return Class(
            name,
            fields,
            tags,
            reserved=_reserved(node.get("not")),
            forbidden=_forbidden(node.get("propertyNames")),
            conditions=self._conditions(node, name),
            open=node.get("additionalProperties") is True or node.get("unevaluatedProperties") is True,
            state=node.get("x-state"),
            scope=node.get("x-scope"),
            description=node.get("description", ""),
        )

    def _field(self, wire: str, node: Node, owner: str, required: bool) -> Field:
        if any(character in '"\\' or character < " " for character in wire) or not schema.is_portable(wire):
            raise GenerateError(f"msgspec cannot have a member named {wire!r}")
        type = self.defs.type_of(node, names.pascal(owner) + names.pascal(wire))
        return Field(
            wire,
            type.item if isinstance(type, Nullable) else type,
            required=required,
            nullable=isinstance(type, Nullable) or self.defs.is_any(node),
            default=self.defs.default(node),
            default_on_error=node.get("x-deserialize-default-on-error", False),
            skip_invalid_items=node.get("x-deserialize-skip-invalid-items", False),
            default_on_null=node.get("x-deserialize-default-on-null", False),
            description=node.get("description", ""),
        )

    def _conditions(self, node: Node, name: str) -> tuple[Condition, ...]:
        if "if" not in node and "then" not in node:
            return ()
        test, then = node.get("if", {}), node.get("then", {})
        plain = all(part.keys() <= {"type", "properties", "required"} for part in (test, then))
        if (
            not plain
            or len(test.get("properties", ())) != 1
            or then.get("properties", {}).keys() - {*then.get("required", ())}
        ):
            raise GenerateError("if/then is supported only where one member's value makes others required")
        [(key, when)] = test["properties"].items()
        tested = {*test.get("required", ())}
        if tested - {key} or key not in {*tested, *node.get("required", ())}:
            raise GenerateError(f"'if' must require {key!r}, the member that it tests, and no other")
        return tuple(
            Condition(
                key,
                self.defs.type_of(when, name + names.pascal(key)),
                other,
                self.defs.type_of(then.get("properties", {}).get(other, {}), name + names.pascal(other)),
            )
            for other in then.get("required", ())
        )


def _label(variant: Node) -> str:
    """What to call a variant that has no tag."""
    label: str = variant.get("title") or next(schema.refs(variant), None) or min(variant.get("required") or ["Plain"])
    return label


def _also(reserved: dict[str, tuple[Any, ...]], key: str, known: tuple[Any, ...]) -> dict[str, tuple[Any, ...]]:
    """A variant with no tag of its own never takes a sibling's, whether or not the schema says `not`."""
    return {**reserved, key: tuple(dict.fromkeys([*known, *reserved.get(key, ())]))}


def _patch(field: Field) -> Field:
    return replace(field, patch=not field.required)


def _merge(outer: Class, inner: Class, name: str) -> Class:
    constants = outer.constants | inner.constants
    if key := next((key for key, value in outer.constants.items() if constants[key] != value), None):
        raise GenerateError(f"two of its parts give {key!r} different values")
    fields = dict(outer.fields)
    for wire, field in inner.fields.items():
        other = fields.get(wire, field)
        if ANY not in (other.type, field.type) and other.type != field.type:
            raise GenerateError(f"two of its parts give {wire!r} different types")
        fields[wire] = replace(other if field.type == ANY else field, required=field.required or other.required)
    return Class(
        name,
        {wire: field for wire, field in fields.items() if wire not in constants},
        constants,
        outer.reserved | inner.reserved,
        outer.implied | inner.implied,
        outer.forbidden + inner.forbidden,
        outer.conditions + inner.conditions,
        outer.open or inner.open,
        outer.open_unless or inner.open_unless,
        inner.state if outer.state is None else outer.state,
        inner.scope if outer.scope is None else outer.scope,
        inner.base,
        description=inner.description or outer.description,
    )


def _values(node: Node) -> list[Any]:
    return list(node.get("enum", [node["const"]] if "const" in node else []))


def _reserved(negated: Node | None) -> dict[str, tuple[Any, ...]]:
    found: dict[str, tuple[Any, ...]] = {}
    for option in (schema.variants(negated) or [negated]) if negated is not None else ():
        properties = option.get("properties", {})
        if len(properties) != 1 or option.get("required") != list(properties) or not _values(*properties.values()):
            raise GenerateError("'not' is supported only to rule out values of a tag")
        [(key, child)] = properties.items()
        found[key] = (*found.get(key, ()), *_values(child))
    return found


def _forbidden(rule: Node | None) -> tuple[str, ...]:
    if rule is not None and (rule.keys() != {"not"} or not _values(rule["not"])):
        raise GenerateError("propertyNames is supported only to rule out names")
    return tuple(_values(rule["not"])) if rule else ()
