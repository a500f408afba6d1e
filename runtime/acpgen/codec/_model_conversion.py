"""Converts between a pydantic model and its struct class, the msgspec type of the same name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

import msgspec
from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

from acpgen.codec._foreign import generated_parts
from acpgen.codec.structs import GENERATED, FrozenModel, OpenModel, fields_of, layout, rules_of, sibling, wire_names


def _generated(model: type) -> type:
    """The generated model that a class is, or extends."""
    return next(base for base in model.__mro__ if base.__module__.endswith(".pydantic._models"))


def struct_class_of(model: type) -> Any:
    generated = _generated(model)
    return getattr(sibling(generated.__module__.rpartition(".")[0], "_structs"), generated.__name__)


def _tag_name(struct_class: Any) -> str | None:
    """The attribute for msgspec's tag, which is a class variable in the struct and a field in the model."""
    hints = (
        item for base in struct_class.__mro__ if base not in GENERATED for item in inspect.get_annotations(base).items()
    )
    return next((name for name, hint in hints if str(hint).startswith("ClassVar[Literal")), None)


class Converter:
    """Converts the values of one model class, in both directions."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self.struct_class = struct_class = struct_class_of(model)
        struct, tag, is_open = layout(struct_class), _tag_name(struct_class), issubclass(struct_class, OpenModel)
        defaults = {field.name: field.default for field in fields_of(struct)}
        hints = get_type_hints(struct_class, localns=vars(sibling(struct_class.__module__, "_aliases")))
        reserved = rules_of(struct_class)[0].reserved

        self.wire_names = wire_names(struct_class) | ({tag: struct.__struct_config__.tag_field or tag} if tag else {})
        self.reserved = [(name, reserved[wire]) for name, wire in self.wire_names.items() if wire in reserved]
        """The fields of a catch-all variant that cannot take another variant's tag, with those tags."""
        self.patches = [name for name, default in defaults.items() if default is msgspec.UNSET]
        """The fields where None and "not given" differ."""

        self._tag = {tag: struct.__struct_config__.tag} if tag else {}
        self._not_sent = [name for name in model.model_fields if name not in {*defaults, *["extra"] * is_open}]
        self._shared = {name: default for name, default in defaults.items() if isinstance(default, FrozenModel)}
        self._absent = [
            (name, default)
            for name, default in defaults.items()
            if default is None or default is msgspec.UNSET or name in self._shared
        ]
        self._nested = [name for name in defaults if any(generated_parts(hints[name]))]
        self._values: Callable[[Any], dict[str, Any]] = vars if is_open else msgspec.structs.asdict
        self._models = sibling(_generated(model).__module__, "_models")
        self._fill = self._filler() if model is _generated(model) else None

    def _filler(self) -> Callable[..., Any]:
        """A function that gives a blank model its fields and defaults, and validates nothing.

        It does the work of `model_construct` in a third of the time, which decides how fast this flavour decodes.
        """
        anything = core_schema.any_schema()
        fields = {
            name: core_schema.model_field(
                core_schema.with_default_schema(anything, default_factory=self._shared_model(name))
                if name in self._shared
                else core_schema.with_default_schema(anything, default=None)
            )
            for name in self.model.model_fields
        }
        # Naming the model's own class here would bring back its validators.
        return SchemaValidator(
            core_schema.model_schema(object, core_schema.model_fields_schema(fields))
        ).validate_python

    def _shared_model(self, name: str) -> Callable[[], Any]:
        return lambda: self._nested_model(self._shared[name])

    def to_model(self, value: Any) -> Any:
        fields = self._tag | self._values(value)
        for name, absent in self._absent:
            if fields[name] is absent:
                del fields[name]
        for name in self._nested:
            if (item := fields.get(name)) is not None:
                known = _BY_STRUCT_CLASS.get(type(item))
                fields[name] = known.to_model(item) if known else self._nested_model(item)
        if self._fill:
            return self._fill(fields, self_instance=object.__new__(self.model))
        # A user's subclass may have fields, private attributes and hooks of its own.
        omitted = {name: self._nested_model(default) for name, default in self._shared.items()}
        return self.model.model_construct(set(fields), **omitted | fields)

    def _nested_model(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [
                known.to_model(item) if (known := _BY_STRUCT_CLASS.get(type(item))) else self._nested_model(item)
                for item in value
            ]
        if isinstance(value, GENERATED):
            name = next(base.__name__ for base in type(value).__mro__ if base.__module__.endswith("._structs"))
            converter = CONVERTERS[getattr(self._models, name)]
            if isinstance(value, FrozenModel):
                return SHARED_MODELS.get(id(value)) or converter.to_model(value)
            return _BY_STRUCT_CLASS.setdefault(type(value), converter).to_model(value)
        return {key: self._nested_model(item) for key, item in value.items()} if isinstance(value, dict) else value

    def struct_arguments(self, model: BaseModel) -> dict[str, Any]:
        """The fields that a model is sent with. Nested models are left as they are."""
        fields = model.__dict__.copy()
        for name in self._not_sent:
            del fields[name]
        if self.patches or self._shared:
            given = model.model_fields_set
            for name in self.patches:
                if name not in given:
                    del fields[name]
            for name, default in self._shared.items():
                if name not in given or fields[name] is SHARED_MODELS.get(id(default)):
                    del fields[name]
        return fields


class _Converters(dict[type, Converter]):
    def __missing__(self, model: type[BaseModel]) -> Converter:
        return self.setdefault(model, Converter(model))


CONVERTERS = _Converters()
"""The converter of each model class, made on first use."""

SHARED_MODELS: dict[int, Any] = {}
"""For each struct that is a shared default, by its id, the one model that stands for it."""

_BY_STRUCT_CLASS: dict[type, Converter] = {}


def as_structs(value: Any) -> Any:
    """A value with every generated model in it, at any depth, turned into a struct."""
    if isinstance(value, BaseModel) and hasattr(value, "acp_struct_class"):
        converter = CONVERTERS[type(value)]
        return converter.struct_class(**as_structs(converter.struct_arguments(value)))
    if isinstance(value, list | tuple):
        return [as_structs(item) for item in value]
    return {key: as_structs(item) for key, item in value.items()} if isinstance(value, Mapping) else value
