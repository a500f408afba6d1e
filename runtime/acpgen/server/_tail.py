"""The events that an endpoint has written lately, kept so that a client can resume a stream that was cut."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter
from time import monotonic

from acpgen.rpc.limits import Limits

_OVERHEAD = 160
"""What keeping one write costs besides its bytes."""


class Tail:
    """Numbers the events of one stream from 1, and keeps the latest ones."""

    __slots__ = ("_budget", "_dropped_id", "_writes", "finished", "last_id", "size")

    def __init__(self, budget: "TailBudget") -> None:
        self._budget = budget
        self._writes: list[tuple[int, float, bytes]] = []
        """For each write: the id of its last event, its time, and its bytes."""
        self._dropped_id = self.last_id = self.size = 0
        self.finished = False
        """True once the client has asked for the end of this stream. If it opens the stream again, ids start anew."""

    def add(self, messages: Sequence[bytes]) -> bytes:
        """Keep the messages, and return them as server-sent events."""
        parts: list[bytes] = []
        for event_id, message in enumerate(messages, self.last_id + 1):
            # A forwarded message may be laid out over lines, and each needs its own field.
            data = b"\ndata: ".join(message.splitlines()) if 10 in message or 13 in message else message
            parts += b"id: %d\ndata: " % event_id, data, b"\n\n"
        events = b"".join(parts)
        self.last_id += len(messages)
        self._writes.append((self.last_id, monotonic(), events))
        self._resize(len(events) + _OVERHEAD)
        # Trimming an eighth at a time keeps the cost of shifting the list small.
        if self.size > (most := self._budget.limits.max_tail_bytes) * 9 // 8:
            self.trim(most, whole=True)
        self._budget.enforce()
        return events

    def reaches(self, event_id: int) -> bool:
        """Whether every event after this one is still here."""
        return self._dropped_id <= event_id <= self.last_id

    def after(self, event_id: int, size: int) -> tuple[bytes, int]:
        """Whole events that follow one that the tail reaches, about `size` bytes at most, and the id of the last."""
        last_id, _, events = self._writes[bisect_right(self._writes, event_id, key=itemgetter(0))]
        # No event holds a blank line, so these searches cannot match inside one.
        found = events.find(b"\n\nid: %d\n" % (event_id + 1))
        start = found + 2 if found >= 0 else 0
        if (end := events.find(b"\n\n", start + size)) < 0:
            return events[start:], last_id
        return events[start : end + 2], event_id + events.count(b"\n\n", start, end + 2)

    def trim(self, size: int, *, whole: bool = False) -> None:
        """Drop the oldest writes, down to `size`. With `whole`, keep the write in which those last bytes begin."""
        count, left = 0, self.size
        for _, _, events in self._writes:
            cost = len(events) + _OVERHEAD
            if left <= size or (whole and left - cost < size):
                break
            count, left = count + 1, left - cost
        self._drop(count)

    def expire(self, before: float) -> None:
        self._drop(bisect_right(self._writes, before, key=itemgetter(1)))

    def _drop(self, count: int) -> None:
        if count:
            self._dropped_id = self._writes[count - 1][0]
            self._resize(-sum(len(events) + _OVERHEAD for _, _, events in self._writes[:count]))
            del self._writes[:count]

    def _resize(self, change: int) -> None:
        self.size += change
        self._budget.note(self, change)


class TailBudget:
    """Bounds the tails of one endpoint together. The longest give way, so a busy stream costs a quiet one nothing."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._size = 0
        self._tails: set[Tail] = set()

    def note(self, tail: Tail, change: int) -> None:
        self._size += change
        if tail.size:
            self._tails.add(tail)
        else:
            self._tails.discard(tail)

    def enforce(self) -> None:
        most = self.limits.max_total_tail_bytes
        if self._size > most:
            level = max(tail.size for tail in self._tails)
            while self._size > most * 7 // 8:
                level = level * 3 // 4
                for tail in [tail for tail in self._tails if tail.size > level]:
                    tail.trim(level)
