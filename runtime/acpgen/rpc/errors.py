"""Every exception that acpgen raises.

AcpError
├── RpcError              an error reply; raise it in a handler to choose the reply
│   └── RemoteError       the peer answered a call with an error
├── ProtocolError         the peer broke the protocol
│   ├── DecodeError       a value does not fit its type
│   └── VersionError      the two sides share no protocol version
├── UsageError            this program misused the SDK; nothing was sent
│   ├── CapabilityError   the peer did not advertise the feature
│   ├── EncodeError       an outgoing value is not valid
│   └── MissingExtraError an optional dependency is not installed
├── UserCodeError         a handler raised `SystemExit`, or a `CancelledError` that nobody asked for
├── LimitError            something passed one of the `Limits`
└── ConnectionClosed      the connection has ended, or could not be made
    └── ProcessError      the agent's process could not start, or exited
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from acpgen.codec.errors import AcpError as AcpError
from acpgen.codec.errors import DecodeError as DecodeError
from acpgen.codec.errors import EncodeError as EncodeError
from acpgen.codec.errors import MissingExtraError as MissingExtraError
from acpgen.codec.errors import ProtocolError as ProtocolError
from acpgen.codec.errors import UsageError as UsageError
from acpgen.codec.errors import needs_extra as needs_extra

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if code not in b"\t\n"}


def printable(text: str) -> str:
    """A peer's text with its control characters spelled out, so that it cannot drive a terminal."""
    return text.translate(_CONTROLS)


class Code(IntEnum):
    """The error codes that JSON-RPC and ACP define."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    AUTH_REQUIRED = -32000
    NOT_FOUND = -32002
    UNSUPPORTED_VERSION = -32022


class RpcError(AcpError):
    """An error reply. The code, message and data of one that a handler raises are sent to the peer."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(code, message, data)
        self.code = int(code)
        self.message = message
        self.data = data

    def __str__(self) -> str:
        return f"{printable(self.message)} ({self.code})"


class RemoteError(RpcError):
    """The peer's error reply to a call.

    It describes that call, so one that escapes a handler is an internal error and is not passed on.
    """


class VersionError(ProtocolError):
    """The two sides have no protocol version in common."""


class CapabilityError(UsageError):
    """The message needs a capability that the peer did not advertise."""


class UserCodeError(AcpError):
    """Stands in for a `SystemExit` or a stray `CancelledError`, so that it fails one handler and not the program."""


class LimitError(AcpError):
    """A size, count or time limit was passed. The text names the limit."""


class ConnectionClosed(AcpError):
    """The connection has ended or could not be made."""


class ProcessError(ConnectionClosed):
    """The child process could not start (`exit_code` is None) or has exited."""

    def __init__(self, summary: str, exit_code: int | None = None, stderr: Sequence[str] = ()) -> None:
        super().__init__(summary, exit_code, stderr)
        self.summary = summary
        self.exit_code = exit_code
        self.stderr = tuple(stderr)

    def __str__(self) -> str:
        if not self.stderr:
            return self.summary
        return "\n  ".join([f"{self.summary}; its last stderr lines:", *map(printable, self.stderr)])


def invalid_params(error: DecodeError) -> RpcError:
    """The error reply to a request whose params do not decode."""
    if isinstance(error.__cause__, UnicodeDecodeError):
        return RpcError(Code.PARSE_ERROR, "the message is not valid UTF-8")
    return RpcError(Code.INVALID_PARAMS, f"Invalid params: {error}", {"path": error.json_path})


def lone(error: BaseException) -> BaseException:
    """The exception inside any groups of one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@contextmanager
def ungrouped() -> Iterator[None]:
    """Wrap a task group, so that a lone exception comes out as itself and not as a group of one."""
    try:
        yield
    except BaseExceptionGroup as group:
        error = lone(group)
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context
