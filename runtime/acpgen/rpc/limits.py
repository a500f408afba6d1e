"""Every limit of a connection."""

import msgspec

from acpgen.rpc.errors import UsageError

MIB = 1 << 20


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """Bounds on what a connection holds and how long it waits. Sizes are bytes and times are seconds."""

    max_message_bytes: int = 64 * MIB
    """The largest message, in either direction."""

    max_requests: int = 1024
    max_request_bytes: int = 256 * MIB
    """Requests being handled at once. Further ones wait in the incoming queue."""

    max_incoming: int = 4096
    max_incoming_bytes: int = 16 * MIB
    """Messages waiting for a handler. When there are more, reading pauses and so slows the peer."""

    max_backlog: int = 100_000
    max_backlog_requests: int = 10_000
    max_backlog_bytes: int = 256 * MIB
    """The same queue while handlers await the peer, when reading cannot pause. More ends the connection."""

    max_outgoing: int = 1024
    max_outgoing_bytes: int = 1 * MIB
    """Messages waiting for the transport. When there are more, senders wait."""

    order_timeout: float = 1.0
    """How long a request waits behind one notification handler before it starts regardless."""

    stall_timeout: float = 60.0
    """How long the peer may leave our output unread while our own queue is full, before the connection ends."""

    close_grace: float = 5.0
    """How long handlers may go on after the peer's end of input."""

    cancel_grace: float = 5.0
    """On asyncio, how long cancelled code may clean up. After that, each `await` in it is cancelled too."""

    flush_timeout: float = 2.0
    """How long closing waits for cancelled handlers to send their last messages, and for the peer to take them."""

    exit_grace: float = 2.0
    terminate_grace: float = 5.0
    """How long a child process gets after its stdin closes, and then after SIGTERM."""

    max_body_bytes: int = 16 * MIB
    """The largest HTTP request body that an endpoint takes."""

    max_connections: int = 4096
    """Connections to one endpoint."""

    max_streams: int = 1024
    max_client_streams: int = 64
    """Session streams of one HTTP connection: those that an endpoint keeps, and those that a client opens."""

    max_pending_bytes: int = 16 * MIB
    """Events of one HTTP connection that wait for a reader. When there are more, the agent waits."""

    max_unconfirmed_bytes: int = 64 * MIB
    """Output on HTTP/2 under an ASGI server, which may buffer it all, before the client must show that it reads."""

    max_tail_bytes: int = 16 * MIB
    max_total_tail_bytes: int = 256 * MIB
    """Events that an endpoint keeps after writing them, so that a cut stream can be resumed: of one stream, and all."""

    resume_timeout: float = 30.0
    """How long an HTTP client tries to resume a cut stream, or to repeat a cut POST."""

    initialize_timeout: float = 30.0
    """How long a remote connection may take to connect, and to get through `initialize`."""

    idle_timeout: float = 1800.0
    """How long an endpoint keeps a WebSocket that carries no messages."""

    abandon_timeout: float = 60.0
    """How long an endpoint keeps an HTTP connection that has no open stream and makes no request."""

    keepalive_interval: float = 15.0
    silence_timeout: float = 90.0
    """How often a quiet link shows a sign of life, and how long a client waits for one."""

    shutdown_timeout: float = 5.0
    """How long an endpoint takes to shut down, at most."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if not getattr(self, name) > 0:
                raise UsageError(f"Limits.{name} must be above zero")
