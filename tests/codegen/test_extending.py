"""A team's additions to a published schema leave what was there as it was."""

import json

import pytest

from acpgen.codegen import diff
from acpgen.codegen.model import Named
from acpgen.codegen.normalise import normalise
from tests.codegen.samples import PACKAGES, SCHEMAS
from tests.codegen.small import method, record, ref, small


@pytest.mark.parametrize("package", PACKAGES)
def test_an_extension_may_use_any_definition_as_it_is_defined(package):
    root, version = json.loads((SCHEMAS / f"{package}.json").read_text()), int(package[1])
    members = record({name: ref(name) for name in root["$defs"]})
    extended = normalise(root | {"$defs": root["$defs"] | method("_acme/all", "agent", "All", members)}, version)
    assert [change for change in diff.compare(normalise(root, version), extended) if change.verb != "added"] == []
    for name, field in extended.classes["AllNotification"].fields.items():
        node = root["$defs"][name]
        if "properties" in node and not node.keys() & {"anyOf", "oneOf", "allOf"}:
            cls = extended.only_class(field.type)
            assert {*cls.constants, *cls.fields} == node["properties"].keys(), name


def test_a_variant_that_x_methods_takes_as_params_needs_no_tag():
    api = normalise(small() | {"x-methods": {"client": {"_acme/line": {"notification": "#/$defs/Line"}}}}, 1)
    [params] = [each.params for each in api.methods if each.wire == "_acme/line"]
    assert api.classes[params].constants == {}
    assert api.classes["DrawNotification"].fields["shape"].type == Named("Shape")
    assert (api.classes["Line"].constants, api.classes["Line"].base) == ({"type": "line"}, params)
