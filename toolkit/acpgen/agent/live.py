"""A session while it is open on a connection: the one way out for its updates, its replay, and its close."""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from threading import get_ident
from typing import TYPE_CHECKING, Any

import anyio

from acpgen import v2
from acpgen._shared.content import FINAL
from acpgen.agent.journal import Chunk, Journal, Stream, Update
from acpgen.agent.session import Session
from acpgen.agent.store import Entry, SessionLost, SessionRecord, StoreError
from acpgen.agent.turns import Turns
from acpgen.agent.voice import Voice
from acpgen.rpc.errors import CapabilityError, LimitError, UsageError
from acpgen.rpc.log import log, log_failure

if TYPE_CHECKING:
    from acpgen.agent.sessions import Sessions

_SAVE_INTERVAL = 1.0
_NOT_HISTORY = (v2.Notice, v2.AvailableCommandsUpdate)
_OWNED = v2.StateUpdate | v2.ReplayComplete | v2.ConfigOptionUpdate
_USERS: set[type] = set()
"""The classes that have passed `check_users`, whose tests against unions cost as much as the encoding."""
_WHOLE: dict[type, Any] = {
    v2.UserMessageChunk: v2.UserMessage,
    v2.AgentMessageChunk: v2.AgentMessage,
    v2.AgentThoughtChunk: v2.AgentThought,
}


class Live:
    def __init__(
        self, sessions: "Sessions", record: SessionRecord, saved_state: Any, mcp_servers: Sequence[v2.McpServer]
    ) -> None:
        self._sessions = sessions
        self.declared = declared = sessions.declared
        self.peer = sessions.peer
        self.connection = self.peer.connection
        self.record = record
        record.config = {
            option_id: value if option.allows(value := record.config.get(option_id, "")) else option.default
            for option_id, option in declared.options.items()
        }
        self.journal = Journal(declared.store, record, saved_state, self.connection.limits.max_message_bytes)
        self.session: Session[Any] = Session(self, self.journal.load_state(declared.state), mcp_servers)
        self.warned = sessions.warned
        self.voice: Voice = sessions.voice(self)
        self.turns = Turns(self)
        self.changed = self.connection.backend.bell()
        self.state: v2.StateUpdate = v2.IdleStateUpdate()
        self.held = False
        """Whether a replay is holding back live updates (SES-3)."""
        self.closing = self.closed = False
        self.lost: SessionLost | None = None
        self._early: deque[Any] | None = deque()
        """What waits for the response that opens the session."""
        self._unfinished: set[str] = set()
        self._lifespan: anyio.CancelScope | None = None
        self.handed_over = False
        """Whether the store should keep it open after the close, for the writer who is about to claim it."""
        self._saving = self._may_end = False
        self._key = (get_ident(), record.id)
        sessions.open[record.id] = declared.open_sessions[self._key] = self

    # Sending

    def check_users(self, update: object) -> None:
        """Raise unless the agent's own code may send this."""
        if type(update) not in _USERS:
            if isinstance(update, _OWNED):
                raise UsageError(f"the library sends {type(update).__name__} itself")
            if not isinstance(update, v2.SessionUpdate):
                raise UsageError(f"give an update of acpgen.v2, not {type(update).__module__}.{type(update).__name__}")
            _USERS.add(type(update))

    async def send(self, update: Update) -> None:
        """Keep an update in the history, and send it in the connection's version."""
        if self.held:
            await self.until_free()
        entry = None if isinstance(update, _NOT_HISTORY) else self.journal.entry(update)
        messages = self.voice.translate(update, entry)
        if entry is not None:
            self.journal.add(entry)
            _track(self._unfinished, update)
        await self.post(messages)

    async def post(self, messages: Iterable[Any]) -> None:
        """Send notifications that are in the connection's version already."""
        if self.held:
            await self.until_free()
        if self.closed:  # SES-6
            raise UsageError("this session is closed")
        if self._early is not None:
            self._early += messages
        else:
            for message in messages:
                await self.connection.notify(self.voice.method, message)

    async def report(self, state: v2.StateUpdate) -> None:
        await self.until_free()
        self.state = state
        await self.post(self.voice.state(state))

    def stream(self, kind: type[Chunk], message_id: str) -> Stream:
        stream = Stream(kind, message_id)
        [stream.params] = self.voice.translate(stream.chunk(v2.TextContent(text="")))
        stream.block = stream.params.update.content
        return stream

    async def until_free(self) -> None:
        while self.held:
            await self.changed.wait()

    async def announce(self) -> None:
        """Once the client knows of the session, send what has waited for that."""
        while self._early and not self.closed:
            await self.connection.notify(self.voice.method, self._early.popleft())
        self._early = None
        self.turns.wake()

    async def announce_again(self) -> None:
        await self.until_free()
        if not self.closing:
            await self.post(self.voice.opened())

    @property
    def announced(self) -> bool:
        return self._early is None

    # Saving

    def keep_saving(self) -> None:
        """Save now and then while there is work, to bound what a kill loses and to notice another node's takeover."""
        if not (self._saving or self.closing):
            self._saving = True
            self.connection.start_soon(self._save_now_and_then)

    async def _save_now_and_then(self) -> None:
        backlog, failures = self.connection.backend.bell(), 0
        self.journal.on_backlog = backlog.ring
        try:
            while not self.closing and (self.turns.running or self.journal.unsaved):
                with anyio.move_on_after(_SAVE_INTERVAL * 2 ** min(failures, 5)):
                    await (anyio.sleep_forever() if failures else backlog.wait())
                try:
                    if self.journal.unsaved and not self.closing:
                        await self.save()
                    failures = 0
                except (StoreError, SessionLost):
                    failures += 1
        finally:
            self._saving = False

    async def save(self, prompt: Entry | None = None) -> None:
        try:
            await self.journal.save(prompt)
        except SessionLost as error:
            self.lost = error
            self.close()
            raise

    async def configure(self, option_id: str, value: str | bool) -> None:
        config = self.record.config
        before, config[option_id] = config[option_id], value
        try:
            await self.save()
        except BaseException:
            config[option_id] = before
            raise

    # Resuming

    async def catch_up(self, *, replay: bool, length: int | None) -> None:
        """Send what goes before a resume's response (SES-2, SES-3). `length` is None if it was open already."""
        notify, voice = self.connection.notify, self._sessions.voice(self, replaying=True)
        self.held = True
        try:
            if replay:
                if length is None:
                    self.journal.interrupt()
                    await self.save()
                await self._replay(voice, self.record.length if length is None else length)
            # The last stop reason tells a client that lost its connection whether the turn was finished (TURN-7).
            idle = v2.IdleStateUpdate(stop_reason=self.record.stop_reason)
            state = idle if isinstance(self.state, v2.IdleStateUpdate) else self.state
            for message in voice.resumed(state, replayed=replay):
                await notify(voice.method, message)
        finally:
            self.held = False
            self.changed.ring()

    async def _replay(self, voice: Voice, length: int) -> None:
        async def tell(update: Update) -> None:
            try:
                for message in voice.translate(update):
                    await self.connection.notify(voice.method, message)
            except (CapabilityError, LimitError) as error:
                log.warning("left an update out of a replay: %s", error)

        begun: set[tuple[type, str]] = set()
        unfinished: set[str] = set()
        async with aclosing(self.journal.read(length)) as history:
            async for update in history:
                whole = _WHOLE.get(type(update), type(update))
                if (message_id := getattr(update, "message_id", None)) and (whole, message_id) not in begun:
                    begun.add((whole, message_id))
                    if whole is not type(update):  # SES-4
                        await tell(whole(message_id=message_id, content=[]))
                _track(unfinished, update)
                await tell(update)
        for tool_call_id in sorted(unfinished - self._unfinished):  # The process that ran them was killed.
            await tell(v2.ToolCallUpdate(tool_call_id=tool_call_id, status="failed"))
        if self.record.user_title:
            await tell(v2.SessionInfoUpdate(title=self.record.user_title))

    # Life

    async def enter(self) -> None:
        """Run the agent's lifespan up to its yield, in a task that keeps it until the session closes."""
        if (lifespan := self.declared.lifespan) is None:
            return
        outcome: list[Exception | None] = []
        scope = self._lifespan = anyio.CancelScope()

        async def keep() -> None:
            try:
                with scope:
                    async with asynccontextmanager(lifespan)(self.session) as self.session.resources:
                        outcome.append(None)
                        self.changed.ring()
                        while not self._may_end:
                            await self.changed.wait()
            except Exception as error:
                if outcome:
                    log_failure("a session's lifespan", error)
                outcome.append(error)
            finally:
                self._lifespan = None
                self.changed.ring()

        self.connection.spawn(keep)
        try:
            while self._lifespan and not outcome:
                await self.changed.wait()
        finally:
            if not outcome:
                scope.cancel()
        if failure := outcome[0] if outcome else SessionLost(self.record.id):
            raise failure

    def close(self) -> None:
        """Begin to close, from any task (SES-6)."""
        if not self.closing:
            self.closing = True
            self.turns.cancel()
            self.connection.spawn(self._close)

    async def wait_closed(self) -> None:
        while not self.closed:
            await self.changed.wait()

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                while self.turns.queue:
                    await self.changed.wait()
                self._may_end = True
                self.changed.ring()
                if self._lifespan:
                    self._lifespan.deadline = anyio.current_time() + self.connection.limits.close_grace
                while self._lifespan:
                    await self.changed.wait()
                try:
                    await self.save_everything()
                finally:
                    if not self.handed_over:
                        await self.declared.store.release(self.record)
            except Exception as error:
                log_failure("closing a session", error)
            finally:
                self.closed = True
                self.changed.ring()
                if self._sessions.open.get(self.record.id) is self:
                    del self._sessions.open[self.record.id]
                if self.declared.open_sessions.get(self._key) is self:
                    del self.declared.open_sessions[self._key]

    async def save_everything(self) -> None:
        """The last save of a session. If the state cannot be kept, the history still is."""
        try:
            self.journal.keep_state(self.session.state, self.declared.state)
        except Exception as error:  # The class's own validators may raise anything.
            log_failure("saving a session's state", error)
        if self.journal.unsaved and not self.lost:
            with suppress(SessionLost):
                await self.journal.save()


def _track(unfinished: set[str], update: Update) -> None:
    if isinstance(update, v2.ToolCallUpdate) and update.status:
        (unfinished.discard if update.status in FINAL else unfinished.add)(update.tool_call_id)
