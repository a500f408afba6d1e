"""Every generated type and field explains itself, in our own words."""

import ast
import copy
import importlib
import json
import re
from functools import cache
from itertools import pairwise

import pytest

from acpgen.codegen import data_files, output, render
from acpgen.codegen.glossary import Glossary, gate_text
from acpgen.codegen.model import Gate, Named
from acpgen.codegen.normalise import normalise
from tests.codegen.samples import PACKAGES, SCHEMAS
from tests.codegen.small import TEXT, record, small
from tests.codegen.test_generate import PAYLOAD

ROOT = SCHEMAS.parent
GLOSSARY = data_files.table("glossary")


@cache
def pinned(package):
    return normalise(json.loads((SCHEMAS / f"{package}.json").read_text()), int(package[1]))


def docstrings(source):
    """What an editor shows for each class of a module, and for each of its annotated attributes."""
    found = {}
    for cls in (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)):
        found[cls.name] = ast.get_docstring(cls)
        for line, after in pairwise([*cls.body, None]):
            if isinstance(line, ast.AnnAssign):
                found[f"{cls.name}.{line.target.id}"] = after.value.value if isinstance(after, ast.Expr) else None
    return found


def sentences(table):
    for value in table.values():
        yield from sentences(value) if isinstance(value, dict) else [value]


@pytest.mark.parametrize("package", ["v1", "v2"])
def test_the_stable_packages_have_no_gap(package):
    assert list(Glossary(pinned(package)).missing()) == []


@pytest.mark.parametrize("module", ["v1/_structs", "v1/pydantic/_models", "v2/_structs", "v2/pydantic/_models"])
def test_every_class_and_field_has_a_docstring(module):
    found = docstrings((ROOT / "generated" / "acpgen" / f"{module}.py").read_text(encoding="utf-8"))
    assert [name for name, text in found.items() if not text] == []
    assert "absolute path" in found["NewSessionRequest.cwd"]
    assert "None clears it" in " ".join(found["SessionInfoUpdate.title"].split())


def test_every_entry_names_something():
    apis = [pinned(package) for package in PACKAGES]
    members = {
        (name, wire)
        for api in apis
        for name in [*api.classes, *api.aliases]
        for cls in api.shapes(Named(name))
        for wire in cls.fields
    }
    for part in (GLOSSARY, GLOSSARY["v1"], GLOSSARY["v2"]):
        assert part["types"].keys() <= {name for api in apis for name in [*api.classes, *api.aliases]}
        assert {(name, wire) for name, wires in part.get("members", {}).items() for wire in wires} <= members
    assert GLOSSARY["fields"].keys() <= {wire for _, wire in members}


def test_a_missing_entry_falls_back_on_facts_and_is_reported():
    api = normalise(small({"Route": record({"path": TEXT, "sessionId": TEXT}, ["path"])}), 1)
    glossary, route = Glossary(api), api.classes["Route"]
    assert glossary.of_field(route, route.fields["path"]) == "`path` on the wire. Required."
    assert glossary.of_field(route, route.fields["sessionId"]) == GLOSSARY["fields"]["sessionId"]
    assert {"Route", "Route.path"} <= set(glossary.missing())


def test_gates_are_in_english():
    assert gate_text(Gate("a/b", "prompt/type=image")) == "an image in a prompt needs a.b"
    assert gate_text(Gate("a/b", "prompt/type=video")) == "a message with prompt.type set to video needs a.b"
    for path in (ROOT / "docs/reference/v2.md", ROOT / "generated/acpgen/v2/_stubs.py"):
        text = " ".join(path.read_text(encoding="utf-8").split())
        assert "a sign-in method with this id" in text
        assert "type!=" not in text


def test_glossary_text_stays_text(tmp_path, monkeypatch):
    hostile = copy.deepcopy(GLOSSARY)
    hostile["types"] |= dict.fromkeys(["DrawNotification", "Colour"], PAYLOAD)
    hostile["fields"]["label"] = PAYLOAD
    real = data_files.table
    monkeypatch.setattr(data_files, "table", lambda name: hostile if name == "glossary" else real(name))
    files = render.package(normalise(small(), 1), {"source": "test"})
    output.write(tmp_path / "hostile_glossary", files)
    monkeypatch.syspath_prepend(tmp_path)
    for module, source in (("hostile_glossary", "_structs.py"), ("hostile_glossary.pydantic", "pydantic/_models.py")):
        assert 'raise SystemExit("ran")' in importlib.import_module(module).ClientCaller.shape_draw.__doc__
        assert 'raise SystemExit("ran")' in docstrings(files[source])["DrawNotification.label"]


def phrases(text, length):
    words = re.findall(r"[a-z0-9_/]+", text.lower())
    return {" ".join(words[start : start + length]) for start in range(len(words) - length + 1)}


@pytest.mark.interop
def test_no_phrase_is_taken_from_the_published_descriptions():
    published = []
    for file in (ROOT / "tests/interop/node_modules/@agentclientprotocol/sdk/schema").glob("v*/*.json"):
        json.loads(file.read_bytes(), object_hook=lambda node: published.append(node.get("description")) or node)
    theirs = set().union(*(phrases(text, 5) for text in published if isinstance(text, str)))
    assert len(theirs) > 10_000
    assert [text for text in sentences(GLOSSARY) if phrases(text, 5) & theirs] == []
