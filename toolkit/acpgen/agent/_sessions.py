"""The sessions of one connection: making, resuming, listing and closing them."""

import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from threading import get_ident

import anyio

from acpgen import v2
from acpgen._shared.client_link import ClientLink
from acpgen._shared.values import new_id, same_folder
from acpgen.agent._declared import Declared, invalid
from acpgen.agent._journal import copy_session, now
from acpgen.agent._open_session import OpenSession
from acpgen.agent._own_sessions import EPOCH, LISTED_META, OwnCatalog, OwnSessions
from acpgen.agent._peer import Peer
from acpgen.agent._prompt_text import as_title
from acpgen.agent._session_setup import SessionSetup, directory, one_spelling
from acpgen.agent.store import SessionExists, SessionNotFound, SessionRecord, Store
from acpgen.rpc.backend import Condition
from acpgen.rpc.errors import Code, RpcError

EverywhereOpen = dict[tuple[int, str | None, str], OpenSession]
"""An agent's open sessions by thread, owner and id. Only a task of the same event loop may stop another's session."""

_PAGE = 100
_CURSOR = re.compile(r"([0-9]{1,18})\.(.+)", re.DOTALL)
_HANDOVER = 2.0
"""How long another connection gets to end its turn. Its client may have vanished, and then it never can."""


class Sessions:
    def __init__(
        self, declared: Declared, link: ClientLink, peer: Peer, store: Store | OwnSessions, everywhere: EverywhereOpen
    ) -> None:
        self._declared = declared
        self._link = link
        self._peer = peer
        self._owner = peer.caller
        self._catalog = store if isinstance(store, Store) else OwnCatalog(store, peer, self._open_record)
        self._everywhere = everywhere
        self._open: dict[str, OpenSession] = {}
        self._lines: dict[str, deque[Condition]] = {}
        self._reserved = 0
        """How many sessions are on their way to the catalog."""

    def active(self, session_id: str) -> OpenSession:
        opened = self._open.get(session_id)
        if opened is None or opened.closing:
            raise SessionNotFound(session_id)
        return opened

    def parent_of(self, child_id: str) -> OpenSession | None:
        """The open session for which a child session is at work."""
        return next((opened for opened in self._open.values() if child_id in opened.context.children), None)

    # Opening

    async def new(
        self, params: v2.NewSessionRequest | v2.ResumeSessionRequest, source: str | None = None
    ) -> OpenSession:
        """Make a session, or a copy of the session `source`."""
        setup = SessionSetup(params, self._declared, self._link.version)
        self._check_room()
        record = SessionRecord(
            id=new_id(16),
            owner=self._owner,
            writer=new_id(),
            cwd=setup.cwd,
            additional_directories=setup.directories,
            updated_at=now(),
            config={option.id: option.default for option in self._declared.options.values()},
        )
        self._reserved += 1
        try:
            state = await self._create(record, source)
        finally:
            self._reserved -= 1
        opened = None
        try:
            opened = self._add(record, state)
            opened.session.forked_from = source
            await opened.start(setup)
            if isinstance(self._catalog, OwnCatalog):
                await opened.saver.save()
        except BaseException:
            if opened:
                opened.close()
            if isinstance(self._catalog, Store):  # An agent's own storage loses nothing unless the user asks.
                with anyio.CancelScope(shield=True):
                    await self._catalog.delete(record.id, self._owner)
            raise
        opened.updates.release_after_response()
        return opened

    async def _create(self, record: SessionRecord, source_id: str | None) -> bytes | None:
        """Add a session to the catalog, and return the state that it starts with."""
        catalog = self._catalog
        if source_id is not None:
            if (source := await catalog.get(source_id, self._owner)) is None:
                raise SessionNotFound(source_id)
            record.title, record.stop_reason = source.user_title or source.title, source.stop_reason
            record.config |= source.config
            if isinstance(catalog, Store):
                return await self._copy(catalog, source_id, record)
        if isinstance(catalog, OwnCatalog):
            record.id = await catalog.new_id(record.cwd, source_id)
            if self._open_record(record.id):
                raise SessionExists
        else:
            with self._link.connection.backend.shield():
                await catalog.create(record)
        return None

    async def _copy(self, store: Store, source_id: str, record: SessionRecord) -> bytes | None:
        if opened := self._everywhere.get(self._key(source_id)):
            await opened.saver.save()
            return await copy_session(store, opened.record, record, opened.saver.journal.saved_state)
        with anyio.CancelScope(shield=True):
            found = await store.peek(source_id, self._owner)
        if found is None:
            raise SessionNotFound(source_id)
        source, state = found
        return await copy_session(store, source, record, state)

    async def resume(self, params: v2.ResumeSessionRequest) -> OpenSession:
        """Like `delete`, for a caller that is inside `in_order`."""
        session_id, setup = params.session_id, SessionSetup(params, self._declared, self._link.version)
        if (stored := await self._catalog.get(session_id, self._owner)) is None:
            raise SessionNotFound(session_id)
        if not same_folder(one_spelling(stored.cwd), setup.cwd):
            raise invalid("cwd is not the directory that the session was made in")
        opened, with_history = self._open.get(session_id), params.replay_from is not None
        if opened and opened.record.writer == stored.writer and opened.can_stay_open(setup):
            opened.updates.hold()
            try:
                await opened.restate(setup)
                await opened.catch_up(with_history=with_history, length=None)
            except BaseException:
                opened.updates.release()
                raise
        else:
            opened = await self._take(session_id)
            length = opened.record.length
            try:
                await opened.start(setup)
                await opened.catch_up(with_history=with_history, length=length)
            except BaseException:
                opened.close()
                raise
        opened.updates.release_after_response()
        return opened

    async def _take(self, session_id: str) -> OpenSession:
        if session_id not in self._open:
            self._check_room()
        copies = self._open_copies(session_id)
        for opened in copies:
            opened.handed_over = True
        claimed = None
        try:
            await self._evict(copies)
            with anyio.CancelScope(shield=True):
                for opened in copies:
                    await opened.save_last()
                if claimed := await self._catalog.claim(session_id, self._owner, new_id()):
                    return self._add(*claimed)
            raise SessionNotFound(session_id)
        except BaseException:
            with anyio.CancelScope(shield=True):
                for opened in copies:
                    opened.handed_over = False
                for record in [claimed[0]] if claimed else [opened.record for opened in copies if opened.closed]:
                    await self._catalog.release(record)
            raise

    def _add(self, record: SessionRecord, state: bytes | None) -> OpenSession:
        opened = OpenSession(self._declared, self._link, self._peer, self._catalog, record, state, self._forget)
        self._open[record.id] = self._everywhere[self._key(record.id)] = opened
        return opened

    def _check_room(self) -> None:
        if len(self._open) + self._reserved >= (limit := self._declared.max_open_sessions):
            raise RpcError(Code.INTERNAL_ERROR, f"This connection has max_open_sessions ({limit}) open: close some")

    # Listing and naming

    async def page(self, params: v2.ListSessionsRequest) -> v2.ListSessionsResponse:
        before = None
        if params.cursor is not None:
            if not (parts := _CURSOR.fullmatch(params.cursor)):
                raise invalid("the cursor is not one that this agent gave")
            before = (int(parts[1]), parts[2])
        cwd = None if params.cwd is None else directory(params.cwd)
        records = await self._catalog.page(self._owner, cwd, before, _PAGE + 1)
        cursor = f"{records[_PAGE - 1].updated_at}.{records[_PAGE - 1].id}" if len(records) > _PAGE else None
        return v2.ListSessionsResponse(sessions=[*map(_info, records[:_PAGE])], next_cursor=cursor)

    async def rename(self, session_id: str, title: str) -> str:
        if not (title := as_title(title)):
            raise invalid("the title is empty")
        if not await self._catalog.rename(session_id, self._owner, title):
            raise SessionNotFound(session_id)
        for opened in self._open_copies(session_id):
            opened.record.user_title = title
        if (here := self._open.get(session_id)) and not here.closing:
            here.updates.tell(v2.SessionInfoUpdate(title=title))
        return title

    # Stopping

    async def cancel(self, session_id: str) -> None:
        if opened := self._open.get(session_id):
            opened.prompts.cancel()
        elif parent := self.parent_of(session_id):
            parent.context.children[session_id]()
        # Prompts that wait behind a resume came before this too.
        if await self.after_earlier(session_id) and (opened := self._open.get(session_id)):
            opened.prompts.cancel()

    async def close(self, session_id: str) -> None:
        async with self.in_order(session_id):
            if opened := self._open.get(session_id):
                opened.close()
                await opened.wait_closed()

    async def delete(self, session_id: str) -> None:
        if await self._catalog.get(session_id, self._owner):
            await self._evict(self._open_copies(session_id))
            for hook in self._declared.delete_hooks:
                await hook(self._peer, session_id)
            await self._catalog.delete(session_id, self._owner)

    async def close_all(self) -> None:
        everything = list(self._open.values())
        for opened in everything:
            opened.prompts.abandon()
            opened.close()
        for opened in everything:
            await opened.wait_closed()

    async def _evict(self, copies: Sequence[OpenSession]) -> None:
        for opened in copies:
            opened.close()
        for opened in copies:
            with anyio.move_on_after(None if opened.session.peer is self._peer else _HANDOVER):
                await opened.wait_closed()

    def _forget(self, opened: OpenSession) -> None:
        if self._open.get(opened.record.id) is opened:
            del self._open[opened.record.id]
        # While it has unsaved output, a resume must find it and save that first.
        if self._everywhere.get(key := self._key(opened.record.id)) is opened and not opened.saving_late:
            del self._everywhere[key]

    def _open_copies(self, session_id: str) -> list[OpenSession]:
        """Where this event loop has the session open. The store shuts out a writer anywhere else."""
        found = [self._open.get(session_id), self._everywhere.get(self._key(session_id))]
        return list(dict.fromkeys(filter(None, found)))

    def _open_record(self, session_id: str) -> SessionRecord | None:
        opened = self._everywhere.get(self._key(session_id))
        return opened.record if opened else None

    def _key(self, session_id: str) -> tuple[int, str | None, str]:
        return get_ident(), self._owner, session_id

    # Order

    @asynccontextmanager
    async def in_order(self, session_id: str) -> AsyncIterator[None]:
        """Requests that open, close or set up a session run one at a time, in the order of their arrival."""
        line = self._lines.setdefault(session_id, deque())
        line.append(mine := self._link.connection.backend.condition())
        try:
            while line[0] is not mine:
                await mine.wait()
            yield
        finally:
            line.remove(mine)
            if line:
                line[0].notify_all()
            else:
                del self._lines[session_id]

    async def after_earlier(self, session_id: str) -> bool:
        """Wait for any such request whose answer the client has not waited for. True if there was one."""
        if session_id not in self._lines:
            return False
        async with self.in_order(session_id):
            return True


def _info(record: SessionRecord) -> v2.SessionInfo:
    used = EPOCH + timedelta(microseconds=record.updated_at)
    return v2.SessionInfo(
        session_id=record.id,
        cwd=record.cwd,
        additional_directories=record.additional_directories,
        title=record.user_title or record.title,
        updated_at=f"{used:%Y-%m-%dT%H:%M:%S.%fZ}" if record.updated_at else None,
        meta=record.meta.get(LISTED_META),
    )
