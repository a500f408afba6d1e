"""Checks the messages of a conversation against the generated bindings, with no repair at all."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Raw

from acpgen.rpc import codec, envelope
from acpgen.rpc.envelope import Envelope, ErrorObject, RequestId
from acpgen.rpc.errors import DecodeError, UsageError, printable
from acpgen.rpc.method import Method, Request
from acpgen.trace.file import Entry, Sender

VERSIONS = (1, 2)

K = TypeVar("K")
V = TypeVar("V")

_OTHER: dict[str | None, Sender] = {"client": "agent", "agent": "client"}
_MAX_OPEN, _MAX_RUNS = 10_000, 256
"""What is remembered of unanswered requests and of runs, so that memory does not grow with the file."""


class Finding(msgspec.Struct, gc=False):
    """What one entry turned out to be, and what is wrong with it."""

    entry: Entry
    kind: Literal["request", "notification", "result", "error", "unreadable"]
    sender: Sender | None
    method: str | None = None
    """For a response, the method of its request."""
    id: RequestId = None
    body: Raw | bytes = b""
    """The params, result or error."""
    fault: str | None = None
    """The reason and its JSON path. It quotes no value."""

    def describe(self) -> str:
        """The fault, after the method that it is in."""
        subject = f"{self.method or 'unknown method'}{' response' * (self.kind in ('result', 'error'))}"
        return printable(f"{subject[:200]}: {self.fault}" if self.method else f"{self.fault}").replace("\n", "\\n")


class _Call(msgspec.Struct, gc=False):
    sender: Sender | None
    name: str
    method: Method[Any] | None


class _Run:
    def __init__(self, version: int) -> None:
        self.version = version
        self.open: OrderedDict[RequestId, list[_Call]] = OrderedDict()
        """By id. Each direction has its own ids, so one id can stand for two calls."""
        self.forgetful = False


class _Handshake(msgspec.Struct, rename="camel"):
    protocol_version: int


@cache
def _methods(version: int, unstable: bool, requests: bool = True) -> dict[str, Method[Any]]:
    """By wire name. Where one name is both a request and a notification, `requests` says which to take."""
    methods = import_module(f"acpgen.v{version}{'_unstable' * unstable}").methods.BINDINGS.methods
    return {each.name: each for each in sorted(methods, key=lambda each: isinstance(each, Request) == requests)}


class Checker:
    """Give it each entry in order.

    Args:
        protocol: The version to check against. By default `initialize` decides, and 1 holds until then.
        unstable: Use the bindings of the unstable schemas.
    """

    def __init__(self, protocol: int | None = None, *, unstable: bool = False) -> None:
        if protocol not in (None, *VERSIONS):
            raise UsageError(f"there are no bindings for protocol version {protocol}")
        self._protocol, self._unstable = protocol, unstable
        self._runs: OrderedDict[int, _Run] = OrderedDict()
        self.messages = self.faults = 0
        self.unchecked = 0
        """Messages whose type cannot be known: extensions, and responses whose request was not recorded."""
        self.versions: set[int] = set()
        """The versions that messages were checked against."""

    def check(self, entry: Entry) -> Finding:
        message = None if entry.fault else envelope.read(entry.message)
        if isinstance(message, Envelope):
            if (run := self._runs.get(entry.run)) is None:
                run = self._runs[entry.run] = _Run(self._protocol or VERSIONS[0])
                _trim(self._runs, _MAX_RUNS)
            if message.method is UNSET:
                finding = self._response(run, entry, message)
            else:
                finding = self._call(run, entry, message, message.method)
        else:
            fault = entry.fault or (f"{message.reason} at $" if message else "the record holds no message")
            finding = Finding(entry, "unreadable", entry.sender, body=entry.message, fault=fault)
        self.messages += 1
        if finding.fault:
            self.faults += 1
        return finding

    def _call(self, run: _Run, entry: Entry, message: Envelope, name: str) -> Finding:
        params, call_id = envelope.body(message.params), message.id
        method = _methods(run.version, self._unstable, call_id is not UNSET).get(name)
        if call_id is UNSET:
            finding = Finding(entry, "notification", entry.sender, name, None, params)
        else:
            finding = Finding(entry, "request", entry.sender, name, call_id, params)
            if isinstance(method, Request) and method.opens:
                method = self._adopt_version(run, params)[name]
        if method is None:
            if name.startswith("_"):
                self.unchecked += 1
            else:
                finding.fault = f"{self._unknown(name, run.version)} at $.method"
        else:
            sender = _OTHER.get(method.side)
            finding.sender = entry.sender or sender
            if sender and sender != finding.sender:
                finding.fault = f"only the {sender} may send this method at $.method"
            elif isinstance(method, Request) == (call_id is UNSET):
                finding.fault = f"{'a request needs an' if call_id is UNSET else 'a notification has no'} id at $.id"
            else:
                finding.fault = self._fit(run, params, method.params, "params")
        if call_id is not UNSET:
            fault = _open(run, finding, _Call(finding.sender, name, method))
            finding.fault = finding.fault or fault
        return finding

    def _response(self, run: _Run, entry: Entry, message: Envelope) -> Finding:
        body = message.error or envelope.body(message.result)
        call_id = None if message.id is UNSET else message.id
        finding = Finding(entry, "error" if message.error else "result", entry.sender, None, call_id, body)
        call = _close(run, finding)
        if call is None and entry.sender is None and _version_in(body) is not None:
            call = _Call("client", "initialize", _methods(run.version, self._unstable)["initialize"])
        if call is not None:
            finding.method, finding.sender = call.name, entry.sender or _OTHER.get(call.sender)
        if message.jsonrpc is None:
            finding.fault = 'expected "2.0" at $.jsonrpc'
        elif message.id is UNSET:
            finding.fault = "a required member is missing at $.id"
        elif bool(message.result) == bool(message.error):
            finding.fault = "a response has exactly one of result and error at $"
        elif call is None and entry.sender and not run.forgetful and not (message.error and call_id is None):
            finding.fault = "no open request has this id at $.id"
        elif message.error:
            finding.fault = self._fit(run, body, ErrorObject, "error")
        elif call is not None and isinstance(call.method, Request):
            method: Any = self._adopt_version(run, body)[call.name] if call.method.opens else call.method
            finding.fault = self._fit(run, body, method.result, "result")
        else:
            self.unchecked += 1
        return finding

    def _adopt_version(self, run: _Run, half: Raw | bytes) -> dict[str, Method[Any]]:
        """Each half of `initialize` has the shape of the version that it names."""
        if self._protocol is None and (named := _version_in(half)) is not None:
            run.version = max((version for version in VERSIONS if version <= named), default=VERSIONS[0])
        return _methods(run.version, self._unstable)

    def _fit(self, run: _Run, value: Raw | bytes, hint: Any, member: str) -> str | None:
        self.versions.add(run.version)
        try:
            codec.check(bytes(value), hint)
        except DecodeError as error:
            return str(DecodeError(error.reason, (member, *error.path)))
        return None

    def _unknown(self, name: str, version: int) -> str:
        if name in _methods(version, True):
            return f"this method is only in the unstable schema of v{version}"
        return f"v{version} has no such method (an extension's name begins with _)"


def _version_in(half: Raw | bytes) -> int | None:
    try:
        return msgspec.json.decode(half, type=_Handshake).protocol_version
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _trim(table: OrderedDict[K, V], most: int) -> bool:
    return len(table) > most and bool(table.popitem(last=False))


def _open(run: _Run, finding: Finding, call: _Call) -> str | None:
    calls = run.open.get(finding.id, [])
    others = [other for other in calls if other.sender != call.sender]
    run.open[finding.id] = [*others, call]
    run.forgetful |= _trim(run.open, _MAX_OPEN)
    if finding.id is None and run.version > 1:
        return "a request's id cannot be null at $.id"
    # Plain lines may hold one direction alone, and so lack the response that freed the id.
    return "an open request already has this id at $.id" if finding.entry.sender and len(others) < len(calls) else None


def _close(run: _Run, response: Finding) -> _Call | None:
    calls = run.open.get(response.id, [])
    candidates = [call for call in reversed(calls) if response.sender is None or call.sender != response.sender]
    if not candidates:
        return None
    call = _likeliest(candidates, response.body) if len(candidates) > 1 else candidates[0]
    calls.remove(call)
    if not calls:
        del run.open[response.id]
    return call


def _likeliest(newest_first: Iterable[_Call], result: Raw | bytes) -> _Call:
    """Plain lines do not say who answered. Take the call whose result type accounts for the most members."""

    def members(call: _Call) -> int:
        if not isinstance(call.method, Request):
            return 0
        try:
            codec.check(bytes(result), call.method.result)  # Decoding alone would make up a missing member.
        except DecodeError:
            return -1
        return len(codec.to_wire(call.method.decode_result(result)))

    return max(newest_first, key=members)
