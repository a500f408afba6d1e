"""A session while it is open on a connection: its parts, and the order in which they start and stop."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property, partial
from typing import Any

import anyio

from acpgen import v2
from acpgen._shared.client_link import ClientLink
from acpgen.agent._activity import Activity, TurnContext
from acpgen.agent._declared import Declared, Resource
from acpgen.agent._journal import Journal
from acpgen.agent._output import History
from acpgen.agent._own_sessions import OwnCatalog
from acpgen.agent._peer import Peer
from acpgen.agent._prompts import LAST_ERROR, Prompts
from acpgen.agent._replay import replay
from acpgen.agent._saver import Saver
from acpgen.agent._session import Session
from acpgen.agent._session_setup import SessionSetup
from acpgen.agent._settings import Settings
from acpgen.agent._updates import ReplayUpdates, Updates
from acpgen.agent.store import SessionLost, SessionRecord, Store, StoreError
from acpgen.rpc import codec
from acpgen.rpc.backend import Condition
from acpgen.rpc.log import log, log_failure
from acpgen.rpc.opening import DetachedContext

_FIRST_RETRY, _SLOWEST_RETRY = 0.1, 2.0


class OpenSession:
    """Its updates are held back until the request that opens it has been answered."""

    closing = closed = False
    handed_over = False
    """Whether the store should keep it open after the close, for the writer who is about to claim it."""
    saving_late = False
    """Whether it has closed with output that the store could not take yet."""

    _resource_context: DetachedContext | None = None
    _on_closed: Condition | None = None

    def __init__(
        self,
        declared: Declared,
        link: ClientLink,
        peer: Peer,
        catalog: Store | OwnCatalog,
        record: SessionRecord,
        saved_state: bytes | None,
        forget: Callable[["OpenSession"], None],
    ) -> None:
        self._declared = declared
        self._link = link
        self._catalog = catalog
        self._forget = forget
        self._resources: dict[Resource[Any], Any] = {}
        connection, store = link.connection, catalog if isinstance(catalog, Store) else None
        journal = Journal(store, record, saved_state, connection.limits.max_message_bytes)
        state = journal.load_state(declared.state)
        self.record = record
        self.saver = Saver(
            connection,
            journal,
            durable=store is not None and store.durable,
            on_lost=self.close,
            on_saved=partial(catalog.save, record) if isinstance(catalog, OwnCatalog) else None,
        )
        self.settings = Settings(declared.options, declared.commands, record.config)
        self.updates = Updates(connection, link.writer(record.id), self.saver, held=True)
        self.session: Session[Any] = Session(peer, record, state, self.settings, self.updates, self._resources)

    # Many sessions never get a prompt, so what turns need is made at the first one.

    @cached_property
    def context(self) -> TurnContext:
        return TurnContext(self._declared, self._link, self.session, self.record, self.saver.journal)

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.context, self.record, self.settings, self.updates)

    # Starting

    async def start(self, setup: SessionSetup) -> None:
        """Run the lifespan and the other resources up to their yields, in a task that keeps them until the close."""
        await self.restate(setup)
        if self._declared.resources:
            self._resource_context = DetachedContext()
            await self._resource_context.enter(self._all_resources())
            if self.closing:
                raise SessionLost(self.record.id)

    async def restate(self, setup: SessionSetup) -> None:
        session = self.session
        session.mcp_servers, session.system_prompt, session.meta = setup.mcp_servers, setup.system_prompt, setup.meta
        if (notice := setup.notice()) and self._link.offers("notice"):
            self.updates.tell(notice)
        if self.record.additional_directories != setup.directories:
            self.record.additional_directories = setup.directories
            await self.saver.save()

    def can_stay_open(self, setup: SessionSetup) -> bool:
        """For a resume. A lifespan must run again to see what has changed, but not at the cost of a turn."""
        before = (self.session.mcp_servers, self.record.additional_directories, self.session.system_prompt)
        same = before == (setup.mcp_servers, setup.directories, setup.system_prompt)
        return not self.closing and (same or self.prompts.busy or not self._declared.resources)

    @asynccontextmanager
    async def _all_resources(self) -> AsyncIterator[None]:
        connection = self._link.connection
        with connection.cancellable() as block:
            async with AsyncExitStack() as stack:
                for resource in self._declared.resources:
                    manager = asynccontextmanager(resource.function)(self.session)
                    self._resources[resource] = await stack.enter_async_context(manager)
                    if resource is self._declared.lifespan:
                        self.session.resources = self._resources[resource]
                try:
                    yield
                finally:
                    block.cancel_after(connection.limits.close_grace)

    # Resuming

    async def catch_up(self, *, with_history: bool, length: int | None) -> None:
        """Send what goes before a resume's response. The caller holds the live updates back.

        `length` is that of the history when the session was claimed, or None if it was open already.
        """
        state, writer = self._state(), self._link.new_writer(self.record.id, live=False)
        if with_history and isinstance(self._catalog, OwnCatalog):
            updates = ReplayUpdates(self._link.connection, writer, self.record)
            self.context.tool_ids.start_again()
            activity = Activity(self.context, updates)
            try:
                await self._catalog.sessions.replay(self.session, History(activity))
            finally:
                activity.end()
        elif with_history:
            running = self.updates.unfinished_calls | self.context.children.keys()
            if length is None:
                await self.saver.save()
                length = self.record.length
            await replay(self._link.connection, writer, self.saver.journal, length, running)
        last: list[v2.SessionUpdate] = [v2.SessionInfoUpdate(title=title)] if (title := self.session.title) else []
        for update in [*last, *([v2.ReplayComplete()] if with_history else ()), state]:
            for params in writer.notifications(update):
                await self._link.connection.notify(writer.method, params)

    def _state(self) -> v2.StateUpdate:
        """How the last turn ended tells a client that lost its connection whether that turn was finished."""
        if self.updates.state is not None and not isinstance(self.updates.state, v2.IdleStateUpdate):
            return self.updates.state
        error = self.record.meta.get(LAST_ERROR) if self.record.stop_reason == "error" else None
        return v2.IdleStateUpdate(stop_reason=self.record.stop_reason, error=error and codec.from_wire(error, v2.Error))

    # Closing

    def close(self) -> None:
        """Begin to close, from any task."""
        if not self.closing:
            self.closing = True
            self.prompts.cancel()
            self._link.connection.spawn(self._close)

    async def wait_closed(self) -> None:
        while not self.closed:
            self._on_closed = self._on_closed or self._link.connection.backend.condition()
            await self._on_closed.wait()

    async def save_last(self) -> None:
        await self.saver.save_last(self.session.state, self._declared.state)

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                self.updates.release(every_hold=True)
                await self.prompts.wait_idle()
                if self._resource_context:
                    try:
                        await self._resource_context.aclose()
                    except Exception as error:
                        log_failure("a session's lifespan", error)
                try:
                    await self.save_last()
                except StoreError:
                    self.saving_late = True
                    self._link.connection.backend.detach(self._save_late)
                finally:
                    if not self.handed_over:
                        await self._catalog.release(self.record)
            except Exception as error:
                log_failure("closing a session", error)
            finally:
                self.closed = True
                self.updates.close()
                self._link.forget(self.record.id)
                self._forget(self)
                if self._on_closed:
                    self._on_closed.notify_all()

    async def _save_late(self) -> None:
        """Outlives the connection, and ends once the session is saved, deleted or resumed on another node."""
        log.warning("a session has closed with unsaved output, which is written when the store takes it")
        pause = _FIRST_RETRY
        try:
            while self.saver.journal.unsaved and not self.saver.lost:
                await anyio.sleep(pause)
                pause = min(2 * pause, _SLOWEST_RETRY)
                with suppress(StoreError, SessionLost):
                    if self.saver.journal.unsaved:
                        await self.saver.save()
                        await self._catalog.release(self.record)
        finally:
            if self.saver.journal.unsaved:
                log.warning("the last output of the session %s was never saved", self.record.id)
            self.saving_late = False
            self._forget(self)
