"""Running a command on this machine for an agent, with bounded output and no process left behind."""

import codecs
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from acpgen import v2
from acpgen._shared.files import FILE_THREADS
from acpgen._shared.paths import StrPath
from acpgen._shared.values import new_id
from acpgen.rpc.errors import ProcessError, ungrouped
from acpgen.rpc.framing import LineReader
from acpgen.rpc.limits import MIB
from acpgen.transports.descriptors import Descriptor
from acpgen.transports.launch import ProcessTree, child_environment, start_tree

_MARK = "ACPGEN_TERMINAL"
_LAST_OUTPUT, _TERMINATE_GRACE, _REPORT_INTERVAL = 0.25, 1.0, 0.05

OutputListener = Callable[[bytes], Awaitable[object]]


class Terminals:
    """Runs commands for the agent, with no input. This is no sandbox: they can do what the user can.

    A command and all that it started end when the agent releases it, or the session or the connection closes.

    Args:
        inherit_env: Give commands this process's whole environment, secrets included, in place of a short safe list.
        max_output_bytes: How much of a command's output is kept, counted from its end. The agent may ask for less.
        max_terminals: How many may be unreleased at once on a connection.
    """

    def __init__(self, *, inherit_env: bool = False, max_output_bytes: int = MIB, max_terminals: int = 64) -> None:
        self.inherit_env, self.max_output_bytes, self.max_terminals = inherit_env, max_output_bytes, max_terminals


class _Tail(LineReader):
    """The last bytes of some output. It takes them as they come, lines or not."""

    def __init__(self, limit: int) -> None:
        self.limit, self.data, self.total = limit, bytearray(), 0

    def feed(self, data: bytes) -> None:
        self.total += len(data)
        self.data += data
        del self.data[: max(0, len(self.data) - self.limit)]

    def end_line(self) -> None:
        pass


class Command:
    """A running or finished command. Made by `run_command`."""

    def __init__(self, tree: ProcessTree, output: int, limit: int, mark: str) -> None:
        self.status: v2.TerminalExitStatus | None = None
        self._process, self._pipe, self._tail, self._mark = tree.leader, Descriptor(output), _Tail(limit), mark
        self._tree = tree
        self._drained, self._exited, self._stopping, self._gone = (anyio.Event() for _ in range(4))
        self._reported = 0

    def output(self) -> tuple[str, bool]:
        """The whole characters at the end of the output that fit the limit, and whether earlier ones were cut."""
        tail = self._tail
        cut = tail.total > len(tail.data)
        kept = tail.data.lstrip(bytes(range(0x80, 0xC0))) if cut else tail.data
        # A byte that is not UTF-8 becomes three, which can pass the limit again.
        data = codecs.getincrementaldecoder("utf-8")("replace").decode(kept, self._drained.is_set()).encode()
        excess = max(0, len(data) - tail.limit)
        return data[excess:].decode(errors="ignore"), cut or excess > 0

    async def wait(self) -> v2.TerminalExitStatus:
        """Wait until the command has exited, and its output so far has been reported."""
        await self._exited.wait()
        assert self.status is not None
        return self.status

    def begin_stop(self) -> None:
        self._stopping.set()

    async def stop(self) -> None:
        """End the command and all that it started."""
        self.begin_stop()
        await self._gone.wait()

    async def wait_until_gone(self) -> None:
        """Wait until it is stopped, or has exited and nothing that it started still holds its output."""
        await self._gone.wait()

    async def supervise(self, on_output: OutputListener | None) -> None:
        """Run until told to stop, or until the command has exited and nothing holds its output."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._drain)
                tasks.start_soon(self._watch, on_output)
                try:
                    await self._stopping.wait()
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._tree.stop(_TERMINATE_GRACE)
                        await FILE_THREADS.run(_kill_marked, self._mark)
                self._pipe.finish()
        finally:
            self._pipe.close()
            with anyio.CancelScope(shield=True):
                await self._process.aclose()
            self._set_status()
            self._gone.set()

    async def _drain(self) -> None:
        await self._pipe.read_lines(self._tail)
        self._drained.set()

    async def _watch(self, on_output: OutputListener | None) -> None:
        await self._report_until(self._process.wait, on_output)
        with anyio.move_on_after(_LAST_OUTPUT):
            await self._drained.wait()
        await self._report(on_output)
        self._set_status()
        await self._report_until(self._drained.wait, on_output)
        await self._report(on_output)
        self._stopping.set()

    async def _report_until(self, ending: Callable[[], Awaitable[object]], on_output: OutputListener | None) -> None:
        while True:
            with anyio.move_on_after(on_output and _REPORT_INTERVAL):
                await ending()
                return
            await self._report(on_output)

    async def _report(self, on_output: OutputListener | None) -> None:
        tail = self._tail
        if on_output is not None and (new := min(tail.total - self._reported, len(tail.data))):
            self._reported = tail.total
            await on_output(bytes(tail.data[-new:]))

    def _set_status(self) -> None:
        code = self._process.returncode or 0
        if code >= 0:
            self.status = v2.TerminalExitStatus(exit_code=code)
        else:
            name = next((each.name for each in signal.Signals if each == -code), str(-code))
            self.status = v2.TerminalExitStatus(signal=name)
        self._exited.set()


def _kill_marked(mark: str) -> None:
    """A daemon has left both the process group and the family. On Linux its environment still shows whose it is."""
    if sys.platform != "linux":
        return
    entry = f"{_MARK}={mark}\0".encode()
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if entry in environment.read_bytes():
                os.kill(int(environment.parent.name), signal.SIGKILL)


@asynccontextmanager
async def run_command(
    command: str | Sequence[str],
    *,
    cwd: StrPath,
    env: Mapping[str, str] | None = None,
    inherit_env: bool = False,
    max_output_bytes: int = MIB,
    on_output: OutputListener | None = None,
) -> AsyncIterator[Command]:
    """Start a command. Leaving the block ends it, and all that it started.

    Args:
        command: A program and its arguments, or a line for the platform's shell.
        env: Variables to add to a short safe list, or with `inherit_env` to all of this process's.
        on_output: Given the new output at short intervals: of a flood, only the last `max_output_bytes`.

    Raises:
        ProcessError: The command could not be started.
    """
    mark = new_id(8)
    # A command's output goes to the agent, its model and its history.
    variables = child_environment({**(env or {}), _MARK: mark}, inherit=inherit_env, proxy_passwords=inherit_env)
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            output, sink = os.pipe()
            try:
                # Shielded, so that no process starts without a task that will end it.
                with anyio.CancelScope(shield=True):
                    tree = await start_tree(
                        command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, cwd=cwd, env=variables
                    )
            except BaseException as error:
                os.close(output)
                if isinstance(error, OSError | ValueError):
                    raise ProcessError(f"cannot start the command: {error}") from None
                raise
            finally:
                os.close(sink)
            running = Command(tree, output, max_output_bytes, mark)
            tasks.start_soon(running.supervise, on_output)
            yield running
            await running.stop()
