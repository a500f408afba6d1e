"""Finds out from the handshake whether the two peers agree on a version, and then forwards or translates."""

from contextlib import suppress
from typing import Any, Literal

import anyio
from anyio.abc import TaskGroup
from msgspec import UNSET

from acpgen.proxy._handshake import members_of, version_in
from acpgen.proxy._reading import is_given
from acpgen.proxy._routing import route_every_version
from acpgen.proxy.adapter._for_v1_client import ForV1Client
from acpgen.proxy.adapter._for_v2_client import ForV2Client
from acpgen.proxy.adapter._preread import Preread
from acpgen.rpc import codec, envelope
from acpgen.rpc.agent import serve
from acpgen.rpc.backend import current_backend
from acpgen.rpc.client import negotiate
from acpgen.rpc.envelope import Envelope, ErrorObject, Unreadable
from acpgen.rpc.errors import (
    AcpError,
    Code,
    ConnectionClosed,
    DecodeError,
    RemoteError,
    VersionError,
    ungrouped,
)
from acpgen.rpc.handler import Offer
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.rpc.transport import Transport
from acpgen.transports.http_wire import error_response
from acpgen.transports.relay import relay


async def adapt(
    client: Transport,
    agent: Transport,
    *,
    protocol: Literal[1, 2] | None = None,
    limits: Limits | None = None,
) -> None:
    """Serve the client on an unopened transport, in the version that it asks for, until either peer ends.

    Args:
        agent: Also unopened. Some agents need `agent.another()`, to be asked for the other version.
        protocol: The only version to speak to the agent. By default it is the client's, if the agent has it.

    Raises:
        ConnectionClosed: The agent could not be reached, or ended first. The client's open requests say why.
        VersionError: The agent does not speak `protocol`.
    """
    cause: AcpError | None = None
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            adapter = _Adapter(client, agent, limits or Limits(), tasks)
            try:
                await adapter.run(protocol)
            except AcpError as error:
                cause = error  # Raised in here, it would come out in a group with any cancellation.
            finally:
                with anyio.CancelScope(shield=True):
                    await adapter.close()
            tasks.cancel_scope.cancel()
    if cause is not None:
        raise cause


class _Adapter:
    def __init__(self, client: Transport, agent: Transport, limits: Limits, tasks: TaskGroup) -> None:
        self._transport, self._limits, self._tasks = agent, limits, tasks
        self._transport_used = False
        self._changed = current_backend().condition()
        self._client = Preread(client, self._changed)
        self._agent: Preread | None = None
        self._first_error: AcpError | None = None
        """Why the agent did not take the client's own `initialize`, if not because of its version."""

    async def run(self, protocol: int | None) -> None:
        client = self._client
        await client.open(self._limits, self._tasks)
        if (found := await self._read_initialize()) is None:
            return
        message, request, wanted = found
        if protocol in (None, wanted) and await self._agent_agrees(message, request, wanted, protocol is not None):
            assert self._agent is not None
            await relay(client, self._agent, self._limits)
            return
        if protocol == wanted:
            error = self._first_error or VersionError(f"the agent does not speak ACP v{protocol}")
            await client.send([error_response(request.id, Code.INTERNAL_ERROR, str(error))])
            raise error
        log.info("the client speaks v%d and the agent does not, so their messages are translated", wanted)
        translator = (ForV1Client if wanted == 1 else ForV2Client)(self._connect)
        client.first, client.paced = message, True
        await serve(client, translator.handler, limits=self._limits)
        if translator.error is not None:
            raise translator.error

    async def _read_initialize(self) -> tuple[bytes, Envelope, int] | None:
        """The client's `initialize` and the version that it wants, or None if its input ends first."""
        client = self._client
        while True:
            while not (client.waiting.kept or client.ended):
                await self._changed.wait()
            if not client.waiting.kept:
                return None
            if isinstance(found := _as_initialize(client.waiting.take()), tuple):
                return found
            if found is not None:
                log.warning("refused input from the client: %s", found.reason)
                if found.kind == "request":
                    await client.send([error_response(found.id, found.code, found.reason)])

    async def _agent_agrees(self, message: bytes, request: Envelope, wanted: int, is_last_try: bool) -> bool:
        """Pass the client's own `initialize` on. If the answer will do, it is left for the relay to deliver."""
        agent = self._new_agent(paced=False)
        found: list[tuple[bytes, Envelope]] = []

        def answered() -> bool:
            heads = ((each, envelope.read(each)) for each in agent.waiting.kept if isinstance(each, bytes))
            found[:] = [
                (each, head)
                for each, head in heads
                if isinstance(head, Envelope) and head.method is UNSET and head.id == request.id
            ]
            return bool(found) or agent.ended or agent.waiting.full

        try:
            await agent.open(self._limits, self._tasks)
            with suppress(ConnectionClosed):  # The end of the agent's output says more of the cause.
                await agent.send([message])
            await agent.until(answered, self._client)
        except ConnectionClosed as error:
            agent.error = error
        if not found:
            closed = agent.error if isinstance(agent.error, ConnectionClosed) else None
            self._first_error = closed or ConnectionClosed("the agent did not answer initialize")
            await self._close_agent()
            return False
        answer, response = found[0]
        with suppress(DecodeError):
            if not is_given(response.error):
                if min(2, version_in(members_of(envelope.body(response.result)))) == wanted:
                    return True
            elif is_last_try:
                return True
            elif (refusal := codec.decode(response.error, ErrorObject)).code != Code.UNSUPPORTED_VERSION:
                self._first_error = RemoteError(refusal.code, refusal.message, refusal.data)
        agent.waiting.kept.remove(answer)
        if not agent.repeats_initialize:
            await self._close_agent()
        return False

    async def _connect(self, offer: Offer[Any]) -> None:
        """Initialize the agent in the other version: on the same connection, or else on a new one."""
        if (agent := self._agent) is not None:
            agent.paced = True
            with suppress(AcpError):
                await negotiate(agent, offer, limits=self._limits)
                return
        try:
            await negotiate(self._new_agent(paced=True), offer, limits=self._limits)
        except VersionError as error:
            self._agent = None
            raise self._first_error or error from None

    def _new_agent(self, *, paced: bool) -> Preread:
        used, self._transport_used = self._transport_used, True
        if (transport := self._transport.another() if used else self._transport) is None:
            raise self._first_error or VersionError("the agent must be asked again, and its transport cannot do that")
        if transport.remote:
            route_every_version(transport)
        self._agent = agent = Preread(transport, self._changed)
        agent.paced = paced
        return agent

    async def _close_agent(self) -> None:
        agent, self._agent = self._agent, None
        if agent is not None:
            await agent.aclose()

    async def close(self) -> None:
        try:
            await self._close_agent()
        finally:
            await self._client.aclose()


def _as_initialize(message: bytes | tuple[bytes, bytes]) -> tuple[bytes, Envelope, int] | Unreadable | None:
    if isinstance(message, tuple):
        return envelope.refuse(*message, "the message is larger than Limits.max_message_bytes")
    if not isinstance(head := envelope.read(message), Envelope):
        return head
    too_soon = "initialize must succeed before any other message"
    if head.method is UNSET or head.id is UNSET:
        return Unreadable(Code.INVALID_REQUEST, too_soon, kind="notification")
    if head.method != "initialize":
        return Unreadable(Code.INVALID_REQUEST, too_soon, head.id)
    try:
        return message, head, min(2, version_in(members_of(envelope.body(head.params))))
    except DecodeError as error:
        return Unreadable(Code.INVALID_PARAMS, f"Invalid params: {error}", head.id)
