"""`connect`: from whatever names an agent to an initialized connection."""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from acpgen import v2
from acpgen._shared.additions import Additions
from acpgen._shared.dialer import Target, dialer_for
from acpgen._shared.paths import StrPath
from acpgen._shared.values import as_list
from acpgen.client._agent import AgentConnection
from acpgen.client._permissions import Policy, refuse_all
from acpgen.client._session import Session
from acpgen.client._settings import Elicitor, Handlers, Settings
from acpgen.conversions import adopt
from acpgen.rpc.errors import UsageError
from acpgen.rpc.limits import Limits
from acpgen.rpc.opening import Opening

if TYPE_CHECKING:
    from acpgen._shared.commands import Terminals
    from acpgen._shared.files import Files

Listener = Callable[[Session, v2.SessionUpdate], object]

_INFO = v2.Implementation(name="acpgen", version="0.2.0")


def connect(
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
    handlers: Handlers | None = None,
    types: ModuleType | None = None,
    info: v2.Implementation | None = None,
    meta: dict[str, Any] | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    inherit_env: bool = False,
    stderr: Callable[[str], object] | None = None,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    connect_timeout: float = 120.0,
    cancel_timeout: float = 30.0,
    limits: Limits | None = None,
    strict: bool = False,
) -> Opening[AgentConnection]:
    """Connect to an agent. Use it in `async with`, or await it and call `aclose()` later, from any task.

    Closing ends the agent's process, if there is one.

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
        handlers: For each extension or other method of v2, the async function that handles its params.
        types: A generated package whose own members and variants this client receives, and sends to v1 agents too.
        meta: The `_meta` of the client's half of the handshake.
        cwd: For a command: the folder that it starts in.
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
        from acpgen._shared.files import Files

        files = Files()
    if terminals is True:
        from acpgen._shared.commands import Terminals

        terminals = Terminals()
    if (files and not hasattr(files, "writable")) or (terminals and not hasattr(terminals, "max_terminals")):
        raise UsageError("files and terminals take True, Files(...) or Terminals(...); the folders are the session's")
    if protocol == 2 and (files or terminals):
        raise UsageError("ACP v2 has no client files or terminals; use protocol=1, or give the agent an MCP server")
    dialer = dialer_for(
        target,
        cwd=cwd,
        env=env,
        inherit_env=inherit_env,
        stderr=stderr,
        token=token,
        headers=headers,
        limits=limits,
        strict=strict,
    )
    settings = Settings(
        protocol=protocol,
        info=_INFO if info is None else adopt(info, v2.Implementation),
        meta=meta,
        permissions=permissions,
        files=files or None,
        terminals=terminals or None,
        on_update=on_update,
        elicit=elicit,
        elicit_modes=as_list(elicit_modes),
        handlers=handlers or {},
        additions=Additions(types),
        connect_timeout=connect_timeout,
        cancel_timeout=cancel_timeout,
        limits=limits,
        strict=strict,
        remote=dialer.remote,
    )
    return Opening(lambda: AgentConnection(settings, dialer).open())
