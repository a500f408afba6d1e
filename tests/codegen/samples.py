"""Values drawn from a pinned schema itself, and what its keywords say should become of damaged ones.

This reads the raw schema and shares no logic with the generator, so that it can disagree with it.
"""

import copy
import json
import random
import tomllib
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from jsonschema import Draft202012Validator

from acpgen.codegen.normalise import normalise

SCHEMAS = Path(__file__).parents[2] / "schema"
PACKAGES = ["v1", "v2", "v1_unstable", "v2_unstable"]
REFUSED = object()
MISSING = object()
NO_VALID_FORM = object()
"""It is accepted, but skipping leaves a list shorter than the schema allows."""

_STAND_INS = tomllib.loads((SCHEMAS / "fallbacks.toml").read_text())
_DISPENSABLE = {
    wire for section in ("values", "copies") for members in _STAND_INS[section].values() for wire in members
}
_OPEN_ENUMS = ["PermissionOptionKind", "PlanEntryPriority", "PlanEntryStatus", "StopReason", "StringFormat"]
_FORMATTED = {"uri": "https://example.com/a", "date-time": "2031-02-03T04:05:06Z", "base64": "aGk="}


class Site(NamedTuple):
    """A member or list item in a sample. For an item, `node` is the schema of its list."""

    path: tuple
    node: dict
    required: bool = False


class Case(NamedTuple):
    value: object
    path: tuple
    expected: object
    """The valid value that it should be read as, or REFUSED."""


def at(value, path):
    for step in path:
        value = value[step]
    return value


def changed(value, path, new):
    value = copy.deepcopy(value)
    if new is MISSING:
        del at(value, path[:-1])[path[-1]]
    else:
        at(value, path[:-1])[path[-1]] = new
    return value


class Schema:
    def __init__(self, package):
        self.package = package
        root = json.loads((SCHEMAS / f"{package}.json").read_text())
        self.defs = root["$defs"]
        self.names = normalise(root, int(package[1])).definitions
        self.drawn = set()
        self._validator = Draft202012Validator({"$defs": self.defs})

    def alone(self):
        """The definitions that are sampled on their own. One that is only a variant is drawn through its union."""
        text = json.dumps(
            {name: node for name, node in self.defs.items() if "x-method" in node or not node.get("x-docs-ignore")}
        )
        variants = [
            variant["allOf"][0]["$ref"]
            for node in self.defs.values()
            for variant in node.get("anyOf", node.get("oneOf", ()))
            if "allOf" in variant and "properties" in variant
        ]
        only = {ref.rpartition("/")[2] for ref in variants if text.count(f'"{ref}"') == 1}
        return [name for name in self.defs if name not in only or self.names[name] != name]

    def type(self, name, flavour=""):
        return getattr(import_module(f"acpgen.{self.package}{flavour}"), self.names[name])

    def valid(self, name, value):
        return self._validator.evolve(schema=self.defs[name]).is_valid(value)

    def samples(self, name, each):
        """`each` valid values with their sites, for every variant that the definition has."""
        rng = random.Random(f"{self.package} {name}")
        for narrowed in self._forms(name):
            for _ in range(each):
                for _attempt in range(50):
                    sites = {}
                    value = self._draw(narrowed, rng, (), sites)
                    if self.valid(name, value):
                        yield value, sites
                        break
                else:
                    raise AssertionError(f"no valid sample of {name}")

    def _forms(self, name):
        """A definition narrowed to each of its variants in turn, and to theirs."""
        self.drawn.add(name)
        node = self.defs[name]
        variants = node.get("anyOf") or node.get("oneOf") or []
        if not variants:
            yield node
        for variant in variants:
            inner = [variant]
            if "allOf" in variant and "properties" in variant:
                inner = [
                    variant | {"allOf": [form]} for form in self._forms(variant["allOf"][0]["$ref"].rpartition("/")[2])
                ]
            yield from (
                {key: value for key, value in node.items() if key != "oneOf"} | {"anyOf": [form]} for form in inner
            )

    def _draw(self, node, rng, path, sites):
        parts = [*node.get("allOf", ())]
        if "$ref" in node:
            self.drawn.add(node["$ref"].rpartition("/")[2])
            parts.append(self.defs[node["$ref"].rpartition("/")[2]])
        if variants := node.get("anyOf") or node.get("oneOf"):
            parts.append(rng.choice(variants))
        if "const" in node:
            return node["const"]
        if "properties" not in node and parts:
            return self._draw(parts[0], rng, path, sites)
        kinds = node.get("type", "any")
        kind = kinds if isinstance(kinds, str) else kinds[-1] if rng.random() < 0.2 else kinds[0]
        if kind == "object":
            return self._object(node, parts, rng, path, sites)
        if kind == "array":
            indexes = range(max(node.get("minItems", 0), rng.randrange(3 if len(path) < 4 else 2)))
            sites.update({(*path, index): Site((*path, index), node) for index in indexes})
            return [self._draw(node["items"], rng, (*path, index), sites) for index in indexes]
        if kind == "string":
            text = rng.choice(["_custom", "/a b", 'é"\\\n🙂', "x"])
            return _FORMATTED.get(node.get("format") or node.get("contentEncoding"), text)
        if kind in ("integer", "number"):
            low = node.get("minimum", 0)
            return rng.choice([low, node.get("maximum", 70000), low + (1 if kind == "integer" else 0.25)])
        if kind == "any":
            return rng.choice([1, "text", [None, 1.5], {"nested": {"k": None}}])
        return rng.random() < 0.5 if kind == "boolean" else None

    def _object(self, node, parts, rng, path, sites):
        value = {}
        for key, child in node.get("properties", {}).items():
            if key in node.get("required", ()) or rng.random() < (0.7 if len(path) < 3 else 0.3):
                value[key] = self._draw(child, rng, (*path, key), sites)
        for part in parts:
            value |= self._draw(part, rng, path, sites)
        for key, child in node.get("properties", {}).items():
            if key in value:
                sites[*path, key] = Site((*path, key), child, key in node.get("required", ()))
        if others := node.get("additionalProperties") or node.get("unevaluatedProperties"):
            value["more"] = self._draw({} if others is True else others, rng, (*path, "more"), sites)
        return value

    def damaged(self, name, value, sites, count):
        """Up to `count` invalid values, each one change away from a valid one."""
        for site, harm, bad in mutations(value, sites, count):
            if not self.valid(name, bad) and not beyond_the_keywords(site, harm):
                # A member that is absent, or right in itself, spoils the object that holds it.
                fine = (
                    isinstance(site.path[-1], str)
                    and harm is not MISSING
                    and self._validator.evolve(schema=site.node).is_valid(harm)
                )
                if (expected := _repaired(bad, site, MISSING if fine else harm, sites)) is not NO_VALID_FORM:
                    yield Case(bad, site.path, expected)


def beyond_the_keywords(site, harm):
    """Whether acpgen may accept this damage although no keyword says so. test_leniency.py covers those cases."""
    if harm is None or harm is MISSING:
        return site.required and site.path[-1] in _DISPENSABLE
    is_server_tag = site.path[-3:-2] == ("mcpServers",) and site.path[-1] == "type"
    is_enum = any(f"/{name}'" in str(site.node) for name in _OPEN_ENUMS)
    return isinstance(harm, str) and (is_enum or site.path[-2:] == ("outcome", "outcome") or is_server_tag)


def mutations(value, sites, count):
    rng = random.Random(repr(value))
    for site in rng.sample(list(sites.values()), min(count, len(sites))):
        harm = rng.choice([None, MISSING, -1, 0.5, "", "strange", [], {"strange": 1}, True])
        yield site, harm, changed(value, site.path, harm)


def _repaired(value, site, harm, sites):
    """The nearest keyword around the damage decides."""
    path = site.path
    if harm is None and isinstance(path[-1], str):
        if site.node.get("x-deserialize-default-on-null"):
            return changed(value, path, [] if site.node["type"] == "array" else {})
        if not site.required and "default" not in site.node and site.node.get("type") not in ("array", "object"):
            return changed(value, path, MISSING)  # Null means omitted.
    for length in range(len(path) - (harm is MISSING), 0, -1):
        if (around := sites.get(path[:length])) is None:
            continue
        if isinstance(around.path[-1], int):
            if around.node.get("x-deserialize-skip-invalid-items"):
                enough = len(at(value, around.path[:-1])) > around.node.get("minItems", 0)
                return changed(value, around.path, MISSING) if enough else NO_VALID_FORM
        elif around.node.get("x-deserialize-default-on-error"):
            return changed(value, around.path, [] if around.required else MISSING)
    return REFUSED


schema_of = cache(Schema)
