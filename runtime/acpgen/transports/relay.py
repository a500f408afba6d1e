"""Forwards messages between two transports as they are, with no connection in between.

Each transport is wrapped in a `Side`, which passes what it receives to the other side's outbox. `_Relay` decides when
the two are finished, and answers the client's open requests if the agent cannot. A proxy subclasses `Side`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol, runtime_checkable

import anyio
from anyio.abc import TaskGroup
from msgspec import UNSET

from acpgen.rpc import envelope
from acpgen.rpc.backend import current_backend
from acpgen.rpc.envelope import Envelope, RequestId
from acpgen.rpc.errors import Code, ConnectionClosed, LimitError, ProcessError, ungrouped
from acpgen.rpc.limits import Limits
from acpgen.rpc.outbox import Batch, Outbox
from acpgen.rpc.transport import Inbox, Transport
from acpgen.transports.http_wire import error_response, remember
from acpgen.transports.pacer import Pacer

_CANCEL_GRACE = 0.5
"""How long a cancelled relay still takes to say why and to close."""


class _Batched(Transport):
    """A transport that takes only a lone message at once, so that its outbox passes on a burst in one write."""

    def __init__(self, transport: Transport, pacer: Pacer) -> None:
        self._transport, self._pacer = transport, pacer

    def try_send(self, message: bytes) -> bool:
        return self._pacer.is_lone() and self._transport.try_send(message)

    async def receive(self, inbox: Inbox) -> None:
        await self._transport.receive(inbox)

    async def send(self, messages: Sequence[bytes]) -> None:
        await self._transport.send(messages)

    async def aclose(self) -> None:
        await self._transport.aclose()


@runtime_checkable
class HalfClosable(Protocol):
    """A transport, such as a pipe, that can tell its peer that nothing more will be sent, and go on reading."""

    def end_output(self) -> None: ...


class Side(Inbox):
    """One transport, with the inbox for what its peer sends and the outbox for what its peer is sent."""

    other: "Side"

    def __init__(self, transport: Transport, limits: Limits) -> None:
        self.transport, self.limits = transport, limits
        self.changed: Callable[[], None] = lambda: None
        self.pacer = Pacer()
        self.outbox = Outbox(_Batched(transport, self.pacer), limits, current_backend())
        self.open_requests: dict[RequestId, None] = {}
        """The peer's requests that have no response yet."""
        self.opened = False
        self.input_ended = False
        """True once the peer will send no more."""
        self.error: Exception | None = None
        self._unwritten: list[tuple[Outbox, Batch]] = []
        """Reading pauses until these full batches are written."""
        # Shielded, so that a cancelled relay can still deliver its error replies. `close` ends it.
        self._working = anyio.CancelScope(shield=True)

    def put_nowait(self, message: bytes) -> None:
        self.pacer.heard()
        head = envelope.read(message)
        if isinstance(head, Envelope):
            if head.method is UNSET:
                self.answered(None if head.id is UNSET else head.id)
            elif head.id is not UNSET:
                remember(self.open_requests, head.id, None, self.limits.max_backlog)
                self.changed()
        elif head is None:
            return
        elif head.kind == "response":
            self.answered(head.id)
        self.post(self.other.outbox, message)

    def put_oversize(self, head: bytes, tail: bytes) -> None:
        reason = f"a message is larger than {self.limits.max_message_bytes} bytes (Limits.max_message_bytes)"
        found = envelope.refuse(head, tail, reason)
        if found.id is None:
            # No call can fail in its place, and it must not vanish.
            self.fail(LimitError(reason))
        elif found.kind == "response":
            self.put_nowait(error_response(found.id, Code.INTERNAL_ERROR, reason))
        else:
            self.answer_with_error(found.id, found.code, reason)

    def answer_with_error(self, request_id: RequestId, code: Code, reason: str) -> None:
        """Answer one of the peer's requests in the other peer's place."""
        self.post(self.outbox, error_response(request_id, code, reason))

    async def wait_for_room(self) -> None:
        while self._unwritten:
            wait = outbox, batch = self._unwritten[0]
            with suppress(ConnectionClosed):
                await outbox.wait(batch)
            if wait in self._unwritten:
                self._unwritten.remove(wait)
        self.full = False

    def post(self, outbox: Outbox, message: bytes) -> None:
        """Send a message on this peer's account: if the outbox is full, this peer's input pauses."""
        try:
            batch = outbox.post(message)
        except ConnectionClosed:
            return  # The relay is ending, and will say why.
        if batch is not None and (outbox, batch) not in self._unwritten:
            self._unwritten.append((outbox, batch))
            self.full = True

    def answered(self, request_id: RequestId) -> None:
        """Note that this peer has answered one of the other's requests."""
        self.other.open_requests.pop(request_id, None)
        self.changed()

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.changed()

    async def open(self, tasks: TaskGroup) -> None:
        try:
            await self.transport.open(self.limits, tasks)
        except ConnectionClosed as error:
            self.fail(error)
        else:
            self.opened = True

    async def work(self) -> None:
        with self._working:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read)
                tasks.start_soon(self._write)

    async def _read(self) -> None:
        try:
            await self.transport.receive(self)
        except Exception as error:
            await self.finish_input()
            self.fail(error)
        else:
            await self.finish_input()
        self.input_ended = True
        self.changed()

    async def finish_input(self) -> None:
        """The peer has said all that it will. A subclass that holds messages back passes them on now."""

    async def _write(self) -> None:
        try:
            await self.outbox.run()
        except Exception as error:
            self.outbox.fail(ConnectionClosed())
            # Read what the peer wrote before it went. The end of that usually gives a better cause than this error.
            while self.full and not self.input_ended:
                await self.wait_for_room()
            await anyio.sleep(0 if self.input_ended else self.limits.order_timeout)
            self.fail(error)

    async def close(self, cause: Exception | None) -> None:
        self.transport.cause = cause
        self.outbox.fail(ConnectionClosed())
        try:
            await self.transport.aclose()
        finally:
            self._working.cancel()


class _Relay:
    def __init__(self, client: Side, agent: Side, farewell: str | None) -> None:
        self._limits, self._farewell = client.limits, farewell
        self._changed = current_backend().condition()
        self._client, self._agent = client, agent
        client.other, agent.other = agent, client
        client.changed = agent.changed = self._changed.notify_all
        self._unclosed = [self._agent, self._client]

    async def run(self, tasks: TaskGroup) -> Exception | None:
        """Forward to the end, and return what went wrong."""
        cause: Exception | None = ConnectionClosed(self._farewell or "the connection to the agent was shut down")
        try:
            cause = await self._forward(tasks)
            await self._finish(cause)
        finally:
            # After a cancellation. The agent's close stays cancellable, which kills a process at once.
            try:
                await self._close(self._agent, None)
            finally:
                with anyio.move_on_after(_CANCEL_GRACE, shield=True):
                    await self._finish(cause)
                with anyio.move_on_after(_CANCEL_GRACE, shield=True):
                    await self._close(self._client, cause)
        return cause

    async def _forward(self, tasks: TaskGroup) -> Exception | None:
        client, agent, limits = self._client, self._agent, self._limits
        await client.open(tasks)
        if not client.opened:
            return client.error
        await agent.open(tasks)
        tasks.start_soon(client.work)
        if not agent.opened:
            # Editors show the error reply to `initialize`, and often not what was on stderr.
            agent.outbox.fail(ConnectionClosed())
            await self._until(lambda: client.open_requests or client.input_ended, limits.order_timeout)
            return agent.error
        tasks.start_soon(agent.work)
        await self._until(lambda: client.input_ended or client.error or agent.input_ended or agent.error)
        if agent.input_ended or agent.error:
            return agent.error or ConnectionClosed("the agent closed the connection")
        with anyio.move_on_after(limits.flush_timeout if client.error else limits.stall_timeout):
            await agent.outbox.flush()
        if not client.error:
            # The client has no more to say but still listens. Only a pipe can tell the agent so.
            if pipe := isinstance(agent.transport, HalfClosable):
                agent.transport.end_output()
            await self._until(
                lambda: agent.input_ended or agent.error or client.error or not (pipe or client.open_requests),
                limits.close_grace,
            )
        if client.error:
            return None if isinstance(client.error, ConnectionClosed) else client.error
        if client.open_requests:
            late = f"the agent did not answer within {limits.close_grace:g} s of the end of input (Limits.close_grace)"
            return ConnectionClosed(self._farewell) if self._farewell else agent.error or ConnectionClosed(late)
        return None

    async def _finish(self, cause: Exception | None) -> None:
        """Close the agent first, so that whatever it still answers is not answered twice."""
        client = self._client
        await self._close(self._agent, None)
        reason = cause.summary if isinstance(cause, ProcessError) else str(cause or "the connection was closed")
        while client.open_requests:
            client.answer_with_error(client.open_requests.popitem()[0], Code.INTERNAL_ERROR, reason)
        if client.opened:
            with anyio.move_on_after(self._limits.stall_timeout):
                await client.outbox.flush()
        await self._close(client, cause)

    async def _close(self, side: Side, cause: Exception | None) -> None:
        if side in self._unclosed:
            self._unclosed.remove(side)
            await side.close(cause)

    async def _until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        with anyio.move_on_after(timeout):
            while not condition():
                await self._changed.wait()


async def relay(
    client: Transport, agent: Transport, limits: Limits | None = None, *, farewell: str | None = None
) -> None:
    """Open both transports, forward each one's messages to the other, and close both once the client has finished.

    A side that reads slowly slows the other. However the relay ends, the client's open requests are answered, with
    an error that names the cause. HTTP transports route by their `bindings`, so set those first.

    Args:
        farewell: The cause to name when the relay is cancelled, or the client's input ends with requests open.

    Raises:
        ConnectionClosed: A transport could not be opened, or the agent's side ended first.
        LimitError: A message was too large, and no call could fail in its place.
    """
    limits = limits or Limits()
    await relay_sides(Side(client, limits), Side(agent, limits), farewell=farewell)


async def relay_sides(client: Side, agent: Side, *, farewell: str | None = None) -> None:
    """Like `relay`, for sides that do more than forward."""
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            cause = await _Relay(client, agent, farewell).run(tasks)
            tasks.cancel_scope.cancel()
    if cause is not None:
        raise cause
