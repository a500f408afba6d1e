"""Runs handlers, and gives every request exactly one response (RPC-7, RPC-9)."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio

from acpgen.rpc import codec
from acpgen.rpc.envelope import OPENERS, Envelope, ErrorObject, ErrorOut, ResultOut, Unreadable, body
from acpgen.rpc.errors import AcpError, Code, ConnectionClosed, DecodeError, EncodeError, RemoteError, RpcError, lone
from acpgen.rpc.gates import Gates, explain
from acpgen.rpc.handler import Handler, Route
from acpgen.rpc.jobs import Job, handling
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.method import Request

if TYPE_CHECKING:
    from acpgen.rpc.connection import Connection

_INTERNAL = RpcError(Code.INTERNAL_ERROR, "Internal error")
_CANCELLED = RpcError(Code.CANCELLED, "Request cancelled")


class Responder:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._cancelled = anyio.get_cancelled_exc_class()
        self._new_scope = type(anyio.CancelScope())  # Saves finding the back end for each request.
        self._handler: Handler[Any] | None = None
        self._requests: dict[object, Route] = {}
        self._notifications: dict[object, Route] = {}
        self.gates: Gates | None = None
        """What this side advertised."""
        self.intercept: Callable[[Envelope], Route | None] | None = None
        """Sees each request first. It may give the route, or raise the error to answer with."""

    def route_to(self, handler: Handler[Any], routes: Iterable[Route]) -> None:
        self._handler = handler
        self._requests, self._notifications = {}, {}
        for route in routes:
            (self._requests if isinstance(route.method, Request) else self._notifications)[route.method.name] = route

    def notify(self, message: Envelope) -> Awaitable[object]:
        route = self._notifications.get(message.method)
        if route is None:
            return _ignore(message)
        try:
            params = route.method.decode_params(body(message.params))
        except DecodeError as error:
            assert self._handler is not None
            return self._handler.on_undecodable(route.method, bytes(message.params), error)
        return route.handle(params)

    async def run(self, job: Job) -> None:
        message = job.message
        handling.set(job)
        if (tracer := self._connection.tracer) is not None and not job.answered and isinstance(message, Envelope):
            route = self._requests.get(message.method)
            job.on_answer = tracer.handling(message, known=route is not None or message.method in OPENERS)
        try:
            if isinstance(message, Unreadable):
                self._answer_error(job, RpcError(message.code, message.reason))
            elif job.urgent:
                job.hooks = [lambda: self.notify(message)]
            elif not job.answered:
                with self._new_scope() as job.scope:
                    route, params = self._accept(message)
                    result = self.vetted(route.method, await route.handle(params), self._connection.gates)
                    self._answer(job, self._connection.encode(ResultOut(job.id, result)))
                    del result  # It may be large, and the hooks may run for long.
                if not job.answered:
                    self.answer_cancelled(job)
        except BaseException as error:
            self._answer_exception(job, error)
            if not isinstance(error, Exception | self._cancelled):
                raise
        if (job.batch is not None or job.hooks) and not job.stopped:
            with self._new_scope() as job.scope:
                await self._follow_up(job)

    def _accept(self, message: Envelope) -> tuple[Route, Any]:
        route = (self.intercept and self.intercept(message)) or self._requests.get(message.method)
        if message.id is None and (bindings := self._connection.bindings) and bindings.version > 1:
            raise RpcError(Code.INVALID_REQUEST, "id must not be null")  # RPC-2
        if route is None:
            raise RpcError(Code.METHOD_NOT_FOUND, "Method not found")
        method = route.method
        gates = self.gates if self.gates is not None and self.gates.shut(method) else None
        if gates and (gate := gates.unmet(method)):
            raise RpcError(Code.METHOD_NOT_FOUND, f"Method not found: {explain(gate, 'this side')}")
        try:
            params = method.decode_params(body(message.params))
        except DecodeError as error:
            raise invalid_params(error) from None
        if gates and (gate := gates.unmet(method, params)):
            raise RpcError(Code.INVALID_PARAMS, f"Invalid params: {explain(gate, 'this side')}")
        return route, params

    def vetted(self, method: Any, result: Any, gates: Gates) -> Any:
        """A handler's return value, once it is known to fit the result type, without what the peer cannot take."""
        if self._connection.strict or type(result) is not method.result:
            if result is None and not method.takes_null:
                result = {}  # RPC-6
            check_outgoing(result, method.result, f"the result of {method.name}")
        return gates.withhold(method, result) if method.result_gates else result

    async def _follow_up(self, job: Job) -> None:
        # Until the response is written the job keeps its place, which is what slows a peer that does not read.
        if job.batch is not None:
            with suppress(ConnectionClosed):
                await self._connection.outbox.wait(job.batch)
        for hook in job.hooks or ():
            try:
                await hook()
            except Exception as error:
                log_failure("a notification handler" if job.urgent else "an after-response hook", error)

    def answer_cancelled(self, job: Job) -> None:
        message = job.message
        self._answer_error(
            job, RpcError(message.code, message.reason) if isinstance(message, Unreadable) else _CANCELLED
        )

    def _answer_exception(self, job: Job, error: BaseException) -> None:
        error = lone(error)
        if isinstance(error, RpcError) and not isinstance(error, RemoteError):
            self._answer_error(job, error)
        elif isinstance(error, self._cancelled) or self._was_cut_short(error):
            self._answer_error(job, _CANCELLED)
        else:
            route = self._requests.get(getattr(job.message, "method", None))
            log_failure(f"the handler of {route.method.name}" if route else "a request's handler", error)
            self._answer_error(job, _INTERNAL)

    def _was_cut_short(self, error: BaseException) -> bool:
        """A handler has not failed if its call was cancelled by the peer, or by this connection's end (RPC-9)."""
        if isinstance(error, RemoteError):
            return error.code == Code.CANCELLED
        return isinstance(error, ConnectionClosed) and self._connection.error is not None

    def _answer_error(self, job: Job, error: RpcError) -> None:
        if job.answered:
            return
        job.hooks = None
        try:
            reply = self._connection.encode(ErrorOut(job.id, ErrorObject(error.code, str(error.message), error.data)))
        except AcpError as fault:
            log_failure("an error reply", fault)
            reply = codec.encode(ErrorOut(job.id, ErrorObject(_INTERNAL.code, _INTERNAL.message)))
        self._answer(job, reply, error.code)

    def _answer(self, job: Job, reply: bytes, code: int | None = None) -> None:
        if not job.answered:
            job.answered = True
            if job.on_answer is not None:
                job.on_answer(code)
            try:
                job.batch = self._connection.outbox.post(reply)
            except ConnectionClosed:
                job.hooks = None


async def _ignore(message: Envelope) -> None:
    log.debug("ignored a notification with no handler: %r", message.method)


def invalid_params(error: DecodeError) -> RpcError:
    if isinstance(error.__cause__, UnicodeDecodeError):
        return RpcError(Code.PARSE_ERROR, "the message is not valid UTF-8")
    return RpcError(Code.INVALID_PARAMS, f"Invalid params: {error}", {"path": error.json_path})


def check_outgoing(value: Any, expected: Any, what: str) -> None:
    try:
        codec.check(codec.encode(value), expected)
    except DecodeError as error:
        raise EncodeError(f"{what} is not valid: {error}") from None
