"""The types of values: everything in a schema but the insides of objects."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from acpgen.codegen import names, schema
from acpgen.codegen.model import (
    ANY,
    NULL,
    Choice,
    GenerateError,
    Limits,
    ListOf,
    MapOf,
    Named,
    Nullable,
    Scalar,
    Type,
    inside,
)
from acpgen.codegen.schema import Node

# 64-bit formats get no upper bound: JavaScript peers round such numbers past it.
_FORMATS: dict[str, dict[str, int]] = {
    **{f"int{bits}": {"minimum": -(2 ** (bits - 1)), "maximum": 2 ** (bits - 1) - 1} for bits in (8, 16, 32)},
    **{f"uint{bits}": {"minimum": 0, "maximum": 2**bits - 1} for bits in (8, 16, 32)},
    "uint64": {"minimum": 0},
}
_OBJECT_RULES = ("not", "if", "then", "propertyNames")
_LIMITS = (*schema.BOUNDS, *schema.LENGTHS, "pattern")


class Definitions:
    """A schema's definitions. An object or union written in place is added as one more, named after its place."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        self.nodes = nodes
        self.taken = {names.pascal(name) for name in nodes}
        self._written_in = {name: name for name in nodes}

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Blame a failure, here or in what is added meanwhile, on the definition that the user can find in the file."""
        origin = self._written_in[name]
        with inside(origin):
            yield
        self._written_in = dict.fromkeys(self.nodes, origin) | self._written_in

    def __getitem__(self, name: str) -> Node:
        if name not in self.nodes:
            raise GenerateError(f"it refers to {name!r}, which is not defined")
        return self.nodes[name]

    def resolve(self, name: str) -> str:
        """The definition that `name` is, or is only another name for."""
        ref = schema.only_ref(self[name])
        return name if ref is None else self.resolve(ref)

    def add(self, name: str, node: Node) -> Named:
        name = names.free(name, self.taken, self.nodes)
        self.taken.add(name)
        self.nodes[name] = node
        return Named(name)

    def default(self, node: Node) -> Any:
        """A node's default, which may be written in the definition that it stands for."""
        ref = schema.only_ref(node)
        return self.default(self[ref]) if ref and "default" not in node else node.get("default")

    def is_any(self, node: Node) -> bool:
        """Whether any JSON fits. One such variant makes a whole union so, and its values stay as they came."""
        if ref := schema.only_ref(node):
            return self.is_any(self[ref])
        loose = "properties" not in node and any(map(self.is_any, schema.variants(node)))
        return loose or schema.is_unconstrained(node)

    def is_object(self, node: Node) -> bool:
        """Whether a node is an object with named members, or a union of nothing else."""
        if "null" in schema.kinds(node):
            return False
        if "properties" in node:
            return True
        if parts := [*node.get("allOf", ()), *([self[schema.target(node["$ref"])]] if "$ref" in node else ())]:
            return any(map(self.is_object, parts))
        if variants := schema.variants(node):
            return all(map(self.is_object, variants))
        return schema.kinds(node) == ["object"] and not node.get("additionalProperties")

    def type_of(self, node: Node, place: str) -> Type:
        if ref := schema.only_ref(node):
            schema.refuse(node, (*_OBJECT_RULES, *_LIMITS), "beside a reference")
            # At run time, `None | None` is an error.
            return NULL if schema.is_null(self[self.resolve(ref)]) else Named(ref)
        if self.is_any(node):
            schema.refuse(node, (*_OBJECT_RULES, *_LIMITS), "without a type")
            return ANY
        if self.is_object(node) and (node.keys() & {"properties", "allOf", *schema.UNIONS}):
            return self.add(place, node)
        members = self.members(node, place)
        rest = [member for member in members if member != NULL]
        if not rest:
            return NULL
        inner = rest[0] if len(rest) == 1 else self.add(place, {"members": tuple(rest)})
        return Nullable(inner) if NULL in members else inner

    def members(self, node: Node, place: str) -> tuple[Type, ...]:
        """The alternatives of a node that is not an object, with its constants gathered into one."""
        if "members" in node:
            ready: tuple[Type, ...] = node["members"]
            return ready
        if schema.only_ref(node) or self.is_any(node):
            return (self.type_of(node, place),)
        if "allOf" in node or "$ref" in node:
            raise GenerateError("allOf is supported only among objects")
        found: list[Type] = []
        if variants := schema.variants(node):
            shaping = ("properties", "required", "items", "const", "enum")
            schema.refuse(node, (*_OBJECT_RULES, *shaping), "on a union that is not all objects")
            several = sum(not schema.is_null(variant) for variant in variants) > 1
            for variant in variants:
                label = variant.get("title") or next(iter(schema.constants(variant).values()), "Value")
                member = self.type_of(variant, place + names.pascal(str(label)) * several)
                found += [member.item, NULL] if isinstance(member, Nullable) else [member]
            if not all(isinstance(member, Choice) or member == NULL for member in found):
                schema.refuse(node, _LIMITS, "beside a union; put it in the variant that it limits")
        elif "const" in node or "enum" in node:
            values = node["enum"] if "enum" in node else [node["const"]]
            if not all(isinstance(value, str | int | None) for value in values):
                raise GenerateError("only strings, integers and booleans are supported as constants")
            found = [NULL if value is None else Choice((value,)) for value in values]
        else:
            found = [self._of_kind(kind, node, place) for kind in schema.kinds(node)]
        if not found:
            raise GenerateError("a schema with no type is not supported")
        # By spelling, because to Python True is 1.
        known = tuple({repr(v): v for member in found if isinstance(member, Choice) for v in member.values}.values())
        return (*([Choice(known)] if known else []), *dict.fromkeys(m for m in found if not isinstance(m, Choice)))

    def _of_kind(self, kind: Any, node: Node, place: str) -> Type:
        if kind == "object" and "properties" in node:
            return self.add(place, {**node, "type": "object"})
        rules = (*_OBJECT_RULES, "required") if kind == "object" and node.get("required") else _OBJECT_RULES
        schema.refuse(node, () if kind == "null" else rules, "except on an object with properties")
        if kind in ("object", "array"):
            inner = node.get("items" if kind == "array" else "additionalProperties")
            item = self.type_of(inner, f"{place}Item") if isinstance(inner, dict) else ANY
            return ListOf(item, _limits(node, "minItems", "maxItems")) if kind == "array" else MapOf(item)
        if kind == "string":
            return Scalar(kind, _limits(node, "minLength", "maxLength", "pattern"))
        if kind in ("integer", "number"):
            implied = _FORMATS.get(node.get("format", ""), {})
            bounds = {key: limit for key, limit in implied.items() if f"exclusive{key.title()}" not in node} | node
            return Scalar(kind, _bounds(bounds, whole=kind == "integer"))
        if kind in ("boolean", "null"):
            return Scalar(kind)
        raise GenerateError(f"the type {kind!r} is not supported")


def _limits(node: Node, *keywords: str) -> Limits:
    if "pattern" in keywords:
        try:
            re.compile(node.get("pattern", ""))
        except re.error as error:
            raise GenerateError(f"Python cannot read its pattern: {error}") from None
    return tuple((keyword, node[keyword]) for keyword in keywords if keyword in node)


def _bounds(node: Node, *, whole: bool) -> Limits:
    # msgspec takes one bound at each end, so keep the tighter.
    ends = [("exclusiveMinimum", "minimum", max), ("exclusiveMaximum", "maximum", min)]
    given = [([key for key in keys if key in node], tighter) for *keys, tighter in ends]
    bounds = _limits(node, *(tighter(keys, key=node.__getitem__) for keys, tighter in given if keys))
    if not all(math.isfinite(limit) and (not whole or limit == int(limit)) for _, limit in bounds):
        raise GenerateError("a bound does not fit its type")
    # msgspec takes integer bounds of 64 signed bits at most.
    return tuple((key, int(limit)) for key, limit in bounds if abs(limit) < 2**63) if whole else bounds
