"""An MCP server on a loopback port of its own, for an agent that lacks MCP over ACP.

Any program or web page on this machine can reach the port, so each request must bring the server's secret. The `mcp`
package's own host, uvicorn, runs only on asyncio and takes over the program's signals, so this has a small one on h11.
"""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import h11
from anyio.abc import SocketAttribute, SocketStream, TaskGroup
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from acpgen import v2
from acpgen.rpc.errors import lone
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log_failure

Message = MutableMapping[str, Any]

_HEAD_TIMEOUT = 10.0
"""How long a stranger can hold a connection."""
_MOST_CONNECTIONS = 128
"""More wait to be accepted, so that strangers cannot use up the program's file descriptors."""
_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.RemoteProtocolError, OSError)


@asynccontextmanager
async def serving(name: str, server: Server[Any], limits: Limits) -> AsyncIterator[v2.McpServerHttp]:
    authorization = f"Bearer {secrets.token_urlsafe(32)}"
    # With no idle timeout, since a user may come back to a session days later.
    manager = StreamableHTTPSessionManager(
        server, session_idle_timeout=None, max_request_body_size=limits.max_message_bytes
    )
    async with (
        manager.run(),
        await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
        anyio.create_task_group() as tasks,
    ):
        serve_one = partial(_serve_one, manager.handle_request, authorization.encode())
        tasks.start_soon(_accept, listener.listeners[0], serve_one, tasks)
        url = f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}/mcp"
        yield v2.McpServerHttp(name=name, url=url, headers=[v2.HttpHeader(name="Authorization", value=authorization)])
        tasks.cancel_scope.cancel()


async def _accept(listener: Any, serve_one: Callable[[SocketStream], Awaitable[None]], tasks: TaskGroup) -> None:
    room = anyio.Semaphore(_MOST_CONNECTIONS)

    async def serve(stream: SocketStream) -> None:
        await serve_one(stream)
        room.release()

    while True:
        await room.acquire()
        tasks.start_soon(serve, await listener.accept())


async def _serve_one(app: Callable[..., Awaitable[None]], authorization: bytes, stream: SocketStream) -> None:
    """One request a connection. A new connection on loopback costs little beside a model's call."""
    try:
        async with stream:
            exchange = _Exchange(stream)
            with anyio.fail_after(_HEAD_TIMEOUT):
                if not isinstance(request := await exchange.next_event(), h11.Request):
                    return None
                if not secrets.compare_digest(dict(request.headers).get(b"authorization", b""), authorization):
                    return await exchange.refuse()
            await app(_scope(request), exchange.receive, exchange.send)
    except Exception as error:
        if not isinstance(lone(error), _GONE):
            log_failure("an MCP server", error)


def _scope(request: h11.Request) -> dict[str, Any]:
    """The secret is left out, so that neither a tool nor a log of the server can show it."""
    path, _, query = request.target.partition(b"?")
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": request.http_version.decode(),
        "method": request.method.decode(),
        "scheme": "http",
        "path": path.decode("latin-1"),
        "query_string": query,
        "headers": [header for header in request.headers if header[0] != b"authorization"],
    }


class _Exchange:
    """One request and its response, as ASGI's `receive` and `send`."""

    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)
        self._reading, self._writing = anyio.Lock(), anyio.Lock()

    async def next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._stream.receive())
        return event

    async def refuse(self) -> None:
        """It reads to the end afterwards, since closing on unread input would reset the connection."""
        await self.send({"type": "http.response.start", "status": 401, "headers": [(b"content-length", b"0")]})
        await self.send({"type": "http.response.body"})
        while (await self.receive()).get("more_body"):
            pass

    async def receive(self) -> Message:
        async with self._reading:
            with suppress(*_GONE):
                if self._http.they_are_waiting_for_100_continue:
                    await self._write(h11.InformationalResponse(status_code=100, headers=[]))
                if self._http.their_state is h11.SEND_BODY:
                    event = await self.next_event()
                    more = isinstance(event, h11.Data)
                    return {"type": "http.request", "body": bytes(getattr(event, "data", b"")), "more_body": more}
                async for _ in self._stream:
                    pass
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [header for header in message.get("headers", ()) if header[0].lower() != b"connection"]
            await self._write(h11.Response(status_code=message["status"], headers=[*headers, ("connection", "close")]))
            return
        if body := message.get("body"):
            await self._write(h11.Data(body))
        if not message.get("more_body"):
            await self._write(h11.EndOfMessage())

    async def _write(self, event: h11.Event) -> None:
        async with self._writing:
            with suppress(*_GONE):  # The application learns of it from `receive`.
                if data := self._http.send(event):
                    await self._stream.send(data)
