"""The open sockets of one listener, from the choice of protocol to the shutdown."""

import anyio

from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.log import log_failure
from acpgen.server._listener._http1 import Http1, serve_http2
from acpgen.server._listener._site import Site
from acpgen.server._listener._wire import Wire


class Server:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._limits = site.endpoint.limits
        self._wires: set[Wire] = set()
        self._wire_closed = current_backend().condition()
        self._closing = False
        self.write_timeout = 2 * self._limits.stall_timeout
        """How long a socket waits for its peer to read. An ACP connection gives up sooner, and says why."""

    async def serve(self, wire: Wire) -> None:
        """Serve one socket to its end."""
        self._wires.add(wire)
        try:
            if not self._closing:
                await self._run_protocols(wire)
            await wire.aclose()
        except Exception as error:
            log_failure("answering a request", error)
        finally:
            wire.abort()
            self._wires.remove(wire)
            self._wire_closed.notify_all()

    async def _run_protocols(self, wire: Wire) -> None:
        try:
            if wire.alpn == "h2":
                await serve_http2(self._site, wire)
            elif next_protocol := await Http1(self._site, wire).serve():
                await next_protocol()
        except ConnectionClosed:
            pass

    async def shutdown(self) -> None:
        """End the endpoint's connections, then close every socket. This goes on although the caller is cancelled."""
        with anyio.CancelScope(shield=True):
            async with self._site.endpoint.stopped():
                self._closing = True
                for wire in self._wires:
                    wire.stop_reading()
                await self._wait_for_wires(self._limits.shutdown_timeout / 10)
                for wire in list(self._wires):
                    wire.abort()
                await self._wait_for_wires(self._limits.shutdown_timeout / 50)

    async def _wait_for_wires(self, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            while self._wires:
                await self._wire_closed.wait()
