"""v1's `fs/*` and `terminal/*` methods, served from this machine. v2 has neither."""

import os
import shlex

import anyio

from acpgen import v1, v2
from acpgen._shared import habits
from acpgen._shared.agent_link import AgentLink, ClientSide
from acpgen._shared.commands import Command, Terminals, run_command
from acpgen._shared.files import Files, explained
from acpgen._shared.paths import confine
from acpgen._shared.v1_adapter.agent_tools import output_update
from acpgen._shared.values import new_id
from acpgen.rpc import codec
from acpgen.rpc.errors import Code, ProcessError, RpcError
from acpgen.rpc.method import Route


class FileService:
    def __init__(self, files: Files, client: ClientSide, link: AgentLink) -> None:
        self._files, self._client, self._link = files, client, link

    def routes(self) -> list[Route]:
        writing = [Route(v1.methods.FS_WRITE_TEXT_FILE, self._write)] if self._files.writable else []
        return [Route(v1.methods.FS_READ_TEXT_FILE, self._read), *writing]

    def _folders(self, session_id: str) -> list[str]:
        return [*self._client.folders(session_id), *self._files.folders]

    async def _read(self, params: v1.ReadTextFileRequest) -> v1.ReadTextFileResponse:
        with explained(params.path):
            path = confine(params.path, self._folders(params.session_id))
            try:
                text = await self._files.read(path, params.line or 1, params.limit)
            except FileNotFoundError:
                if (info := self._link.info) is None or info.name not in habits.FAILS_ON_MISSING_FILE.only:
                    raise
                text = ""
        return v1.ReadTextFileResponse(content=text)

    async def _write(self, params: v1.WriteTextFileRequest) -> v1.WriteTextFileResponse:
        with explained(params.path):
            await self._files.write(confine(params.path, self._folders(params.session_id)), params.content)
        return v1.WriteTextFileResponse()


class _Terminal:
    """One command, from `terminal/create` to its release. The client is told of it as v2 would tell it."""

    command: Command

    def __init__(self, request: v1.CreateTerminalRequest, client: ClientSide, options: Terminals) -> None:
        self.id, self.session_id = f"term-{new_id(8)}", request.session_id
        self.started, self.exited = anyio.Event(), anyio.Event()
        self.error: Exception | None = None
        self._request, self._client, self._options = request, client, options
        self._cwd = confine(request.cwd or os.curdir, client.folders(request.session_id))
        asked = request.output_byte_limit
        self._limit = options.max_output_bytes if asked is None else min(asked, options.max_output_bytes)
        self._shown, self._stopping, self._gone = 0, False, anyio.Event()

    async def run(self) -> None:
        request = self._request
        # Some agents send a whole shell line. So without arguments, all but the path of a program goes to the shell.
        is_line = not request.args and not (os.path.isabs(request.command) and os.path.isfile(request.command))
        words = [request.command, *request.args]
        try:
            async with run_command(
                request.command if is_line else words,
                cwd=self._cwd,
                env={variable.name: variable.value for variable in request.env},
                inherit_env=self._options.inherit_env,
                max_output_bytes=self._limit,
                on_output=self._show,
            ) as self.command:
                if self._stopping:
                    self.command.begin_stop()
                line = request.command if is_line else shlex.join(words)
                await self._tell(v2.TerminalUpdate(terminal_id=self.id, command=line, cwd=str(self._cwd)))
                self.started.set()
                await self._tell(v2.TerminalUpdate(terminal_id=self.id, exit_status=await self.command.wait()))
                self.exited.set()
                await self.command.wait_until_gone()
        except ProcessError as error:
            self.error = error
        finally:
            for event in (self.started, self.exited, self._gone):
                event.set()

    def stop(self) -> anyio.Event:
        """Begin to end the command. The event is set once it is gone."""
        self._stopping = True
        if hasattr(self, "command"):
            self.command.begin_stop()
        return self._gone

    async def _show(self, output: bytes) -> None:
        """The client keeps all that it is sent, so now and then its copy is replaced by the end of the output."""
        self._shown += len(output)
        if whole := len(output) >= self._limit or self._shown > 2 * self._limit:
            output = self.command.output()[0].encode()
            self._shown = len(output)
        await self._tell(output_update(self.id, output, whole=whole))

    async def _tell(self, update: v2.SessionUpdate) -> None:
        if (waiting := self._client.receive(self.session_id, update)) is not None:
            await waiting


class TerminalService:
    def __init__(self, options: Terminals, client: ClientSide, link: AgentLink) -> None:
        self._options, self._client, self._link = options, client, link
        self._open: dict[str, _Terminal] = {}

    def routes(self) -> list[Route]:
        return [
            Route(v1.methods.TERMINAL_CREATE, self._create),
            Route(v1.methods.TERMINAL_OUTPUT, self._output),
            Route(v1.methods.TERMINAL_WAIT_FOR_EXIT, self._wait_for_exit),
            Route(v1.methods.TERMINAL_KILL, self._kill),
            Route(v1.methods.TERMINAL_RELEASE, self._release),
        ]

    async def release_all(self, session_id: str) -> None:
        ids = [each.id for each in self._open.values() if each.session_id == session_id]
        for gone in [self._open.pop(each).stop() for each in ids]:
            await gone.wait()

    async def _create(self, params: v1.CreateTerminalRequest) -> v1.CreateTerminalResponse:
        if len(self._open) >= (most := self._options.max_terminals):
            raise RpcError(Code.INVALID_PARAMS, f"Terminals.max_terminals ({most}) are open; release one")
        terminal = _Terminal(params, self._client, self._options)
        self._link.connection.start_soon(terminal.run)
        self._open[terminal.id] = terminal
        await terminal.started.wait()
        if terminal.error is not None:
            self._open.pop(terminal.id, None)
            raise RpcError(Code.INVALID_PARAMS, str(terminal.error))
        return v1.CreateTerminalResponse(terminal_id=terminal.id)

    def _find(self, session_id: str, terminal_id: str) -> _Terminal:
        terminal = self._open.get(terminal_id)
        if terminal is None or terminal.session_id != session_id:
            raise RpcError(Code.NOT_FOUND, "Unknown terminal", {"terminalId": terminal_id})
        return terminal

    async def _output(self, params: v1.TerminalOutputRequest) -> v1.TerminalOutputResponse:
        command = self._find(params.session_id, params.terminal_id).command
        text, truncated = command.output()
        status = codec.from_wire(codec.to_wire(command.status), v1.TerminalExitStatus) if command.status else None
        return v1.TerminalOutputResponse(output=text, truncated=truncated, exit_status=status)

    async def _wait_for_exit(self, params: v1.WaitForTerminalExitRequest) -> v1.WaitForTerminalExitResponse:
        terminal = self._find(params.session_id, params.terminal_id)
        await terminal.exited.wait()
        return codec.from_wire(codec.to_wire(await terminal.command.wait()), v1.WaitForTerminalExitResponse)

    async def _kill(self, params: v1.KillTerminalRequest) -> v1.KillTerminalResponse:
        await self._find(params.session_id, params.terminal_id).stop().wait()
        return v1.KillTerminalResponse()

    async def _release(self, params: v1.ReleaseTerminalRequest) -> v1.ReleaseTerminalResponse:
        await self._open.pop(self._find(params.session_id, params.terminal_id).id).stop().wait()
        return v1.ReleaseTerminalResponse()
