"""A client for any agent, with one API for ACP v1 and v2. `acpgen.client.blocking` is the same without `await`."""

from importlib import import_module
from typing import TYPE_CHECKING

from acpgen._shared.diffs import patch_text
from acpgen._shared.records import Compaction, Message, Subagent, Terminal, ToolCall, Usage
from acpgen._shared.view import View
from acpgen.client._agent import AgentConnection
from acpgen.client._calls import SignInRequired
from acpgen.client._connect import connect
from acpgen.client._permissions import Decision, Permission, Policy, allow_all, allow_kinds, refuse_all
from acpgen.client._session import Session
from acpgen.client._settings import Elicitor
from acpgen.client._sign_in import SignInCommand
from acpgen.client._stream import Stream
from acpgen.client._tools.session_tools import ClientTool
from acpgen.client._turn import Prompt, TokenUsage, Turn

if TYPE_CHECKING:
    from acpgen._shared.commands import Terminals
    from acpgen._shared.files import Files
else:

    def __getattr__(name: str) -> object:
        if (module := {"Files": "files", "Terminals": "commands"}.get(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"acpgen._shared.{module}"), name)


__all__ = [
    "AgentConnection",
    "ClientTool",
    "Compaction",
    "Decision",
    "Elicitor",
    "Files",
    "Message",
    "Permission",
    "Policy",
    "Prompt",
    "Session",
    "SignInCommand",
    "SignInRequired",
    "Stream",
    "Subagent",
    "Terminal",
    "Terminals",
    "TokenUsage",
    "ToolCall",
    "Turn",
    "Usage",
    "View",
    "allow_all",
    "allow_kinds",
    "connect",
    "patch_text",
    "refuse_all",
]
