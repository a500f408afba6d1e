"""Which of a session's MCP servers are used, and for how long."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import Any

import anyio
import msgspec

from acpgen._shared.worker_threads import import_in_thread
from acpgen.agent import Agent, Resource, Session
from acpgen.mcp._config import ServerConfig, read_config
from acpgen.mcp._tool import McpTool, model_name
from acpgen.rpc.errors import needs_extra, ungrouped
from acpgen.rpc.log import log_failure

Allow = Callable[[Session[Any, Any], ServerConfig], bool | Awaitable[bool]]
"""Decides whether a session may use a server."""

_KINDS = ("stdio", "http", "sse", "acp")
_MOST_SERVERS = 100


def mcp_tools(
    agent: Agent[Any, Any], *, allow: Allow | None = None, timeout: float = 30.0
) -> Resource[Sequence[McpTool]]:
    """Make the agent take MCP servers of every kind, and keep each session connected to its own.

    `session.get(resource)` gives the tools. The arguments are those of `connect_servers`.
    """
    with needs_extra("mcp"):
        if find_spec("mcp") is None:
            raise ModuleNotFoundError(name="mcp")

    async def tools(session: Session[Any, Any]) -> AsyncIterator[Sequence[McpTool]]:
        async with connect_servers(session, allow=allow, timeout=timeout) as found:
            yield found

    agent.accept_mcp(*_KINDS)
    return agent.resource(tools)


@asynccontextmanager
async def connect_servers(
    session: Session[Any, Any], *, allow: Allow | None = None, timeout: float = 30.0
) -> AsyncIterator[Sequence[McpTool]]:
    """Connect to the session's MCP servers, all at once, and give their tools until the block ends.

    The user is told of each server that is left out, fails to start or stops. None of these raises.

    Args:
        allow: Called with the session and each server. By default a local client's servers are all used. Of a remote
            client's, only those that live in the client are: the others would let it run any program here, and reach
            any host that this machine can.
        timeout: The seconds that a server has to start and to list its tools.
    """
    configs = await _allowed(session, allow) if session.mcp_servers else ()
    if not configs:
        yield ()
        return
    with needs_extra("mcp"):
        await import_in_thread("acpgen.mcp._server")
    from acpgen.mcp._server import Server

    with ungrouped():
        async with anyio.create_task_group() as tasks:
            servers = [Server(session, config, timeout, tasks) for config in configs]
            try:
                tools: dict[str, McpTool] = {}
                for server in servers:
                    for tool in await server.listed():
                        name = model_name(server.name, tool.name, tools)
                        tools[name] = McpTool(name, server.name, tool, server.call)
                yield tuple(tools.values())
            finally:
                for server in servers:
                    server.close()


async def _allowed(session: Session[Any, Any], allow: Allow | None) -> list[ServerConfig]:
    configs = []
    for server in session.mcp_servers[:_MOST_SERVERS]:
        try:
            config = read_config(server)
        except msgspec.ValidationError as error:
            session.warn("An MCP server is not used", f"Its settings are not valid: {error}.")
            continue
        if reason := await _objection(session, config, allow):
            session.warn(f"The MCP server {config.name} is not used", reason)
        else:
            configs.append(config)
    if len(session.mcp_servers) > _MOST_SERVERS:
        session.warn("Some MCP servers are not used", f"A session uses only the first {_MOST_SERVERS}.")
    return configs


async def _objection(session: Session[Any, Any], config: ServerConfig, allow: Allow | None) -> str | None:
    if config.kind not in _KINDS:
        return "This agent does not support its transport."
    if allow is None:
        if session.peer.remote and config.kind != "acp":
            return "This agent does not start or connect to MCP servers for remote clients."
        return None
    try:
        verdict = allow(session, config)
        if await verdict if inspect.isawaitable(verdict) else verdict:
            return None
    except Exception as error:
        log_failure("the function that allows MCP servers", error)
    return "This agent does not allow it."
