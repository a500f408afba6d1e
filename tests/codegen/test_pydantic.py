"""The pydantic flavour as pydantic's and FastAPI's users meet it."""

from importlib import import_module

import pydantic
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import acpgen.v2.pydantic as models
from acpgen import v2
from acpgen.rpc import codec
from tests.codegen.samples import PACKAGES


@pytest.mark.parametrize("package", PACKAGES)
def test_both_flavours_export_the_same_names(package):
    assert import_module(f"acpgen.{package}.pydantic").__all__ == import_module(f"acpgen.{package}").__all__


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
