"""What differs between operating systems in starting a child process and in stopping all that it started."""

import atexit
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import anyio

from acpgen.rpc.errors import ProcessError
from acpgen.rpc.transport import REMOTE_CLIENT

if sys.platform == "win32":
    from acpgen.transports.windows import JobProcess as Process
elif TYPE_CHECKING:
    from anyio.abc import Process

WINDOWS = sys.platform == "win32"

_SAFE_POSIX = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_SAFE_WINDOWS = (
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME"),
    *("USERPROFILE", "WINDIR"),
)
_NETWORK = {
    *("ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "WS_PROXY", "WSS_PROXY", "GRPC_PROXY", "NO_GRPC_PROXY"),
    *("NODE_USE_ENV_PROXY", "NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY", "NPM_CONFIG_NOPROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NPM_CONFIG_CAFILE", "DENO_CERT", "DENO_TLS_CA_STORE"),
    *("GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CARGO_HTTP_CAINFO", "PIP_CERT"),
    *("UV_NATIVE_TLS", "CODEX_CA_CERTIFICATE"),
}
"""Proxies and trusted certificates, without which a child may not reach the network. Programs read either case."""

_PROGRAMS = (".com", ".exe", ".bat", ".cmd")
"""What Windows can start with no shell. `PATHEXT` also lists scripts, such as `.js`."""

_EXIT_GRACE = 1.0


def child_environment(
    extra: Mapping[str, str] | None = None, *, inherit: bool = False, proxy_passwords: bool = True
) -> dict[str, str]:
    """The variables that any program needs to run and to reach the network, or all of them, and then `extra`.

    Without `proxy_passwords`, the address of an inherited proxy has no user or password.
    """
    given = {name.upper() if WINDOWS else name: value for name, value in (extra or {}).items()}
    safe = (REMOTE_CLIENT, *(_SAFE_WINDOWS if WINDOWS else _SAFE_POSIX))
    # An inherited https_proxy would override a given HTTPS_PROXY.
    network = _NETWORK - {name.upper() for name in given}
    inherited = {name: os.environ[name] for name in os.environ if inherit or name in safe or name.upper() in network}
    for name, value in inherited.items():
        if not proxy_passwords and name.upper().endswith("_PROXY"):
            inherited[name] = re.sub(r"(?s)^([\w+.-]+://)?.*@", r"\1", value)
    return inherited | given


def split_command(line: str) -> list[str]:
    """The words of a command line. On Windows only double quotes group words, and a backslash is plain text."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if WINDOWS:
        lexer.escape, lexer.quotes = "", '"'
    return list(lexer)


def resolve_command(
    argv: Sequence[str], env: Mapping[str, str], cwd: str | os.PathLike[str] | None = None
) -> list[str]:
    """On Windows, find the program as a shell would, since npm installs agents as `.cmd` shims."""
    if not WINDOWS:
        return list(argv)
    program = _find_on_windows(argv[0], env, cwd or os.curdir) or argv[0]
    if program.lower().rstrip(". ").endswith((".cmd", ".bat")):
        # cmd.exe parses the whole line again, by rules that no quoting makes safe.
        for position, word in enumerate([program, *argv[1:]]):
            # A path with a space gets quotes, and it holds none of its own.
            if special := set(word) & set("%" if position == 0 and " " in word else '"%!^&|<>\r\n'):
                raise ProcessError(
                    f"cannot start {program!r}: {f'argument {position}' if position else 'its path'} contains "
                    f"{min(special)!r}, which cmd.exe would interpret; start the program behind the shim instead"
                )
    return [program, *argv[1:]]


def _find_on_windows(name: str, env: Mapping[str, str], cwd: str | os.PathLike[str]) -> str | None:
    """Unlike `shutil.which`, this uses the child's folder and `PATHEXT`, and looks for a bare name on `PATH` alone."""
    suffixes = [each for each in env.get("PATHEXT", ";".join(_PROGRAMS)).lower().split(";") if each in _PROGRAMS]
    # A name with no suffix is passed over: beside each shim, npm puts a shell script that has none.
    names = [name] if name.lower().endswith(_PROGRAMS) else [name + suffix for suffix in suffixes]
    folders = [""] if os.path.dirname(name) else [each.strip('"') for each in env.get("PATH", "").split(";") if each]
    paths = (os.path.abspath(os.path.join(cwd, folder, each)) for folder in folders for each in names)
    return next(filter(os.path.isfile, paths), None)


async def start_tree(
    command: str | Sequence[str],
    *,
    stdin: int,
    stdout: int,
    stderr: int,
    env: Mapping[str, str],
    cwd: str | os.PathLike[str] | None,
) -> "ProcessTree":
    """Start a program, or a line for the shell, where the user's Ctrl+C does not reach it."""
    if not isinstance(command, str):
        command = resolve_command(command, env, cwd)
    if sys.platform == "win32":
        process = Process(command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
    else:
        process = await anyio.open_process(
            command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, cwd=cwd, start_new_session=True
        )
    return ProcessTree(process)


class ProcessTree:
    """A child and its descendants, made by `start_tree`. If it is never stopped, it ends when we exit."""

    def __init__(self, leader: "Process") -> None:
        self.leader = leader
        self._pid = leader.pid
        self._strays: dict[int, int] = {}
        _unstopped.add(self)

    async def stop(self, grace: float, ended: Callable[[], Awaitable[object]] | None = None) -> bool:
        """Ask every process to stop, wait up to `grace` for the leader and then for `ended`, and kill what is left.

        Returns whether the leader had to be killed. If this is cancelled, it kills at once.
        """
        process = self.leader
        try:
            self.survey()
            self.signal(kill=False)
            with anyio.move_on_after(grace):
                await process.wait()
                if ended is not None:
                    await ended()
        finally:
            if killed := process.returncode is None:
                self.survey()
            self.signal(kill=True)
        await process.wait()
        return killed

    def survey(self) -> None:
        """On Linux, note the descendants that have left the group, while their parents still show whose they are."""
        if sys.platform != "linux":
            return
        table = {int(name): fields for name in os.listdir("/proc") if name.isdigit() and (fields := _status(name))}
        children: dict[int, list[int]] = {}
        for pid, fields in table.items():
            children.setdefault(fields.parent, []).append(pid)
        family = [
            pid for pid, fields in table.items() if fields.group == self._pid or self._strays.get(pid) == fields.birth
        ]
        for pid in family:
            family += children.pop(pid, ())
        self._strays = {pid: table[pid].birth for pid in family if table[pid].group != self._pid}

    def signal(self, *, kill: bool) -> None:
        if kill:
            _unstopped.discard(self)
        if sys.platform == "win32":
            (self.leader.kill if kill else self.leader.interrupt)()
            return
        number = signal.SIGKILL if kill else signal.SIGTERM
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)
        for pid, birth in self._strays.items():
            if (fields := _status(pid)) and fields.birth == birth:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def is_running(self) -> bool:
        """Whether the leader is a live child of this very process. This needs no event loop."""
        if sys.platform == "win32":
            return self.leader.returncode is None
        try:
            return os.waitpid(self._pid, os.WNOHANG) == (0, 0)
        except ChildProcessError:
            return False


_unstopped: set[ProcessTree] = set()


@atexit.register
def _stop_at_exit() -> None:
    """End the children of event loops that were never shut down, such as a notebook's or a daemon thread's."""
    trees = [tree for tree in [*_unstopped] if tree.is_running()]
    for tree in trees:
        tree.survey()
        tree.signal(kill=False)
    deadline = time.monotonic() + _EXIT_GRACE
    while time.monotonic() < deadline and any(tree.is_running() for tree in trees):
        time.sleep(0.01)
    for tree in trees:
        tree.signal(kill=True)


class _Status(NamedTuple):
    parent: int
    group: int
    birth: int
    """The start time, which tells a process from a later one with the same id."""


def _status(pid: int | str) -> _Status | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
        return _Status(int(fields[1]), int(fields[2]), int(fields[19]))
    except (OSError, IndexError):
        return None
