"""Incoming messages as their handlers see them."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVarTuple

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.envelope import Envelope, RequestId, Unreadable, body
from acpgen.rpc.errors import UsageError

if TYPE_CHECKING:
    from anyio import CancelScope

    from acpgen.rpc.calls import Call
    from acpgen.rpc.outbox import Batch

Args = TypeVarTuple("Args")


class Note(msgspec.Struct, gc=False):
    """A notification that waits its turn."""

    message: Envelope
    size: int


class Job(msgspec.Struct, eq=False):
    """A message with a task of its own: a request, an urgent notification, or input that must be refused."""

    message: Envelope | Unreadable
    size: int
    id: RequestId = None
    after: int = 0
    """How many notifications came before it."""
    urgent: bool = False
    answered: bool = False
    stopped: bool = False
    scope: "CancelScope | None" = None
    batch: "Batch | None" = None
    hooks: list[Callable[[], Awaitable[object]]] | None = None
    on_answer: Callable[[int | None], None] | None = None
    wakes: "list[Call] | None" = None
    """Calls whose responses came after it, and wait for it to start."""


handling: ContextVar[Note | Job | None] = ContextVar("acpgen_handling", default=None)


def raw_params() -> Any:
    """Inside a handler: the params as plain JSON, with any fields that the schema lacks."""
    current = handling.get()
    if current is None or not isinstance(current.message, Envelope):
        raise UsageError("raw_params() works only inside a handler")
    return codec.decoder(Any)(body(current.message.params))


def request_id() -> RequestId:
    """Inside a request's handler: the id of that request."""
    return _open_request("request_id").id


def after_response(hook: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
    """Inside a request's handler: run `hook(*args)` once its result is sent. It does not run after an error reply.

    Whatever the hook sends comes after the result. It may run for long, and is cancelled when the connection ends.
    """
    job = _open_request("after_response")
    job.hooks = [*(job.hooks or ()), partial(hook, *args)]


def _open_request(name: str) -> Job:
    current = handling.get()
    # A handler cannot know that the end of the connection has answered for it. Its hooks then never run.
    if not isinstance(current, Job) or (current.answered and not current.stopped):
        raise UsageError(f"{name}() works only inside the handler of a request that is not answered yet")
    return current
