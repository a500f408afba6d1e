"""The client's end of a connection."""

from functools import partial
from typing import Any, TypeVar, overload

from acpgen.rpc._negotiation import ClientHandshake, Reconnect, agree_on_version, newest_first
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import ConnectionClosed, VersionError
from acpgen.rpc.handler import C, Caller, Handler, Offer
from acpgen.rpc.limits import Limits
from acpgen.rpc.opening import Opening
from acpgen.rpc.transport import Transport

D = TypeVar("D", bound=Caller[Any], covariant=True)


def connect(
    transport: Transport, client: Handler[C], *, limits: Limits | None = None, strict: bool = False
) -> Opening[C]:
    """Connect in one protocol version. The first call must be `initialize`."""

    async def open_connection() -> C:
        connection = Connection(transport, limits=limits, strict=strict)
        transport.bindings = [client.acp_bindings]
        agent = client.acp_attach(connection)
        ClientHandshake(connection, client)
        await connection.open()
        return agent

    return Opening(open_connection)


@overload
def negotiate(
    transport: Transport, first: Offer[C], second: Offer[D], /, *, limits: Limits | None = None, strict: bool = False
) -> Opening[C | D]: ...
@overload
def negotiate(
    transport: Transport, /, *offers: Offer[C], limits: Limits | None = None, strict: bool = False
) -> Opening[C]: ...
def negotiate(
    transport: Transport, /, *offers: Offer[Any], limits: Limits | None = None, strict: bool = False
) -> Opening[Any]:
    """Connect and initialize in the newest version that both sides speak, reconnecting if the agent needs that.

    The caller that this gives is of the agreed version's class, and its `handshake` is the agent's answer.
    Await it and call `aclose()` on the caller later, from any task, or use it in `async with`.

    Raises:
        VersionError: The agent speaks none of the offered versions.
    """
    return Opening(partial(_negotiate, transport, offers, limits, strict))


async def _negotiate(transport: Transport, offers: tuple[Offer[Any], ...], limits: Limits | None, strict: bool) -> Any:
    remaining = newest_first(offers)
    cause: BaseException | None = None
    while True:
        connection = Connection(transport, limits=limits, strict=strict)
        transport.bindings = [offer.client.acp_bindings for offer in remaining]
        await connection.open()
        try:
            return await agree_on_version(connection, remaining)
        except BaseException as error:
            await connection.aclose_despite_cancel()
            if isinstance(error, VersionError) and cause is not None:
                raise cause from None  # The version was not what the agent had objected to.
            if not isinstance(error, Reconnect):
                raise
            remaining, cause = list(error.offers), error.__cause__
        if (another := transport.another()) is None:
            if isinstance(cause, ConnectionClosed):
                raise cause
            raise VersionError(
                f"the agent must be asked for protocol version {remaining[0].client.acp_bindings.version} "
                "on a new connection, and this transport cannot make one"
            ) from cause
        transport = another
