"""Reading a schema file, and questions about single nodes of it."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from acpgen.codegen.model import GenerateError

Node = dict[str, Any]

UNIONS = ("anyOf", "oneOf")
_MAPS = ("$defs", "properties")
_LISTS = ("allOf", *UNIONS)
_SINGLE = ("items", "additionalProperties", "unevaluatedProperties", "not", "propertyNames", "if", "then", "else")
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
LENGTHS = ("minLength", "maxLength", "minItems", "maxItems")
REPAIRS = tuple(f"x-deserialize-{rule}" for rule in ("default-on-error", "skip-invalid-items", "default-on-null"))
_SHAPING = {"$ref", "type", "const", "enum", "properties", "required", "items", "additionalProperties", *_LISTS}

# Every keyword that is understood, and what it must hold. Any other stops generation.
_KEYWORDS: dict[str, Any] = {
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys(("items", "additionalProperties", "unevaluatedProperties"), dict | bool),
    **dict.fromkeys(("properties", "not", "propertyNames", "if", "then", "discriminator", "x-state", "x-scope"), dict),
    **dict.fromkeys(BOUNDS, int | float),
    **dict.fromkeys(LENGTHS, int),
    **dict.fromkeys(("$ref", "$anchor", "$comment", "title", "description", "format", "pattern"), str),
    **dict.fromkeys(("contentEncoding", "contentMediaType", "x-method", "x-side"), str),
    **dict.fromkeys(("required", "enum", "examples"), list),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly", "x-docs-ignore"), bool),
    **dict.fromkeys(REPAIRS, bool),
    "type": str | list,
    "const": str | int | None,
    "default": object,
}


def parse(data: bytes, source: object) -> Node:
    try:
        root = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise GenerateError(f"{source} is not JSON: {error}") from None
    if not isinstance(root, dict) or not isinstance(root.get("$defs"), dict):
        raise GenerateError(f"{source} is not an ACP schema: it has no $defs")
    return root


def load(path: Path) -> Node:
    return parse(path.read_bytes(), path)


def rewrite(node: Any, change: Callable[[Node], Node]) -> Any:
    """Apply `change` to each subschema, innermost first. A property that shares a keyword's name is left alone."""
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key, value in node.items():
        if key in _MAPS and isinstance(value, dict):
            copy[key] = {name: rewrite(child, change) for name, child in value.items()}
        elif key in _LISTS and isinstance(value, list):
            copy[key] = [rewrite(child, change) for child in value]
        elif key in _SINGLE:
            copy[key] = rewrite(value, change)
    return change(copy)


def without_prose(root: Node) -> Node:
    stripped: Node = rewrite(root, lambda node: {key: value for key, value in node.items() if key != "description"})
    return stripped


def vet(node: Node) -> Node:
    """Refuse what is not understood, and give one spelling to what has several."""
    for key, value in node.items():
        if key not in _KEYWORDS:
            raise GenerateError(f"the keyword {key!r} is not supported")
        if not isinstance(value, _KEYWORDS[key]):
            raise GenerateError(f"{key!r} cannot be {type(value).__name__}")
    if any(node.get(key, 0) < 0 for key in LENGTHS):
        raise GenerateError("a length cannot be negative")
    for value in [node.get("const"), *node.get("enum", ())]:
        if not is_portable(value):
            raise GenerateError(f"the constant {value!r} is not supported")
    if node.get("propertyNames") == {"type": "string"}:
        del node["propertyNames"]
    node.update({key: True for key in ("additionalProperties", "unevaluatedProperties") if node.get(key) == {}})
    if isinstance(node.get("unevaluatedProperties"), dict):
        raise GenerateError("typed unevaluatedProperties are not supported")
    if kinds(node) not in ([], ["object"]):
        for variant in variants(node):
            if isinstance(variant, dict) and is_unconstrained(variant):
                variant["type"] = node["type"]
    if "properties" in node:
        node["properties"] = {name: {} if child is True else child for name, child in node["properties"].items()}
    parts = [child for key in _LISTS for child in node.get(key, ())]
    children = [*node.get("properties", {}).values(), *parts]
    hopeless = node.get("items") is False or any(node.get(key) == [] for key in (*_LISTS, "enum"))
    if hopeless or not all(isinstance(child, dict) for child in children):
        raise GenerateError("a schema that nothing can match is not supported")
    for child in [*parts, *(node[key] for key in _SINGLE if isinstance(node.get(key), dict))]:
        refuse(child, REPAIRS, "except on a property")
    if not all(isinstance(name, str) for name in [*node.get("required", ()), *kinds(node)]):
        raise GenerateError("'required' and 'type' must hold strings")
    for key, fits in (("x-state", _is_effect), ("x-scope", lambda path: isinstance(path, str))):
        if not all(isinstance(items, list) and all(map(fits, items)) for items in node.get(key, {}).values()):
            raise GenerateError(f"this form of {key} is not supported")
    if all(key in node for key in UNIONS):
        raise GenerateError("anyOf beside oneOf is not supported")
    return node


def refuse(node: Node, keywords: tuple[str, ...], where: str) -> None:
    """Stop at a known keyword in a place where it would have no effect on the bindings."""
    for keyword in keywords:
        if keyword in node:
            raise GenerateError(f"{keyword!r} is not supported {where}")


def is_portable(value: object) -> bool:
    """Whether a scalar can be a constant in both flavours: no half of a surrogate pair, and no number past 64 bits."""
    if isinstance(value, str):
        return not any("\ud800" <= character <= "\udfff" for character in value)
    return not isinstance(value, int | float) or abs(value) < 2**63


def _is_effect(effect: object) -> bool:
    needed = {"action", "target"}
    return isinstance(effect, dict) and needed <= effect.keys() <= {*needed, "id", "field", "value"}


def kinds(node: Node) -> list[str]:
    kind = node.get("type", [])
    return [kind] if isinstance(kind, str) else list(kind)


def variants(node: Node) -> list[Node]:
    found: list[Node] = node.get("anyOf") or node.get("oneOf") or []
    return found


def target(pointer: str) -> str:
    if not pointer.startswith("#/$defs/"):
        raise GenerateError(f"the reference {pointer!r} is not to one of this file's $defs")
    return unquote(pointer.removeprefix("#/$defs/")).replace("~1", "/").replace("~0", "~")


def refs(node: Node) -> Iterator[str]:
    """The definitions that a node includes whole."""
    if "$ref" in node:
        yield target(node["$ref"])
    for part in node.get("allOf", ()):
        yield from refs(part)


def is_unconstrained(node: Node) -> bool:
    return not _SHAPING & node.keys()


def is_bare_object(node: Node) -> bool:
    """Whether a node says only that its values are objects."""
    return kinds(node) == ["object"] and _SHAPING & node.keys() == {"type"}


def is_any_json(name: str, node: Node) -> bool:
    """Whether a definition spells out "any JSON", as a union of the scalars and of arrays and maps of itself."""
    inner = {"array": "items", "object": "additionalProperties"}
    found = set()
    for variant in variants(node):
        key = inner.get("".join(kinds(variant)))
        child = variant.get(key or "")
        if variant.keys() - {"type", "title", "description", key}:
            return False
        if key and not (isinstance(child, dict) and only_ref(child) == name):
            return False
        found.update(kinds(variant))
    return found >= {"string", "number", "boolean", "null", *inner}


def is_null(node: Node) -> bool:
    return kinds(node) == ["null"] or node.get("const", 0) is None


def only_ref(node: Node) -> str | None:
    """The definition that a node stands for, if it adds no shape of its own."""
    shaping = _SHAPING & node.keys() - {"type"}
    if shaping == {"$ref"}:
        return target(node["$ref"])
    return only_ref(node["allOf"][0]) if shaping == {"allOf"} and len(node["allOf"]) == 1 else None


def constants(node: Node) -> dict[str, Any]:
    """The required properties that have one possible value."""
    properties = node.get("properties", {})
    return {
        key: child["const"]
        for key, child in properties.items()
        if child.get("const") is not None and key in node.get("required", ())
    }
