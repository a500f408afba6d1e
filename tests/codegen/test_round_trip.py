"""Values drawn from each pinned schema with a fixed seed, taken to the other version and back."""

from functools import cache

import pytest

from acpgen import v1, v2
from acpgen.conversions import CannotExpress, Context, to_v1, to_v2
from acpgen.rpc import DecodeError, codec
from tests.codegen.samples import schema_of

EACH = 10
OTHER = {"v1": "v2", "v2": "v1"}
TO = {"v1": to_v1, "v2": to_v2}
FALLBACKS = {"message_id": "m", "title": "t", "plan_id": "p"}
NEAREST = {"paused": "in_progress", "cancelled": "failed"}
# These have one name in both versions and two meanings.
UNRELATED = {"Diff", "PromptResponse", "Terminal"}


class Recorder(Context):
    def __init__(self):
        self.lost = []

    def left_out(self, what):
        self.lost.append(what)


@cache
def values(package):
    schema = schema_of(package)
    return [
        (name, codec.from_wire(wire, schema.type(name)))
        for name in schema.alone()
        for wire, _ in schema.samples(name, EACH)
    ]


def unnamed(value):
    """The members in a value that its schema does not name."""
    if isinstance(value, list):
        return [each for item in value for each in unnamed(item)]
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__dict__", {})
    return [*getattr(value, "extra", ()), *unnamed([getattr(value, name) for name in names])] if names else []


def fits_as_it_is(package, name, value):
    """Whether a version's own schema allows this JSON, and names every member and variant in it."""
    schema, wire = schema_of(package), codec.to_wire(value)
    if name not in schema.defs or name in UNRELATED or "'terminal'" in repr(wire) or not schema.valid(name, wire):
        return False
    try:
        theirs = codec.from_wire(wire, schema.type(name))
    except DecodeError:
        return False
    return codec.to_wire(theirs) == wire and sorted(unnamed(theirs)) == sorted(unnamed(value))


def signatures(module):
    """Each conversion between two classes, by their names."""
    found = {}
    for function in vars(module).values():
        hints = getattr(function, "__annotations__", {})
        found[tuple(str(hints.get(key)).partition(".")[2] for key in ("value", "return"))] = function
    return found


def convert(function, value, context):
    return function(value, context, **{key: item for key, item in FALLBACKS.items() if key in function.__annotations__})


def meaning(wire):
    """JSON without the members that say nothing, or that only clear a value."""
    if isinstance(wire, list):
        return [meaning(item) for item in wire]
    if not isinstance(wire, dict):
        return wire
    nothing = {"kind": ["other"], "status": ["pending"], "messageId": ["m"]}
    kept = {key: meaning(item) for key, item in wire.items()}
    if "toolCallId" in kept and kept.get("status") in NEAREST:
        kept["status"] = NEAREST[kept["status"]]
    # The toolkit, which knows whether a tool call is new, chooses between v1's two updates.
    kept |= {"sessionUpdate": "tool_call_update"} if kept.get("sessionUpdate") == "tool_call" else {}
    return {key: item for key, item in kept.items() if item not in (None, [], {}, *nothing.get(key, ()))}


@pytest.mark.parametrize("package", OTHER)
def test_json_that_both_schemas_allow_crosses_unchanged_and_comes_back(package):
    there, back = TO[OTHER[package]], signatures(TO[package])
    crossed = set()
    for name, value in values(package):
        wire = codec.to_wire(value)
        if type(value) in there.BY_CLASS and fits_as_it_is(OTHER[package], name, value):
            context = Recorder()
            result = there.convert(value, context)
            again = convert(back[type(result).__name__, type(value).__name__], result, context)
            assert (meaning(codec.to_wire(result)), meaning(codec.to_wire(again))) == (meaning(wire), meaning(wire))
            assert context.lost == []
            crossed.add(type(value))
    assert len(crossed) > 80


@pytest.mark.parametrize("package", OTHER)
def test_every_value_is_refused_or_becomes_valid_and_no_loss_is_silent(package):
    other, back = schema_of(OTHER[package]), signatures(TO[package])
    definitions = {python_name: name for name, python_name in other.names.items()}
    whole = set()
    for _, value in values(package):
        if (function := TO[OTHER[package]].BY_CLASS.get(type(value))) is None:
            continue
        context = Recorder()
        try:
            result = convert(function, value, context)
        except CannotExpress:
            continue
        codec.check(codec.encode(result), type(result))
        if name := definitions.get(type(result).__name__):
            assert other.valid(name, codec.to_wire(result)), result
        again = convert(back[type(result).__name__, type(value).__name__], result, context)
        if not context.lost:
            before, after = (meaning(codec.to_wire(each)) for each in (value, again))
            for supplied in {v2.RequestPermissionRequest: ["title"]}.get(type(value), ()):
                del before[supplied], after[supplied]
            assert after == before
            whole.add(type(value))
    assert len(whole) > 100


def test_every_class_that_both_versions_name_has_a_conversion():
    old, new = (
        {each.__name__ for each in vars(package).values() if hasattr(each, "acp_native")} for package in (v1, v2)
    )
    shared = old & new
    assert shared - {cls.__name__ for cls in to_v2.BY_CLASS} == UNRELATED
