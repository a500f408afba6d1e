"""The one way out for a session's updates: into its history, and to the client in order."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from acpgen import v2
from acpgen._shared.additions import Extra, with_extra
from acpgen._shared.content import FINAL, as_block
from acpgen._shared.update_writer import UpdateWriter
from acpgen._shared.values import new_id, version_of
from acpgen.agent._entries import ChildEntry, Chunk, Edit, Update
from acpgen.agent._journal import Journal, Stream
from acpgen.agent._saver import Saver
from acpgen.agent.store import Entry, SessionRecord, StoreError
from acpgen.conversions import adopt
from acpgen.rpc import codec
from acpgen.rpc.backend import Condition
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import DecodeError, UsageError
from acpgen.rpc.incoming import after_response

CHUNK_COST = 32
"""What each chunk of text counts for beyond its length, so that the history joins tiny ones soon too."""

_NOT_HISTORY = (v2.Notice, v2.AvailableCommandsUpdate)
_LIBRARYS_OWN = v2.StateUpdate | v2.ReplayComplete | v2.ConfigOptionUpdate
_ALLOWED: set[type] = set()
"""The classes that `users_update` has passed, since its tests cost as much as encoding an update."""


def users_update(given: Any) -> v2.SessionUpdate:
    """An update that the agent's own code may send, from any package of v2."""
    update: v2.SessionUpdate = given
    if type(given) not in _ALLOWED:
        refusal = f"give an update of acpgen.v2, not {type(given).__module__}.{type(given).__name__}"
        if not isinstance(getattr(given, "session_update", None), str) or version_of(type(given)) == 1:
            raise UsageError(refusal)
        try:
            update = adopt(given, v2.SessionUpdate)
        except DecodeError as error:
            raise UsageError(f"{refusal}: {error}") from None
        if isinstance(update, _LIBRARYS_OWN):
            raise UsageError(f"the library sends {type(update).__name__} itself")
        if update is given:
            _ALLOWED.add(type(given))
    return update


def track(unfinished: set[str], update: Update) -> None:
    """Keep a set of the tool calls that have begun and not ended."""
    if isinstance(update, v2.ToolCallUpdate) and update.status:
        (unfinished.discard if update.status in FINAL else unfinished.add)(update.tool_call_id)


class Updates:
    """`emit` and `tell` never wait, so a cancel cannot come between the history and the wire. `send` does wait."""

    def __init__(self, connection: Connection, writer: UpdateWriter, saver: Saver, *, held: bool) -> None:
        self.connection = connection
        self.writer = writer
        self.saver = saver
        self.journal = saver.journal
        self.state: v2.StateUpdate | None = None
        """The last state that was reported."""
        self.unfinished_calls: set[str] = set()
        self.for_next_turn: list[v2.SessionUpdate] = []
        self.holds = int(held)
        """How many requests must be answered before live updates may go out. Until then they wait in a queue."""
        self._announced = not held
        self._queue: list[Any] = []
        self._released: Condition | None = None
        self._closed = False

    # Sending

    async def send(self, update: Update, envelope: Extra = None) -> None:
        """Keep an update in the history and send it, at the pace of the client and the store."""
        if isinstance(update, Edit) and self.writer.takes_patches:
            await update.make_patch()
        if self.holds or self.journal.behind:
            await self.ready()
        self.emit(update, envelope)
        await self.connection.drain()

    def emit(self, update: Update, envelope: Extra = None) -> None:
        """Keep an update in the history and send it. One that cannot be sent is not kept."""
        entry, encoded = (None, None) if isinstance(update, _NOT_HISTORY) else self._entry(update)
        notifications = notifications_of(self.writer, update, encoded)
        if envelope:
            notifications = [with_extra(params, envelope) for params in notifications]
        if entry is not None and not self._closed:
            self.journal.add(entry)
        self.post(notifications)
        track(self.unfinished_calls, update)

    def tell(self, update: v2.SessionUpdate, encoded: bytes | None = None) -> None:
        """Send an update that is no part of the history."""
        self.post(self.writer.notifications(update, encoded))

    def tell_in_turn(self, update: v2.SessionUpdate) -> None:
        """Like `tell`, but between turns it waits for the next one, since a v1 client may not be listening."""
        if self.state is None or isinstance(self.state, v2.IdleStateUpdate):
            self.for_next_turn.append(update)
        else:
            self.tell(update)

    def keep(self, update: v2.SessionUpdate) -> None:
        """Add to the history something that this client has seen in another way."""
        self.journal.add(self._entry(update)[0])

    def report(self, state: v2.StateUpdate, encoded: bytes | None = None) -> None:
        self.state = state
        self.tell(state, encoded)

    def post(self, notifications: Sequence[Any]) -> None:
        if self._closed:
            raise UsageError("this session is closed")
        if self.holds:
            self._queue += notifications
        else:
            for params in notifications:
                self.connection.post(self.writer.method, params)

    def _entry(self, update: Update) -> tuple[Entry, bytes | None]:
        """The update as the history keeps it, and its own JSON if that is the same."""
        entry = self.journal.entry(update)
        return entry, entry.body

    # Streamed text

    def stream(self, kind: type[Chunk]) -> Stream:
        """A new message, with one notification that is made once and serves for each piece of its text."""
        stream = Stream(kind, new_id())
        *opening, stream.params = self.writer.notifications(stream.chunk(v2.TextContent(text="")))
        self.post(opening)
        stream.block = stream.params.update.content
        return stream

    def write(self, stream: Stream, content: Any) -> None:
        """Add to a message. The caller has waited until nothing holds the updates back."""
        if type(content) is not str or len(content) > self.journal.safe_text or stream.params is None:
            self.emit(stream.chunk(as_block(content)))
            return
        if stream.room <= 0:
            self.journal.follow(stream)
        stream.room -= len(content) + CHUNK_COST
        stream.parts.append(content)
        stream.block.text = content
        self.connection.post(self.writer.method, stream.params)

    # Holding back

    async def ready(self) -> None:
        """Wait for a store that has fallen behind, and for the end of a replay."""
        if self.journal.behind:
            with suppress(StoreError):
                await self.saver.save()
        if self._announced:  # Until then the sender may be a lifespan, which the response is waiting for.
            await self.released()

    async def released(self) -> None:
        while self.holds:
            self._released = self._released or self.connection.backend.condition()
            await self._released.wait()

    def hold(self) -> None:
        self.holds += 1
        self.journal.interrupt()

    def release_after_response(self) -> None:
        """From a request's handler, which must not wait again before it returns."""
        if self._queue:
            after_response(self._release_and_drain)
        else:
            self.release()

    def release(self, *, every_hold: bool = False) -> None:
        self.holds = 0 if every_hold else max(0, self.holds - 1)
        if not self.holds:
            if self._released:
                self._released.notify_all()
            queue, self._queue = self._queue, []
            # A client that never learned of the session must not get its updates.
            if queue and not self.connection.error and (self._announced or not every_hold):
                self.post(queue)
            self._announced = True

    async def _release_and_drain(self) -> None:
        self.release()
        await self.connection.drain()

    def close(self) -> None:
        self._closed = True


class ChildUpdates(Updates):
    """The updates of a child session. They share their root's history and its order."""

    def __init__(self, parent: Updates, writer: UpdateWriter) -> None:
        super().__init__(parent.connection, writer, parent.saver, held=False)
        self._parent = parent
        self.unfinished_calls = parent.unfinished_calls

    async def send(self, update: Update, envelope: Extra = None) -> None:
        await self.ready()
        await super().send(update, envelope)

    async def ready(self) -> None:
        await self._parent.ready()

    def post(self, notifications: Sequence[Any]) -> None:
        self._parent.post(notifications)

    def stream(self, kind: type[Chunk]) -> Stream:
        return Stream(kind, new_id())

    def _entry(self, update: Update) -> tuple[Entry, bytes | None]:
        encoded = codec.encode(update)
        return self.journal.entry(ChildEntry(self.writer.session_id, msgspec.Raw(encoded))), encoded


class ReplayUpdates(Updates):
    """What an agent tells of one of its own sessions. It goes straight to the client, and is not kept."""

    def __init__(self, connection: Connection, writer: UpdateWriter, record: SessionRecord) -> None:
        journal = Journal(None, record, None, connection.limits.max_message_bytes)
        super().__init__(connection, writer, Saver(connection, journal, durable=False), held=False)


def notifications_of(writer: UpdateWriter, update: Update, encoded: bytes | None = None) -> Sequence[Any]:
    """If the writer takes patches, an edit's must have been made."""
    if not isinstance(update, Edit):
        return writer.notifications(update, encoded)
    if not writer.takes_patches:
        return writer.text_diff(update.tool_call_id, update.path, update.old, update.new)
    return writer.notifications(v2.ToolCallContentChunk(tool_call_id=update.tool_call_id, content=update.diff()))
