"""The generated conversions between v1 and v2, case by case."""

import logging
import subprocess
import sys

import pytest
from msgspec import UNSET

from acpgen import v1, v1_unstable, v2, v2_unstable
from acpgen.conversions import CannotExpress, Context, adopt, features, methods, to_v1, to_v2
from acpgen.rpc import CapabilityError, DecodeError, codec
from acpgen.v2 import pydantic as v2_pydantic


class Recorder(Context):
    def __init__(self):
        self.lost = []

    def left_out(self, what):
        self.lost.append(what)


def converted(function, value, **fallbacks):
    context = Recorder()
    return codec.to_wire(function(value, context, **fallbacks)), context.lost


def test_large_values_are_shared_and_not_copied():
    data, raw = "x" * 100_000, {"lines": ["a"]}
    image = v2.Content(content=v2.ImageContent(data=data, mime_type="image/png"))
    call = to_v1.tool_call_update(v2.ToolCallUpdate(tool_call_id="c", content=[image], raw_input=raw))
    assert call.content[0].content.data is data
    assert call.raw_input is raw
    assert to_v1.content_block(v2_pydantic.ImageContent(data=data, mime_type="image/png")).data is data


def test_a_null_in_v1_changes_nothing_in_v2():
    update = codec.decode(b'{"sessionUpdate":"tool_call_update","toolCallId":"c","title":null}', v1.SessionUpdate)
    assert codec.to_wire(to_v2.session_update(update)) == {"sessionUpdate": "tool_call_update", "toolCallId": "c"}


def test_a_null_in_v2_clears_what_v1_can_clear_and_reports_the_rest():
    update = v2.ToolCallUpdateFields(tool_call_id="c", title=None, kind=None, status=None, content=None)
    assert converted(to_v1.tool_call_update_fields, update) == (
        {"toolCallId": "c", "kind": "other", "status": "pending", "content": []},
        ["the clearing of ToolCallUpdateFields.title"],
    )


def test_null_and_omitted_stay_apart_where_both_versions_tell_them_apart():
    for function, package in [(to_v1.session_update, v2), (to_v2.session_update, v1)]:
        result = function(package.SessionInfoUpdate(title=None))
        assert (result.title, result.updated_at) == (None, UNSET)


def test_usage_without_a_cost_in_v1_clears_the_cost():
    assert to_v2.usage_update(v1.UsageUpdate(used=1, size=2)).cost is None


@pytest.mark.parametrize(
    ("value", "wire", "lost"),
    [
        (v1.ToolCallLocation(path="/a", line=0), {"path": "/a"}, "a value of ToolCallLocation.line"),
        (v1.Annotations(priority=7.0), {}, "a value of Annotations.priority"),
        (v2.Annotations(audience=["user", "_robot"]), {"audience": ["user"]}, "an item of Annotations.audience"),
        (
            v2.ToolCallUpdateFields(tool_call_id="c", kind="_x"),
            {"toolCallId": "c"},
            "a value of ToolCallUpdateFields.kind",
        ),
        (
            v2.ResourceLink(name="a", uri="b", icons=[v2.Icon(src="c")]),
            {"type": "resource_link", "name": "a", "uri": "b"},
            "ResourceLink.icons",
        ),
    ],
)
def test_what_only_one_version_allows_is_left_out_and_reported(value, wire, lost):
    module = to_v2 if type(value) in to_v2.BY_CLASS else to_v1
    assert converted(module.convert, value) == (wire, [lost])


def test_each_loss_is_logged_once_for_a_context(caplog):
    context, link = Context(), v2.ResourceLink(name="a", uri="b", icons=[v2.Icon(src="c")])
    with caplog.at_level(logging.WARNING, "acpgen"):
        for each in (context, context, Context()):
            to_v1.content_block(link, each)
    assert ["ResourceLink.icons" in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize(
    ("function", "value", "named"),
    [
        (to_v2.prompt_request, v1.PromptRequest(session_id="s", prompt=[]), "PromptRequest.prompt with 0 items"),
        (to_v2.session_update, v1.AgentMessageChunk(content=v1.TextContent(text="a")), "without messageId"),
        (to_v2.tool_call_content, v1.Terminal(terminal_id="t"), "Terminal"),
        (to_v2.error, v1.Error(code=-32022, message="m"), "this Error"),
        (to_v1.content_block, v2.OtherContentBlock(type="_x"), "OtherContentBlock"),
        (to_v1.permission_option, v2.PermissionOption(option_id="a", name="A", kind="_x"), "PermissionOption.kind"),
        (to_v1.elicitation_accept_action, v2.ElicitationAcceptAction(content={"a": {}}), "AcceptAction.content"),
        (
            to_v2.new_session_request,
            v1.NewSessionRequest(cwd="/", mcp_servers=[v1.McpServerSse(name="a", url="b", headers=[])]),
            "McpServerSse",
        ),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(function, value, named):
    with pytest.raises(CannotExpress, match=named):
        function(value)


def test_a_fallback_is_used_only_where_the_value_has_none():
    chunks = [v1.AgentMessageChunk(content=v1.TextContent(text="a"), message_id=each) for each in ("own", None)]
    assert [to_v2.convert(chunk, message_id="given").message_id for chunk in chunks] == ["own", "given"]


def test_a_context_replaces_or_refuses_a_variant_with_no_counterpart():
    class Replacing(Context):
        def unmatched(self, value):
            return v2.Content(content=v2.TextContent(text=value.path))

    class Refusing(Context):
        def unmatched(self, value):
            raise CapabilityError("no diffs")

    call = v1.ToolCallUpdate(tool_call_id="c", content=[v1.Diff(path="/a", new_text="")])
    assert to_v2.tool_call_update(call, Replacing()).content[0].content.text == "/a"
    assert converted(to_v2.tool_call_update, call)[1] == ["an item of ToolCallUpdate.content"]
    with pytest.raises(CapabilityError, match="no diffs"):
        to_v2.tool_call_update(call, Refusing())


def test_renamed_and_moved_members():
    method = v1.AuthMethodTerminal(id="a", name="A", env={"KEY": "1"})
    wire = {"type": "terminal", "methodId": "a", "name": "A", "env": [{"name": "KEY", "value": "1"}]}
    assert converted(to_v2.auth_method, method) == (wire, [])
    assert to_v1.auth_method(to_v2.auth_method(method)) == method

    offered = v1.AgentCapabilities(prompt_capabilities=v1.PromptCapabilities(image=True))
    assert converted(to_v2.agent_capabilities, offered) == ({"session": {"prompt": {"image": {}}}}, [])
    assert to_v1.agent_capabilities(to_v2.agent_capabilities(offered)) == offered


def test_the_short_cut_for_plain_text_loses_nothing():
    text = v2.TextContent(text="a", meta={"k": 1})
    assert to_v1.session_update(v2.AgentMessageChunk(message_id="m", content=text)).content.meta == {"k": 1}


@pytest.mark.parametrize("package", [v2_unstable, v2_pydantic])
def test_values_of_another_package_are_taken_at_any_depth(package):
    text = package.TextContent(text="a", annotations=package.Annotations(priority=0.5))
    expected = v1.Content(content=v1.TextContent(text="a", annotations=v1.Annotations(priority=0.5)))
    assert to_v1.convert(package.Content(content=text)) == expected
    assert to_v1.tool_call_content(v2.Content(content=text)) == expected
    assert to_v1.content(v2.Content(content=v2.TextContent(text="a", annotations=text.annotations))) == expected


def test_members_that_the_stable_pin_lacks_are_kept_and_cross():
    content = {"type": "text", "text": "a", "language": None, "class": [1]}
    wire = {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": content, "speakerName": "Ada"}
    update = adopt(wire, v2.SessionUpdate)
    assert (isinstance(update, v2.AgentMessageChunk), update.speaker_name) == (True, "Ada")
    assert codec.to_wire(update) == codec.to_wire(to_v1.session_update(update)) == wire


def test_members_of_a_users_subclass_cross():
    class Spoken(v2.TextContent):
        language: str = "en"

    assert codec.to_wire(to_v1.content_block(Spoken(text="a", language="fr")))["language"] == "fr"


def test_variants_that_the_stable_pin_lacks_are_kept():
    wire = {"type": "acp", "name": "tools", "serverId": "1"}
    server = codec.from_wire(wire, v1_unstable.McpServer)
    request = v1_unstable.NewSessionRequest(cwd="/", mcp_servers=[])
    assert isinstance(to_v2.mcp_server(server), v2.OtherMcpServer)
    assert codec.to_wire(to_v2.mcp_server(server)) == wire
    request.mcp_servers = [server]
    assert codec.to_wire(to_v2.new_session_request(request)) == {"cwd": "/", "mcpServers": [wire]}


def test_adopt_returns_a_stable_value_itself_and_refuses_another_shape():
    text = v2.TextContent(text="a")
    assert adopt(text, v2.ContentBlock) is text
    with pytest.raises(DecodeError):
        adopt(text, v2.ToolCallLocation)


def test_methods_are_paired_both_ways():
    login = methods.TO_V1["auth/login"]
    assert login.method is v1.methods.AUTHENTICATE
    assert login.params(v2.LoginAuthRequest(method_id="a")) == v1.AuthenticateRequest(method_id="a")
    assert login.result(v1.AuthenticateResponse()) == v2.LoginAuthResponse()
    assert {each.method.name for each in methods.TO_V1.values()} == methods.TO_V2.keys()
    assert methods.TO_V2["session/prompt"].result is None
    assert "fs/read_text_file" not in methods.TO_V2


def test_features_say_what_a_pin_has_without_importing_it():
    names = ["session/load", "ToolCall", "ToolCall.title", "ContentBlock", "ContentBlock.text"]
    assert [features.has(1, name) for name in names] == [True, True, True, True, False]
    assert [features.has(2, name) for name in names] == [False, False, False, True, False]
    assert features.PINS == {1: v1.PIN, 2: v2.PIN}
    program = "import sys, acpgen.conversions.features; sys.exit(bool({'acpgen.v1', 'acpgen.v2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_what_a_flag_or_a_map_has_no_room_for_is_reported():
    offered = v2.PromptCapabilities(image=v2.PromptImageCapabilities(meta={"k": 1}))
    assert converted(to_v1.prompt_capabilities, offered) == (
        {"image": True},
        ["the members of PromptCapabilities.image"],
    )
    twice = [v2.EnvVariable(name="A", value=value) for value in "12"]
    wire, [lost] = converted(to_v1.auth_method, v2.AuthMethodTerminal(method_id="a", name="A", env=twice))
    assert (wire["env"], "AuthMethodTerminal.env" in lost) == ({"A": "2"}, True)


def test_an_unknown_variant_that_the_other_version_knows_becomes_that_one():
    update = codec.from_wire({"sessionUpdate": "tool_call", "toolCallId": "c", "title": "T"}, v2.SessionUpdate)
    assert to_v1.session_update(update) == v1.ToolCall(tool_call_id="c", title="T")


def test_a_kept_member_that_the_other_version_knows_becomes_that_one():
    link = adopt({"type": "resource_link", "name": "a", "uri": "b", "icons": [{"src": "c"}]}, v1.ContentBlock)
    assert to_v2.content_block(link) == v2.ResourceLink(name="a", uri="b", icons=[v2.Icon(src="c")])


def test_an_enum_value_that_the_stable_pin_lacks_is_kept():
    wire = {"toolCallId": "c", "kind": "test"}
    assert codec.to_wire(adopt(wire, v1.ToolCallUpdateFields)) == wire


def test_a_class_that_shares_only_its_name_is_not_taken():
    with pytest.raises(DecodeError, match="messageId"):
        to_v1.content_chunk(v1.ContentChunk(content=v1.TextContent(text="a")))


def test_an_error_whose_code_asks_nothing_of_its_data_crosses():
    assert to_v2.error(v1.Error(code=-32603, message="m", data=1)) == v2.Error(code=-32603, message="m", data=1)
