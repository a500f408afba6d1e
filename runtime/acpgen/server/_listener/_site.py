"""What a listener serves: one endpoint, at one path, under certain host names."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from acpgen.server._endpoint import Endpoint
from acpgen.server._exchange import Body, RawHeaders, Refused, Request, Response
from acpgen.server._guard import host_name
from acpgen.server._listener._wire import Wire
from acpgen.server._socket_link import Socket
from acpgen.transports.http_wire import is_loopback


@dataclass(frozen=True)
class Site:
    endpoint: Endpoint
    path: str
    host_names: set[str] | None
    """The names that a `Host` header may give besides loopback's. None allows all."""
    allow_unauthenticated: bool

    def request(
        self, wire: Wire, version: bytes, method: bytes, target: bytes, headers: RawHeaders, websocket: bool = False
    ) -> Request:
        """A request with an ASGI scope, so that an authenticator works here as it does under any other server."""
        path, _, query = target.partition(b"?")
        scope: dict[str, Any] = {
            "type": "websocket" if websocket else "http",
            "http_version": version.decode(),
            "method": method.decode("latin-1"),
            "scheme": ("ws" if websocket else "http") + ("s" if wire.secure else ""),
            "path": unquote(path.decode("latin-1")),
            "raw_path": path,
            "query_string": query,
            "root_path": "",
            "headers": headers,
            "client": wire.client,
            "server": wire.server,
        }
        return Request.from_scope(scope, permitted=self.allow_unauthenticated)

    async def respond(self, request: Request, body: Body) -> Response:
        return self._refusal(request) or await self.endpoint.respond(request, body)

    async def serve_socket(self, request: Request, socket: Socket) -> None:
        if refusal := self._refusal(request):
            await socket.deny(refusal)
        else:
            await self.endpoint.serve_socket(request, socket)

    def _refusal(self, request: Request) -> Response | None:
        if self.host_names is not None:
            # A web page can point a name of its own at this address (DNS rebinding), and so become our origin.
            name = host_name(request.headers.get("host", ""))
            if name not in ("127.0.0.1", "localhost") and name not in self.host_names and not is_loopback(name):
                return Refused(403, "this Host is not an allowed host").response()
        if request.scope["path"].rstrip("/") != self.path.rstrip("/"):
            return Refused(404, f"the ACP endpoint is at {self.path}").response()
        return None
