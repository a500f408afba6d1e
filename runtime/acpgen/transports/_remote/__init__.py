"""The clients for agents at a URL: WebSocket, and HTTP with server-sent events."""
