"""What a v1 agent sends for one session, as v2 would say it."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from acpgen import v1, v2
from acpgen._shared.content import FINAL
from acpgen._shared.v1_adapter.agent_options import Options
from acpgen._shared.v1_adapter.agent_tools import TERMINAL_KEYS, AgentContext, restore_unlisted, terminal_updates
from acpgen._shared.v1_adapter.members import MAIN_PLAN, UNTITLED_CALL, carry_rest
from acpgen._shared.values import new_id
from acpgen.codec.errors import Omissions
from acpgen.conversions import to_v2
from acpgen.rpc.cancellation import Cancellable

_CHUNK_KINDS = (v1.UserMessageChunk, v1.AgentMessageChunk, v1.AgentThoughtChunk)
# An agent may keep an id that we made up, and replay it to a later process. So each process has its own prefix.
_MESSAGE_IDS = map(f"acpgen-{new_id(4)}-{{}}".format, count(1))


def new_message_id() -> str:
    return next(_MESSAGE_IDS)


class V1Session:
    """The state that it takes to translate one session."""

    def __init__(self, context: AgentContext) -> None:
        self.options = Options()
        self.parent: V1Session | None = None
        self.prompt: Sequence[v1.ContentBlock] | None = None
        """What the running turn was started with."""
        self.cancelled = False
        """Whether the client has cancelled the running turn."""
        self.heard = False
        """Set by each update, for whoever wants to know if more have come."""
        self.asking: set[Cancellable] = set()
        """The open permission requests of this session and its subagents."""
        self._context = context
        self._chunk_type: type | None = None
        self._convert_chunk: Any = None
        self._message_id = ""
        self._omission: object = None
        self._announced: set[str] = set()
        self._unfinished: dict[str, str | None] = {}
        """The titles of the tool calls that have not ended, by id."""
        self._locations: dict[str, Sequence[v1.ToolCallLocation]] = {}
        """Where they work, since a diff may come later than its location."""
        self._earlier: set[str] = set()
        """Those of them that were left over from earlier turns."""
        self._terminals: dict[str, v2.Terminal | None] = {}
        """By tool call, the terminal that we added to its content, or None if the agent showed one there itself."""

    def family(self) -> list["V1Session"]:
        """This session, its parent, and so on."""
        family = [self]
        while (parent := family[-1].parent) is not None and parent not in family:
            family.append(parent)
        return family

    def begin_turn(self, prompt: Sequence[v1.ContentBlock]) -> None:
        self.prompt, self.cancelled, self._chunk_type, self._earlier = prompt, False, None, {*self._unfinished}

    def end_turn(self, *, cancelled: bool) -> list[v2.SessionUpdate]:
        """v1 has no status for a cancelled tool call, and leaves it to the client to end those of a cancelled turn."""
        ended = [each for each in self._unfinished if each not in self._earlier] if cancelled else []
        for tool_call_id in ended:
            del self._unfinished[tool_call_id]
            self._locations.pop(tool_call_id, None)
        self.prompt, self.cancelled, self._chunk_type = None, False, None
        return [v2.ToolCallUpdate(tool_call_id=each, status="cancelled") for each in ended]

    def chunk(self, update: Any) -> v2.SessionUpdate | None:
        """The update as v2's, if it is a chunk of a message. Without ids, a message is a run of chunks of one kind."""
        if type(update) is not self._chunk_type:
            if not isinstance(update, _CHUNK_KINDS) or self._repeats_the_prompt(update):
                return None
            # A chunk with members of the user's own package is of a subclass, and belongs to the same run.
            kind = next(kind for kind in _CHUNK_KINDS if isinstance(update, kind))
            if kind is not self._chunk_type:
                self._chunk_type, self._convert_chunk, self._message_id = kind, to_v2.BY_CLASS[kind], new_message_id()
        chunk: v2.AgentMessageChunk = self._convert_chunk(update, self._context, self._message_id)
        self._message_id = chunk.message_id
        return chunk

    def _repeats_the_prompt(self, update: Any) -> bool:
        """Some agents send the prompt back as chunks. The client has had it from us already."""
        if not isinstance(update, v1.UserMessageChunk) or self.prompt is None:
            return False
        words = "".join("".join(getattr(block, "text", "").split()) for block in self.prompt)
        return update.content in self.prompt or "".join(getattr(update.content, "text", "-").split()) == words

    def updates(self, update: v1.SessionUpdate) -> Sequence[v2.SessionUpdate]:
        """The updates that stand for one for which `chunk` gave None."""
        match update:
            case v1.ToolCallUpdate() | v1.ToolCall():
                return self._tool_call(update)
            case v1.UserMessageChunk():
                return ()
            case v1.Plan():
                return [v2.PlanUpdate(plan=to_v2.plan(update, self._context, plan_id=MAIN_PLAN))]
            case v1.CurrentModeUpdate():
                self.options.choose("mode", update.current_mode_id)
                changed = v2.ConfigOptionUpdate(config_options=self.options.all())
                return [carry_rest(update, changed, self._context, "current_mode_id")]
        converted = to_v2.session_update(update, self._context)
        if isinstance(converted, v2.ConfigOptionUpdate):
            self.options.set_listed(converted.config_options)
            converted.config_options = self.options.all()
        return [converted]

    def _tool_call(self, call: v1.ToolCall | v1.ToolCallUpdate) -> Sequence[v2.SessionUpdate]:
        self._locate(call)
        update: v2.ToolCallUpdate = to_v2.convert(call, self._context)
        if (omission := Omissions.latest) is not self._omission:
            self._omission = omission
            restore_unlisted(call, update)
        reused = False
        if isinstance(call, v1.ToolCall):
            self._chunk_type = None
            if call.tool_call_id in self._announced:  # It creates, so nothing is kept of the earlier call with its id.
                reused = call.tool_call_id not in self._unfinished or call.tool_call_id in self._earlier
                self._earlier.discard(call.tool_call_id)
                self._terminals.pop(call.tool_call_id, None)
                for name in update.__struct_fields__:
                    if getattr(update, name) is v2.UNSET:
                        setattr(update, name, None)
            self._announced.add(call.tool_call_id)
        self._follow(update, begins=isinstance(call, v1.ToolCall))
        if isinstance(update.content, list):
            if any(isinstance(item, v2.Terminal) for item in update.content):
                self._terminals[call.tool_call_id] = None
            elif added := self._terminals.get(call.tool_call_id):
                update.content = [*update.content, added]
        if not call.meta or TERMINAL_KEYS.isdisjoint(call.meta):
            return [update]
        update.meta = {key: value for key, value in call.meta.items() if key not in TERMINAL_KEYS} or v2.UNSET
        reports = [*terminal_updates(update, call.meta, self._context.agent_name, reused=reused)]
        if not reports or call.tool_call_id in self._terminals or reports[0].terminal_id == call.tool_call_id:
            return [*reports, update]
        # Only `_meta` ties this terminal to the call, and v2 says that with an item of the call's content.
        item = self._terminals[call.tool_call_id] = v2.Terminal(terminal_id=reports[0].terminal_id)
        if update.content is v2.UNSET and not isinstance(call, v1.ToolCall):
            return [*reports, v2.ToolCallContentChunk(tool_call_id=call.tool_call_id, content=item), update]
        update.content = [*(update.content or ()), item]
        return [*reports, update]

    def _locate(self, call: v1.ToolCall | v1.ToolCallUpdateFields) -> None:
        if call.locations:
            self._locations[call.tool_call_id] = call.locations
        elif call.locations is not None:
            self._locations.pop(call.tool_call_id, None)
        self._context.locations = self._locations.get(call.tool_call_id, ())

    def _follow(self, call: v2.ToolCallUpdate | v1.ToolCallUpdateFields, *, begins: bool) -> None:
        unfinished, key = self._unfinished, call.tool_call_id
        if call.status in FINAL:
            unfinished.pop(key, None)
            self._locations.pop(key, None)
        elif begins or call.status or key in unfinished or key not in self._announced:
            unfinished[key] = call.title or unfinished.get(key)

    def permission_request(self, request: v1.RequestPermissionRequest) -> v2.RequestPermissionRequest:
        call = request.tool_call
        # OpenCode asks with an empty input, which must not replace the real one that it sent before.
        if call.raw_input == {} and call.tool_call_id in self._unfinished:
            call.raw_input = None
        self._locate(call)
        self._follow(call, begins=False)
        title = call.title or self._unfinished.get(call.tool_call_id) or UNTITLED_CALL
        return to_v2.request_permission_request(request, self._context, title=title)
