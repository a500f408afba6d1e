"""The kinds of member that teams write in their own schemas, by hand or through zod, schemars or pydantic."""

import importlib
import json
import subprocess
import sys

import pytest

from acpgen.codegen import output, render
from acpgen.codegen.normalise import normalise
from acpgen.rpc import DecodeError, codec
from tests.codegen.small import TEXT, method, record, ref, small

WHOLE = {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
SCALARS = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
SHARED = {
    "Anything": {"type": "object"},
    "Loose": {"type": "object", "additionalProperties": {}},
    "Json": {
        "anyOf": [
            *SCALARS,
            {"type": "array", "items": ref("Json")},
            {"type": "object", "additionalProperties": ref("Json")},
        ]
    },
    "Nothing": {"type": "null"},
    "two words": TEXT,
    "Globs": TEXTS | {"default": ["*"]},
    "Options": record({"paths": TEXTS}),
}
X, XY = record({"x": WHOLE}, ["x"]), record({"x": WHOLE, "y": WHOLE}, ["x", "y"])

# A member's schema, values that it must keep exactly, and values that it must refuse.
MEMBERS = {
    "bare": (ref("Anything"), [{"k": [1]}], [5]),
    "loose": (ref("Loose"), [{"k": 1}], [5]),
    "passing": (record({"b": WHOLE}, additionalProperties={}), [{"b": 1, "c": 2}], [{"b": "x"}]),
    "keyed": ({"type": "object", "additionalProperties": TEXT, "propertyNames": TEXT}, [{"k": "v"}], [{"k": 1}]),
    "any": (ref("Json"), [[1, {"a": [None]}]], []),
    "nothing": (ref("Nothing"), [], [1]),
    "quoted": (ref("two%20words"), ["a"], [1]),
    "wider": ({"anyOf": [X, XY]}, [{"x": 1}, {"x": 1, "y": 2}], [{"y": 2}]),
    "either": ({"anyOf": [X, {"type": "object"}]}, [{"x": 1}, {"z": 2}], [5]),
    "mixed": ({"enum": [1, True, 0, False, "é🙂"]}, [1, True, 0, False, "é🙂"], [2]),
    "narrowed": (TEXT | {"anyOf": [{"const": "a"}, {"minLength": 3}]}, ["a", "abc"], ["b", 5]),
    "bounded": (WHOLE | {"minimum": 0, "exclusiveMinimum": 1, "maximum": 3, "exclusiveMaximum": 9}, [2, 3], [1, 4]),
    "some": (TEXTS | {"minItems": 1}, [["a"]], [[]]),
    "secret": ({"type": "boolean", "default": True}, [False], [1]),
    "maybe": ({"type": ["string", "null"], "default": "x"}, [None, "y"], [1]),
    "tags": (TEXTS | {"default": ["x"]}, [[], ["y"]], [[1]]),
    "globs": (ref("Globs"), [[]], [[1]]),
    "weights": ({"type": "object", "additionalProperties": WHOLE, "default": {"k": 1}}, [{}], [{"k": "x"}]),
    "five": ({"default": 5}, [None, "x"], []),
    "options": (ref("Options") | {"default": {}}, [{"paths": ["a"]}], [5]),
    "tooLow": (WHOLE | {"minimum": 1, "default": 0}, [1], [0]),
    "notOne": ({"enum": [0, 1], "default": True}, [1], [True]),
    "endless": ({"type": "number", "default": float("inf")}, [1.5], ["x"]),
}
DEFAULTS = {"secret": True, "maybe": "x", "tags": ["x"], "globs": ["*"], "weights": {"k": 1}, "five": 5}
DEFAULTS |= {"loose": {}, "keyed": {}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    params = record({name: node for name, (node, _, _) in MEMBERS.items()})
    root = small(SHARED, method("_acme/own", "agent", "Own", params))
    output.write(folder / "own_types", render.package(normalise(root, 1), {"source": "test"}))
    return folder


@pytest.fixture(params=["own_types", "own_types.pydantic"])
def params(request, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module(request.param).OwnNotification


@pytest.mark.parametrize("name", MEMBERS)
def test_valid_values_are_kept_and_others_refused(params, name):
    _, valid, invalid = MEMBERS[name]
    for value in valid:
        wire = {name: value}
        found = [codec.decode(json.dumps(wire), params), codec.from_wire(wire, params)]
        found += [params.model_validate(wire)] if hasattr(params, "model_validate") else []
        assert [json.dumps(codec.to_wire(each)[name]) for each in found] == [json.dumps(value)] * len(found)
    for value in invalid:
        with pytest.raises(DecodeError):
            codec.decode(json.dumps({name: value}), params)


def test_an_omitted_member_reads_as_a_valid_default_or_as_none(params):
    for value in (params(), codec.decode(b"{}", params), codec.decode(codec.encode(params(secret=True)), params)):
        names = getattr(params, "__struct_fields__", None) or params.model_fields
        assert {name: item for name in names if (item := getattr(value, name)) is not None} == DEFAULTS
        value.tags.append("changes this value alone")


@pytest.mark.pyright
def test_the_bindings_type_check(folder):
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    for checker in (["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]):
        done = subprocess.run([sys.executable, "-m", *checker, "own_types"], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
