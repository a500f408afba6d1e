"""When a socket should write a message at once, and when it should let a batch gather."""

from time import monotonic

_BURST = 0.001


class Pacer:
    """A write costs several times what a small message does, so only the first of a burst is worth its own."""

    __slots__ = ("_burst_until",)

    def __init__(self) -> None:
        self._burst_until = 0.0

    def heard(self) -> None:
        """The peer has spoken, so the next message is likely an answer that it waits for."""
        self._burst_until = 0.0

    def is_lone(self) -> bool:
        now = monotonic()
        lone, self._burst_until = now > self._burst_until, now + _BURST
        return lone
