"""A turn's updates as an iterator."""

from collections.abc import Callable
from threading import get_ident

from acpgen import v2
from acpgen.client._run import Run
from acpgen.client._state import SessionState
from acpgen.client._turn import Turn
from acpgen.rpc.errors import UsageError


class Updates:
    """The iterator, which only the `async for` holds. That is how leaving the loop is noticed at once.

    An async generator would be finalised later, and with a warning on trio.
    """

    def __init__(self, state: SessionState, run: Run) -> None:
        assert run.backlog is not None
        self._state, self._run, self._backlog, self._items = state, run, run.backlog, run.backlog.items
        self._thread = get_ident()

    def __aiter__(self) -> "Updates":
        return self

    async def __anext__(self) -> v2.SessionUpdate:
        if self._items or await self._refill():
            return self._items.popleft()
        raise StopAsyncIteration

    async def _refill(self) -> bool:
        try:
            if await self._backlog.wait():
                return True
        except BaseException:
            self.close()
            raise
        await self._state.result(self._run)
        return False

    async def batch(self) -> list[v2.SessionUpdate]:
        """All the updates that are waiting, and at least one unless the turn has ended."""
        if not self._items:
            await self._refill()
        batch = [*self._items]
        self._items.clear()
        self._backlog.emptied.notify_all()
        return batch

    def close(self) -> None:
        """Stop reading, and cancel the turn if it has not ended."""
        self._state.leave_stream(self._run)

    def __del__(self) -> None:
        if get_ident() == self._thread:
            self.close()


class Stream:
    """The updates of one turn. The prompt is sent when the loop starts; leaving the loop early cancels the turn."""

    def __init__(self, state: SessionState, start: Callable[[], Run]) -> None:
        self._state, self._start = state, start
        self._run: Run | None = None

    def __aiter__(self) -> Updates:
        if self._run is not None:
            raise UsageError("a stream can be read only once; to send the prompt again, call stream() again")
        self._run = self._start()
        return Updates(self._state, self._run)

    async def aclose(self) -> None:
        """Cancel the turn if it has not ended, as leaving the loop does. For code that holds on to the iterator."""
        if self._run is not None:
            self._state.leave_stream(self._run)

    @property
    def turn(self) -> Turn:
        """The finished turn."""
        if self._run is None or not self._run.done:
            raise UsageError("the turn has not ended: read the stream to its end, or await session.wait()")
        return self._run.outcome()
