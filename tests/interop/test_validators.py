"""Accept, refuse and repair, beside the TypeScript SDK's validators on the same values."""

import json
import subprocess
from pathlib import Path

import pytest

from acpgen.rpc import DecodeError, codec
from tests.codegen.samples import MISSING, PACKAGES, at, beyond_the_keywords, mutations, schema_of

pytestmark = pytest.mark.interop


def essence(value):
    """A value without the nulls, falses and empties that one SDK writes out and the other leaves implied."""
    if isinstance(value, dict):
        members = {key: essence(item) for key, item in value.items()}
        return {key: item for key, item in members.items() if item or type(item) in (int, float, str)}
    return [essence(item) for item in value] if isinstance(value, list) else value


def known_difference(schema, value, site, harm):
    """Why we differ on purpose at this site, if we do. docs/versions.md lists the same."""
    if beyond_the_keywords(site, harm):
        return "we read past an unlisted enum value, or a missing member that we can do without"
    node = json.dumps(site.node)
    if isinstance(harm, str) and any(f'"format": "{name}"' in node for name in ("uri", "date-time")):
        return "formats are annotations in JSON Schema, and we keep the text"
    if harm in ([], MISSING) and site.node.get("minItems") and site.node.get("x-deserialize-skip-invalid-items"):
        return "TypeScript drops minItems from a list that skips items"
    if isinstance(harm, dict) and any(f'/{name}"' in node for name in memberless(schema)):
        return "TypeScript keeps unnamed members of an object that names none"
    holders = [at(value, site.path[:length]) for length in range(len(site.path))]
    if schema.package.startswith("v1") and any(
        isinstance(holder, dict) and holder.get("type") == "terminal" and "id" in holder for holder in holders
    ):
        return "TypeScript reads a broken terminal auth method as an agent one"
    return None


def memberless(schema):
    return [name for name, node in schema.defs.items() if node == {"type": "object"}]


@pytest.mark.parametrize("package", PACKAGES)
def test_same_verdicts_as_typescript(package):
    schema = schema_of(package)
    cases = []
    for name in schema.alone():
        # The envelopes' params are a union of every method's. Both SDKs choose by the method's name instead.
        if "x-method" in schema.defs[name] or not schema.defs[name].get("x-docs-ignore"):
            for value, sites in schema.samples(name, 5):
                cases.append((name, value, None))
                for site, harm, bad in mutations(value, sites, 10):
                    cases.append((name, bad, known_difference(schema, value, site, harm)))
    node = subprocess.run(
        ["node", Path(__file__).with_suffix(".mjs"), package],
        input=json.dumps([case[:2] for case in cases]),
        capture_output=True,
        check=True,
        text=True,
    )
    unexplained = []
    for (name, value, excuse), theirs in zip(cases, json.loads(node.stdout), strict=True):
        try:
            ours = {"read": codec.to_wire(codec.from_wire(value, schema.type(name)))}
        except DecodeError:
            ours = {}
        if (bool(ours), essence(ours)) != (bool(theirs), essence(theirs)) and not excuse:
            unexplained.append((name, value, ours, theirs))
    assert unexplained == []
    assert sum(excuse is None for _, _, excuse in cases) > 0.95 * len(cases) > 3000
