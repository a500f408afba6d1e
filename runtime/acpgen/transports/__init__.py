"""Ways to carry a connection. Each is imported when first used, to keep start-up short."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acpgen.rpc.transport import Inbox as Inbox
    from acpgen.rpc.transport import Transport as Transport
    from acpgen.transports._process import ChildProcess as ChildProcess
    from acpgen.transports._process import spawn as spawn
    from acpgen.transports._remote.remote_client import remote as remote
    from acpgen.transports._remote.target import HttpStatusError as HttpStatusError
    from acpgen.transports._standard import stdio as stdio
    from acpgen.transports._stream import byte_stream as byte_stream
    from acpgen.transports.memory import memory_pair as memory_pair
    from acpgen.transports.runner import run_agent as run_agent
else:
    _HOMES = {
        "ChildProcess": "transports._process",
        "HttpStatusError": "transports._remote.target",
        "Inbox": "rpc.transport",
        "Transport": "rpc.transport",
        "byte_stream": "transports._stream",
        "memory_pair": "transports.memory",
        "remote": "transports._remote.remote_client",
        "run_agent": "transports.runner",
        "spawn": "transports._process",
        "stdio": "transports._standard",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"acpgen.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_HOMES)
