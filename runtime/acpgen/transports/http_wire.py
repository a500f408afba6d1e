"""What both ends of Streamable HTTP need to know of a message in order to route it. Nothing here does I/O."""

import ipaddress
import re
from codecs import BOM_UTF8
from collections.abc import Hashable, Sequence
from enum import StrEnum
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Raw

from acpgen.rpc import codec
from acpgen.rpc.envelope import CANCEL, ErrorObject, ErrorOut
from acpgen.rpc.errors import DecodeError
from acpgen.rpc.method import Bindings
from acpgen.rpc.selectors import select

CONNECTION_ID = "acp-connection-id"
SESSION_ID = "acp-session-id"
LAST_EVENT_ID = "last-event-id"

RESUMABLE = "acp-resumable"
"""On every response of an acpgen endpoint. It says that the two request headers below are understood."""

POST_ID = "acp-post-id"
"""`SLOT.NUMBER` on a POST. A message is delivered only if its number is the highest so far in its slot."""

READ_MODE = "acp-read-mode"
"""A `ReadMode` on a GET."""

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
INITIALIZE = "initialize"

CLOSED, SHUTTING_DOWN, FINISHED = b": closed", b": shutting down", b": finished"
"""The comments with which an endpoint ends a stream for good, so that its client does not try to resume it."""

K = TypeVar("K")
V = TypeVar("V")


class ReadMode(StrEnum):
    FOLLOW = "follow"
    """The client comes back after a cut, so the stream's messages wait for it."""

    FINISH = "finish"
    """The client wants what is left of the stream. Later messages take the connection's stream."""


class _Update(msgspec.Struct, rename="camel", gc=False):
    session_update: Any = None


class _Ids(msgspec.Struct, rename="camel", gc=False):
    update: _Update | list[Raw] | str | int | float | bool | None = None
    session_id: Any = None
    request_id: Any = None
    protocol_version: Any = None


class Head(msgspec.Struct, gc=False):
    """The members that decide a message's route. They may hold anything: judging them is the connection's job."""

    id: Any = UNSET
    method: Any = None
    params: _Ids | list[Raw] | str | int | float | bool | None = None
    result: _Ids | list[Raw] | str | int | float | bool | None = None
    error: Any = None

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not UNSET

    @property
    def opens(self) -> bool:
        return self.method == INITIALIZE and self.id is not UNSET

    @property
    def version(self) -> Any:
        """For the response to `initialize`, the version that was agreed."""
        return self.result.protocol_version if isinstance(self.result, _Ids) else None

    @property
    def update_kind(self) -> Any:
        """For a session's update, which kind it is."""
        update = self.params.update if isinstance(self.params, _Ids) else None
        return update.session_update if isinstance(update, _Update) else None

    @property
    def key(self) -> Hashable:
        return _key(self.id)

    @property
    def cancels(self) -> Hashable:
        """The key of the request that this message cancels, or None."""
        if self.method == CANCEL and isinstance(self.params, _Ids):
            return _key(self.params.request_id)
        return None

    @property
    def session(self) -> str | None:
        """The session named by a call's params or a response's result, as `Acp-Session-Id` spells it."""
        ids = self.result if self.method is None else self.params
        if isinstance(ids, _Ids) and isinstance(ids.session_id, str):
            return header_form(ids.session_id)
        return None


_decode = msgspec.json.Decoder(Head).decode
_is_plain = re.compile(r"[!-~]([ -~]*[!-~])?").fullmatch


def peek(message: bytes) -> Head | None:
    """Read a message's head. None if it is not a JSON object."""
    try:
        head = _decode(message)
    except (msgspec.DecodeError, ValueError, RecursionError):
        try:
            head = _decode(codec.repair_surrogates(message.removeprefix(BOM_UTF8)))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
    if head.method is not None and not isinstance(head.method, str):
        head.method = ""
    return head


def _key(request_id: Any) -> Hashable:
    """An id as a dictionary key. In JSON-RPC neither `true` nor `1.0` matches `1`, though in Python they do."""
    plain: Hashable = request_id
    return plain if type(request_id) in (int, str) else (repr(request_id),)


def header_form(session_id: str) -> str | None:
    """A session id as a header value. One that a header cannot hold is percent-encoded."""
    return session_id if _is_plain(session_id) else quote(session_id, errors="replace") or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def error_response(request_id: Any, code: int, message: str, data: Any = None) -> bytes:
    return codec.encode(ErrorOut(request_id, ErrorObject(int(code), message, data)))


def remember(table: dict[K, V], key: K, value: V, most: int) -> None:
    """Add to a table that a peer can fill, forgetting its oldest entry when it is full."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


class Routes:
    """The routing tables of every version that a connection may turn out to speak, as one."""

    def __init__(self, bindings: Sequence[Bindings] = ()) -> None:
        tables = [each.routing for each in bindings]
        self.header_required = {name for table in tables for name in table.header_required}
        self.replays = {name for table in tables for name in table.replays}
        self.result_on_connection = {name for table in tables for name in table.result_on_connection}
        self.ends_session = {name for table in tables for name in table.ends_session}
        self._announcers: dict[str, dict[str, str | None]] = {}
        for table in tables:
            for name, selector in table.announces_child.items():
                # An update of another kind than the selector's cannot match, and so need not be decoded.
                kind = re.match(r"update/sessionUpdate=([^$/][^/]*)", selector)
                self._announcers.setdefault(name, {})[selector] = kind[1] if kind else None

    def children(self, head: Head, message: bytes) -> list[str]:
        """The child sessions that a notification announces."""
        found: list[str] = []
        if head.method in self._announcers:
            for selector, kind in self._announcers[head.method].items():
                if kind is None or kind == head.update_kind:
                    try:
                        ids = select(f"params/{selector}", codec.decode(message, Any))
                    except DecodeError:
                        continue
                    found += filter(None, [header_form(each) for each in ids if isinstance(each, str)])
        return found
