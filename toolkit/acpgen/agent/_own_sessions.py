"""Sessions that the agent keeps in storage of its own."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from acpgen._shared.values import new_id, same_folder
from acpgen.agent._journal import now
from acpgen.agent._output import History
from acpgen.agent._peer import Peer
from acpgen.agent._session import Session
from acpgen.agent._session_setup import one_spelling
from acpgen.agent.store import SessionRecord
from acpgen.rpc.errors import UsageError

EPOCH = datetime.fromtimestamp(0, UTC)
LISTED_META = "acpgen/listed"
"""The key in a record's `meta` of the `_meta` that a listing gives it."""


class SavedSession(msgspec.Struct, kw_only=True):
    """What the library needs to know of one of your sessions. Only `id` and `cwd` are required."""

    id: str
    cwd: str
    title: str | None = None
    renamed: bool = False
    """Whether the title is the user's, which `session.set_title` then leaves alone."""
    updated_at: datetime | None = None
    """When it was last used. Without a time zone it is local time."""
    owner: str | None = None
    """On a server, the `peer.caller` who made it. To any other caller it does not exist."""
    config: dict[str, str | bool] = {}
    permissions: dict[str, bool] = {}
    meta: dict[str, Any] | None = None
    """Its `_meta` in a listing."""


class OwnSessions(ABC):
    """Subclass this and give it as `Agent(store=...)`. The library then keeps no history and no state."""

    @abstractmethod
    async def list(self, peer: Peer, cwd: str | None) -> Iterable[SavedSession]:
        """The sessions, in any order. The library keeps those of the caller and of `cwd`, and sorts and pages them."""

    @abstractmethod
    async def load(self, peer: Peer, session_id: str, cwd: str | None) -> SavedSession | None:
        """One session, or None. `cwd` is the request's, if it has one. The id comes from the client: check its form."""

    async def create(self, peer: Peer, cwd: str, forked_from: str | None) -> str:
        """Start a session, or a copy of one, and return its id, which no other session may have."""
        return new_id(16)

    async def replay(self, session: Session[Any], history: History) -> None:  # noqa: B027
        """Tell the conversation so far. The session's lifespan has begun."""

    async def save(self, peer: Peer, saved: SavedSession) -> None:  # noqa: B027
        """Called for a new session, after each turn, and when the title, an option or a permission has changed.

        Clients may rename sessions only if you define this.
        """

    async def delete(self, peer: Peer, session_id: str) -> None:  # noqa: B027
        """Remove a session that `load` has found. Clients may delete sessions only if you define this."""


def defines(sessions: OwnSessions, name: str) -> bool:
    return getattr(type(sessions), name) is not getattr(OwnSessions, name)


class OwnCatalog:
    """Presents an agent's own sessions to one connection as a `Store` presents its records."""

    def __init__(self, sessions: OwnSessions, peer: Peer, open_record: Callable[[str], SessionRecord | None]) -> None:
        self.sessions = sessions
        self._peer = peer
        self._open_record = open_record

    async def new_id(self, cwd: str, forked_from: str | None) -> str:
        if not (isinstance(session_id := await self.sessions.create(self._peer, cwd, forked_from), str) and session_id):
            raise UsageError("OwnSessions.create must return the session's id as a string")
        return session_id

    async def save(self, record: SessionRecord) -> None:
        record.updated_at = now()
        saved = SavedSession(
            id=record.id,
            cwd=record.cwd,
            title=record.user_title or record.title,
            renamed=record.user_title is not None,
            updated_at=EPOCH + timedelta(microseconds=record.updated_at),
            owner=record.owner,
            config=dict(record.config),
            permissions=dict(record.permissions),
            meta=record.meta.get(LISTED_META),
        )
        await self.sessions.save(self._peer, saved)

    async def get(self, session_id: str, owner: str | None) -> SessionRecord | None:
        """An open session is known even if the agent stores nothing before its first turn."""
        if record := self._open_record(session_id):
            return record
        saved = await self.sessions.load(self._peer, session_id, getattr(self._peer.request.params, "cwd", None))
        return None if saved is None or saved.owner != owner else _record(msgspec.structs.replace(saved, id=session_id))

    async def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, None] | None:
        record = await self.get(session_id, owner)
        return None if record is None else (msgspec.structs.replace(record, writer=writer), None)

    async def release(self, record: SessionRecord) -> None:
        pass

    async def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        found = [
            record
            for record in map(_record, await self.sessions.list(self._peer, cwd))
            if record.owner == owner
            and (cwd is None or same_folder(cwd, record.cwd))
            and (before is None or (record.updated_at, record.id) < before)
        ]
        return heapq.nlargest(limit, found, key=lambda record: (record.updated_at, record.id))

    async def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        if record := await self.get(session_id, owner):
            await self.save(msgspec.structs.replace(record, user_title=title))
        return record is not None

    async def delete(self, session_id: str, owner: str | None) -> None:
        await self.sessions.delete(self._peer, session_id)


def _record(saved: SavedSession) -> SessionRecord:
    used = saved.updated_at and (saved.updated_at.astimezone(UTC) - EPOCH) // timedelta(microseconds=1)
    return SessionRecord(
        id=saved.id,
        owner=saved.owner,
        writer="",
        cwd=one_spelling(str(saved.cwd)),
        updated_at=max(0, used or 0),
        title=saved.title,
        user_title=saved.title if saved.renamed else None,
        config=dict(saved.config),
        permissions=dict(saved.permissions),
        meta={LISTED_META: saved.meta} if saved.meta else {},
    )
