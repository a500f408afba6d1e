"""An MCP server made with the `mcp` package. It serves stdio, or with the arguments `http` or `sse` and a port."""

import os
import socket
import subprocess
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("sample", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def surroundings() -> dict[str, object]:
    return {"cwd": os.getcwd(), "env": dict(os.environ), "pid": os.getpid()}


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
def start_child() -> int:
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"], stdin=subprocess.DEVNULL).pid


@server.tool()
async def wait() -> None:
    await anyio.sleep_forever()


@server.tool()
def die() -> None:
    os._exit(3)


if sys.argv[1:]:
    import uvicorn

    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    app = server.streamable_http_app() if sys.argv[1] == "http" else server.sse_app()
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
else:
    server.run()
