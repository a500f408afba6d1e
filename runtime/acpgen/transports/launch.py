"""What differs between operating systems in starting a child process and in stopping all that it started."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acpgen.rpc.errors import ProcessError

WINDOWS = sys.platform == "win32"

_SAFE_POSIX = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_SAFE_WINDOWS = (
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR"),
)


def child_environment(extra: Mapping[str, str] | None = None, *, inherit: bool = False) -> dict[str, str]:
    """The variables that any program needs and that hold no secrets, or all of them, and then `extra`."""
    names = os.environ if inherit else _SAFE_WINDOWS if WINDOWS else _SAFE_POSIX
    base = {name: os.environ[name] for name in names if name in os.environ}
    return base | {name.upper() if WINDOWS else name: value for name, value in (extra or {}).items()}


def resolve_command(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """On Windows, find the program as a shell would, since npm installs agents as `.cmd` shims."""
    if not WINDOWS:
        return list(argv)
    names = [argv[0] + suffix for suffix in env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";") if suffix]
    # The bare name comes last: beside each shim, npm puts a shell script without a suffix.
    found = (shutil.which(name, path=env.get("PATH")) for name in [*names, argv[0]])
    program = next(filter(None, found), argv[0])
    if program.lower().endswith((".cmd", ".bat")):
        # cmd.exe parses the arguments again, by rules that no quoting makes safe.
        for position, argument in enumerate(argv[1:], 1):
            if special := set(argument) & set('"%!^&|<>\r\n'):
                raise ProcessError(
                    f"cannot start {program!r}: argument {position} contains {min(special)!r}, "
                    "which cmd.exe would interpret; start the program behind the shim instead"
                )
    return [program, *argv[1:]]


class ProcessTree:
    """A child that leads its own process group, and its descendants."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._strays: dict[int, int] = {}

    def survey(self) -> None:
        """On Linux, note the descendants that have left the group, while their parents still show whose they are."""
        table = {int(path.name): fields for path in Path("/proc").glob("[0-9]*") if (fields := _status(path.name))}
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
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", *(["/F"] if kill else []), "/PID", str(self._pid)], capture_output=True)
            return
        number = signal.SIGKILL if kill else signal.SIGTERM
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)
        for pid, birth in self._strays.items():
            if (fields := _status(pid)) and fields.birth == birth:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)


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
