"""Reaches and keeps the members of a message that its type does not name, and that decoding therefore ignores."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from operator import eq
from typing import Any, get_args

import msgspec

from acpgen.codec._decoding import decode, from_wire
from acpgen.codec._json import Data, encode, parse, to_wire
from acpgen.codec.errors import DecodeError, EncodeError
from acpgen.codec.structs import GENERATED, layout, wire_names

_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw] | None).decode
_Marks = Callable[[Any, int], list[Hashable]]
"""What a list item can be recognised by, given the item and the old index of the last recognised item before it."""


def extras(data: Data, hint: Any, /) -> dict[str, Any]:
    """The top-level members of a JSON object that a generated type does not name, such as `usage` in a v1 result.

    Only those members are parsed. For a union, a member counts as named if any variant names it. Null has no members.

    Raises:
        DecodeError: if the text is not a JSON object or null.
    """
    named = _named(hint)
    try:
        return {key: parse(raw) for key, raw in (_top_level(data) or {}).items() if key not in named}
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # The codec's own parser repairs broken surrogate pairs, and words its errors without quoting the peer.
        whole: dict[str, Any] = from_wire(parse(data), dict[str, Any])
        return {key: item for key, item in whole.items() if key not in named}


@cache
def _named(hint: Any) -> frozenset[str]:
    if variants := get_args(hint):
        return frozenset().union(*map(_named, variants))
    cls = hint.acp_struct_class() if hasattr(hint, "acp_struct_class") else hint
    if not (isinstance(cls, type) and issubclass(cls, (msgspec.Struct, *GENERATED))):
        return frozenset()
    return frozenset(filter(None, [*wire_names(cls).values(), layout(cls).__struct_config__.tag_field]))


def rewrite(data: Data, changed: Any, hint: Any, /) -> bytes:
    """The JSON text `data`, with the edits that turn `decode(data, hint)` into `changed`.

    What the type does not name stays, at any depth, and so does an invalid value that decoding passed over. An object
    that is removed, or replaced by another variant, takes its unknown members with it. An edited list item is
    recognised by a member that it alone shares with an old item, such as its id, or else by its place in the list.

    Raises:
        DecodeError: if `data` does not fit `hint`.
        EncodeError: if `changed` cannot be written as JSON.
    """
    before = decode(data, hint)
    try:
        return encode(_merge(parse(data), before, changed))
    except RecursionError:
        raise EncodeError("the value is nested too deeply, or contains itself") from None


def _merge(received: Any, before: Any, after: Any) -> Any:
    """`received` is the parsed JSON that decoded as `before`. Return it with the edits that lead to `after`."""
    before, after = _as_struct(before), _as_struct(after)
    if encode(before) == encode(after):
        return received
    if isinstance(received, list) and isinstance(before, list) and isinstance(after, list | tuple):
        return _merge_items(received, before, after)
    old, new = _members(before), _members(after)
    if not isinstance(received, dict) or old is None or new is None or _kind(before) != _kind(after):
        return after
    merged = {key: item for key, item in received.items() if key in new or key not in old}
    for key, item in new.items():
        merged[key] = _merge(received[key], old[key], item) if key in old and key in received else item
    return merged


def _as_struct(value: Any) -> Any:
    return value.acp_shallow() if hasattr(value, "acp_shallow") else value


def _kind(value: Any) -> Hashable:
    """What tells variants apart. It is the same for both flavours of a generated type."""
    return type(_as_struct(value)).__name__


def _members(value: Any) -> dict[str, Any] | None:
    """The members that an object is sent with, by wire name and still typed. None if the value is not an object."""
    wire = to_wire(value)
    if not isinstance(wire, dict):
        return None
    if isinstance(value, (msgspec.Struct, *GENERATED)):
        return wire | {key: getattr(value, name) for name, key in wire_names(type(value)).items() if key in wire}
    return wire | value if isinstance(value, dict) else wire


def _merge_items(received: list[Any], before: list[Any], after: Sequence[Any]) -> list[Any]:
    sources: list[Any] = []
    # The received items that decoding skipped, by the index in `before` of the item that they followed.
    skipped: defaultdict[int, list[Any]] = defaultdict(list)
    for item in received:
        if len(received) == len(before) or (len(sources) < len(before) and _reads_as(item, before[len(sources)])):
            sources.append(item)
        else:
            skipped[len(sources) - 1].append(item)
    origins = _origins(before, after)
    merged = skipped.pop(-1, [])
    for index, item in enumerate(after):
        if (origin := origins.get(index)) is None:
            merged.append(item)
        else:
            merged += [_merge(sources[origin], before[origin], item), *skipped.pop(origin, ())]
    return merged + [item for items in skipped.values() for item in items]


def _reads_as(item: Any, decoded: Any) -> bool:
    try:
        return encode(from_wire(item, type(decoded) if _members(decoded) is not None else Any)) == encode(decoded)
    except DecodeError:
        return False


def _origins(before: Sequence[Any], after: Sequence[Any]) -> dict[int, int]:
    """For each item of `after` that is an old item, edited or not, its index in `before`."""
    origins: dict[int, int] = {}
    taken: set[int] = set()

    def groups(marks: _Marks) -> Iterator[tuple[list[int], list[int]]]:
        old = _unpaired(before, {origin: origin for origin in taken}, marks)
        return ((indexes, old[mark]) for mark, indexes in _unpaired(after, origins, marks).items())

    def pair(indexes: list[int], candidates: list[int]) -> None:
        for index, origin in zip(indexes, candidates, strict=False):
            if index not in origins and origin not in taken:
                origins[index] = origin
                taken.add(origin)

    for indexes, candidates in groups(_whole_value):
        pair(indexes, candidates)
    for indexes, candidates in groups(_each_member):
        if len(indexes) == len(candidates) == 1:
            pair(indexes, candidates)
    for indexes, candidates in groups(_kind_and_place):
        if len(indexes) == len(candidates):
            pair(indexes, candidates)
        elif len(candidates) == 1:  # An item was edited, and others of its kind were put beside it.
            scores = [_likeness(before[candidates[0]], after[index]) for index in indexes]
            if scores.count(best := max(scores)) == 1:
                pair([indexes[scores.index(best)]], candidates)
    return origins


def _likeness(old: Any, new: Any) -> int:
    """How many bytes the JSON of two values shares at its start and at its end."""
    first, second = encode(old), encode(new)
    return sum(sum(takewhile(bool, map(eq, first[::step], second[::step]))) for step in (1, -1))


def _unpaired(items: Sequence[Any], origins: dict[int, int], marks: _Marks) -> defaultdict[Hashable, list[int]]:
    """The indexes of the items that have no origin yet, under each of their marks."""
    found: defaultdict[Hashable, list[int]] = defaultdict(list)
    follows = -1
    for index, item in enumerate(items):
        follows = origins.get(index, follows)
        for mark in () if index in origins else marks(_as_struct(item), follows):
            found[mark].append(index)
    return found


def _whole_value(item: Any, follows: int) -> list[Hashable]:
    return [encode(item)]


def _each_member(item: Any, follows: int) -> list[Hashable]:
    tag = getattr(getattr(item, "__struct_config__", None), "tag_field", None)
    return [(_kind(item), key, encode(value)) for key, value in (_members(item) or {}).items() if key != tag]


def _kind_and_place(item: Any, follows: int) -> list[Hashable]:
    return [(_kind(item), follows)]
