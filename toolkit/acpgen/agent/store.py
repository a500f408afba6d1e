"""What an agent needs from the place that keeps its sessions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec

from acpgen._shared.values import new_id
from acpgen.rpc.errors import Code, RpcError


class StoreError(RpcError):
    """The store cannot do what was asked. The text goes to the client, so it names no address and no content.

    The client gets `reason` in the error's data. The default tells it that a later attempt may succeed.
    """

    def __init__(self, message: str, reason: str = "store_unavailable") -> None:
        super().__init__(Code.INTERNAL_ERROR, message, {"reason": reason})


class StoreFull(StoreError):
    """The caller has reached a limit of the store, which the text names. Nothing was written."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "store_full")


class SessionExists(StoreError):
    """A new session was given the id of another."""

    def __init__(self) -> None:
        super().__init__("A session with this id exists already", "session_exists")


class SessionNotFound(RpcError):
    """The session is unknown, is another caller's, or is not active on this connection."""

    def __init__(self, session_id: str, message: str = "Session not found") -> None:
        super().__init__(Code.NOT_FOUND, message, {"sessionId": session_id})


class SessionLost(SessionNotFound):
    """A write was refused, because its writer no longer holds the session."""

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id, "The session was resumed elsewhere, or deleted")


class SessionRecord(msgspec.Struct, kw_only=True):
    """The small facts of a session. MCP servers are left out: they hold secrets, and each resume restates them."""

    id: str
    owner: str | None
    """The caller who made it; None on stdio, and on a server that does not name its callers."""
    writer: str
    """A random token of whoever opened it last. Only that one may save."""
    cwd: str
    additional_directories: list[str] = []
    updated_at: int = 0
    """Microseconds since the Unix epoch."""
    length: int = 0
    """How many entries its history has."""
    title: str | None = None
    user_title: str | None = None
    """Set by `rename` alone, and shown in place of `title`."""
    config: dict[str, str | bool] = {}
    permissions: dict[str, bool] = {}
    stop_reason: str | None = None
    """How the last turn ended. Until it has, this is `cancelled`, which is what a killed process leaves."""
    meta: dict[str, Any] = {}
    """Any other JSON that the agent keeps for the session."""


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One item of history: opaque bytes and, if it must be found again, a key such as an idempotency key."""

    body: bytes
    key: str | None = None


class Store(ABC):
    """Keeps sessions between connections. Each method is atomic, ends in bounded time, and may raise `StoreError`.

    A method that takes an `owner` treats another owner's session as absent. Records pass by value, and state is JSON
    bytes.
    """

    durable: bool = True
    """Whether sessions outlive the process. If so, a running turn is saved each second."""

    @abstractmethod
    async def create(self, record: SessionRecord) -> None:
        """Add a session, held by `record.writer`."""

    @abstractmethod
    async def get(self, session_id: str, owner: str | None) -> SessionRecord | None: ...

    @abstractmethod
    async def claim(self, session_id: str, owner: str | None, writer: str) -> tuple[SessionRecord, Any] | None:
        """Make `writer` the only one who may save, whoever held the session. Return it and its last saved state."""

    async def peek(self, session_id: str, owner: str | None) -> tuple[SessionRecord, Any] | None:
        """A session and its last saved state, for a fork. Override this if several nodes share the store.

        The default has to claim the session, which stops a turn that another node is running.
        """
        if claimed := await self.claim(session_id, owner, new_id()):
            await self.release(claimed[0])
        return claimed

    @abstractmethod
    async def save(self, record: SessionRecord, entries: Sequence[Entry], state: Any) -> None:
        """Write the record (but for `user_title`), the state unless it is None, and the last entries of the history.

        `record.length` counts `entries` already. They replace anything from their first position on, so a save whose
        outcome was unknown can be repeated.

        Raises:
            SessionLost: `record.writer` does not hold the session. Nothing was written.
        """

    async def release(self, record: SessionRecord) -> None:  # noqa: B027
        """Note that `record.writer` has closed the session. A writer that is killed never says so."""

    @abstractmethod
    async def read(self, session_id: str, start: int) -> Sequence[Entry]:
        """A page of the history from position `start` on. It is empty only past the end."""

    @abstractmethod
    async def find(self, record: SessionRecord, key: str) -> Entry | None:
        """The entry with this key, among the first `record.length`."""

    @abstractmethod
    async def page(
        self, owner: str | None, cwd: str | None, before: tuple[int, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        """The owner's sessions in falling order of `(updated_at, id)`, from below `before`.

        A `cwd` of Windows, such as `C:\\work`, matches in any case.
        """

    @abstractmethod
    async def rename(self, session_id: str, owner: str | None, title: str) -> bool:
        """Set `user_title`, whoever holds the session. False if it is absent."""

    @abstractmethod
    async def delete(self, session_id: str, owner: str | None) -> None:
        """Remove a session and its history, if it is there."""
