"""Write an agent once, and serve ACP v1 and v2 on any transport."""

from acpgen.agent.app import Agent
from acpgen.agent.declared import StopReason
from acpgen.agent.memory import MemoryStore
from acpgen.agent.peer import Peer
from acpgen.agent.session import Session
from acpgen.agent.store import Entry, SessionLost, SessionNotFound, SessionRecord, Store, StoreError
from acpgen.agent.tool import CommandResult, Tool, ToolKind
from acpgen.agent.turn import Turn

__all__ = [
    "Agent",
    "CommandResult",
    "Entry",
    "MemoryStore",
    "Peer",
    "Session",
    "SessionLost",
    "SessionNotFound",
    "SessionRecord",
    "StopReason",
    "Store",
    "StoreError",
    "Tool",
    "ToolKind",
    "Turn",
]
