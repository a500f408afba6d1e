"""Server-sent events as bytes (HTTP-3). Nothing here does I/O, and no byte is scanned twice."""

from codecs import BOM_UTF8

from acpgen.rpc.errors import LimitError

_FIELD = len(b"data: ")


class EventParser:
    """Gives the data of each whole event. ACP uses no other field, and its messages are never decoded as text."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """Raises `LimitError` once an event is too large."""
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and (self._line or self._first):
            lines[0] = b"".join((self._line, lines[0])).removeprefix(BOM_UTF8 if self._first else b"")
            self._line, self._first = bytearray(), False
        self._line += rest
        events = self._gather(lines)
        if len(self._data) + len(self._line) > self._max_bytes + _FIELD + 1 or (
            events and max(map(len, events)) > self._max_bytes
        ):
            raise LimitError(f"an event is over Limits.max_message_bytes ({self._max_bytes})")
        return events

    def _gather(self, lines: list[bytes]) -> list[bytes]:
        events: list[bytes] = []
        last: bytes | None = None
        """The event's latest data line. Nearly always it is the only one, and is never copied again."""
        for line in lines:
            if not line:
                if self._data:
                    events.append(bytes(self._data[:-1] if last is None else self._data + last))
                    self._data = bytearray()
                elif last:
                    events.append(last)
                last = None
            elif line[:5] == b"data:" or line == b"data":
                if last is not None:
                    self._data += last + b"\n"
                last = line[6:] if line[5:6] == b" " else line[5:]
        if last is not None:
            self._data += last + b"\n"
        return events
