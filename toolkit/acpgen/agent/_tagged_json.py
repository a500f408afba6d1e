"""JSON for the standard Python values that plain JSON would change, such as tuples, bytes and dicts with int keys.

A string, whole number, finite float, boolean or null stands for itself. Any other value is an array of a tag and the
value's parts. Only the types in this file are ever built from stored data.
"""

import dataclasses
import math
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

_COLLECTIONS: dict[str, Any] = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {cls.__name__: cls for cls in (dict, OrderedDict, Counter)}
_FACTORIES: dict[str, Any] = {cls.__name__: cls for cls in (list, set, dict, int, float, str)}
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "str": (
        str,
        lambda text: text.encode("unicode_escape").decode(),
        lambda text: text.encode().decode("unicode_escape"),
    ),
    "bytes": (bytes, lambda data: b64encode(data).decode(), b64decode),
    "bytearray": (bytearray, lambda data: b64encode(data).decode(), lambda text: bytearray(b64decode(text))),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, lambda span: span // timedelta.resolution, lambda count: count * timedelta.resolution),
    "Decimal": (Decimal, str, Decimal),
    "UUID": (UUID, str, UUID),
    "Path": (Path, str, Path),
    "PurePosixPath": (PurePosixPath, str, PurePosixPath),
    "PureWindowsPath": (PureWindowsPath, str, PureWindowsPath),
}
"""By tag: the type, how to write a value of it, and how to read it."""


def tagged(value: Any) -> Any:
    """A value as JSON's types. An instance with declared fields becomes a dict of them, and an unknown value None."""
    if isinstance(value, Enum):
        return tagged(value.value)
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, str) and (value.isascii() or value.encode(errors="replace").decode() == value):
        return str.__str__(value)
    if isinstance(value, datetime) and any(zone := zone_and_fold(value)):
        return ["zoned", value.isoformat(), *zone]
    for tag, (cls, write, _) in _SCALARS.items():
        if isinstance(value, cls):
            return [tag, write(value)]
    if isinstance(value, dict):
        items = [[tagged(key), tagged(item)] for key, item in value.items()]
        if isinstance(value, defaultdict) and (factory := value.default_factory) in _FACTORIES.values():
            return ["defaultdict", items, getattr(factory, "__name__", None)]
        return [type(value).__name__ if type(value) in _MAPPINGS.values() else "dict", items]
    if isinstance(value, deque):
        return ["deque", list(map(tagged, value)), value.maxlen]
    for tag, cls in _COLLECTIONS.items():
        if isinstance(value, cls):
            return [tag, list(map(tagged, value))]
    return tagged(_declared_fields(value))


def zone_and_fold(moment: datetime) -> tuple[str | None, int]:
    """What a time's ISO form leaves out, and equality ignores."""
    return moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None, moment.fold


def _declared_fields(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=False, round_trip=True, warnings=False)
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return tag | {name: item for name, item in fields if item is not msgspec.UNSET}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def untagged(data: Any) -> Any:
    """The reverse of `tagged`."""
    if not isinstance(data, list):
        return data
    tag, parts, *more = data
    if tag in _SCALARS:
        return _SCALARS[tag][2](parts)
    if tag == "zoned":
        moment, (zone, fold) = datetime.fromisoformat(parts), more
        return moment.replace(tzinfo=ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(untagged, parts))
    if tag == "deque":
        return deque(map(untagged, parts), more[0])
    items = {untagged(key): untagged(item) for key, item in parts}
    return defaultdict(_FACTORIES[more[0]], items) if tag == "defaultdict" else _MAPPINGS[tag](items)
