"""What a client states when it makes or resumes a session. It states all of it each time."""

from collections.abc import Sequence
from typing import Any

from acpgen import v2
from acpgen._shared.values import absolute_path, is_absolute
from acpgen.agent._declared import Declared, invalid
from acpgen.rpc import codec
from acpgen.rpc.errors import printable
from acpgen.rpc.incoming import left_out
from acpgen.rpc.log import log


def one_spelling(path: str) -> str:
    """So that `/a/` lists and resumes what `/a` made. `..` stays, as it may follow a link."""
    return path if ".." in path else absolute_path(path)


def directory(path: str, what: str = "cwd") -> str:
    if not is_absolute(path):
        raise invalid(f"{what} must be an absolute path")
    return one_spelling(path)


class SessionSetup:
    """Made inside the request's handler. Raises the error to answer with if the session cannot be set up so.

    Editors list every MCP server that the user has, so those that the agent cannot use are left out, not refused.
    """

    def __init__(
        self, params: v2.NewSessionRequest | v2.ResumeSessionRequest, declared: Declared, version: int
    ) -> None:
        self.cwd = directory(params.cwd)
        self.directories = [directory(path, "each of additionalDirectories") for path in params.additional_directories]
        self.meta = params.meta or {}
        self.system_prompt = params.system_prompt
        self.mcp_servers: list[v2.McpServer] = []
        # The runtime has left out, and logged, what needs a capability that the agent lacks.
        self._left_out = [_named(each.value) for each in left_out()]
        for server in params.mcp_servers:
            if isinstance(server, v2.OtherMcpServer) and server.type not in declared.mcp:
                log.warning("left out an MCP server of a kind that the agent did not declare")
                self._left_out.append(_named(codec.to_wire(server)))
            else:
                self.mcp_servers.append(server)
        if version > 1 and self.mcp_servers:  # v1 has neither rule, and its clients send bare command names.
            _check_servers(self.mcp_servers)
        if self.system_prompt:
            _check_system_prompt(self.system_prompt, declared)

    def notice(self) -> v2.Notice | None:
        """What tells the user of the servers, and any additional directories, that the session goes without."""
        if not self._left_out:
            return None
        description = f"This agent does not support {printable(', '.join(self._left_out))}."
        return v2.Notice(severity="warning", title="Some of your settings are not used", description=description)


def _named(left: Any) -> str:
    """Of a server only its name and kind, since the rest can hold credentials."""
    if not isinstance(left, dict):
        return f"the additional directory {left}"
    return f"the {left.get('type', 'stdio')} MCP server {left.get('name', '')}".rstrip()


def _check_servers(servers: Sequence[v2.McpServer]) -> None:
    if any(isinstance(server, v2.McpServerStdio) and not is_absolute(server.command) for server in servers):
        raise invalid("an MCP server's command must be an absolute path")
    names = [server.name for server in servers if not isinstance(server, v2.OtherMcpServer)]
    if len(set(names)) < len(names):
        raise invalid("two MCP servers have the same name")


def _check_system_prompt(prompt: v2.SystemPrompt, declared: Declared) -> None:
    """The protocol does not let an agent go on without instructions that it cannot apply."""
    if prompt.mode != "append" and prompt.mode not in declared.system_prompt:
        raise invalid("the agent does not support this mode of system prompt")
    if any(block.type not in ("text", "resource_link", *declared.accepts) for block in prompt.content):
        raise invalid("the system prompt holds content of a type that the agent does not support")
