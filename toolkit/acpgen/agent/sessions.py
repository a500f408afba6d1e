"""The session methods of one connection, for either version (SES-1 to SES-6)."""

import os
import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from threading import get_ident
from typing import Any

import anyio

from acpgen import v2
from acpgen._shared.values import new_id
from acpgen.agent.declared import Declared
from acpgen.agent.journal import now
from acpgen.agent.live import Live
from acpgen.agent.peer import Peer
from acpgen.agent.service import invalid
from acpgen.agent.session import as_title
from acpgen.agent.store import SessionLost, SessionNotFound, SessionRecord
from acpgen.agent.voice import Voice
from acpgen.rpc.backend import Bell
from acpgen.rpc.errors import Code, RpcError
from acpgen.rpc.jobs import after_response

_PAGE = 100
_ID = re.compile(r"[0-9a-f]{32}")
_CURSOR = re.compile(rf"([0-9]{{1,18}})\.({_ID.pattern})")
_ABSOLUTE = re.compile(r"(/|[A-Za-z]:[\\/]|\\\\)[^\0]*")  # DEC-9
_EPOCH = datetime.fromtimestamp(0, UTC)
_HANDOVER = 2.0
"""How long another connection gets to end its turn. Its client may have vanished, and then it never can."""


def _absolute(path: str, what: str) -> str:
    if not _ABSOLUTE.fullmatch(path):
        raise invalid(f"{what} must be an absolute path")
    return path


def _directory(path: str, what: str = "cwd") -> str:
    """One spelling, so that `/a/` lists and resumes what `/a` made. `..` stays, as it may follow a link."""
    return path if ".." in _absolute(path, what) else os.path.normpath(path)


class Sessions:
    def __init__(self, declared: Declared, peer: Peer) -> None:
        self.declared = declared
        self.peer = peer
        self.voice = Voice
        if peer.version == 1:
            from acpgen.agent.v1_voice import V1Voice

            self.voice = V1Voice
        self.open: dict[str, Live] = {}
        self.warned: set[str] = set()
        self._store = declared.store
        self._owner = peer.caller
        self._lines: dict[str, deque[Bell]] = {}

    def active(self, session_id: str) -> Live:
        live = self.open.get(session_id)
        if live is None or live.closing:
            raise SessionNotFound(session_id)
        return live

    async def new(self, cwd: str, directories: Sequence[str] | None, servers: Sequence[v2.McpServer]) -> Live:
        record = SessionRecord(
            id=new_id(16),
            owner=self._owner,
            writer=new_id(),
            cwd=_directory(cwd),
            additional_directories=_directories(directories),
            updated_at=now(),
        )
        self._check_servers(servers)
        self._check_room()
        live = Live(self, record, None, servers)
        try:
            with anyio.CancelScope(shield=True):
                await self._store.create(record)
        except BaseException:
            live.lost = SessionLost(record.id)
            live.close()
            raise
        try:
            await self._introduce(live)
        except BaseException:
            with anyio.CancelScope(shield=True):
                live.close()
                await self._store.delete(record.id, self._owner)
            raise
        return live

    async def resume(
        self,
        session_id: str,
        cwd: str,
        directories: Sequence[str] | None,
        servers: Sequence[v2.McpServer],
        *,
        replay: bool,
    ) -> Live:
        """Like `delete`, for a caller that holds `alone`."""
        cwd, directories = _directory(cwd), _directories(directories)
        self._check_servers(servers)
        if (stored := await self._find(session_id)) is None:
            raise SessionNotFound(session_id)
        if stored.cwd != cwd:
            raise invalid("cwd is not the directory that the session was made in")
        live = self.open.get(session_id)
        if live and not live.closing and live.record.writer == stored.writer:
            same = (live.session.mcp_servers, live.record.additional_directories) == (servers, directories)
            # A lifespan must run again to see new servers, but not at the cost of a turn.
            if same or live.turns.queue or self.declared.lifespan is None:
                await self._restate(live, directories, servers)
                await live.catch_up(replay=replay, length=None)
                after_response(live.announce_again)
                return live
        live = await self._take(session_id, servers)
        length = live.record.length
        try:
            await self._restate(live, directories, servers)
            await self._introduce(live)
            await live.catch_up(replay=replay, length=length)
        except BaseException:
            live.close()
            raise
        return live

    async def close(self, session_id: str) -> None:
        async with self.alone(session_id):
            if live := self.open.get(session_id):
                live.close()
                await live.wait_closed()

    async def delete(self, session_id: str) -> None:
        if await self._find(session_id):
            await self._evict(self._holders(session_id))
            await self._store.delete(session_id, self._owner)

    async def page(self, cwd: str | None, cursor: str | None) -> tuple[list[dict[str, Any]], str | None]:
        """The fields of `SessionInfo`, which both versions share, and the next cursor."""
        before = None
        if cursor is not None:
            if not (parts := _CURSOR.fullmatch(cursor)):
                raise invalid("the cursor is not one that this agent gave")
            before = (int(parts[1]), parts[2])
        records = await self._store.page(self._owner, None if cwd is None else _directory(cwd), before, _PAGE + 1)
        infos = [
            {
                "session_id": record.id,
                "cwd": record.cwd,
                "title": record.user_title or record.title,
                "updated_at": f"{_EPOCH + timedelta(microseconds=record.updated_at):%Y-%m-%dT%H:%M:%S.%fZ}",
            }
            | ({"additional_directories": record.additional_directories} if record.additional_directories else {})
            for record in records[:_PAGE]
        ]
        return infos, f"{records[_PAGE - 1].updated_at}.{records[_PAGE - 1].id}" if len(records) > _PAGE else None

    async def rename(self, session_id: str, title: str) -> str:
        if not (title := as_title(title)):
            raise invalid("the title is empty")
        if not (_ID.fullmatch(session_id) and await self._store.rename(session_id, self._owner, title)):
            raise SessionNotFound(session_id)
        if live := self.declared.open_sessions.get((get_ident(), session_id)):
            live.record.user_title = title
        if (live := self.open.get(session_id)) and not live.closing:
            await live.post(live.voice.translate(v2.SessionInfoUpdate(title=title)))
        return title

    async def configure(self, live: Live, option_id: str, value: object) -> None:
        if (option := self.declared.options.get(option_id)) is None:
            raise invalid("the agent has no such option")
        if not (isinstance(value, str | bool) and option.allows(value)):
            raise invalid("the value is not one that the option allows")
        await live.configure(option_id, value)

    async def cancel(self, session_id: str) -> None:
        if live := self.open.get(session_id):
            live.turns.cancel()
        # Prompts that wait behind a resume came before this too.
        if await self.after_earlier(session_id) and (live := self.open.get(session_id)):
            live.turns.cancel()

    async def close_all(self) -> None:
        everything = list(self.open.values())
        for live in everything:
            live.turns.abandon()
            live.close()
        for live in everything:
            await live.wait_closed()

    @asynccontextmanager
    async def alone(self, session_id: str) -> AsyncIterator[None]:
        """Resume, close and delete take turns on a session, in the order of their arrival."""
        line = self._lines.setdefault(session_id, deque())
        line.append(mine := self.peer.connection.backend.bell())
        try:
            while line[0] is not mine:
                await mine.wait()
            yield
        finally:
            line.remove(mine)
            if line:
                line[0].ring()
            else:
                del self._lines[session_id]

    async def after_earlier(self, session_id: str) -> bool:
        """Wait for any resume, close or delete whose answer the client has not waited for. True if there was one."""
        if session_id not in self._lines:
            return False
        async with self.alone(session_id):
            return True

    async def _find(self, session_id: str) -> SessionRecord | None:
        return await self._store.get(session_id, self._owner) if _ID.fullmatch(session_id) else None

    def _check_servers(self, servers: Sequence[v2.McpServer]) -> None:
        if self.peer.version == 1:
            return  # v1 has neither rule below, and its clients send bare command names.
        names = set()
        for server in servers:
            if isinstance(server, v2.OtherMcpServer):
                raise invalid("an MCP server is of a type that the agent does not support")
            if isinstance(server, v2.McpServerStdio):
                _absolute(server.command, "an MCP server's command")
            names.add(server.name)
        if len(names) < len(servers):
            raise invalid("two MCP servers have the same name")

    def _check_room(self) -> None:
        if len(self.open) >= (limit := self.declared.max_open_sessions):
            raise RpcError(Code.INTERNAL_ERROR, f"This connection has max_open_sessions ({limit}) open: close some")

    def _holders(self, session_id: str) -> list[Live]:
        """Where this event loop has the session open. The store shuts out a writer anywhere else."""
        found = [self.open.get(session_id), self.declared.open_sessions.get((get_ident(), session_id))]
        return list(dict.fromkeys(filter(None, found)))

    async def _evict(self, holders: list[Live]) -> None:
        for live in holders:
            live.close()
        for live in holders:
            with anyio.move_on_after(None if live.peer is self.peer else _HANDOVER):
                await live.wait_closed()

    async def _take(self, session_id: str, servers: Sequence[v2.McpServer]) -> Live:
        if session_id not in self.open:
            self._check_room()
        holders = self._holders(session_id)
        for live in holders:
            live.handed_over = True
        try:
            await self._evict(holders)
            with anyio.CancelScope(shield=True):
                for live in holders:
                    await live.save_everything()
                if claimed := await self._store.claim(session_id, self._owner, new_id()):
                    return Live(self, *claimed, servers)
            raise SessionNotFound(session_id)
        except BaseException:
            with anyio.CancelScope(shield=True):
                for live in holders:
                    live.handed_over = False
                    if live.closed:
                        await self._store.release(live.record)
            raise

    async def _restate(self, live: Live, directories: list[str], servers: Sequence[v2.McpServer]) -> None:
        """SES-5."""
        live.session.mcp_servers = servers
        if live.record.additional_directories != directories:
            live.record.additional_directories = directories
            await live.save()

    async def _introduce(self, live: Live) -> None:
        await live.post(live.voice.opened())
        await live.enter()
        after_response(live.announce)


def _directories(paths: Sequence[str] | None) -> list[str]:
    return [_directory(path, "each of additionalDirectories") for path in paths or ()]
