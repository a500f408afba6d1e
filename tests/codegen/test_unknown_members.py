"""Members that the schema lacks can be read, and survive an edit of the typed message."""

import json
import random
from importlib import import_module

import pytest

from acpgen import v1, v2
from acpgen.rpc import DecodeError, codec
from tests.codegen.samples import schema_of


def test_extras_are_the_members_that_the_type_does_not_name():
    usage = {"usage": {"totalTokens": 150}}
    assert codec.extras(json.dumps({"stopReason": "end_turn", "_meta": {}} | usage), v1.PromptResponse) == usage
    assert codec.extras(b'{"type":"text","text":"x","a":1}', v2.ContentBlock) == {"a": 1}
    assert codec.extras(b'{"sessionId":"s","a":1}', import_module("acpgen.v1.pydantic").NewSessionResponse) == {"a": 1}
    assert codec.extras(b"null", v1.LoadSessionResponse) == {}
    assert codec.extras(rb'{"a":"\ud83d"}', v1.PromptResponse) == {"a": "\ufffd"}
    for text in (b"[]", b"{", b'{"\xff":1}'):
        with pytest.raises(DecodeError):
            codec.extras(text, v1.PromptResponse)


@pytest.fixture(params=["v1", "v1.pydantic"])
def types(request):
    return import_module(f"acpgen.{request.param}")


def edited(wire, hint, edit):
    text = json.dumps(wire)
    value = codec.decode(text, hint)
    edit(value)
    return json.loads(codec.rewrite(text, value, hint))


def text(words, **more):
    return {"type": "text", "text": words, **more}


def test_an_edit_keeps_unknown_members_at_every_depth(types):
    def wire(words):
        block = text(words, a=1, annotations={"priority": 1.5, "b": 2, "audience": ["user", "robot"]})
        update = {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "T", "kind": "brew", "locations": []}
        return {
            "sessionId": "s",
            "c": 3,
            "update": update | {"content": [{"type": "content", "content": block, "d": 4}]},
        }

    def edit(params):
        params.update.content[0].content.text = "new"

    assert edited(wire("old"), types.SessionNotification, edit) == wire("new")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda t, a, b, c: [a, t.TextContent(text="x")], [text("a", n=1), text("x")]),
        (lambda t, a, b, c: [c, a], [text("c", n=3), text("a", n=1)]),
        (lambda t, a, b, c: [t.TextContent(text="x"), a, b], [text("x"), text("a", n=1), text("b", n=2)]),
        (lambda t, a, b, c: [a, t.TextContent(text="x"), c], [text("a", n=1), text("x", n=2), text("c", n=3)]),
        (lambda t, a, b, c: [a, b, c, t.TextContent(text="x")][2:], [text("c", n=3), text("x")]),
        (
            lambda t, a, b, c: [a, b, t.ResourceLink(name="n", uri="u")],
            [text("a", n=1), text("b", n=2), {"type": "resource_link", "name": "n", "uri": "u"}],
        ),
    ],
)
def test_unknown_members_follow_their_list_item(types, change, expected):
    def edit(params):
        params.prompt = change(types, *params.prompt)

    wire = {"sessionId": "s", "prompt": [text("a", n=1), text("b", n=2), text("c", n=3)]}
    assert edited(wire, types.PromptRequest, edit)["prompt"] == expected


def test_an_edited_item_is_recognised_by_its_id_and_skipped_items_stay(types):
    def edit(result):
        result.sessions.reverse()
        for session in result.sessions:
            session.cwd = "/new"

    def info(name, cwd):
        return {"sessionId": name, "cwd": cwd, "own": name}

    wire = {"sessions": [5, info("a", "/"), {"odd": 1}, info("b", "/")]}
    expected = [5, info("b", "/new"), info("a", "/new"), {"odd": 1}]
    assert edited(wire, types.ListSessionsResponse, edit) == {"sessions": expected}


def test_a_member_that_several_items_share_does_not_pair_them(types):
    def edit(params):
        params.prompt = [types.ResourceLink(name="same", uri=uri, title="new") for uri in "ba"]

    links = [{"type": "resource_link", "name": "same", "uri": uri, "own": uri} for uri in "ab"]
    expected = [link | {"title": "new"} for link in reversed(links)]
    assert edited({"sessionId": "s", "prompt": links}, types.PromptRequest, edit)["prompt"] == expected


def test_a_removed_member_is_gone(types):
    def edit(block):
        block.annotations = None
        del block.meta["secret"]

    wire = text("x", annotations={"a": 1}, _meta={"secret": 1, "kept": 2}, b=3)
    assert edited(wire, types.ContentBlock, edit) == text("x", _meta={"kept": 2}, b=3)


def test_a_member_reset_to_its_default_is_not_sent_with_the_old_value():
    wire = json.dumps({"readTextFile": True, "a": 1})
    assert json.loads(codec.rewrite(wire, v1.FileSystemCapabilities(), v1.FileSystemCapabilities)) == {"a": 1}


@pytest.mark.parametrize("package", ["v1", "v2"])
def test_a_rewritten_message_always_reads_as_the_changed_value(package):
    schema, rng = schema_of(package), random.Random(1)
    for name in ("SessionUpdate", "PromptRequest", "InitializeResponse", "NewSessionResponse"):
        hint, samples = schema.type(name), [value for value, _ in schema.samples(name, 6)]
        for index, old in enumerate(samples):
            for new in (samples[index - 1], rng.choice(samples)):
                changed = codec.from_wire(new, hint)
                assert codec.decode(codec.rewrite(json.dumps(old), changed, hint), hint) == changed, (old, new)
