"""The slow path: build typed values from parsed JSON by their annotations and the generated `Rules`.

It runs where msgspec alone gave up, so it repairs what the `x-deserialize-*` keywords allow, keeps unknown variants,
and says exactly where a value is wrong. With `strict` it repairs nothing.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from acpgen.codec import _foreign, _repairs
from acpgen.codec._repairs import Reader, UnknownVariant
from acpgen.codec.errors import DecodeError, Omissions
from acpgen.codec.structs import GENERATED, OpenModel, Unlisted, layout, rules_of, wire_names

_Skip = tuple[Any, ...]
"""Subclasses of DecodeError."""

_NOUNS: dict[Any, str] = {
    NoneType: "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}
_LIMITS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "ge": ("at least {}", lambda value, limit: value >= limit),
    "gt": ("more than {}", lambda value, limit: value > limit),
    "le": ("at most {}", lambda value, limit: value <= limit),
    "lt": ("less than {}", lambda value, limit: value < limit),
    "min_length": ("a length of at least {}", lambda value, limit: len(value) >= limit),
    "max_length": ("a length of at most {}", lambda value, limit: len(value) <= limit),
    "pattern": ("a match for {}", lambda value, limit: re.search(limit, value)),
}
_OMITTED: Any = object()


class _Variant(NamedTuple):
    tags: dict[str, Any]
    names: frozenset[str] | None
    """The members that it names. None if it is not a generated class."""
    read: Reader


def _expected(kind: type, value: Any) -> DecodeError:
    return DecodeError(f"expected {_NOUNS[kind]}, got {_NOUNS.get(type(value), 'something that is not JSON')}")


def _under(step: str | int, error: DecodeError) -> DecodeError:
    return DecodeError(error.reason, (step, *error.path))


@cache
def reader(hint: Any, strict: bool = False, skip: _Skip = ()) -> Reader:
    """The function that reads parsed JSON as `hint`. The outermost list drops the items whose error is in `skip`."""
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if hint is None or hint in (NoneType, bool, int, float, str):
        return _scalar(hint or NoneType)
    if origin is Annotated:
        return _limited(reader(args[0], strict, skip), args[1:])
    if origin is Literal:
        return _literal(args)
    if origin in (Union, UnionType):
        return _union([arg for arg in args if arg is not msgspec.UnsetType], strict, skip)
    if origin in (list, Sequence):
        return _array(reader(args[0], strict), skip)
    if origin in (dict, Mapping) and args[0] is str:
        return _map(reader(args[1], strict))
    if isinstance(hint, type) and issubclass(hint, GENERATED):
        return _Object(hint, strict).read
    if struct_class := getattr(hint, "acp_struct_class", None):
        read = reader(struct_class(), strict)
        return lambda value: hint.from_struct(read(value))
    return _foreign.reader(hint, lambda inner: reader(inner, strict))


def _scalar(kind: type) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is kind:
            return value
        # JSON has one kind of number: 1.0 is an integer, and 1 is a number.
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        if kind is float and type(value) is int and value.bit_length() < 1024:
            return float(value)
        raise _expected(kind, value)

    return read


def _limited(inner: Reader, notes: Sequence[Any]) -> Reader:
    limits = [
        (holds, limit, f"expected {text.format(limit)}")
        for note in notes
        if isinstance(note, msgspec.Meta)
        for name, (text, holds) in _LIMITS.items()
        if (limit := getattr(note, name)) is not None
    ]

    def read(value: Any) -> Any:
        result = inner(value)
        for holds, limit, reason in limits:
            # A list is as long as it came, whatever was skipped.
            if not holds(value if type(value) is list else result, limit):
                raise DecodeError(reason)
        return result

    return read


def _one_of(values: Sequence[Any]) -> str:
    listed = ", ".join(msgspec.json.encode(value).decode() for value in values[:8])
    return f"expected {'one of ' * (len(values) > 1)}{listed}{', ...' * (len(values) > 8)}"


def _literal(values: Sequence[Any]) -> Reader:
    texts = {known: known for known in values if type(known) is str}

    def read(value: Any) -> Any:
        if type(value) is str and value in texts:
            return texts[value]
        for known in values:
            if value == known and isinstance(value, bool) == isinstance(known, bool):
                return known
        raise DecodeError(_one_of(values))

    return read


def _array(item: Reader, skip: _Skip) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is not list:
            raise _expected(list, value)
        items = []
        for index, each in enumerate(value):
            try:
                items.append(item(each))
            except DecodeError as error:
                if not isinstance(error, skip):
                    raise _under(index, error) from None
                Omissions.latest = object()
        return items

    return read


def _map(item: Reader) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is not dict:
            raise _expected(dict, value)
        items = {}
        for key, each in value.items():
            try:
                items[key] = item(each)
            except DecodeError as error:
                raise _under(_foreign.safe_step(key), error) from None
        return items

    return read


def _union(members: Sequence[Any], strict: bool, skip: _Skip) -> Reader:
    if NoneType in members:
        rest = _union([member for member in members if member is not NoneType], strict, skip)
        return lambda value: None if value is None else rest(value)
    if Unlisted in members:
        listed = _union([member for member in members if member is not Unlisted], strict, skip)
        return listed if strict else _repairs.or_unlisted(listed)
    if str in members:
        members = [m for m in members if get_origin(m) is not Literal or {*map(type, get_args(m))} != {str}]
    return _by_tag([_variant(member, reader(member, strict, skip)) for member in members])


def _variant(hint: Any, read: Reader) -> _Variant:
    cls = hint.acp_struct_class() if hasattr(hint, "acp_struct_class") else hint
    if not (isinstance(cls, type) and issubclass(cls, GENERATED)):
        return _Variant({}, None, read)
    rules = rules_of(cls)[0]
    names = frozenset([*wire_names(cls).values(), *rules.constants, *rules.implied])
    return _Variant(dict(rules.constants), names, read)


def _by_tag(members: Sequence[_Variant]) -> Reader:
    """Choose by one tag at a time. A known tag settles the variant, whether or not the rest fits."""
    key = next((key for member in members for key in member.tags), None)
    if key is None or len(members) == 1:
        return _best_fit(members)
    groups: dict[Any, list[_Variant]] = {}
    for member in members:
        rest = {other: tag for other, tag in member.tags.items() if other != key}
        groups.setdefault(member.tags.get(key, _OMITTED), []).append(member._replace(tags=rest))
    readers = {tag: _by_tag(group) for tag, group in groups.items()}
    fallback = readers.pop(_OMITTED, None)
    reason = _one_of(list(readers))

    def choose(value: Any) -> Any:
        tag = value.get(key) if type(value) is dict else None
        if chosen := (readers.get(tag) if isinstance(tag, str | int) else None) or fallback:
            return chosen(value)
        if isinstance(tag, str):
            raise UnknownVariant(reason, (key,))
        raise DecodeError(reason, (key,)) if type(value) is dict else _expected(dict, value)

    return choose


def _best_fit(members: Sequence[_Variant]) -> Reader:
    """The first variant that fits, of those that name the most of the value's members."""

    def read(value: Any) -> Any:
        def unnamed(member: _Variant) -> int:
            return 0 if member.names is None else len(value.keys() - member.names)

        errors = []
        for member in sorted(members, key=unnamed) if type(value) is dict else members:
            try:
                return member.read(value)
            except DecodeError as error:
                errors.append(error)
        raise max(errors, key=lambda error: len(error.path))

    return members[0].read if len(members) == 1 else read


def _not_null(inner: Reader) -> Reader:
    def read(value: Any) -> Any:
        if value is None:
            raise DecodeError("expected a value or no member at all, got null")
        return inner(value)

    return read


def _empty(hint: Any) -> Callable[[], Any] | None:
    """What makes an empty value of a list or map type."""
    if get_origin(hint) in (Annotated, Union, UnionType):
        return _empty(get_args(hint)[0])
    makers: dict[Any, Callable[[], Any]] = {list: list, Sequence: list, dict: dict, Mapping: dict}
    return makers.get(get_origin(hint))


class _Object:
    """Reads one generated class. Its members are looked at on first use, so types may be recursive."""

    def __init__(self, cls: type, strict: bool) -> None:
        self.cls = cls
        self.strict = strict
        self.members: dict[str, tuple[str, Reader]] | None = None

    def _prepare(self) -> dict[str, tuple[str, Reader]]:
        self.rules, aliases = rules, _ = rules_of(self.cls)
        self.guarded = bool(rules.reserved or rules.implied or rules.forbidden or rules.conditions)
        self.completes = bool(rules.fallbacks or rules.copies) and not self.strict
        self.open = issubclass(self.cls, OpenModel)
        hints = get_type_hints(self.cls, localns=aliases, include_extras=True)
        fields = _foreign.fields(layout(self.cls))
        self.required = [wire for _, wire, required in fields if required]
        self.members = {wire: (name, self._member(wire, hints[name], required)) for name, wire, required in fields}
        return self.members

    def _member(self, wire: str, hint: Any, required: bool) -> Reader:
        rules = self.rules
        if self.strict:
            return _not_null(reader(hint, True)) if wire in rules.not_null else reader(hint, True)
        read, empty = reader(hint, False, (DecodeError,) * (wire in rules.skip_invalid_items)), _empty(hint)
        place = f"{self.cls.__name__}.{wire}"
        if wire in rules.skip_unknown_items:
            read = _repairs.report_skipped(reader(hint, False, (UnknownVariant,)), "item(s) of an unknown kind", place)
        elif wire in rules.skip_invalid_items and self.cls.__name__.endswith("Response"):
            # Someone asked for this list. Updates are not reported, as a stream of them would flood the log.
            read = _repairs.report_skipped(read, "invalid item(s)", place)
        if wire in rules.default_on_null and empty:
            read = _repairs.default_on_null(read, empty)
        if wire in rules.default_on_error and (fallback := empty if required else lambda: _OMITTED):
            read = _repairs.default_on_error(read, fallback)
        if wire in rules.fallbacks:
            read = _repairs.default_on_unknown(read, rules.fallbacks[wire], place)
        return read

    def read(self, value: Any) -> Any:
        if type(value) is not dict:
            raise _expected(dict, value)
        members = self._prepare() if self.members is None else self.members
        rules = self.rules
        for key, constant in rules.constants.items():
            if value.get(key) != constant or type(value[key]) is not type(constant):
                raise DecodeError(_one_of([constant]), (key,))
        if self.guarded:
            self._guard(value)
        if self.completes:
            value = self._completed(value)
        for key in self.required:
            if key not in value:
                raise DecodeError("a required member is missing", (key,))
        for key, (other, tags) in rules.only_with.items():
            if key in value and value.get(other) not in tags:
                members = {name: member for name, member in members.items() if name != key}
        fields = {}
        for key, item in value.items():
            if member := members.get(key):
                try:
                    item = member[1](item)
                except DecodeError as error:
                    raise _under(key, error) from None
                if item is not _OMITTED:
                    fields[member[0]] = item
        if self.open and self._keeps_extra(value):
            fields["extra"] = {k: v for k, v in value.items() if k not in members and k not in rules.constants}
        return self.cls(**fields)

    def _completed(self, value: dict[str, Any]) -> dict[str, Any]:
        """The object with a stand-in for each required member that it lacks and that a receiver can do without."""
        copies = {key: value[other] for key, other in self.rules.copies.items() if other in value}
        filled = {key: item for key, item in {**self.rules.fallbacks, **copies}.items() if value.get(key) is None}
        for key in filled:
            _repairs.warn_once(f"a received {self.cls.__name__} lacks the required member {key}; a default is used")
        return value | filled

    def _keeps_extra(self, value: dict[str, Any]) -> bool:
        if self.rules.open_unless is None:
            return True
        key, known = self.rules.open_unless
        return type(value.get(key)) is str and value[key] not in known

    def _guard(self, value: dict[str, Any]) -> None:
        rules = self.rules
        for key, tags in rules.reserved.items():
            if value.get(key) in tags:
                raise DecodeError("this tag belongs to another variant", (key,))
        for key, tag in rules.implied.items():
            if value.get(key, tag) != tag:
                kind = UnknownVariant if isinstance(value[key], str) else DecodeError
                raise kind("no variant has this tag", (key,))
        for key in rules.forbidden:
            if key in value:
                raise DecodeError("this member is not allowed here", (key,))
        for key, hint, other, needed in rules.conditions:
            applies = key in value and (self.strict or other not in rules.default_on_error) and _fits(value[key], hint)
            if applies and (other not in value or not _fits(value[other], needed, self.strict)):
                raise DecodeError(f"a valid value is required with this {key}", (other,))


def _fits(value: Any, hint: Any, strict: bool = True) -> bool:
    try:
        reader(hint, strict)(value)
    except DecodeError:
        return False
    return True
