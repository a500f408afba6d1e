"""This process's standard input and output, taken over for the protocol alone."""

import io
import os
import sys
from typing import TYPE_CHECKING

from acpgen.rpc.errors import UsageError
from acpgen.rpc.limits import Limits
from acpgen.transports._pipes import Pipes

if TYPE_CHECKING:
    from anyio.abc import TaskGroup


class Stdio(Pipes):
    _taken = False

    def __init__(self) -> None:
        if Stdio._taken:
            raise UsageError("standard input and output can carry only one connection in a process")
        Stdio._taken = True
        # Opened first, and so standing in for any standard descriptor that was closed: the copies must not land there.
        while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(null, True)
        self._private = os.dup(0), os.dup(1)
        os.dup2(null, 0)
        os.dup2(2, 1)
        os.close(null)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # This also flushes what was printed earlier, now to stderr.
            sys.stdout.reconfigure(line_buffering=True)
        if sys.platform == "win32" and isinstance(sys.stderr, io.TextIOWrapper):
            # A pipe gets the ANSI code page, in which `print` fails on most of the world's text. Clients expect UTF-8.
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
            sys.stdout = sys.stderr

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        self._adopt(*self._private, limits)


def stdio() -> Stdio:
    """The transport for an agent that its client launched.

    From this call on, for the rest of the process and for its children, standard input reads as empty and standard
    output goes to standard error. The protocol keeps private copies.
    """
    return Stdio()
