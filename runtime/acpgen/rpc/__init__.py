"""JSON-RPC for both roles: framing, codec, connection, negotiation, limits and errors."""

from acpgen.rpc.agent import AgentSource, bindings_of, serve
from acpgen.rpc.client import negotiate
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import (
    AcpError,
    CapabilityError,
    Code,
    ConnectionClosed,
    DecodeError,
    EncodeError,
    LimitError,
    MissingExtraError,
    ProcessError,
    ProtocolError,
    RemoteError,
    RpcError,
    UsageError,
    UserCodeError,
    VersionError,
)
from acpgen.rpc.handler import Reply
from acpgen.rpc.incoming import after_response, left_out, raw_params, request_id
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Method, Notification, Request
from acpgen.rpc.opening import Opening
from acpgen.rpc.transport import Inbox, Transport

__all__ = [
    "AcpError",
    "AgentSource",
    "CapabilityError",
    "Code",
    "Connection",
    "ConnectionClosed",
    "DecodeError",
    "EncodeError",
    "Inbox",
    "LimitError",
    "Limits",
    "Method",
    "MissingExtraError",
    "Notification",
    "Opening",
    "ProcessError",
    "ProtocolError",
    "RemoteError",
    "Reply",
    "Request",
    "RpcError",
    "Transport",
    "UsageError",
    "UserCodeError",
    "VersionError",
    "after_response",
    "bindings_of",
    "left_out",
    "negotiate",
    "raw_params",
    "request_id",
    "serve",
]
