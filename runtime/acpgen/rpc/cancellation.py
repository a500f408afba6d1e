"""Running users' code so that it is cancelled in the way that its event loop has taught them.

An anyio scope cancels its code again at every `await`. That is the rule on trio, but asyncio libraries expect one
`CancelledError`, and then await their own clean-up. `task.cancel()` gives one, but breaks through anyio's shields.

So on asyncio the code runs inside two scopes. Cancelling the outer one reaches the code as soon as no shield of its own
is up. At that moment the inner scope becomes a shield, which holds back the repeats until the grace is over.
"""

import asyncio
from itertools import count
from types import TracebackType
from typing import Any, Self

import anyio
import msgspec

from acpgen.rpc._asyncio_task import WatchedTask
from acpgen.rpc.backend import Backend
from acpgen.rpc.errors import UserCodeError

__all__ = ["Cancellable", "UserCodeError"]

_numbers = count()


class Cancellable(msgspec.Struct, eq=False):
    """A `with` block that any task can cancel. It absorbs its own cancel, and lets others pass. Use it once.

    Raises:
        UserCodeError: The code raised `SystemExit`, or a `CancelledError` that nobody asked for.
    """

    _backend: Backend
    _grace: float
    cancel_called: bool = False
    cancelled_caught: bool = False
    """Whether the block ended because of `cancel`."""
    _outer: anyio.CancelScope | None = None
    _inner: Any = None
    _task: "asyncio.Task[Any] | None" = None
    _earlier_cancels: int = 0
    _cancels_when_sent: int = 0
    _number: int = 0
    _timer: asyncio.Handle | None = None
    _unwinding: range | None = None

    def __enter__(self) -> Self:
        backend = self._backend
        self._outer = backend.cancel_scope().__enter__()
        if backend.loop is not None:
            self._inner = backend.cancel_scope().__enter__()
            self._task = task = asyncio.current_task(backend.loop)
            self._earlier_cancels = task.cancelling() if task else 0
            self._number = next(_numbers)
        if self.cancel_called:
            self._send()
        return self

    def cancel(self) -> None:
        if not self.cancel_called:
            self.cancel_called = True
            self._send()

    def cancel_after(self, seconds: float) -> None:
        """Set a time limit, from inside the block."""
        assert self._outer is not None
        if self._task is None:
            self._outer.deadline = anyio.current_time() + seconds
        elif not self.cancel_called:
            self._set_timer(self._task.get_loop().call_later(seconds, self.cancel))

    def _send(self) -> None:
        outer, task = self._outer, self._task
        if outer is None:
            return
        if task is None:
            outer.cancel()
            return
        self._cancels_when_sent = task.cancelling()
        if isinstance(task, WatchedTask):
            if task.cancelled_at_exit and task.cancelling() > self._earlier_cancels:
                self._start_grace(task)
            elif any(self._number in blocks for blocks in task.unwinding):
                self._start_grace(task)  # The cancel of an enclosing block has already reached this code.
            else:
                task.watchers += (self._watch,)
            outer.cancel(self._reason)
        else:
            outer.cancel(self._reason)
            self._poll(task, self._cancels_when_sent)

    @property
    def _reason(self) -> str:
        return f"acpgen cancelled block {self._number}"

    def _watch(self, message: object) -> None:
        """Tell this block's cancel from any other, such as a timeout of the code's own."""
        task = self._task
        if isinstance(task, WatchedTask) and self._unwinding is None and str(message).endswith(self._reason):
            self._unwinding = range(self._number, next(_numbers))
            task.unwinding += (self._unwinding,)
            self._start_grace(task)

    def _poll(self, task: "asyncio.Task[Any]", cancels: int) -> None:
        """A task that the user made reports nothing, so look at it on each pass of the loop."""
        if task.cancelling() > cancels:
            self._start_grace(task)
        else:
            self._set_timer(task.get_loop().call_soon(self._poll, task, cancels))

    def _start_grace(self, task: "asyncio.Task[Any]") -> None:
        self._inner.shield = True
        self._set_timer(task.get_loop().call_later(self._grace, setattr, self._inner, "shield", False))

    def _set_timer(self, timer: asyncio.Handle | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = timer

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        outer, task = self._outer, self._task
        assert outer is not None
        self._outer = self._task = None
        if task is not None:
            if self._timer is not None:
                self._set_timer(None)
            if self.cancel_called and isinstance(task, WatchedTask):
                task.watchers = tuple(watcher for watcher in task.watchers if watcher != self._watch)
                task.unwinding = tuple(blocks for blocks in task.unwinding if blocks is not self._unwinding)
            self._inner.__exit__(kind, error, traceback)
        if error is None:
            outer.__exit__(None, None, None)
            return False
        try:
            ours = outer.__exit__(kind, error, traceback)
        except BaseExceptionGroup as rest:
            self._raise_if_failure(task, rest)
            raise
        if task is not None and self.cancel_called:
            # anyio knows its cancel by the message, which a library may drop. The count also shows others' cancels.
            # Before Python 3.13 a failed TaskGroup leaves that count too high, so if our cancel did not interrupt the
            # clean-up after another one, only later cancels count.
            alone = str(error).endswith(self._reason) and not isinstance(error.__context__, asyncio.CancelledError)
            known = max(self._cancels_when_sent if alone else 0, self._earlier_cancels)
            ours = (ours or isinstance(error, asyncio.CancelledError)) and task.cancelling() <= known
        if not ours:
            self._raise_if_failure(task, error)
        self.cancelled_caught = ours
        return ours

    @staticmethod
    def _raise_if_failure(task: "asyncio.Task[Any] | None", error: BaseException) -> None:
        # A task group can lose the count when the end of `asyncio.run` cancels its tasks together with their parent.
        asked = task is not None and (
            task.cancelling() > 0 or (isinstance(task, WatchedTask) and task.cancelled_at_exit)
        )
        failures = SystemExit if asked else (SystemExit, asyncio.CancelledError)
        if isinstance(error, failures) or (isinstance(error, BaseExceptionGroup) and error.subgroup(failures)):
            raise UserCodeError(f"the code raised {type(error).__name__}") from error
