"""JSON-RPC for both roles: framing, codec, connection, negotiation, limits and errors."""
