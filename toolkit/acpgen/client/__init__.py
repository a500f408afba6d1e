"""A client for any agent, written once for ACP v1 and v2. `acpgen.client.blocking` is the same without `await`."""

from importlib import import_module
from typing import TYPE_CHECKING

from acpgen.client.agent import AgentConnection
from acpgen.client.connecting import connect
from acpgen.client.lifting import patch_text
from acpgen.client.permissions import Decision, Permission, Policy, allow_all, allow_kinds, refuse_all
from acpgen.client.records import Compaction, Message, Subagent, Terminal, ToolCall, Usage
from acpgen.client.session import Session
from acpgen.client.sign_in import SignInRequired
from acpgen.client.stream import Stream
from acpgen.client.turns import Prompt, Turn
from acpgen.client.view import View

if TYPE_CHECKING:
    from acpgen.client.files import Files
    from acpgen.client.terminals import Terminals
else:

    def __getattr__(name: str) -> object:
        if name not in ("Files", "Terminals"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)


__all__ = [
    "AgentConnection",
    "Compaction",
    "Decision",
    "Files",
    "Message",
    "Permission",
    "Policy",
    "Prompt",
    "Session",
    "SignInRequired",
    "Stream",
    "Subagent",
    "Terminal",
    "Terminals",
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
