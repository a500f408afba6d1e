"""What the entries of a session's history hold, and how they are read back.

An entry is one of these:

- The JSON of a v2 update, or of an `Edit`.
- The same inside a `ChildEntry`, if it belongs to a child session.
- Streamed text: `say` or `think`, a space, the message id, a line feed, and plain UTF-8. To escape that text as JSON a
  second time would slow streaming.
- The JSON of a `Pin`, which names the schema of the updates that follow it, or of an `Ending`. Neither is replayed.
"""

import threading
from typing import Any

import msgspec

from acpgen import v2
from acpgen._shared.patches import git_patch, git_patch_async, is_quick
from acpgen.agent.store import Entry
from acpgen.conversions import adopt
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError
from acpgen.rpc.limits import MIB
from acpgen.rpc.log import log

Chunk = v2.AgentMessageChunk | v2.AgentThoughtChunk

_CHUNK_KINDS: dict[bytes, type[Chunk]] = {b"say": v2.AgentMessageChunk, b"think": v2.AgentThoughtChunk}
_VERBS = {kind: verb for verb, kind in _CHUNK_KINDS.items()}
_EDIT, _CHILD, _PIN, _ENDING = (
    b'{"sessionUpdate":"_acpgen/%s"' % name for name in (b"edit", b"child", b"pin", b"ending")
)
_STORED = "acpgen/stored"
"""The key in `_meta` under which a replay gives an update as it was stored, if today's schema cannot hold all of it."""


class Edit(msgspec.Struct, tag_field="sessionUpdate", tag="_acpgen/edit", omit_defaults=True):
    """A diff as the history keeps it. v1 needs both texts, and a v2 patch cannot give them back."""

    tool_call_id: str
    path: str
    old: str | None
    new: str | None
    patch: str | None = None

    async def make_patch(self) -> None:
        """The patch is made once, and is saved with the edit from then on."""
        if self.patch is None and (old := self.old) != (new := self.new):
            quick = is_quick(old, new)
            self.patch = git_patch(self.path, old, new) if quick else await _slow_patches.get(self.path, old, new)

    def diff(self) -> v2.Diff:
        """The edit in v2's form, after `make_patch`."""
        old, new = self.old, self.new
        change = v2.AddDiffChange if old is None else v2.DeleteDiffChange if new is None else v2.ModifyDiffChange
        diff = v2.Diff(changes=[change(path=self.path, file_type="text")])
        if self.patch is not None:
            diff.patch = v2.DiffPatch(format="git_patch", text=self.patch)
        return diff


Update = v2.SessionUpdate | Edit


class ChildEntry(msgspec.Struct, tag_field="sessionUpdate", tag="_acpgen/child", rename="camel"):
    """An update of a child session, which is kept in its root's history."""

    session_id: str
    update: msgspec.Raw


class _RecentPatches:
    """The latest patches of large texts. An edit that was saved in v1 has none, and each v2 replay needs it."""

    def __init__(self, max_characters: int) -> None:
        self._max_characters = max_characters
        self._patches: dict[bytes, str] = {}
        self._lock = threading.Lock()

    async def get(self, path: str, old: str | None, new: str | None) -> str:
        from hashlib import sha256

        key = sha256(codec.encode([path, old, new])).digest()
        if (patch := self._patches.get(key)) is None:
            patch = await git_patch_async(path, old, new)
            with self._lock:
                self._patches[key] = patch
                while sum(map(len, self._patches.values())) > self._max_characters:
                    del self._patches[next(iter(self._patches))]
        return patch


_slow_patches = _RecentPatches(8 * MIB)


class Pin(msgspec.Struct, tag_field="sessionUpdate", tag="_acpgen/pin", frozen=True):
    """A published v2 schema. v2 is a draft, so a later one may not decode what this one allowed."""

    version: str
    sha256: str


class Ending(msgspec.Struct, tag_field="sessionUpdate", tag="_acpgen/ending"):
    """How a turn ended, kept for a repeat of its prompt. `error` is a code, a message and data."""

    stop_reason: str
    error: tuple[int, str, Any] | None = None


_CURRENT_PIN = Pin(v2.PIN["version"], v2.PIN["sha256"])
_FORMAT_1_PIN = Pin("2.14.0", "6c644be6ba659c09916dfc18700348d64472ad0534da1c83c8ed104eeb178963")
"""The schema of the entries that no `Pin` precedes."""

PIN_ENTRY = Entry(codec.encode(_CURRENT_PIN))


def text_entry(kind: type[Chunk], message_id: str, text: bytes) -> Entry:
    return Entry(b"%s %s\n%s" % (_VERBS[kind], message_id.encode(), text))


def is_pin(entry: Entry) -> bool:
    return entry.body.startswith(_PIN)


def is_prompt(entry: Entry) -> bool:
    return entry.body.startswith(b'{"sessionUpdate":"user_message"')


def read_ending(entry: Entry | None) -> Ending | None:
    return msgspec.json.decode(entry.body, type=Ending) if entry and entry.body.startswith(_ENDING) else None


class EntryReader:
    """Turns one history's entries, in order, into updates of today's schema. Text comes in chunks of `step` letters."""

    def __init__(self, step: int) -> None:
        self._step = step
        self._pin = _FORMAT_1_PIN
        self._position = 0

    def read(self, entry: Entry) -> tuple[str | None, list[Update]]:
        """The id of the child session that an entry belongs to, if any, and its updates."""
        self._position += 1
        if not entry.body.startswith(_CHILD):
            return None, self._updates(entry.body)
        child = msgspec.json.decode(entry.body, type=ChildEntry)
        return child.session_id, self._updates(bytes(child.update))

    def _updates(self, body: bytes) -> list[Update]:
        if not body.startswith(b"{"):
            head, _, rest = body.partition(b"\n")
            verb, _, message_id = head.partition(b" ")
            return self._chunks(_CHUNK_KINDS[verb], message_id.decode(), rest.decode())
        if body.startswith(_EDIT):
            return [codec.decode(body, Edit)]
        if body.startswith(_PIN):
            self._pin = codec.decode(body, Pin)
        return [] if body.startswith((_PIN, _ENDING)) else self._update(body)

    def _chunks(self, kind: Any, message_id: str, text: str) -> list[Update]:
        starts = range(0, len(text), self._step)
        return [kind(message_id=message_id, content=v2.TextContent(text=text[at : at + self._step])) for at in starts]

    def _update(self, body: bytes) -> list[Update]:
        try:
            update: v2.SessionUpdate = codec.decode(body, v2.SessionUpdate)
        except DecodeError as error:
            return self._as_text(body, str(error))
        if self._pin == _CURRENT_PIN and codec.encode(update) == body:
            return [update]
        stored = msgspec.json.decode(body)
        if self._pin == _CURRENT_PIN:  # It has members of the agent's own package, which the decoder passed over.
            return [adopt(stored, v2.SessionUpdate)]
        if isinstance(update, v2.OtherSessionUpdate) and not stored["sessionUpdate"].startswith("_"):
            return self._as_text(body, "its kind is unknown")
        if (wire := codec.to_wire(update)) == stored:
            return [update]
        # The decoder skips members and list items that it does not know, and they must not vanish.
        wire["_meta"] = {**(wire.get("_meta") or {}), _STORED: stored}
        return [codec.from_wire(wire, v2.SessionUpdate)]

    def _as_text(self, body: bytes, why: str) -> list[Update]:
        """Show the JSON of an update that today's schema cannot express, as a message from the same side."""
        log.warning("replayed an update of schema %s as text: %s", self._pin.version, why)
        kind = v2.UserMessageChunk if body.startswith(b'{"sessionUpdate":"user_') else v2.AgentMessageChunk
        text = f"Saved under ACP schema {self._pin.version}:\n\n```json\n{body.decode()}\n```\n"
        return self._chunks(kind, f"stored-{self._position}", text)
