"""The agent's end of a connection."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from acpgen.rpc._negotiation import AgentHandshake
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import LimitError, UsageError
from acpgen.rpc.handler import Handler
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Bindings
from acpgen.rpc.transport import Transport

Maker = Callable[[], Handler[Any]]


class MultiVersionAgent(Protocol):
    """An object that can make a handler for each of several protocol versions."""

    def acp_makers(self) -> Mapping[int, Maker]:
        """By version, what makes one connection's handler. Only the chosen version's is called."""

    def acp_all_bindings(self) -> list[Bindings]: ...


AgentSource = type[Handler[Any]] | Handler[Any] | MultiVersionAgent
"""A generated `Agent` subclass, an instance of one (good for one connection at a time), or an `acpgen.agent.Agent`."""


def _makers(agents: tuple[AgentSource, ...]) -> dict[int, Maker]:
    makers: dict[int, Maker] = {}
    for agent in agents:
        found: Mapping[int, Maker]
        if getattr(agent, "acp_peer", None) == "client" and isinstance(agent, type | Handler):
            found = {agent.acp_bindings.version: agent if isinstance(agent, type) else partial(_itself, agent)}
        elif hasattr(agent, "acp_makers"):
            found = agent.acp_makers()
        else:
            raise UsageError(f"{agent!r} is not an agent: give a subclass of a generated Agent, or an instance")
        if twice := makers.keys() & found.keys():
            raise UsageError(f"two agents were given for protocol version {min(twice)}")
        makers |= found
    if not makers:
        raise UsageError("give at least one agent")
    return makers


def _itself(agent: Handler[Any]) -> Handler[Any]:
    return agent


def bindings_of(*agents: AgentSource) -> list[Bindings]:
    """The tables of every version that these agents speak."""
    _makers(agents)  # Refuses what is not an agent.
    return [
        bindings
        for agent in agents
        for bindings in ([agent.acp_bindings] if isinstance(agent, type | Handler) else agent.acp_all_bindings())
    ]


async def serve(
    transport: Transport,
    *agents: AgentSource,
    limits: Limits | None = None,
    strict: bool = False,
    caller: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> None:
    """Be the agent on one connection until it ends. Give one agent a protocol version; `initialize` picks one.

    Raises:
        ConnectionClosed: The transport could not be opened.
        LimitError: The peer passed a limit that ends the connection.
    """
    makers = _makers(agents)
    if not transport.carries_agent:
        raise UsageError("only a client can use this transport; an agent dials in with a ws:// or wss:// URL")
    connection = Connection(transport, limits=limits, strict=strict, caller=caller, headers=headers)
    AgentHandshake(connection, makers)
    async with connection.running():
        await connection.wait_closed()
    if connection.error and isinstance(connection.error.__cause__, LimitError):
        raise connection.error.__cause__
