"""Evaluates cells of docs/migrating.md against whichever release of the official SDK is first on the path.

It reads the cells, and values for the variables in them, as JSON on standard input. It prints what each cell stands
for, or null if this release lacks it.
"""

import inspect
import json
import pkgutil
import re
import sys
import typing

import acp
from acp.agent.connection import AgentSideConnection
from acp.client.connection import ClientSideConnection

ASKED = json.load(sys.stdin)
VALUES = ASKED["values"]


def set_up(code):
    return [pkgutil.resolve_name(name) and name for name in re.findall(r"\bacp(?:\.\w+)+", code)]


def wire_method(name):
    caller = ClientSideConnection if hasattr(acp.Agent, name) else AgentSideConnection
    table, key = re.search(r'((?:AGENT|CLIENT)_METHODS)\["(\w+)"\]', inspect.getsource(getattr(caller, name))).groups()
    return getattr(acp, table)[key]


def members(name):
    """A type's members by wire name, each with its value if it is a tag."""
    model = getattr(acp.schema, name)
    if "root" in model.model_fields:
        model = model.model_fields["root"].annotation
    return {
        field.alias or attribute: tags[0]
        if typing.get_origin(field.annotation) is typing.Literal and len(tags) == 1
        else None
        for attribute, field in model.model_fields.items()
        for tags in [typing.get_args(field.annotation)]
    }


def helper_result(code):
    helpers = vars(pkgutil.resolve_name("acp.helpers"))
    values = {
        "block": acp.text_block("a"),
        "resource": acp.embedded_text_resource("u", "a"),
        "entries": [acp.plan_entry("a")],
        "commands": [acp.schema.AvailableCommand(name="n", description="d")],
        "update": acp.update_agent_message_text("a"),
    }
    return eval(code, helpers | VALUES | values).model_dump(mode="json", by_alias=True, exclude_none=True)


def error(code):
    return eval(code, {"RequestError": acp.RequestError} | VALUES).to_error_obj()


def probe(section, code):
    meaning = {"Set-up": set_up, "Methods": wire_method, "Types": members, "Helpers": helper_result, "Errors": error}
    try:
        return meaning[section](code)
    except (AttributeError, ImportError):
        return None


if __name__ == "__main__":
    helpers = getattr(acp, "helpers", None)
    public = [name for name in getattr(helpers, "__all__", ()) if inspect.isfunction(getattr(helpers, name))]
    constructors = [name for name, each in vars(acp.RequestError).items() if isinstance(each, classmethod)]
    found = [probe(section, code) for section, code in ASKED["cells"]]
    json.dump({"found": found, "all": [*public, *constructors]}, sys.stdout)
