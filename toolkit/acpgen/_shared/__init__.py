"""What the agent, the client and the proxy have in common."""
