"""`connect`: from whatever names an agent to an initialized connection."""

import os
import shlex
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal

import anyio

import acpgen.transports as transports
from acpgen import v2
from acpgen._shared.values import as_list
from acpgen.client.agent import AgentConnection
from acpgen.client.permissions import Policy, refuse_all
from acpgen.client.session import StrPath
from acpgen.client.settings import Elicitor, Extensions, Listener, Settings
from acpgen.client.sign_in import Command
from acpgen.rpc.agent import AgentSource, serve
from acpgen.rpc.errors import ConnectionClosed, LimitError, UsageError, ungrouped
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Transport

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from acpgen.client.files import Files
    from acpgen.client.terminals import Terminals

Target = StrPath | Sequence[StrPath] | Transport | AgentSource | Sequence[AgentSource]


@asynccontextmanager
async def connect(
    target: Target,
    /,
    *,
    protocol: Literal[1, 2] | None = None,
    permissions: Policy = refuse_all,
    files: "bool | Files" = False,
    terminals: "bool | Terminals" = False,
    on_update: Listener | None = None,
    elicit: Elicitor | None = None,
    elicit_modes: Sequence[Literal["form", "url"]] = ("form",),
    handlers: Extensions | None = None,
    info: v2.Implementation | None = None,
    env: Mapping[str, str] | None = None,
    inherit_env: bool = False,
    stderr: Callable[[str], object] | None = None,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    connect_timeout: float = 120.0,
    cancel_timeout: float = 30.0,
    limits: Limits | None = None,
    strict: bool = False,
) -> AsyncIterator[AgentConnection]:
    """Connect to an agent. Leaving the block closes the connection, and ends the agent's process if there is one.

    Args:
        target: A command (a list, or a line that is split into words; no shell runs), a URL, an agent object or
            class to run in this process (or a list of them, one a version), or any transport.
        protocol: The only version to speak. By default it is the newest that the agent has, or v1 if `files` or
            `terminals` are on, since v2 has neither.
        permissions: Decides on permission requests. By default all are refused.
        files: Let the agent read and write text files in the session's folders.
        terminals: Let the agent run any command as this user.
        on_update: Called with the session and each update, in or out of a turn, once the view has taken it in.
        elicit: Answers the agent's questions to the user, in `elicit_modes`.
        handlers: For each extension method, the async function that handles its params.
        env: For a command: variables to add to a short safe list, or with `inherit_env` to all of this process's.
        stderr: For a command: called with each line that the agent writes there.
        token: For a URL: a bearer token. Like `headers`, it is sent with each request.
        connect_timeout: How long the agent may take to start and to answer `initialize`.
        cancel_timeout: How long the agent may take to end a cancelled turn, which then raises LimitError.
        strict: Check every outgoing message against the schema.

    Raises:
        ConnectionClosed: The agent could not be started or reached.
        VersionError: It speaks no version that was asked for.
    """
    if protocol not in (None, 1, 2):
        raise UsageError(f"protocol must be 1, 2 or None, not {protocol!r}")
    if not callable(permissions):
        raise UsageError("permissions must be a function, such as acpgen.client.allow_all")
    if files is True:
        from acpgen.client.files import Files

        files = Files()
    if terminals is True:
        from acpgen.client.terminals import Terminals

        terminals = Terminals()
    if any(each and (isinstance(each, type) or not hasattr(each, "routes")) for each in (files, terminals)):
        raise UsageError("files and terminals take True, Files(...) or Terminals(...); the folders are the session's")
    if protocol == 2 and (files or terminals):
        raise UsageError("ACP v2 has no client files or terminals; use protocol=1, or give the agent an MCP server")
    settings = Settings(
        protocol=protocol,
        info=info or v2.Implementation(name="acpgen", version="0.1.0"),
        permissions=permissions,
        files=files or None,
        terminals=terminals or None,
        on_update=on_update,
        elicit=elicit,
        elicit_modes=as_list(elicit_modes),
        handlers=handlers or {},
        connect_timeout=connect_timeout,
        cancel_timeout=cancel_timeout,
        limits=limits,
        strict=strict,
    )
    is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://", "ws://", "wss://"))
    argv = None if is_url else _words(target)
    if ((token or headers) and not is_url) or (argv is None and (env or inherit_env or stderr)):
        raise UsageError("token and headers are for a URL; env, inherit_env and stderr are for a command")
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            command = None
            if argv is not None:
                from acpgen.transports.launch import child_environment

                command = Command(argv, child_environment(env, inherit=inherit_env))
                dial = _redialler(transports.spawn(*argv, env=env, inherit_env=inherit_env, stderr=stderr))
            elif isinstance(target, str):
                dial = _redialler(transports.remote(target, token=token, headers=headers))
            elif isinstance(target, Transport):
                dial = _redialler(target)
            else:
                dial = _in_memory(target if isinstance(target, Sequence) else [target], settings, tasks)
            agent = AgentConnection(settings, dial, command, tasks)
            try:
                await agent._connect()
                yield agent
            finally:
                await agent._leave()


def _words(target: Target) -> list[str] | None:
    """The target as a command, if it is one."""
    if isinstance(target, str):
        try:
            words: Sequence[Any] = [target] if os.path.isfile(target) else shlex.split(target, posix=os.name != "nt")
        except ValueError as error:
            raise UsageError(f"the command cannot be split into words: {error}") from None
    else:
        words = target if isinstance(target, Sequence) else [target]
    if not words:
        raise UsageError("the command is empty")
    return [os.fspath(word) for word in words] if isinstance(words[0], str | os.PathLike) else None


def _redialler(first: Transport) -> Callable[[], Transport]:
    last: Transport | None = None

    def dial() -> Transport:
        nonlocal last
        if (transport := first if last is None else last.another()) is None:
            raise UsageError(f"a {type(first).__name__} cannot make another connection")
        last = transport
        return transport

    return dial


def _in_memory(agents: Sequence[Any], settings: Settings, tasks: "TaskGroup") -> Callable[[], Transport]:
    async def host(transport: Transport) -> None:
        # The client's own end reports both.
        with suppress(ConnectionClosed, LimitError):
            await serve(transport, *agents, limits=settings.limits, strict=settings.strict)

    def dial() -> Transport:
        ours, theirs = transports.memory_pair()
        tasks.start_soon(host, theirs)
        return ours

    return dial
