"""`acpgen diff`."""

import json

import pytest
from click.testing import CliRunner

from acpgen.cli.group import group
from tests.codegen.small import TEXT, method, record, ref, small, variant

LENGTH = {"length": {"type": "integer", "minimum": 1}}
RING = {
    "Shape": {
        "oneOf": [variant("type", "dot", "Dot"), variant("type", "line", "Line"), variant("type", "ring", "Ring")]
    },
    "Ring": record(),
}


def diff(folder, old, new):
    for name, schema in (("old", old), ("new", new)):
        (folder / name).write_text(json.dumps(schema))
    result = CliRunner().invoke(group, ["diff", str(folder / "old"), str(folder / "new")])
    return result.exit_code, [" ".join(line.split()) for line in result.output.splitlines()]


@pytest.mark.parametrize(
    ("change", "forward", "backward"),
    [
        (method("_acme/tick", "agent", "Tick", record()), "added acme_tick", "BREAKING removed acme_tick"),
        (RING, "added Shape: Ring", "BREAKING removed Shape: Ring"),
        (
            {"Colour": {"enum": ["red", "blue", "tan"]}},
            "added Colour: Literal['tan']",
            "BREAKING removed Colour: Literal['tan']",
        ),
        (
            {"Line": record(LENGTH | {"fromPoint": TEXT}, ["length"])},
            "added Line.from_point",
            "BREAKING removed Line.from_point",
        ),
        (
            {"Line": record(LENGTH | {"from": TEXT}, ["length", "from"])},
            "BREAKING added Line.from_ (required)",
            "BREAKING removed Line.from_",
        ),
        (
            {"Line": record({"length": {"type": "integer"}}, ["length"])},
            "changed Line.length: Annotated[int, Meta(ge=1)] -> int",
            "BREAKING changed Line.length: int -> Annotated[int, Meta(ge=1)]",
        ),
        (
            {"Dot": record({"colour": ref("Colour")}, ["colour"])},
            "BREAKING changed Dot.colour: Colour | None = None -> Colour",
            "BREAKING changed Dot.colour: Colour -> Colour | None = None",
        ),
    ],
)
def test_each_kind_of_change_both_ways(tmp_path, change, forward, backward):
    for old, new, line in ((small(), small(change), forward), (small(change), small(), backward)):
        code, lines = diff(tmp_path, old, new)
        assert line in lines
        assert code == line.startswith("BREAKING")


COLOURS = {"enum": ["red", "blue"]}
DRAW = record({"shape": ref("Shape"), "label": TEXT}, ["shape"])


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (
            {"Dot": record({"colour": COLOURS})},
            {},
            "changed Dot.colour: Literal['red', 'blue'] | None = None -> Colour | None = None",
        ),
        ({}, {"Colour": TEXT}, "removed Colour: Literal['red']"),
        ({}, method("shape/draw", "both", "Draw", DRAW), "changed shape_draw: side 'client' -> 'both'"),
        (
            {},
            method("shape/draw", "client", "Draw", DRAW | {"additionalProperties": True}),
            "BREAKING changed shape_draw: a call now takes the params object, not keywords",
        ),
        (
            {"Pen": record({"ink": TEXT})},
            {"Pen": record({"ink": TEXT}), "Case": record({"pen": ref("Pen") | {"default": {}}})},
            "BREAKING changed Pen: now frozen",
        ),
        ({"Id": TEXT}, {"Id": {"type": ["string", "null"]}}, "BREAKING added Id: None"),
        ({"Id": TEXT}, {"Id": {"type": ["string", "integer"]}}, "BREAKING added Id: int"),
        (
            {"Id": record()},
            {"Id": record(propertyNames={"not": {"const": "a"}})},
            "BREAKING changed Id: now refuses the member 'a'",
        ),
    ],
)
def test_what_breaks_is_judged_by_the_values_and_not_their_spelling(tmp_path, old, new, line):
    code, lines = diff(tmp_path, small(old), small(new))
    assert line in lines
    assert code == line.startswith("BREAKING")


def test_the_version_is_told_from_the_methods(tmp_path):
    login = method("auth/login", "agent", "Login", record(), record())
    _, lines = diff(tmp_path, *(small(login, {"ToolCallUpdate": record({"title": kind})}) for kind in (TEXT, COLOURS)))
    assert "str | UnsetType = UNSET ->" in lines[1]  # A patch in v2 alone.


def test_prose_and_order_are_no_change(tmp_path):
    described = {name: node | {"description": "New words."} for name, node in reversed(small()["$defs"].items())}
    assert diff(tmp_path, small(), {"$defs": described}) == (0, ["No changes"])


def test_a_bad_file_is_not_a_breaking_change(tmp_path):
    code, lines = diff(tmp_path, small(), [])
    assert (code, "is not an ACP schema" in lines[-1]) == (2, True)
