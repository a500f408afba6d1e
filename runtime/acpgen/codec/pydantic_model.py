"""The base of the pydantic flavour.

Each model has a msgspec type of the same name, its struct class, and reads and writes JSON through it. So the two
flavours cannot differ on the wire.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from acpgen import codec
from acpgen.codec.errors import DecodeError, EncodeError, needs_extra
from acpgen.codec.structs import FrozenModel, rules_of, sibling

with needs_extra("pydantic"):
    from pydantic import (
        BaseModel,
        ConfigDict,
        GetCoreSchemaHandler,
        GetJsonSchemaHandler,
        SerializationInfo,
        SerializerFunctionWrapHandler,
        ValidationInfo,
        model_serializer,
        model_validator,
    )
    from pydantic_core import CoreSchema, PydanticCustomError

    from acpgen.codec._model_conversion import CONVERTERS, SHARED_MODELS, as_structs, struct_class_of
    from acpgen.codec._shortcuts import add_shortcuts


M = TypeVar("M", bound="PydanticModel")
_BUILDING = object()
"""The validation context of a constructor. Its arguments, at every depth, get none of the repairs of received JSON."""


class PydanticModel(BaseModel):
    """A generated pydantic model.

    The constructor takes Python names and validates them. `model_validate` and `model_dump` take and give wire JSON.
    """

    model_config = ConfigDict(defer_build=True, extra="forbid", protected_namespaces=())

    if not TYPE_CHECKING:

        def __init__(self, /, **fields):
            # This is pydantic's documented way to give a constructor a validation context.
            self.__pydantic_validator__.validate_python(fields, self_instance=self, context=_BUILDING)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.model_config["frozen"] = issubclass(struct_class_of(cls), FrozenModel)
        cls.model_config["defer_build"] = True

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        # The class is deferred by now. FastAPI warns if its own adapters inherit that, and are built mid-request.
        cls.model_config["defer_build"] = False

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        model: Any = handler.resolve_ref_schema(schema)
        if model["type"] == "model" and model.get("custom_init") and cls.__init__ is PydanticModel.__init__:
            # Otherwise pydantic would pass received JSON to our constructor, which takes Python names.
            model["custom_init"] = False
            if cls.__module__.endswith(".pydantic._models"):
                add_shortcuts(model, cls)
        return schema

    @classmethod
    def acp_struct_class(cls) -> Any:
        """The msgspec flavour's class of the same name."""
        return struct_class_of(cls)

    @classmethod
    def from_struct(cls, value: Any, /) -> Self:
        """Convert a value of the msgspec flavour."""
        converter = CONVERTERS[cls]
        if type(value) is not converter.struct_class and not isinstance(value, converter.struct_class):
            expected = converter.struct_class.__name__
            raise TypeError(f"expected the msgspec {expected} of this package, got {type(value).__name__}")
        model: Self = converter.to_model(value)
        return model

    def to_struct(self) -> Any:
        """Convert to the msgspec flavour."""
        return as_structs(self)

    def acp_shallow(self) -> Any:
        """The struct, still holding any nested models. The encoder comes back for those."""
        converter = CONVERTERS[type(self)]
        return converter.struct_class(**converter.struct_arguments(self))

    @model_validator(mode="before")
    @classmethod
    def _read_wire(cls, data: Any, info: ValidationInfo) -> Any:
        if info.context is _BUILDING:
            if type(data) is dict:
                for name, tags in CONVERTERS[cls].reserved:
                    if data.get(name) in tags:
                        raise ValueError(f"this {name} belongs to another variant")
            return data
        if not isinstance(data, Mapping):
            return data
        try:
            model = cls.from_struct(codec.decode(codec.encode(data), cls.acp_struct_class()))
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
        names = {key: name for name, key in CONVERTERS[type(self)].wire_names.items()}
        kept = handler(self)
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
        return super().__eq__(other) and differently_given.isdisjoint(CONVERTERS[type(self)].patches)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        """Describe the wire JSON, where pydantic has described the constructor's arguments."""
        schema = handler(core_schema)
        described = handler.resolve_ref_schema(schema)
        described.pop("additionalProperties", None)  # A receiver ignores members that it does not know.
        wire = CONVERTERS[cls].wire_names
        properties = described["properties"].items()
        described["properties"] = {wire.get(name, name): each for name, each in properties if name != "extra"}
        # A constructor fills in the tags, but a body must have them.
        required = [
            *rules_of(cls.acp_struct_class())[0].constants,
            *(wire.get(n, n) for n in described.get("required", ())),
        ]
        if required:
            described["required"] = list(dict.fromkeys(required))
        return schema


def omitted(cls: type[M]) -> M:
    """The one instance of a model that stands for "not sent", as its struct's shared default does."""
    struct_class = cls.acp_struct_class()
    default = next(
        value for value in vars(sibling(struct_class.__module__, "_structs")).values() if type(value) is struct_class
    )
    model: M = SHARED_MODELS.setdefault(id(default), cls.from_struct(default))
    return model
