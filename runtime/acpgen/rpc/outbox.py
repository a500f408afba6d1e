"""The one ordered way out of a connection."""

from collections.abc import Callable
from copy import copy
from typing import NoReturn

from acpgen.rpc import codec
from acpgen.rpc.backend import Backend
from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import TrafficLog
from acpgen.rpc.transport import Transport

_encode = codec.ENCODER.encode


class Batch:
    """Messages that will go out in one `send`."""

    __slots__ = ("messages", "size", "written")

    def __init__(self) -> None:
        self.messages: list[bytes] = []
        self.size = 0
        self.written = False


class Outbox:
    """Queues what the transport cannot take at once, for one writer task.

    A sender posts, then waits if told to. So the queue holds its limit plus one message for each waiting task.
    """

    def __init__(self, transport: Transport, limits: Limits, backend: Backend) -> None:
        self.traffic = TrafficLog()
        self._transport = transport
        self._try_send: Callable[[bytes], bool] = transport.try_send
        self._max_count = 0 if transport.write_through else limits.max_outgoing
        self._max_bytes = limits.max_outgoing_bytes
        self._max_message_bytes = limits.max_message_bytes
        self._next = Batch()
        self._posted = backend.condition()
        self._progress = backend.condition()
        self._error: ConnectionClosed | None = None
        self.idle = True
        """Whether everything posted has been written."""
        self.batches_written = 0
        self.overfull: Batch | None = None
        """The latest batch that senders must wait for, until it is written."""

    def encode(self, envelope: object) -> bytes:
        try:
            message = _encode(envelope)
        except Exception:
            message = codec.encode(envelope)
        if len(message) > self._max_message_bytes:
            raise LimitError(
                f"a message of {len(message)} bytes is over Limits.max_message_bytes ({self._max_message_bytes})"
            )
        return message

    def post(self, message: bytes, at_once: bool = True) -> Batch | None:
        """Send or queue a message. If a batch is returned, the sender should `wait` for it.

        Unless it goes `at_once`, it is left for the writer task, which writes all that has gathered in one go.
        """
        if self.traffic.enabled:
            self.traffic.log("sent", message)
        if self.idle:
            if at_once and self._try_send(message):
                return None
            self.idle = False
            self._posted.notify_all()
        elif self._error:
            raise copy(self._error)
        batch = self._next
        batch.messages.append(message)
        batch.size += len(message)
        if len(batch.messages) > self._max_count or batch.size > self._max_bytes:
            self.overfull = batch
            return batch
        return None

    async def wait(self, batch: Batch) -> None:
        while not batch.written:
            if self._error:
                raise copy(self._error)
            await self._progress.wait()

    def withdraw(self, message: bytes) -> bool:
        """Take back the message of a cancelled sender, if no byte of it can have left."""
        batch = self._next
        # The first may be partly written by try_send.
        for index in range(len(batch.messages) - 1, 0, -1):
            if batch.messages[index] is message:
                del batch.messages[index]
                batch.size -= len(message)
                return True
        return False

    @property
    def queued_bytes(self) -> int:
        return self._next.size

    @property
    def failed(self) -> bool:
        return self._error is not None

    async def flush(self) -> None:
        """Wait until everything posted is written, or cannot be."""
        while not self.idle and not self._error:
            await self._progress.wait()

    async def run(self) -> NoReturn:
        """Write until the transport raises or the task is cancelled. Call `fail` afterwards."""
        while True:
            while not self._next.messages:
                await self._posted.wait()
            batch, self._next = self._next, Batch()
            await self._transport.send(batch.messages)
            batch.messages, batch.written = [], True
            self.batches_written += 1
            if self.overfull is batch:
                self.overfull = None
            self.idle = not self._next.messages and not self._error
            self._progress.notify_all()

    def fail(self, error: ConnectionClosed) -> None:
        """Make waiting and later senders raise `error`."""
        self._error = self._error or error
        self._next = Batch()
        self.idle = False
        self._progress.notify_all()
