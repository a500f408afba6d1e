"""Write an agent once, and serve ACP v1 and v2 on any transport."""

from importlib import import_module
from typing import TYPE_CHECKING

from acpgen._shared.client_link import CommandResult
from acpgen.agent._app import Agent
from acpgen.agent._declared import Resource
from acpgen.agent._output import History
from acpgen.agent._own_sessions import OwnSessions, SavedSession
from acpgen.agent._peer import Peer, RequestInfo
from acpgen.agent._session import Session
from acpgen.agent._settings import Choice, Command, Option
from acpgen.agent._tool import Tool
from acpgen.agent._turn import Turn
from acpgen.agent.memory import MemoryStore
from acpgen.agent.store import Entry, SessionLost, SessionNotFound, SessionRecord, Store, StoreError, StoreFull
from acpgen.v2 import StopReason, ToolKind

__all__ = [
    "Agent",
    "Choice",
    "Command",
    "CommandResult",
    "Entry",
    "Files",
    "History",
    "MemoryStore",
    "Option",
    "OwnSessions",
    "Peer",
    "RequestInfo",
    "Resource",
    "SavedSession",
    "Session",
    "SessionLost",
    "SessionNotFound",
    "SessionRecord",
    "StopReason",
    "Store",
    "StoreError",
    "StoreFull",
    "Terminals",
    "Tool",
    "ToolKind",
    "Turn",
]

if TYPE_CHECKING:
    from acpgen._shared.commands import Terminals
    from acpgen._shared.files import Files
else:

    def __getattr__(name):
        """Most agents use neither of these, and should not wait for them to load."""
        if module := {"Files": "files", "Terminals": "commands"}.get(name):
            return getattr(import_module(f"acpgen._shared.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
