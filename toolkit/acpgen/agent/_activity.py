"""What a running turn has open, and the state that follows from it."""

from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from itertools import count
from typing import Any

from acpgen import v2
from acpgen._shared.client_link import ClientLink
from acpgen.agent._declared import Declared
from acpgen.agent._journal import Journal
from acpgen.agent._session import Session
from acpgen.agent._updates import Updates
from acpgen.agent.store import SessionRecord
from acpgen.rpc import codec
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import AcpError, ConnectionClosed, UsageError

_RUNNING, _WAITING = v2.RunningStateUpdate(), v2.RequiresActionStateUpdate()
_RUNNING_JSON, _WAITING_JSON = codec.encode(_RUNNING), codec.encode(_WAITING)


class ToolIds:
    """Keeps the ids that a framework gives its tool calls unique in a session. Models repeat them from turn to turn."""

    def __init__(self, journal: Journal, saved_length: int) -> None:
        self._journal = journal
        self._unread = saved_length
        self._used: dict[str, Iterator[int]] = {}

    def start_again(self) -> None:
        """For an agent that is about to tell the whole conversation again, with the same ids as before."""
        self._used.clear()

    async def unique(self, wanted: str) -> str:
        if self._unread:
            async with aclosing(self._journal.read(self._unread)) as history:
                async for _, update in history:
                    if isinstance(update, v2.ToolCallUpdate):
                        self._used.setdefault(update.tool_call_id, count(2))
            self._unread = 0
        found = wanted
        while found in self._used:
            found = f"{wanted}#{next(self._used[wanted])}"
        self._used[found] = count(2)
        return found


class TurnContext:
    """What all the turns of one open session share."""

    def __init__(
        self, declared: Declared, link: ClientLink, session: Session[Any], record: SessionRecord, journal: Journal
    ) -> None:
        self.declared = declared
        self.link = link
        self.session = session
        self.permissions = record.permissions
        self.tool_ids = ToolIds(journal, record.length)
        self.cancellable_calls: dict[tuple[str, str], Callable[[], None]] = {}
        """By the id of the session, which may be a child, and the id of the call."""
        self.children: dict[str, Callable[[], None]] = {}
        """What cancels each running child session."""


class Activity:
    """The work of one turn, or of one child session."""

    def __init__(self, context: TurnContext, updates: Updates, parent: "Activity | None" = None) -> None:
        self.context = context
        self.updates = updates
        self.session_id = updates.writer.session_id
        self.open = True
        self.block = updates.connection.cancellable()
        """The agent's code runs inside this."""
        self.outer_block: Cancellable | None = None
        """That of the request, which `$/cancel_request` and the end of the connection cancel."""
        self.items: dict[str, Callable[[], None]] = {}
        """The open tool calls and child sessions by id, each with what ends it as cancelled."""
        self.usage: dict[str, int] = {}
        self.waiting = False
        """Whether the last state that was reported is `requires_action`."""
        self._parent = parent
        self._waits = 0

    @property
    def cancelled(self) -> bool:
        """For any thread."""
        return (
            self.block.cancel_called
            or (self.outer_block is not None and self.outer_block.cancel_called)
            or (self._parent is not None and self._parent.cancelled)
        )

    def check_open(self) -> None:
        if not self.open:
            raise UsageError("this turn has ended; between turns, use session.send")

    def add_usage(self, counts: dict[str, int]) -> None:
        """A child session's tokens count for the turn that it works for."""
        if self._parent:
            self._parent.add_usage(counts)
        else:
            self.usage |= {name: self.usage.get(name, 0) + count for name, count in counts.items()}

    def begin(self) -> None:
        self.updates.report(_RUNNING, _RUNNING_JSON)
        while self.updates.for_next_turn:
            self.updates.tell(self.updates.for_next_turn.pop(0))

    def end(self) -> None:
        """End whatever a task that outlives the turn has left open."""
        self.open = False
        self.updates.journal.interrupt()
        while self.items:
            with suppress(AcpError):
                self.items.popitem()[1]()

    @contextmanager
    def waiting_for_user(self) -> Iterator[None]:
        self.check_open()
        with self._parent.waiting_for_user() if self._parent else nullcontext():
            self._waits += 1
            try:
                self.report()
                yield
            finally:
                self._waits -= 1
                with suppress(ConnectionClosed):
                    self.report()

    def report(self, *, speaking: bool = False) -> None:
        """Say `requires_action` only while nothing open could make progress. No message may be sent in that state."""
        waiting = not speaking and self._waits >= max(1, len(self.items))
        if waiting != self.waiting and self.open and not self.cancelled:
            self.waiting = waiting
            if waiting:
                self.updates.journal.interrupt()  # The next piece of text must come by the path that calls this.
            self.updates.report(*((_WAITING, _WAITING_JSON) if waiting else (_RUNNING, _RUNNING_JSON)))
