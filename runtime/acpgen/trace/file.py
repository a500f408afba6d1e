"""The trace file: JSON lines, a header for each run and then a record for each message.

    {"acpgenTrace":1,"run":4242,"time":1798900000.0,"program":"my-agent"}
    {"run":4242,"time":1798900000.1,"from":"client","message":{"jsonrpc":"2.0", ...}}
    {"run":4242,"time":1798900000.2,"from":"agent","text":"Starting up...","fault":"the line is not valid JSON"}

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
from acpgen.trace.masking import mask, mask_text, may_hold_secrets

FORMAT = 1
MAX_MESSAGE = Limits().max_message_bytes
TOO_LARGE = f"the message is larger than {MAX_MESSAGE} bytes"

Sender = Literal["client", "agent"]

_MAX_TEXT = 2000
_NOT_JSON = (ValueError, RecursionError)


class Entry(msgspec.Struct, gc=False):
    """One line of a conversation. A plain JSON-RPC line has no sender, time or run."""

    message: bytes
    sender: Sender | None = None
    time: float | None = None
    run: int = 0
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
        self._run = os.getpid()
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
        now, run = time.time(), self._run
        start = b'{"run":%d,"time":%.6f,"from":"%b",' % (run, now, sender.encode())
        entries: list[Entry] = []
        records: list[bytes] = []
        risky = may_hold_secrets(b"".join(filter(None, lines)))
        for line in lines:
            if line is None:
                entry = Entry(b"", sender, now, run, fault=TOO_LARGE)
            elif line := line.strip():
                try:
                    entry = Entry(mask(_as_json(line)) if risky else _as_json(line), sender, now, run)
                except _NOT_JSON as error:
                    text = mask_text(line[:_MAX_TEXT].decode(errors="replace"))
                    entry = Entry(text.encode(), sender, now, run, fault=_why(error))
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


def _why(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "the message is nested too deeply"
    return f"the message is not valid {'UTF-8' if isinstance(error, UnicodeError) else 'JSON'}"


def read_entries(source: IO[bytes]) -> Iterator[Entry]:
    """Stream a trace file, or plain JSON-RPC lines.

    Raises:
        UsageError: The file is UTF-16 or indented JSON, or a trace of a format that this version does not know.
    """
    number = 0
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
        if not (line := line.removeprefix(BOM_UTF8).strip()):
            continue
        if number == 1 and line in (b"[", b"{"):
            raise UsageError("the file is indented JSON, but each message must be on a line of its own")
        try:
            record = _read_line(_as_json(line))
        except msgspec.ValidationError:
            yield Entry(line, line=number)
        except _NOT_JSON as error:
            yield Entry(mask_text(line[:_MAX_TEXT].decode(errors="replace")).encode(), line=number, fault=_why(error))
        else:
            if record.format:
                if bytes(record.format) != b"%d" % FORMAT:
                    raise UsageError(f"line {number} begins a trace that is not of format {FORMAT}; upgrade acpgen")
            elif record.sender is None or record.jsonrpc:
                yield Entry(line, line=number)
            else:
                message = bytes(record.message) or record.text.encode()
                yield Entry(message, record.sender, record.time, record.run, number, record.fault)
