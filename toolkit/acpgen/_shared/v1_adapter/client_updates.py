"""One session's v2 updates as a v1 client takes them. Whatever needs no state is left to the generated conversions.

What v1 cannot express raises CapabilityError. The little that is withheld or loosened instead is logged.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from msgspec import UNSET
from msgspec.structs import asdict, replace

from acpgen import v1, v2
from acpgen._shared.content import FINAL
from acpgen._shared.tool_content import CONTINUES, ToolContent
from acpgen._shared.update_writer import CHUNK_OF, WHOLE_MESSAGES, Notifications, UpdateWriter, continued_text
from acpgen._shared.v1_adapter.client_options import V1Options
from acpgen._shared.v1_adapter.client_turns import TurnEndings
from acpgen._shared.v1_adapter.members import MAIN_PLAN, AdapterContext, carry_rest
from acpgen.conversions import Context, adopt, to_v1
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError

_CONVERSATION = (*CHUNK_OF, *WHOLE_MESSAGES, v2.ToolCallUpdate, v2.ToolCallContentChunk, v2.PlanUpdate, v2.PlanRemoved)
"""What a v1 agent may send only during a turn."""
_USER_MESSAGES = (v2.UserMessage, v2.UserMessageChunk)
_STATES = v2.StateUpdate


def cannot_express(what: str) -> CapabilityError:
    return CapabilityError(f"ACP v1 cannot express {what}")


def _patched(before: v2.UsageUpdate | None, update: v2.UsageUpdate) -> v2.UsageUpdate:
    """Either may be of a subclass, with members of the user's own package."""
    if before is None:
        return replace(update)
    if type(before) is type(update):
        return replace(before, **{name: value for name, value in asdict(update).items() if value is not UNSET})
    return adopt(codec.to_wire(before) | codec.to_wire(update), v2.UsageUpdate)


def _chunk_kind(message: Any) -> Any:
    return next(chunk for whole, chunk in CHUNK_OF.items() if isinstance(message, whole))


def as_chunks(message: Any, blocks: Sequence[v2.ContentBlock], context: Context) -> list[Any]:
    """Some blocks of a whole message as chunks, each with the message's other members."""
    chunks = [_chunk_kind(message)(message_id=message.message_id, content=block) for block in blocks]
    return [carry_rest(message, chunk, context, "message_id", "content") for chunk in chunks]


class V1Context(AdapterContext):
    """Refuses tool content that has no v1 form, which would else be left out, and lets SSE servers through."""

    def unmatched(self, value: Any) -> Any:
        if isinstance(value, v2.Diff):
            raise cannot_express("a patch; tool.diff takes old and new text")
        if isinstance(value, v2.Terminal):
            raise cannot_express("an agent's terminal; use tool.run or tool.write")
        if isinstance(value, v1.McpServerSse):
            return codec.from_wire(codec.to_wire(value), v2.OtherMcpServer)
        if isinstance(value, v2.OtherSessionUpdate) and not value.session_update.startswith("_"):
            return value  # It comes from a newer schema or a team's own, which the client may share.
        return super().unmatched(value)


class V1Writer(UpdateWriter):
    method = v1.methods.SESSION_UPDATE
    takes_patches = False

    def __init__(self, client: v1.ClientCaller, context: Context, session_id: str, *, live: bool = True) -> None:
        super().__init__(client.connection, session_id, live=live)
        self._client = client
        self.context = context
        self._offers = client.handshake.client_capabilities
        self.commands: v2.AvailableCommandsUpdate | None = None
        """The latest list."""
        self._ended_calls: list[str] = []
        self._usage: v2.UsageUpdate | None = None

    @cached_property
    def options(self) -> V1Options:
        session = self._offers.session
        booleans = session and session.config_options and session.config_options.boolean
        return V1Options(self.context, takes_booleans=booleans is not None)

    @cached_property
    def turns(self) -> TurnEndings:
        return TurnEndings(self._connection.backend)

    def child(self, session_id: str) -> UpdateWriter:
        return self._like(session_id) if self._offers.subagents is not None else ChildAsToolCall(self, session_id)

    def notifications(self, update: v2.SessionUpdate, encoded: bytes | None = None) -> Notifications:
        if isinstance(update, _CONVERSATION):
            if self.live and isinstance(update, _USER_MESSAGES) and self.turns.is_echo(update.message_id):
                return ()  # A v1 client shows its own prompt, so it must not get v2's echo of it.
            self._check_in_turn()
        match update:
            case v2.ToolCallUpdate():
                return self._tool_call(update)
            case v2.AgentMessageChunk() | v2.AgentThoughtChunk() | v2.UserMessageChunk():
                return self._chunks([update])
            case v2.ToolCallContentChunk():
                return self._tool_content(update)
            case _ if isinstance(update, _STATES):
                return self._state(update)
            case v2.AgentMessage() | v2.AgentThought() | v2.UserMessage():
                return self._whole_message(update)
            case v2.PlanUpdate() | v2.PlanRemoved() if self._offers.plan is None:
                return [self._wrap(self._only_plan(update))]
            case v2.UsageUpdate():
                update = self._usage = _patched(self._usage, update)  # v2 sends only changes, and v1 needs it all.
                if not (isinstance(update.used, int) and isinstance(update.size, int)):
                    return ()
            case v2.ConfigOptionUpdate():
                return [*map(self._wrap, self.options.changed(update))]
            case v2.AvailableCommandsUpdate():
                self.commands = update
            case v2.SubagentUpdate() if self._offers.subagents is None:
                return self._child_as_tool_call(update)
            case v2.ReplayComplete():
                return self.flush()
        message = self._wrap(to_v1.session_update(update, self.context))
        if isinstance(update, v2.SessionInfoUpdate | v2.UsageUpdate) or self._client.supports(self.method, message):
            return [message]
        self.context.left_out(f"{type(update).__name__} (the client did not opt in)")
        return ()

    def text_diff(self, call_id: str, path: str, old: str | None, new: str | None) -> Notifications:
        self._check_in_turn()
        if new is None:
            self.context.left_out("the deletion of a file (it shows as a diff to empty text)")
        # Other agents send fragments of files, which a client can tell only by the missing last line feed.
        meta = {"acpgen/whole": True} if old and not old.endswith("\n") else None
        return self._append(call_id, v1.Diff(path=path, old_text=old, new_text=new or "", meta=meta))

    def show(self, call_id: str, item: v1.ToolCallContent | None) -> list[Any]:
        """Bring a call's content up to date at once, with an item that is for this client alone. Return the content."""
        if (content := self._contents.get(call_id)) is None:
            return [item] if item else []
        for message in [*(self._append(call_id, item) if item else ()), *self._resend(call_id)]:
            self._connection.post(self.method, message)
        return content.whole()

    def _like(self, session_id: str) -> Self:
        return type(self)(self._client, self.context, session_id, live=self.live)

    def _wrap(self, update: Any) -> Any:
        return v1.SessionNotification(session_id=self.session_id, update=update)

    def _whole_content(self, call_id: str, items: list[Any]) -> Any:
        return self._wrap(v1.ToolCallUpdate(tool_call_id=call_id, content=items))

    def _check_in_turn(self) -> None:
        if self.live and not self.turns.active:
            raise cannot_express("content between turns")

    def _state(self, state: v2.StateUpdate) -> Notifications:
        self.turns.saw_state(state)
        if not isinstance(state, v2.IdleStateUpdate):
            return ()
        resent = self.flush() if self._unsent else ()
        while self._ended_calls:
            self._contents[self._ended_calls.pop()] = None
        return resent

    # Messages

    def _chunks(self, chunks: Sequence[Any]) -> Notifications:
        messages = [self._wrap(to_v1.session_update(chunk, self.context)) for chunk in chunks]
        if chunks:
            self._messages.add((chunks[0].session_update, chunks[0].message_id))
        return messages

    def _whole_message(self, message: v2.AgentMessage | v2.AgentThought | v2.UserMessage) -> Notifications:
        if (_chunk_kind(message).session_update, message.message_id) in self._messages:
            raise cannot_express("a change to a message that has been sent")
        return self._chunks(as_chunks(message, message.content or (), self.context))

    # Tool calls

    def _tool_call(self, update: v2.ToolCallUpdate) -> Notifications:
        """v1 tells a call's first update from its later ones."""
        call_id = update.tool_call_id
        first = call_id not in self._contents
        if first and not isinstance(update.title, str):
            raise cannot_express("a tool call with no title")
        call = (to_v1.tool_call_update_as_tool_call if first else to_v1.tool_call_update)(update, self.context)
        unsent = self._unsent.pop(call_id, None)
        if first or update.content is not UNSET:
            self._contents[call_id] = ToolContent(call.content or ())
        elif unsent:
            call.content = unsent.whole()
        if update.status in FINAL:
            self._ended_calls.append(call_id)
        return [self._wrap(call)]

    def _tool_content(self, chunk: v2.ToolCallContentChunk) -> Notifications:
        if (text := continued_text(chunk)) is not None:
            return self._append(chunk.tool_call_id, text)
        carry_rest(chunk, None, self.context, "tool_call_id", "content", *(["meta"] if chunk.meta == CONTINUES else ()))
        return self._append(chunk.tool_call_id, to_v1.tool_call_content(chunk.content, self.context))

    def _append(self, call_id: str, item: v1.ToolCallContent | str) -> Notifications:
        if (content := self._contents.get(call_id)) is None:
            raise cannot_express("content for a tool call that has not begun, or that ended in an earlier turn")
        if isinstance(item, str):
            content.write(item)
        else:
            content.append(item)
        if content.size > self._room:
            self.context.left_out("the start of a tool call's content (past half of Limits.max_message_bytes)")
            content.keep_end(self._room // 2)
        return self._changed(call_id, content)

    def _child_as_tool_call(self, update: v2.SubagentUpdate) -> Notifications:
        call = v2.ToolCallUpdate(tool_call_id=update.session_id)
        if update.title or update.session_id not in self._contents:
            call.title = update.title or "Subagent"
        if isinstance(update.state, v2.IdleStateUpdateFields):
            call.status = "failed" if update.state.stop_reason in ("error", "cancelled") else "completed"
        elif update.state:
            call.status = "in_progress"
        carry_rest(update, None, self.context, "session_id", "title", "state", "capabilities")
        return self.notifications(call)

    def _only_plan(self, update: v2.PlanUpdate | v2.PlanRemoved) -> v1.Plan:
        """A client that has not opted in to plans by id has room for one list of steps."""
        if isinstance(update, v2.PlanRemoved):
            if update.plan_id == MAIN_PLAN:
                return carry_rest(update, v1.Plan(entries=[]), self.context, "plan_id")
        elif isinstance(update.plan, v2.PlanItems) and update.plan.plan_id == MAIN_PLAN:
            plan = to_v1.plan_items_as_plan(update.plan, self.context)
            return carry_rest(update, plan, self.context, "plan")
        raise cannot_express(f"to this client any plan but a list with the id {MAIN_PLAN!r}")


class ChildAsToolCall(UpdateWriter):
    """A child session, for a client that knows none. Its reply shows in a tool call, and its calls in the parent."""

    method = V1Writer.method
    takes_patches = False

    def __init__(self, root: V1Writer, session_id: str) -> None:
        self.root = root
        self.session_id = session_id
        self.live = root.live
        self._message_id: str | None = None

    def child(self, session_id: str) -> UpdateWriter:
        return ChildAsToolCall(self.root, session_id)

    def notifications(self, update: v2.SessionUpdate, encoded: bytes | None = None) -> Notifications:
        match update:
            case v2.ToolCallUpdate() | v2.ToolCallContentChunk() | v2.SubagentUpdate() | v2.Notice():
                return self.root.notifications(update)
            case v2.AgentMessageChunk():
                carry_rest(update, None, self.root.context, "message_id", "content")
                return self._say(update.message_id, update.content)
            case v2.AgentMessage():
                carry_rest(update, None, self.root.context, "message_id", "content")
                return [each for block in update.content or () for each in self._say(update.message_id, block)]
        if not isinstance(update, _STATES):
            self.root.context.left_out(f"the {type(update).__name__} of a child session (the client knows none)")
        return ()

    def text_diff(self, call_id: str, path: str, old: str | None, new: str | None) -> Notifications:
        return self.root.text_diff(call_id, path, old, new)

    def flush(self) -> Notifications:
        return ()

    def _say(self, message_id: str, block: v2.ContentBlock) -> Notifications:
        if isinstance(block, v2.TextContent) and self._message_id not in (None, message_id):
            block = replace(block, text=f"\n\n{block.text}")
        self._message_id = message_id
        chunk = v2.ToolCallContentChunk(tool_call_id=self.session_id, content=v2.Content(content=block), meta=CONTINUES)
        return self.root.notifications(chunk)
