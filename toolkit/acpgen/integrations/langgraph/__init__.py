"""Serve a LangGraph graph over ACP."""

from acpgen.rpc.errors import needs_extra

with needs_extra("langgraph"):
    from acpgen.integrations.langgraph._agent import acp_agent

__all__ = ["acp_agent"]
