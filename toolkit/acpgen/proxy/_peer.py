"""The calls that hooks make on their own account."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
from msgspec import Raw

from acpgen._shared.client_link import package_version
from acpgen._shared.values import new_id
from acpgen.proxy._hooks import Form, forms
from acpgen.proxy._message import Conversation
from acpgen.proxy._queues import before_waiting_for_a_peer
from acpgen.proxy._reading import is_given
from acpgen.rpc import codec
from acpgen.rpc.envelope import CANCEL, CancelParams, Envelope, ErrorObject, NotificationOut, RequestId
from acpgen.rpc.errors import ConnectionClosed, RemoteError, UsageError
from acpgen.rpc.method import Method, Notification, P, R, Request
from acpgen.rpc.outbox import Outbox


class _Call:
    def __init__(self) -> None:
        self.response: Envelope | None = None
        self.ended = anyio.Event()


class OwnCalls:
    """Sends to one peer. `on_call` hears of each request, since the peer must then be read until it has answered."""

    def __init__(self, outbox: Outbox, conversation: Conversation, on_call: Callable[[], None]) -> None:
        self._outbox, self._conversation, self._on_call = outbox, conversation, on_call
        # The other peer never learns this prefix, so it cannot use the same id.
        self._ids = map(f"proxy-{new_id(6)}-{{}}".format, count())
        self._ended = False
        self.open: dict[RequestId, _Call] = {}

    async def notify(self, method: Notification[P], params: P, /) -> None:
        form = self._form(method)
        message = self._outbox.encode(NotificationOut(form.name, Raw(form.params.encode(params))))
        if (batch := self._outbox.post(message)) is not None:
            await self._outbox.wait(batch)

    async def call(self, method: Request[P, R], params: P, /) -> R:
        form, call_id, call = self._form(method), next(self._ids), _Call()
        assert form.result is not None
        request = {"jsonrpc": "2.0", "id": call_id, "method": form.name, "params": Raw(form.params.encode(params))}
        if not self._ended:
            self._outbox.post(self._outbox.encode(request))
            self.open[call_id] = call
            try:
                before_waiting_for_a_peer()
                self._on_call()
                await call.ended.wait()
            finally:
                if self.open.pop(call_id, None):
                    with suppress(ConnectionClosed):
                        self._outbox.post(codec.encode(NotificationOut(CANCEL, CancelParams(call_id))))
        if (response := call.response) is None:
            raise ConnectionClosed(f"the peer closed the connection before it answered {form.name}")
        if is_given(response.error):
            error = codec.decode(response.error, ErrorObject)
            raise RemoteError(error.code, error.message, error.data)
        result: R = form.result.read(bytes(response.result) or b"null")[1]
        return result

    def _form(self, method: Method[Any]) -> Form:
        if package_version(method) and self._conversation.version is None:
            raise UsageError(f"{method.name} cannot be sent before initialize succeeds")
        return forms(method, self._conversation.version)[0]

    def take(self, call_id: RequestId, response: Envelope) -> bool:
        """Whether the response is to one of these calls."""
        if (call := self.open.pop(call_id, None)) is not None:
            call.response = response
            call.ended.set()
        return call is not None

    def end(self) -> None:
        """The peer will answer no more."""
        self._ended = True
        while self.open:
            self.open.popitem()[1].ended.set()
