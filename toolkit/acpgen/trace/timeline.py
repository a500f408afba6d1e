"""A conversation as a person wants to read it: a row for each message, and one for a run of streamed text."""

import json
from collections.abc import Callable
from typing import Any

from acpgen.rpc.errors import printable
from acpgen.trace._masking import Masker
from acpgen.trace.checker import Finding

_ARROWS = {"client": "client -> agent", "agent": "client <- agent", None: "?"}
_DETAIL = 200


class Timeline:
    """Give it each finding in order, then call `flush`. Rows go to `write`, and are safe to show in a terminal."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._masker = Masker()
        self._start: float | None = None
        self._run: int | None = None
        self._first: Finding | None = None
        self._stream: tuple[Any, ...] = ()
        self._text = ""
        self._chunks = 0

    def add(self, finding: Finding) -> None:
        entry = finding.entry
        if entry.run != self._run:
            self.flush()
            if self._run is not None:
                self._write(f"-- the run that began on line {entry.run} --")
            self._run, self._start = entry.run, self._start or entry.time
        try:
            if entry.fault:
                body: Any = self._masker.text(entry.message, entry.sender).decode()
            elif finding.kind == "unreadable":
                body = json.loads(self._masker.message(entry.message, entry.sender))
            else:
                whole = b'{"jsonrpc":"2.0","%b":%b}' % (finding.kind.encode(), bytes(finding.body))
                body = json.loads(self._masker.message(whole, entry.sender))[finding.kind]
        except (ValueError, RecursionError):
            body = ...
        match body:
            case {"update": {"sessionUpdate": str(tag), "content": {"text": str(text)}} as update} if not finding.fault:
                self._add_text(finding, (tag, body.get("sessionId"), update.get("messageId")), text)
                return
            case {"update": {"sessionUpdate": str(tag), **rest}}:
                detail = f"{tag} {_compact(rest)}"
            case _:
                detail = "" if body is ... else _compact(body)
        self.flush()
        self._row(finding, detail)

    def flush(self) -> None:
        if self._first is not None:
            count = f" x{self._chunks}" if self._chunks > 1 else ""
            self._row(self._first, f"{self._stream[0]}{count} {_compact(self._text)}")
            self._first = None

    def _add_text(self, finding: Finding, stream: tuple[Any, ...], text: str) -> None:
        if self._first is None or stream != self._stream:
            self.flush()
            self._first, self._stream, self._text, self._chunks = finding, stream, "", 0
        self._chunks += 1
        if len(self._text) <= _DETAIL:
            self._text += text[:_DETAIL]

    def _row(self, finding: Finding, detail: str) -> None:
        entry = finding.entry
        when = "" if entry.time is None else f"{entry.time - (self._start or entry.time):9.3f}s"
        words = [
            finding.method,
            None if finding.kind in ("notification", "unreadable") else f"#{finding.id}",
            None if finding.kind in ("notification", "request") else finding.kind,
            detail,
        ]
        text = " ".join(word if len(word) <= _DETAIL else word[:_DETAIL] + "..." for word in words if word)
        row = printable(f"{entry.line:6} {when}  {_ARROWS[finding.sender]:15}  {text}").replace("\n", "\\n")
        self._write(row.encode(errors="replace").decode())


def _compact(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        return "..."
