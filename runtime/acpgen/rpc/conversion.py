"""What the generated conversions between protocol versions are made of. Nothing here knows a schema."""

from collections.abc import Callable, Container, Iterable, Mapping, Sized
from typing import Any, NamedTuple, NoReturn, TypeVar

from acpgen.rpc import codec
from acpgen.rpc.adoption import adopt, split, with_members
from acpgen.rpc.errors import CapabilityError, DecodeError
from acpgen.rpc.log import log
from acpgen.rpc.method import Method

T = TypeVar("T")
S = TypeVar("S", bound=Sized)


class CannotExpress(CapabilityError):
    """A value has no form in the other version of the protocol."""


class Context:
    """Decides what becomes of the parts of a value that the other version lacks. Subclass it to decide otherwise."""

    _reported: frozenset[str] = frozenset()

    def left_out(self, what: str) -> None:
        """Hear that something was set and is left out, such as `ResourceLink.icons`. Each is logged once."""
        if what not in self._reported:
            self._reported |= {what}
            log.warning("left out %s, which the other version of ACP cannot express", what)

    def unmatched(self, value: Any) -> Any:
        """Give the replacement for a variant that has no counterpart.

        Raises:
            CannotExpress: if there is none. An optional member, or a list item that readers may skip, is then left
                out. Any other exception ends the conversion.
        """
        raise CannotExpress(f"the other version of ACP cannot express {type(value).__name__}")


DEFAULT = Context()
Conversion = Callable[[Any, Context], Any]


class Counterpart(NamedTuple):
    """A method's equivalent in the other version."""

    method: Method[Any]

    params: Callable[..., Any]
    """Converts params to those of `method`."""

    result: Callable[..., Any] | None
    """Converts the result of `method` back. None for a notification, or where the two results mean different things."""


def refuse(version: int, what: str) -> NoReturn:
    raise CannotExpress(f"ACP v{version} cannot express {what}")


def omit(context: Context, what: str, omitted: object) -> Any:
    """Report a member that is left out, and give what stands for an omitted one."""
    context.left_out(what)
    return omitted


def unmatched(value: Any, context: Context) -> Any:
    return context.unmatched(value)


def skipping(convert: Conversion, items: Iterable[Any], context: Context, what: str) -> list[Any]:
    """Convert a list, leaving out the items that cannot be expressed."""
    kept = []
    for item in items:
        try:
            kept.append(convert(item, context))
        except CannotExpress:
            context.left_out(what)
    return kept


def sized(items: S, least: int, most: int | None, version: int, what: str) -> S:
    if len(items) < least or (most is not None and len(items) > most):
        refuse(version, f"{what} with {len(items)} items")
    return items


def as_flag(value: Any, context: Context, what: str) -> bool:
    """An object that only says that a capability is there, as `true`."""
    if codec.to_wire(value):
        context.left_out(f"the members of {what}")
    return True


def as_map(items: Iterable[Any], context: Context, what: str) -> dict[str, Any]:
    """A list of names and values as a map."""
    listed = codec.to_wire(items)
    named = {item["name"]: item["value"] for item in listed}
    if len(named) < len(listed) or any(len(item) > 2 for item in listed):
        context.left_out(f"all but one value for each name in {what}")
    return named


def checked(value: T, attribute: str, triggers: Container[Any] | None, version: int, what: str) -> T:
    """A value whose class requires more of it when an attribute is one of `triggers`, or with None whatever it is."""
    if triggers is not None and getattr(value, attribute) not in triggers:
        return value
    result: T = reread(value, type(value), version, what)
    return result


def reread(value: Any, hint: Any, version: int, what: str) -> Any:
    """A value whose wire form must be checked against the other version's type."""
    try:
        codec.check(codec.encode(value), hint)
    except DecodeError as error:
        refuse(version, f"this {what}: {error}")
    return adopt(value, hint)


def by_wire(union: Any) -> Conversion:
    """Converts a variant that only one version names, which the other holds as an unknown variant."""

    def convert(value: Any, context: Context = DEFAULT) -> Any:
        try:
            return adopt(value, union)
        except DecodeError:
            return context.unmatched(value)

    return convert


def by_tag(attribute: str, tags: Container[Any], known: Conversion, unknown: Conversion) -> Conversion:
    """Converts an unknown variant, whose tag may be one that the other version knows."""
    return lambda value, context: (known if getattr(value, attribute) in tags else unknown)(value, context)


def foreign(convert: Callable[..., T], value: Any, hint: Any, context: Context, **fallbacks: Any) -> T:
    """Convert a value that is of a subclass or of another package. Members that `hint` lacks go along unchanged."""
    plain, members = split(value, hint)
    return with_members(convert(plain, context, **fallbacks), members)


def foreign_variant(
    convert: Callable[[Any, Context], T], value: Any, union: Any, context: Context, unknown: Callable[[Any, Context], T]
) -> T:
    """Like `foreign`, for a union. `unknown` converts a variant that this version's union cannot hold."""
    try:
        plain, members = split(value, union)
    except DecodeError:
        return unknown(value, context)
    return with_members(convert(plain, context), members)


def find(table: Mapping[type, Callable[..., Any]], value: Any) -> Callable[..., Any]:
    """The conversion for a value's class, or else for the class of the same name in another package."""
    by_name = {cls.__name__: convert for cls, convert in table.items()}
    return next((by_name[cls.__name__] for cls in type(value).__mro__ if cls.__name__ in by_name), unmatched)
