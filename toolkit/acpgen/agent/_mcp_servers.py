"""The MCP servers that a client lists for a session. Editors send all that the user has, whatever the agent takes."""

from collections.abc import Sequence
from typing import Any

from acpgen import v2
from acpgen._shared.values import is_absolute
from acpgen.agent._declared import Declared
from acpgen.agent._prompts import invalid
from acpgen.rpc import codec
from acpgen.rpc.errors import printable
from acpgen.rpc.incoming import left_out
from acpgen.rpc.log import log


class McpServers:
    """Made inside the request's handler. The runtime has left out, and logged, what needs a capability."""

    def __init__(self, servers: Sequence[v2.McpServer], declared: Declared, version: int) -> None:
        self.accepted: list[v2.McpServer] = []
        self._dropped = [_named(each.value) for each in left_out()]
        for server in servers:
            if isinstance(server, v2.OtherMcpServer) and server.type not in declared.mcp:
                log.warning("left out an MCP server of a kind that the agent did not declare")
                self._dropped.append(_named(codec.to_wire(server)))
            else:
                self.accepted.append(server)
        if version > 1 and self.accepted:  # v1 has neither rule, and its clients send bare command names.
            _check(self.accepted)

    def notice(self) -> v2.Notice | None:
        """What tells the user of the servers, and any additional directories, that the session goes without."""
        if not self._dropped:
            return None
        description = f"This agent does not support {printable(', '.join(self._dropped))}."
        return v2.Notice(severity="warning", title="Some of your settings are not used", description=description)


def _named(dropped: Any) -> str:
    """Of a server only its name and kind, since the rest can hold credentials."""
    if not isinstance(dropped, dict):
        return f"the additional directory {dropped}"
    return f"the {dropped.get('type', 'stdio')} MCP server {dropped.get('name', '')}".rstrip()


def _check(servers: Sequence[v2.McpServer]) -> None:
    if any(isinstance(server, v2.McpServerStdio) and not is_absolute(server.command) for server in servers):
        raise invalid("an MCP server's command must be an absolute path")
    names = [server.name for server in servers if not isinstance(server, v2.OtherMcpServer)]
    if len(set(names)) < len(names):
        raise invalid("two MCP servers have the same name")
