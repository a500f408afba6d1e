"""Parsing HTTP/1.1 requests and writing the heads of responses. Nothing here does I/O."""

import re
from collections import deque
from functools import lru_cache
from http.client import responses
from typing import NamedTuple

import h11
import httptools

from acpgen.server._exchange import Refused
from acpgen.server._listener._wire import MAX_HEAD_BYTES

Headers = list[tuple[bytes, bytes]]

_FRAMING = (b"content-length", b"transfer-encoding")
_match_whole_url = re.compile(rb"(?i)https?://([^/?]*)(.*)").fullmatch


class Head(NamedTuple):
    version: bytes
    method: bytes
    target: bytes
    headers: Headers
    """With lower-case names."""
    keep_alive: bool
    upgrade: bytes | None
    """The protocol that the client asks for, if we can switch to it."""


class RequestParser:
    """Turns a socket's bytes into events: for each request a `Head`, the pieces of its body, and then b"".

    Bad input becomes a `Refused`, after which nothing more may be fed.
    """

    def __init__(self, *, allow_h2c: bool) -> None:
        self.events: deque[Head | bytes | Refused] = deque()
        self.after_upgrade = b""
        """What came after a head that has `upgrade`. It belongs to the next protocol."""
        self._upgrades = (b"websocket", b"h2c") if allow_h2c else (b"websocket",)
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        self._headers: Headers = []
        self._head: Head | None = None
        self._unparsed_bytes = 0
        """How much was fed since the last event. The parser itself would keep an endless header."""

    def feed(self, data: bytes) -> None:
        count = len(self.events)
        self._unparsed_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError as error:
            # The error's own text is not passed on, in case it quotes a header, and so a credential.
            refusal = error.__context__
            self.events.append(refusal if isinstance(refusal, Refused) else _invalid())
        if len(self.events) > count:
            self._unparsed_bytes = 0
        elif self._unparsed_bytes > MAX_HEAD_BYTES:
            self.events.append(_too_large())

    def _parse(self, data: bytes) -> bytes:
        """Parse the data, and return what must be parsed next."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            rest: bytes = data[stop.args[0] :]
            head = self._head
            assert head is not None
            if head.upgrade is not None:
                self.after_upgrade = rest
                return b""
            # httptools skips the body of a request that offers an upgrade. We decline the offer, so a new parser is
            # given the headers that say how long the body is.
            framing = [b"%b: %b\r\n" % each for each in head.headers if each[0] in _FRAMING]
            self._parser = httptools.HttpRequestParser(self)
            return b"POST / HTTP/1.1\r\n%b\r\n%b" % (b"".join(framing), rest)
        return b""

    # Called by httptools.

    def on_url(self, piece: bytes) -> None:
        if self._head is None:
            self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._head is None:  # Otherwise it is a trailer, and those are ignored.
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        if self._head is not None:
            return
        parser, headers, named = self._parser, self._headers, dict(self._headers)
        version, method = parser.get_http_version().encode(), parser.get_method()
        if len(self._target) + sum(map(len, named)) + sum(map(len, named.values())) > MAX_HEAD_BYTES:
            raise _too_large()
        if version not in (b"1.1", b"1.0"):
            raise _invalid()
        if (version == b"1.1" and b"host" not in named) or (len(named) < len(headers) and _is_ambiguous(headers)):
            raise _invalid()
        if (coding := named.get(b"transfer-encoding")) is not None:
            if version == b"1.0" or b"content-length" in named:
                raise _invalid()
            if coding.lower() != b"chunked":
                raise Refused(501, "the only Transfer-Encoding that is understood is chunked")
        upgrade = named.get(b"upgrade", b"").lower()
        has_body = coding is not None or named.get(b"content-length", b"0") != b"0"
        wanted = method == b"GET" if upgrade == b"websocket" else b"http2-settings" in named and parser.should_upgrade()
        switch = upgrade in self._upgrades and wanted and not has_body
        keep_alive = version == b"1.1" and parser.should_keep_alive() and method != b"CONNECT"
        target = self._target
        if url := _match_whole_url(target):
            # A proxy may send the whole URL, whose host then counts in place of the header.
            target, headers = url[2], [(b"host", url[1]), *[each for each in headers if each[0] != b"host"]]
        self._head = Head(version, method, target, headers, keep_alive, upgrade if switch else None)
        self.events.append(self._head)

    def on_body(self, piece: bytes) -> None:
        if piece:
            self.events.append(piece)

    def on_message_complete(self) -> None:
        if not self._parser.should_upgrade():
            self.events.append(b"")
            self._target, self._headers, self._head = b"", [], None


def _is_ambiguous(headers: Headers) -> bool:
    """Whether a header is repeated that a proxy in front of us might read differently."""
    names = [name for name, _ in headers]
    return any(names.count(name) > 1 for name in (b"host", *_FRAMING))


def _invalid() -> Refused:
    return Refused(400, "this is not a valid HTTP/1.1 request")


def _too_large() -> Refused:
    return Refused(431, f"the request's head is larger than {MAX_HEAD_BYTES} bytes")


@lru_cache(maxsize=16)
def response_head(status: int, headers: tuple[tuple[bytes, bytes], ...]) -> bytes:
    """h11 checks that no header can break out of its line. That is slow, but nearly every response is the same 202."""
    checked = (h11.InformationalResponse if status < 200 else h11.Response)(status_code=status, headers=list(headers))
    lines = [b"%b: %b\r\n" % header for header in checked.headers]
    return b"HTTP/1.1 %d %b\r\n%b\r\n" % (status, responses.get(status, "").encode(), b"".join(lines))
