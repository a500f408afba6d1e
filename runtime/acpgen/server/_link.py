"""The life of one accepted connection, whichever way its messages travel."""

import math
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from enum import IntEnum
from time import monotonic

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.transport import Transport
from acpgen.server._exchange import Refused, Request
from acpgen.server._tasks import repeating

ConnectionHandler = Callable[[Transport, Request], Awaitable[object]]
"""Runs one connection to its end, given its unopened transport and the request that made it."""

SHUTTING_DOWN = "the server is shutting down"


class Ending(IntEnum):
    """Why a connection ended, as WebSocket close codes."""

    NORMAL = 1000
    GOING_AWAY = 1001
    LIMIT = 1008
    FAILURE = 1011


class Link(Transport):
    """The endpoint's end of a connection: a transport for its handler, watched over by the endpoint's timeouts."""

    remote = True

    def __init__(self, connection_id: str, request: Request, limits: Limits) -> None:
        self.id = connection_id
        self.request = request
        self.limits = limits
        self.changed = current_backend().condition()
        self.stopping = False
        """True once shutdown has begun: nothing more comes in, but running work may finish."""
        self.ending: Ending | None = None
        self.reason = ""
        self.refusal: Refused | None = None
        self.initialized = False
        self.born = self.last_active = monotonic()
        self.blocked_since = math.inf
        """When the write that is now waiting for the peer began."""
        self._handling: Cancellable | None = None
        self._handler_deadline = math.inf
        self._finishing = anyio.CancelScope()

    async def run(self, handler: ConnectionHandler) -> None:
        """Run the handler, then deliver what it left behind."""
        try:
            with repeating(self._check):
                await self._handle(handler)
            self.end(*self._ending_by(None))
            self._finishing.deadline = min(self._finishing.deadline, anyio.current_time() + self.limits.flush_timeout)
            with self._finishing:
                await self.finish()
        finally:
            self.end(Ending.GOING_AWAY, SHUTTING_DOWN)

    async def _handle(self, handler: ConnectionHandler) -> None:
        # A handler that ignores its cancel must be forced soon enough for a shutdown to end in time.
        grace = min(self.limits.cancel_grace, self.limits.shutdown_timeout / 6)
        try:
            with Cancellable(current_backend(), grace) as self._handling:
                try:
                    if self._handler_deadline < math.inf:
                        self._cancel_handler_at(self._handler_deadline)
                    await handler(self, self.request)
                finally:
                    self._handling = None
        except Refused as refusal:
            self.refusal = refusal
            self.end(Ending.LIMIT, refusal.reason)
        except Exception as error:
            log_failure("a connection's handler", error)
            self.end(*self._ending_by(error))

    def _cancel_handler_at(self, deadline: float) -> None:
        self._handler_deadline = deadline
        if self._handling is not None:
            self._handling.cancel_after(deadline - monotonic())

    def _ending_by(self, cause: BaseException | None) -> tuple[Ending, str]:
        if self.stopping:
            return Ending.GOING_AWAY, SHUTTING_DOWN
        if isinstance(cause, LimitError):
            return Ending.LIMIT, str(cause)
        if cause is None or type(cause) is ConnectionClosed:
            return Ending.NORMAL, "the connection was closed"
        return Ending.FAILURE, "the server failed"

    async def aclose(self) -> None:
        self.end(*self._ending_by(self.cause))
        if not self.stopping:
            self._cancel_handler_at(math.inf)

    def end(self, ending: Ending, reason: str) -> None:
        """End the connection. A handler that does not then close its transport is cancelled."""
        if self.ending is None:
            self.ending, self.reason = ending, reason
            self._cancel_handler_at(min(self._handler_deadline, monotonic() + self.limits.close_grace))
            self.interrupt()

    def stop(self) -> None:
        """Begin to shut down, leaving part of `shutdown_timeout` for the last output."""
        if not self.stopping:
            self.stopping = True
            timeout = self.limits.shutdown_timeout
            self._cancel_handler_at(monotonic() + (0.6 * timeout if self.initialized else 0))
            self._finishing.deadline = min(self._finishing.deadline, anyio.current_time() + 0.8 * timeout)
            self.interrupt()

    def interrupt(self) -> None:
        """Make everything that waits on this connection look again."""
        self.changed.notify_all()

    def check_open(self) -> None:
        if self.ending is not None:
            raise ConnectionClosed(self.reason)

    def _check(self) -> float:
        """Enforce the timeouts, and say in how many seconds to look again."""
        limits, now = self.limits, monotonic()
        greeted_by = math.inf if self.initialized else self.born + limits.initialize_timeout
        read_by = min(now, self.blocked_since) + limits.stall_timeout
        if self.ending is not None:
            return math.inf
        if now >= greeted_by:
            self.expire(Ending.LIMIT, "initialize did not complete", "initialize_timeout")
        elif now >= read_by:
            self.expire(Ending.LIMIT, "the peer did not read", "stall_timeout")
        return max(0, min(greeted_by, read_by, self.tick(now)) - now)

    def expire(self, ending: Ending, what: str, limit: str) -> None:
        reason = f"{what} within {getattr(self.limits, limit):g} s (Limits.{limit})"
        log.info("closing a connection: %s", reason)
        self.end(ending, reason)

    @abstractmethod
    def tick(self, now: float) -> float:
        """Enforce this kind of connection's own timeouts, and say when the next can be due."""

    @abstractmethod
    async def finish(self) -> None:
        """Deliver the last output and tell the peer of the end."""
