"""The reverse direction: a client listens, and agents behind firewalls dial in over WebSocket."""

from collections.abc import Iterable
from typing import NamedTuple

from acpgen.rpc.backend import Condition, current_backend
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Transport
from acpgen.server._endpoint import Endpoint
from acpgen.server._exchange import Request
from acpgen.server._guard import Authenticator
from acpgen.server._link import Link


class Arrival(NamedTuple):
    transport: Transport
    request: Request


class DialIn(Endpoint):
    """An endpoint whose callers are agents. Each runs `await serve(remote("ws://..."), MyAgent)`."""

    def __init__(
        self,
        *,
        authenticate: Authenticator | None = None,
        allow_unauthenticated: bool = False,
        allowed_origins: str | Iterable[str] = (),
        limits: Limits | None = None,
    ) -> None:
        super().__init__(
            handler=self._hold,
            authenticate=authenticate,
            allow_unauthenticated=allow_unauthenticated,
            allowed_origins=allowed_origins,
            limits=limits,
            websocket_only=True,
        )
        self._waiting: dict[Link, None] = {}
        self._arrived: Condition | None = None

    async def accept(self) -> Arrival:
        """Wait for the next agent. One that is not initialized within `Limits.initialize_timeout` is turned away."""
        while not self._waiting:
            await self._arrivals().wait()
        link = next(iter(self._waiting))
        del self._waiting[link]
        return Arrival(link, link.request)

    def _arrivals(self) -> Condition:
        """Made on first use, because an endpoint can be made before there is an event loop."""
        self._arrived = self._arrived or current_backend().condition()
        return self._arrived

    async def _hold(self, transport: Transport, request: Request) -> None:
        assert isinstance(transport, Link)
        self._waiting[transport] = None
        self._arrivals().notify_all()
        try:
            while transport.ending is None:
                await transport.changed.wait()
        finally:
            self._waiting.pop(transport, None)
