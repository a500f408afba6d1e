"""Tools for testing agents, clients and transports, with no process and no socket."""

from importlib import import_module
from typing import TYPE_CHECKING

from acpgen.testing.memory import connect, serving
from acpgen.testing.scripted import Disconnect, Hang, ScriptedAgent, Stop, UseTool

if TYPE_CHECKING:
    from acpgen.testing.transport_suite import TransportSuite
else:

    def __getattr__(name: str) -> object:
        if name != "TransportSuite":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.transport_suite").TransportSuite


__all__ = ["Disconnect", "Hang", "ScriptedAgent", "Stop", "TransportSuite", "UseTool", "connect", "serving"]
