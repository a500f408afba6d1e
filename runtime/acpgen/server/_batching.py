"""Letting a burst of small messages gather, so that it goes out in fewer writes."""

from time import monotonic

from acpgen.rpc.backend import current_backend

_TURNS = 8
_GATHER = 0.000_2


async def let_gather(batch: int) -> None:
    """Between the small writes of a burst, give a sender that yields for each message some turns to queue more.

    With nothing else to run they pass in microseconds, and on a busy loop they are cut short.
    """
    pause, until = current_backend().pause, monotonic() + _GATHER
    for _ in range(_TURNS if batch <= 2 * _TURNS else 0):
        await pause()
        if monotonic() > until:
            return
