"""The options and slash commands of a session: those that the agent declares, and the session's own."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

import msgspec

from acpgen import v2
from acpgen._shared.additions import Extra, with_extra
from acpgen.rpc.errors import UsageError

V = TypeVar("V", bound=str | bool, covariant=True)

Reply = Awaitable[v2.StopReason | None]

MODE = "mode"
"""The id of the option that is also the session's mode."""


class Choice(msgspec.Struct, frozen=True):
    """One value of an option. Clients show its `name`, or else the value, under the heading `group`."""

    value: str
    name: str | None = None
    description: str | None = None
    group: str | None = None
    meta: dict[str, Any] | None = None
    extra: Extra = None


Choices = Mapping[str, str] | Sequence[str | Choice]
"""Values, `Choice`s, or names by value."""


class Option(Generic[V]):
    """A setting: one of `choices`, or else a boolean. The default is the first choice, or False."""

    @overload
    def __init__(
        self: "Option[str]",
        option_id: str,
        name: str,
        choices: Choices,
        *,
        default: str | None = None,
        description: str | None = None,
        category: str | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Option[bool]",
        option_id: str,
        name: str,
        choices: None = None,
        *,
        default: bool | None = None,
        description: str | None = None,
        category: str | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> None: ...
    def __init__(
        self,
        option_id: str,
        name: str,
        choices: Choices | None = None,
        *,
        default: str | bool | None = None,
        description: str | None = None,
        category: str | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> None:
        given = [Choice(*pair) for pair in choices.items()] if isinstance(choices, Mapping) else choices or ()
        listed = [Choice(choice) if isinstance(choice, str) else choice for choice in given]
        self.id = option_id
        self.choices = {choice.value: choice for choice in listed}
        """By value. Empty for a boolean."""
        self.default = next(iter(self.choices), False) if default is None else default
        if isinstance(choices, str) or not (listed or choices is None) or not self.allows(self.default):
            raise UsageError(f"the option {option_id!r} needs a list of choices with its default, or a boolean default")
        self._labels: dict[str, Any] = {"name": name, "description": description, "category": category, "meta": meta}
        self._extra = extra
        self._listed = _listed(self.choices.values())

    def allows(self, value: object) -> bool:
        return isinstance(value, str) and value in self.choices if self.choices else isinstance(value, bool)

    def shown(self, value: str | bool) -> v2.SessionConfigOption:
        """The option as clients get it."""
        option: v2.SessionConfigOption
        if isinstance(value, bool):
            option = v2.SessionConfigBoolean(config_id=self.id, current_value=value, **self._labels)
        else:
            option = v2.SessionConfigSelect(
                config_id=self.id, current_value=value, options=self._listed, **self._labels
            )
        return with_extra(option, self._extra)


def _listed(choices: Iterable[Choice]) -> v2.SessionConfigSelectOptions:
    groups: dict[str | None, list[v2.SessionConfigSelectOption]] = {}
    for each in choices:
        choice = v2.SessionConfigSelectOption(
            value=each.value, name=each.name or each.value, description=each.description, meta=each.meta
        )
        groups.setdefault(each.group, []).append(with_extra(choice, each.extra))
    if not any(groups):
        return [choice for group in groups.values() for choice in group]
    # The protocol has a flat list or a list of groups, and no mixture.
    return [
        v2.SessionConfigSelectGroup(group_id=name or "other", name=name or "Other", options=members)
        for name, members in groups.items()
    ]


class Command(msgspec.Struct, frozen=True):
    """A slash command. Its function gets the turn and the text after the name, of which `hint` tells the user.

    Without a function the command is only offered, and the prompt function gets it as any other prompt.
    """

    name: str
    description: str
    function: Callable[[Any, str], Reply] | None = None
    hint: str | None = None
    meta: dict[str, Any] | None = None
    extra: Extra = None

    def __post_init__(self) -> None:
        if self.name.split() != [self.name] or self.name[0] == "/":
            raise UsageError(f"{self.name!r} cannot name a command: leave out the slash and any whitespace")

    def shown(self) -> v2.Command:
        hint = v2.TextCommandInput(hint=self.hint) if self.hint else None
        return with_extra(
            v2.Command(name=self.name, description=self.description, input=hint, meta=self.meta), self.extra
        )


class Settings:
    """A session's own option or command takes the place of a declared one with the same name. None removes it."""

    def __init__(
        self, options: Mapping[str, Option[Any]], commands: Mapping[str, Command], values: dict[str, str | bool]
    ) -> None:
        self._declared_options, self._declared_commands = options, commands
        self.own_options: dict[str, Option[Any] | None] = {}
        self.own_commands: dict[str, Command | None] = {}
        self.sent_commands: Sequence[v2.AvailableCommand] = ()
        """Those of the last list that the agent's code sent as an update."""
        self._values = values
        """As they are saved. One that its option does not allow now is kept, as the choices may come back."""
        self.told = False
        """Whether the client has had the lists, and so must hear of each change."""
        for option in options.values():
            values.setdefault(option.id, option.default)

    def option(self, option_id: str) -> Option[Any] | None:
        return self.own_options.get(option_id, self._declared_options.get(option_id))

    def command(self, name: str) -> Command | None:
        return self.own_commands.get(name, self._declared_commands.get(name))

    def current(self) -> dict[str, str | bool]:
        return {option.id: value for option, value in self._options()}

    async def change(self, option_id: str, value: str | bool, save: Callable[[], Awaitable[None]]) -> None:
        """Set a value, unless it cannot be saved."""
        before = self._values.get(option_id)
        self._values[option_id] = value
        try:
            await save()
        except BaseException:
            if before is None:
                self._values.pop(option_id, None)
            else:
                self._values[option_id] = before
            raise

    def update(self, *, commands: bool) -> v2.AvailableCommandsUpdate | v2.ConfigOptionUpdate:
        """What tells a client of a change to the commands, or else to the options."""
        if commands:
            return v2.AvailableCommandsUpdate(available_commands=self.shown_commands())
        return v2.ConfigOptionUpdate(config_options=self.shown_options())

    def shown_options(self) -> list[v2.SessionConfigOption]:
        return [option.shown(value) for option, value in self._options()]

    def shown_commands(self) -> list[v2.AvailableCommand]:
        commands = {**self._declared_commands, **self.own_commands}
        shown: dict[str, v2.AvailableCommand] = {name: each.shown() for name, each in commands.items() if each}
        return list((shown | {each.name: each for each in self.sent_commands}).values())

    def _options(self) -> list[tuple[Option[Any], str | bool]]:
        return [
            (option, value if option.allows(value := self._values.get(option.id, option.default)) else option.default)
            for option in {**self._declared_options, **self.own_options}.values()
            if option
        ]
