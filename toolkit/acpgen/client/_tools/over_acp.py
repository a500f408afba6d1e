"""An MCP server that the agent reaches through the ACP connection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.server import Server
from mcp.server.runner import serve_dual_era_loop
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest

from acpgen._shared.mcp_over_acp import MCP_NOTIFICATION, McpMessage
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import Code, RpcError
from acpgen.rpc.log import log_failure


class AcpServer:
    """Each request gets a pair of streams of its own, so that whatever the server sends on them belongs to it."""

    def __init__(self, server: Server[Any], lifespan_state: Any, tasks: TaskGroup) -> None:
        self._server, self._lifespan_state, self._tasks = server, lifespan_state, tasks
        self._active: set[str] = set()

    async def answer(self, connection: Connection, message: McpMessage) -> dict[str, Any]:
        if message.request_id in self._active:
            raise RpcError(Code.INVALID_PARAMS, "Invalid params: an MCP request with this requestId is still open")
        request = JSONRPCRequest(jsonrpc="2.0", id=message.request_id, method=message.method, params=message.params)
        to_server, requests = anyio.create_memory_object_stream[SessionMessage](1)
        replies, from_server = anyio.create_memory_object_stream[SessionMessage]()
        to_server.send_nowait(SessionMessage(request))
        self._tasks.start_soon(self._serve, requests, replies)
        self._active.add(message.request_id)
        try:
            with to_server, from_server:  # Closing these cancels the server's work.
                async for each in from_server:
                    sent = each.message.model_dump(mode="json", by_alias=True, exclude_unset=True)
                    if "method" not in sent:
                        return {name: sent[name] for name in ("result", "error") if name in sent}
                    news = McpMessage(message.server_id, message.request_id, sent["method"], sent.get("params"))
                    await connection.notify(MCP_NOTIFICATION, news)
        finally:
            self._active.remove(message.request_id)
        raise RpcError(Code.CANCELLED, "The MCP server has stopped")

    async def _serve(
        self, requests: MemoryObjectReceiveStream[SessionMessage], replies: MemoryObjectSendStream[SessionMessage]
    ) -> None:
        try:
            with requests, replies, suppress(anyio.BrokenResourceError):
                await serve_dual_era_loop(self._server, requests, replies, lifespan_state=self._lifespan_state)
        except Exception as error:
            log_failure("an MCP server", error)


@asynccontextmanager
async def serving(server: Server[Any]) -> AsyncIterator[AcpServer]:
    async with server.lifespan(server) as state, anyio.create_task_group() as tasks:
        yield AcpServer(server, state, tasks)
        tasks.cancel_scope.cancel()
