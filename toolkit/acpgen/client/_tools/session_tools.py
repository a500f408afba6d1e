"""The tools of each session: how the agent is told of them, and how long they are served."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import anyio

from acpgen import v2
from acpgen._shared.agent_link import AgentLink
from acpgen._shared.mcp_over_acp import CAPABILITY, MCP_REQUEST, McpMessage
from acpgen._shared.values import new_id
from acpgen.client._settings import Settings
from acpgen.rpc import codec
from acpgen.rpc.errors import CapabilityError, Code, RpcError, UsageError, needs_extra
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log_failure
from acpgen.rpc.opening import DetachedContext
from acpgen.rpc.selectors import select

if TYPE_CHECKING:
    from acpgen.client._tools.over_acp import AcpServer


class McpServerObject(Protocol):
    """An `MCPServer`, or a low-level `Server`, of the `mcp` package."""

    @property
    def name(self) -> str: ...
    def streamable_http_app(self) -> Any: ...


ClientTool = Callable[..., Any] | McpServerObject


class SessionTools:
    """What is served for one opening of one session. It lasts through reconnects, at the same address."""

    def __init__(self, given: Sequence[ClientTool], over_acp: bool) -> None:
        self.given, self.over_acp = given, over_acp
        self.declarations: list[v2.McpServer] = []
        self.by_id: dict[str, AcpServer] = {}
        self.holders: list[DetachedContext] = []


class ToolHost:
    """Serves the tools of all of one agent's sessions."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._serving: set[SessionTools] = set()
        self._by_id: dict[str, AcpServer] = {}
        self.takes_messages = all(method.name != MCP_REQUEST.name for method in settings.handlers)
        """False if the user handles `mcp/message`, for servers of their own."""

    async def serve(
        self, given: Sequence[ClientTool], link: AgentLink, others: Sequence[v2.McpServer], before: SessionTools | None
    ) -> SessionTools:
        """Start to serve these tools beside the `others`, unless `before` serves them already."""
        over_acp = self._choose_acp(link)
        tools = before
        if tools is None or tools not in self._serving or (tools.given, tools.over_acp) != (given, over_acp):
            self._serving.add(tools := SessionTools(given, over_acp))
        try:
            if tools is not before:
                await self._start(tools, link)
            _check_names(tools.declarations, others)
            return tools
        except BaseException:
            if tools is not before:
                await self.stop(tools)
            raise

    def _choose_acp(self, link: AgentLink) -> bool:
        # Stable v1 has no room for such a server, so it would not pass the check that `strict` asks for.
        possible = self.takes_messages and not (self._settings.strict and link.version == 1)
        if possible and select(CAPABILITY[link.version], link.connection.raw_peer_handshake):
            return True
        if self._settings.remote:
            raise CapabilityError(
                "the agent cannot use this client's tools: this connection lacks MCP over ACP, and a remote agent "
                "cannot reach this machine's loopback; host the tools where it can, and list them in mcp_servers"
            )
        if not select("capabilities/session/mcp/http", codec.to_wire(link.handshake)):
            raise CapabilityError("the agent cannot use this client's tools: it takes MCP neither over ACP nor HTTP")
        return False

    async def _start(self, tools: SessionTools, link: AgentLink) -> None:
        from acpgen._shared.worker_threads import import_in_thread

        with needs_extra("mcp"):
            for module in ("servers", "over_acp", "over_http"):
                await import_in_thread(f"{__package__}.{module}")
        from acpgen.client._tools import over_acp, over_http, servers

        limits = link.connection.limits
        for name, server in servers.as_servers(tools.given, limits):
            if tools not in self._serving:
                raise UsageError("the connection was closed while the session was being opened")
            tools.holders.append(holder := DetachedContext())
            if tools.over_acp:
                server_id = new_id()
                tools.by_id[server_id] = self._by_id[server_id] = await holder.enter(over_acp.serving(server))
                declared = codec.from_wire({"type": "acp", "name": name, "serverId": server_id}, v2.McpServer)
            else:
                declared = await holder.enter(over_http.serving(name, server, limits))
            tools.declarations.append(declared)

    async def stop(self, *stopping: SessionTools | None) -> None:
        """Cancel the calls that are running. One in a thread cannot be, so the wait for them is bounded."""
        holders = []
        for tools in stopping:
            if tools is not None and tools in self._serving:
                self._serving.remove(tools)
                holders += tools.holders
                for server_id in tools.by_id:
                    del self._by_id[server_id]
        for holder in holders:
            holder.close()
        if holders:
            with anyio.move_on_after((self._settings.limits or Limits()).close_grace, shield=True):
                for holder in holders:
                    try:
                        await holder.aclose()
                    except Exception as error:
                        log_failure("stopping an MCP server", error)

    def stop_all(self) -> Awaitable[None]:
        return self.stop(*self._serving)

    def answer(self, link: AgentLink, message: McpMessage) -> Awaitable[dict[str, Any]]:
        if (server := self._by_id.get(message.server_id)) is None:
            raise RpcError(Code.NOT_FOUND, "Unknown MCP server", {"serverId": message.server_id})
        return server.answer(link.connection, message)


def as_tools(given: Sequence[ClientTool]) -> Sequence[ClientTool]:
    if not isinstance(given, list | tuple):
        raise UsageError("tools takes a list of functions and of servers of the mcp package")
    return tuple(given)


def _check_names(own: Sequence[v2.McpServer], others: Sequence[v2.McpServer]) -> None:
    taken = {codec.to_wire(server).get("name") for server in others}
    for server in own:
        if (name := codec.to_wire(server)["name"]) in taken:
            raise UsageError(f"two of the session's MCP servers are named {name!r}")
        taken.add(name)
