"""An MCP server as a child process. It is started and stopped as an agent is, so its own children end with it."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from msgspec.structs import replace

from acpgen.mcp._config import ServerConfig
from acpgen.rpc.errors import ConnectionClosed, LimitError
from acpgen.rpc.limits import Limits
from acpgen.rpc.transport import Inbox
from acpgen.transports import spawn


class _Lines(Inbox):
    """It is never full, since the MCP client takes each message at once."""

    def __init__(self, sender: MemoryObjectSendStream[SessionMessage], fail: Callable[[Exception], None]) -> None:
        self._sender = sender
        self._fail = fail

    def put_nowait(self, message: bytes) -> None:
        # Many servers print a banner or log lines among their messages.
        with suppress(ValueError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._sender.send_nowait(SessionMessage(jsonrpc_message_adapter.validate_json(message, by_name=False)))

    def put_oversize(self, head: bytes, tail: bytes) -> None:
        self._fail(LimitError("It sent a message larger than Limits.max_message_bytes"))

    async def wait_for_room(self) -> None:
        return


@asynccontextmanager
async def stdio_streams(
    config: ServerConfig, cwd: str, limits: Limits, on_failure: Callable[[BaseException], None]
) -> AsyncIterator[tuple[Any, Any]]:
    process = spawn(config.command, *config.args, env=config.env, cwd=cwd)
    received, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    def fail(error: Exception) -> None:
        on_failure(error)
        received.close()

    async def read() -> None:
        try:
            await process.receive(_Lines(received, fail))
        except ConnectionClosed as error:
            fail(error)

    async def write() -> None:
        try:
            async for each in to_send:
                await process.send([each.message.model_dump_json(by_alias=True, exclude_unset=True).encode()])
        except ConnectionClosed as error:
            fail(error)

    with received, incoming, outgoing, to_send:
        async with anyio.create_task_group() as tasks:
            try:
                # Both waits fit inside the time that a closing session gives to its resources.
                await process.open(replace(limits, exit_grace=1, terminate_grace=2), tasks)
                tasks.start_soon(read)
                tasks.start_soon(write)
                yield incoming, outgoing
            finally:
                with anyio.CancelScope(shield=True):
                    await process.aclose()
                tasks.cancel_scope.cancel()
