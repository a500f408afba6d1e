"""The client of one connection."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import msgspec

from acpgen import v2
from acpgen._shared.client_link import ClientLink
from acpgen._shared.values import new_id
from acpgen.agent._declared import Declared
from acpgen.rpc import codec
from acpgen.rpc.errors import ConnectionClosed, UsageError
from acpgen.rpc.incoming import request_id
from acpgen.rpc.transport import REMOTE_CLIENT

if TYPE_CHECKING:
    from acpgen._shared.v1_adapter.client_link import ClientStubs

T = TypeVar("T")

Feature = Literal["read_file", "write_file", "run", "ask", "visit", "notice"]


class RequestInfo(msgspec.Struct):
    """A request of the client's, by its v2 name and with v2's types."""

    method: str
    params: Any
    reply_meta: dict[str, Any] = {}
    """What you put here is sent as the result's `_meta`."""
    reply_extra: dict[str, Any] = {}
    """More members for the result, under their wire names."""

    @property
    def meta(self) -> Mapping[str, Any]:
        """The `_meta` of the params."""
        given = self.params.get("_meta") if isinstance(self.params, dict) else getattr(self.params, "meta", None)
        return given if isinstance(given, dict) else {}


current_request: ContextVar[RequestInfo] = ContextVar("acpgen_request")


class Asker(ABC):
    """Reaches the user through the client: the base of `Peer` and `Turn`."""

    client: "ClientStubs"
    """The generated stubs of the connection's version, for anything that this layer does not cover."""
    version: int
    """The protocol version of the connection."""

    @overload
    async def ask(self, message: str, *, meta: dict[str, Any] | None = None) -> str | None: ...
    @overload
    async def ask(self, message: str, form: type[T], *, meta: dict[str, Any] | None = None) -> T | None: ...
    @overload
    async def ask(self, message: str, form: Any, *, meta: dict[str, Any] | None = None) -> Any: ...
    async def ask(self, message: str, form: Any = str, *, meta: dict[str, Any] | None = None) -> Any:
        """Ask the user for a value, or for a Struct, dataclass or pydantic model of them. None if they decline.

        Forms are not for secrets: send the user to a page with `visit` for those.

        Raises:
            DecodeError: The answer does not fit the type.
        """
        from acpgen.agent._forms import Form

        fields = Form(form)
        with await self._waiting():
            answer = await self._elicit(mode="form", message=message, requestedSchema=fields.schema, _meta=meta)
        return fields.read(answer.get("content")) if answer["action"] == "accept" else None

    @asynccontextmanager
    async def visit(self, message: str, url: str, *, meta: dict[str, Any] | None = None) -> AsyncIterator[bool]:
        """Ask the user to open a page, and give whether they agreed. Wait for their work there inside the block."""
        name = new_id()
        with await self._waiting():
            answer = await self._elicit(mode="url", message=message, url=url, elicitationId=name, _meta=meta)
            if answer["action"] == "accept":
                try:
                    yield True
                except Exception:  # A cancel is no Exception, and after one the client has dismissed the request.
                    self._complete(name)
                    raise
                self._complete(name)
                return
        yield False

    async def _elicit(self, **request: Any) -> dict[str, Any]:
        method = self._method("elicitation/create")
        params = method.decode_params(codec.encode(request | self._scope()))
        answer: dict[str, Any] = codec.to_wire(await self.client.call(method, params))
        return answer

    def _complete(self, elicitation_id: str) -> None:
        with suppress(ConnectionClosed):
            self.client.connection.post(self._method("elicitation/complete"), {"elicitationId": elicitation_id})

    def _method(self, name: str) -> Any:
        """Elicitation has one wire form in both versions, so the connection's own descriptor serves."""
        bindings = self.client.connection.bindings
        assert bindings is not None
        return next(method for method in bindings.methods if method.name == name)

    @abstractmethod
    def _scope(self) -> dict[str, Any]:
        """The members that tie a question to a session or a request."""

    async def _waiting(self) -> AbstractContextManager[object]:
        return nullcontext()


class Peer(Asker):
    """The client of one connection. Its `ask` and `visit` work inside a login or an extension request."""

    handshake: v2.InitializeRequest
    """What the client said in `initialize`, in v2's types: its `info`, `capabilities` and `meta`."""

    def __init__(self, link: ClientLink, declared: Declared) -> None:
        self._link = link
        self._declared = declared
        self.client = link.stubs
        self.version = link.version
        self.connection = link.connection
        self.caller: str | None = link.connection.caller
        """On a server, who the authenticator says the client is. Sessions belong to this name."""
        self.headers: Mapping[str, str] = link.connection.headers
        """On a server, the headers of the request that opened the connection."""
        self.data: dict[str, Any] = {}
        """Yours, for as long as the connection lasts: a login can keep its token here."""

    @property
    def remote(self) -> bool:
        """Whether the client is reached over HTTP or WebSocket, directly or through `acpgen serve` or a proxy."""
        return bool(self.headers or self.connection.transport.remote or os.environ.get(REMOTE_CLIENT))

    @property
    def request(self) -> RequestInfo:
        """The request that led to the running code."""
        if (request := current_request.get(None)) is None:
            raise UsageError("peer.request works only in code that a request has started")
        return request

    def can(self, feature: Feature) -> bool:
        """Whether the method of this name can work with this client. If not, it raises `CapabilityError`.

        A notice does not raise, and is only logged.
        """
        if feature in ("ask", "visit"):
            offered = self.handshake.capabilities.elicitation
            return offered is not None and (offered.form if feature == "ask" else offered.url) is not None
        if self._link.offers(feature):
            return True
        if feature == "run":
            return self._declared.local_commands is not None
        files = self._declared.local_files
        return files is not None and (feature == "read_file" or (feature == "write_file" and files.writable))

    def _scope(self) -> dict[str, Any]:
        return {"requestId": request_id()}
