"""When each incoming message is acted on, and when reading must pause.

- Notifications are handled one at a time, in wire order.
- A request gets a task of its own, started in arrival order, after the notifications before it. It stops waiting
  for them when their handler calls the peer or makes no progress, since the handler may need that request.
- A response wakes its caller after the notifications before it, unless the caller is their handler, or the handler of a
  request that has passed them.
- Cancels wait for nothing.
- A task that has been started or woken runs before any later message is handled.
"""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio
from msgspec import UNSET

from acpgen.rpc import codec
from acpgen.rpc._calls import Call
from acpgen.rpc._responder import Responder
from acpgen.rpc._tasks import Tasks
from acpgen.rpc.envelope import CANCEL, CancelParams, Envelope, RequestId, Unreadable, body, read, read_clean, refuse
from acpgen.rpc.errors import AcpError, ConnectionClosed, DecodeError, LimitError
from acpgen.rpc.incoming import IncomingNotification, IncomingRequest, handling
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.transport import Inbox


class Scheduler(Inbox):
    def __init__(self, responder: Responder, tasks: Tasks, limits: Limits, abort: Callable[[LimitError], None]) -> None:
        # With 30 attributes or more, CPython would make each instance larger and slower.
        self._responder, self._tasks, self._limits, self._abort = responder, tasks, limits, abort
        self._traffic = responder.outbox.traffic
        self.full = False
        self.urgent = frozenset([CANCEL])
        """The notifications that cancel work, and so must not wait in the queue."""

        self._notifications: deque[IncomingNotification] = deque()
        self._current: IncomingNotification | None = None
        # Counts of notifications: those received, those handled, and those that requests no longer wait for.
        self._received = self._handled = self._waived = 0
        self._arrived = tasks.backend.condition()
        self._wake_handler: Callable[[], None] = self._start_handler

        # Lists, because these are mostly empty, and an empty deque costs every connection 760 bytes.
        self._held: list[IncomingRequest] = []
        self._starting: list[IncomingRequest] = []
        self._running: set[IncomingRequest] = set()
        self._running_bytes = 0
        self._by_id: dict[RequestId, IncomingRequest] = {}

        self._calls: dict[RequestId, Call] = {}
        self._answered: list[Call] = []
        self._inside_calls: set[Call] = set()
        self._resuming = 0

        self._count = self._bytes = 0
        self._changed = tasks.backend.condition()
        self._watching = self._stuck = self._stopped = False

    # Arrival

    def put_nowait(self, message: bytes) -> None:
        if self._traffic.enabled:
            self._traffic.log("received", message)
        if self._stopped:
            return
        try:
            envelope = read_clean(message)
        except Exception:
            envelope = Envelope()
        if not envelope.jsonrpc or (envelope.method is UNSET and envelope.id is UNSET):
            if not isinstance(mended := read(message), Envelope):
                if mended is not None:
                    self._refuse(mended)
                return
            envelope = mended
        size = len(message)
        if envelope.method is UNSET:
            self._put_response(None if envelope.id is UNSET else envelope.id, envelope)
        elif envelope.id is not UNSET:
            if not self._traffic.enabled and self._traffic.refresh():
                self._traffic.log("received", message)
            request = self._by_id[envelope.id] = IncomingRequest(envelope, size, envelope.id, self._received)
            self._put_request(request)
        elif envelope.method not in self.urgent or not self._put_urgent(envelope, size):
            if self._received == self._handled:
                self._wake_handler()
            self._notifications.append(IncomingNotification(envelope, size))
            self._received += 1
            self._grow(size)

    def put_oversize(self, head: bytes, tail: bytes) -> None:
        reason = f"the message is larger than Limits.max_message_bytes ({self._limits.max_message_bytes})"
        if not self._stopped:
            self._refuse(refuse(head, tail, reason))

    async def wait_for_room(self) -> None:
        while self.full:
            await self._changed.wait()

    def _refuse(self, message: Unreadable) -> None:
        log.warning("refused input from the peer: %s", message.reason)
        if message.kind == "request":
            self._put_request(IncomingRequest(message, 0, message.id, self._received))
        elif message.kind == "response":
            self._put_response(message.id, message)

    def _put_urgent(self, message: Envelope, size: int) -> bool:
        """False if the notification must queue like any other."""
        if message.method == CANCEL:
            self._cancel(message)
        elif len(self._running) < self._limits.max_requests * 2:
            # What it cancels must have started first.
            self._waive_order()
            self._grow(size)
            self._start(IncomingRequest(message, size, after=self._received, urgent=True, answered=True))
            if self._held:  # What it cancels may be waiting for room, so it is repeated behind that.
                self._grow(size)
                self._put_request(IncomingRequest(message, size, after=self._received, urgent=True, answered=True))
        else:  # Tasks cost too much to give one to each message of a flood.
            return False
        return True

    def _put_request(self, request: IncomingRequest) -> None:
        if self._inside_calls and self._handler_waits():
            self._waived = self._received
        if not self._held and self._may_start(request):
            self._start(request)
        else:
            self._held.append(request)
            self._grow(request.size)
            self._admit()
            self._watch()

    def _put_response(self, call_id: RequestId, message: Envelope | Unreadable) -> None:
        if (call := self._calls.pop(call_id, None)) is not None:
            self._settle(call, message)
        elif call_id is None and isinstance(message, Envelope):
            log.warning("the peer sent a response with no id, so it may have refused a message of ours")
        else:
            log.debug("dropped a response to no open call")

    def _cancel(self, message: Envelope) -> None:
        try:
            target = codec.decoder(CancelParams)(body(message.params)).request_id
        except DecodeError as error:
            log.warning("dropped a %s notification: %s", CANCEL, error)
            return
        if (request := self._by_id.pop(target, None)) is not None and not request.answered:
            if request.scope is None:
                self._responder.answer_cancelled(request)
            else:
                request.scope.cancel()

    # Our calls

    def expect(self, call_id: int) -> Call:
        call = self._calls[call_id] = Call(self._tasks.backend.future())
        if (notification := self._current) is not None and (
            (caller := handling.get()) is notification or self._has_passed(caller)
        ):
            call.inside = notification
            self._inside_calls.add(call)
            self._waive_order()
        if self.full:
            self._review()
        return call

    def _has_passed(self, caller: IncomingNotification | IncomingRequest | None) -> bool:
        return type(caller) is IncomingRequest and caller in self._running and caller.after > self._handled

    def _handler_waits(self) -> bool:
        """Whether the running notification handler waits for the peer. A call can outlive the handler that made it."""
        return any(call.inside is self._current for call in self._inside_calls)

    def forget(self, call_id: int, call: Call) -> bool:
        """End a call, however it went. True if the peer still owes the response."""
        call.abandoned = True
        if call.inside is not None:
            self._inside_calls.remove(call)
        if call.released:
            self._resuming -= 1
            return False
        return self._calls.pop(call_id, None) is not None

    def fail_calls(self, error: AcpError) -> None:
        calls, self._calls = self._calls, {}
        for call in calls.values():
            self._settle(call, error)

    def _settle(self, call: Call, outcome: Envelope | Unreadable | AcpError) -> None:
        call.outcome = outcome
        behind = self._received > self._handled and not self._stopped
        if behind and (call.inside is None or call.inside is not self._current):
            call.after = self._received
            self._answered.append(call)
        else:
            self._release(call)

    def _release(self, call: Call, *, now: bool = False) -> None:
        if self._starting and not now:
            last = self._starting[-1]
            last.wakes = last.wakes or []
            last.wakes.append(call)
        elif not call.abandoned:
            call.released = True
            self._resuming += 1
            if not call.wakeup.done():
                call.wakeup.set_result(None)

    # Notifications

    def _start_handler(self) -> None:
        """Most agents never get a notification but cancels, and so never pay for this task."""
        self._wake_handler = self._arrived.notify_all
        self._tasks.start("a notification handler", self._handle_notifications)

    async def _handle_notifications(self) -> None:
        queue, notify, set_handling = self._notifications, self._responder.notify, handling.set
        try:
            while not self._stopped:
                if not queue:
                    set_handling(None)
                    if self._responder.connection_ended:
                        self._changed.notify_all()
                    await self._arrived.wait()
                elif self._starting or self._resuming:
                    await self._tasks.backend.pause()
                else:
                    notification = self._current = queue.popleft()
                    set_handling(notification)
                    try:
                        await notify(notification.message)
                    except Exception as error:
                        if not (self._stopped and isinstance(error, ConnectionClosed)):
                            log_failure("a notification handler", error)
                    finally:
                        self._current = None
                        self._handled += 1
                        self._count -= 1
                        self._bytes -= notification.size
                        del notification
                        if self._answered or self._held or self.full:
                            self._advance()
        finally:
            # A handler's SystemExit or CancelledError ends this task, but must not end the queue.
            self._changed.notify_all()
            self._wake_handler = self._start_handler
            if queue:
                self._start_handler()

    def _advance(self) -> None:
        while self._answered and self._answered[0].after <= self._handled:
            self._release(self._answered.pop(0))
        if self._held or self.full:
            self._admit()

    # Requests

    def _may_start(self, request: IncomingRequest) -> bool:
        in_turn = request.after <= self._handled or request.after <= self._waived
        return in_turn and (not self._running or request.urgent or not self._at_capacity())

    def _at_capacity(self) -> bool:
        return len(self._running) >= self._limits.max_requests or self._running_bytes >= self._limits.max_request_bytes

    def _waive_order(self) -> None:
        self._waived = self._received
        self._admit()

    def _admit(self) -> None:
        while self._held and self._may_start(self._held[0]):
            request = self._held.pop(0)
            self._count -= 1
            self._bytes -= request.size
            self._start(request)
        if self.full:
            self._review()

    def _start(self, request: IncomingRequest) -> None:
        self._running.add(request)
        self._running_bytes += request.size
        self._starting.append(request)
        self._tasks.spawn(self._run_next)

    async def _run_next(self) -> None:
        # A task takes the oldest request, not its own, because trio runs new tasks in any order.
        try:
            while self._resuming:
                await self._tasks.backend.pause()
        finally:
            request = self._starting.pop(0)
            while request.wakes:
                self._release(request.wakes.pop(0), now=True)
        try:
            await self._responder.run(request)
        finally:
            self._running.remove(request)
            self._running_bytes -= request.size
            if request.urgent:
                self._count -= 1
                self._bytes -= request.size
            elif self._by_id.get(request.id) is request:
                del self._by_id[request.id]
            if self._held or self.full:
                self._admit()
            if self._responder.connection_ended:  # Until then, nobody waits for the handlers to finish.
                self._changed.notify_all()

    # Backpressure

    def _grow(self, size: int) -> None:
        self._count += 1
        self._bytes += size
        if self._count >= self._limits.max_incoming or self._bytes >= self._limits.max_incoming_bytes:
            self._review()

    def _review(self) -> None:
        limits = self._limits
        # Reading resumes at half, so that a slow handler does not cost a pause and a resume for each message.
        share = 0.5 if self.full else 1
        over = self._count >= limits.max_incoming * share or self._bytes >= limits.max_incoming_bytes * share
        # Handlers that wait for the peer are freed only by reading on.
        must_read = self._stopped or (self._calls and (self._requests_wait() or self._handler_waits()))
        if over and not must_read:
            self.full = True
            self._watch()
        elif self.full:
            self.full = False
            self._changed.notify_all()
        if must_read:
            held = len(self._held)
            for name, used in {
                "max_backlog": self._count,
                "max_backlog_requests": held,
                "max_backlog_bytes": self._bytes,
            }.items():
                if used > getattr(limits, name):
                    self._give_up("the peer kept sending while a handler waited for its answer", name)

    def _requests_wait(self) -> bool:
        """Whether request handlers may all be waiting for the peer. With few calls open, only a stall shows that."""
        return self._at_capacity() and (self._stuck or len(self._calls) >= len(self._running))

    def _watch(self) -> None:
        if not self._watching:
            self._watching = True
            self._tasks.start("the stall check", self._watch_for_stalls)

    async def _watch_for_stalls(self) -> None:
        outbox, limits = self._responder.outbox, self._limits
        stalled_since = anyio.current_time()
        # It sleeps at least once, so that a run of requests that each wait a moment does not cost a task for each.
        while self._watching:
            notification, request, written = self._current, next(iter(self._held), None), outbox.batches_written
            await anyio.sleep(min(limits.order_timeout, limits.stall_timeout))
            if notification is not None and notification is self._current:
                self._waive_order()
            if self.full and self._held and request is self._held[0]:
                self._stuck = True
                self._review()
            if not self.full or outbox.idle or outbox.batches_written != written:
                stalled_since = anyio.current_time()
            elif anyio.current_time() - stalled_since >= limits.stall_timeout:
                self._give_up("the peer kept sending but stopped reading", "stall_timeout")
            self._watching = bool(self._held or self.full)
        self._stuck = False

    def _give_up(self, what: str, limit: str) -> None:
        if not self._stopped:
            self._abort(LimitError(f"{what}, past Limits.{limit} ({getattr(self._limits, limit)})"))

    # The end

    async def finish(self) -> None:
        """After the end of input, let handlers work for a grace, and for longer while notifications make progress."""
        handled = -1
        while self._handled > handled:
            handled = self._handled
            with anyio.move_on_after(self._limits.close_grace):
                await self._until(
                    lambda: not self._running and not self._held and not self._notifications and not self._current
                )
                return
            if not self._notifications and not self._current:
                return

    async def finish_notifications(self) -> None:
        """However long they take. Calls that have failed no longer wait for them."""
        self.stop_requests()
        for call in [call for call in self._answered if isinstance(call.outcome, AcpError)]:
            self._answered.remove(call)
            self._release(call)
        await self._until(lambda: not self._notifications and not self._current)

    def stop_requests(self) -> None:
        """Answer each open request as cancelled, and cancel its handler."""
        held, self._held = self._held, []
        self._count -= len(held)
        self._bytes -= sum(request.size for request in held)
        for request in [*self._running, *held]:
            request.stopped = True
            self._responder.answer_cancelled(request)
            if request.scope is not None:
                request.scope.cancel()

    def stop(self, reason: ConnectionClosed) -> None:
        """Act on nothing more. Input is still read and dropped, so that the peer is not blocked in a write."""
        self._stopped = True
        self._notifications.clear()
        answered, self._answered = self._answered, []
        for call in answered:
            # To return its result would hide that the notifications before it were never handled.
            call.outcome = reason
            self._release(call)
        self.stop_requests()
        self._review()

    def join(self) -> Awaitable[None]:
        return self._until(lambda: not self._running)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
