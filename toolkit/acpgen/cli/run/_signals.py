"""What can stop a run from outside: signals, and the time limit."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from acpgen.transports.signals import not_inherited

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
if sys.platform == "win32":
    _ALARM = signal.SIGBREAK
else:
    _ALARM = signal.SIGALRM


class TimedOut(KeyboardInterrupt):
    """The time limit has passed. Like Ctrl+C, it ends whatever the main thread is waiting for."""


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """The agent has a process group of its own, so it ends only if this process lives to end it."""
    with not_inherited(signal.SIGINT, *_ENDING), ExitStack() as stack:
        for number in (signal.SIGINT, *_ENDING):
            stack.callback(signal.signal, number, signal.getsignal(number))
            if number in _ENDING and signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
        yield


def ignore_signals() -> None:
    """Let the closing of the agent finish. `exit_on_signals` puts the handlers back."""
    for number in (signal.SIGINT, *_ENDING):
        signal.signal(number, signal.SIG_IGN)


class TimeLimit:
    """Raises `TimedOut` in the main thread, from which it must be used."""

    def __init__(self) -> None:
        self._timer: threading.Timer | None = None

    def start(self, seconds: float | None) -> None:
        self.stop()
        if seconds is not None:
            signal.signal(_ALARM, self._expire)
            self._timer = threading.Timer(seconds, _raise_alarm)
            self._timer.daemon = True
            self._timer.start()

    def stop(self) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()

    def _expire(self, *_: Any) -> None:
        if self._timer:
            self._timer = None
            raise TimedOut


def _raise_alarm() -> None:
    if sys.platform == "win32":
        signal.raise_signal(_ALARM)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, _ALARM)
