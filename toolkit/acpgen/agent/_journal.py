"""A session's history and state on their way to the store and back."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any

import anyio
import msgspec

from acpgen import v2
from acpgen.agent import _entries as entries
from acpgen.agent._entries import Chunk, Edit, Update
from acpgen.agent._saved_state import EMPTY, describe, dump_state, load_state
from acpgen.agent.store import Entry, SessionLost, SessionRecord, Store, StoreError, StoreFull
from acpgen.rpc import codec
from acpgen.rpc.errors import EncodeError, LimitError, RpcError
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

__all__ = ["Chunk", "EarlierTurn", "Journal", "Stream", "Update", "copy_session", "now"]

_JOINED = 1 << 16
"""How much streamed text makes one entry."""
_ENVELOPE = 256
"""Room for the notification around an update."""
_SAVE_SOON = 2 * MIB
_MAX_UNSAVED = 64 * MIB
"""How much history may wait for a store that is down."""
_ENDING_KEY = "acpgen/ending/"
_STATE_ADVICE = "Declare its type with Agent(state=...), or keep it in a lifespan's resources"


def now() -> int:
    return time.time_ns() // 1000


class Stream:
    """A message that is being written. `params` is a notification ready to send, and `block` is the text inside it."""

    __slots__ = ("block", "kind", "message_id", "params", "parts", "room")

    def __init__(self, kind: type[Chunk], message_id: str) -> None:
        self.kind = kind
        self.message_id = message_id
        self.params: Any = None
        self.block: Any = None
        self.parts: list[str] = []
        self.room = 0
        """How much more text `parts` may take. At zero or below, the writer must call `Journal.follow` first."""

    def chunk(self, block: v2.ContentBlock) -> Chunk:
        return self.kind(message_id=self.message_id, content=block)


class EarlierTurn(msgspec.Struct, rename="camel"):
    """The turn whose prompt first came with an idempotency key."""

    message_id: str
    content: Any
    stop_reason: str | None = None
    """`cancelled` if its process was killed. None if it was saved in format 1, which kept only the last ending."""
    error: Any = None
    """The `RpcError` that it failed with, if any."""

    def same_prompt(self, prompt: Sequence[v2.ContentBlock]) -> bool:
        return bool(codec.to_wire(prompt) == self.content)


class Journal:
    """Gathers entries in memory until `save`. What a failed save held is written by the next one.

    With no store it keeps only what `earlier` needs, for sessions whose history and state the agent keeps itself.
    """

    def __init__(self, store: Store | None, record: SessionRecord, saved_state: Any, max_message_bytes: int) -> None:
        self._store = store
        self._record = record
        self._max_bytes = max_message_bytes
        self.safe_text = (max_message_bytes - _ENVELOPE) // 6
        """Text of this length fits in a message however it is escaped."""
        self.saved_state: bytes | None = saved_state
        self._state = self.saved_state
        self.on_backlog: Callable[[], None] | None = None
        """Called when so much is waiting that a save should not wait for its usual time."""
        self._entries: list[Entry] = []
        self._unsaved_bytes = 0
        self._stream: Stream | None = None
        self._ending: Entry | None = None
        self._keyed: dict[str, Entry] = {}
        self._pin_saved = False
        self._failure: StoreError | None = None

    @property
    def unsaved(self) -> bool:
        return bool(self._entries or (self._stream and self._stream.parts) or self._state is not self.saved_state)

    @property
    def behind(self) -> bool:
        """Whether the writer is outrunning a store that works, and should wait for `save` before it adds more."""
        return self._unsaved_bytes > 4 * _SAVE_SOON and self._failure is None

    # Writing

    def entry(self, update: Update | entries.ChildEntry, key: str | None = None) -> Entry:
        """Raises unless the update can be sent, since one that cannot would break every replay."""
        body = codec.encode(update)
        size = len(body)
        if size + _ENVELOPE > self._max_bytes and isinstance(update, Edit):
            size -= len(codec.encode(update.patch))  # A message has the texts or the patch, never both.
        if size + _ENVELOPE > self._max_bytes:
            raise LimitError(f"an update of {size} bytes is over Limits.max_message_bytes ({self._max_bytes})")
        return Entry(body, key)

    def add(self, update: Update | Entry) -> None:
        """Raises StoreError if the store is failing and too much is waiting for it."""
        entry = update if isinstance(update, Entry) else self.entry(update)
        self._seal()
        self._check_room()
        self._append(entry)

    def follow(self, stream: Stream) -> None:
        """Let a stream gather text, which is kept before whatever is added later. Raises as `add` does."""
        self.interrupt()
        self._check_room()
        self._stream = stream
        stream.room = _JOINED

    def interrupt(self) -> None:
        """Make the stream's writer call `follow` again before it writes more."""
        self._seal()
        if self._stream:
            self._stream.room = 0
            self._stream = None

    def end_turn(self, message_id: str, stop_reason: str, error: RpcError | None = None) -> None:
        """Keep how the turn of a prompt with a key ended. After a failed save, another call replaces that ending."""
        ending = entries.Ending(stop_reason, (error.code, str(error.message), error.data) if error else None)
        entry = Entry(codec.encode(ending), _ENDING_KEY + message_id)
        self._seal()
        if self._ending in self._entries and self._ending and self._ending.key == entry.key:
            self._entries[self._entries.index(self._ending)] = entry
        else:
            self._append(entry)
        self._ending = entry

    def _check_room(self) -> None:
        failure = self._failure
        if failure and self._unsaved_bytes > (_SAVE_SOON if isinstance(failure, StoreFull) else _MAX_UNSAVED):
            raise failure.with_traceback(None)

    def _append(self, entry: Entry) -> None:
        if self._store is None:
            if entry.key is not None:
                self._keyed[entry.key] = entry
            return
        self._entries.append(entry)
        self._unsaved_bytes += len(entry.body)
        if self._unsaved_bytes > _SAVE_SOON and self.on_backlog:
            self.on_backlog()

    def _seal(self) -> None:
        if (stream := self._stream) and stream.parts:
            try:
                text = b"".join(map(str.encode, stream.parts))  # Sending has left each part's UTF-8 cached.
            except UnicodeEncodeError:
                text = codec.to_wire("".join(stream.parts)).encode()
            stream.parts.clear()
            if text:
                self._append(entries.text_entry(stream.kind, stream.message_id, text))

    # State

    def load_state(self, hint: Any) -> Any:
        """The saved state, or a new one. Raises StoreError if it no longer fits its class."""
        if self.saved_state is None:
            return hint()
        try:
            return load_state(self.saved_state, hint)
        except Exception as error:  # The class's own validators may raise anything.
            log.error("a session's saved state does not fit %s: %s", hint.__name__, describe(error))
            message = "The session's saved state does not fit this version of the agent"
            raise StoreError(message, "state_mismatch") from None

    def keep_state(self, state: Any, hint: Any) -> None:
        """Take the state as it is now, for the next save. Raises EncodeError unless it would come back equal."""
        if self._store is None:
            return
        try:
            data = dump_state(state, hint)
        except EncodeError as error:
            log.error("%s. %s.", error, _STATE_ADVICE)
            raise
        if data != (self._state or (EMPTY if hint is dict else None)):
            self._state = data

    # Saving

    async def save(self, prompt: Entry | None = None) -> None:
        """Write what is waiting, and then `prompt`, which is not kept if this fails.

        The caller must let one save finish before the next, and must not cancel it.
        """
        self._seal()
        if self._store is not None:
            await self._write(self._store, prompt)
        elif prompt:
            self._append(prompt)
        if prompt:
            self._record.stop_reason = "cancelled"

    async def _write(self, store: Store, prompt: Entry | None) -> None:
        record, state = self._record, self._state
        count, size = len(self._entries), self._unsaved_bytes
        batch = self._entries + ([prompt] if prompt else [])
        if batch:
            record.updated_at = now()
            if not self._pin_saved:
                batch.insert(0, entries.PIN_ENTRY)
        after = msgspec.structs.replace(record, length=record.length + len(batch))
        if prompt:
            after.stop_reason = "cancelled"
        try:
            await store.save(after, batch, None if state is self.saved_state else state)
        except StoreError as error:
            self._failure = error
            raise
        record.length, self.saved_state, self._failure = after.length, state, None
        self._pin_saved |= bool(batch)
        self._unsaved_bytes -= size
        del self._entries[:count]

    # Reading

    async def earlier(self, key: str) -> EarlierTurn | None:
        """The turn whose prompt came with this idempotency key. One that is still running looks like a killed one."""
        if (prompt := await self._find(key)) is None or not entries.is_prompt(prompt):
            return None
        stored = msgspec.json.decode(prompt.body)
        turn = EarlierTurn(stored["messageId"], stored.get("content"))
        if ending := entries.read_ending(await self._find(_ENDING_KEY + turn.message_id)):
            turn.stop_reason, turn.error = ending.stop_reason, ending.error and RpcError(*ending.error)
        else:
            turn.stop_reason = await self._unrecorded_ending(prompt)
        return turn

    async def _find(self, key: str) -> Entry | None:
        if self._store is None:
            return self._keyed.get(key)
        waiting = [entry for entry in self._entries if entry.key == key]
        return waiting[0] if waiting else await self._store.find(self._record, key)

    async def _unrecorded_ending(self, prompt: Entry) -> str | None:
        """Only a killed turn has no ending, except in the part of a history that has format 1, before any pin."""
        if self._store is None:
            return "cancelled"
        seen = False
        async with aclosing(_pages(self._store, self._record.id, self._record.length)) as pages:
            async for page in pages:
                for entry in page:
                    if seen and entries.is_prompt(entry):
                        return None
                    if not seen and entries.is_pin(entry):
                        return "cancelled"
                    seen = seen or entry.body == prompt.body
        return self._record.stop_reason

    async def read(self, length: int) -> AsyncGenerator[tuple[str | None, Update], None]:
        """The updates in the first `length` saved entries, each with the id of its child session if it has one."""
        if self._store is None:
            return
        reader = entries.EntryReader(step=max(1, min(2 * _JOINED, self.safe_text)))
        async with aclosing(_pages(self._store, self._record.id, length)) as pages:
            async for page in pages:
                for entry in page:
                    child_id, updates = reader.read(entry)
                    for update in updates:
                        yield child_id, update


async def copy_session(store: Store, source: SessionRecord, copy: SessionRecord, state: bytes | None) -> bytes | None:
    """Create the session `copy` with the saved history of `source` and with `state`, which is also returned."""
    length, copy.length = source.length, 0
    with anyio.CancelScope(shield=True):
        await store.create(copy)
    try:
        async with aclosing(_pages(store, source.id, length)) as pages:
            async for page in pages:
                copy.length += len(page)
                await store.save(copy, page, None)
        await store.save(copy, (), state)
    except BaseException:
        with anyio.CancelScope(shield=True), suppress(StoreError):
            await store.delete(copy.id, copy.owner)
        raise
    return state


async def _pages(store: Store, session_id: str, length: int) -> AsyncGenerator[Sequence[Entry], None]:
    start = 0
    while start < length:
        if not (page := (await store.read(session_id, start))[: length - start]):
            raise SessionLost(session_id)
        start += len(page)
        yield page
