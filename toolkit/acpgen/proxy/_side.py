"""One peer of a proxy: what it sends is checked, passes the hooks, and goes on to the other peer."""

from collections.abc import Sequence
from inspect import isawaitable
from typing import Any, NamedTuple

import anyio
from msgspec import UNSET, Raw

from acpgen.proxy import _answers, _handshake
from acpgen.proxy._hooks import VERSIONS, Chain, Hook, Sender, chains
from acpgen.proxy._message import NO_ANSWER, Conversation, Message, Reply
from acpgen.proxy._peer import OwnCalls
from acpgen.proxy._queues import Held, Queues
from acpgen.proxy._reading import as_seen, is_given, read, session_of
from acpgen.rpc import codec
from acpgen.rpc.backend import current_backend
from acpgen.rpc.envelope import CANCEL, CancelParams, Envelope, RequestId, ResultOut, Unreadable, body
from acpgen.rpc.errors import CapabilityError, Code, DecodeError, LimitError, RemoteError, RpcError, UsageError, lone
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.transport import Transport
from acpgen.transports.http_wire import error_response
from acpgen.transports.relay import Side

_INITIALIZE = "initialize"
_WRAPPERS = frozenset(f"{mark}proxy/{name}" for mark in ("", "_") for name in ("initialize", "successor"))
"""The methods of a conductor's chain of proxies. They carry other messages inside them, where no hook would look."""
_CANCELLED = RpcError(Code.CANCELLED, "Request cancelled")


class _Forwarded(NamedTuple):
    """A request that awaits the other peer's response."""

    method: str
    session: str
    version: int | None
    params: bytes | None
    """Kept only if the result has hooks, or is the handshake's."""


class HookedSide(Side):
    other: "HookedSide"

    def __init__(
        self,
        transport: Transport,
        limits: Limits,
        sender: Sender,
        hooks: Sequence[Hook],
        spoken: Sequence[int],
        conversation: Conversation,
    ) -> None:
        super().__init__(transport, limits)
        self._sender, self._spoken, self._conversation = sender, spoken, conversation
        self.chains = {version: chains(hooks, sender, version) for version in VERSIONS}
        self._hooked = {_INITIALIZE, *_WRAPPERS, *(name for table in self.chains.values() for name in table)}
        self.calls = OwnCalls(self.outbox, conversation, self._review)
        self.queues = Queues(limits, self._handle, self._refuse, self._session_of, self._cancel_prompts, self._review)
        self.forwarded: dict[RequestId, _Forwarded] = {}
        self._held_requests: dict[RequestId, Held] = {}
        self._changed = current_backend().condition()
        self._initializing = False
        self._earlier_version: int | None = None

    # Arrival

    def put_nowait(self, message: bytes) -> None:
        self.pacer.heard()
        message, head = read(message)
        if not isinstance(head, Envelope):
            return None if head is None else self._put_unreadable(head)
        queues, held = self.queues, Held(message, head)
        if head.method is UNSET:
            if head.id is not UNSET and self.calls.take(head.id, head):
                return None
            request = self.other.forwarded.get(None if head.id is UNSET else head.id)
            is_plain = request is None or request.params is None
        elif head.id is not UNSET:
            if not self._admit(held, head.id):
                return None
            is_plain = head.method not in self._hooked
        elif head.method == CANCEL and self._cancel(head):
            return None
        else:
            is_plain = head.method not in self._hooked
        if is_plain and not queues.count:
            return self._pass_on(held, message)
        queues.put(held)
        if queues.count >= self.limits.max_incoming or queues.size >= self.limits.max_incoming_bytes:
            self._review()
        return None

    def _put_unreadable(self, found: Unreadable) -> None:
        """A more lenient peer could find a hooked message in it, so it is never passed on."""
        log.warning("refused input from the %s: %s", self._sender, found.reason)
        if found.kind == "request":
            self.answer_with_error(found.id, found.code, found.reason)
        elif found.kind == "response" and found.id is not None:
            reason = f"the {self._sender}'s response is not valid: {found.reason}"
            self.put_nowait(error_response(found.id, Code.INTERNAL_ERROR, reason))

    def _admit(self, held: Held, request_id: RequestId) -> bool:
        """Responses find their hooks by id, so no open request may be forgotten or mistaken for another."""
        if request_id in self.open_requests:
            self.answer_with_error(request_id, Code.INVALID_REQUEST, "a request with this id is still open")
        elif len(self.open_requests) >= (most := self.limits.max_backlog_requests):
            reason = f"{most} requests are open (Limits.max_backlog_requests)"
            self.answer_with_error(request_id, Code.INTERNAL_ERROR, reason)
        else:
            self.open_requests[request_id] = None
            self._held_requests[request_id] = held
            self.changed()
            return True
        return False

    def _cancel(self, head: Envelope) -> bool:
        """Whether the request to cancel was still here. If so, the other peer hears of neither."""
        try:
            held = self._held_requests.get(codec.decode(body(head.params), CancelParams).request_id)
        except DecodeError:
            return False
        if held is not None:
            self._refuse(held, _CANCELLED)
            self.queues.cancel(held)
        return held is not None

    def _cancel_prompts(self, cancel: Held, ahead: list[Held]) -> None:
        """A slow hook must not keep a user from stopping the prompt that it holds."""
        for held in ahead:
            if held.head.method == "session/prompt" and held.head.id is not UNSET and not held.settled:
                if self._conversation.version == 1:
                    self._answer(held, b'{"stopReason":"cancelled"}')
                self._refuse(held, _CANCELLED)
                self.queues.cancel(held)

    def _session_of(self, held: Held) -> str | None:
        head = held.head
        if head.method is not UNSET:
            return session_of(head.params)
        # The agent's results follow its updates. The client's need follow nothing, and the agent may be waiting.
        request = self.other.forwarded.get(None if head.id is UNSET else head.id)
        return request.session if request and self._sender == "agent" else None

    # Backpressure

    def _review(self) -> None:
        queues, limits = self.queues, self.limits
        share = 0.5 if queues.watched else 1
        over = queues.count >= limits.max_incoming * share or queues.size >= limits.max_incoming_bytes * share
        # A hook that waits for this peer is freed only by reading on.
        if self.calls.open and (queues.count > limits.max_backlog or queues.size > limits.max_backlog_bytes):
            queues.stop()
            self.fail(LimitError(f"the {self._sender} kept sending while a hook waited for it (Limits.max_backlog)"))
        queues.watched = over and not self.calls.open
        if queues.watched:
            self.full = True
        else:
            self._changed.notify_all()

    async def wait_for_room(self) -> None:
        while self.full:
            while self.queues.watched:
                await self._changed.wait()
            await super().wait_for_room()
            self.full = self.queues.watched

    # Hooks

    async def _handle(self, held: Held) -> None:
        head = held.head
        if (name := head.method) is UNSET:
            return await self._handle_response(held)
        while self._initializing and name in self._hooked:
            await self._changed.wait()  # Its hooks need to know the version.
        if name not in self._hooked:
            return self._pass_on(held, held.data)
        conversation = self._conversation
        received = raw = bytes(body(head.params))
        version = conversation.version
        if name == _INITIALIZE and self._sender == "client":
            raw = self._begin_handshake(held, raw)
            version = _handshake.version_in(_handshake.members_of(raw))
        for hook, form in self._chain(name, version):
            if (form.result is None) != (head.id is UNSET):
                raise RpcError(Code.INVALID_REQUEST, f"{name} must {'not ' * (form.result is None)}have an id")
            raw, params, before = form.params.read(raw)
            if hook.on_result:
                continue
            message: Message[Any, Any] = Message(conversation, name, version, params)
            if (outcome := hook.function(message)) is not None:
                await _finished(outcome)
            if message.refusal or message.given_answer is not NO_ANSWER or message.given_text is not None:
                return self._settle(held, _answers.for_message(message, form, raw), raw)
            raw = form.params.write(raw, before, message.params)
        if name == _INITIALIZE and self._sender == "client":
            raw = _handshake.held_request(raw, self._spoken)
        data = held.data if raw is received else self._with_member(held, "params", raw)
        return self._pass_on(held, data, raw, version)

    def _chain(self, name: str, version: int | None) -> Chain:
        if name in _WRAPPERS:
            raise RpcError(Code.METHOD_NOT_FOUND, "Method not found: this proxy does not run in a conductor's chain")
        if version is not None:
            return self.chains[version].get(name, ())
        # Only hooks on extensions can run without a version.
        if any(hook.method.handler_name for table in self.chains.values() for hook, _ in table.get(name, ())):
            raise RpcError(Code.INVALID_REQUEST, f"initialize must succeed before {name}")
        return self.chains[1].get(name, ())

    async def _handle_response(self, held: Held) -> None:
        head, conversation = held.head, self._conversation
        request = self.other.forwarded.get(None if head.id is UNSET else head.id)
        if request is None or request.params is None or is_given(head.error):
            return self._pass_on(held, held.data)
        if head.error and not head.result:
            raise DecodeError("it has neither a result nor an error")
        received = raw = bytes(head.result) or b"null"
        version = request.version
        if is_handshake := request.method == _INITIALIZE and self._sender == "agent":
            raw = _once_each(raw, request.method)
            version = _handshake.agreed_version(raw, request.version or 1, self._spoken)
        chain = self.other.chains[version or 1].get(request.method, ())
        asked = dict(self.other.chains[request.version or 1].get(request.method, ()))
        for hook, form in chain:
            if hook.on_result and form.result is not None:
                raw, result, before = form.result.read(raw)
                params = asked.get(hook, form).params.read(request.params)[1]
                reply = Reply(conversation, request.method, version, params, result)
                if (outcome := hook.function(reply)) is not None:
                    await _finished(outcome)
                if reply.refusal:
                    raise reply.refusal
                raw = form.result.write(raw, before, reply.result)
        data = held.data if raw is received else self._with_member(held, "result", raw)
        if is_handshake:
            self.other.end_handshake(_handshake.agreed_version(raw, request.version or 1, self._spoken))
        return self._pass_on(held, data)

    def _with_member(self, held: Held, name: str, value: bytes) -> bytes:
        return self.outbox.encode(_answers.members(held.data) | {name: Raw(value)})

    # The handshake

    def _begin_handshake(self, held: Held, raw: bytes) -> bytes:
        if held.head.id is UNSET:
            raise RpcError(Code.INVALID_REQUEST, "initialize must have an id")
        return _handshake.held_request(_once_each(raw, _INITIALIZE), self._spoken)

    def end_handshake(self, version: int | None) -> None:
        """After a failure, the version of an earlier handshake holds."""
        if self._initializing:
            self._initializing = False
            self._conversation.version = version or self._earlier_version
            self._changed.notify_all()

    # Outcomes

    def _pass_on(self, held: Held, data: bytes, params: bytes | None = None, version: int | None = None) -> None:
        head = held.head
        if held.settled:
            return
        if head.method is UNSET:
            request_id = None if head.id is UNSET else head.id
            if (request := self.other.forwarded.pop(request_id, None)) and request_id in self.other.open_requests:
                self.answered(request_id)
                if request.method == _INITIALIZE:
                    self.other.end_handshake(None)
            elif request_id is not None or not is_given(head.error):
                log.warning("dropped a response of the %s to no open request", self._sender)
                return
        elif head.id is not UNSET:
            del self._held_requests[head.id]
            is_handshake = head.method == _INITIALIZE and self._sender == "client"
            if is_handshake:
                self._earlier_version, self._conversation.version = self._conversation.version, None
                self._initializing = True
            watched = is_handshake or any(hook.on_result for hook, _ in self.chains[version or 1].get(head.method, ()))
            request = _Forwarded(head.method, session_of(head.params), version, params if watched else None)
            self.forwarded[head.id] = request
        self.post(self.other.outbox, data)

    def _settle(self, held: Held, answer: _answers.Answer, params: bytes) -> None:
        if held.head.method == _INITIALIZE and not held.settled:
            asked = _handshake.version_in(_handshake.members_of(params))
            self._conversation.version = _handshake.agreed_version(answer.result, asked, self._spoken)
        self._answer(held, answer.result, answer.before, answer.after)

    def _answer(self, held: Held, result: bytes, before: Sequence[bytes] = (), after: Sequence[bytes] = ()) -> None:
        if (request_id := held.head.id) is not UNSET and not held.settled:
            self._reply(held, request_id, *before, self.outbox.encode(ResultOut(request_id, Raw(result))), *after)

    def _reply(self, held: Held, request_id: RequestId, *messages: bytes) -> None:
        held.settled = True
        del self._held_requests[request_id]
        self.other.answered(request_id)
        for message in messages:
            self.post(self.outbox, message)

    def _refuse(self, held: Held, cause: Exception) -> None:
        """Whatever went wrong, the message goes no further, and whoever waits for it gets an error."""
        head = held.head
        if held.settled:
            return
        what = f"a {head.method} message" if head.method else "a response"
        error = given = lone(cause)
        if isinstance(error, DecodeError | CapabilityError):
            log.warning("refused %s from the %s: %s", what, self._sender, error)
            code = Code.INVALID_PARAMS if head.method else Code.INTERNAL_ERROR
            error = RpcError(code, f"A proxy cannot check {what}: {error}")
        elif isinstance(error, RemoteError) or not isinstance(error, RpcError):
            log_failure(f"a hook on {what}", error)
            error = RpcError(Code.INTERNAL_ERROR, "A proxy's hook failed")
        elif error.code == Code.INVALID_REQUEST:
            log.warning("refused %s from the %s: %s", what, self._sender, error)
        if head.id is UNSET:
            # A hook that refuses a state on purpose may send its own.
            failed = error is not given and head.method == "session/update" and self._conversation.version == 2
            if failed and (state := _answers.state_in_place_of(bytes(head.params), error)):
                self.post(self.other.outbox, state)
            return
        try:
            reply = error_response(head.id, error.code, str(error.message), error.data)
        except UsageError:
            reply = error_response(head.id, error.code, str(error.message))
        if head.method is UNSET:
            self._pass_on(held, reply)
        else:
            self._reply(held, head.id, reply)

    # The end

    async def work(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.queues.watch)
            await super().work()
            tasks.cancel_scope.cancel()

    async def finish_input(self) -> None:
        self.calls.end()
        await self.queues.finish()

    async def close(self, cause: Exception | None) -> None:
        self.calls.end()
        self.other.queues.stop()
        await super().close(cause)


async def _finished(outcome: object) -> None:
    """Wait for an async hook. One that returns a value, such as False, may believe that it has refused the message."""
    if not isawaitable(outcome) or await outcome is not None:
        raise UsageError("a hook must return None: change its argument, or call refuse() or answer() on that")


def _once_each(raw: bytes, name: str) -> bytes:
    """A half of the handshake with each key once, so that the peer finds the version that the proxy found."""
    members = _handshake.members_of(raw)
    return as_seen(raw, members, codec.encode(members), name)
