"""The order in which one peer's messages pass its hooks.

All messages wait in one queue, so they stay in order. When a hook is slow, or waits for a peer, its queue is set aside
for that message's session alone. The other sessions go on in a new queue, and the peer can get what it needs to answer.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

import anyio
import msgspec

from acpgen.rpc.backend import current_backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.envelope import Envelope
from acpgen.rpc.limits import Limits


class Held(msgspec.Struct, eq=False, gc=False):
    """A message that has been read and not yet passed on."""

    data: bytes
    head: Envelope
    settled: bool = False
    """True once it has been answered as cancelled."""


class _Queue:
    def __init__(self, owner: "Queues") -> None:
        self.owner = owner
        self.waiting: deque[Held] = deque()
        self.current: Held | None = None
        self.block: Cancellable | None = None
        self.session: str | None = None
        """The session that it is set aside for."""


_running: ContextVar[_Queue | None] = ContextVar("acpgen_proxy_queue", default=None)


def before_waiting_for_a_peer() -> None:
    """Inside a hook: let the messages of other sessions pass."""
    if (queue := _running.get()) is not None:
        queue.owner.set_aside(queue)


class Queues:
    """Gives each message to `handle`, in its turn.

    Args:
        refuse: Takes a message for which `handle` raised.
        session_of: The session whose earlier messages a message must wait for, if any.
        on_delay: Hears of a message that joins a queue which is set aside, and of those ahead of it.
        on_progress: Hears that a queue has become shorter while `watched` is set, or empty.
    """

    def __init__(
        self,
        limits: Limits,
        handle: Callable[[Held], Awaitable[None]],
        refuse: Callable[[Held, Exception], None],
        session_of: Callable[[Held], str | None],
        on_delay: Callable[[Held, list[Held]], None],
        on_progress: Callable[[], None],
    ) -> None:
        self._limits, self._backend = limits, current_backend()
        self._handle, self._refuse, self._session_of = handle, refuse, session_of
        self._on_delay, self._on_progress = on_delay, on_progress
        self._main = _Queue(self)
        self._aside: dict[str, _Queue] = {}
        self._working: set[_Queue] = set()
        self._changed = self._backend.condition()
        self._arrived = self._backend.condition()
        self._stopped = self.watched = False
        self.count = self.size = self.handled = 0

    def put(self, held: Held) -> None:
        if self._stopped:
            return
        self.count += 1
        self.size += len(held.data)
        if not (main := self._main).waiting:
            self._wake(main)
        main.waiting.append(held)

    def _wake(self, queue: _Queue) -> None:
        if queue in self._working:
            self._arrived.notify_all()
        else:
            self._working.add(queue)
            self._backend.detach(lambda: self._work(queue))

    def cancel(self, held: Held) -> None:
        """Cancel the hook that is running for a message, if one is."""
        held.settled = True
        for queue in self._working:
            if queue.current is held and queue.block is not None:
                queue.block.cancel()

    def set_aside(self, queue: _Queue) -> None:
        if queue is not self._main or queue.current is None or self._stopped:
            return
        queue.session = self._session_of(queue.current)
        if queue.session is not None:
            self._aside[queue.session] = queue
        self._main = main = _Queue(self)
        main.waiting, queue.waiting = queue.waiting, main.waiting
        if main.waiting:
            self._wake(main)

    async def watch(self) -> None:
        """Set the queue aside when one message has held it up for `Limits.order_timeout`."""
        while True:
            while not self.count:
                await self._arrived.wait()
            queue, current = self._main, self._main.current
            await anyio.sleep(self._limits.order_timeout / (1 if current else 10))
            if current is not None and queue.current is current:
                self.set_aside(queue)

    async def _work(self, queue: _Queue) -> None:
        _running.set(queue)
        self._arrived.notify_all()
        try:
            while not self._stopped and (queue is self._main or queue.waiting):
                try:
                    # One block serves many messages, because a block costs more than a small message does.
                    with Cancellable(self._backend, self._limits.cancel_grace) as queue.block:
                        await self._work_until_cancelled(queue, queue.block)
                except Exception as error:
                    if queue.current is not None:
                        self._refuse(queue.current, error)
                if queue.current is not None:
                    self._done(queue, queue.current)
        finally:
            self._working.remove(queue)
            if queue.session is not None:
                del self._aside[queue.session]
            self._changed.notify_all()

    async def _work_until_cancelled(self, queue: _Queue, block: Cancellable) -> None:
        while not block.cancel_called:
            if not queue.waiting:
                if queue is not self._main:
                    return
                await self._arrived.wait()
                continue
            held = queue.waiting.popleft()
            if self._aside and queue is self._main and self._joins_its_session(held):
                continue
            queue.current = held
            if not held.settled:
                try:
                    await self._handle(held)
                except Exception as error:
                    self._refuse(held, error)
            self._done(queue, held)

    def _joins_its_session(self, held: Held) -> bool:
        if (session := self._session_of(held)) is None or (queue := self._aside.get(session)) is None:
            return False
        if held.head.method == "session/cancel":
            self._on_delay(held, [*filter(None, [queue.current]), *queue.waiting])
        queue.waiting.append(held)
        return True

    def _done(self, queue: _Queue, held: Held) -> None:
        queue.current = None
        self.count -= 1
        self.size -= len(held.data)
        self.handled += 1
        if not self.count:
            self._changed.notify_all()
        if self.watched:
            self._on_progress()

    async def finish(self) -> None:
        """Wait until every message is handled, or none has been for `Limits.close_grace`."""
        handled = -1
        while self.count and self.handled > handled:
            handled = self.handled
            with anyio.move_on_after(self._limits.close_grace):
                while self.count and not self._stopped:
                    await self._changed.wait()

    def stop(self) -> None:
        """Cancel the hooks, and pass nothing more on."""
        self._stopped = True
        for queue in self._working:
            if queue.current is not None:
                queue.current.settled = True
            if queue.block is not None:
                queue.block.cancel()

    async def join(self) -> None:
        while self._working:
            await self._changed.wait()
