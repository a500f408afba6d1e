"""What generated types are made of. Nothing here knows a schema."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

import msgspec
from msgspec import Meta

T = TypeVar("T")

Int32: TypeAlias = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]
UInt16: TypeAlias = Annotated[int, Meta(ge=0, le=2**16 - 1)]
UInt32: TypeAlias = Annotated[int, Meta(ge=0, le=2**32 - 1)]
UInt: TypeAlias = Annotated[int, Meta(ge=0)]


class Unlisted(str):
    """A received value that its enum does not list, such as the stop reason `"error"` in v1.

    It is the peer's own text, and compares as that. It is not valid to send: `codec.check` and `strict=True` refuse it.
    """

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Take only an instance, so that a model's constructor still refuses a mistyped string."""
        from pydantic_core import core_schema

        as_text = core_schema.plain_serializer_function_ser_schema(str)
        return core_schema.is_instance_schema(cls, serialization=as_text)


# gc=False is safe: a value in a reference cycle is not JSON, and could never be sent.
class Model(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    """A generated type."""

    acp_native: ClassVar[bool] = True
    """False if msgspec alone would accept something that the schema refuses."""


class FrozenModel(msgspec.Struct, omit_defaults=True, rename="camel", gc=False, frozen=True):
    """A generated type of which one shared instance is a field's default, and stands for "not sent"."""

    acp_native: ClassVar[bool] = True


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class _Declared:
    """Gives a plain class the constructor that its annotations describe."""

    def __init__(self, *, extra: Mapping[str, Any] = {}, **fields: Any) -> None:
        vars(self).update(msgspec.structs.asdict(layout(type(self))(**fields)), extra=dict(extra))


class OpenModel(_Declared):
    """A generated type that keeps the members which the schema does not name.

    A Struct has no room for them, so this is a plain class. Encode it with `acpgen.rpc.codec`.
    """

    extra: dict[str, Any] = {}  # noqa: RUF012
    """The other members, under their wire names."""

    acp_native: ClassVar[bool] = False
    acp_tag: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **tag: Any) -> None:
        cls.acp_tag = tag or cls.acp_tag

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __post_init__(self) -> None:
        """Run on the Struct that holds the named members, as it would for a `Model`."""

    def acp_known(self) -> msgspec.Struct:
        """The members that the schema names, as a Struct."""
        return layout(type(self))(**{name: value for name, value in vars(self).items() if name != "extra"})


GENERATED = (Model, FrozenModel, OpenModel)


def _layout(cls: type[Any]) -> type[msgspec.Struct]:
    if not issubclass(cls, OpenModel):
        return cls
    names = [
        name
        for base in reversed(cls.__mro__)
        if issubclass(base, OpenModel) and base is not OpenModel
        for name, hint in base.__annotations__.items()
        if not str(hint).removeprefix("typing.").startswith("ClassVar")
    ]
    fields = [(name, Any, getattr(cls, name, msgspec.NODEFAULT)) for name in names]
    namespace = {"__post_init__": cls.__post_init__}
    return msgspec.defstruct(cls.__name__, fields, bases=(Model,), kw_only=True, namespace=namespace, **cls.acp_tag)


_cached_layout: Any = cache(_layout)


def layout(cls: type[Any]) -> type[msgspec.Struct]:
    """The Struct that lists a generated class's fields, defaults and tag: the class itself, unless it is open."""
    struct: type[msgspec.Struct] = _cached_layout(cls)
    return struct


@cache
def fields_of(struct: Any) -> tuple[msgspec.structs.FieldInfo, ...]:
    """A Struct's fields. msgspec evaluates every annotation to list them, so that is done once."""
    return msgspec.structs.fields(struct)


def wire_names(cls: type[Any]) -> dict[str, str]:
    """The wire name of each field of a Struct or a generated class, by its Python name."""
    return {field.name: field.encode_name for field in fields_of(layout(cls))}


def untagged(value: T) -> T:
    """Take the tag off a variant that stands where no union asks for one, so that it is not sent."""
    given: Any = value
    if isinstance(value, GENERATED):
        if bare := _without_tag(given.__class__):
            extra = {"extra": value.extra} if isinstance(value, OpenModel) else {}
            given = bare(**{name: getattr(value, name) for name in layout(bare).__struct_fields__}, **extra)
    elif hasattr(given, "acp_shallow"):
        given = untagged(given.acp_shallow())
    elif isinstance(value, list | tuple):
        given = [untagged(item) for item in given]
    elif isinstance(value, dict):
        given = {key: untagged(item) for key, item in given.items()}
    result: T = given
    return result


@cache
def _without_tag(cls: Any) -> Any:
    """The untagged class that a tagged variant extends, if there is one."""
    bare = next(base for base in cls.__mro__ if layout(base).__struct_config__.tag is None)
    return None if bare is cls or bare in GENERATED else bare


def sibling(module: str, name: str) -> Any:
    """Another module of the generated package that `module` is in."""
    return import_module(f"{module.rpartition('.')[0]}.{name}")


class Placeholder(type):
    """Stands, in a field's run-time annotation, for a union that msgspec cannot decode. The codec resolves it."""

    def __instancecheck__(cls, instance: object) -> bool:
        return True

    def resolve(cls) -> Any:
        return getattr(sibling(cls.__module__, "_aliases"), cls.__name__)


def placeholder(module: str, alias: str) -> Placeholder:
    return Placeholder(alias, (), {"__module__": module})


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    """What a class's annotations cannot say about reading it. Every name is a wire name."""

    default_on_error: tuple[str, ...] = ()
    """Members whose invalid value counts as omitted."""

    skip_invalid_items: tuple[str, ...] = ()
    """Lists that go without their invalid items."""

    default_on_null: tuple[str, ...] = ()
    """Lists and maps for which null means empty."""

    not_null: tuple[str, ...] = ()
    """Optional members that are None when omitted, though the schema allows no null."""

    skip_unknown_items: tuple[str, ...] = ()
    """Lists that go without an item whose tag is unknown."""

    fallbacks: Mapping[str, Any] = {}
    """The JSON that is read in place of a required member that is missing, null or an unknown variant."""

    copies: Mapping[str, str] = {}
    """The member whose value is read in place of a required member that is missing or null."""

    constants: Mapping[str, Any] = {}
    """Tags that must be present with these values."""

    reserved: Mapping[str, tuple[Any, ...]] = {}
    """Values that belong to other variants."""

    implied: Mapping[str, Any] = {}
    """Tags that are omitted, or else have these values."""

    forbidden: tuple[str, ...] = ()
    """Members that must be absent."""

    conditions: tuple[tuple[str, Any, str, Any], ...] = ()
    """If the first member has the first type, the second must be present with the second."""

    only_with: Mapping[str, tuple[str, tuple[Any, ...]]] = {}
    """Members that mean something only while another has one of some values."""

    open_unless: tuple[str, tuple[Any, ...]] | None = None
    """Unnamed members are kept only while this one has a value, and none of these."""


def rules_of(cls: type) -> tuple[Rules, dict[str, Any]]:
    """A class's rules, and its package's whole unions. A user's subclass has those of the class that it extends."""
    for base in cls.__mro__:
        if base.__module__.endswith("._structs"):
            rules = sibling(base.__module__, "_rules").RULES.get(base, Rules())
            return rules, vars(sibling(base.__module__, "_aliases"))
    return Rules(), {}
