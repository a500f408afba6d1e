"""One message a line. No I/O here; each byte is scanned once, and copied at most twice."""

from collections.abc import Callable, Sequence

_EDGE = 512


def frame(message: bytes) -> bytes:
    """The line for a message. In JSON a bare line feed can only be white space, so a space can stand for it."""
    return (message.replace(b"\n", b" ") if 10 in message else message) + b"\n"


def frame_all(messages: Sequence[bytes]) -> bytes:
    return b"".join(map(frame, messages))


class LineReader:
    """Cuts bytes into lines at 0x0A, and nowhere else.

    A line longer than `limit` is not kept: when it ends, `on_oversize` gets its first and last few bytes.
    """

    def __init__(
        self, limit: int, on_line: Callable[[bytes], object], on_oversize: Callable[[bytes, bytes], object]
    ) -> None:
        self._limit = limit
        self._on_line = on_line
        self._on_oversize = on_oversize
        self._parts: list[bytes] = []
        self.pending = 0
        """The length so far of the unfinished line."""

    def feed(self, data: bytes) -> None:
        if 10 not in data:
            self._keep(data)
            return
        lines = data.split(b"\n")
        rest = lines.pop()
        if len(data) > self._limit:
            for line in lines:
                self._keep(line)
                self.end_line()
        else:
            if self.pending:
                self._keep(lines.pop(0))
                self.end_line()
            on_line = self._on_line
            for line in lines:
                if line:
                    on_line(line)
        if rest:
            self._keep(rest)

    def end_line(self) -> None:
        """Deliver the unfinished line, as at the end of input."""
        parts, size = self._parts, self.pending
        self._parts, self.pending = [], 0
        if size > self._limit:
            self._on_oversize(*parts)
        elif size:
            line = b"".join(parts)
            parts.clear()
            self._on_line(line)

    def _keep(self, data: bytes) -> None:
        parts = self._parts
        was_over = self.pending > self._limit
        self.pending += len(data)
        if was_over:
            parts[1] = (parts[1] + data[-_EDGE:])[-_EDGE:]
            return
        # Small pieces are merged, or a peer that trickles bytes would cost an object for each.
        if parts and len(parts[-1]) < _EDGE:
            parts[-1] += data
        else:
            parts.append(data)
        if self.pending > self._limit:
            self._parts = [parts[0][:_EDGE], b"".join(parts[-2:])[-_EDGE:]]
