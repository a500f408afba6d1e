"""Tools that live in the client, served to the agent as MCP servers.

`session_tools` decides how each is offered, and loads the other modules, which need the `mcp` package, at first use.
"""
