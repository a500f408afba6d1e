"""One JSON-RPC connection, for either role: sending, and the connection's life from open to close."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from time import monotonic
from typing import Any

import anyio

from acpgen.rpc import codec
from acpgen.rpc._responder import OnUndecodable, Responder, check_outgoing
from acpgen.rpc._scheduler import Scheduler
from acpgen.rpc._tasks import Tasks
from acpgen.rpc.backend import Work, current_backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.envelope import CANCEL, CancelParams, NotificationOut, RequestOut
from acpgen.rpc.errors import CapabilityError, ConnectionClosed, LimitError, UsageError
from acpgen.rpc.gates import Gates, advertised, explain
from acpgen.rpc.incoming import Args
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.method import Bindings, Method, Notification, P, R, Request, Route, check_extension
from acpgen.rpc.outbox import Outbox
from acpgen.rpc.tracing import Tracing
from acpgen.rpc.transport import Transport

_DEFAULT_LIMITS = Limits()
_SLICE = 0.001
"""How long a task that sends without pause keeps the loop to itself."""
_BULK = 1 << 15
"""How many bytes `notify_in_bulk` gathers for one write. It is half of what a pipe usually holds."""


class Connection:
    """Made by `serve` and `connect`. Handlers and callers have it as `connection`."""

    def __init__(
        self,
        transport: Transport,
        *,
        limits: Limits | None = None,
        strict: bool = False,
        caller: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.transport = transport
        self.limits = limits = limits or _DEFAULT_LIMITS
        self.strict = strict
        """Whether every outgoing value is checked against its type."""
        self.caller = caller
        """On a server, who the authenticator says the client is."""
        self.headers: Mapping[str, str] = headers or {}
        """On a server, the headers of the request that opened the connection."""
        self.bindings: Bindings | None = None
        self.peer_handshake: Any = None
        """The peer's half of `initialize`, once that has succeeded."""
        self.raw_peer_handshake: dict[str, Any] = {}
        """The same as plain JSON, with any members that the schema lacks."""
        self.gates = Gates({})
        """What the peer advertised."""
        self.error: ConnectionClosed | None = None
        """Why no more calls can be made, once that is so."""
        self.closed = False
        """Whether the transport is closed. Cancelled handlers may still be cleaning up."""
        self.handshake: Callable[[Request[Any, Any], Any], Awaitable[Any]] | None = None
        """On a client, what sends `initialize`."""

        self.backend = backend = current_backend()
        self.outbox = Outbox(transport, limits, backend)
        self.responder = Responder(self.outbox, backend, limits, strict=strict)
        self._tasks = Tasks(backend, limits.cancel_grace)
        self._scheduler = Scheduler(self.responder, self._tasks, limits, self.abort)
        self._close_hooks: list[Callable[[], Awaitable[object]]] = []
        self._allowed: dict[Method[Any], set[object]] = {}
        self._next_id = 0
        self._yield_at = 0.0
        self._opened = self._running = False
        self._serving = backend.cancel_scope()
        self._io_tasks: list[anyio.CancelScope] = []
        self._changed = backend.condition()

    # Sending

    async def notify(self, method: Notification[P], params: P) -> None:
        """`post`, then `drain`. If this is cancelled before any of the message is written, it is not sent."""
        message = self.post(method, params)
        if self.outbox.overfull is not None or monotonic() > self._yield_at:
            try:
                await self.drain()
            except BaseException:
                self.outbox.withdraw(message)
                raise

    async def notify_in_bulk(self, method: Notification[P], params: P) -> None:
        """Send one of a long run of notifications, which share their writes. Call `drain` after the last."""
        self.post(method, params, at_once=False)
        if self.outbox.queued_bytes > _BULK:
            await self.drain()

    def post(self, method: Notification[P], params: P, at_once: bool = True) -> bytes:
        """Queue a notification without waiting, and return its bytes. Call `drain` next, to keep the queue bounded."""
        variant = method.variant
        if (variant and type(getattr(params, variant, None))) not in self._allowed.get(method, ()):
            self._check_allowed(method, params)
        outbox = self.outbox
        outbox.post(message := outbox.encode(NotificationOut(method.name, params)), at_once)
        return message

    async def drain(self) -> None:
        """Wait until the queue has room or, on a pipe, until it is written. Let other tasks run now and then."""
        if (batch := self.outbox.overfull) is not None:
            await self.outbox.wait(batch)
        elif monotonic() > self._yield_at:
            await self.backend.pause()
            self._yield_at = monotonic() + _SLICE

    async def call(self, method: Request[P, R], params: P) -> R:
        return method.decode_result(await self.call_undecoded(method, params))

    def call_undecoded(self, method: Request[P, Any], params: P) -> Awaitable[Any]:
        if method.opens and self.handshake is not None:
            return self.handshake(method, params)
        if None not in self._allowed.get(method, ()):
            self._check_allowed(method, params)
        return self._exchange(method.name, params) if Tracing.tracer is None else self.exchange(method.name, params)

    def exchange(self, name: str, params: Any) -> Awaitable[Any]:
        """Send a request with no checks, and return its undecoded result. Cancelling it tells the peer."""
        if Tracing.tracer is None:
            return self._exchange(name, params)
        own = self.bindings is None or any(name == method.name for method in self.bindings.methods)
        return Tracing.tracer.calling(self._exchange, name, params, own=own)

    async def _exchange(self, name: str, params: Any) -> Any:
        if self.error:
            raise copy(self.error) from self.error.__cause__
        call_id, outbox = self._next_id, self.outbox
        self._next_id += 1
        message = outbox.encode(RequestOut(call_id, name, params))
        outbox.traffic.refresh()
        call = self._scheduler.expect(call_id)
        try:
            try:
                outbox.post(message)
            except ConnectionClosed:
                # Writing has failed, so the input is about to end too, and its end says best what happened.
                message = b""
            await call.wakeup
        finally:
            if self._scheduler.forget(call_id, call) and not outbox.withdraw(message):
                self._post_cancel(call_id)
        return call.result(name)

    def _post_cancel(self, call_id: int) -> None:
        try:
            self.outbox.post(codec.encode(NotificationOut(CANCEL, CancelParams(call_id))))
        except ConnectionClosed:
            log.debug("could not tell the peer of a cancelled call")

    def _check_allowed(self, method: Method[Any], params: Any) -> None:
        """Check that a message may be sent, and remember when that holds for all of its kind."""
        if self.bindings is None or self.peer_handshake is None:
            if method.side == "proxy" and not self.error:
                return  # A proxy must initialize its successor before it answers its own handshake.
            raise (
                copy(self.error)
                if self.error
                else UsageError(f"{method.name} cannot be sent before initialize succeeds")
            )
        own = method in self.bindings.methods
        if not own:
            check_extension(method, self.bindings)
        if self.strict:
            check_outgoing(params, method.params, f"the params object of {method.name}")
        if gate := self.gates.unmet(method, params):
            raise CapabilityError(f"cannot send {method.name}: {explain(gate)}")
        if not own or self.strict:
            return
        if not self.gates.closed(method) or (method.variant and self.gates.allows_variant(method, params)):
            self._allowed.setdefault(method, set()).add(method.variant and type(getattr(params, method.variant, None)))

    # Roles

    def route_to(self, bindings: Bindings, routes: Sequence[Route], on_undecodable: OnUndecodable) -> None:
        """Give incoming messages to these handlers, in this protocol version."""
        self.bindings = bindings
        self.responder.route_to(bindings.version, routes, on_undecodable)
        self._scheduler.urgent = frozenset([CANCEL, *(route.method.name for route in routes if route.method.urgent)])

    def set_ready(self, ours: dict[str, Any], theirs: Any, raw: dict[str, Any]) -> None:
        """Record a successful `initialize`: our half as wire JSON, and the peer's half decoded and as sent."""
        self.peer_handshake, self.raw_peer_handshake = theirs, raw
        self.gates = Gates(advertised(theirs, raw))
        self.responder.set_gates(Gates(ours), self.gates)
        self._allowed.clear()

    def call_on_close(self, hook: Callable[[], Awaitable[object]]) -> None:
        """Run `hook` once, after the connection has ended and its handlers have stopped."""
        if hook not in self._close_hooks:
            self._close_hooks.append(hook)

    # Tasks

    def spawn(self, work: Work) -> None:
        """Start a task that the connection neither cancels nor waits for. See `Backend.spawn`."""
        self._tasks.spawn(work)

    def start_soon(self, function: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Run a background task until it returns or the connection ends. A failure is logged."""
        if self._tasks.stopped:
            raise copy(self.error) if self.error else ConnectionClosed("the connection is closed")
        self._tasks.start("a background task", partial(function, *args))

    def cancellable(self) -> Cancellable:
        """A `with` block for users' code, which on asyncio is cancelled as `task.cancel()` would do it."""
        return Cancellable(self.backend, self.limits.cancel_grace)

    # Life

    async def open(self) -> None:
        """Open the transport, and run in a task of our own until either side closes or the event loop ends."""
        self._running = True
        self.backend.detach(self._run)
        try:
            while self._running and not self._opened:
                await self._changed.wait()
        except BaseException:
            await self.aclose_despite_cancel()
            raise
        if not self._opened:
            assert self.error is not None
            raise self.error

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Open the connection. Leaving the block closes it, and leaves no task behind."""
        await self.open()
        try:
            yield
        finally:
            await self.aclose_despite_cancel()

    def close(self) -> None:
        """Begin to close, from any task: open calls fail, and handlers are cancelled."""
        self._end_calls(ConnectionClosed("the connection is closed"))
        self._serving.cancel()

    async def aclose(self) -> None:
        """Close, and wait until the handlers and `on_close` have ended. A handler waits only for the transport."""
        self.close()
        if self._tasks.includes_caller():
            await self.wait_closed()
            return
        while self._running:
            await self._changed.wait()

    async def aclose_despite_cancel(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.aclose()

    async def wait_closed(self) -> None:
        """Wait until either side has ended the connection, and the transport is closed."""
        while not self.closed:
            await self._changed.wait()

    def abort(self, cause: LimitError) -> None:
        log.error("closing the connection: %s", cause)
        self.error = None
        self._end_calls(_as_closed(cause))
        self._scheduler.stop(_as_closed(cause))
        self.close()

    async def _run(self) -> None:
        self._tasks.include_caller()
        try:
            async with anyio.create_task_group() as self._tasks.group:
                try:
                    with self._serving:
                        await self._serve()
                except Exception as error:
                    self._end_calls(_as_closed(error))
                finally:
                    # The end of the event loop cancels this task too, and must still give an orderly close.
                    with anyio.CancelScope(shield=True):
                        await self._shut_down()
                self._tasks.group.cancel_scope.cancel()
        finally:
            self._running = False
            self._changed.notify_all()

    async def _serve(self) -> None:
        await self.transport.open(self.limits, self._tasks.group)
        self._opened = True
        self._writing = self._start_io(self._write)
        self._start_io(self._read)
        self._changed.notify_all()
        while not self.error:
            await self._changed.wait()
        await self._scheduler.finish()
        if self.handshake is not None:  # An agent must exit, but a client's owner can close whenever it likes.
            await self._scheduler.finish_notifications()

    def _start_io(self, work: Work) -> anyio.CancelScope:
        """Start a task for the connection's whole life, at a third of the memory that a task group's would take."""
        self._io_tasks.append(scope := anyio.CancelScope())
        self.spawn(partial(self._run_io, scope, work))
        return scope

    async def _run_io(self, scope: anyio.CancelScope, work: Work) -> None:
        try:
            with scope:
                await work()
        finally:
            self._io_tasks.remove(scope)
            self._changed.notify_all()

    async def _read(self) -> None:
        try:
            await self.transport.receive(self._scheduler)
        except Exception as error:
            self._lose_peer(_as_closed(error))
        else:
            self._end_calls(ConnectionClosed("the peer closed the connection"))

    async def _write(self) -> None:
        try:
            await self.outbox.run()
        except Exception as error:
            reason = _as_closed(error)
            self.outbox.fail(reason)
            # What the peer wrote before it went may be unread still.
            while self._scheduler.full and not self.error:
                await self._scheduler.wait_for_room()
            await anyio.sleep(0 if self.error else self.limits.order_timeout)
            self._lose_peer(reason)
        finally:
            self.outbox.fail(self.error or ConnectionClosed("the connection is closed"))

    def _lose_peer(self, reason: ConnectionClosed) -> None:
        self.outbox.fail(reason)
        self._end_calls(reason)
        self._scheduler.stop_requests()

    def _end_calls(self, reason: ConnectionClosed) -> None:
        if not self.error:
            self.error = reason
            self.responder.connection_ended = True
            self._scheduler.fail_calls(reason)
            self._changed.notify_all()

    async def _shut_down(self) -> None:
        self.close()
        assert self.error is not None
        self._scheduler.stop(self.error)
        self._tasks.stop()
        try:
            await self._close_transport(self.error)
        finally:
            self.closed = True
            self._changed.notify_all()
            for scope in self._io_tasks:
                scope.cancel()
        await self._join_handlers()
        for hook in self._close_hooks:
            try:
                with self.cancellable() as block:
                    block.cancel_after(self.limits.close_grace)
                    await hook()
            except Exception as error:
                log_failure("on_close", error)
        while self._io_tasks:
            await self._changed.wait()

    async def _join_handlers(self) -> None:
        await self._tasks.join()
        await self._scheduler.join()

    async def _close_transport(self, reason: ConnectionClosed) -> None:
        try:
            if self._opened:
                with anyio.move_on_after(self.limits.flush_timeout):
                    if not self.outbox.failed:
                        await self._join_handlers()  # A cancelled turn still reports how it ended.
                    await self.outbox.flush()
                self._writing.cancel()
        finally:
            self.outbox.fail(reason)
            self.transport.cause = reason.__cause__
            try:
                await self.transport.aclose()
            except Exception as error:
                log_failure("closing the transport", error)


def _as_closed(error: Exception) -> ConnectionClosed:
    if isinstance(error, ConnectionClosed):
        return error
    closed = ConnectionClosed(f"the connection ended: {str(error) or type(error).__name__}")
    closed.__cause__ = error
    return closed
