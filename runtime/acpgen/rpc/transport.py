"""What a connection needs from whatever carries its messages."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from acpgen.rpc.limits import Limits

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from acpgen.rpc.method import Bindings

REMOTE_CLIENT = "ACPGEN_REMOTE_CLIENT"
"""An environment variable. It tells an agent on stdio that it is being served to a client on another machine."""


class Inbox(ABC):
    """Where a transport puts the messages that it receives."""

    full = False
    """True while the transport should stop reading. One more read's worth of messages is still taken."""

    @abstractmethod
    def put_nowait(self, message: bytes) -> None:
        """Take one whole message, valid or not. This never raises, and may be called from an event loop callback."""

    @abstractmethod
    def put_oversize(self, head: bytes, tail: bytes) -> None:
        """Take note of a message that was too large to keep, given its first and last bytes."""

    @abstractmethod
    async def wait_for_room(self) -> None:
        """Return once `full` is false."""

    async def put(self, message: bytes) -> None:
        """Take one whole message, then wait until there is room for more."""
        self.put_nowait(message)
        if self.full:
            await self.wait_for_room()


class Transport(ABC):
    """Moves whole messages, as bytes and in order, for one connection.

    The connection calls `open`, then `receive` in one task and `send` in another, and `aclose` last, also when
    `open` failed. A failure should be a `ConnectionClosed` that names its cause; open calls fail with it.
    """

    write_through = False
    """Whether a sender waits until its message is written. Otherwise it waits only while the queue is full."""

    repeats_initialize = True
    """Whether `initialize` can be sent again on the same connection."""

    remote = False
    """Whether the peer is reached over a network, and so may not see this machine's files."""

    carries_agent = True
    """False if only a client can use this end."""

    bindings: "Sequence[Bindings]" = ()
    """On a client, the tables of the versions that may be spoken. Set before `open`."""

    cause: BaseException | None = None
    """What ended the connection, such as a `LimitError`, unless it closed normally. Set before `aclose`."""

    async def open(self, limits: Limits, tasks: "TaskGroup") -> None:  # noqa: B027
        """Connect. Work started in `tasks` is cancelled after `aclose`, and must not raise."""

    @abstractmethod
    async def receive(self, inbox: Inbox) -> None:
        """Put each incoming message into `inbox`.

        Return when the peer has no more to say but may still be listening. Raise when the peer is gone.
        """

    @abstractmethod
    async def send(self, messages: Sequence[bytes]) -> None:
        """Write the messages. Calls never overlap, and are cancelled only when the connection closes."""

    def try_send(self, message: bytes) -> bool:
        """Write one message now, if that needs no waiting. This is optional, never raises, and never overlaps `send`.

        After False, the same message comes first in the next `send`.
        """
        return False

    @abstractmethod
    async def aclose(self) -> None:
        """Release everything, in bounded time. `receive` may still be running, and is cancelled afterwards."""

    def another(self) -> "Transport | None":
        """A new, unopened transport to the same peer, if there can be one."""
        return None
