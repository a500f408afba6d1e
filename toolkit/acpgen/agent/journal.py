"""A session's history on its way to the store and back.

An entry is the JSON of a v2 update or of an `Edit`, or else streamed text: `say` or `think`, a space, the message id,
a line feed, and plain UTF-8. To escape that text as JSON a second time would slow streaming.
"""

import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

import anyio
import msgspec

from acpgen import v2
from acpgen.agent.store import Entry, SessionLost, SessionRecord, Store
from acpgen.agent.tool import Edit
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError, EncodeError, LimitError, UsageError
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

Update = v2.SessionUpdate | Edit
Chunk = v2.AgentMessageChunk | v2.AgentThoughtChunk

_JOINED = 1 << 16
"""How much streamed text makes one entry."""
_ENVELOPE = 256
_EDIT = b'{"sessionUpdate":"_acpgen/edit"'
_KINDS: dict[bytes, type[Chunk]] = {b"say": v2.AgentMessageChunk, b"think": v2.AgentThoughtChunk}
_VERBS = {kind: verb for verb, kind in _KINDS.items()}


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
        """How much more text `parts` may take. At zero or below, the writer must come by the slow path."""

    def chunk(self, block: v2.ContentBlock) -> Chunk:
        return self.kind(message_id=self.message_id, content=block)


class _Inserted(msgspec.Struct, rename="camel"):
    message_id: str


class Journal:
    """Gathers entries in memory until `save`. What a failed save held is written by the next one."""

    def __init__(self, store: Store, record: SessionRecord, saved_state: Any, max_message_bytes: int) -> None:
        self._store = store
        self._record = record
        self._max_bytes = max_message_bytes
        self.safe_text = (max_message_bytes - _ENVELOPE) // 6
        """Text of this length fits in a message however it is escaped."""
        self._entries: list[Entry] = []
        self._stream: Stream | None = None
        self._saved_state = self._state = saved_state
        self.on_backlog: Callable[[], None] | None = None
        """Called when so much is waiting that a save should not wait for its usual time."""
        self._backlog = 0
        self._saving = anyio.Lock(fast_acquire=True)

    @property
    def unsaved(self) -> bool:
        return bool(self._entries or (self._stream and self._stream.parts) or self._state is not self._saved_state)

    def entry(self, update: Update, key: str | None = None) -> Entry:
        """Raises unless the update can be sent, since one that cannot would break every replay."""
        body = codec.encode(update)
        if len(body) + _ENVELOPE > self._max_bytes:
            raise LimitError(f"an update of {len(body)} bytes is over Limits.max_message_bytes ({self._max_bytes})")
        return Entry(body, key)

    def add(self, update: Update | Entry) -> None:
        entry = update if isinstance(update, Entry) else self.entry(update)
        self._seal()
        self._append(entry)

    def _append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._backlog += len(entry.body)
        if self._backlog > 2 * MIB and self.on_backlog:
            self.on_backlog()

    def follow(self, stream: Stream) -> None:
        """Let a stream gather text, which is kept before whatever is added later."""
        self.interrupt()
        self._stream = stream
        stream.room = _JOINED

    def interrupt(self) -> None:
        """Make the stream's writer come by the slow path next."""
        self._seal()
        if self._stream:
            self._stream.room = 0
            self._stream = None

    def _seal(self) -> None:
        if (stream := self._stream) and stream.parts:
            try:
                text = b"".join(map(str.encode, stream.parts))  # Sending has left each part's UTF-8 cached.
            except UnicodeEncodeError:
                text = codec.to_wire("".join(stream.parts)).encode()
            stream.parts.clear()
            if text:
                self._append(Entry(b"%s %s\n%s" % (_VERBS[stream.kind], stream.message_id.encode(), text)))

    def keep_state(self, state: Any, hint: type[Any]) -> None:
        """Take the state as it is now, for the next save. Raises EncodeError unless a resume could read it back."""
        if not self._store.durable:
            self._state = state
        elif (frozen := codec.encode(state)) != (self._state or b"{}"):
            try:
                codec.decode(frozen, hint)
            except (DecodeError, UsageError) as error:
                raise EncodeError(f"the session's state would not load again as {hint.__name__}: {error}") from None
            self._state = frozen

    async def save(self, prompt: Entry | None = None) -> None:
        """Write what is waiting, and then `prompt`, which is not kept if this fails. It cannot be cancelled."""
        record = self._record
        with anyio.CancelScope(shield=True):
            async with self._saving:
                self._seal()
                self._backlog = 0
                count, state = len(self._entries), self._state
                entries = self._entries + ([prompt] if prompt else [])
                if entries:
                    record.updated_at = now()
                after = msgspec.structs.replace(record, length=record.length + len(entries))
                if prompt:
                    after.stop_reason = "cancelled"
                await self._store.save(after, entries, None if state is self._saved_state else state)
                if prompt:
                    record.stop_reason = after.stop_reason
                record.length, self._saved_state = after.length, state
                del self._entries[:count]

    async def message_for(self, key: str) -> str | None:
        """The id of the prompt that came with this idempotency key (TURN-12)."""
        entry = await self._store.find(self._record, key)
        return None if entry is None else codec.decode(entry.body, _Inserted).message_id

    async def read(self, length: int) -> AsyncGenerator[Update, None]:
        """The updates in the first `length` saved entries."""
        start = 0
        while start < length:
            if not (page := (await self._store.read(self._record.id, start))[: length - start]):
                raise SessionLost(self._record.id)
            start += len(page)
            for entry in page:
                for update in self._decode(entry.body):
                    yield update

    def _decode(self, body: bytes) -> list[Update]:
        if not body.startswith(b"{"):
            head, _, rest = body.partition(b"\n")
            verb, message_id = head.split()
            stream, text = Stream(_KINDS[verb], message_id.decode()), rest.decode()
            step = max(1, min(2 * _JOINED, self.safe_text))
            return [stream.chunk(v2.TextContent(text=text[at : at + step])) for at in range(0, len(text), step)]
        try:
            return [codec.decode(body, Edit if body.startswith(_EDIT) else v2.SessionUpdate)]
        except DecodeError as error:
            log.warning("left an invalid update out of a replay: %s", error)
            return []
