"""Reads messages so that the peer behind the proxy cannot take them for something else than the hooks did.

Parsers disagree on which of two equal keys counts, on whether case and underscores in a key matter, and on whether a
carriage return ends a line. A tolerant decoder also passes over invalid values, which another one may act on.
"""

from codecs import BOM_UTF8
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from acpgen.codec.structs import GENERATED, wire_names
from acpgen.rpc import codec, envelope
from acpgen.rpc.envelope import Envelope, RequestId, Unreadable
from acpgen.rpc.errors import Code, DecodeError
from acpgen.rpc.log import log

_ENVELOPE_KEYS = frozenset(Envelope.__struct_fields__)
_ESCAPED_QUOTE = b"\\u0022"
_read_members = msgspec.json.Decoder(dict[str, Raw]).decode
_parse = msgspec.json.Decoder().decode
_encode = codec.ENCODER.encode


class _InSession(msgspec.Struct, rename="camel"):
    session_id: str = ""


def session_of(params: Raw | bytes) -> str:
    """The session that a message's params name, or an empty string."""
    try:
        return codec.decoder(_InSession)(params).session_id if params else ""
    except DecodeError:
        return ""


def read(message: bytes) -> tuple[bytes, Envelope | Unreadable | None]:
    """The bytes to pass on, and what they are. An envelope that could be read in two ways is unreadable."""
    if 13 in message or 10 in message:
        message = message.replace(b"\r", b" ").replace(b"\n", b" ")
    head: Envelope | Unreadable | None
    try:
        head = envelope.read_clean(message)
    except Exception:
        message = codec.repair_surrogates(message.removeprefix(BOM_UTF8))
    else:
        if head.jsonrpc and (payload := head.params if head.method else head.result):
            # These are the quotes of the members that we know of. Any other member would add to them.
            quotes = (10 if head.method else 6) + (0 if head.id is UNSET else 4 if type(head.id) is str else 2)
            if message.count(34) == quotes + bytes(payload).count(34):
                return message, head
    if isinstance(head := envelope.read(message), Envelope) and (fault := _ambiguity(message, head)):
        request_id: RequestId = None if head.id is UNSET else head.id
        kind: Any = "response" if head.method is UNSET else "notification" if head.id is UNSET else "request"
        head = Unreadable(Code.INVALID_REQUEST, fault, request_id, kind)
    return message, head


def _ambiguity(message: bytes, head: Envelope) -> str | None:
    try:
        members = _read_members(message)
    except (msgspec.DecodeError, UnicodeError):
        return "the name of a member is not valid text"
    if message.count(34) != sum(2 + bytes(value).count(34) for value in members.values()):
        return "the message has the same member twice"
    if any(_loosely(key) in _ENVELOPE_KEYS for key in members.keys() - _ENVELOPE_KEYS):
        return "the message spells a member of JSON-RPC in another way"
    outcomes = is_given(head.result) + is_given(head.error)
    if outcomes > (head.method is UNSET):
        return "the message has more than one of method, result and error"
    return None


def is_given(member: Raw) -> bool:
    return len(member) > 4 or bytes(member) not in (b"", b"null")


def _loosely(key: str) -> str:
    """Go's JSON ignores the case of a key, and pydantic models often take `snake_case` too."""
    return key.replace("_", "").casefold()


def as_seen(raw: bytes, decoded: Any, encoded: bytes, method: str) -> bytes:
    """`raw` without what decoding hid from the hooks, or `raw` itself if that is nothing. Unknown members stay.

    Args:
        encoded: The JSON of `decoded`.
    """
    if raw == encoded:
        return raw
    try:
        received = _parse(raw)
    except (msgspec.DecodeError, UnicodeError):
        received = codec.decode(raw, Any)
    if received != (seen := _parse(encoded)):
        hidden: list[str] = []
        encoded = _encode(_visible(received, seen, decoded, hidden, "$"))
        if hidden:
            _report(hidden[0], method)
            return encoded
    # Encoding writes each key once, so a key that was there twice shows as more quotes.
    return raw if raw.count(34) == encoded.count(34) and _ESCAPED_QUOTE not in raw else encoded


@lru_cache(maxsize=256)
def _report(place: str, method: str) -> None:
    """Each is logged once, since a peer with such a habit shows it in every message."""
    log.warning("left %s out of a %s message, since its hooks could not read it", place, method)


def _visible(received: Any, seen: Any, decoded: Any, hidden: list[str], place: str) -> Any:
    """The parsed JSON that was received, less what is not in `seen`, the JSON of the value that it decoded as."""
    if received == seen:
        return received
    decoded = decoded.acp_shallow() if hasattr(decoded, "acp_shallow") else decoded
    if isinstance(received, list) and isinstance(seen, list):
        if len(received) != len(seen):
            hidden.append(f"an item of {place}")
            received = _not_skipped(received, seen, decoded)
        return [_visible(*each, hidden, f"{place}[]") for each in zip(received, seen, decoded, strict=False)]
    if not (isinstance(received, dict) and isinstance(seen, dict)):
        hidden.append(place)
        return seen
    kind: type = type(decoded)
    attributes = _attributes(kind)
    spellings = {_loosely(key) for key in (*attributes, *seen) if key != "_meta"}
    kept = {}
    for key, item in received.items():
        if key in seen and key in attributes:
            kept[key] = _visible(item, seen[key], getattr(decoded, attributes[key]), hidden, f"{place}.{key}")
        elif key in seen:
            inner = decoded.get(key) if isinstance(decoded, dict) else None
            kept[key] = _visible(item, seen[key], seen[key] if inner is None else inner, hidden, f"{place}.*")
        elif key in attributes:  # It was not written again, so it was read as the default.
            default = getattr(decoded, attributes[key])
            if item is None or (default is not None and default is not UNSET):
                kept[key] = item and _visible(item, codec.to_wire(default), default, hidden, f"{place}.{key}")
            else:
                hidden.append(f"{place}.{key}")
        elif _loosely(key) in spellings:
            hidden.append(f"a member of {place}")
        else:
            kept[key] = item
    return kept


def _not_skipped(received: list[Any], seen: list[Any], decoded: list[Any]) -> list[Any]:
    """The received items that the decoded ones came from. Where that is not clear, the decoded item stands in."""
    sources: list[Any] = []
    for item in received:
        if (index := len(sources)) < len(seen):
            try:
                if codec.to_wire(codec.from_wire(item, type(decoded[index]))) == seen[index]:
                    sources.append(item)
            except DecodeError:
                continue
    return [*sources, *seen[len(sources) :]]


@cache
def _attributes(cls: type) -> dict[str, str]:
    """Those of a struct or a pydantic model, by wire name."""
    if issubclass(cls, (msgspec.Struct, *GENERATED)):
        return {wire: name for name, wire in wire_names(cls).items()}
    return {field.alias or name: name for name, field in getattr(cls, "model_fields", {}).items()}
