"""When each incoming message is acted on, and when reading must pause (RPC-10).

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
from typing import TYPE_CHECKING, NoReturn

import anyio
from msgspec import UNSET

from acpgen.rpc import codec
from acpgen.rpc.calls import Call
from acpgen.rpc.envelope import CANCEL, CancelParams, Envelope, RequestId, Unreadable, body, read, read_clean, refuse
from acpgen.rpc.errors import AcpError, DecodeError, LimitError
from acpgen.rpc.jobs import Job, Note, handling
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.transport import Inbox

if TYPE_CHECKING:
    from acpgen.rpc.connection import Connection


class Scheduler(Inbox):
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._limits = connection.limits
        self._backend = backend = connection.backend
        self._responder = connection.responder
        self.urgent: frozenset[str] = frozenset([CANCEL])

        self._notes: deque[Note] = deque()
        self._note: Note | None = None
        self._notes_received = self._notes_handled = self._notes_waived = 0
        self._noted = backend.bell()
        self._wake_notes: Callable[[], None] = self._start_notes

        # Lists, because these are mostly empty, and an empty deque costs every connection 760 bytes.
        self._held: list[Job] = []
        self._starting: list[Job] = []
        self._running: set[Job] = set()
        self._running_bytes = 0
        self._by_id: dict[RequestId, Job] = {}

        self._calls: dict[RequestId, Call] = {}
        self._answered: list[Call] = []
        self._inside_calls: set[Call] = set()
        self._resuming = 0

        self._count = self._bytes = 0
        self._changed = backend.bell()
        self._watching = self._stuck = self._stopped = False

    # Arrival

    def put_nowait(self, message: bytes) -> None:
        try:
            envelope = read_clean(message)
        except Exception:
            return self._put_any(read(message), len(message))
        method = envelope.method
        if envelope.id is UNSET and envelope.jsonrpc and method is not UNSET and method not in self.urgent:
            return self._put_note(envelope, len(message))
        return self._put_any(envelope if envelope.jsonrpc and envelope.id is not UNSET else read(message), len(message))

    def put_oversize(self, head: bytes, tail: bytes) -> None:
        reason = f"the message is larger than Limits.max_message_bytes ({self._limits.max_message_bytes})"
        self._put_any(refuse(head, tail, reason), 0)

    async def wait_for_room(self) -> None:
        while self.full:
            await self._changed.wait()

    def _put_any(self, message: Envelope | Unreadable | None, size: int) -> None:
        if message is None or self._stopped:
            return
        if isinstance(message, Unreadable):
            log.warning("refused input from the peer: %s", message.reason)
            if message.kind == "request":
                self._put_request(Job(message, 0, message.id, self._notes_received))
            elif message.kind == "response":
                self._put_response(message.id, message)
        elif message.method is UNSET:
            self._put_response(None if message.id is UNSET else message.id, message)
        elif message.id is not UNSET:
            job = self._by_id[message.id] = Job(message, size, message.id, self._notes_received)
            self._put_request(job)
        elif message.method == CANCEL:
            self._cancel(message)
        elif message.method in self.urgent and len(self._running) < self._limits.max_requests * 2:
            # What it cancels must have started first. Tasks cost too much to give one to each message of a flood.
            self._waive_order()
            self._grow(size)
            self._start(Job(message, size, after=self._notes_received, urgent=True, answered=True))
            if self._held:  # What it cancels may be waiting for room, so it is repeated behind that.
                self._grow(size)
                self._put_request(Job(message, size, after=self._notes_received, urgent=True, answered=True))
        else:
            self._put_note(message, size)

    def _put_note(self, envelope: Envelope, size: int) -> None:
        if self._stopped:
            return
        if self._notes_received == self._notes_handled:
            self._wake_notes()
        self._notes.append(Note(envelope, size))
        self._notes_received += 1
        self._grow(size)

    def _put_request(self, job: Job) -> None:
        if self._inside_calls and self._handler_waits():
            self._notes_waived = self._notes_received
        if not self._held and self._may_start(job):
            self._start(job)
        else:
            self._held.append(job)
            self._grow(job.size)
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
        if (job := self._by_id.pop(target, None)) is not None and not job.answered:
            if job.scope is None:
                self._responder.answer_cancelled(job)
            else:
                job.scope.cancel()

    # Our calls

    def expect(self, call_id: int) -> Call:
        call = self._calls[call_id] = Call(self._backend.bell())
        if (note := self._note) is not None and ((caller := handling.get()) is note or self._has_passed(caller)):
            call.inside = note
            self._inside_calls.add(call)
            self._waive_order()
        if self.full:
            self._review()
        return call

    def _has_passed(self, caller: Note | Job | None) -> bool:
        return type(caller) is Job and caller in self._running and caller.after > self._notes_handled

    def _handler_waits(self) -> bool:
        """Whether the running notification handler waits for the peer. A call can outlive the handler that made it."""
        return any(call.inside is self._note for call in self._inside_calls)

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
        behind = self._notes_received > self._notes_handled and not self._stopped
        if behind and (call.inside is None or call.inside is not self._note):
            call.after = self._notes_received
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
            call.bell.ring()

    # Notifications

    def _start_notes(self) -> None:
        """Most agents never get a notification but cancels, and so never pay for this task."""
        self._wake_notes = self._noted.ring
        self._connection.start_from_reader(self._handle_notifications)

    async def _handle_notifications(self) -> NoReturn:
        notes, notify, cancelled = self._notes, self._responder.notify, anyio.get_cancelled_exc_class()
        while True:
            while not notes:
                self._changed.ring()
                await self._noted.wait()
            if self._starting or self._resuming:
                await self._backend.pause()
                continue
            note = self._note = notes.popleft()
            handling.set(note)
            try:
                await notify(note.message)
            except (Exception, cancelled) as error:
                # On asyncio a handler can raise a cancellation that is not this task's, and must not end the queue.
                if self._stopped:
                    if isinstance(error, cancelled):
                        raise
                else:
                    log_failure("a notification handler", error)
            self._note = None
            self._notes_handled += 1
            self._count -= 1
            self._bytes -= note.size
            if self._answered or self._held or self.full:
                self._advance()
            if not notes:
                handling.set(None)
                del note

    def _advance(self) -> None:
        while self._answered and self._answered[0].after <= self._notes_handled:
            self._release(self._answered.pop(0))
        self._admit()

    # Requests

    def _may_start(self, job: Job) -> bool:
        in_turn = job.after <= self._notes_handled or job.after <= self._notes_waived
        return in_turn and (job.urgent or not self._at_capacity())

    def _at_capacity(self) -> bool:
        return len(self._running) >= self._limits.max_requests or self._running_bytes >= self._limits.max_request_bytes

    def _waive_order(self) -> None:
        self._notes_waived = self._notes_received
        self._admit()

    def _admit(self) -> None:
        while self._held and self._may_start(self._held[0]):
            job = self._held.pop(0)
            self._count -= 1
            self._bytes -= job.size
            self._start(job)
        if self.full:
            self._review()

    def _start(self, job: Job) -> None:
        self._running.add(job)
        self._running_bytes += job.size
        self._starting.append(job)
        self._connection.spawn(self._run_next)

    async def _run_next(self) -> None:
        # A task takes the oldest job, not its own, because trio runs new tasks in any order.
        try:
            while self._resuming:
                await self._backend.pause()
        finally:
            job = self._starting.pop(0)
            while job.wakes:
                self._release(job.wakes.pop(0), now=True)
        try:
            await self._responder.run(job)
        finally:
            self._running.remove(job)
            self._running_bytes -= job.size
            if job.urgent:
                self._count -= 1
                self._bytes -= job.size
            elif self._by_id.get(job.id) is job:
                del self._by_id[job.id]
            if self._held or self.full:
                self._admit()
            if not self._running:
                self._changed.ring()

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
            self._changed.ring()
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
            self._connection.start_from_reader(self._watch_for_stalls)

    async def _watch_for_stalls(self) -> None:
        outbox, limits = self._connection.outbox, self._limits
        stalled_since = anyio.current_time()
        while self._held or self.full:
            note, job, written = self._note, next(iter(self._held), None), outbox.batches_written
            await anyio.sleep(min(limits.order_timeout, limits.stall_timeout))
            if note is not None and note is self._note:
                self._waive_order()
            if self.full and self._held and job is self._held[0]:
                self._stuck = True
                self._review()
            if not self.full or outbox.idle or outbox.batches_written != written:
                stalled_since = anyio.current_time()
            elif anyio.current_time() - stalled_since >= limits.stall_timeout:
                self._give_up("the peer kept sending but stopped reading", "stall_timeout")
        self._watching = self._stuck = False

    def _give_up(self, what: str, limit: str) -> None:
        if not self._stopped:
            self._connection.abort(LimitError(f"{what}, past Limits.{limit} ({getattr(self._limits, limit)})"))

    # The end

    async def finish(self) -> None:
        """After the end of input, let handlers work for a grace, and for longer while notifications make progress."""
        handled = -1
        while self._notes_handled > handled:
            handled = self._notes_handled
            with anyio.move_on_after(self._limits.close_grace):
                await self._until(lambda: not self._running and not self._held and not self._notes and not self._note)
                return
            if not self._notes and not self._note:
                return

    async def finish_notifications(self) -> None:
        """However long they take. Calls that have failed no longer wait for them."""
        self.stop_requests()
        for call in [call for call in self._answered if isinstance(call.outcome, AcpError)]:
            self._answered.remove(call)
            self._release(call)
        await self._until(lambda: not self._notes and not self._note)

    def stop_requests(self) -> None:
        """Answer each open request as cancelled, and cancel its handler."""
        held, self._held = self._held, []
        self._count -= len(held)
        self._bytes -= sum(job.size for job in held)
        for job in [*self._running, *held]:
            job.stopped = True
            self._responder.answer_cancelled(job)
            if job.scope is not None:
                job.scope.cancel()

    def stop(self) -> None:
        """Act on nothing more. Input is still read and dropped, so that the peer is not blocked in a write."""
        self._stopped = True
        self._notes.clear()
        answered, self._answered = self._answered, []
        for call in answered:
            # To return its result would hide that the notifications before it were never handled.
            call.outcome = self._connection.error
            self._release(call)
        self.stop_requests()
        self._review()

    def join(self) -> Awaitable[None]:
        return self._until(lambda: not self._running)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
