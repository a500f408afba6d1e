"""`Proxy`: the hooks that a user declares, and the ways to run them."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import anyio

from acpgen._shared.client_link import package_version
from acpgen._shared.dialer import Target, dialer_for
from acpgen._shared.paths import StrPath
from acpgen.proxy._edits import Edit, edit_hooks
from acpgen.proxy._hooks import VERSIONS, Hook, Sender
from acpgen.proxy._message import Conversation, Message, Reply
from acpgen.proxy._routing import route_every_version
from acpgen.proxy._side import HookedSide
from acpgen.rpc.errors import ConnectionClosed, LimitError, ProcessError, UsageError, printable
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.rpc.method import Method, Notification, P, R, Request
from acpgen.rpc.transport import Transport
from acpgen.transports.relay import relay_sides

if TYPE_CHECKING:
    from acpgen import server

T = TypeVar("T")
Function = Callable[[T], Awaitable[None] | None]
Decorator = Callable[[Function[T]], Function[T]]


class Proxy:
    """Stands between a client and an agent. Messages with no hook pass through as they are.

    Args:
        target: The agent: anything that `acpgen.client.connect` takes. Each client gets a connection of its own.
        protocol: The only version to let the two agree on. By default it is any that all the hooks can read.
        cwd: For a command: the folder that it starts in.
        env: For a command: variables to add.
        inherit_env: For a command: whether it gets all of this process's variables, or a short safe list. By default
            it gets all under `run`, where the editor has set them for the agent, and the list otherwise.
        stderr: For a command: called with each line that the agent writes there.
        token: For a URL: a bearer token. Like `headers`, it is sent with each request.
    """

    def __init__(
        self,
        target: Target,
        /,
        *,
        protocol: Literal[1, 2] | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        inherit_env: bool | None = None,
        stderr: Callable[[str], object] | None = None,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        limits: Limits | None = None,
    ) -> None:
        if protocol not in (None, *VERSIONS):
            raise UsageError(f"protocol must be 1, 2 or None, not {protocol!r}")
        if isinstance(target, Proxy):
            raise UsageError("to chain proxies, run the inner one and give its command or URL as the target")
        self._target, self._inherit_env, self._limits = target, inherit_env, limits or Limits()
        self._spoken: tuple[int, ...] = VERSIONS if protocol is None else (protocol,)
        self._hooks: list[Hook] = []
        self._transport_used = False
        self._dialer_for = partial(
            dialer_for, cwd=cwd, env=env, stderr=stderr, token=token, headers=headers, limits=limits, strict=False
        )

    @overload
    def on(
        self, method: Request[P, R], /, *, sender: Sender | None = None, this_version_only: bool = False
    ) -> Decorator[Message[P, R]]: ...
    @overload
    def on(
        self, method: Notification[P], /, *, sender: Sender | None = None, this_version_only: bool = False
    ) -> Decorator[Message[P, None]]: ...
    def on(
        self, method: Method[Any], /, *, sender: Sender | None = None, this_version_only: bool = False
    ) -> Decorator[Any]:
        """Run a function, plain or async, on each message of a method before it is passed on.

        If the function raises, or the message does not decode, the message is refused. A hook on one version's method
        also gets the other version's, converted. Where that cannot be done, the proxy lets only v1 be agreed on.

        Args:
            sender: For an extension that both sides send: whose messages to take. By default, both sides'.
            this_version_only: Let the other version's messages pass without this hook.
        """
        return self._declare(method, False, sender, this_version_only)

    def on_result(
        self, method: Request[P, R], /, *, sender: Sender | None = None, this_version_only: bool = False
    ) -> Decorator[Reply[P, R]]:
        """Like `on`, for the result of a request that `sender` has made. An error reply passes as it is."""
        if isinstance(method, Notification):
            raise UsageError(f"{method.name} is a notification, which has no result")
        return self._declare(method, True, sender, this_version_only)

    def on_edit(self, function: Function[Edit], /) -> Function[Edit]:
        """Run a function on each edit that the agent asks permission for, or asks the client to write.

        Such a permission request loses its option to allow always, after which the agent would stop asking.
        """
        self._hooks += edit_hooks(function)
        return function

    def _declare(self, method: Method[Any], on_result: bool, sender: Sender | None, only: bool) -> Decorator[Any]:
        if not isinstance(method, Request | Notification):
            raise UsageError(f"give a method such as v2.methods.SESSION_PROMPT or Request(...), not {method!r}")
        if sender not in (None, "client", "agent") or sender == method.side:
            raise UsageError(f"{method.name} is not sent by {sender!r}")
        if package_version(method) not in (None, *VERSIONS):
            raise UsageError(f"{method.name} is from a protocol version that a proxy does not speak")

        def declare(function: Function[Any]) -> Function[Any]:
            hook = Hook(method, function, on_result, sender, only)
            if hook.needs_v1:
                if 1 not in self._spoken:
                    raise UsageError(f"a hook on v1's {method.name} cannot read v2, so it needs protocol=1")
                self._spoken = (1,)
            self._hooks.append(hook)
            return function

        return declare

    def run(self, *, backend: Literal["asyncio", "trio"] = "asyncio") -> None:
        """Serve on standard input and output, as editors expect. If the agent is lost, exit with status 1."""
        from acpgen.transports.runner import run_on_stdio

        try:
            run_on_stdio(partial(self._serve, caller=None, is_main=True), backend)
        except ConnectionClosed as error:
            sys.exit(printable(str(error)))

    async def serve(self, transport: Transport, /, *, caller: str | None = None) -> None:
        """Serve the client on an unopened transport, until either peer ends.

        Raises:
            ConnectionClosed: The agent could not be reached, or ended first. The client's open requests say why.
            LimitError: A peer passed a limit, and no call could fail in its place.
        """
        await self._serve(transport, caller=caller, is_main=False)

    def asgi(
        self,
        *,
        authenticate: "server.Authenticator | None" = None,
        allow_unauthenticated: bool = False,
        allowed_origins: str | Iterable[str] = (),
        websocket_only: bool = False,
        share_sessions: bool = False,
    ) -> "server.Endpoint":
        """An ASGI application for HTTP and WebSocket. Without `authenticate`, it serves only this machine.

        Args:
            share_sessions: Say that all callers may list and resume each other's sessions, unless your hooks prevent
                that. `authenticate` needs it for an agent in another process, which cannot tell callers apart.
        """
        from acpgen.server import Endpoint

        dialer = self._dialer_for(self._target, inherit_env=bool(self._inherit_env))
        is_elsewhere = dialer.launch is not None or isinstance(self._target, str | Transport)
        if is_elsewhere and authenticate is not None and not share_sessions:
            raise UsageError(
                "an agent in another process cannot tell callers apart, so each could open the others' sessions: "
                "pass share_sessions=True if there is one caller, they trust each other, or your hooks keep them apart"
            )
        return Endpoint(
            handler=self._serve_request,
            authenticate=authenticate,
            allow_unauthenticated=allow_unauthenticated,
            allowed_origins=allowed_origins,
            limits=self._limits,
            websocket_only=websocket_only,
        )

    async def _serve_request(self, transport: Transport, request: "server.Request") -> None:
        route_every_version(transport)
        try:
            await self.serve(transport, caller=request.caller)
        except (ConnectionClosed, LimitError) as error:
            log.warning("a connection ended: %s", error.summary if isinstance(error, ProcessError) else error)

    async def _serve(self, transport: Transport, *, caller: str | None, is_main: bool) -> None:
        dialer_for = partial(self._dialer_for, self._next_target(), caller=caller, remote_client=transport.remote)
        dialer = dialer_for(inherit_env=bool(self._inherit_env))
        if is_main and self._inherit_env is None and dialer.launch is not None:
            dialer = dialer_for(inherit_env=True)
        to_agent = dialer.dial()
        if dialer.remote:
            route_every_version(to_agent)
        conversation = Conversation(caller)
        client = HookedSide(transport, self._limits, "client", self._hooks, self._spoken, conversation)
        agent = HookedSide(to_agent, self._limits, "agent", self._hooks, self._spoken, conversation)
        conversation.client, conversation.agent = client.calls, agent.calls
        try:
            await relay_sides(client, agent)
        finally:
            for side in (client, agent):
                side.queues.stop()
            with anyio.CancelScope(shield=True):
                await client.queues.join()
                await agent.queues.join()
                await dialer.join()

    def _next_target(self) -> Target:
        """A transport serves one connection, and later ones need another like it."""
        if not isinstance(self._target, Transport):
            return self._target
        used, self._transport_used = self._transport_used, True
        if (transport := self._target.another() if used else self._target) is None:
            raise UsageError(f"a {type(self._target).__name__} cannot make another connection")
        return transport
