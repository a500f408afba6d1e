"""The trace file: JSON lines, a header for each run and then a record for each message.

    {"acpgenTrace":1,"run":4242,"time":1798900000.0,"program":"my-agent"}
    {"run":4242,"time":1798900000.1,"from":"client","message":{"jsonrpc":"2.0", ...}}
    {"run":4242,"time":1798900000.2,"from":"agent","text":"Starting up...","fault":"the message is not valid JSON"}

An editor starts its agent many times with one command line, also at once, so runs append and say which they are.
"""

import os
import stat
import time
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from typing import IO, Literal

import msgspec
from msgspec import Raw

from acpgen.rpc import codec
from acpgen.rpc.errors import UsageError
from acpgen.rpc.limits import Limits
from acpgen.trace._masking import Masker
from acpgen.transports.http_wire import remember

FORMAT = 1
MAX_MESSAGE = Limits().max_message_bytes
TOO_LARGE = f"the message is larger than {MAX_MESSAGE} bytes"

Sender = Literal["client", "agent"]

_MAX_TEXT = 2000
_MAX_RUNS = 10_000
_NOT_JSON = (msgspec.DecodeError, ValueError, RecursionError)


class Entry(msgspec.Struct, gc=False):
    """One line of a conversation. A plain JSON-RPC line has no sender, time or run."""

    message: bytes
    sender: Sender | None = None
    time: float | None = None
    run: int = 0
    """Tells runs apart. In a file that is read, it is the line of the run's header."""
    line: int = 0
    fault: str | None = None
    """Why the line could not be kept as a message. `message` is then its first part, as text."""


class _Line(msgspec.Struct, gc=False, rename={"format": "acpgenTrace", "sender": "from"}):
    format: Raw = Raw()
    jsonrpc: Raw = Raw()
    run: int = 0
    time: float | None = None
    sender: Sender | None = None
    message: Raw = Raw()
    text: str = ""
    fault: str | None = None


_read_line = msgspec.json.Decoder(_Line).decode
_skim = msgspec.json.Decoder(Raw).decode


class TraceWriter:
    """Appends one run to a file that only its owner can read. Each call is one write, so nothing waits in a buffer."""

    def __init__(self, path: str | os.PathLike[str], program: str) -> None:
        self._run = int.from_bytes(os.urandom(4))
        self._masker = Masker(os.environ)
        self._file = open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        try:
            header = codec.encode({"acpgenTrace": FORMAT, "run": self._run, "time": time.time(), "program": program})
            self._write(self._claim(path) + header + b"\n")
        except BaseException:
            self.close()
            raise

    def _claim(self, path: str | os.PathLike[str]) -> bytes:
        """Make the file private, and return what must come before a new line."""
        status = os.fstat(self._file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return b""
        last = b"\n"
        if status.st_size:
            with open(path, "rb") as old:
                if b'"acpgenTrace"' not in old.read(64):
                    raise UsageError(f"{os.fspath(path)} exists and is not a trace; remove it or name another file")
                old.seek(-1, os.SEEK_END)
                last = old.read(1)
        os.chmod(path, 0o600)
        return b"" if last == b"\n" else b"\n"

    def record(self, sender: Sender, lines: Sequence[bytes | None]) -> list[Entry]:
        """Write lines that arrived together, and return them as entries. None stands for one that was too large."""
        now, run, masker = time.time(), self._run, self._masker
        start = b'{"run":%d,"time":%.6f,"from":"%b",' % (run, now, sender.encode())
        entries: list[Entry] = []
        records: list[bytes] = []
        risky = masker.may_hold_secrets(b"".join(filter(None, lines)))
        for line in lines:
            if line is None:
                entry = Entry(b"", sender, now, run, fault=TOO_LARGE)
            elif line := line.rstrip():
                try:
                    message = masker.message(_as_json(line), sender) if risky else _as_json(line)
                    entry = Entry(message.lstrip(), sender, now, run)
                except _NOT_JSON as error:
                    entry = _unreadable(masker.text(line, sender), error, sender, now, run)
                    risky = True
            else:
                continue
            entries.append(entry)
            if entry.fault is None:
                records += (start, b'"message":', entry.message, b"}\n")
            else:
                records += (start, codec.encode({"text": entry.message.decode(), "fault": entry.fault})[1:], b"\n")
        self._write(b"".join(records))
        return entries

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


def _as_json(line: bytes) -> bytes:
    """The line, if it is one JSON value as a receiver would read it."""
    if not line.isascii():
        line.decode()
    try:
        _skim(line)
    except msgspec.DecodeError:
        _skim(line := codec.repair_surrogates(line.removeprefix(BOM_UTF8)))
    return line


def _unreadable(
    text: bytes, error: Exception, sender: Sender | None = None, time: float | None = None, run: int = 0, line: int = 0
) -> Entry:
    if isinstance(error, RecursionError):
        fault = "the message is nested too deeply"
    else:
        fault = f"the message is not valid {'UTF-8' if isinstance(error, UnicodeError) else 'JSON'}"
    return Entry(text[:_MAX_TEXT].decode(errors="replace").encode(), sender, time, run, line, fault)


def read_entries(source: IO[bytes]) -> Iterator[Entry]:
    """Stream a trace file, or plain JSON-RPC lines.

    Raises:
        UsageError: The file is UTF-16 or indented JSON, or a trace of a format that this version does not know.
    """
    number, started = 0, False
    headers: dict[int, int] = {}
    # Room for the members that a record puts around its message.
    limit = MAX_MESSAGE + 256
    while line := source.readline(limit):
        number += 1
        if len(line) == limit and not line.endswith(b"\n"):
            while (rest := source.readline(1 << 20)) and not rest.endswith(b"\n"):
                pass
            yield Entry(b"", line=number, fault=TOO_LARGE)
            continue
        if number == 1 and line.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            raise UsageError("the file is UTF-16; save it as UTF-8")
        if not (line := line.removeprefix(BOM_UTF8).rstrip()):
            continue
        if not started and line.lstrip() in (b"[", b"{"):
            raise UsageError("the file is indented JSON, but each message must be on a line of its own")
        started = True
        try:
            record = _read_line(_as_json(line))
        except msgspec.ValidationError:
            yield Entry(line, line=number)
        except _NOT_JSON as error:
            yield _unreadable(line, error, line=number)
        else:
            if record.format:
                if bytes(record.format) != b"%d" % FORMAT:
                    raise UsageError(f"line {number} begins a trace that is not of format {FORMAT}; upgrade acpgen")
                remember(headers, record.run, number, _MAX_RUNS)
            elif record.sender is None or record.jsonrpc:
                yield Entry(line, line=number)
            else:
                message = bytes(record.message) or record.text.encode()
                run = headers.get(record.run, record.run)
                yield Entry(message, record.sender, record.time, run, number, record.fault)
