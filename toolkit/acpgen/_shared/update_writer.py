"""Turns one session's v2 updates into notifications. The v1 adapter has a subclass for v1 clients."""

from collections.abc import Sequence
from typing import Any, Self

import anyio
import msgspec
from msgspec import UNSET

from acpgen import v2
from acpgen._shared.content import FINAL
from acpgen._shared.tool_content import CONTINUES, ToolContent
from acpgen.rpc import codec
from acpgen.rpc.connection import Connection
from acpgen.rpc.limits import MIB
from acpgen.rpc.method import Notification

Notifications = Sequence[Any]
"""The params of `session/update` notifications, in the connection's version."""

WHOLE_MESSAGES: dict[type, Any] = {
    v2.UserMessageChunk: v2.UserMessage,
    v2.AgentMessageChunk: v2.AgentMessage,
    v2.AgentThoughtChunk: v2.AgentThought,
}
"""For each kind of chunk, the update that gives its message whole."""
CHUNK_OF: dict[type, Any] = {whole: chunk for chunk, whole in WHOLE_MESSAGES.items()}

_PAUSE = 0.1


class UpdateWriter:
    """Serves either the live updates of a session or one replay of it, and remembers what that client was sent."""

    method: Notification[Any] = v2.methods.SESSION_UPDATE
    takes_patches = True
    """Whether a diff goes as a patch. If not, it goes through `text_diff`."""

    def __init__(self, connection: Connection, session_id: str, *, live: bool = True) -> None:
        self.session_id = session_id
        self.live = live
        self._connection = connection
        self._room = connection.limits.max_message_bytes // 2
        """For a tool call's content, which shares one message with the call's other fields."""
        self._contents: dict[str, ToolContent | None] = {}
        """By tool call. None stands for content that is no longer kept."""
        self._unsent: dict[str, ToolContent] = {}
        self._resending = False
        self._messages: set[tuple[str, str]] = set()
        """The messages that have begun, each as the name of a kind of update and an id."""

    def child(self, session_id: str) -> "UpdateWriter":
        """A writer for a child session that has been announced through this one."""
        return self._like(session_id)

    def notifications(self, update: v2.SessionUpdate, encoded: bytes | None = None) -> Notifications:
        """Give the update's JSON as `encoded` if it is at hand.

        Raises:
            CapabilityError: The connection's version cannot express the update.
        """
        own = self._wrap(update if encoded is None else msgspec.Raw(encoded))
        if isinstance(update, v2.ToolCallUpdate):
            call_id = update.tool_call_id
            before = self._resend(call_id)
            if update.status in FINAL:
                self._contents.pop(call_id, None)
            elif update.content is not UNSET or (update.status == "pending" and call_id not in self._contents):
                self._contents[call_id] = ToolContent(update.content or ())
            return [*before, own]
        if isinstance(update, v2.ToolCallContentChunk):
            return self._add_content(update, own, encoded)
        return [own] if self.live else [*self._begin_message(update), own]

    def text_diff(self, call_id: str, path: str, old: str | None, new: str | None) -> Notifications:
        raise NotImplementedError("a v2 client takes patches")

    def flush(self) -> Notifications:
        """The resends that were put off."""
        return [message for call_id in list(self._unsent) for message in self._resend(call_id)]

    def _like(self, session_id: str) -> Self:
        return type(self)(self._connection, session_id, live=self.live)

    def _wrap(self, update: Any) -> Any:
        return v2.UpdateSessionNotification(session_id=self.session_id, update=update)

    def _whole_content(self, call_id: str, items: list[Any]) -> Any:
        return self._wrap(v2.ToolCallUpdate(tool_call_id=call_id, content=items))

    def _begin_message(self, update: Any) -> Notifications:
        """In a replay, a message that comes in chunks is emptied first, in case the client still has it."""
        if (message_id := getattr(update, "message_id", None)) is None:
            return ()
        whole = next((whole for chunk, whole in WHOLE_MESSAGES.items() if isinstance(update, chunk)), None)
        if (key := ((whole or update).session_update, message_id)) in self._messages:
            return ()
        self._messages.add(key)
        return [self._wrap(whole(message_id=message_id, content=[]))] if whole else ()

    def _add_content(self, chunk: v2.ToolCallContentChunk, own: Any, encoded: bytes | None) -> Notifications:
        call_id = chunk.tool_call_id
        if (content := self._contents.get(call_id)) is None:
            return [own]
        if content.size + len(encoded := encoded or codec.encode(chunk)) > self._room:
            # The whole would not fit in one message, so from here on each chunk is an item of its own.
            self._contents[call_id] = None
            return [*self._resend(call_id), own]
        if (text := continued_text(chunk)) is not None:
            content.write(text)
            return self._changed(call_id, content)
        content.append(chunk.content, len(encoded))
        return () if call_id in self._unsent else [own]

    def _changed(self, call_id: str, content: ToolContent) -> Notifications:
        self._unsent[call_id] = content
        if content.is_due(live=self.live):
            return self._resend(call_id)
        if self.live and not self._resending and not self._connection.error:
            self._resending = True
            self._connection.start_soon(self._resend_later, _PAUSE + content.size / MIB)
        return ()

    def _resend(self, call_id: str) -> Notifications:
        content = self._unsent.pop(call_id, None)
        return () if content is None else [self._whole_content(call_id, content.whole())]

    async def _resend_later(self, delay: float) -> None:
        await anyio.sleep(delay)
        try:
            for message in self.flush():
                self._connection.post(self.method, message)
            await self._connection.drain()
        finally:
            self._resending = False
        if self._unsent:
            self._resending = True
            self._connection.start_soon(self._resend_later, delay)


def continued_text(chunk: v2.ToolCallContentChunk) -> str | None:
    """The chunk's text, if it is marked as part of one growing text."""
    if chunk.meta != CONTINUES or not isinstance(chunk.content, v2.Content):
        return None
    return chunk.content.content.text if isinstance(chunk.content.content, v2.TextContent) else None
