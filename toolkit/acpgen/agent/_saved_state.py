"""A session's state as JSON bytes that are known to load again as an equal value.

State is plain JSON where that comes back equal. Otherwise it is `{"_acpgen/state/1": ...}` around tagged JSON.
"""

import dataclasses
import os
import re
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, get_origin

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError, EncodeError, UsageError

EMPTY = b"{}"

_TAGGED = "_acpgen/state/1"
_TAGGED_START = b'{"%s":' % _TAGGED.encode()
_JSON_SCALARS = frozenset({str, int, bool, type(None)})
_PLAIN_NAME = r"[A-Za-z_][A-Za-z_ .-]{0,39}\d{0,3}"
"""The dict keys that the log may show. Any other could be a secret."""
_ABSENT = object()


def dump_state(state: Any, hint: Any) -> bytes:
    """Raises EncodeError if the state would not come back equal. Its text says where, and quotes no value."""
    if hint is dict and type(state) is dict and not state:
        return EMPTY
    with suppress(Exception):  # The class's own validators may raise anything.
        data = codec.encode(state)
        if _difference(state, load_state(data, hint)) is None:
            return data

    from acpgen.agent._tagged_json import tagged

    try:
        data = msgspec.json.encode({_TAGGED: tagged(vars(state) if _is_plain_class(hint) else state)})
        difference = _difference(state, load_state(data, hint))
    except RecursionError:
        raise EncodeError("session.state is nested too deeply, or contains itself") from None
    except Exception as error:
        unknown = _first_unknown(state)
        raise EncodeError(f"session.state{unknown or f' would not load again: {describe(error)}'}") from None
    if difference is not None:
        raise EncodeError(f"session.state{difference}")
    return data


def load_state(data: bytes, hint: Any) -> Any:
    if not data.startswith(_TAGGED_START):
        return codec.decode(data, hint)

    from acpgen.agent._tagged_json import untagged

    value = untagged(msgspec.json.decode(data)[_TAGGED])
    if type(value) is hint:
        return value
    if _is_plain_class(hint):
        vars(state := hint()).update(value)
        return state
    try:
        return msgspec.convert(value, hint, dec_hook=_build)
    except TypeError:
        # msgspec cannot tell the dataclasses of a union apart, as in Pydantic AI's messages, but pydantic can.
        if "pydantic" not in sys.modules:
            raise UsageError(f"{hint.__name__} declares a type that cannot be read from JSON") from None
        return _validate(hint, value)


def describe(error: Exception) -> str:
    """Why state did not load, without the values that validators like to quote."""
    if isinstance(error, DecodeError | UsageError):
        return str(error)
    if isinstance(error, msgspec.ValidationError):
        field = re.findall(r" - at `\$([\w.\[\]]+)`$", str(error))
        return f"the value at state{''.join(field)} does not fit its declared type"
    return f"its class raised {type(error).__name__}"


def _build(cls: Any, value: Any) -> Any:
    """Make a value of a declared type that msgspec does not know."""
    if hasattr(cls, "model_validate"):
        return _validate(cls, value)
    if isinstance(value, get_origin(cls) or cls):
        return value
    if issubclass(cls, os.PathLike):
        return cls(value)
    raise TypeError


def _validate(cls: Any, value: Any) -> Any:
    from pydantic import VERSION, ValidationError

    # Before 2.11, pydantic reads a field only by its alias, so a model with aliases may be refused there.
    by_name = {"by_alias": False, "by_name": True} if tuple(map(int, VERSION.split(".")[:2])) >= (2, 11) else {}
    try:
        return _adapter(cls).validate_python(value, strict=False, **by_name)
    except ValidationError as error:
        path = "".join(map(_key_step, error.errors()[0]["loc"]))
        raise UsageError(f"{cls.__name__}{path} does not fit its declared type") from None


@cache
def _adapter(cls: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(cls)


def _is_plain_class(hint: Any) -> bool:
    """Whether it is a class of the user's that declares no fields, so that its attributes are the state."""
    known = (dict, list, set, tuple, deque, msgspec.Struct)
    return isinstance(hint, type) and not (
        issubclass(hint, known) or dataclasses.is_dataclass(hint) or hasattr(hint, "model_validate")
    )


def _difference(given: Any, back: Any, *, root: bool = True) -> str | None:
    """The path to the first value that came back changed, and what happened to it."""
    cls = type(given)
    if cls is not type(back):
        # An int in a float field, or a member of a string enum, comes back equal in another type.
        if isinstance(given, str | int | float) and given == back:
            return None
        return _cannot_keep(given) if back is None else f" ({cls.__name__}) would come back as {type(back).__name__}"
    if cls in _JSON_SCALARS:
        same = given == back
    elif isinstance(given, list | tuple | deque) and len(given) == len(back):
        return _first_difference(zip(range(len(given)), given, back, strict=True), _key_step)
    elif isinstance(given, dict) and given.keys() == back.keys():
        return _first_difference(((key, item, back[key]) for key, item in given.items()), _key_step)
    elif isinstance(given, datetime):
        from acpgen.agent._tagged_json import zone_and_fold

        same = given == back and zone_and_fold(given) == zone_and_fold(back)
    elif (fields := _attributes(given, root)) is not None:
        others = _attributes(back, root) or {}
        names = {**fields, **others}
        return _first_difference(((n, fields.get(n, _ABSENT), others.get(n, _ABSENT)) for n in names), ".{}".format)
    else:
        same = given == back or (given != given and back != back)  # NaN is not equal to itself.
    return None if same else f" ({cls.__name__}) would come back changed"


def _first_difference(parts: Iterable[tuple[Any, Any, Any]], step: Any) -> str | None:
    for key, given, back in parts:
        if type(given) in _JSON_SCALARS and given == back:
            continue
        if given is _ABSENT or back is _ABSENT:
            return f"{step(key)} would be {'lost' if back is _ABSENT else 'added'}: it is not a declared field"
        if (found := _difference(given, back, root=False)) is not None:
            return f"{step(key)}{found}"
    return None


def _attributes(value: Any, root: bool) -> dict[str, Any] | None:
    """The fields of an instance of a user's class, and whatever else was set on it."""
    cls = type(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(value, "model_dump"):
        return dict(value) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(cls):
        undeclared = {name: item for name, item in getattr(value, "__dict__", {}).items() if not hasattr(cls, name)}
        return undeclared | {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
    return vars(value) if root and _is_plain_class(cls) else None


def _first_unknown(value: Any, *, root: bool = True) -> str | None:
    """The path to the first value of a type that cannot be written at all."""
    from acpgen.agent._tagged_json import tagged

    parts: Iterable[tuple[str, Any]]
    if (fields := _attributes(value, root)) is not None:
        parts = ((f".{name}", item) for name, item in fields.items())
    elif isinstance(value, dict | list | tuple):
        parts = (
            (_key_step(key), item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        )
    else:
        return (
            _cannot_keep(value) if value is not None and value is not msgspec.UNSET and tagged(value) is None else None
        )
    return next((step + found for step, item in parts if (found := _first_unknown(item, root=False))), None)


def _cannot_keep(value: Any) -> str:
    return f" ({type(value).__name__}) cannot be saved"


def _key_step(key: Any) -> str:
    shown = (type(key) is int and abs(key) < 10**6) or (type(key) is str and re.fullmatch(_PLAIN_NAME, key))
    return f"[{key!r}]" if shown else "[...]"
