"""An agent as a child process, from its start to the end of everything it started."""

import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from logging import DEBUG
from typing import TYPE_CHECKING

import anyio

from acpgen.rpc.errors import ConnectionClosed, ProcessError, UsageError
from acpgen.rpc.framing import LineReader
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.transport import Inbox
from acpgen.transports._pipes import Pipes
from acpgen.transports.descriptors import Descriptor
from acpgen.transports.launch import ProcessTree, child_environment, start_tree

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

StrPath = str | os.PathLike[str]
_STDERR_LINE, _STDERR_TAIL, _STDERR_TAIL_WIDTH = 1 << 20, 20, 1000
_EXIT_WAIT = 1.0
"""How long after its pipes close a process may take to exit, and still be reported as having exited."""


class ChildProcess(Pipes):
    """The transport that `spawn` makes."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: StrPath | None, stderr: Callable[[str], object] | None
    ) -> None:
        self._argv, self._env, self._cwd, self._on_stderr = argv, env, cwd, stderr
        self._tree: ProcessTree | None = None
        self._tail: deque[str] = deque(maxlen=_STDERR_TAIL)
        self._stderr_lines = LineReader(
            _STDERR_LINE, self._take_stderr, lambda head, tail: self._take_stderr(head + b" [...] " + tail)
        )
        self._stderr_ended, self._stopping, self._gone = anyio.Event(), anyio.Lock(), False

    @property
    def pid(self) -> int:
        return self._started().leader.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs; negative if a signal ended it."""
        return self._started().leader.returncode

    async def wait(self) -> int:
        """Wait for the process to exit. The connection can end before that, or after."""
        return await self._started().leader.wait()

    def another(self) -> "ChildProcess":
        return ChildProcess(self._argv, self._env, self._cwd, self._on_stderr)

    def _started(self) -> ProcessTree:
        if self._tree is None:
            raise UsageError("the process starts only when the connection opens")
        return self._tree

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:
        if self._tree is not None:
            raise UsageError("this process has already served a connection; call spawn() again")
        if self._cwd is not None and not os.path.isdir(self._cwd):
            raise ProcessError(f"cannot start {self._argv[0]!r}: there is no folder {os.fspath(self._cwd)!r}")
        # Our own pipes, so that the process's exit can be awaited apart from theirs, which a grandchild can hold open.
        with ExitStack() as theirs, ExitStack() as ours, anyio.CancelScope(shield=True):

            def pipe(*owners: ExitStack) -> tuple[int, int]:
                ends = os.pipe()
                for owner, end in zip(owners, ends, strict=True):
                    owner.callback(os.close, end)
                return ends

            try:
                (stdin, to_child), (from_child, stdout) = pipe(theirs, ours), pipe(ours, theirs)
                errors, stderr = pipe(ours, theirs)
                self._tree = await start_tree(
                    self._argv, stdin=stdin, stdout=stdout, stderr=stderr, env=self._env, cwd=self._cwd
                )
            except (OSError, ValueError) as error:
                raise ProcessError(f"cannot start {self._argv[0]!r}: {error}") from error
            ours.pop_all()
            self._adopt(from_child, to_child, limits)
            self._stderr = Descriptor(errors)
            tasks.start_soon(self._drain_stderr)
            tasks.start_soon(self._await_exit)

    async def receive(self, inbox: Inbox) -> None:
        await super().receive(inbox)
        raise await self._exit_error("closed its standard output")

    async def send(self, messages: Sequence[bytes]) -> None:
        try:
            await super().send(messages)
        except ConnectionClosed:
            raise await self._exit_error("closed its standard input") from None

    async def aclose(self) -> None:
        if self._tree is None:
            return
        if self.exit_code is None:
            self._tree.survey()
        self._output.close()
        try:
            await self._stop()
        finally:
            if not self._gone:
                self._tree.signal(kill=True)
            self._stderr.close()
            await super().aclose()

    async def _exit_error(self, otherwise: str) -> ConnectionClosed:
        with anyio.move_on_after(_EXIT_WAIT):
            await self.wait()
        if (code := self.exit_code) is None:
            return ProcessError(f"{self._argv[0]!r} {otherwise} but is still running", None, [*self._tail])
        with anyio.move_on_after(_EXIT_WAIT / 4):
            await self._stderr_ended.wait()
        self._stderr_lines.end_line()
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return ProcessError(f"{self._argv[0]!r} {how}", code, [*self._tail])

    async def _await_exit(self) -> None:
        await self.wait()
        self._input.finish()
        await self._stop()

    async def _stop(self) -> None:
        """Closing does this itself, because at the end of `asyncio.run` our own tasks have been cancelled."""
        async with self._stopping:
            if not self._gone:
                await self._end_tree()
                self._gone = True

    async def _end_tree(self) -> None:
        limits = self._limits
        with anyio.move_on_after(limits.exit_grace):
            await self.wait()
        grace = limits.terminate_grace if self.exit_code is None else min(limits.terminate_grace, _EXIT_WAIT)
        # A launcher may die at once while the agent behind it cleans up. The end of stderr shows that all have gone.
        if await self._started().stop(grace, self._stderr_ended.wait):
            log.warning("killed %r, which did not stop when asked", self._argv[0])
        self._stderr.finish()
        await self._stderr_ended.wait()
        await self._started().leader.aclose()

    async def _drain_stderr(self) -> None:
        try:
            await self._stderr.read_lines(self._stderr_lines)
        finally:
            self._stderr_ended.set()

    def _take_stderr(self, data: bytes) -> None:
        line = data.decode(errors="replace").removesuffix("\r")
        self._tail.append(line[:_STDERR_TAIL_WIDTH])
        if self._on_stderr is None:
            if log.isEnabledFor(DEBUG):
                from acpgen.rpc.masking import masked_text, remember_environment

                remember_environment(self._env)
                log.debug("stderr of %r: %r", self._argv[0], masked_text(line))
            return
        try:
            self._on_stderr(line)
        except (Exception, SystemExit) as error:
            log_failure("the stderr handler", error)


def spawn(
    program: StrPath,
    *args: StrPath,
    env: Mapping[str, str] | None = None,
    inherit_env: bool = False,
    cwd: StrPath | None = None,
    stderr: Callable[[str], object] | None = None,
) -> ChildProcess:
    """A transport to a new child process, which starts when the connection opens. No shell is involved.

    Args:
        env: Variables to add to a short list: `PATH`, `HOME`, the locale, proxies, certificates and the like.
        inherit_env: Pass on this process's whole environment, secrets included, in place of that list.
        stderr: Called with each line that the child writes there. By default, lines are logged at DEBUG.
    """
    argv = [os.fspath(word) for word in (program, *args)]
    return ChildProcess(argv, child_environment(env, inherit=inherit_env), cwd, stderr)
