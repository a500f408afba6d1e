"""One odd member does not fail a received message, and what we send and check stays strict."""

import json
import tomllib
from importlib import import_module

import pydantic
import pytest

import acpgen.v1.pydantic as models
from acpgen import v1
from acpgen.rpc import DecodeError, codec
from tests.codegen.samples import SCHEMAS

ENTRY = {"content": "c", "priority": "high", "status": "pending"}
OPTION = {"optionId": "o", "name": "n", "kind": "allow_once"}
CANCELLED = {"outcome": {"outcome": "cancelled"}}
SELECT = {"type": "select", "id": "i", "currentValue": "v"}


@pytest.fixture(params=["v1", "v1.pydantic", "v1_unstable"])
def package(request):
    return import_module(f"acpgen.{request.param}")


@pytest.mark.parametrize(
    ("name", "wire", "key"),
    [
        ("PromptResponse", {}, "stopReason"),
        ("PlanEntry", ENTRY, "status"),
        ("PlanEntry", ENTRY, "priority"),
        ("PermissionOption", OPTION, "kind"),
        ("StringPropertySchema", {"type": "string"}, "format"),
    ],
)
def test_an_unlisted_enum_value_is_kept_but_is_not_valid(package, name, wire, key):
    hint, odd = getattr(package, name), wire | {key: "error"}
    value = codec.decode(json.dumps(odd), hint)
    assert codec.to_wire(value) == odd
    assert type(getattr(value, key.replace("Reason", "_reason"))) is codec.Unlisted
    with pytest.raises(DecodeError, match=key):
        codec.check(codec.encode(value), hint)
    with pytest.raises(DecodeError, match=key):
        codec.decode(json.dumps(wire | {key: 5}), hint)


def test_a_listed_value_stays_a_plain_string():
    assert type(codec.from_wire({"stopReason": "refusal"}, v1.PromptResponse).stop_reason) is str


def test_a_model_takes_an_unlisted_value_only_from_a_peer():
    received = models.PromptResponse.model_validate({"stopReason": "error"})
    assert models.PromptResponse(stop_reason=received.stop_reason).model_dump() == {"stopReason": "error"}
    with pytest.raises(pydantic.ValidationError):
        models.PromptResponse(stop_reason="error")
    assert "end_turn" in json.dumps(models.PromptResponse.model_json_schema())


@pytest.mark.parametrize(
    ("name", "wire", "read"),
    [
        ("PromptResponse", {"_meta": {"a": 1}}, {"stopReason": "end_turn", "_meta": {"a": 1}}),
        ("PromptResponse", {"stopReason": None}, {"stopReason": "end_turn"}),
        ("TerminalOutputResponse", {"output": "o"}, {"output": "o", "truncated": False}),
        ("TerminalOutputResponse", {"truncated": True}, {"output": "", "truncated": True}),
        ("ListSessionsResponse", {}, {"sessions": []}),
        ("SetSessionConfigOptionResponse", {}, {"configOptions": []}),
        ("AuthStatusResponse", {}, {"state": "unknown"}),
        ("Implementation", {"name": "n"}, {"name": "n", "version": ""}),
        ("SessionMode", {"id": "plan"}, {"id": "plan", "name": "plan"}),
        (
            "SessionConfigOption",
            SELECT | {"options": [{"value": "v"}]},
            SELECT | {"name": "i", "options": [{"value": "v", "name": "v"}]},
        ),
        ("RequestPermissionResponse", {}, CANCELLED),
        ("RequestPermissionResponse", {"outcome": {"outcome": "approved", "optionId": "allow"}}, CANCELLED),
    ],
)
def test_a_member_that_we_can_do_without_gets_a_stand_in(package, name, wire, read):
    assert codec.to_wire(codec.decode(json.dumps(wire), getattr(package, name))) == read
    with pytest.raises(DecodeError):
        codec.check(json.dumps(wire).encode(), getattr(package, name))


@pytest.mark.parametrize(
    ("name", "wire"),
    [
        ("NewSessionResponse", {}),
        ("ReadTextFileResponse", {}),
        ("CreateTerminalResponse", {}),
        ("SessionMode", {"name": "n"}),
        ("PermissionOption", {"optionId": "o", "name": "n"}),
        ("RequestPermissionResponse", {"outcome": {"outcome": "selected"}}),
        ("TerminalOutputResponse", {"output": 5, "truncated": False}),
    ],
)
def test_what_we_cannot_do_without_is_still_refused(package, name, wire):
    with pytest.raises(DecodeError):
        codec.decode(json.dumps(wire), getattr(package, name))


def test_an_mcp_server_of_an_unknown_kind_is_left_out(package, caplog):
    known = {"name": "n", "command": "/c", "args": [], "env": []}
    text = json.dumps({"cwd": "/", "mcpServers": [known | {"type": "SECRET"}, known]})
    assert codec.to_wire(codec.decode(text, package.NewSessionRequest))["mcpServers"] == [known]
    assert "NewSessionRequest.mcpServers" in caplog.text
    assert "SECRET" not in caplog.text
    with pytest.raises(DecodeError):
        codec.check(text, package.NewSessionRequest)
    with pytest.raises(DecodeError, match=r"mcpServers\[1\]"):
        codec.from_wire({"cwd": "/", "mcpServers": [{"type": "new"}, {"type": "http"}]}, package.NewSessionRequest)


def test_a_stand_in_is_not_shared_between_messages():
    codec.decode(b"{}", v1.ListSessionsResponse).sessions.append("changed")
    assert codec.decode(b"{}", v1.ListSessionsResponse).sessions == []


def test_every_stand_in_names_a_required_member():
    definitions = json.loads((SCHEMAS / "v1.json").read_text())["$defs"]
    required = {wire for node in definitions.values() for wire in node.get("required", ())}
    table = tomllib.loads((SCHEMAS / "fallbacks.toml").read_text())
    for section in (table["values"], table["copies"]):
        for name, members in section.items():
            assert hasattr(v1, name)
            assert members.keys() <= required


@pytest.mark.parametrize("servers", [{}, {"mcpServers": None}])
@pytest.mark.parametrize(("name", "more"), [("NewSessionRequest", {}), ("LoadSessionRequest", {"sessionId": "s"})])
def test_a_session_opens_without_a_list_of_mcp_servers(package, name, more, servers):
    assert codec.decode(json.dumps({"cwd": "/"} | more | servers), getattr(package, name)).mcp_servers == []


def test_an_invalid_item_that_is_left_out_of_a_list_is_logged(package, caplog):
    listed = {"sessions": [{"sessionId": "SECRET"}, {"sessionId": "s", "cwd": "/"}]}
    assert [each.session_id for each in codec.decode(json.dumps(listed), package.ListSessionsResponse).sessions] == [
        "s"
    ]
    assert "left 1 invalid item(s) out of a received ListSessionsResponse.sessions" in caplog.text
    assert "SECRET" not in caplog.text
