"""The class of every asyncio task that a connection starts."""

import asyncio
from collections.abc import Callable
from typing import Any


class WatchedTask(asyncio.Task[None]):
    """Reports each cancel at the moment that it is delivered, and always starts, so that its `finally` blocks run."""

    watchers: tuple[Callable[[object], None], ...] = ()
    """Each is called with the cancel's message."""

    unwinding: tuple[range, ...] = ()
    """Kept by `Cancellable`: the numbers of the blocks that a delivered cancel is now passing through."""

    cancelled_at_exit = False
    """Whether the end of `asyncio.run` has cancelled it."""

    def cancel(self, msg: Any = None) -> bool:
        if not self.get_loop().is_running():
            self.cancelled_at_exit = True
        coroutine: Any = self.get_coro()
        if not self.done() and not coroutine.cr_suspended and not coroutine.cr_running:
            self.get_loop().call_soon(self.cancel, msg)
            return True
        for watcher in self.watchers:
            watcher(msg)
        return super().cancel(msg)
