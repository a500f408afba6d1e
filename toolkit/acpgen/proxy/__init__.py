"""Programs that stand between a client and an agent: `Proxy` runs hooks on their messages."""

from acpgen.proxy._edits import Edit
from acpgen.proxy._message import Message, Peer, Reply
from acpgen.proxy._proxy import Proxy

__all__ = ["Edit", "Message", "Peer", "Proxy", "Reply"]
