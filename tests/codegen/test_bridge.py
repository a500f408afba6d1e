"""The generator of conversions, on small schemas that differ in ways that the pinned ones do not."""

import subprocess
import sys

import pytest

from acpgen.codegen import output, render
from acpgen.codegen.conversions.package import Bridge
from acpgen.codegen.normalise import normalise
from tests.codegen.small import TEXT, method, record, ref, small, variant

PAYLOAD = 'x"""\nraise SystemExit("ran")\n\\ \'\'\' {{ 7 * 7 }}'
# Each is a name that a generated function also uses.
AWKWARD = ["value", "context", "source", "type", "support", "v1", "len", "dot", "from"]


def array(items, **limits):
    return {"type": "array", "items": items, **limits}


def version(number):
    old = number == 1
    members = {
        "nested": array(array(ref("Dot"))),
        "mixed": {"anyOf": [TEXT, ref("Dot"), array(ref("Dot")), {"type": "null"}]},
        "clash": TEXT if old else {"type": "integer"},
        "loose": {} if old else array(ref("Dot")),
        "code": TEXT if old else TEXT | {"pattern": "^x'", "maxLength": 3},
        "few": array(TEXT) if old else array(TEXT, maxItems=1),
        "mode": {"enum": ["a", PAYLOAD if old else "b"]},
        "before" if old else "after": TEXT,
    }
    awkward = dict.fromkeys(AWKWARD, TEXT) | {"dot": ref("Dot")}
    shapes = [variant("type", "dot", "Dot"), variant("type", PAYLOAD if old else "ring", "Odd" if old else "Ring")]
    return small(
        method("odd/members", "agent", "Members", record(members), record(awkward, () if old else AWKWARD)),
        {"Shape": {"oneOf": shapes}, "Odd" if old else "Ring": record()},
    )


PROGRAM = """
import pytest
from acpgen import v1, v2
from acpgen.conversions import CannotExpress, Context, to_v1, to_v2
from acpgen.rpc import codec

def trip(wire):
    lost, context = [], Context()
    context.left_out = lost.append
    result = to_v2.convert(codec.from_wire(wire, v1.MembersRequest), context)
    codec.check(codec.encode(result), v2.MembersRequest)
    return codec.to_wire(result), lost

dot = {"colour": "red"}
for wire in [{"nested": [[dot]]}, {"mixed": "a"}, {"mixed": dot}, {"mixed": [dot]}, {"loose": [dot]}, {"code": "x'"}]:
    assert trip(wire) == (wire, []), wire
assert trip({"before": "a"}) == ({"after": "a"}, [])
for wire in [{"clash": "a"}, {"loose": 1}, {"code": "y"}, {"code": "x'xx"}, {"few": ["a", "b"]}, {"mode": PAYLOAD}]:
    result, [lost] = trip(wire)
    assert (result, lost.rpartition(".")[2]) == ({}, *wire), wire

whole = dict.fromkeys(AWKWARD, "a") | {"dot": dot}
assert codec.to_wire(to_v2.convert(codec.from_wire(whole, v1.MembersResponse))) == whole
with pytest.raises(CannotExpress, match="Odd"):
    to_v2.shape(v1.Odd())
"""


@pytest.fixture(scope="module")
def bridge():
    facts = {"members": {"MembersRequest.before": "after"}}
    return Bridge(normalise(version(1), 1), normalise(version(2), 2), facts)


def test_members_of_every_shape_are_carried_or_left_out(bridge, tmp_path):
    for way in bridge.directions:
        output.write(tmp_path / "acpgen" / f"v{way.source.version}", render.package(way.source, {}))
    output.write(tmp_path / "acpgen" / "conversions", bridge.files({1: {}, 2: {}}))
    program = f"PAYLOAD, AWKWARD = {PAYLOAD!r}, {AWKWARD!r}\n{PROGRAM}"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_what_only_one_version_has_is_listed(bridge):
    assert bridge.unshared() == [
        "only v1: variant Odd",
        "only v1: member MembersRequest.clash",
        "only v2: variant Ring",
        "only v2: member MembersRequest.clash",
    ]
