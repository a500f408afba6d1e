"""Parsing a stream of server-sent events. This works on bytes, since messages are decoded from bytes."""

from codecs import BOM_UTF8
from io import BytesIO

from acpgen.rpc.errors import LimitError

_DATA = b"data: "
_LINE_OVERHEAD = len(BOM_UTF8 + _DATA)


class EventParser:
    """Reads one response. An event that the response ends in the middle of has no effect."""

    def __init__(self, max_bytes: int, last_id: bytes | None = None) -> None:
        self.last_id = last_id
        """Where to resume. None if the latest event had no id, since it would then come twice."""
        self.opening_id: bytes | None = None
        """An id that came alone before any event. With it a server says where the response starts."""
        self.comment = b""
        """The latest comment."""
        self._max_bytes = max_bytes
        self._line = bytearray()
        self._data: bytes | bytearray | None = None
        self._id: bytes | None = None
        self._first_line = self._first_event = True
        self._after_return = False

    @property
    def in_event(self) -> bool:
        return bool(self._line) or self._data is not None

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of the events that this chunk completes. Raises `LimitError` if one is too large."""
        events: list[bytes] = []
        data, event_id, most = self._data, self._id, self._max_bytes
        for line in self._whole_lines(chunk):
            if line == b"\n":
                if data:
                    events.append(bytes(data))
                    self.last_id, self._first_event = event_id, False
                elif event_id is not None:
                    self.last_id = event_id
                    if self._first_event:
                        self.opening_id, self._first_event = event_id, False
                data = event_id = None
            elif line[:3] == b"id:":
                event_id = line[3:-1].removeprefix(b" ")
            elif line[:5] == b"data:" or line == b"data\n":
                value = line[6:-1] if line[:6] == _DATA else line[5:-1]
                if data is None:
                    data = value
                else:
                    data = data if isinstance(data, bytearray) else bytearray(data)
                    data += b"\n" + value
                if len(data) > most:
                    raise self._too_large()
            elif line[:1] == b":":
                self.comment = line[:-1]
        self._data, self._id = data, event_id
        if len(self._line) + len(data or b"") > most + _LINE_OVERHEAD:
            raise self._too_large()
        return events

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        """The lines that the chunk completes, each ending in a line feed."""
        if not chunk:
            return []
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if 13 in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = BytesIO(chunk).readlines()
        rest = lines.pop() if lines and not chunk.endswith(b"\n") else b""
        if lines and self._line:
            lines[0], self._line = b"".join((self._line, lines[0])), bytearray()
        if lines and self._first_line:
            lines[0], self._first_line = lines[0].removeprefix(BOM_UTF8), False
        self._line += rest
        return lines

    def _too_large(self) -> LimitError:
        return LimitError(f"an event is over Limits.max_message_bytes ({self._max_bytes})")
