import base64

from hypothesis import given
from hypothesis import strategies as st

from acpgen import v2
from acpgen.client import View
from acpgen.rpc import codec
from acpgen.v2.state import EFFECTS
from tests.client.wire import text

IMAGE = {"type": "image", "data": "AA==", "mimeType": "image/png"}


def view_of(*updates):
    view = View()
    for kind, members in updates:
        view.apply(codec.from_wire({"sessionUpdate": kind, **members}, v2.SessionUpdate))
    return view


def joined(blocks):
    """Neighbouring plain text as one block, and none if it is empty."""
    result = []
    for block in blocks:
        if result and block.keys() == result[-1].keys() == {"type", "text"}:
            result[-1] = text(result[-1]["text"] + block["text"])
        else:
            result.append(block)
    return result


blocks = st.sampled_from([text("a"), text("é"), IMAGE, text("m") | {"_meta": {"k": 1}}])
steps = st.tuples(
    st.sampled_from(["agent_message", "agent_thought", "user_message"]),
    st.sampled_from("xy"),
    blocks | st.lists(blocks, max_size=2) | st.none() | st.just("omitted"),
)


@given(st.lists(steps, max_size=25), st.booleans())
def test_messages_match_a_plain_model(steps, peek):
    view, model = View(), {}
    for kind, message_id, content in steps:
        known = model.setdefault((kind, message_id), [])
        wire = {"sessionUpdate": kind, "messageId": message_id}
        if isinstance(content, dict):
            known.append(content)
            wire |= {"sessionUpdate": f"{kind}_chunk", "content": content}
        elif content != "omitted":
            known[:] = content or []
            wire["content"] = content
        view.apply(codec.from_wire(wire, v2.SessionUpdate))
        if peek:
            assert all(isinstance(message.text, str) for message in view.messages)
    assert [joined(codec.to_wire(message.content)) for message in view.messages] == [*map(joined, model.values())]


def test_an_upsert_keeps_clears_and_replaces():
    first = {"toolCallId": "t", "title": "T", "kind": "edit", "status": "in_progress", "rawInput": {"a": 1}}
    item = {"type": "content", "content": text("x")}
    call = view_of(
        ("tool_call_update", first | {"content": [item], "_meta": {"keep": 1, "drop": 2, "swap": {"a": 1}}}),
        ("tool_call_content_chunk", {"toolCallId": "t", "content": item}),
        ("tool_call_update", {"toolCallId": "t", "kind": None, "status": None, "_meta": {"drop": None, "swap": {}}}),
        ("tool_call_update", {"toolCallId": "t", "_meta": {}}),
    ).tool_calls["t"]
    assert (call.title, call.kind, call.status, call.raw_input, call.text) == ("T", "other", "pending", {"a": 1}, "xx")
    assert call.meta == {"keep": 1, "swap": {}}
    usage = view_of(
        ("usage_update", {"used": 1, "size": 2, "_meta": {"a": 1}}), ("usage_update", {"used": None, "_meta": None})
    ).usage
    assert (usage.used, usage.size, usage.meta) == (None, 2, None)


def test_a_chunk_does_not_change_an_earlier_update():
    view, update = View(), v2.ToolCallUpdate(tool_call_id="t", content=[])
    view.apply(update)
    view.apply(v2.ToolCallContentChunk(tool_call_id="t", content=v2.Terminal(terminal_id="x")))
    assert (update.content, len(view.tool_calls["t"].content)) == ([], 1)


def test_terminal_chunks_are_decoded_apart_and_a_snapshot_replaces_them():
    chunks = [
        ("terminal_output_chunk", {"terminalId": "t", "data": base64.b64encode(bytes([byte])).decode()})
        for byte in "é!".encode()
    ]
    broken = ("terminal_output_chunk", {"terminalId": "t", "data": "A"})
    snapshot = ("terminal_update", {"terminalId": "t", "output": {"data": "Pg=="}, "exitStatus": {}})
    assert view_of(*chunks, broken).terminals["t"].text == "é!"
    terminal = view_of(*chunks, snapshot, *chunks).terminals["t"]
    assert (terminal.text, terminal.exit_status) == (">é!", v2.TerminalExitStatus())


def test_plans_compactions_and_the_timeline():
    def plan(plan_id, content):
        return "plan_update", {"plan": {"type": "markdown", "planId": plan_id, "content": content}}

    view = view_of(
        *[plan("a", "old"), plan("b", "gone"), plan("a", "new")],
        *[("plan_removed", {"planId": plan_id}) for plan_id in ("b", "never")],
        ("compaction_summary_chunk", {"compactionId": "c", "content": text("s")}),
        ("session_message_chunk", {"messageId": "m", "content": text("hi")}),
        ("session_message", {"messageId": "m", "senderSessionId": "p"}),
        ("notice", {"severity": "info", "title": "n"}),
        ("_custom", {}),
    )
    assert {key: each.content for key, each in view.plans.items()} == {"a": "new"}
    compaction, message = view.timeline
    assert (compaction.status, compaction.summary) == ("in_progress", [v2.TextContent(text="s")])
    assert (message.role, message.text, message.sender_session_id) == ("session", "hi", "p")


def test_the_reducer_knows_every_action_in_the_schema():
    assert {effect.action for effects in EFFECTS.values() for effect in effects} == {
        "upsert",
        "append",
        "replace",
        "remove",
    }
