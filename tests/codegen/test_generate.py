"""`acpgen generate` on schemas of users' own."""

import importlib
import json
import subprocess
import sys

import anyio
import pytest
from click.testing import CliRunner

from acpgen.cli.group import group
from acpgen.codegen import output, overlay, schema
from acpgen.rpc import DecodeError, codec, serve
from acpgen.transports import memory_pair
from tests.codegen.samples import SCHEMAS
from tests.codegen.small import TEXT, method, record, ref, small, variant

# Each would run as code, or break the module, if it were pasted in as it is.
PAYLOAD = 'x"""\nraise SystemExit("ran")\n"""\\ \'\'\' {{ 7 * 7 }} \x00\r\u2028\u202e \\N{ \\'
MEMBERS = ["from", "self", "3d-mode", "fooBar", "foo_bar", "foo-bar", "list", "str", "json", "model_config", "extra"]
MEMBERS += ["_meta", "meta", "méthode", "", "__class__", "methods", "field", "a: int = exit()", "type", "None", "cast"]
MEMBERS += ["register", "mro"]
AWKWARD = small(
    method(
        "_acme/3d.import",
        "agent",
        "Awkward",
        record(
            {name: TEXT | {"description": PAYLOAD} for name in MEMBERS} | {"tags": {"type": "array", "items": TEXT}}
        ),
        record({"mode": {"enum": [PAYLOAD, "b"], "default": PAYLOAD}, "tree": ref("tree-node")}, description=PAYLOAD),
    ),
    method("call", "both", "Call", record(description=PAYLOAD)),
    method("_call", "client", "OtherCall", record()),
    method("Initialize", "agent", "Rival", record(), record()),
    method(PAYLOAD, "client", "Odd", record()),
    {
        "Shape": {
            "description": PAYLOAD,
            "oneOf": [
                variant("type", "dot", "Dot"),
                variant("type", "line", "Line"),
                variant("type", PAYLOAD, "Agent"),
            ],
        },
        "Agent": record(),
        "None": record(),
        "TypeAliasType": record({"list": {"type": "array", "items": TEXT}}, ["list"]),
        "3d; exit()": record(),
        "Warning": record(),
        "TreeNode": record({"any": ref("None"), "warning": ref("Warning")}),
        "tree-node": record(
            {
                "children": {"type": "array", "items": ref("tree-node")},
                "place": record({"x": {"type": "number", "exclusiveMinimum": 0}}, ["x"]),
                "size": {"anyOf": [{"type": "integer"}, record({"unit": TEXT | {"pattern": "^[a-z]+$"}}, ["unit"])]},
            }
        ),
    },
)


def generate(folder, schema, out="bindings"):
    file = folder / "schema.json"
    file.write_bytes(schema if isinstance(schema, bytes) else json.dumps(schema).encode())
    return CliRunner().invoke(group, ["generate", "--schema", str(file), "--out", str(folder / out)])


def snapshot(folder):
    return {name: (folder / name).read_bytes() for name in output.contents(folder)}


@pytest.fixture(scope="module")
def awkward_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    result = generate(folder, AWKWARD, "awkward")
    assert result.exit_code == 0, result.output
    return folder


@pytest.fixture(params=["awkward", "awkward.pydantic"])
def awkward(request, awkward_folder, monkeypatch):
    monkeypatch.syspath_prepend(awkward_folder)
    return importlib.import_module(request.param)


def test_awkward_members_keep_their_wire_names(awkward):
    wire = {name: name for name in MEMBERS}
    params = codec.decode(json.dumps(wire), awkward.AwkwardRequest)
    assert (params.from_, params.self_, params.x_3d_mode, params.list) == ("from", "self", "3d-mode", "list")
    assert (params.foo_bar, params.meta, params.meta_) == ("fooBar", "_meta", "meta")
    assert codec.to_wire(params) == wire


def test_schema_text_stays_text(awkward):
    assert awkward.AwkwardResponse().mode == PAYLOAD
    assert isinstance(codec.from_wire({"type": PAYLOAD}, awkward.Shape), awkward.Agent_)
    assert 'raise SystemExit("ran")' in awkward.AwkwardResponse.__doc__
    assert PAYLOAD in [each.name for each in awkward.BINDINGS.methods]


def test_an_extension_takes_no_name_from_the_protocol(awkward):
    assert (awkward.methods.INITIALIZE.name, awkward.methods.INITIALIZE_.name) == ("initialize", "Initialize")


def test_a_type_hides_no_builtin(awkward):
    assert isinstance(codec.decode(b'{"warning":{}}', awkward.TreeNode).warning, awkward.Warning_)


def test_recursive_and_inline_types(awkward):
    tree = {"children": [{"place": {"x": 1.5}, "size": {"unit": "mm"}}, {"size": 3}]}
    assert codec.to_wire(codec.decode(json.dumps({"tree": tree}), awkward.AwkwardResponse).tree) == tree
    for bad in ({"place": {"x": 0}}, {"size": {"unit": "MM"}}):
        with pytest.raises(DecodeError, match=r"\$\.tree\.children\[0\]"):
            codec.decode(json.dumps({"tree": {"children": [bad]}}), awkward.AwkwardResponse)


@pytest.mark.anyio
async def test_new_methods_work_with_no_overlay_entry(awkward):
    drawn = []

    class Agent(awkward.Agent):
        async def initialize(self, params):
            return awkward.InitializeResponse(protocol_version=1)

        async def acme_3d_import(self, params):
            await self.client.shape_draw(shape=awkward.Line(length=2), label=params.from_ + params.self_)

    class Client(awkward.Client):
        async def shape_draw(self, params):
            drawn.append(params)

    near, far = memory_pair()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve, far, Agent)
        async with awkward.connect(near, Client()) as agent:
            await agent.initialize(protocol_version=1)
            await agent.acme_3d_import(from_="a", self_="b")
    assert drawn == [awkward.DrawNotification(shape=awkward.Line(length=2), label="ab")]


@pytest.mark.pyright
def test_awkward_bindings_type_check(awkward_folder):
    command = [sys.executable, "-m", "mypy", "--strict", "awkward"]
    done = subprocess.run(command, cwd=awkward_folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (record(patternProperties={}), "patternProperties"),
        (record({"a": TEXT | {"x-deserialize-shout": True}}), "x-deserialize-shout"),
        (record({"a": ref("Nowhere")}), "Nowhere"),
        (record({"a": {"$ref": "https://example.com/other.json"}}), "other.json"),
        (record({"a": {"type": "array", "minItems": "exit()"}}), "minItems"),
        (record({'a"b': TEXT}), "member named"),
        (record(**{"not": {"required": ["a"]}}), "'not'"),
        (record(**{"x-state": {"session": 5}}), "x-state"),
        (record(**{"x-scope": {"session": 5}}), "x-scope"),
        (ref("Strange"), "itself"),
        ({"type": "array", "items": ref("Strange")}, "itself"),
        (record(**{"x-method": "a", "x-side": "agent"}), "Request, Response and Notification"),
        (record({"a": record({"b": {"enum": [0.5]}})}), "constants"),
        (record({"a": {"enum": [2**70]}}), "constant"),
        (record({"a": {"const": "\ud800"}}), "constant"),
        (record({"a": TEXT | {"minLength": -1}}), "negative"),
        ({"type": "array", "items": False}, "nothing can match"),
        (record(unevaluatedProperties=TEXT), "unevaluatedProperties"),
        (record({"a": {"type": "object", "required": ["b"]}}), "'required'"),
        (record({"a": {"minimum": 3}}), "'minimum' is not supported without a type"),
        ({"anyOf": [TEXT, {"type": "null"}], "maxLength": 3}, "'maxLength' is not supported beside a union"),
        ({"anyOf": [TEXT, {"type": "null"}], "enum": ["a"]}, "'enum'"),
        ({"type": "array", "x-deserialize-skip-invalid-items": True}, "except on a property"),
        (record({"a": {"anyOf": [TEXT | {"x-deserialize-default-on-error": True}]}}), "except on a property"),
        ({"allOf": [record({"a": {"const": tag}}, ["a"]) for tag in "xy"]}, "different values"),
        (record({"a": TEXT}, **{"if": record({"a": TEXT}), "then": {"required": ["b"]}}), "'if' must require 'a'"),
        (5, "not a schema"),
    ],
)
def test_an_unknown_construct_names_its_definition_and_changes_nothing(awkward_folder, node, cause):
    before = snapshot(awkward_folder / "awkward")
    result = generate(awkward_folder, small({"Strange": node}), "awkward")
    assert result.exit_code == 1
    assert "'Strange'" in result.output
    assert cause in result.output
    assert snapshot(awkward_folder / "awkward") == before


@pytest.mark.parametrize(("data", "cause"), [(b"", "not JSON"), (b"[]", "no $defs"), (b'{"$defs":{}}', "initialize")])
def test_a_file_that_is_no_acp_schema(tmp_path, data, cause):
    result = generate(tmp_path, data)
    assert (result.exit_code, cause in result.output, (tmp_path / "bindings").exists()) == (1, True, False)


def test_only_its_own_folder_is_replaced(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "__init__.py").write_text("mine")
    assert "did not write" in generate(tmp_path, small(), "theirs").output
    assert snapshot(tmp_path / "theirs") == {"__init__.py": b"mine"}

    first = generate(tmp_path, small())
    assert (first.exit_code, "Left out" in first.stderr, "Warning" in first.stderr) == (0, True, False)
    before = snapshot(tmp_path / "bindings")
    (tmp_path / "bindings" / "_structs.py").write_text("edited")
    assert generate(tmp_path, small()).exit_code == 0
    assert snapshot(tmp_path / "bindings") == before

    (tmp_path / "bindings" / "notes.txt").write_text("mine")
    assert "notes.txt" in generate(tmp_path, small()).output
    assert snapshot(tmp_path / "bindings") == before | {"notes.txt": b"mine"}


def test_a_foreign_folder_is_kept_even_if_it_holds_no_file(tmp_path):
    (tmp_path / "bindings" / "plans").mkdir(parents=True)
    assert "'plans', which acpgen did not write" in generate(tmp_path, small()).output
    assert (tmp_path / "bindings" / "plans").is_dir()


def test_a_fault_in_an_included_definition_is_named_there(tmp_path):
    result = generate(tmp_path, small({"Child": record(allOf=[ref("Parent")]), "Parent": record({"a": ref("Gone")})}))
    assert result.output == "Error: in the definition 'Parent': it refers to 'Gone', which is not defined\n"


def test_warnings_for_a_likely_slip(tmp_path):
    result = generate(tmp_path, small(), "my-acp")
    assert result.exit_code == 0
    assert "cannot name 'my-acp'" in result.stderr


def test_the_version_is_told_from_the_methods(tmp_path):
    result = generate(tmp_path, small(method("auth/login", "agent", "Login", record(), record())))
    assert "ACP v2" in result.output
    assert "version=2" in (tmp_path / "bindings" / "methods.py").read_text()


@pytest.mark.parametrize(("package", "given"), [("v1", 2), ("v2", 1), ("v2_unstable", 1), ("v2", 3)])
def test_a_protocol_that_contradicts_the_methods_is_refused(tmp_path, package, given):
    arguments = [
        "generate",
        "--schema",
        SCHEMAS / f"{package}.json",
        "--out",
        tmp_path / "bindings",
        "--protocol",
        given,
    ]
    result = CliRunner().invoke(group, list(map(str, arguments)))
    assert result.exit_code == 1
    assert f"--protocol {given} contradicts the schema, which has ACP v{package[1]}'s" in result.output
    assert not (tmp_path / "bindings").exists()


def test_borrowed_methods_do_not_change_a_schemas_version():
    old, new = (schema.load(SCHEMAS / f"v{version}.json") for version in (1, 2))
    new["$defs"] |= {k: v for k, v in old["$defs"].items() if v.get("x-method", "").startswith(("fs/", "terminal/"))}
    assert (overlay.version_of(new), overlay.version_of(new, 2)) == (2, 2)


def test_byte_order_mark_line_ends_and_order_change_nothing(tmp_path):
    reordered = {"$defs": dict(reversed(small()["$defs"].items()))}
    generate(tmp_path, small(), "plain")
    generate(tmp_path, json.dumps(reordered, indent=1).replace("\n", "\r\n").encode("utf-8-sig"), "saved")
    plain, saved = snapshot(tmp_path / "plain"), snapshot(tmp_path / "saved")
    assert {name for name in plain if plain[name] != saved[name]} == {"__init__.py", "pydantic/__init__.py"}  # The pin.
