"""The life of the connection to one MCP server."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import anyio
import httpx2
from anyio.abc import TaskGroup
from mcp import Client, MCPError
from mcp.shared.exceptions import SessionNotFoundError
from mcp.types import CONNECTION_CLOSED, CallToolResult, TextContent, Tool

from acpgen.agent import Session
from acpgen.mcp._config import ServerConfig
from acpgen.mcp._transports import ServerTransport
from acpgen.rpc.errors import LimitError, ProcessError, lone
from acpgen.rpc.log import log
from acpgen.rpc.masking import masked_text

_MOST_TOOLS = 10_000
_CLOSE_TIMEOUT = 2.0


class Server:
    """One of a session's servers. One on the network is connected to again when a call finds it lost."""

    def __init__(self, session: Session[Any, Any], config: ServerConfig, timeout: float, tasks: TaskGroup) -> None:
        self.name = config.name
        self._new_connection = partial(_Connection, session, config, timeout)
        self._reconnects = config.kind in ("http", "sse")
        self._tasks = tasks
        self._connection = self._connect(first=True)

    def _connect(self, *, first: bool) -> "_Connection":
        connection = self._new_connection(first=first)
        self._tasks.start_soon(connection.run)
        return connection

    async def listed(self) -> Sequence[Tool]:
        """The server's tools once it has started, or none once it has failed to."""
        await self._connection.settled.wait()
        return self._connection.tools

    async def call(self, tool: str, arguments: dict[str, Any], *, may_repeat: bool = True) -> CallToolResult:
        if self._reconnects and self._connection.lost:
            self._connection = self._connect(first=False)
        connection = self._connection
        await connection.settled.wait()
        text = f"The MCP server {self.name} has stopped."
        if connection.client is not None:
            try:
                return await connection.client.call_tool(tool, arguments)
            except Exception as error:
                # A server forgets a session that has long been idle, or when it restarts. The tool has not run.
                if isinstance(error, SessionNotFoundError) and may_repeat:
                    connection.close()
                    return await self.call(tool, arguments, may_repeat=False)
                if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                    text = masked_text(error.message)
                else:
                    text = f"The call to the MCP server {self.name} failed. {connection.explain(error)}"
        return CallToolResult(content=[TextContent(text=text)], is_error=True)

    def close(self) -> None:
        self._reconnects = False
        self._connection.close()


class _Connection:
    """`run` holds it in a task of its own, so that a failure ends nothing else."""

    def __init__(self, session: Session[Any, Any], config: ServerConfig, timeout: float, *, first: bool) -> None:
        self.name = config.name
        self.client: Client | None = None
        self.tools: list[Tool] = []
        self.settled = anyio.Event()
        """Set once it has started, or failed to."""
        self._session = session
        self._timeout = timeout
        self._first = first
        self._transport = ServerTransport(session, config)
        self._scope = anyio.CancelScope()
        self._closing = False

    @property
    def lost(self) -> bool:
        return self._transport.ended.is_set()

    def close(self) -> None:
        """Begin to close. A server that has started gets a moment to hear of it."""
        self._closing = True
        self._transport.ended.set()
        self._scope.deadline = anyio.current_time() + (_CLOSE_TIMEOUT if self.client else 0)

    async def run(self) -> None:
        failure: BaseException | None = None
        try:
            with self._scope:
                if not self._closing:
                    self._scope.deadline = anyio.current_time() + self._timeout
                await self._serve()
        except Exception as error:
            failure = error
        self.client = None
        self._transport.ended.set()
        # The user has been told already of a server that still cannot be reached.
        if not self._closing and (self._first or self.settled.is_set()):
            if not self.settled.is_set() and self._scope.cancel_called:
                reason = f"It was not ready within {self._timeout:g} seconds."
            else:
                reason = self.explain(failure)
            what = "has stopped" if self.settled.is_set() else "did not start"
            self._session.warn(f"The MCP server {self.name} {what}", reason)
        self.settled.set()

    async def _serve(self) -> None:
        # A server over SSE predates the handshake that the other mode tries first.
        mode = "legacy" if self._transport.kind == "sse" else "auto"
        async with Client(self._transport.open(), mode=mode, cache=None) as client:
            self.tools = await _all_tools(client)
            if not self._closing:
                self._scope.deadline = math.inf
            self.client = client
            self.settled.set()
            await self._transport.ended.wait()
            self.client = None

    def explain(self, error: BaseException | None) -> str:
        """Only in our own words, since a server's messages and those of libraries can repeat a credential."""
        error = self._transport.failure or (error and lone(error))
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, MCPError) and error.__cause__:
            error = error.__cause__
        log.debug("the MCP server %r failed: %r", self.name, masked_text(f"{type(error).__name__}: {error}"))
        match error:
            case ProcessError(exit_code=int(code)):
                return f"It exited with code {code}." if code >= 0 else f"It was ended by signal {-code}."
            case ProcessError(__cause__=OSError(strerror=str(cause))):
                return f"Its command could not be run: {cause}."
            case ProcessError():
                return "Its command could not be run in the session's folder, or it closed its input or output."
            case LimitError():
                return f"{error}."
            case httpx2.InvalidURL() | httpx2.UnsupportedProtocol():
                return "Its URL is not valid."
            case httpx2.LocalProtocolError() | UnicodeEncodeError():
                return "One of its headers is not valid."
            case httpx2.TransportError():
                return "It could not be reached."
            case _ if self._transport.refusal:
                return f"It answered with HTTP status {self._transport.refusal}."
            case MCPError() if error.code != CONNECTION_CLOSED:
                return f"It answered with error {error.code}."
            case MCPError() | None:
                return "It closed the connection."
        return f"Its answer was not valid ({type(error).__name__})."


async def _all_tools(client: Client) -> list[Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, Tool] = {}
    cursors: set[str | None] = set()
    cursor: str | None = None
    while cursor not in cursors:
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > _MOST_TOOLS:
            raise LimitError(f"It lists more than {_MOST_TOOLS:,} tools")
        cursor = page.next_cursor or None
    return list(tools.values())
