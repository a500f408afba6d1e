"""A session, as the agent's own code sees it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import GenericAlias, MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from msgspec.structs import replace

from acpgen import v2
from acpgen._shared.additions import Extra
from acpgen._shared.values import absolute_path, new_id
from acpgen.agent._declared import Resource
from acpgen.agent._peer import Peer
from acpgen.agent._prompt_text import as_title, prompt_text
from acpgen.agent._settings import MODE, Choices, Command, Option, Settings, V
from acpgen.agent._updates import Updates, users_update
from acpgen.agent.store import SessionRecord
from acpgen.rpc.errors import AcpError, UsageError, printable
from acpgen.rpc.log import log

if TYPE_CHECKING:
    import typing_extensions

    S = typing_extensions.TypeVar("S", default=dict[str, Any])
    R = typing_extensions.TypeVar("R", default=Any)
else:
    S, R = TypeVar("S"), TypeVar("R")

T = TypeVar("T")


class SessionTypes(Generic[S, R]):
    """The types of a session's `state` and `resources`. Either may be left out."""

    if not TYPE_CHECKING:
        # Python 3.11 and 3.12 know no defaults for type parameters, and would insist on both.
        __class_getitem__ = classmethod(GenericAlias)


class Session(SessionTypes[S, R]):
    """One conversation, while it is open on one connection."""

    resources: R = None  # type: ignore[assignment]
    """What the lifespan yielded."""
    mcp_servers: Sequence[v2.McpServer] = ()
    """As the client gave them when it made or resumed the session. They are never stored."""
    system_prompt: v2.SystemPrompt | None = None
    """The client's instructions, as it gave them when it made or resumed the session. See `instructions`."""
    meta: Mapping[str, Any] = MappingProxyType({})
    """The `_meta` of the request that made or resumed the session."""
    forked_from: str | None = None
    """The id of the session that this one has just been copied from. None again after a resume."""

    def __init__(
        self,
        peer: Peer,
        record: SessionRecord,
        state: S,
        settings: Settings,
        updates: Updates,
        resources: Mapping[Resource[Any], Any],
    ) -> None:
        self._record = record
        self._settings = settings
        self._updates = updates
        self._resources = resources
        self.id = record.id
        self.cwd = record.cwd
        self.peer = peer
        self.client = peer.client
        """The generated stubs. What is sent through them is not kept in the history."""
        self.caller = peer.caller
        """On a server, who the session belongs to."""
        self.state = state
        """Yours. It is saved when a turn ends and when the session closes, and comes back on resume."""

    @property
    def additional_directories(self) -> Sequence[str]:
        return tuple(self._record.additional_directories)

    def path(self, path: str | os.PathLike[str]) -> str:
        """A path made absolute against `cwd`, by the rules of the client's system. This does not confine it."""
        return absolute_path(self.cwd, path)

    def instructions(self, own: str = "") -> str:
        """Your instructions for the model, followed or replaced by the client's system prompt, as it asks."""
        if self.system_prompt is None:
            return own
        theirs = prompt_text(self.system_prompt.content)
        return theirs if self.system_prompt.mode == "override" or not own else f"{own}\n\n{theirs}"

    @overload
    def get(self, what: Option[V]) -> V: ...
    @overload
    def get(self, what: Resource[T]) -> T: ...
    def get(self, what: Option[Any] | Resource[Any]) -> Any:
        """The value of an option or a resource in this session, with its type."""
        if isinstance(what, Option):
            if (value := self.config.get(what.id)) is None:
                raise UsageError(f"this session has no option {what.id!r}")
            return value
        if what not in self._resources:
            raise UsageError("this resource is not set up yet: they are set up in the order of their declaration")
        return self._resources[what]

    async def send(self, update: v2.SessionUpdate, *, envelope: Extra = None) -> None:
        """Send any v2 update, during a turn or between turns, and keep it in the history.

        A list of commands is offered beside those that are declared or added. `envelope` gives more members for the
        notification around the update, such as `_meta`. The history does not keep those.

        Raises:
            CapabilityError: The connection is v1, which cannot express it.
            UsageError: It is one that the library owns: a state, a replay marker or the config options.
        """
        update = users_update(update)
        if isinstance(update, v2.AvailableCommandsUpdate):
            self._settings.sent_commands = update.available_commands
            if self._settings.told:
                await self._updates.send(replace(update, available_commands=self._settings.shown_commands()), envelope)
        else:
            await self._updates.send(update, envelope)
            self._updates.saver.keep_saving()

    def warn(self, title: str, description: str) -> None:
        """Tell the user of a problem outside any turn's work, in a way that every client shows. It is also logged.

        A client that takes no notices sees a failed tool call, in the running turn or at the start of the next.
        """
        title, description = printable(title), printable(description)
        log.warning("%r: %r", title, description)
        with suppress(AcpError):  # The session or its connection may have closed.
            if self.peer.can("notice"):
                self._updates.tell(v2.Notice(severity="warning", title=title, description=description))
            else:
                text = v2.Content(content=v2.TextContent(text=description))
                call = v2.ToolCallUpdate(tool_call_id=new_id(), title=title, status="failed", content=[text])
                self._updates.tell_in_turn(call)

    # The title

    @property
    def title(self) -> str | None:
        """The user's title, else the agent's, else the start of the first prompt."""
        return self._record.user_title or self._record.title

    async def set_title(self, title: str) -> None:
        """Name the session, unless the user has."""
        self._record.title = as_title(title) or None
        await self._updates.saver.save()
        if self._record.user_title is None:
            self._updates.tell(v2.SessionInfoUpdate(title=self._record.title))

    # Options and commands

    @property
    def config(self) -> Mapping[str, str | bool]:
        """The current value of each option."""
        return MappingProxyType(self._settings.current())

    @property
    def mode(self) -> str:
        if not isinstance(mode := self.config.get(MODE), str):
            raise UsageError("this agent has no modes: declare them with agent.modes(...)")
        return mode

    async def set_config(self, option_id: str, value: str | bool) -> None:
        """Change an option, and tell the client."""
        option = self._settings.option(option_id)
        if option is None or not option.allows(value):
            raise UsageError(f"{option_id!r} is not a declared option, or the value is not one of its choices")
        await self._settings.change(option_id, value, self._updates.saver.save)
        await self._announce()

    async def set_mode(self, mode: str) -> None:
        await self.set_config(MODE, mode)

    async def set_modes(self, choices: Choices, *, default: str | None = None) -> None:
        """Give this session other modes than the agent declared."""
        await self.add_options(Option(MODE, "Mode", choices, default=default, category=MODE))

    async def add_options(self, *options: Option[Any]) -> None:
        """Offer more options in this session, or replace some. A current value stays if it is still a choice."""
        self._settings.own_options |= {option.id: option for option in options}
        await self._announce()

    async def remove_options(self, *option_ids: str) -> None:
        self._settings.own_options |= dict.fromkeys(option_ids)
        await self._announce()

    async def add_commands(self, *commands: Command) -> None:
        """Offer more commands in this session, or replace some."""
        self._settings.own_commands |= {command.name: command for command in commands}
        await self._announce(commands=True)

    async def remove_commands(self, *names: str) -> None:
        self._settings.own_commands |= dict.fromkeys(names)
        self._settings.sent_commands = [each for each in self._settings.sent_commands if each.name not in names]
        await self._announce(commands=True)

    async def _announce(self, *, commands: bool = False) -> None:
        if self._settings.told:
            self._updates.tell(self._settings.update(commands=commands))
            await self._updates.connection.drain()

    # Remembered permissions

    @property
    def permissions(self) -> Mapping[str, bool]:
        """The user's "always" answers, by the string that was given as `remember`."""
        return MappingProxyType(self._record.permissions)

    async def forget_permissions(self, *keys: str) -> None:
        """Revoke these "always" answers, or with no key all of them, so that the user is asked again."""
        for key in keys or list(self._record.permissions):
            self._record.permissions.pop(key, None)
        await self._updates.saver.save()
