"""The JSON-RPC envelope, in and out. Params and results stay undecoded here."""

import re
from codecs import BOM_UTF8
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, UnsetType

from acpgen.rpc import codec
from acpgen.rpc.errors import Code

RequestId = int | str | None
CANCEL = "$/cancel_request"
OPENERS = frozenset(["initialize", "proxy/initialize"])
"""Known before any version is, and so before any generated table."""
NULL_LENGTH = len(b"null")
_ABSENT = Raw()
_MEMBERS = {"jsonrpc", "id", "method", "params", "result", "error"}


class Envelope(msgspec.Struct, gc=False):
    """A message as received. An absent `params`, `result` or `error` is empty."""

    jsonrpc: Literal["2.0"] | None = None
    id: RequestId | UnsetType = UNSET
    method: str | UnsetType = UNSET
    params: Raw = _ABSENT
    result: Raw = _ABSENT
    error: Raw = _ABSENT


class Unreadable(msgspec.Struct, frozen=True):
    """What can be told of input that is not a usable message. `reason` quotes none of it."""

    code: Code
    reason: str
    id: RequestId = None
    kind: Literal["request", "notification", "response"] = "request"
    """Only a request is answered. Input that shows no kind counts as one."""


class ErrorObject(msgspec.Struct, omit_defaults=True):
    code: int
    message: str
    data: Any = None


class CancelParams(msgspec.Struct, rename="camel"):
    request_id: RequestId


class _Outgoing(msgspec.Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    pass


class NotificationOut(_Outgoing, tag="2.0"):
    method: str
    params: Any


class RequestOut(_Outgoing, tag="2.0"):
    id: int
    method: str
    params: Any


class ResultOut(_Outgoing, tag="2.0"):
    id: RequestId
    result: Any


class ErrorOut(_Outgoing, tag="2.0"):
    id: RequestId
    error: ErrorObject


read_clean = msgspec.json.Decoder(Envelope).decode
"""The first try at a message. It may raise anything; `read` then knows what to do."""

_read_members = msgspec.json.Decoder(dict[str, Raw]).decode
_read_id = msgspec.json.Decoder(RequestId).decode


def read(message: bytes) -> Envelope | Unreadable | None:
    """Read any input. Blank input gives None."""
    try:
        envelope = read_clean(message)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        pass
    else:
        return (
            envelope if is_sound(envelope) and (envelope.jsonrpc or _is_bare_response(message)) else _diagnose(message)
        )
    mended = codec.repair_surrogates(message.removeprefix(BOM_UTF8))
    if not mended.strip():
        return None
    return read(mended) if mended != message and not mended.startswith(BOM_UTF8) else _diagnose(message)


def is_sound(envelope: Envelope) -> bool:
    if envelope.method is not UNSET:
        return envelope.jsonrpc is not None
    return envelope.id is not UNSET or bool(envelope.result or envelope.error)


def _is_bare_response(message: bytes) -> bool:
    """Whether JSON with no `jsonrpc` member is a response all the same, and not a log line that has an `id`."""
    try:
        names = _read_members(message).keys()
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return names <= _MEMBERS and not names.isdisjoint(("result", "error"))


def _diagnose(message: bytes) -> Unreadable:
    try:
        members = _read_members(message)
    except RecursionError:
        return refuse(message[:512], message[-512:], "the message is nested too deeply")
    except msgspec.ValidationError:
        # The decoder stops at the first byte that is not an object's, so the text may not be JSON at all.
        try:
            msgspec.json.decode(message, type=Raw)
        except msgspec.DecodeError:
            return Unreadable(Code.PARSE_ERROR, "the message is not valid JSON")
        except RecursionError:
            pass
        batch = message.lstrip().startswith(b"[")
        return Unreadable(
            Code.INVALID_REQUEST, "batches are not supported" if batch else "the message is not an object"
        )
    except (msgspec.DecodeError, UnicodeDecodeError):
        broken = refuse(message[:512], message[-512:], "the message is not valid JSON", Code.PARSE_ERROR)
        # JSON-RPC wants a null id here, but a call must still learn that its response was broken.
        return broken if broken.kind == "response" else Unreadable(broken.code, broken.reason)
    try:
        request_id, fault = _read_id(members.get("id", b"null")), None
    except (msgspec.DecodeError, UnicodeDecodeError):
        request_id, fault = None, "id must be a string or an integer"
    if "jsonrpc" not in members and not members.keys() <= _MEMBERS:
        request_id = None  # It is probably a log line, whose id is not the id of a call.
    if "method" not in members and members.keys() & {"id", "result", "error"}:
        if "jsonrpc" not in members and not _is_bare_response(message):
            return Unreadable(Code.INVALID_REQUEST, "the line is JSON, but not a JSON-RPC message", kind="notification")
        return Unreadable(Code.INVALID_REQUEST, fault or 'jsonrpc must be "2.0"', request_id, "response")
    return Unreadable(Code.INVALID_REQUEST, fault or 'a call needs jsonrpc "2.0" and a string method', request_id)


def refuse(head: bytes, tail: bytes, reason: str, code: Code = Code.INVALID_REQUEST) -> Unreadable:
    """Describe a message that cannot be parsed, from the scalar members at its two ends.

    Without the id, the peer's call or ours would wait for ever.
    """
    scalar = rb'(?:"(?:[^"\\]|\\.)*"|[-\w.+]+)'
    member = rb'\s*"(\w+)"\s*:\s*(' + scalar + rb")\s*"
    leading = re.match(rb"(?:\xef\xbb\xbf)?\s*\{((?:" + member + rb',)*)\s*(?:"(?P<next>\w+)"\s*:)?', head)
    if leading is None:
        return Unreadable(code, reason)
    trailing = re.search(rb"((?:," + member + rb")+)\}\s*$", tail)
    members = dict(re.findall(member, (trailing[1] if trailing else b"") + leading[1]))
    names = {*members, leading["next"]}
    try:
        request_id = _read_id(members.get(b"id", b"null"))
    except (msgspec.DecodeError, UnicodeDecodeError):
        request_id = None
    if b"method" in names:
        return Unreadable(code, reason, request_id, "request" if b"id" in names else "notification")
    return Unreadable(code, reason, request_id, "response" if names & {b"result", b"error"} else "request")


def body(raw: Raw) -> Raw | bytes:
    """Params or a result, with absent and null read as an empty object."""
    return raw if len(raw) > NULL_LENGTH or (raw and bytes(raw) != b"null") else b"{}"
