"""The life of the connection to one MCP server."""

import math
from collections.abc import Sequence
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError
from mcp.types import CONNECTION_CLOSED, CallToolResult, TextContent, Tool

from acpgen.agent import Session
from acpgen.mcp._config import ServerConfig
from acpgen.mcp._transports import ServerTransport
from acpgen.rpc.errors import LimitError, ProcessError, lone
from acpgen.rpc.log import log
from acpgen.rpc.masking import masked_text

_MOST_TOOLS = 10_000
_CLOSE_TIMEOUT = 2.0


class ServerConnection:
    """`run` holds it in a task of its own, so that a failure ends nothing else."""

    def __init__(self, session: Session[Any, Any], config: ServerConfig, timeout: float) -> None:
        self.name = config.name
        self._session = session
        self._timeout = timeout
        self._transport = ServerTransport(session, config)
        self._client: Client | None = None
        self._tools: list[Tool] = []
        self._settled = anyio.Event()
        self._scope = anyio.CancelScope()
        self._closing = False

    async def listed(self) -> Sequence[Tool]:
        """The server's tools once it has started, or none once it has failed to."""
        await self._settled.wait()
        return self._tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        text = f"The MCP server {self.name} has stopped."
        if self._client is not None:
            try:
                return await self._client.call_tool(tool, arguments)
            except Exception as error:
                if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                    text = masked_text(error.message)
                else:
                    text = f"The call to the MCP server {self.name} failed. {self._explain(error)}"
        return CallToolResult(content=[TextContent(text=text)], is_error=True)

    def close(self) -> None:
        """Begin to close. A server that has started gets a moment to hear of it."""
        self._closing = True
        self._transport.ended.set()
        self._scope.deadline = anyio.current_time() + (_CLOSE_TIMEOUT if self._client else 0)

    async def run(self) -> None:
        failure: BaseException | None = None
        try:
            with self._scope:
                if not self._closing:
                    self._scope.deadline = anyio.current_time() + self._timeout
                await self._serve()
        except Exception as error:
            failure = error
        self._client = None
        if not self._closing:
            if not self._settled.is_set() and self._scope.cancel_called:
                reason = f"It was not ready within {self._timeout:g} seconds."
            else:
                reason = self._explain(failure)
            what = "has stopped" if self._settled.is_set() else "did not start"
            self._session.warn(f"The MCP server {self.name} {what}", reason)
        self._settled.set()

    async def _serve(self) -> None:
        # A server over SSE predates the handshake that the other mode tries first.
        mode = "legacy" if self._transport.kind == "sse" else "auto"
        async with Client(self._transport.open(), mode=mode, cache=None) as client:
            self._tools = await _all_tools(client)
            if not self._closing:
                self._scope.deadline = math.inf
            self._client = client
            self._settled.set()
            await self._transport.ended.wait()
            self._client = None

    def _explain(self, error: BaseException | None) -> str:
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
