"""Runs handlers, and gives every request exactly one response, even if its handler fails or is cancelled."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from acpgen.rpc import codec
from acpgen.rpc.backend import Backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.envelope import NULL_LENGTH, OPENERS, Envelope, ErrorObject, ErrorOut, ResultOut, Unreadable, body
from acpgen.rpc.errors import (
    AcpError,
    Code,
    ConnectionClosed,
    DecodeError,
    EncodeError,
    RemoteError,
    RpcError,
    invalid_params,
    lone,
)
from acpgen.rpc.gates import Gates, LeftOut, explain, take_out
from acpgen.rpc.incoming import IncomingRequest, handling
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.method import Gate, Method, Request, Route
from acpgen.rpc.outbox import Outbox
from acpgen.rpc.tracing import Tracing

OnUndecodable = Callable[[Method[Any], bytes, DecodeError], Awaitable[object]]

_INTERNAL = RpcError(Code.INTERNAL_ERROR, "Internal error")
_CANCELLED = RpcError(Code.CANCELLED, "Request cancelled")


class Responder:
    def __init__(self, outbox: Outbox, backend: Backend, limits: Limits, *, strict: bool) -> None:
        self.outbox = outbox
        self._backend = backend
        self._grace = limits.cancel_grace
        self._strict = strict
        self._version = 0
        self._requests: dict[object, Route] = {}
        self._notifications: dict[object, Route] = {}
        self._our_gates = self._peer_gates = Gates({})
        self.connection_ended = False
        self.intercept: Callable[[Envelope], Route | None] | None = None
        """Sees each request first. It may give the route, or raise the error to answer with."""
        self.fallback: Callable[[Envelope], Route | None] = lambda message: None
        """May give the route for a request or notification that has none."""
        self.on_withdrawn: Callable[[Envelope], None] | None = None
        """Sees each request that was cancelled before its handler started, when that would have. It must not raise."""

    def route_to(self, version: int, routes: Iterable[Route], on_undecodable: OnUndecodable) -> None:
        self._version, self._on_undecodable = version, on_undecodable
        self._requests, self._notifications = {}, {}
        for route in routes:
            (self._requests if isinstance(route.method, Request) else self._notifications)[route.method.name] = route

    def set_gates(self, ours: Gates, peers: Gates) -> None:
        self._our_gates, self._peer_gates = ours, peers

    def notify(self, message: Envelope) -> Awaitable[object]:
        route = self._notifications.get(message.method) or self.fallback(message)
        if route is None:
            return _ignore(message)
        try:
            params = route.method.decode_params(raw if len(raw := message.params) > NULL_LENGTH else body(raw))
        except DecodeError as error:
            return self._on_undecodable(route.method, bytes(message.params), error)
        return route.handle(params)

    async def run(self, request: IncomingRequest) -> None:
        message = request.message
        handling.set(request)
        if isinstance(message, Unreadable):
            self._answer_error(request, RpcError(message.code, message.reason))
        elif request.urgent:
            request.hooks = [partial(self.notify, message)]
        elif not request.answered:
            responded = False
            try:
                if Tracing.tracer is not None:
                    known = message.method in self._requests or message.method in OPENERS
                    request.on_answer = Tracing.tracer.handling(message, known=known)
                with Cancellable(self._backend, self._grace) as request.scope:
                    route, params = self._accept(message, request)
                    result = self.checked_result(route.method, await route.handle(params), self._peer_gates)
                    self._answer(request, self.outbox.encode(ResultOut(request.id, result)))
                    del result  # It may be large, and the hooks may run for long.
                    responded = True
                    if (request.batch is not None or request.hooks) and not request.scope.cancel_called:
                        await self._follow_up(request)
            except Exception as error:
                if responded:
                    log_failure("an after-response hook", error)
                else:
                    self._answer_exception(request, error)
            finally:
                if not request.answered:
                    self.answer_cancelled(request)
        elif self.on_withdrawn is not None:
            self.on_withdrawn(message)
        # A block serves only until it fails or is cancelled, so what is left then gets a new one.
        while (request.batch is not None or request.hooks) and not request.stopped:
            try:
                with Cancellable(self._backend, self._grace) as request.scope:
                    await self._follow_up(request)
            except Exception as error:
                log_failure("a notification handler" if request.urgent else "an after-response hook", error)

    def _accept(self, message: Envelope, request: IncomingRequest) -> tuple[Route, Any]:
        route = (self.intercept and self.intercept(message)) or self._requests.get(message.method)
        if message.id is None and self._version > 1:
            raise RpcError(Code.INVALID_REQUEST, "id must not be null")
        if route is None and (route := self.fallback(message)) is None:
            raise RpcError(Code.METHOD_NOT_FOUND, "Method not found")
        method = route.method
        closed = method.gates and self._our_gates.closed(method)
        if closed and (gate := self._our_gates.unmet(method)):
            raise RpcError(Code.METHOD_NOT_FOUND, f"Method not found: {explain(gate, 'this side')}")
        try:
            params = method.decode_params(raw if len(raw := message.params) > NULL_LENGTH else body(raw))
        except DecodeError as error:
            if not closed:
                raise invalid_params(error) from None
            try:  # The fault may be in an extra that this side would not use anyway.
                wire = codec.decode(body(message.params), dict[str, Any])
                for gate, _ in closed:
                    _leave_out(gate, wire, method.name, request)
                params = method.decode_params(codec.encode(wire))
            except DecodeError:
                raise invalid_params(error) from None
        while closed and (gate := self._our_gates.unmet(method, params)):
            if not _leave_out(gate, wire := codec.to_wire(params), method.name, request):
                raise RpcError(Code.INVALID_PARAMS, f"Invalid params: {explain(gate, 'this side')}")
            params = method.decode_params(codec.encode(wire))
        return route, params

    def checked_result(self, method: Any, result: Any, gates: Gates) -> Any:
        """A handler's return value, once it is known to fit the result type, without what the peer cannot take."""
        if self._strict or type(result) is not method.result:
            if result is None and not method.takes_null:
                result = {}
            check_outgoing(result, method.result, f"the result of {method.name}")
        return gates.withhold(method, result) if method.result_gates else result

    async def _follow_up(self, request: IncomingRequest) -> None:
        # A request counts as running until its response is written, which slows a peer that does not read.
        if (batch := request.batch) is not None:
            request.batch = None
            with suppress(ConnectionClosed):
                await self.outbox.wait(batch)
        while request.hooks and not request.stopped:
            await request.hooks.pop(0)()

    def answer_cancelled(self, request: IncomingRequest) -> None:
        message = request.message
        self._answer_error(
            request, RpcError(message.code, message.reason) if isinstance(message, Unreadable) else _CANCELLED
        )

    def _answer_exception(self, request: IncomingRequest, error: BaseException) -> None:
        error = lone(error)
        if isinstance(error, RpcError) and not isinstance(error, RemoteError):
            self._answer_error(request, error)
        elif self._was_cut_short(error):
            self._answer_error(request, _CANCELLED)
        else:
            route = self._requests.get(getattr(request.message, "method", None))
            log_failure(f"the handler of {route.method.name}" if route else "a request's handler", error)
            self._answer_error(request, _INTERNAL)

    def _was_cut_short(self, error: BaseException) -> bool:
        """A handler has not failed if a call of its own was cancelled by the peer, or by this connection's end."""
        if isinstance(error, RemoteError):
            return error.code == Code.CANCELLED
        return isinstance(error, ConnectionClosed) and self.connection_ended

    def _answer_error(self, request: IncomingRequest, error: RpcError) -> None:
        if request.answered:
            return
        request.hooks = None
        try:
            reply = self.outbox.encode(ErrorOut(request.id, ErrorObject(error.code, str(error.message), error.data)))
        except AcpError as fault:
            log_failure("an error reply", fault)
            reply = codec.encode(ErrorOut(request.id, ErrorObject(_INTERNAL.code, _INTERNAL.message)))
        self._answer(request, reply, error.code)

    def _answer(self, request: IncomingRequest, reply: bytes, code: int | None = None) -> None:
        if not request.answered:
            request.answered = True
            if request.on_answer is not None:
                request.on_answer(code)
            try:
                request.batch = self.outbox.post(reply)
            except ConnectionClosed:
                request.hooks = None


async def _ignore(message: Envelope) -> None:
    log.debug("ignored a notification with no handler: %r", message.method)


def check_outgoing(value: Any, expected: Any, what: str) -> None:
    try:
        codec.check(codec.encode(value), expected)
    except DecodeError as error:
        raise EncodeError(f"{what} is not valid: {error}") from None


def _leave_out(gate: Gate, wire: dict[str, Any], method_name: str, request: IncomingRequest) -> bool:
    """Take the extras that an optional gate stops out of a request's params. False if there were none."""
    if not (gate.optional and (taken := take_out(gate, wire))):
        return False
    reason = explain(gate, "this side")
    log.warning("left an optional part out of a %s request: %s", method_name, reason)
    request.left_out += tuple(LeftOut(member, value, reason) for member, value in taken)
    return True
