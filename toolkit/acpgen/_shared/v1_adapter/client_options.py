"""A session's config options as a v1 client sees them: also as modes, and with booleans that it may not know."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from acpgen import v1, v2
from acpgen.conversions import Context, adopt, to_v1
from acpgen.rpc import codec

_MODE = "mode"
_SWITCH = {"false": "Off", "true": "On"}


class V1Options:
    """Remembers the options that the client was last shown, to read its requests by them."""

    def __init__(self, context: Context, *, takes_booleans: bool) -> None:
        self._context = context
        self._takes_booleans = takes_booleans
        self._switches: set[str] = set()
        self.mode_id = _MODE
        """The id of the option that stands for the session's mode."""
        self.modes: v1.SessionModeState | None = None

    def shown(self, options: Sequence[v2.SessionConfigOption]) -> list[v1.SessionConfigOption]:
        """The options in v1. This also brings `modes` up to date."""
        if not self._takes_booleans:
            self._switches = {each.config_id for each in options if isinstance(each, v2.SessionConfigBoolean)}
            options = [_as_select(each) if isinstance(each, v2.SessionConfigBoolean) else each for each in options]
        update = to_v1.config_option_update(v2.ConfigOptionUpdate(config_options=options), self._context)
        selects = [each for each in update.config_options if isinstance(each, v1.SessionConfigSelect)]
        modes = [each for each in selects if each.id == _MODE] or [each for each in selects if each.category == _MODE]
        self.mode_id, self.modes = (modes[0].id, _as_modes(modes[0])) if modes else (_MODE, None)
        return list(update.config_options)

    def changed(self, update: v2.ConfigOptionUpdate) -> list[v1.SessionUpdate]:
        before = self.modes
        empty = to_v1.config_option_update(replace(update, config_options=[]), self._context)
        return [replace(empty, config_options=self.shown(update.config_options)), *self.mode_change(before)]

    def mode_change(self, before: v1.SessionModeState | None) -> list[v1.SessionUpdate]:
        if self.modes is None or (before is not None and before.current_mode_id == self.modes.current_mode_id):
            return []
        return [v1.CurrentModeUpdate(current_mode_id=self.modes.current_mode_id)]

    def request(self, params: v2.SetSessionConfigOptionRequest) -> v2.SetSessionConfigOptionRequest:
        """A choice of On or Off as the boolean that it stands for."""
        if params.config_id not in self._switches or params.value not in _SWITCH:
            return params
        wire = codec.to_wire(params) | {"type": "boolean", "value": params.value == "true"}
        return adopt(wire, v2.BooleanSetSessionConfigOptionRequest)


def _as_select(option: v2.SessionConfigBoolean) -> v2.SessionConfigOption:
    choices = [{"value": value, "name": name} for value, name in _SWITCH.items()]
    select = {"type": "select", "currentValue": str(option.current_value).lower(), "options": choices}
    return adopt(codec.to_wire(option) | select, v2.SessionConfigSelect)


def _as_modes(option: v1.SessionConfigSelect) -> v1.SessionModeState:
    entries: list[dict[str, Any]] = codec.to_wire(option.options)
    choices = [choice for entry in entries for choice in entry.get("options", [entry])]
    modes = [codec.from_wire(choice | {"id": choice["value"]}, v1.SessionMode) for choice in choices]
    return v1.SessionModeState(current_mode_id=option.current_value, available_modes=modes)
