"""Every definition of every pinned schema, through each decoder and past an independent validator."""

import json

import pytest
from pydantic import TypeAdapter, ValidationError

from acpgen.rpc import DecodeError, codec
from tests.codegen.samples import PACKAGES, REFUSED, schema_of


def keeps(given, sent):
    """Whether `sent` says all that `given` does, and no more than its defaults besides."""
    if isinstance(given, dict) and isinstance(sent, dict):
        kept = all(
            keeps(item, sent[key]) if key in sent else item in (None, False, [], {}) for key, item in given.items()
        )
        return kept and all(key in given or (key, item) == ("type", "object") for key, item in sent.items())
    if isinstance(given, list) and isinstance(sent, list):
        return len(given) == len(sent) and all(map(keeps, given, sent))
    return given == sent


def readings(schema, name, value):
    """What each way of decoding makes of a value, as wire JSON."""
    struct, model, text = schema.type(name), schema.type(name, ".pydantic"), json.dumps(value)
    ways = {
        "fast": lambda: codec.decode(text, struct),
        "tolerant": lambda: codec.from_wire(value, struct),
        "pydantic": lambda: codec.decode(text, model),
    }
    found = {}
    for way, read in ways.items():
        try:
            found[way] = codec.to_wire(read())
        except DecodeError:
            found[way] = REFUSED
    return found


@pytest.mark.parametrize("package", PACKAGES)
def test_valid_values_round_trip_alike(package):
    schema = schema_of(package)
    for name in schema.alone():
        for value, _ in schema.samples(name, 2):
            found = readings(schema, name, value)
            sent = found["fast"]
            assert found == dict.fromkeys(found, sent), (name, value)
            assert keeps(value, sent), (name, value, sent)
            assert schema.valid(name, sent), (name, sent)
            assert codec.decode(json.dumps(value), schema.type(name)) == codec.from_wire(sent, schema.type(name))
            codec.check(json.dumps(value), schema.type(name))
            if hasattr(model := codec.from_wire(value, schema.type(name, ".pydantic")), "to_struct"):
                assert model.to_struct() == codec.from_wire(value, schema.type(name)), (name, value)
    assert schema.drawn.union(schema.alone()) == schema.defs.keys()


@pytest.mark.parametrize("package", PACKAGES)
def test_damaged_values_are_refused_or_repaired_as_the_keywords_say(package):
    schema = schema_of(package)
    outcomes = []
    for name in schema.alone():
        for value, sites in schema.samples(name, 1):
            for case in schema.damaged(name, value, sites, 6):
                refused = case.expected is REFUSED
                expected = REFUSED if refused else codec.to_wire(codec.from_wire(case.expected, schema.type(name)))
                found = readings(schema, name, case.value)
                assert found == dict.fromkeys(found, expected), (name, case)
                with pytest.raises(DecodeError):
                    codec.check(json.dumps(case.value).encode(), schema.type(name))
                outcomes.append(refused)
    assert min(outcomes.count(True), outcomes.count(False)) > 100


@pytest.mark.parametrize("package", PACKAGES)
def test_pydantic_itself_reads_and_writes_the_same(package):
    schema = schema_of(package)
    for name in schema.alone():
        adapter = TypeAdapter(schema.type(name, ".pydantic"))
        for value, sites in schema.samples(name, 1):
            if not isinstance(value, dict):
                continue
            for each in [value, *(case.value for case in schema.damaged(name, value, sites, 2))]:
                try:
                    found = json.loads(adapter.dump_json(adapter.validate_json(json.dumps(each))))
                except ValidationError:
                    found = REFUSED
                assert found == readings(schema, name, each)["fast"], (name, each)
