"""The client's end of Streamable HTTP: POSTs out, and one event stream for the connection and for each session."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

import anyio
from msgspec import UNSET

from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import Code, ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.rpc.transport import Inbox, Transport
from acpgen.transports._remote.http_session import GATEWAY_ERRORS, Answer, HttpSession
from acpgen.transports._remote.http_streams import SessionStreams
from acpgen.transports._remote.target import HttpStatusError, Target
from acpgen.transports.http_wire import Head, Routes, error_response, peek, remember

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_FATAL = frozenset([401, 403, 404, 410])
"""Statuses that end the connection. Any other fails one request."""

_EARLY_CANCEL = 5.0
"""For how many seconds a cancel is kept in case it overtook its request."""


@dataclass(slots=True)
class _Call:
    id: Any
    method: str
    session: str | None
    outlived_session: bool = False
    """True if its session ended while it was open, as happens to a prompt. Its success then proves no session."""


class HttpClient(Transport):
    repeats_initialize = carries_agent = False
    remote = True

    def __init__(self, target: Target) -> None:
        self._target = target
        self._http: HttpSession | None = None
        self._inbox: Inbox | None = None
        self._failure: ConnectionClosed | None = None
        self._calls: dict[Hashable, _Call] = {}
        """Our requests that have no response yet."""
        self._asked: dict[Hashable, str | None] = {}
        """The agent's requests that we have not answered yet, with their sessions."""
        self._cancels: dict[Hashable, tuple[float, bytes]] = {}
        """The agent's cancels of requests that we have not seen yet, with when they came."""
        self._queues: dict[str | None, deque[tuple[Head, bytes]]] = {}
        """By session, what waits to be POSTed. Sessions go side by side, each one message at a time."""
        self._queued = self._queued_bytes = 0
        self._scopes: set[anyio.CancelScope] = set()

    def another(self) -> Transport:
        return HttpClient(self._target)

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self._limits, self._tasks = limits, tasks
        self._routes = Routes(self.bindings)
        self._backend, self._context = current_backend(), copy_context()
        self._changed, self._posted = self._backend.condition(), self._backend.condition()
        self._http = HttpSession(self._target, limits)
        self._streams = SessionStreams(self._http, limits, self._start, self._take_all)

    async def receive(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._changed.notify_all()
        while self._failure is None:
            await self._changed.wait()
        raise self._failure

    async def aclose(self) -> None:
        if self._http is None:
            return
        try:
            with anyio.move_on_after(self._limits.flush_timeout):
                while self._queued and self._failure is None:
                    await self._posted.wait()
        finally:
            self._fail(ConnectionClosed("the connection is closed"))
            with anyio.move_on_after(2 * self._limits.flush_timeout, shield=True):
                while self._scopes:
                    await self._changed.wait()
                await self._http.delete()
            with anyio.CancelScope(shield=True):
                await self._http.aclose()

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run work until the transport ends, which it does if the work raises. A loop callback may call this."""
        scope = self._backend.cancel_scope()

        async def run() -> None:
            try:
                with scope:
                    await work()
            except ConnectionClosed as error:
                self._fail(error)
            except Exception as error:
                failure = self._target.failed("lost the link to", error)
                failure.__cause__ = error
                self._fail(failure)
            finally:
                self._scopes.discard(scope)
                if self._failure is not None:
                    self._changed.notify_all()

        if self._failure is None:
            self._scopes.add(scope)
            self._backend.spawn(run, self._tasks, self._context)

    def _fail(self, failure: ConnectionClosed) -> None:
        self._failure = self._failure or failure
        for scope in self._scopes:
            scope.cancel()
        self._changed.notify_all()
        self._posted.notify_all()

    # Sending

    async def send(self, messages: Sequence[bytes]) -> None:
        assert self._http is not None
        for message in messages:
            while self._failure is None and (self._inbox is None or self._is_full()):
                await (self._changed if self._inbox is None else self._posted).wait()
            if self._failure is not None:
                raise self._failure
            if self._http.connection_id is not None:
                self._queue(message)
                continue
            try:
                await self._initialize(self._http, message)
            except ConnectionClosed as error:
                self._fail(error)
                raise

    def try_send(self, message: bytes) -> bool:
        if self._http is None or self._http.connection_id is None or self._failure is not None or self._is_full():
            return False
        self._queue(message)
        return True

    def _is_full(self) -> bool:
        return self._queued >= self._limits.max_outgoing or self._queued_bytes >= self._limits.max_outgoing_bytes

    async def _initialize(self, http: HttpSession, message: bytes) -> None:
        assert self._inbox is not None
        head = peek(message) or Head(id=None, method="")
        if not head.opens:
            # There is no connection yet, so answer as an agent answers anything that comes before `initialize`.
            if head.is_request:
                self._inbox.put_nowait(error_response(head.id, Code.INVALID_REQUEST, "initialize must come first"))
            return
        answer = await http.initialize(message)
        if answer.status != 200:
            raise self._target.refused(answer.status, answer.body)
        response = peek(answer.body)
        http.connection_id = answer.connection_id
        if response is None or (response.error is None and not (answer.connection_id and response.key == head.key)):
            raise ConnectionClosed(f"{self._target.place} did not answer initialize as an ACP endpoint does")
        if response.error is None:
            self._start(self._streams.follow_connection)
        else:
            # A second try needs a new connection.
            await http.delete()
        self._inbox.put_nowait(answer.body)

    def _queue(self, message: bytes) -> None:
        head = peek(message) or Head(id=None, method="")
        if head.method is None:
            session = self._asked.pop(head.key, None)
        elif (target := self._calls.get(head.cancels)) is not None:
            session = target.session
        else:
            session = head.session
            if head.id is not UNSET:
                remember(self._calls, head.key, _Call(head.id, head.method, session), self._limits.max_backlog)
        self._queued += 1
        self._queued_bytes += len(message)
        if session in self._queues:
            self._queues[session].append((head, message))
        else:
            self._queues[session] = deque([(head, message)])
            self._start(lambda: self._post_in_order(session))

    async def _post_in_order(self, session: str | None) -> None:
        queue = self._queues[session]
        while queue:
            head, message = queue.popleft()
            await self._post(head, message, None if head.cancels is not None else session)
            self._queued -= 1
            self._queued_bytes -= len(message)
            self._posted.notify_all()
        del self._queues[session]

    async def _post(self, head: Head, message: bytes, session: str | None) -> None:
        assert self._http is not None
        if head.opens:
            self._fail_call(head.key, Code.INVALID_REQUEST, "initialize cannot be repeated over HTTP")
            return
        if session is not None and head.is_request:
            try:
                await self._streams.open(session)
            except (LimitError, HttpStatusError) as error:
                self._fail_call(head.key, Code.INTERNAL_ERROR, f"cannot open the session's stream: {error}")
                return
        answer = await self._http.post(message, session)
        if not 200 <= answer.status < 300:
            await self._refused(head, session, answer)

    async def _refused(self, head: Head, session: str | None, answer: Answer) -> None:
        assert self._http is not None
        refusal = self._target.refused(answer.status, answer.body)
        if answer.status in _FATAL:
            raise refusal
        if answer.status in GATEWAY_ERRORS:
            # If the server is going, its stream soon ends, and callers should get that: it tells them to reconnect.
            stopping = b"shutting down" in answer.body
            await self._streams.wait_if_ending(self._limits.shutdown_timeout if stopping else None)
            if session is not None and not answer.from_endpoint:
                # The message may have arrived and started a turn, whose updates would land in the next one.
                raise refusal
        if head.is_request:
            self._fail_call(head.key, Code.INTERNAL_ERROR, str(refusal), {"status": answer.status})
        elif answer.status == 413 and head.method is None and head.error is None:
            # The agent is waiting, and an error in the result's place spares the rest of the connection.
            log.warning("a result was too large for the server, so an error was sent instead")
            stand_in = error_response(head.id, Code.INTERNAL_ERROR, "the result is too large for the server (413)")
            await self._post(Head(id=head.id, error=True), stand_in, session)
        else:
            raise refusal

    # Receiving

    async def _take_all(self, messages: Sequence[bytes], stream: str | None) -> None:
        inbox = self._inbox
        assert inbox is not None
        for message in messages:
            head = peek(message)
            if head is None:
                inbox.put_nowait(message)
            elif head.method is None:
                self._answered(head)
                inbox.put_nowait(message)
            elif head.id is UNSET:
                self._notified(head, message, stream)
                inbox.put_nowait(message)
            else:
                remember(self._asked, head.key, head.session or stream, self._limits.max_backlog)
                inbox.put_nowait(message)
                when, cancel = self._cancels.pop(head.key, (0.0, b""))
                if cancel and monotonic() - when < _EARLY_CANCEL:
                    inbox.put_nowait(cancel)
        if inbox.full:
            await inbox.wait_for_room()

    def _notified(self, head: Head, message: bytes, stream: str | None) -> None:
        for child in self._routes.children(head, message):
            self._streams.follow(child, parent=head.session or stream)
        if (target := head.cancels) is not None and target not in self._asked and len(message) < 1024:
            remember(self._cancels, target, (monotonic(), message), self._limits.max_requests)

    def _answered(self, head: Head) -> None:
        call = self._calls.pop(head.key, None)
        if call is None:
            return
        if head.error is None and (made := head.session):
            self._streams.follow(made)
        if call.session is not None:
            if head.error is None and call.method in self._routes.ends_session:
                self._streams.note_ended(call.session)
                for other in self._calls.values():
                    other.outlived_session |= other.session == call.session and other.method not in self._routes.replays
            elif head.error is None and not call.outlived_session:
                self._streams.follow(call.session)
            self._release(call.session)

    def _release(self, session: str) -> None:
        if self._streams.is_ended(session) and all(call.session != session for call in self._calls.values()):
            self._streams.release(session)

    def _fail_call(self, key: Hashable, code: Code, reason: str, data: Any = None) -> None:
        assert self._inbox is not None
        if (call := self._calls.pop(key, None)) is not None:
            self._inbox.put_nowait(error_response(call.id, code, reason, data))
            if call.session is not None:
                self._release(call.session)
