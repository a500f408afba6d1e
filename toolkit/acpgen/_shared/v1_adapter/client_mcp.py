"""MCP servers over ACP from a v1 client. Stable v1 has no type for them, so they go around its decoder."""

from copy import copy
from typing import Any

import msgspec

from acpgen import v2
from acpgen.rpc import codec
from acpgen.rpc.incoming import raw_params
from acpgen.rpc.method import Method

OPENERS = ("session/new", "session/resume", "session/fork")


def without_acp_servers(method: Method[Any]) -> Method[Any]:
    """The same method, whose decoder is not shown those servers. It would warn that it had left them out."""

    def decode(raw: bytes | msgspec.Raw) -> Any:
        if b'"acp"' in bytes(raw) and _acp_servers(wire := codec.decode(raw, dict[str, Any])):
            raw = codec.encode(wire | {"mcpServers": [each for each in wire["mcpServers"] if not _is_acp(each)]})
        return method.decode_params(raw)

    skipping = copy(method)
    skipping.decode_params = decode
    return skipping


def acp_servers() -> list[v2.McpServer]:
    """Those of the request that is being handled."""
    return [codec.from_wire(server, v2.McpServer) for server in _acp_servers(raw_params())]


def _acp_servers(params: dict[str, Any]) -> list[Any]:
    servers = params.get("mcpServers")
    return [*filter(_is_acp, servers)] if isinstance(servers, list) else []


def _is_acp(server: object) -> bool:
    return isinstance(server, dict) and server.get("type") == "acp"
