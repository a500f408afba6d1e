"""A v1 client's MCP servers of a kind that stable v1 does not list, such as `acp`. v2 has a type for any kind."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import msgspec

from acpgen import v2
from acpgen.rpc import codec
from acpgen.rpc.incoming import raw_params
from acpgen.rpc.method import Method

OPENERS = ("session/new", "session/resume", "session/fork")
_LISTED = ("stdio", "http", "sse")


def without_acp_servers(method: Method[Any]) -> Method[Any]:
    """The same method, whose decoder is not shown those servers. It would warn that it had left them out."""

    def decode(raw: bytes | msgspec.Raw) -> Any:
        if b'"acp"' in bytes(raw):
            wire = codec.decode(raw, dict[str, Any])
            if isinstance(servers := wire.get("mcpServers"), list):
                raw = codec.encode(wire | {"mcpServers": [each for each in servers if _kind(each) != "acp"]})
        return method.decode_params(raw)

    skipping = copy(method)
    skipping.decode_params = decode
    return skipping


def unlisted_servers(decoded: Sequence[v2.McpServer]) -> list[v2.McpServer]:
    """Those of the request that is being handled, unless their kind is among the `decoded` ones."""
    if not isinstance(servers := raw_params().get("mcpServers"), list) or len(servers) == len(decoded):
        return []
    known = {*_LISTED, *(server.type for server in decoded)}
    return [codec.from_wire(server, v2.McpServer) for server in servers if _kind(server) not in known]


def _kind(server: object) -> str:
    kind = server.get("type") if isinstance(server, dict) else None
    return kind if isinstance(kind, str) else "stdio"
