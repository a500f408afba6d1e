"""An MCP server that lives in the client, reached through the ACP connection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import (
    INTERNAL_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)

from acpgen._shared.mcp_over_acp import MCP_REQUEST, McpMessage
from acpgen._shared.values import new_id
from acpgen.agent import Session
from acpgen.rpc.errors import AcpError


@asynccontextmanager
async def acp_streams(session: Session[Any, Any], server_id: str) -> AsyncIterator[tuple[Any, Any]]:
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    calls: dict[object, anyio.CancelScope] = {}

    async def call(request: JSONRPCRequest) -> None:
        with calls[request.id], suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await received.send(SessionMessage(await _exchange(session, server_id, request)))
        del calls[request.id]

    async def write() -> None:
        async for each in to_send:
            match each.message:
                case JSONRPCRequest() as request:
                    calls[request.id] = anyio.CancelScope()
                    tasks.start_soon(call, request)
                case JSONRPCNotification(method="notifications/cancelled", params={"requestId": cancelled}):
                    if scope := calls.get(cancelled):
                        scope.cancel()

    with received, incoming, outgoing, to_send:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


async def _exchange(session: Session[Any, Any], server_id: str, request: JSONRPCRequest) -> JSONRPCMessage:
    # The tools are listed before the client has been told the session's id, so only calls name the session.
    session_id = session.id if request.method == "tools/call" else None
    message = McpMessage(server_id, new_id(), request.method, request.params, session_id)
    try:
        outcome = await session.peer.connection.call(MCP_REQUEST, message)
        if "result" in outcome:
            return JSONRPCResponse(jsonrpc="2.0", id=request.id, result=outcome["result"])
        error = ErrorData.model_validate(outcome.get("error"))
    except AcpError as failure:
        error = ErrorData(code=INTERNAL_ERROR, message=f"The client could not run the request: {failure}")
    except ValueError:
        error = ErrorData(code=INTERNAL_ERROR, message="The client's answer is not valid.")
    return JSONRPCError(jsonrpc="2.0", id=request.id, error=error)
