"""Give an agent the tools of the MCP servers that its client lists. The `mcp` package loads at the first server."""

from acpgen.mcp._config import ServerConfig
from acpgen.mcp._connect import Allow, connect_servers, mcp_tools
from acpgen.mcp._tool import McpTool

__all__ = ["Allow", "McpTool", "ServerConfig", "connect_servers", "mcp_tools"]
