"""The client of one connection."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import anyio

from acpgen._shared.values import new_id
from acpgen.rpc import codec
from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.jobs import request_id
from acpgen.rpc.selectors import select

if TYPE_CHECKING:
    from acpgen import v1, v2

T = TypeVar("T")

Feature = Literal["read_file", "write_file", "run", "ask", "visit"]

_NEEDS: dict[int, dict[Feature, str]] = {
    1: {
        "read_file": "clientCapabilities/fs/readTextFile",
        "write_file": "clientCapabilities/fs/writeTextFile",
        "run": "clientCapabilities/terminal",
        "ask": "clientCapabilities/elicitation/form",
        "visit": "clientCapabilities/elicitation/url",
    },
    2: {"ask": "capabilities/elicitation/form", "visit": "capabilities/elicitation/url"},
}


class Asker:
    """Reaches the user through the client: the base of `Peer` and `Turn`."""

    client: v1.ClientCaller | v2.ClientCaller
    """The generated stubs of the connection's version, for anything that this layer does not cover."""
    version: int
    """The protocol version of the connection."""

    def can(self, feature: Feature) -> bool:
        """Whether the client offers what the method of this name needs. If not, that raises `CapabilityError`."""
        needs = _NEEDS[self.version].get(feature)
        return needs is not None and bool(select(needs, codec.to_wire(self.client.handshake)))

    @overload
    async def ask(self, message: str) -> str | None: ...
    @overload
    async def ask(self, message: str, form: type[T]) -> T | None: ...
    @overload
    async def ask(self, message: str, form: Any) -> Any: ...
    async def ask(self, message: str, form: Any = str) -> Any:
        """Ask the user for a value, or for a Struct, dataclass or pydantic model of them. None if they decline.

        Forms are not for secrets: send the user to a page with `visit` for those.

        Raises:
            DecodeError: The answer does not fit the type.
        """
        from acpgen.agent.forms import Form

        fields = Form(form)
        answer = await self._elicit({"mode": "form", "message": message, "requestedSchema": fields.schema})
        return fields.read(answer.get("content")) if answer["action"] == "accept" else None

    @asynccontextmanager
    async def visit(self, message: str, url: str) -> AsyncIterator[bool]:
        """Ask the user to open a page, and give whether they agreed. Wait for their work there inside the block."""
        elicitation_id = new_id()
        answer = await self._elicit({"mode": "url", "message": message, "url": url, "elicitationId": elicitation_id})
        try:
            yield answer["action"] == "accept"
        finally:
            if answer["action"] == "accept":
                with anyio.CancelScope(shield=True), suppress(ConnectionClosed):
                    await self.client.elicitation_complete(elicitation_id=elicitation_id)

    async def _elicit(self, request: dict[str, Any]) -> dict[str, Any]:
        # Elicitation has one wire form in both versions, so each version's own descriptor reads it into its types.
        bindings = self.client.connection.bindings
        assert bindings is not None
        method: Any = next(each for each in bindings.methods if each.name == "elicitation/create")
        params = method.decode_params(codec.encode(request | self._scope()))
        async with self._waiting():
            answer: dict[str, Any] = codec.to_wire(await self.client.call(method, params))
        return answer

    def _scope(self) -> dict[str, Any]:
        return {"requestId": request_id()}

    def _waiting(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()


class Peer(Asker):
    """The client of one connection. Its `ask` and `visit` work inside a login or an extension request."""

    def __init__(self, client: v1.ClientCaller | v2.ClientCaller, version: int) -> None:
        self.client = client
        self.version = version
        self.connection = client.connection
        self.caller: str | None = client.connection.caller
        """On a server, who the authenticator says the client is. Sessions belong to this name."""
        self.headers: Mapping[str, str] = client.connection.headers
        """On a server, the headers of the request that opened the connection."""
        self.data: dict[str, Any] = {}
        """Yours, for as long as the connection lasts: a login can keep its token here."""
