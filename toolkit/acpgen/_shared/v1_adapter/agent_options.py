"""A v1 session's modes, models and config options, as one list of v2's config options."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.v1_adapter.members import carry_rest
from acpgen.conversions import Context
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError
from acpgen.rpc.log import log
from acpgen.rpc.method import Request

SET_MODEL: Request[Any, Any] = Request("session/set_model", dict, Any)


class _Model(msgspec.Struct, rename="camel"):
    model_id: str
    name: str | None = None
    description: str | None = None


class _Models(msgspec.Struct, rename="camel"):
    available_models: list[Any]
    current_model_id: str | None = None


def _choice(value: str, name: str | None, description: str | None = None) -> v2.SessionConfigSelectOption:
    return v2.SessionConfigSelectOption(value=value, name=name or value, description=description)


def _select(category: str, current: str, choices: list[v2.SessionConfigSelectOption]) -> v2.SessionConfigSelect:
    return v2.SessionConfigSelect(
        config_id=category, name=category.capitalize(), category=category, current_value=current, options=choices
    )


class Options:
    def __init__(self) -> None:
        self._listed: Sequence[v2.SessionConfigOption] = ()
        self._older: dict[str, v2.SessionConfigSelect] = {}
        """The options that stand for `modes` and `models`, by category."""

    def all(self) -> list[v2.SessionConfigOption]:
        return [*self._standing_in(), *self._listed]

    def _standing_in(self) -> list[v2.SessionConfigSelect]:
        """An agent that also lists a mode or a model among its config options is asked in that newer way."""
        if not self._older:
            return []
        covered = {option.category or option.config_id for option in self._listed}
        ids = {option.config_id for option in self._listed}
        return [
            replace(option, config_id=f"_{category}") if category in ids else option
            for category, option in self._older.items()
            if category not in covered
        ]

    def stands_in_for(self, config_id: str) -> str | None:
        """`mode` or `model`, if the option is set with `session/set_mode` or `session/set_model`."""
        return next((option.category for option in self._standing_in() if option.config_id == config_id), None)

    def set_listed(self, options: Sequence[v2.SessionConfigOption]) -> None:
        self._listed = options

    def set_modes(self, modes: v1.SessionModeState, context: Context) -> None:
        choices = [
            carry_rest(each, _choice(each.id, each.name), context, "id", "name") for each in modes.available_modes
        ]
        if choices:
            option = _select("mode", modes.current_mode_id, choices)
            self._older["mode"] = carry_rest(modes, option, context, "current_mode_id", "available_modes")

    def set_models(self, wire: Any) -> None:
        """Gemini lists `models` beside `modes`. They were in an unstable schema once, and no pinned one has them."""
        try:
            models = codec.from_wire(wire, _Models)
        except DecodeError as error:
            return log.warning("left out the agent's list of models: %s", error)
        choices = []
        for each in models.available_models:
            try:
                model = codec.from_wire(each, _Model)
                choices.append(_choice(model.model_id, model.name, model.description))
            except DecodeError as error:
                log.warning("left out one of the agent's models: %s", error)
        if choices:
            self._older["model"] = _select("model", models.current_model_id or "", choices)
        return None

    def choose(self, category: str, value: str) -> None:
        """Record a new mode or model."""
        if category in self._older:
            self._older[category] = replace(self._older[category], current_value=value)
        self._listed = [
            replace(option, current_value=value)
            if isinstance(option, v2.SessionConfigSelect) and (option.category or option.config_id) == category
            else option
            for option in self._listed
        ]

    def set_value(self, config_id: str, value: Any) -> None:
        """Record a change that the agent accepted without listing its options again."""
        self._listed = [
            replace(option, current_value=value)
            if isinstance(option, v2.SessionConfigSelect | v2.SessionConfigBoolean) and option.config_id == config_id
            else option
            for option in self._listed
        ]
