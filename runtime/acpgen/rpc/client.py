"""The client's end of a connection."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar, overload

from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import VersionError
from acpgen.rpc.handler import C, Caller, Handler, Offer
from acpgen.rpc.limits import Limits
from acpgen.rpc.negotiation import ClientHandshake, Reconnect, newest_first, settle
from acpgen.rpc.transport import Transport

D = TypeVar("D", bound=Caller[Any], covariant=True)


@asynccontextmanager
async def connect(
    transport: Transport, client: Handler[C], *, limits: Limits | None = None, strict: bool = False
) -> AsyncIterator[C]:
    """Connect in one protocol version. The first call must be `initialize`."""
    connection = Connection(transport, limits=limits, strict=strict)
    transport.bindings = [client.acp_bindings]
    agent = connection.attach(client)
    ClientHandshake(connection, client)
    async with connection.running():
        yield agent


@overload
def negotiate(
    transport: Transport, first: Offer[C], second: Offer[D], /, *, limits: Limits | None = None, strict: bool = False
) -> AbstractAsyncContextManager[C | D]: ...
@overload
def negotiate(
    transport: Transport, /, *offers: Offer[C], limits: Limits | None = None, strict: bool = False
) -> AbstractAsyncContextManager[C]: ...
@asynccontextmanager
async def negotiate(
    transport: Transport, /, *offers: Offer[Any], limits: Limits | None = None, strict: bool = False
) -> AsyncIterator[Any]:
    """Connect and initialize in the newest version that both sides speak, reconnecting if the agent needs that.

    The caller that this gives is of the agreed version's class, and its `handshake` is the agent's answer.

    Raises:
        VersionError: The agent speaks none of the offered versions.
    """
    remaining = newest_first(offers)
    while True:
        connection = Connection(transport, limits=limits, strict=strict)
        transport.bindings = [offer.client.acp_bindings for offer in remaining]
        async with connection.running():
            try:
                agent = await settle(connection, remaining)
            except Reconnect as again:
                remaining, cause = list(again.offers), again.__cause__
            else:
                yield agent
                return
        if (another := transport.another()) is None:
            raise VersionError(
                f"the agent must be asked for protocol version {remaining[0].client.acp_bindings.version} "
                "on a new connection, and this transport cannot make one"
            ) from cause
        transport = another
