"""MCP over ACP: the agent reaches a server in the client through the ACP connection.

It is unstable, and has one wire form in both versions. It is declared here so that nobody waits for the unstable
packages to load. Each message carries one request of MCP 2026-07-28, which has no handshake.
"""

from typing import Any

import msgspec

from acpgen.rpc.method import Notification, Request

CAPABILITY = {1: "agentCapabilities/mcpCapabilities/acp", 2: "capabilities/session/mcp/acp"}
"""By protocol version, where an agent says that it takes such servers."""


class McpMessage(msgspec.Struct, rename="camel", omit_defaults=True):
    server_id: str
    request_id: str
    method: str
    params: dict[str, Any] | None = None
    session_id: str | None = None


MCP_REQUEST: Request[McpMessage, dict[str, Any]] = Request("mcp/message", McpMessage, dict[str, Any], side="client")
"""Its result holds the MCP `result` or `error`. An ACP error means that the request did not reach the server."""
MCP_NOTIFICATION: Notification[McpMessage] = Notification("mcp/message", McpMessage, side="agent")
"""The server's progress and other news of a request that is still open."""
