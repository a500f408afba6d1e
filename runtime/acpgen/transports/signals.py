"""Keeps our signal handling out of forked children, such as the workers of `multiprocessing`.

A child that inherits it ignores `terminate()`, or passes the signal on to our event loop and so stops us.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_originals: dict[int, Any] = {}
_forking = threading.local()


@contextmanager
def not_inherited(*numbers: int) -> Iterator[None]:
    """A child that is forked inside this block gets the handlers that these signals had when the block began."""
    added = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers if number not in _originals}
    _originals.update(added)
    try:
        yield
    finally:
        for number in added:
            _originals.pop(number, None)


if sys.platform != "win32":

    def _before_fork() -> None:
        # The signals are held back until the child has its own handlers.
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_originals])

    def _after_fork() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def _in_child() -> None:
        if _originals:
            signal.set_wakeup_fd(-1)
        while _originals:
            signal.signal(*_originals.popitem())
        _after_fork()

    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
