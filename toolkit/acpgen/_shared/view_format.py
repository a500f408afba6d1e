"""The JSON form of a view. It is read back as the updates that rebuild it, so it follows the schema by itself.

It has `format`, `timeline` (records, each with its store's name as `type`), the other `stores`, and `otherUpdates`.
"""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from acpgen import v2
from acpgen._shared.plain_json import wire_name
from acpgen._shared.records import Record
from acpgen.codec.structs import wire_names
from acpgen.conversions import adopt
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError
from acpgen.v2.state import EFFECTS, Effect

FORMAT = 1

_RULES = {
    effect.target: (kind.session_update, effect)
    for kind, effects in EFFECTS.items()
    for effect in effects
    if hasattr(kind, "session_update") and not effect.field and effect.action != "remove"
}
"""For each store, the kind of update that fills one whole entry of it, and how."""


class _Saved(msgspec.Struct, rename="camel"):
    timeline: list[dict[str, Any]]
    stores: dict[str, Any]
    other_updates: list[dict[str, Any]]


class Entry(NamedTuple):
    update: v2.SessionUpdate
    target: str
    key: str | None
    members: Mapping[str, Any]


def members_of(timeline: Sequence[Record], stores: Mapping[str, Any], others: Sequence[Any]) -> dict[str, Any]:
    # The blocking client's thread may add to a view meanwhile, so each collection is copied first.
    records, targets, rest = [*timeline], {}, {}
    for target, store in dict(stores).items():
        entries = [*store.values()] if isinstance(store, dict) else []
        if entries and isinstance(entries[0], Record):
            targets.update(dict.fromkeys(entries, target))
        elif store:
            rest[target] = store
    listed = [{"type": targets[record], **record.json_members()} for record in records]
    return {"format": FORMAT, "timeline": listed, "stores": rest, "otherUpdates": [*others]}


def entries_of(data: str | bytes | Mapping[str, Any]) -> Iterator[Entry]:
    saved = _read(data)
    for members in saved.timeline:
        target = str(members.get("type"))
        id_path = _RULES[target][1].id if target in _RULES else ()
        key = members.get(wire_name(id_path[-1])) if id_path else None
        if not isinstance(key, str):
            yield Entry(v2.OtherSessionUpdate(session_update=target, extra=members), "", None, {})
            continue
        yield Entry(_update(target, key, members), target, key, members)
    for target, store in saved.stores.items():
        effect = _RULES[target][1] if target in _RULES else Effect("session", "replace", target)
        if store == {} and effect.action == "upsert":
            continue  # No update has reached it, and an empty one may lack members that the schema requires.
        for key, entry in store.items() if effect.id and isinstance(store, dict) else [(None, store)]:
            for value in entry if effect.action == "append" and isinstance(entry, list) else [entry]:
                yield Entry(_update(target, key, value), target, key, value)
    for wire in saved.other_updates:
        yield Entry(_decoded(wire), "", None, {})


def _read(given: str | bytes | Mapping[str, Any]) -> _Saved:
    data: Any = given.encode() if isinstance(given, str) else given
    if isinstance(data, bytes):
        data = codec.decode(data.removeprefix(codecs.BOM_UTF8), Any)
    if not isinstance(data, Mapping) or "format" not in data:
        raise DecodeError("this is not the JSON of a view: it has no format")
    if data["format"] != FORMAT:
        raise DecodeError(f"the view is not in format {FORMAT}, so a newer acpgen may have written it", ["format"])
    return codec.from_wire(dict(data), _Saved)


def _update(target: str, key: str | None, value: Any) -> v2.SessionUpdate:
    """The update that puts a value in a store."""
    if target not in _RULES:
        return v2.OtherSessionUpdate(session_update=target, extra={"value": value})
    tag, effect = _RULES[target]
    for name in reversed(effect.value):
        value = {wire_name(name): value}
    if not isinstance(value, dict):
        raise DecodeError("expected an object", ["stores", target])
    ids = {wire_name(effect.id[0]): key} if len(effect.id) == 1 else {}
    return _decoded({**value, **ids, "sessionUpdate": tag}, of_record=effect.action == "upsert")


def _decoded(wire: dict[str, Any], *, of_record: bool = False) -> v2.SessionUpdate:
    """An update that this pin of the schema cannot read is kept as one of an unknown kind."""
    try:
        if of_record:  # A record's JSON also has members that are worked out from the others, such as `text`.
            read = codec.from_wire(wire, v2.SessionUpdate)
            # A member that does not decode is left out here, and the record keeps it as an unknown one.
            members = wire_names(type(read)).items()
            names = {
                "sessionUpdate",
                *(name for field, name in members if getattr(read, field) not in (None, v2.UNSET)),
            }
            wire = {name: value for name, value in wire.items() if name in names}
        update: v2.SessionUpdate = adopt(wire, v2.SessionUpdate)
    except DecodeError:
        extra = dict(wire)
        return v2.OtherSessionUpdate(session_update=str(extra.pop("sessionUpdate", "")), extra=extra)
    return update
