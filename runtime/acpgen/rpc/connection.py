"""One JSON-RPC connection, for either role: sending, and the connection's life from open to close."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from copy import copy
from functools import partial
from time import monotonic
from typing import Any, ClassVar, Protocol

import anyio

from acpgen.rpc import codec
from acpgen.rpc.backend import Work, current_backend
from acpgen.rpc.envelope import CANCEL, CancelParams, Envelope, NotificationOut, RequestOut
from acpgen.rpc.errors import CapabilityError, ConnectionClosed, LimitError, UsageError, ungrouped
from acpgen.rpc.gates import Gates, explain
from acpgen.rpc.handler import C, Handler, check_extension
from acpgen.rpc.jobs import Args, handling
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.method import Bindings, Method, Notification, P, R, Request
from acpgen.rpc.outbox import Outbox
from acpgen.rpc.responder import Responder, check_outgoing
from acpgen.rpc.scheduler import Scheduler
from acpgen.rpc.transport import Transport

_SLICE = 0.001
"""How long a task that sends without pause keeps the loop to itself."""

_encode = codec.ENCODER.encode


class Tracer(Protocol):
    """What `acpgen.otel` installs to see every request."""

    async def calling(self, send: Callable[[str, Any], Awaitable[Any]], name: str, params: Any, *, own: bool) -> Any:
        """`own` is false for an extension."""

    def handling(self, request: Envelope, *, known: bool) -> Callable[[int | None], None]:
        """Called in the request's task. What it returns is called with the reply's error code, if it has one."""


class Connection:
    """Made by `serve` and `connect`. Handlers and callers have it as `connection`."""

    tracer: ClassVar[Tracer | None] = None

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
        self.limits = limits or Limits()
        self.strict = strict
        """Whether every outgoing value is checked against its type."""
        self.caller = caller
        """On a server, who the authenticator says the client is."""
        self.headers: Mapping[str, str] = headers or {}
        """On a server, the headers of the request that opened the connection."""
        self.bindings: Bindings | None = None
        self.peer_handshake: Any = None
        self.gates = Gates({})
        """What the peer advertised."""
        self.error: ConnectionClosed | None = None
        """Why no more calls can be made, once that is so."""
        self.closed = False
        self.handshake: Callable[[Request[Any, Any], Any], Awaitable[Any]] | None = None
        """On a client, what sends `initialize`."""

        self.backend = current_backend()
        self.outbox = Outbox(transport, self.limits)
        self.responder = Responder(self)
        self._scheduler = Scheduler(self)
        self._handlers: list[Handler[Any]] = []
        self._cleared: dict[Method[Any], set[object]] = {}
        self._next_id = 0
        self._yield_at = 0.0
        self._max_bytes = self.limits.max_message_bytes
        self._context = copy_context()
        self._context.run(handling.set, None)
        self._opened = False
        self._serving = anyio.CancelScope()
        self._pumps: list[anyio.CancelScope] = []
        self._changed = self.backend.bell()

    # Sending

    async def notify(self, method: Notification[P], params: P) -> None:
        variant = method.variant
        if (variant and type(getattr(params, variant, None))) not in self._cleared.get(method, ()):
            self._clear(method, params)
        message = self.encode(NotificationOut(method.name, params))
        if (batch := self.outbox.post(message)) is not None:
            try:
                await self.outbox.wait(batch)
            except BaseException:
                self.outbox.withdraw(message)
                raise
        elif monotonic() > self._yield_at:
            await self.backend.pause()
            self._yield_at = monotonic() + _SLICE

    async def call(self, method: Request[P, R], params: P) -> R:
        return method.decode_result(await self.call_undecoded(method, params))

    def call_undecoded(self, method: Request[P, Any], params: P) -> Awaitable[Any]:
        if method.opens and self.handshake is not None:
            return self.handshake(method, params)
        if None not in self._cleared.get(method, ()):
            self._clear(method, params)
        return self.exchange(method.name, params)

    def exchange(self, name: str, params: Any) -> Awaitable[Any]:
        """Send a request with no checks, and return its undecoded result. Cancelling it tells the peer (RPC-9)."""
        if self.tracer is None:
            return self._exchange(name, params)
        own = self.bindings is None or any(name == method.name for method in self.bindings.methods)
        return self.tracer.calling(self._exchange, name, params, own=own)

    async def _exchange(self, name: str, params: Any) -> Any:
        if self.error:
            raise copy(self.error) from self.error.__cause__
        call_id = self._next_id
        self._next_id += 1
        message = self.encode(RequestOut(call_id, name, params))
        call = self._scheduler.expect(call_id)
        try:
            try:
                self.outbox.post(message)
            except ConnectionClosed:
                # Writing has failed, so the input is about to end too, and its end says best what happened.
                message = b""
            while not call.released:
                await call.bell.wait()
        finally:
            if self._scheduler.forget(call_id, call) and not self.outbox.withdraw(message):
                self._post_cancel(call_id)
        return call.result(name)

    def _post_cancel(self, call_id: int) -> None:
        try:
            self.outbox.post(_encode(NotificationOut(CANCEL, CancelParams(call_id))))
        except ConnectionClosed:
            log.debug("could not tell the peer of a cancelled call")

    def encode(self, envelope: object) -> bytes:
        try:
            message = _encode(envelope)
        except Exception:
            message = codec.encode(envelope)
        if len(message) > self._max_bytes:
            raise LimitError(f"a message of {len(message)} bytes is over Limits.max_message_bytes ({self._max_bytes})")
        return message

    def _clear(self, method: Method[Any], params: Any) -> None:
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
        if not self.gates.shut(method) or (method.variant and self.gates.spares_variant(method, params)):
            self._cleared.setdefault(method, set()).add(method.variant and type(getattr(params, method.variant, None)))

    # Roles

    def attach(self, handler: Handler[C]) -> C:
        caller = handler.acp_attach(self)
        if not any(handler is known for known in self._handlers):
            self._handlers.append(handler)
        return caller

    def route_to(self, handler: Handler[Any]) -> None:
        """Give incoming messages to an attached handler, in its protocol version."""
        self.bindings = handler.acp_bindings
        routes = handler.acp_routes()
        self.responder.route_to(handler, routes)
        self._scheduler.urgent = frozenset([CANCEL, *(route.method.name for route in routes if route.method.urgent)])

    def set_ready(self, ours: dict[str, Any], theirs: Any) -> None:
        """Record a successful `initialize`: our half as wire JSON, and the peer's half decoded."""
        self.peer_handshake = theirs
        self.gates = Gates(codec.to_wire(theirs))
        self.responder.gates = Gates(ours)
        self._cleared.clear()

    # Tasks

    def spawn(self, work: Work) -> None:
        self.backend.spawn(work, self._tasks, self._context)

    def start_soon(self, function: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Run a background task until it returns or the connection ends. A failure is logged."""
        if self._background.cancel_scope.cancel_called:
            raise copy(self.error) if self.error else ConnectionClosed("the connection is closed")
        self._background.create_task(
            _logged("a background task", partial(function, *args)), context=self._context.copy()
        )

    def start_from_reader(self, work: Work) -> None:
        """Like `start_soon`, for code that a transport calls from an event loop callback.

        With sniffio installed, anyio finds the running loop only from inside a task, so a plain task comes first.
        """

        async def start() -> None:
            with suppress(ConnectionClosed):
                self.start_soon(work)

        self.spawn(start)

    # Life

    def close(self) -> None:
        """Begin to close, from any task: open calls fail, and handlers are cancelled."""
        self._end_calls(ConnectionClosed("the connection is closed"))
        self._serving.cancel()

    async def aclose(self) -> None:
        self.close()
        await self.wait_closed()

    async def wait_closed(self) -> None:
        """Wait until either side has ended the connection, and the transport is closed."""
        while not self.closed:
            await self._changed.wait()

    def abort(self, cause: LimitError) -> None:
        log.error("closing the connection: %s", cause)
        self.error = _as_closed(cause)
        self._scheduler.fail_calls(self.error)
        self._scheduler.stop()
        self.close()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Open the transport and run. Leaving the block closes, and leaves no task behind."""
        with ungrouped():
            async with anyio.create_task_group() as host:
                host.start_soon(self._live)
                try:
                    while not self._opened:
                        if self.closed and self.error:
                            raise self.error
                        await self._changed.wait()
                    yield
                finally:
                    self.close()

    async def _live(self) -> None:
        # Shielded, so that a cancelled owner still gets an orderly close. Each wait is bounded or ends on close().
        with anyio.CancelScope(shield=True):
            try:
                async with anyio.create_task_group() as self._tasks:
                    await self._serve_and_clean_up()
                    self._tasks.cancel_scope.cancel()
            finally:
                for scope in self._pumps:
                    scope.cancel()
            while self._pumps:
                await self._changed.wait()

    async def _serve_and_clean_up(self) -> None:
        async with anyio.create_task_group() as self._background:
            try:
                with self._serving:
                    await self._serve()
            except Exception as error:
                self._end_calls(_as_closed(error))
            finally:
                await self._wind_up()
        await self._scheduler.join()
        for handler in self._handlers:
            with anyio.move_on_after(self.limits.close_grace):
                await _logged("on_close", handler.on_close)

    async def _serve(self) -> None:
        await self.transport.open(self.limits, self._tasks)
        self._opened = True
        self._writing = self._start_pump(self._write)
        self._start_pump(self._read)
        self._changed.ring()
        while not self.error:
            await self._changed.wait()
        await self._scheduler.finish()
        if self.handshake is not None:  # An agent must exit, but a client's owner can close whenever it likes.
            await self._scheduler.finish_notifications()

    def _start_pump(self, work: Work) -> anyio.CancelScope:
        """Start a task for the connection's whole life, at a third of the memory that a task group's would take."""
        self._pumps.append(scope := anyio.CancelScope())
        self.spawn(partial(self._pump, scope, work))
        return scope

    async def _pump(self, scope: anyio.CancelScope, work: Work) -> None:
        try:
            with scope:
                await work()
        finally:
            self._pumps.remove(scope)
            self._changed.ring()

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

    def _lose_peer(self, reason: ConnectionClosed) -> None:
        self.outbox.fail(reason)
        self._end_calls(reason)
        self._scheduler.stop_requests()

    def _end_calls(self, reason: ConnectionClosed) -> None:
        if not self.error:
            self.error = reason
            self._scheduler.fail_calls(reason)
            self._changed.ring()

    async def _wind_up(self) -> None:
        self.close()
        assert self.error is not None
        self._scheduler.stop()
        self._background.cancel_scope.cancel()
        with anyio.CancelScope(shield=True):
            try:
                if self._opened:
                    with anyio.move_on_after(self.limits.flush_timeout):
                        await self.outbox.flush()
                    self._writing.cancel()
                self.outbox.fail(self.error)
                self.transport.cause = self.error.__cause__
                await _logged("closing the transport", self.transport.aclose)
            finally:
                self.closed = True
                self._changed.ring()


async def _logged(what: str, work: Callable[[], Awaitable[object]]) -> None:
    try:
        await work()
    except Exception as error:
        log_failure(what, error)


def _as_closed(error: Exception) -> ConnectionClosed:
    if isinstance(error, ConnectionClosed):
        return error
    closed = ConnectionClosed(f"the connection ended: {str(error) or type(error).__name__}")
    closed.__cause__ = error
    return closed
