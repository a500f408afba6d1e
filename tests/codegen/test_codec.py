"""The codec's promises, each on a value that shows it."""

import dataclasses
import datetime
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import acpgen.v1.pydantic
import acpgen.v2.pydantic
from acpgen import v1, v2
from acpgen.rpc import DecodeError, EncodeError, codec

both_v1 = pytest.mark.parametrize("v", [v1, acpgen.v1.pydantic], ids=["msgspec", "pydantic"])
both_v2 = pytest.mark.parametrize("v", [v2, acpgen.v2.pydantic], ids=["msgspec", "pydantic"])


def read(value, type):
    return codec.decode(json.dumps(value).encode(), type)


def refusal(data, type):
    with pytest.raises(DecodeError) as caught:
        codec.decode(data if isinstance(data, bytes) else json.dumps(data), type)
    return caught.value


@both_v2
@pytest.mark.parametrize(
    "update",
    [
        {"sessionUpdate": "weather", "sky": {"grey": None}, "_meta": 3},
        {"sessionUpdate": "state_update", "state": "_dozing", "until": 5},
        {"sessionUpdate": "state_update", "state": "idle", "stopReason": "_bored", "error": 1, "since": 2},
        {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": {"type": "_video", "frames": [1]}},
        {"sessionUpdate": "tool_call_update", "toolCallId": "t", "kind": "brew", "title": None, "rawInput": None},
        {"sessionUpdate": "tool_call_update", "toolCallId": "t", "content": [], "_meta": {"gone": None}},
    ],
)
def test_unknown_values_and_patch_nulls_survive(v, update):
    wire = {"sessionId": "s", "update": update}
    decoded = read(wire, v.UpdateSessionNotification)
    assert isinstance(decoded.update, v.SessionUpdate)
    assert codec.to_wire(decoded) == wire


def test_an_unknown_stop_reason_is_still_idle():
    update = read({"sessionUpdate": "state_update", "state": "idle", "stopReason": "_bored"}, v2.SessionUpdate)
    assert update == v2.IdleStateUpdate(stop_reason="_bored")


def test_an_invalid_patch_value_is_omitted_and_never_clears():
    update = read({"sessionUpdate": "tool_call_update", "toolCallId": "t", "title": 5, "name": None}, v2.SessionUpdate)
    assert (update.title, update.name, update.status) == (v2.UNSET, None, v2.UNSET)


def test_skipping_every_item_leaves_an_empty_list():
    diff = read({"type": "diff", "changes": [7], "patch": {"format": "git_patch", "text": "x"}}, v2.ToolCallContent)
    assert (diff.changes, diff.patch.text) == ([], "x")


@pytest.mark.parametrize(
    ("type", "value", "path"),
    [
        (v2.PromptRequest, {"sessionId": "s", "prompt": [{"type": "text", "text": ["SECRET"]}]}, "$.prompt[0].text"),
        (v1.PromptRequest, {"sessionId": "s", "prompt": [{"type": "SECRET"}]}, "$.prompt[0].type"),
        (v1.PromptResponse, {"stopReason": ["SECRET"]}, "$.stopReason"),
        (v2.ResumeSessionRequest, {"sessionId": "s", "cwd": "/", "replayFrom": {}}, "$.replayFrom.type"),
        (v1.McpServer, {"type": "SECRET", "name": "n", "command": "c", "args": [], "env": []}, "$.type"),
        (v1.AuthMethod, {"type": "terminal", "id": "i", "name": "n", "env": {"a SECRET": 1}}, "$.env.*"),
        (
            v1.SetSessionConfigOptionRequest,
            {"sessionId": "s", "configId": "c", "type": "boolean", "value": "on"},
            "$.value",
        ),
        (dict[str, Literal["a"]], {"key": "SECRET"}, "$.key"),
    ],
)
def test_an_error_names_the_path_and_no_value(type, value, path):
    error = refusal(value, type)
    assert error.json_path == path
    assert "SECRET" not in str(error)


def test_default_variants():
    stdio = {"name": "n", "command": "c", "args": [], "env": []}
    assert read(stdio, v1.McpServer) == read(stdio | {"type": "stdio"}, v1.McpServer) == v1.McpServerStdio(**stdio)
    assert read({"type": "env_var", "id": "i", "name": "n"}, v1.AuthMethod) == v1.AuthMethodAgent(id="i", name="n")


@both_v1
def test_a_default_object_is_sent_only_when_given(v):
    omitted = v.InitializeRequest(protocol_version=1)
    assert omitted.client_capabilities.fs.read_text_file is False
    for params in (
        omitted,
        read({"protocolVersion": 1, "clientCapabilities": 5}, v.InitializeRequest),
        v.offer().params,
    ):
        assert codec.to_wire(params) == {"protocolVersion": 1}
    given = v.offer(client_capabilities=v.ClientCapabilities()).params
    assert codec.to_wire(given) == {"protocolVersion": 1, "clientCapabilities": {}}
    with pytest.raises((AttributeError, pydantic.ValidationError)):
        omitted.client_capabilities.terminal = True


@both_v2
def test_a_variant_outside_its_union_sends_no_tag(v):
    subject = v.ToolCallPermissionSubject(tool_call=v.ToolCallUpdate(tool_call_id="t", title=None))
    assert codec.to_wire(subject)["toolCall"] == {"toolCallId": "t", "title": None}
    child = v.SubagentUpdate(session_id="c", state=v.IdleStateUpdate(stop_reason="end_turn"))
    assert codec.to_wire(child)["state"] == {"state": "idle", "stopReason": "end_turn"}


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"{",
        b'{"sessionId":"s","_meta":{"a":1e999}}',
        b'{"_meta":' + b"[" * 100_000,
        b'{"sessionId":' + b"9" * 9000 + b"}",
    ],
    ids=["empty", "cut", "huge float", "deep", "huge integer"],
)
def test_hostile_text_is_a_decode_error(data):
    assert len(str(refusal(data, v1.CancelNotification))) < 100


def test_bad_utf8_is_the_cause():
    assert isinstance(refusal(b'{"sessionId":"\xff"}', v1.CancelNotification).__cause__, UnicodeDecodeError)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from('\\u"d8a\ud83e\udd14🙂')))
def test_half_surrogates_become_replacement_characters(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert read({"sessionId": text}, v1.CancelNotification).session_id == whole
    other = v2.OtherContentBlock(type="_x", extra={text + "k": [text]})
    assert codec.to_wire(other) == {"type": "_x", whole + "k": [whole]}


def test_what_is_not_json_is_an_encode_error():
    class Secret:
        def __repr__(self):
            return "SECRET"

    loop = {}
    loop["self"] = loop
    for value in (Secret(), loop, {("SECRET",): 1}):
        with pytest.raises(EncodeError) as caught:
            codec.encode(v1.TextContent(text="x", meta={"key": value}))
        assert "SECRET" not in str(caught.value)


def test_a_path_is_sent_as_text():
    assert codec.to_wire(v2.NewSessionRequest(cwd=Path("project"))) == {"cwd": "project"}


def test_check_repairs_nothing():
    wire = b'{"toolCallId":"t","title":"x","sessionUpdate":"tool_call","kind":%b}'
    codec.check(wire % b'"read"', v1.SessionUpdate)
    for kind in (b'"brew"', b"null"):
        assert codec.decode(wire % kind, v1.SessionUpdate).kind is None
        with pytest.raises(DecodeError, match=r"\$\.kind"):
            codec.check(wire % kind, v1.SessionUpdate)


class Note(msgspec.Struct, rename="camel"):
    note_id: Literal["a"]
    blocks: list[v2.ContentBlock] = []


@dataclasses.dataclass
class Folder:
    notes: list[Note]
    about: dict[str, Any] = dataclasses.field(default_factory=dict)


class Count(pydantic.BaseModel):
    total: int = pydantic.Field(alias="Total")


class Plain(msgspec.Struct):
    kind: Literal["a"]
    counts: list[Count] = []


class Row(TypedDict):
    pair: tuple[int, str]
    when: NotRequired[datetime.date]


Item = TypeVar("Item")


class Page(msgspec.Struct, Generic[Item]):
    item: Item
    size: int


def test_users_types_keep_the_leniency_of_generated_parts():
    blocks = [{"type": "text", "text": "x", "annotations": 5}, {"type": "_video", "frames": 1}]
    folder = read({"notes": [{"noteId": "a", "blocks": blocks}]}, Folder)
    assert folder == Folder(
        [Note("a", [v2.TextContent(text="x"), v2.OtherContentBlock(type="_video", extra={"frames": 1})])]
    )
    assert read(codec.to_wire(folder), Folder) == folder
    assert codec.to_wire(read({"kind": "a", "counts": [{"Total": 1}]}, Plain)) == {
        "kind": "a",
        "counts": [{"Total": 1}],
    }


@pytest.mark.parametrize(
    ("type", "value", "path"),
    [
        (Folder, {"notes": [{"noteId": "SECRET"}]}, ("notes", 0, "noteId")),
        (Plain, {}, ("kind",)),
        (Plain, "SECRET", ()),
        (Row, {"when": "SECRET", "pair": [1, "a"]}, ("when",)),
        (Row, {"pair": [1, 2]}, ("pair", 1)),
        (tuple[Plain, ...], [{"kind": "a"}, {"kind": "SECRET"}], (1, "kind")),
        (Page[int], {"size": "SECRET", "item": 1}, ("size",)),
        (Count, {"Total": "SECRET"}, ("Total",)),
        (Plain, {"kind": "SECRET"}, ("kind",)),
        (Plain, {"kind": "a - at `$.SECRET`"}, ("kind",)),
        (Plain, {"kind": "a", "counts": [{"Total": "SECRET"}]}, ("counts", 0, "Total")),
    ],
)
def test_errors_in_users_types_quote_no_value(type, value, path):
    error = refusal(value, type)
    assert error.path == path
    assert "SECRET" not in str(error)


def test_valid_traffic_loads_nothing_optional():
    script = """
import sys
from acpgen import v1, v2
for v in (v1, v2):
    update = b'{"sessionUpdate":"agent_message_chunk","messageId":"m","content":{"type":"text","text":"x"}}'
    v.methods.SESSION_UPDATE.decode_params(b'{"sessionId":"s","update":%b}' % update)
    v.methods.INITIALIZE.decode_params(b'{"protocolVersion":1,"info":{"name":"n","version":"1"}}')
print([name for name in sys.modules if any(part in name for part in ("pydantic", "_unstable", "tolerant", "._rules"))])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
