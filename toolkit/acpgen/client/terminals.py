"""v1's `terminal/*` methods: commands that the agent has this client run."""

import binascii
import codecs
import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from acpgen import v1, v2
from acpgen._shared.v1_adapter.twins import recast
from acpgen.client.files import Routes, confine
from acpgen.rpc.errors import Code, ProcessError, RpcError
from acpgen.rpc.framing import LineReader
from acpgen.rpc.limits import MIB
from acpgen.transports.descriptors import Descriptor
from acpgen.transports.launch import ProcessTree, child_environment, resolve_command

if TYPE_CHECKING:
    from anyio.abc import Process

    from acpgen.client.session import Session

_MARK = "ACPGEN_TERMINAL"
_LAST_OUTPUT, _TERMINATE_GRACE = 0.25, 1.0


class _Tail(LineReader):
    """The last bytes of some output. It takes them as they come, lines or not."""

    def __init__(self, limit: int) -> None:
        self._limit, self._data, self._total = limit, bytearray(), 0

    def feed(self, data: bytes) -> None:
        self._total += len(data)
        self._data += data
        del self._data[: max(0, len(self._data) - self._limit)]

    def end_line(self) -> None:
        pass

    def text(self, *, final: bool) -> tuple[str, bool]:
        """Whole characters within the limit, and whether earlier ones were cut."""
        cut = self._total > len(self._data)
        kept = self._data.lstrip(bytes(range(0x80, 0xC0))) if cut else self._data
        # A byte that is not UTF-8 becomes three, which can pass the limit again.
        data = codecs.getincrementaldecoder("utf-8")("replace").decode(kept, final).encode()
        excess = max(0, len(data) - self._limit)
        return data[excess:].decode(errors="ignore"), cut or excess > 0


class _Running:
    def __init__(self, session: "Session", terminal_id: str, process: "Process", output: int, limit: int) -> None:
        self.session, self.id, self.tail = session, terminal_id, _Tail(limit)
        self.status: v1.TerminalExitStatus | None = None
        self.stop, self.exited, self.gone = anyio.Event(), anyio.Event(), anyio.Event()
        self._process, self._output, self._tree = process, Descriptor(output), ProcessTree(process.pid)
        self._drained = anyio.Event()

    async def supervise(self) -> None:
        """Run until told to stop, or until the command has exited and nothing holds its output."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._drain)
                tasks.start_soon(self._watch)
                await self.stop.wait()
                self._signal(kill=False)
                with anyio.move_on_after(_TERMINATE_GRACE):
                    await self.exited.wait()
                self._signal(kill=True)
                await self.exited.wait()
                tasks.cancel_scope.cancel()
        finally:
            if not self.exited.is_set():
                self._signal(kill=True)
            self._output.close()
            with anyio.CancelScope(shield=True):
                await self._process.aclose()
            self.gone.set()

    async def _drain(self) -> None:
        await self._output.read_lines(self.tail)
        self._drained.set()

    async def _watch(self) -> None:
        code = await self._process.wait()
        with anyio.move_on_after(_LAST_OUTPUT):
            await self._drained.wait()
        name = next((each.name for each in signal.Signals if each == -code), str(-code))
        self.status = v1.TerminalExitStatus(exit_code=code) if code >= 0 else v1.TerminalExitStatus(signal=name)
        self.exited.set()
        await self._drained.wait()
        self.stop.set()

    def _signal(self, *, kill: bool) -> None:
        self._tree.survey()
        self._tree.signal(kill=kill)
        if not kill:
            return
        # A daemon has left both the group and the family. On Linux its environment still shows whose it is.
        mark = f"{_MARK}={self.id}\0".encode()
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if mark in environment.read_bytes():
                    os.kill(int(environment.parent.name), signal.SIGKILL)

    async def report(self) -> v1.TerminalOutputResponse:
        """The output so far, which the session's view gets too."""
        status = self.status
        text, truncated = self.tail.text(final=status is not None)
        await self.session._intake.take(
            v2.TerminalUpdate(
                terminal_id=self.id,
                output=v2.TerminalOutput(data=binascii.b2a_base64(text.encode(), newline=False).decode()),
                exit_status=recast(status, v2.TerminalExitStatus | None),
            )
        )
        return v1.TerminalOutputResponse(output=text, truncated=truncated, exit_status=status)


class Terminals:
    """Runs commands for the agent, with no shell and no input. This is no sandbox: they can do what the user can.

    A command and all that it started end when the agent releases it, or the session or the connection closes.

    Args:
        inherit_env: Give commands this process's whole environment, secrets included, in place of a short safe list.
        max_output_bytes: How much of a command's output is kept, counted from its end. The agent may ask for less.
        max_terminals: How many may be unreleased at once.
    """

    def __init__(self, *, inherit_env: bool = False, max_output_bytes: int = MIB, max_terminals: int = 64) -> None:
        self.inherit_env, self.max_output_bytes, self.max_terminals = inherit_env, max_output_bytes, max_terminals
        self._running: dict[str, _Running] = {}
        self._starting = 0

    def routes(self) -> Routes:
        return {
            v1.methods.TERMINAL_CREATE: self._create,
            v1.methods.TERMINAL_OUTPUT: self._output,
            v1.methods.TERMINAL_WAIT_FOR_EXIT: self._wait_for_exit,
            v1.methods.TERMINAL_KILL: self._kill,
            v1.methods.TERMINAL_RELEASE: self._release,
        }

    async def release_all(self, sessions: Sequence["Session"]) -> None:
        ending = [self._running.pop(each.id) for each in [*self._running.values()] if each.session in sessions]
        for running in ending:
            running.stop.set()
        for running in ending:
            await running.gone.wait()

    async def _create(self, session: "Session", params: v1.CreateTerminalRequest) -> v1.CreateTerminalResponse:
        if len(self._running) + self._starting >= self.max_terminals:
            raise RpcError(Code.INVALID_PARAMS, f"Terminals.max_terminals ({self.max_terminals}) are open; release one")
        terminal_id, argv = f"term-{os.urandom(8).hex()}", [params.command, *(params.args or ())]
        cwd = confine(params.cwd or session.cwd, session.folders)
        given = {variable.name: variable.value for variable in params.env or ()}
        env = child_environment(given | {_MARK: terminal_id}, inherit=self.inherit_env)
        asked = params.output_byte_limit
        limit = self.max_output_bytes if asked is None else min(asked, self.max_output_bytes)
        output, sink = os.pipe()
        self._starting += 1
        # Shielded, and owned by the connect block, so that no process starts without a task that will end it.
        with anyio.CancelScope(shield=True):
            try:
                process = await anyio.open_process(
                    resolve_command(argv, env),
                    stdin=subprocess.DEVNULL,
                    stdout=sink,
                    stderr=sink,
                    cwd=cwd,
                    env=env,
                    start_new_session=True,
                )
            except (OSError, ValueError, ProcessError) as error:
                os.close(output)
                raise RpcError(Code.INVALID_PARAMS, f"cannot start the command (no shell is used): {error}") from None
            finally:
                os.close(sink)
                self._starting -= 1
            running = self._running[terminal_id] = _Running(session, terminal_id, process, output, limit)
            session.agent._tasks.start_soon(running.supervise)
            if session.agent._sessions.get(session.id) is not session:
                await self.release_all([session])
        await session._intake.take(v2.TerminalUpdate(terminal_id=terminal_id, command=shlex.join(argv), cwd=str(cwd)))
        return v1.CreateTerminalResponse(terminal_id=terminal_id)

    def _find(self, session: "Session", terminal_id: str) -> _Running:
        running = self._running.get(terminal_id)
        if running is None or running.session is not session:
            raise RpcError(Code.NOT_FOUND, "Unknown terminal", {"terminalId": terminal_id})
        return running

    async def _output(self, session: "Session", params: v1.TerminalOutputRequest) -> v1.TerminalOutputResponse:
        return await self._find(session, params.terminal_id).report()

    async def _wait_for_exit(
        self, session: "Session", params: v1.WaitForTerminalExitRequest
    ) -> v1.WaitForTerminalExitResponse:
        running = self._find(session, params.terminal_id)
        await running.exited.wait()
        status = (await running.report()).exit_status
        assert status is not None
        return v1.WaitForTerminalExitResponse(exit_code=status.exit_code, signal=status.signal)

    async def _kill(self, session: "Session", params: v1.KillTerminalRequest) -> v1.KillTerminalResponse:
        running = self._find(session, params.terminal_id)
        running.stop.set()
        await running.gone.wait()
        return v1.KillTerminalResponse()

    async def _release(self, session: "Session", params: v1.ReleaseTerminalRequest) -> v1.ReleaseTerminalResponse:
        running = self._running.pop(self._find(session, params.terminal_id).id)
        running.stop.set()
        await running.gone.wait()
        await running.report()
        return v1.ReleaseTerminalResponse()
