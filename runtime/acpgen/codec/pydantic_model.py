"""The base of the pydantic flavour.

Each model has a twin of the same name among the msgspec types, and reads and writes JSON through it. So the two
flavours cannot differ on the wire.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_type_hints

import msgspec

from acpgen import codec
from acpgen.codec._foreign import generated_parts, struct_fields
from acpgen.codec.errors import DecodeError, EncodeError, needs_extra
from acpgen.codec.structs import GENERATED, FrozenModel, OpenModel, layout, rules_of, sibling

with needs_extra("pydantic"):
    from pydantic import (
        BaseModel,
        ConfigDict,
        GetJsonSchemaHandler,
        SerializationInfo,
        SerializerFunctionWrapHandler,
        ValidationInfo,
        model_serializer,
        model_validator,
    )
    from pydantic_core import CoreSchema, PydanticCustomError


M = TypeVar("M", bound="PydanticModel")
_BUILDING = object()
"""Marks a constructor's arguments, at every depth. They get none of the leniency that received JSON does."""


class PydanticModel(BaseModel):
    """A generated pydantic model.

    The constructor takes Python names and validates them. `model_validate` and `model_dump` take and give wire JSON.
    """

    model_config = ConfigDict(
        defer_build=True, extra="forbid", validate_by_name=True, validate_by_alias=False, protected_namespaces=()
    )

    if not TYPE_CHECKING:

        def __init__(self, /, **fields):
            self.__pydantic_validator__.validate_python(fields, self_instance=self, context=_BUILDING)

        __init__.__pydantic_base_init__ = True  # Or pydantic would call it for received JSON too.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        twin = layout(cls.acp_twin())
        wire = dict(zip(twin.__struct_fields__, twin.__struct_encode_fields__, strict=True))
        if tag := _tag_name(cls.acp_twin()):
            wire[tag] = twin.__struct_config__.tag_field or tag
        cls.model_config["alias_generator"] = lambda name: wire.get(name, name)
        cls.model_config["frozen"] = issubclass(twin, FrozenModel)
        cls.model_config["defer_build"] = True

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        # The class is deferred by now. An adapter that copied this would be built mid-request, where FastAPI warns.
        cls.model_config["defer_build"] = False

    @classmethod
    def acp_twin(cls) -> Any:
        """The msgspec flavour's class of the same name."""
        generated = _generated(cls)
        return getattr(sibling(generated.__module__.rpartition(".")[0], "_structs"), generated.__name__)

    @classmethod
    def from_struct(cls, value: Any, /) -> Self:
        """Convert a value of the msgspec flavour."""
        plan = _PLANS.get(cls) or _plan(cls)
        if type(value) is not plan.twin and not isinstance(value, plan.twin):
            raise TypeError(f"expected the msgspec {plan.twin.__name__} of this package, got {type(value).__name__}")
        model: Self = plan.build(value)
        return model

    def to_struct(self) -> Any:
        """Convert to the msgspec flavour."""
        return self.acp_shallow(_as_structs)

    def acp_shallow(self, convert: Callable[[Any], Any] | None = None) -> Any:
        """The twin. Without `convert` it still holds any nested models, and the encoder comes back for those."""
        plan = _PLANS.get(type(self)) or _plan(type(self))
        fields = self.__dict__.copy()
        for name in plan.not_sent:
            del fields[name]
        for name in plan.patches:
            if name not in self.__pydantic_fields_set__:
                del fields[name]
        for name, default in plan.shared.items():
            if name not in self.__pydantic_fields_set__ or fields[name] is plan.convert(default):
                del fields[name]
        return plan.twin(**(convert(fields) if convert else fields))

    @model_validator(mode="before")
    @classmethod
    def _read_wire(cls, data: Any, info: ValidationInfo) -> Any:
        if info.context is _BUILDING:
            if type(data) is dict:
                for name, tags in (_PLANS.get(cls) or _plan(cls)).reserved:
                    if data.get(name) in tags:
                        raise ValueError(f"this {name} belongs to another variant")
            return data
        if not isinstance(data, Mapping):
            return data
        try:
            model = cls.from_struct(codec.decode(codec.encode(data), cls.acp_twin()))
        except (DecodeError, EncodeError) as error:
            raise PydanticCustomError("acp_invalid", "{reason}", {"reason": str(error)}) from None
        return {name: getattr(model, name) for name in model.model_fields_set}

    # With a return type, the JSON Schema would be that type's.
    @model_serializer(mode="wrap")
    def _write_wire(self, handler: SerializerFunctionWrapHandler, info: SerializationInfo):  # type: ignore[no-untyped-def]
        wire = codec.to_wire(self)
        if info.include is None and not info.exclude:
            return wire
        # pydantic applies a selection, and hands its parts on to nested models. It knows fields by their Python names.
        fields = type(self).__pydantic_fields__
        names = {field.alias: name for name, field in fields.items() if name != "extra"}
        kept = {names.get(key, key) if info.by_alias else key: item for key, item in handler(self).items()}
        chosen: dict[str, Any] = {}
        for key, item in wire.items():
            name = names.get(key, "extra")
            if name == "extra":
                chosen |= {key: item} if key in kept.get(name, ()) else {}
            elif name not in (info.exclude or ()) and (info.include is None or name in info.include):
                narrowed = isinstance(info.include, dict) and isinstance(item, dict | list)
                chosen[key] = kept.get(name, item) if narrowed else item
            elif name in kept:
                chosen[key] = kept[name]
        return chosen

    def __eq__(self, other: object) -> bool:
        """Unlike pydantic's, this tells a patch field that is cleared from one that is omitted."""
        if not isinstance(other, PydanticModel):
            return NotImplemented
        differently_given = self.model_fields_set ^ other.model_fields_set
        return super().__eq__(other) and differently_given.isdisjoint(_plan(type(self)).patches)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        schema = handler(core_schema)
        described = handler.resolve_ref_schema(schema)
        described.pop("additionalProperties", None)  # A receiver ignores members that it does not know.
        if handler.mode == "validation":  # pydantic has listed the constructor's names.
            wire = {name: field.alias for name, field in cls.__pydantic_fields__.items()}
            described["properties"] = {wire.get(name, name): each for name, each in described["properties"].items()}
            described["required"] = [wire.get(name, name) for name in described.get("required", ())]
        described["properties"].pop("extra", None)
        if tags := list(
            rules_of(cls.acp_twin())[0].constants
        ):  # A constructor fills them in, but a body must have them.
            described["required"] = list(dict.fromkeys([*tags, *described.get("required", ())]))
        return schema


def _as_structs(value: Any) -> Any:
    if isinstance(value, PydanticModel):
        return value.to_struct()
    if isinstance(value, list | tuple):
        return [_as_structs(item) for item in value]
    return {key: _as_structs(item) for key, item in value.items()} if isinstance(value, Mapping) else value


def _generated(cls: type) -> type:
    return next(base for base in cls.__mro__ if base.__module__.endswith(".pydantic._models"))


def _tag_name(twin: Any) -> str | None:
    """The attribute for msgspec's tag, which is a class variable there and a field here."""
    hints = (
        item for base in twin.__mro__ if base not in GENERATED for item in vars(base).get("__annotations__", {}).items()
    )
    return next((name for name, hint in hints if str(hint).startswith("ClassVar[Literal")), None)


_set_values = vars(BaseModel)["__dict__"].__set__
_set_given = vars(BaseModel)["__pydantic_fields_set__"].__set__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


class _Plan:
    """How one model differs from its twin."""

    def __init__(self, cls: type[PydanticModel]) -> None:
        self.cls = cls
        self.twin = twin = cls.acp_twin()
        struct = layout(twin)
        defaults = dict(zip(reversed(struct.__struct_fields__), reversed(struct.__struct_defaults__), strict=False))
        hints = get_type_hints(twin, localns=vars(sibling(twin.__module__, "_aliases")))
        tag = _tag_name(twin)
        known = {*struct.__struct_fields__, *["extra"] * issubclass(twin, OpenModel)}
        self.tag = {tag: struct.__struct_config__.tag} if tag else {}
        self.not_sent = [name for name in cls.__pydantic_fields__ if name not in known]
        reserved = rules_of(twin)[0].reserved
        self.reserved = [(name, reserved[wire]) for name, wire, _ in struct_fields(struct) if wire in reserved]
        self.patches = [name for name, default in defaults.items() if default is msgspec.UNSET]
        self.shared = {name: default for name, default in defaults.items() if isinstance(default, FrozenModel)}
        self.optional = [name for name, default in defaults.items() if default is None]
        self.always_given = {*self.tag, *known}.difference(self.patches, self.shared, self.optional)
        self.nested = [name for name in struct.__struct_fields__ if any(generated_parts(hints[name]))]
        self.values: Callable[[Any], dict[str, Any]] = vars if issubclass(twin, OpenModel) else msgspec.structs.asdict
        self.models = sibling(_generated(cls).__module__, "_models")
        self.extended = cls is not _generated(cls)

    def convert(self, value: Any) -> Any:
        if plan := _TWINS.get(type(value)):
            return plan.build(value)
        if isinstance(value, GENERATED):
            name = next(base.__name__ for base in type(value).__mro__ if base.__module__.endswith("._structs"))
            plan = _plan(getattr(self.models, name))
            if isinstance(value, FrozenModel):
                return _OMITTED.get(id(value)) or plan.build(value)
            return _TWINS.setdefault(type(value), plan).build(value)
        if isinstance(value, list | tuple):
            return [self.convert(item) for item in value]
        return {key: self.convert(item) for key, item in value.items()} if isinstance(value, dict) else value

    def build(self, value: Any) -> Any:
        fields = self.tag | self.values(value)
        given = self.always_given.copy()
        for name in self.optional:
            if fields[name] is not None:
                given.add(name)
        for name, default in self.shared.items():
            if fields[name] is not default:
                given.add(name)
        for name in self.patches:
            if fields[name] is msgspec.UNSET:
                fields[name] = None
            else:
                given.add(name)
        for name in self.nested:
            if (item := fields[name]) is not None:
                fields[name] = self.convert(item)
        if self.extended:
            return self.cls.model_construct(given, **fields)
        model = object.__new__(self.cls)
        _set_values(model, fields)
        _set_given(model, given)
        _set_extra(model, None)
        _set_private(model, None)
        return model


_PLANS: dict[type, _Plan] = {}
_TWINS: dict[type, _Plan] = {}
_OMITTED: dict[int, Any] = {}


def _plan(cls: type[PydanticModel]) -> _Plan:
    return _PLANS.get(cls) or _PLANS.setdefault(cls, _Plan(cls))


def omitted(cls: type[M]) -> M:
    """The one instance of a model that stands for "not sent", as its twin's shared default does."""
    twin = cls.acp_twin()
    default = next(value for value in vars(sibling(twin.__module__, "_structs")).values() if type(value) is twin)
    model: M = _OMITTED.setdefault(id(default), cls.from_struct(default))
    return model
