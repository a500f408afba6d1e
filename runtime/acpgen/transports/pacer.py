"""When a socket should write a message at once, and when it should let a batch gather."""

from time import monotonic

from acpgen.rpc.backend import current_backend

_BURST = 0.001
_TURNS = 8
_GATHER = 0.000_2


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


async def let_gather(batch: int) -> None:
    """Between the small writes of a burst, give a sender that yields for each message some turns to queue more.

    With nothing else to run they pass in microseconds, and on a busy loop they are cut short.
    """
    pause, until = current_backend().pause, monotonic() + _GATHER
    for _ in range(_TURNS if batch <= 2 * _TURNS else 0):
        await pause()
        if monotonic() > until:
            return
