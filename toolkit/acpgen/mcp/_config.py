"""An MCP server as the client described it, in one shape for every transport."""

from collections.abc import Mapping, Sequence

import msgspec

from acpgen import v2
from acpgen.rpc import codec


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """What the client asks the agent to start or to connect to. Members that its kind lacks are empty."""

    name: str
    kind: str
    """`stdio`, `http`, `sse`, or `acp` for one that lives in the client."""
    command: str = ""
    args: Sequence[str] = ()
    env: Mapping[str, str] = {}
    url: str = ""
    headers: Mapping[str, str] = {}
    server_id: str = ""

    def __repr__(self) -> str:
        """The other members can hold credentials."""
        return f"ServerConfig(name={self.name!r}, kind={self.kind!r})"


class _Pair(msgspec.Struct):
    name: str
    value: str


class _Wire(msgspec.Struct, rename="camel"):
    name: str
    type: str = "stdio"
    command: str = ""
    args: list[str] = []
    env: list[_Pair] = []
    url: str = ""
    headers: list[_Pair] = []
    server_id: str = ""


def read_config(server: v2.McpServer) -> ServerConfig:
    """Raises `msgspec.ValidationError` for a malformed server of a kind that the schema does not describe."""
    wire = msgspec.convert(codec.to_wire(server), _Wire)
    return ServerConfig(
        name=wire.name,
        kind=wire.type,
        command=wire.command,
        args=tuple(wire.args),
        env={pair.name: pair.value for pair in wire.env},
        url=wire.url,
        headers={pair.name: pair.value for pair in wire.headers},
        server_id=wire.server_id,
    )
