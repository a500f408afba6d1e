"""Shows one version's message in the other version's types, and carries a hook's changes back.

The generated conversions pair most methods. The pairs here are those that they leave out or cannot do alone.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.v1_adapter.agent_options import SET_MODEL
from acpgen._shared.v1_adapter.agent_session import new_message_id
from acpgen._shared.v1_adapter.agent_tools import AgentContext
from acpgen._shared.v1_adapter.members import MAIN_PLAN, UNKNOWN_PEER, UNTITLED_CALL
from acpgen.codec.structs import GENERATED, wire_names
from acpgen.conversions import CannotExpress, methods, to_v1, to_v2
from acpgen.proxy._diffs import add_patch, as_v1_diff, paths_of, split_diffs
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError
from acpgen.rpc.method import Method, Request

Convert = Callable[[Any], Any]


class Translation(NamedTuple):
    """Between the method that a hook is written for and `method`, which stands for it in the other version."""

    method: Method[Any]
    show: Convert
    """From the params of `method` to the hook's."""
    restore: Convert
    show_result: Convert
    restore_result: Convert


class _Context(AgentContext):
    """A member that one version lacks stays in the message as it is. A variant that it lacks refuses the message."""

    def left_out(self, what: str) -> None:
        if what.startswith("an item of"):  # The hook would take the list for whole.
            raise CapabilityError(f"the other version of ACP cannot express {what}")

    def unmatched(self, value: Any) -> Any:
        if isinstance(value, v2.Diff):
            return as_v1_diff(value)
        if isinstance(value, v2.Terminal):
            return codec.decode(codec.encode(value), v1.ToolCallContent)
        if isinstance(value, v1.McpServerSse):
            return codec.decode(codec.encode(value), v2.McpServer)
        if isinstance(value, v1.CurrentModeUpdate):
            return codec.decode(codec.encode(value), v2.SessionUpdate)
        if isinstance(value, v2.OtherSessionUpdate):
            return value
        if isinstance(value, v2.OtherMcpServer):
            return codec.decode(codec.encode(value), v1.McpServer)
        try:
            converted = super().unmatched(value)
        except CannotExpress as error:
            # The conversions would skip the item at CannotExpress, and the hook would not see it.
            raise CapabilityError(str(error)) from None
        if isinstance(converted, v2.Diff):
            add_patch(converted)
        return converted


_CONTEXT = _Context()
_CHUNKS: dict[type, Any] = {
    kind: to_v2.BY_CLASS[kind] for kind in (v1.UserMessageChunk, v1.AgentMessageChunk, v1.AgentThoughtChunk)
}


def _with_context(convert: Any, **fallbacks: Any) -> Convert:
    return lambda value: convert(value, _CONTEXT, **fallbacks)


def _update_up(params: v1.SessionNotification) -> v2.UpdateSessionNotification:
    update: Any = params.update
    if (chunk := _CHUNKS.get(type(update))) is not None:
        update = chunk(update, _CONTEXT, "")
    elif isinstance(update, v1.Plan):
        update = v2.PlanUpdate(plan=to_v2.plan(update, _CONTEXT, plan_id=MAIN_PLAN))
    else:
        update = to_v2.session_update(update, _CONTEXT)
    return v2.UpdateSessionNotification(session_id=params.session_id, update=update, meta=params.meta)


def _update_down(params: v2.UpdateSessionNotification) -> v1.SessionNotification:
    update: Any = params.update
    if isinstance(update, v2.PlanUpdate) and isinstance(update.plan, v2.PlanItems) and update.plan.plan_id == MAIN_PLAN:
        update = to_v1.plan_items_as_plan(update.plan, _CONTEXT)
    else:
        update = to_v1.session_update(_split(update) if isinstance(update, v2.ToolCallUpdate) else update, _CONTEXT)
    return v1.SessionNotification(session_id=params.session_id, update=update, meta=params.meta)


def _split(call: Any) -> Any:
    return replace(call, content=split_diffs(call.content)) if call.content else call


def _permission_up(params: v1.RequestPermissionRequest) -> v2.RequestPermissionRequest:
    return to_v2.request_permission_request(params, _CONTEXT, title=params.tool_call.title or UNTITLED_CALL)


def _permission_down(params: v2.RequestPermissionRequest) -> v1.RequestPermissionRequest:
    subject = params.subject
    if isinstance(subject, v2.ToolCallPermissionSubject):
        call = to_v1.tool_call_update_fields(_split(subject.tool_call), _CONTEXT)
        # A move, or a change with no patch, has no v1 diff, but a guard must learn of its paths.
        diffs = [item for item in subject.tool_call.content or () if isinstance(item, v2.Diff)]
        named = {each.path for each in (*(call.locations or ()), *(call.content or ())) if hasattr(each, "path")}
        if missing := [path for diff in diffs for each in diff.changes for path in paths_of(each) if path not in named]:
            call.locations = [*(call.locations or ()), *(v1.ToolCallLocation(path=path) for path in missing)]
    else:
        call_id = getattr(subject, "tool_call_id", None) or new_message_id()
        call = v1.ToolCallUpdateFields(tool_call_id=call_id, raw_input=codec.to_wire(subject))
        call.kind = "execute" if isinstance(subject, v2.CommandPermissionSubject) else None
    call.title = call.title or params.title
    return to_v1.request_permission_request(replace(params, subject=None), _CONTEXT, tool_call=call)


def _load_up(params: v1.LoadSessionRequest) -> v2.ResumeSessionRequest:
    return replace(to_v2.load_session_request(params, _CONTEXT), replay_from=v2.ReplayFromStart())


def _as_option(method: Request[Any, Any], config_id: str) -> Translation:
    """v1 has a method of its own for the mode, and some agents have one for the model."""
    member = f"{config_id}Id"

    def show(params: Any) -> Any:
        wire = codec.to_wire(params)
        option = {"configId": config_id, "type": "id", "value": wire.get(member)}
        return codec.from_wire(wire | option, v2.SetSessionConfigOptionRequest)

    def restore(params: Any) -> Any:
        if params.config_id != config_id:
            raise CapabilityError(f"{method.name} cannot set another option than {config_id!r}")
        meta = {"_meta": params.meta} if params.meta else {}
        return codec.from_wire({"sessionId": params.session_id, member: params.value, **meta}, method.params)

    return Translation(
        method,
        show,
        restore,
        lambda result: v2.SetSessionConfigOptionResponse(config_options=[]),
        lambda result: codec.from_wire({"_meta": result.meta} if result.meta else {}, method.result),
    )


@cache
def _from_v2() -> dict[str, list[Translation]]:
    """By the name of a v2 method: its v1 counterpart, and then any other v1 methods that do the same."""
    table = {}
    for name, down in methods.TO_V1.items():
        up = methods.TO_V2[down.method.name]
        functions = map(_with_context, (up.params, down.params, down.result, up.result))
        table[name] = [Translation(down.method, *functions)]
    by_hand: dict[str, dict[str, Any]] = {
        "initialize": {
            "show": _with_context(to_v2.initialize_request, info=UNKNOWN_PEER),
            "show_result": _with_context(to_v2.initialize_response, info=UNKNOWN_PEER),
        },
        "session/update": {"show": _update_up, "restore": _update_down},
        "session/request_permission": {"show": _permission_up, "restore": _permission_down},
        "session/prompt": {
            "show_result": lambda result: v2.PromptResponse(message_id="", meta=result.meta),
            "restore_result": lambda result: v1.PromptResponse(stop_reason="end_turn", meta=result.meta),
        },
    }
    for name, changes in by_hand.items():
        table[name][0] = table[name][0]._replace(**changes)
    load = (
        to_v1.resume_session_request_as_load_session_request,
        to_v2.load_session_response,
        to_v1.resume_session_response_as_load_session_response,
    )
    table["session/resume"].append(Translation(v1.methods.SESSION_LOAD, _load_up, *map(_with_context, load)))
    table["session/set_config_option"] += [
        _as_option(v1.methods.SESSION_SET_MODE, "mode"),
        _as_option(SET_MODEL, "model"),
    ]
    return table


def translations(version: int, name: str) -> list[Translation]:
    """The methods of the other version that stand for one of this version."""
    if version == 2:
        return _from_v2().get(name, [])
    own = {method.name: method for method in v2.methods.BINDINGS.methods}
    return [
        Translation(own[v2_name], each.restore, each.show, each.restore_result, each.show_result)
        for v2_name, found in _from_v2().items()
        for each in found
        if each.method.name == name and (each is found[0] or each.method is v1.methods.SESSION_LOAD)
    ]


def carry(original: Any, before: Any, after: Any) -> Any:
    """`original`, with the differences between `before` and `after`.

    `before` is `original` after a trip through the other version, so it may lack what only one version has.
    """
    if before == after:
        return original
    if all(isinstance(each, list) for each in (original, before, after)) and len(original) == len(before):
        if len(before) == len(after) and not any(
            new in before for old, new in zip(before, after, strict=True) if old != new
        ):
            return [*map(carry, original, before, after)]
        originals = {codec.encode(old): item for old, item in zip(before, original, strict=True)}
        return [originals.get(codec.encode(new), new) for new in after]
    if type(before) is not type(after) or not all(_is_struct(each) for each in (original, before)):
        return after
    names = wire_names(type(original))
    changed = [name for name in wire_names(type(before)) if getattr(before, name) != getattr(after, name)]
    if not names.keys() >= set(changed):
        return after
    return replace(
        original, **{name: carry(*(getattr(x, name) for x in (original, before, after))) for name in changed}
    )


def _is_struct(value: Any) -> bool:
    return isinstance(value, msgspec.Struct) and isinstance(value, GENERATED)
