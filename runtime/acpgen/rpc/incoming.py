"""Incoming messages as their handlers see them."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVarTuple

import msgspec

from acpgen.rpc import codec
from acpgen.rpc._calls import Call
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.envelope import Envelope, RequestId, Unreadable, body
from acpgen.rpc.errors import UsageError
from acpgen.rpc.gates import LeftOut
from acpgen.rpc.outbox import Batch

Args = TypeVarTuple("Args")


class IncomingNotification(msgspec.Struct, gc=False):
    """A notification that waits its turn."""

    message: Envelope
    size: int


class IncomingRequest(msgspec.Struct, eq=False):
    """A message with a task of its own: a request, an urgent notification, or input that must be refused."""

    message: Envelope | Unreadable
    size: int
    id: RequestId = None
    after: int = 0
    """How many notifications came before it."""
    urgent: bool = False
    answered: bool = False
    stopped: bool = False
    """Whether the end of the connection has cancelled it."""
    scope: Cancellable | None = None
    batch: Batch | None = None
    """What holds its response, if that could not be written at once."""
    hooks: list[Callable[[], Awaitable[object]]] | None = None
    on_answer: Callable[[int | None], None] | None = None
    left_out: tuple[LeftOut, ...] = ()
    wakes: list[Call] | None = None
    """Calls whose responses came after it, and wait for it to start."""


handling: ContextVar[IncomingNotification | IncomingRequest | None] = ContextVar("acpgen_handling", default=None)


def raw_params() -> Any:
    """Inside a handler: the params as plain JSON, with any fields that the schema lacks."""
    return codec.decoder(Any)(params_text())


def params_text() -> bytes | msgspec.Raw:
    """Inside a handler: the params as they came, for one that needs to parse only a part of them."""
    current = handling.get()
    if current is None or not isinstance(current.message, Envelope):
        raise UsageError("raw_params() works only inside a handler")
    return body(current.message.params)


def request_id() -> RequestId:
    """Inside a request's handler: the id of that request."""
    return _open_request("request_id").id


def left_out() -> tuple[LeftOut, ...]:
    """Inside a request's handler: the optional extras taken out of its params, such as an undeclared MCP server."""
    return _open_request("left_out").left_out


def after_response(hook: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
    """Inside a request's handler: run `hook(*args)` once its result is sent. It does not run after an error reply.

    Whatever the hook sends comes after the result. It may run for long, and is cancelled when the connection ends.
    """
    request = _open_request("after_response")
    request.hooks = [*(request.hooks or ()), partial(hook, *args)]


def _open_request(name: str) -> IncomingRequest:
    current = handling.get()
    # A handler cannot know that the end of the connection has answered for it. Its hooks then never run.
    if not isinstance(current, IncomingRequest) or (current.answered and not current.stopped):
        raise UsageError(f"{name}() works only inside the handler of a request that is not answered yet")
    return current
