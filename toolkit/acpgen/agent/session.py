"""A session, as the agent's own code sees it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic

from acpgen.agent.declared import MODE
from acpgen.agent.late import v2
from acpgen.rpc.errors import UsageError

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from acpgen.agent.live import Live

    S = TypeVar("S", default=dict[str, Any])
else:
    from typing import TypeVar

    S = TypeVar("S")

_TITLE_LENGTH = 200


def as_title(text: str) -> str:
    """One short line of printable text."""
    words = " ".join(text.lstrip()[: _TITLE_LENGTH * 4].split())
    return "".join(c for c in words if c.isprintable() or c == "\N{ZWJ}")[:_TITLE_LENGTH].strip()


class Session(Generic[S]):
    """One conversation, while it is open on one connection."""

    def __init__(self, live: Live, state: S, mcp_servers: Sequence[v2.McpServer]) -> None:
        self._live = live
        self.id = live.record.id
        self.cwd = live.record.cwd
        self.peer = live.peer
        self.client = live.peer.client
        """The generated stubs. What is sent through them is not kept in the history."""
        self.caller = live.peer.caller
        """On a server, who the session belongs to."""
        self.mcp_servers = mcp_servers
        """As the client gave them when it made or resumed the session. They are never stored."""
        self.state = state
        """Yours. It is saved when a turn ends and when the session closes, and comes back on resume."""
        self.resources: Any = None
        """What the lifespan yielded."""

    @property
    def additional_directories(self) -> Sequence[str]:
        return tuple(self._live.record.additional_directories)

    @property
    def title(self) -> str | None:
        """The user's title, else the agent's, else the start of the first prompt."""
        return self._live.record.user_title or self._live.record.title

    @property
    def config(self) -> Mapping[str, str | bool]:
        """The current value of each declared option."""
        return MappingProxyType(self._live.record.config)

    @property
    def mode(self) -> str:
        if not isinstance(mode := self.config.get(MODE), str):
            raise UsageError("this agent has no modes: declare them with agent.modes(...)")
        return mode

    def path(self, path: str | os.PathLike[str]) -> str:
        """A path made absolute against `cwd`, as the protocol wants it. This does not confine it."""
        return os.path.normpath(os.path.join(self.cwd, path))

    async def set_config(self, option_id: str, value: str | bool) -> None:
        """Change an option, and tell the client."""
        option = self._live.declared.options.get(option_id)
        if option is None or not option.allows(value):
            raise UsageError(f"{option_id!r} is not a declared option, or the value is not one of its choices")
        await self._live.configure(option_id, value)
        await self._live.post(self._live.voice.config_changed(option_id))

    async def set_mode(self, mode: str) -> None:
        await self.set_config(MODE, mode)

    async def set_title(self, title: str) -> None:
        """Name the session, unless the user has."""
        record = self._live.record
        record.title = as_title(title) or None
        await self._live.save()
        if record.user_title is None:
            await self.send(v2.SessionInfoUpdate(title=record.title))

    async def send(self, update: v2.SessionUpdate) -> None:
        """Send any v2 update, during a turn or between turns, and keep it in the history.

        Raises:
            CapabilityError: The connection is v1, which cannot express it.
            UsageError: It is one that the library owns: a state, a replay marker or the config options.
        """
        self._live.check_users(update)
        await self._live.send(update)
        self._live.keep_saving()
