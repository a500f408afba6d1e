"""From whatever names an agent to a transport that reaches it, as often as it takes."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

import acpgen.transports as transports
from acpgen._shared.paths import StrPath
from acpgen.rpc.agent import AgentSource, serve
from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import ConnectionClosed, LimitError, UsageError
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import REMOTE_CLIENT, Transport

Target = StrPath | Sequence[StrPath] | Transport | AgentSource | Sequence[AgentSource]


class Launch(NamedTuple):
    """How a local agent is started."""

    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None


class Dialer:
    """Makes a transport for each connection: the first one given, and then others like it."""

    def __init__(self, first: Transport, launch: Launch | None = None, *, remote: bool = False) -> None:
        self.launch, self.remote = launch, remote
        self._first = first
        self._last: Transport | None = None

    def dial(self) -> Transport:
        if (transport := self._first if self._last is None else self._last.another()) is None:
            raise UsageError(f"a {type(self._first).__name__} cannot make another connection")
        self._last = transport
        return transport

    async def join(self) -> None:
        """Once the connections are closed, wait for an agent in this process, and raise what it raised."""


class _InProcess(Dialer):
    def __init__(
        self, agents: Sequence[Any], limits: Limits | None, strict: bool, caller: str | None, remote_client: bool
    ) -> None:
        self.launch, self.remote = None, False
        self._agents, self._limits, self._strict, self._caller = agents, limits, strict, caller
        self._remote_client = remote_client
        self._serving: list[anyio.Event] = []
        self._error: Exception | None = None

    def dial(self) -> Transport:
        ours, theirs = transports.memory_pair()
        theirs.remote = self._remote_client
        self._serving.append(ended := anyio.Event())

        async def host() -> None:
            try:
                with suppress(ConnectionClosed, LimitError):  # The client's own end reports both.
                    await serve(theirs, *self._agents, limits=self._limits, strict=self._strict, caller=self._caller)
            except Exception as error:
                self._error = error
                await theirs.aclose()
            finally:
                ended.set()

        current_backend().detach(host)
        return ours

    async def join(self) -> None:
        while self._serving:
            await self._serving.pop().wait()
        if (error := self._error) is not None:
            self._error = None
            raise error


def dialer_for(
    target: Target,
    *,
    cwd: StrPath | None,
    env: Mapping[str, str] | None,
    inherit_env: bool,
    stderr: Callable[[str], object] | None,
    token: str | None,
    headers: Mapping[str, str] | None,
    limits: Limits | None,
    strict: bool,
    caller: str | None = None,
    remote_client: bool = False,
) -> Dialer:
    """`caller` is whom an agent in this process takes the client for, and `remote_client` is its `peer.remote`."""
    is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://", "ws://", "wss://"))
    argv = None if is_url else _words(target)
    if ((token or headers) and not is_url) or (argv is None and (cwd or env or inherit_env or stderr)):
        raise UsageError("token and headers are for a URL; cwd, env, inherit_env and stderr are for a command")
    if argv is not None:
        from acpgen.transports.launch import child_environment

        env = {**(env or {}), REMOTE_CLIENT: "1"} if remote_client else env
        folder = None if cwd is None else os.path.abspath(cwd)
        launch = Launch(argv, child_environment(env, inherit=inherit_env), folder)
        return Dialer(transports.spawn(*argv, cwd=folder, env=env, inherit_env=inherit_env, stderr=stderr), launch)
    if isinstance(target, str):
        return Dialer(transports.remote(target, token=token, headers=headers), remote=True)
    if isinstance(target, Transport):
        return Dialer(target, remote=target.remote)
    return _InProcess(target if isinstance(target, Sequence) else [target], limits, strict, caller, remote_client)


def _words(target: Target) -> list[str] | None:
    """The target as a command, if it is one."""
    if isinstance(target, str) and not os.path.isfile(target):
        from acpgen.transports.launch import split_command

        try:
            words: Sequence[Any] = split_command(target)
        except ValueError as error:
            raise UsageError(f"the command cannot be split into words: {error}") from None
    else:
        words = [target] if isinstance(target, str) or not isinstance(target, Sequence) else target
    if not words:
        raise UsageError("the command is empty")
    return [os.fspath(word) for word in words] if isinstance(words[0], str | os.PathLike) else None
