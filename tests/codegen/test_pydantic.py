"""The pydantic flavour as pydantic's and FastAPI's users meet it."""

import pickle
import subprocess
import sys
from importlib import import_module
from types import MappingProxyType

import pydantic
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import acpgen.v2.pydantic as models
from acpgen import v2
from acpgen.rpc import codec
from tests.codegen.samples import PACKAGES

HELLO = {"protocolVersion": 2, "info": {"name": "n", "version": "1"}}


@pytest.mark.parametrize("package", PACKAGES)
def test_both_flavours_export_the_same_names(package):
    assert import_module(f"acpgen.{package}.pydantic").__all__ == import_module(f"acpgen.{package}").__all__


def test_importing_builds_no_validator():
    check = "import acpgen.v2.pydantic as m; assert not m.ToolCallUpdate.__pydantic_complete__"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_conversions_both_ways():
    struct = v2.ToolCallUpdate(tool_call_id="t", title=None, content=[v2.Content(content=v2.TextContent(text="x"))])
    model = models.ToolCallUpdate.from_struct(struct)
    assert isinstance(model.content[0].content, models.TextContent)
    assert ("title" in model.model_fields_set, "status" in model.model_fields_set) == (True, False)
    assert model.to_struct() == struct
    assert model == models.ToolCallUpdate(tool_call_id="t", title=None, content=model.content)
    with pytest.raises(TypeError, match="expected the msgspec TextContent"):
        models.TextContent.from_struct(struct)


@pytest.mark.parametrize("fields", [{"text": 1}, {"text": "x", "annotations": 5}, {"text": "x", "txet": "y"}])
def test_constructors_get_no_leniency(fields):
    with pytest.raises(pydantic.ValidationError):
        models.TextContent(**fields)


def test_a_dict_given_to_a_constructor_is_keywords_too():
    link = {"type": "resource_link", "name": "n", "uri": "u"}
    params = models.PromptRequest(session_id="s", prompt=[link | {"mime_type": "a/b"}])
    assert params.model_dump()["prompt"] == [link | {"mimeType": "a/b"}]
    for block in (link | {"annotations": 5}, link | {"mine_type": "a/b"}, {"type": "text"}):
        with pytest.raises(pydantic.ValidationError):
            models.PromptRequest(session_id="s", prompt=[block])


def test_a_ready_made_model_is_still_checked_against_its_field():
    text, diff = models.TextContent(text="x"), models.Diff(changes=[models.AddDiffChange(path="/a")])
    blocks = [text]
    assert models.UserMessage(message_id="m", content=blocks).content is not blocks
    for build in (
        lambda: models.UserMessage(message_id="m", content=[text, diff]),
        lambda: models.UserMessage(message_id="m", content=text),
        lambda: models.UpdateSessionNotification(session_id="s", update=text),
        lambda: models.PromptRequest(session_id="s", prompt=[]),
    ):
        with pytest.raises(pydantic.ValidationError):
            build()


def test_received_models_copy_and_pickle():
    model = codec.from_wire({"sessionUpdate": "session_info_update", "title": None}, models.SessionUpdate)
    for same in (model.model_copy(deep=True), pickle.loads(pickle.dumps(model))):
        assert same == model == models.SessionInfoUpdate(title=None)
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        models.InitializeRequest.model_validate(HELLO).capabilities.meta = {}


def test_any_mapping_is_read_as_wire_json():
    assert models.NewSessionResponse.model_validate(MappingProxyType({"sessionId": "s"})).session_id == "s"


def test_a_repaired_value_converts_though_it_is_not_valid():
    assert models.Diff.model_validate({"type": "diff", "changes": [5]}).to_struct() == v2.Diff(changes=[])


def test_later_changes_are_sent():
    params = models.NewSessionRequest(cwd="/")
    params.additional_directories.append("/other")
    assert params.model_dump() == {"cwd": "/", "additionalDirectories": ["/other"]}
    assert models.NewSessionRequest(cwd="/").additional_directories == []
    update = codec.from_wire({"sessionUpdate": "session_info_update"}, models.SessionUpdate)
    update.title = None
    assert update.model_dump_json() == '{"sessionUpdate":"session_info_update","title":null}'


def test_a_subclass_reads_as_itself_and_sends_only_the_schema_s_members():
    class Tracked(models.TextContent):
        seen: int = 0

    block = Tracked.model_validate({"type": "text", "text": "x"})
    assert (type(block), block.seen, block.model_dump()) == (Tracked, 0, {"type": "text", "text": "x"})


@pytest.mark.parametrize("by_alias", [False, True])
def test_include_and_exclude_choose_fields_at_any_depth(by_alias):
    secret = [models.EnvVariable(name="KEY", value="secret")]
    params = models.NewSessionRequest(cwd="/", mcp_servers=[models.McpServerStdio(name="n", command="/c", env=secret)])
    server = {"type": "stdio", "name": "n", "command": "/c"}
    assert params.model_dump(by_alias=by_alias, exclude={"mcp_servers"}) == {"cwd": "/"}
    assert params.model_dump(by_alias=by_alias, include={"cwd"}) == {"cwd": "/"}
    assert params.model_dump(by_alias=by_alias, exclude={"mcp_servers": {"__all__": {"env"}}}) == {
        "cwd": "/",
        "mcpServers": [server],
    }
    assert params.model_dump(by_alias=by_alias, include={"mcp_servers": {0: {"name"}}}) == {
        "mcpServers": [{"name": "n"}]
    }
    other = models.OtherContentBlock(type="_x", extra={"a": 1, "b": 2})
    assert other.model_dump(by_alias=by_alias, exclude={"extra": {"a"}}) == {"type": "_x", "b": 2}
    assert other.model_dump(by_alias=by_alias, exclude={"type"}) == {"a": 1, "b": 2}


def test_clearing_a_field_does_not_equal_omitting_it():
    assert models.ToolCallUpdate(tool_call_id="t", title=None) != models.ToolCallUpdate(tool_call_id="t")
    assert models.TextContent(text="x", meta=None) == models.TextContent(text="x")


def test_a_copy_sends_no_default_that_was_omitted():
    assert models.InitializeRequest.model_validate(HELLO).model_copy(deep=True).model_dump() == HELLO


def test_what_is_not_json_is_a_validation_error():
    with pytest.raises(pydantic.ValidationError, match="cannot be written as JSON"):
        models.TextContent.model_validate({"type": "text", "text": object()})


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_the_json_schema_requires_tags_and_numbers_no_name(mode):
    described = models.UpdateSessionNotification.model_json_schema(mode=mode)["$defs"]
    assert described["TextContent"]["required"] == ["type", "text"]
    assert described["RunningStateUpdate"]["required"] == ["sessionUpdate", "state"]
    assert [name for name in described if name[-1].isdigit()] == []


@pytest.mark.filterwarnings("error")
def test_fastapi_bodies():
    app = FastAPI()

    @app.post("/echo")
    def echo(body: models.UpdateSessionNotification) -> models.UpdateSessionNotification:
        return body

    client = TestClient(app)
    update = {
        "sessionUpdate": "tool_call_update",
        "toolCallId": "t",
        "title": None,
        "content": [{"type": "_x", "a": 1}],
    }
    answer = client.post("/echo", json={"sessionId": "s", "update": update | {"locations": 5}, "future": 1})
    assert answer.json() == {"sessionId": "s", "update": update}
    refused = client.post("/echo", json={"sessionId": "s", "update": update | {"toolCallId": 1}})
    assert refused.status_code == 422
    assert "$.update.toolCallId" in refused.json()["detail"][0]["msg"]
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    described = [schema for name, schema in schemas.items() if name.startswith("UpdateSessionNotification")]
    assert described
    assert all(schema["properties"].keys() == {"sessionId", "update", "_meta"} for schema in described)
