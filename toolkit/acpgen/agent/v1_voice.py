"""Says v2's updates in v1, and uses what only v1 clients offer (MAP-3 to MAP-13).

What v1 cannot express raises CapabilityError. The little that is withheld or loosened instead is logged.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import anyio
import msgspec
from msgspec import UNSET

from acpgen import v1, v2
from acpgen._shared.content import FINAL
from acpgen._shared.v1_adapter.twins import cannot_express, lower_block, lowered
from acpgen.agent.declared import MODE
from acpgen.agent.entries import Edit, Update
from acpgen.agent.store import Entry
from acpgen.agent.tool import CommandResult
from acpgen.agent.v1_terminal import run_in_terminal
from acpgen.agent.voice import Messages, Voice, commands
from acpgen.rpc import codec
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

if TYPE_CHECKING:
    from acpgen.agent.live import Live

_CHUNKS: dict[type, Any] = {
    **dict.fromkeys([v2.UserMessage, v2.UserMessageChunk], v1.UserMessageChunk),
    **dict.fromkeys([v2.AgentMessage, v2.AgentMessageChunk], v1.AgentMessageChunk),
    **dict.fromkeys([v2.AgentThought, v2.AgentThoughtChunk], v1.AgentThoughtChunk),
}
_BETWEEN_TURNS = (v2.UsageUpdate, v2.SessionInfoUpdate, v2.AvailableCommandsUpdate, v2.Notice)  # TURN-1
_SAME_FORM = (v2.SessionInfoUpdate, v2.Notice, v2.CompactionUpdate, v2.CompactionSummaryChunk, v2.SubagentUpdate)
_SESSION_MESSAGES = (v2.SessionMessage, v2.SessionMessageChunk)
_STATUSES = {name: name for name in get_args(v1.ToolCallStatus)} | {"paused": "in_progress", "cancelled": "failed"}
_KINDS = frozenset(get_args(v1.ToolKind))
_CLEARED: dict[str, Any] = {"kind": "other", "status": "pending", "content": (), "locations": ()}
_MAIN = "main"

_ALWAYS_RESENT = 4096
"""v1 resends a tool call's whole content to add to it. Past this size, that waits for it to double or for a pause."""
_PAUSE = 0.1


class _Shown(msgspec.Struct):
    """A tool call's content so far."""

    items: list[v1.ToolCallContent] = []
    size: int = 0
    sent_size: int = 0


def _tool_content(content: v2.ToolCallContent) -> v1.ToolCallContent:
    match content:
        case v2.Content():
            return v1.Content(content=lower_block(content.content), meta=content.meta)
        case v2.SessionReference():
            return v1.SessionReference(session_id=content.session_id, meta=content.meta)
        case v2.Diff():
            raise cannot_express("a patch; tool.diff takes old and new text")  # MAP-8
    raise cannot_express("an agent's terminal, or custom tool content")  # MAP-9


class V1Voice(Voice):
    method = v1.methods.SESSION_UPDATE

    def __init__(self, live: "Live", *, replaying: bool = False) -> None:
        super().__init__(live, replaying=replaying)
        assert isinstance(live.peer.client, v1.ClientCaller)
        self._client = live.peer.client
        self._offers = self._client.handshake.client_capabilities
        self._messages: set[tuple[type, str]] = set()
        self._tools: dict[str, _Shown | None] = {}
        """None once the content is forgotten, after the turn in which the call ended."""
        self._ended: list[str] = []
        self._room = live.connection.limits.max_message_bytes // 2
        """For a call's content, which shares one message with its other fields."""
        self._behind: dict[str, _Shown] = {}
        self._catching_up = False
        self._usage: dict[str, Any] = {}

    def _wrap(self, *updates: v1.SessionUpdate) -> list[v1.SessionNotification]:
        return [v1.SessionNotification(session_id=self._id, update=update) for update in updates]

    def _warn(self, what: str) -> None:
        if what not in self._live.warned:
            self._live.warned.add(what)
            log.warning("this v1 client is not shown %s", what)

    def translate(self, update: Update, entry: Entry | None = None) -> Messages:
        if not (self._replaying or self._live.turns.running or isinstance(update, _BETWEEN_TURNS)):
            raise cannot_express("content between turns")
        match update:
            case v2.ToolCallUpdate():
                return self._wrap(self._tool(update))
            case v2.AgentMessageChunk() | v2.AgentThoughtChunk() | v2.UserMessageChunk():
                return self._chunks(update, [update.content])
            case v2.ToolCallContentChunk():
                return self._append(update.tool_call_id, _tool_content(update.content))
            case Edit():
                if update.new is None:
                    self._warn("that a file is deleted, only that it is emptied")
                diff = v1.Diff(path=update.path, old_text=update.old, new_text=update.new or "")
                return self._append(update.tool_call_id, diff)
            case v2.AgentMessage() | v2.AgentThought() | v2.UserMessage():
                if (_CHUNKS[type(update)], update.message_id) in self._messages:  # MAP-5
                    raise cannot_express("a change to a message that has been sent")
                return self._chunks(update, update.content or ())
            case v2.PlanUpdate() | v2.PlanRemoved():
                return self._plan(update)
            case v2.UsageUpdate():
                return self._merge_usage(update)
            case v2.AvailableCommandsUpdate():
                listed = lowered(update.available_commands, list[v1.AvailableCommand], "these commands")
                return self._wrap(v1.AvailableCommandsUpdate(available_commands=listed, meta=update.meta))
        if not isinstance(update, _SAME_FORM + _SESSION_MESSAGES):
            raise cannot_express(type(update).__name__)
        messages = self._wrap(lowered(update, v1.SessionUpdate, f"this {type(update).__name__}"))
        if self._client.supports(self.method, messages[0]):
            return messages
        self._warn(f"{type(update).__name__}, as it did not opt in")  # MAP-13
        return ()

    def _chunks(self, update: Any, blocks: Sequence[v2.ContentBlock]) -> Messages:
        kind, message_id = _CHUNKS[type(update)], update.message_id
        chunks = [kind(content=lower_block(block), message_id=message_id, meta=update.meta or None) for block in blocks]
        if chunks:
            self._messages.add((kind, message_id))
        return self._wrap(*chunks)

    # Tool calls (MAP-6)

    def _tool_fields(self, update: v2.ToolCallUpdate) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name in update.__struct_fields__:
            if (value := getattr(update, name)) is UNSET:
                continue
            if name == "capabilities":
                if value:
                    self._warn("controls on a tool call")
            elif value is None and (value := _CLEARED.get(name)) is None:
                self._warn("that a field of a tool call was cleared")
            else:
                fields[name] = value
        if (status := _STATUSES.get(fields.get("status", "pending"))) is None:
            raise cannot_express("this status")
        if "status" in fields:
            fields["status"] = status
        if fields.get("kind", "other") not in _KINDS:
            raise cannot_express("this kind of tool")
        if "locations" in fields:
            fields["locations"] = [
                v1.ToolCallLocation(path=each.path, line=each.line, meta=each.meta) for each in fields["locations"]
            ]
        if "content" in fields:
            fields["content"] = [_tool_content(item) for item in fields["content"]]
        return fields

    def _tool(self, update: v2.ToolCallUpdate) -> v1.ToolCall | v1.ToolCallUpdate:
        call_id, fields = update.tool_call_id, self._tool_fields(update)
        first = call_id not in self._tools
        if first and not fields.get("title") and update.title != "":
            raise cannot_express("a tool call with no title")
        behind = self._behind.pop(call_id, None)
        if first or "content" in fields:
            self._tools[call_id] = _Shown(list(fields.get("content", ())))
        elif behind:
            fields["content"] = self._catch_up(behind)
        if update.status in FINAL:
            self._ended.append(call_id)
        return (v1.ToolCall if first else v1.ToolCallUpdate)(**fields)

    def _append(self, call_id: str, item: v1.ToolCallContent) -> Messages:
        if (shown := self._tools.get(call_id)) is None:
            raise cannot_express("content for a tool call that has not begun, or that ended in an earlier turn")
        shown.size = shown.size or len(codec.encode(shown.items))  # Content that was sent whole is measured only now.
        shown.items.append(item)
        shown.size += len(codec.encode(item)) + 1
        if shown.size > self._room and len(shown.items) > 1:
            self._drop_oldest(shown)
        if shown.size <= _ALWAYS_RESENT or shown.size >= 2 * shown.sent_size:
            self._behind.pop(call_id, None)
            return self._wrap(v1.ToolCallUpdate(tool_call_id=call_id, content=self._catch_up(shown)))
        self._behind[call_id] = shown
        if not (self._catching_up or self._replaying):
            self._catching_up = True
            self._live.connection.start_soon(self._catch_up_later, _PAUSE + shown.size / MIB)
        return ()

    def _drop_oldest(self, shown: _Shown) -> None:
        """Keep the last item and half of the room, so that this is seldom needed."""
        self._warn("the start of a tool call's content, which has passed half of Limits.max_message_bytes")
        count = 0
        while shown.size > self._room // 2 and count < len(shown.items) - 1:
            shown.size -= len(codec.encode(shown.items[count])) + 1
            count += 1
        del shown.items[:count]

    def _catch_up(self, shown: _Shown) -> list[v1.ToolCallContent]:
        shown.sent_size = shown.size
        return list(shown.items)

    async def _catch_up_later(self, delay: float) -> None:
        await anyio.sleep(delay)
        await self._live.until_free()
        self._catching_up = False
        while self._behind:
            await self._live.post(self._resend(next(iter(self._behind))))

    def _resend(self, call_id: str) -> Messages:
        return self._wrap(v1.ToolCallUpdate(tool_call_id=call_id, content=self._catch_up(self._behind.pop(call_id))))

    def owed(self) -> Messages:
        messages = [message for call_id in list(self._behind) for message in self._resend(call_id)]
        self._tools |= dict.fromkeys(self._ended)
        self._ended.clear()
        return messages

    # Plans and usage

    def _plan(self, update: v2.PlanUpdate | v2.PlanRemoved) -> Messages:
        """MAP-7."""
        plan = update.plan if isinstance(update, v2.PlanUpdate) else None
        if isinstance(update, v2.PlanRemoved) and update.plan_id == _MAIN:
            return self._wrap(v1.Plan(entries=[]))
        if isinstance(plan, v2.PlanItems):
            kept = [entry for entry in plan.entries if entry.status != "cancelled"]
            if len(kept) < len(plan.entries):
                self._warn("the cancelled steps of a plan")
            entries = lowered(kept, list[v1.PlanEntry], "these plan entries")
            if plan.plan_id == _MAIN:
                return self._wrap(v1.Plan(entries=entries, meta=update.meta))
            update = v2.PlanUpdate(plan=msgspec.structs.replace(plan, entries=kept), meta=update.meta)
        if self._offers.plan is None:
            raise cannot_express(f"to this client any plan but a list with the id {_MAIN!r}")
        return self._wrap(lowered(update, v1.SessionUpdate, "this kind of plan"))

    def _merge_usage(self, update: v2.UsageUpdate) -> Messages:
        """MAP-13."""
        self._usage |= codec.to_wire(update)
        if self._usage.get("used") is None or self._usage.get("size") is None:
            return ()
        return self._wrap(lowered(self._usage, v1.UsageUpdate, "this usage"))

    # What the library says (MAP-2, MAP-3, MAP-11)

    def opened(self) -> Messages:
        listed = commands(self._live)
        return self.translate(v2.AvailableCommandsUpdate(available_commands=listed)) if listed else ()

    def echo(self, message: v2.UserMessage) -> Messages:
        return ()

    def state(self, state: v2.StateUpdate) -> Messages:
        return ()

    def resumed(self, state: v2.StateUpdate, *, replayed: bool) -> Messages:
        return self.owed()

    def config_changed(self, option_id: str) -> Messages:
        modes = self.modes() if option_id == MODE else None
        mode = [v1.CurrentModeUpdate(current_mode_id=modes.current_mode_id)] if modes else []
        return self._wrap(v1.ConfigOptionUpdate(config_options=self.config_options()), *mode)

    def modes(self) -> v1.SessionModeState | None:
        if not isinstance(current := self._live.record.config.get(MODE), str):
            return None
        modes = [v1.SessionMode(id=key, name=name) for key, name in self._live.declared.options[MODE].choices.items()]
        return v1.SessionModeState(current_mode_id=current, available_modes=modes)

    def config_options(self) -> list[v1.SessionConfigOption]:
        session = self._offers.session
        shown: list[v1.SessionConfigOption] = []
        for option_id, option in self._live.declared.options.items():
            value = self._live.record.config[option_id]
            if isinstance(value, str):
                choices = [v1.SessionConfigSelectOption(value=key, name=name) for key, name in option.choices.items()]
                shown.append(
                    v1.SessionConfigSelect(id=option_id, current_value=value, options=choices, **option.labels)
                )
            elif session and session.config_options and session.config_options.boolean is not None:
                shown.append(v1.SessionConfigBoolean(id=option_id, current_value=value, **option.labels))
            else:
                self._warn("boolean options, as it did not opt in")
        return shown

    # Requests

    async def ask_permission(
        self, call: v2.ToolCallUpdate, description: str | None, options: list[v2.PermissionOption]
    ) -> str | None:
        reason = v1.Content(content=v1.TextContent(text=description)) if description else None  # MAP-10
        await self._show_now(call.tool_call_id, reason)
        shown = self._tools[call.tool_call_id]
        answer = await self._client.session_request_permission(
            session_id=self._id,
            tool_call=v1.ToolCallUpdate(**self._tool_fields(call), content=(shown and shown.items) or None),
            options=lowered(options, list[v1.PermissionOption], "these options"),
        )
        return answer.outcome.option_id if isinstance(answer.outcome, v1.SelectedPermissionOutcome) else None

    async def read_file(self, path: str, line: int | None, limit: int | None) -> str:
        return (await self._client.fs_read_text_file(session_id=self._id, path=path, line=line, limit=limit)).content

    async def write_file(self, path: str, text: str) -> None:
        await self._client.fs_write_text_file(session_id=self._id, path=path, content=text)

    async def run(
        self, tool_call_id: str, command: Sequence[str], cwd: str, env: Mapping[str, str], output_limit: int
    ) -> CommandResult:
        request = v1.CreateTerminalRequest(
            session_id=self._id,
            command=command[0],
            args=list(command[1:]),
            env=[v1.EnvVariable(name=name, value=value) for name, value in env.items()],
            cwd=cwd,
            output_byte_limit=output_limit,
        )
        return await run_in_terminal(self._client, request, partial(self._show_now, tool_call_id))

    async def _show_now(self, call_id: str, item: v1.ToolCallContent | None) -> None:
        """Bring a call's content up to date, with an item that is for this client and not for the history."""
        await self._live.post(self._append(call_id, item) if item else ())
        if call_id in self._behind:
            await self._live.post(self._resend(call_id))
