"""A turn, as the prompt function sees it."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

from acpgen import v2
from acpgen._shared.client_link import Meta
from acpgen._shared.values import new_id
from acpgen.agent._activity import Activity
from acpgen.agent._output import Output
from acpgen.agent._peer import Asker, Feature
from acpgen.agent._session import R, S, Session, SessionTypes
from acpgen.agent._updates import ChildUpdates
from acpgen.rpc.errors import Code, ConnectionClosed, RpcError

_CAN_CANCEL = v2.SubagentSessionCapabilities(cancel=v2.SessionCancelCapabilities())


class Turn(Output, Asker, SessionTypes[S, R]):
    """One prompt and the work on it. Content has v2's types, whichever version the client speaks."""

    def __init__(
        self, activity: Activity, prompt: Sequence[v2.ContentBlock], text: str, meta: Mapping[str, Any] | None
    ) -> None:
        super().__init__(activity)
        self.session: Session[S, R] = activity.context.session
        self.client = self.session.client
        self.version = self.session.peer.version
        self.prompt = prompt
        self.text = text
        """The prompt's text, with the path of each mentioned file in its place."""
        self.meta: dict[str, Any] = dict(meta or {})
        """The prompt's `_meta`."""
        self.reply_extra: dict[str, Any] = {}
        """More members for the message that ends the turn, under their wire names."""
        self.reply_meta: dict[str, Any] = {}
        """What you put here is sent as the `_meta` of the turn's ending."""

    @property
    def cancelled(self) -> bool:
        """For code that never awaits, such as a worker thread's. Other code is cancelled at its next await."""
        return self._activity.cancelled

    def can(self, feature: Feature) -> bool:
        """Whether the method of this name can work with this client. If not, it raises `CapabilityError`."""
        return self.session.peer.can(feature)

    def add_tokens(
        self,
        input: int = 0,
        output: int = 0,
        *,
        thought: int | None = None,
        cached_read: int | None = None,
        cached_write: int | None = None,
        total: int | None = None,
    ) -> None:
        """Count a model call's tokens. The sums go out with the turn's ending. `total` defaults to input and output."""
        counts = {
            "totalTokens": input + output if total is None else total,
            "inputTokens": input,
            "outputTokens": output,
            "thoughtTokens": thought,
            "cachedReadTokens": cached_read,
            "cachedWriteTokens": cached_write,
        }
        self._activity.add_usage({name: count for name, count in counts.items() if count is not None})

    async def ask_permission(
        self, title: str, description: str | None = None, *, remember: str | None = None, meta: Meta = None
    ) -> bool:
        """Ask for leave to do something that has no tool call of its own. See `Tool.ask_permission`."""
        async with self.tool(title) as tool:
            return await tool.ask_permission(description, remember=remember, meta=meta)
        return False

    # Files

    async def read_file(
        self, path: str | os.PathLike[str], *, line: int | None = None, limit: int | None = None, meta: Meta = None
    ) -> str:
        """A file's text as the client has it, unsaved edits included, or else from `local_files`. See `can`."""
        context, path = self._activity.context, self.session.path(path)
        if not self._falls_back("read_file"):
            return await context.link.read_file(self._activity.session_id, path, line, limit, meta)
        from acpgen.agent._local import read_here

        return await read_here(context.declared.local_files, self.session, path, line, limit)

    async def write_file(self, path: str | os.PathLike[str], text: str, *, meta: Meta = None) -> None:
        """Write a file through the client, or else through `local_files`. See `can`."""
        context, path = self._activity.context, self.session.path(path)
        if not self._falls_back("write_file"):
            return await context.link.write_file(self._activity.session_id, path, text, meta)
        from acpgen.agent._local import write_here

        return await write_here(context.declared.local_files, self.session, path, text)

    def _falls_back(self, feature: Feature) -> bool:
        self._activity.check_open()
        return not self._activity.context.link.offers(feature) and self.can(feature)

    # Child sessions

    @asynccontextmanager
    async def subagent(self, title: str, prompt: str = "") -> AsyncIterator["Turn[S, R]"]:
        """A child session for delegated work. It gives a turn of its own, whose `text` is `prompt`.

        The client may cancel the block alone. Then the child's `cancelled` is true, and the code after it goes on.
        """
        parent, context, child_id = self._activity, self._activity.context, new_id(16)
        await self._updates.ready()
        parent.check_open()
        self.end_message()
        announcement = v2.SubagentUpdate(session_id=child_id, title=title, capabilities=_CAN_CANCEL)
        announcement.state, announcement.description = v2.RunningStateUpdateFields(), prompt or v2.UNSET
        self._updates.emit(announcement)
        child = Activity(
            context, ChildUpdates(self._updates, context.link.writer(child_id, self._updates.writer)), parent
        )
        parent.items[child_id] = partial(self._end_child, child, "cancelled")
        context.children[child_id] = child.block.cancel
        ending: str | RpcError = "cancelled"
        try:
            child.begin()
            parent.report()
            with child.block:
                yield Turn(child, [v2.TextContent(text=prompt)] if prompt else [], prompt, None)
                ending = "end_turn"
        except Exception as error:
            ending = context.declared.explain(error) or RpcError(Code.INTERNAL_ERROR, "Internal error")
            raise
        finally:
            self._end_child(child, "cancelled" if child.cancelled else ending)

    def _end_child(self, child: Activity, ending: str | RpcError) -> None:
        if not child.open:
            return
        child.end()
        self._activity.items.pop(child.session_id, None)
        del child.context.children[child.session_id]
        idle = idle_state(ending)
        try:
            with suppress(ConnectionClosed):
                child.updates.report(idle)
            with suppress(ConnectionClosed):
                self._updates.emit(v2.SubagentUpdate(session_id=child.session_id, state=idle, capabilities=None))
                self._activity.report()
        finally:
            child.context.link.forget(child.session_id)

    # Asking

    def _scope(self) -> dict[str, Any]:
        return {"sessionId": self._activity.context.link.known_as(self._activity.session_id)}

    async def _waiting(self) -> AbstractContextManager[object]:
        await self._updates.ready()
        return self._activity.waiting_for_user()


def idle_state(ending: str | RpcError) -> v2.IdleStateUpdate:
    """The state that reports a stop reason or a failure."""
    if isinstance(ending, RpcError):
        error = v2.Error(code=ending.code, message=str(ending.message), data=ending.data)
        return v2.IdleStateUpdate(stop_reason="error", error=error)
    return v2.IdleStateUpdate(stop_reason=ending)
