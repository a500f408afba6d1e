"""What a v1 agent sends, as v2 would say it (MAP-1 to MAP-11). Everything above this module knows only v2."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from msgspec.structs import asdict, replace

from acpgen import v1, v2
from acpgen._shared.v1_adapter.twins import lift_block, recast
from acpgen.rpc import codec

_TextV1, _TextV2 = v1.TextContent, v2.TextContent
_CHUNKS: dict[type, Callable[..., v2.SessionUpdate]] = {
    v1.UserMessageChunk: v2.UserMessageChunk,
    v1.AgentMessageChunk: v2.AgentMessageChunk,
    v1.AgentThoughtChunk: v2.AgentThoughtChunk,
}
_V1_DIFF = "acpgen/v1"
_numbers = count(1)


def new_message_id() -> str:
    return f"acpgen-{next(_numbers)}"


class Lifter:
    """Lifts the updates of one session."""

    def __init__(self) -> None:
        self._kind: type | None = None
        self._chunk: Callable[..., v2.SessionUpdate]
        self._message_id = ""
        self._options: Sequence[v2.SessionConfigOption] = ()
        self._modes: v1.SessionModeState | None = None
        self._tool_calls: set[str] = set()

    def end_message(self) -> None:
        self._kind = None

    def update(self, update: Any) -> v2.SessionUpdate:
        if type(update) is not self._kind:
            if type(update) not in _CHUNKS:
                return self._other(update)
            self._kind, self._chunk, self._message_id = type(update), _CHUNKS[type(update)], new_message_id()  # MAP-5
        if update.message_id is not None:
            self._message_id = update.message_id
        block = update.content
        if type(block) is _TextV1 and block.annotations is None and block.meta is None and update.meta is None:
            return self._chunk(message_id=self._message_id, content=_TextV2(text=block.text))
        return self._chunk(message_id=self._message_id, content=lift_block(block), meta=update.meta)

    def _other(self, update: v1.SessionUpdate) -> v2.SessionUpdate:
        lifted: v2.SessionUpdate
        match update:
            case v1.ToolCallUpdate():
                lifted = v2.ToolCallUpdate(**_tool_fields(update))
            case v1.ToolCall():
                # It creates, so nothing is kept of an earlier call with the same id.
                again = update.tool_call_id in self._tool_calls
                self._tool_calls.add(update.tool_call_id)
                self.end_message()
                lifted = v2.ToolCallUpdate(**_tool_fields(update, clear=again))
            case v1.Plan():  # MAP-7
                plan = {**codec.to_wire(update), "type": "items", "planId": "main"}
                lifted = v2.PlanUpdate(plan=codec.from_wire(plan, v2.PlanItems))
            case v1.AvailableCommandsUpdate():
                wire = codec.to_wire(update)
                for command in wire["availableCommands"]:  # MAP-1
                    command["type"] = "command"
                    command.get("input", {})["type"] = "text"
                lifted = codec.from_wire(wire, v2.AvailableCommandsUpdate)
            case v1.ConfigOptionUpdate():
                lifted = self.options(update.config_options)
                lifted.meta = update.meta
            case v1.CurrentModeUpdate():
                lifted = self.mode(update.current_mode_id)
            case v1.UsageUpdate():
                lifted = recast(update, v2.UsageUpdate)
                if update.cost is None:  # v1's is a snapshot.
                    lifted.cost = None
            case _:
                lifted = recast(update, v2.SessionUpdate)
        return lifted

    @property
    def has_legacy_mode(self) -> bool:
        """Whether the mode option stands for v1's `modes`, and so is set by `session/set_mode`."""
        return self._modes is not None and all(option.category != "mode" for option in self._options)

    def options(
        self, options: Sequence[v1.SessionConfigOption] | None, modes: v1.SessionModeState | None = None
    ) -> v2.ConfigOptionUpdate:
        self._options, self._modes = [_option(option) for option in options or ()], modes or self._modes
        return self._all_options()

    def mode(self, mode_id: str) -> v2.ConfigOptionUpdate:
        self._modes = self._modes and replace(self._modes, current_mode_id=mode_id)
        self._options = [
            replace(option, current_value=mode_id)
            if isinstance(option, v2.SessionConfigSelect) and option.category == "mode"
            else option
            for option in self._options
        ]
        return self._all_options()

    def _all_options(self) -> v2.ConfigOptionUpdate:
        if self._modes is None or not self.has_legacy_mode:
            return v2.ConfigOptionUpdate(config_options=self._options)
        mode = v2.SessionConfigSelect(  # MAP-11
            config_id="mode" if all(option.config_id != "mode" for option in self._options) else "_mode",
            name="Mode",
            category="mode",
            current_value=self._modes.current_mode_id,
            options=[
                v2.SessionConfigSelectOption(value=each.id, name=each.name, description=each.description)
                for each in self._modes.available_modes
            ],
        )
        return v2.ConfigOptionUpdate(config_options=[mode, *self._options])


def _tool_fields(call: v1.ToolCall | v1.ToolCallUpdateFields, *, clear: bool = False) -> dict[str, Any]:
    """In v1 a null changes nothing, where in v2 it would clear (MAP-6)."""
    fields = asdict(call)
    if not clear:
        fields = {name: value for name, value in fields.items() if value is not None}
    if call.content:
        fields["content"] = [_tool_content(item) for item in call.content]
    if call.locations:
        fields["locations"] = [
            v2.ToolCallLocation(path=each.path, line=each.line, meta=each.meta) for each in call.locations
        ]
    return fields


def _tool_content(item: v1.ToolCallContent) -> v2.ToolCallContent:
    if isinstance(item, v1.Content):
        return v2.Content(content=lift_block(item.content), meta=item.meta)
    if isinstance(item, v1.Diff):
        change = v2.AddDiffChange if item.old_text is None else v2.ModifyDiffChange
        texts = {_V1_DIFF: {"oldText": item.old_text, "newText": item.new_text}}
        return v2.Diff(changes=[change(path=item.path)], meta=item.meta | texts if item.meta else texts)
    lifted: v2.ToolCallContent = recast(item, v2.ToolCallContent)
    return lifted


def patch_text(diff: v2.Diff) -> str | None:
    """A diff as a git patch, if it has one.

    v1 sends whole texts, which stay in `diff.meta["acpgen/v1"]` as `oldText` and `newText` (MAP-8). Comparing them
    is slow, so it is done only here.
    """
    if diff.patch is not None:
        return diff.patch.text
    match (diff.meta or {}).get(_V1_DIFF), diff.changes:
        case {"oldText": str() | None as old, "newText": str(new)}, [v2.DiffPathChange(path=path)]:
            from acpgen._shared.patches import git_patch

            return git_patch(path, old, new)
    return None


def _option(option: v1.SessionConfigOption) -> v2.SessionConfigOption:
    wire = _renamed(codec.to_wire(option), "id", "configId")
    if "options" in wire:
        wire["options"] = [_renamed(each, "group", "groupId") for each in wire["options"]]
    lifted: v2.SessionConfigOption = codec.from_wire(wire, v2.SessionConfigOption)
    return lifted


def permission_request(request: v1.RequestPermissionRequest, known_title: str | None) -> v2.RequestPermissionRequest:
    """MAP-10."""
    return v2.RequestPermissionRequest(
        session_id=request.session_id,
        title=request.tool_call.title or known_title or "A tool call",
        subject=v2.ToolCallPermissionSubject(tool_call=v2.ToolCallUpdateFields(**_tool_fields(request.tool_call))),
        options=[recast(option, v2.PermissionOption) for option in request.options],
        meta=request.meta,
    )


def elicitation(request: v1.CreateElicitationRequest) -> v2.CreateElicitationRequest:
    wire = codec.to_wire(request)
    if wire["mode"] == "form":
        wire["requestedSchema"] = {"type": "object", "properties": {}} | wire["requestedSchema"]
    lifted: v2.CreateElicitationRequest = codec.from_wire(wire, v2.CreateElicitationRequest)
    return lifted


def auth_method(method: v1.AuthMethod) -> v2.AuthMethod:
    wire = {"type": "agent", **_renamed(codec.to_wire(method), "id", "methodId")}
    if "env" in wire:
        wire["env"] = [{"name": name, "value": value} for name, value in wire["env"].items()]
    lifted: v2.AuthMethod = codec.from_wire(wire, v2.AuthMethod)
    return lifted


def _renamed(wire: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: value for key, value in wire.items()}
