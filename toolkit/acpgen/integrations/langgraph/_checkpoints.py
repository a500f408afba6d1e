"""Sessions that live in a graph's own checkpointer."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

from acpgen.agent import History, OwnSessions, Peer, SavedSession, Session

Saver = BaseCheckpointSaver[Any]

_MARK = "acpgen_format"
_RECORD = "acpgen_session"
_ONE_CHECKPOINT = "00000000-0000-6000-8000-000000000000"


def thread_config(thread_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}


async def with_async_methods(saver: Saver) -> Saver:
    """The checkpointer, or a stand-in if it has only blocking methods, as `SqliteSaver` and `PostgresSaver` do."""
    try:
        await saver.aget_tuple(thread_config(_MARK))
    except NotImplementedError:
        return _InThreads(saver)
    return saver


class _InThreads(BaseCheckpointSaver[Any]):
    def __init__(self, saver: Saver) -> None:
        super().__init__(serde=saver.serde)
        self._saver = saver

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def get_transcript(self, *args: Any, **kwargs: Any) -> Any:
        return self._saver.get_transcript(*args, **kwargs)

    async def aget_transcript(self, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self._saver.get_transcript, *args, **kwargs)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self._saver.get_tuple, config)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        for found in await asyncio.to_thread(lambda: list(self._saver.list(*args, **kwargs))):
            yield found

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await asyncio.to_thread(self._saver.put, *args, **kwargs)

    async def aput_writes(self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = "") -> None:
        await asyncio.to_thread(self._saver.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self._saver.delete_thread, thread_id)


class CheckpointedSessions(OwnSessions):
    """A session's id is the id of its thread.

    Its folder, title, owner and options are the metadata of the one checkpoint of a second thread, `acp:` and the id.
    Threads without one belong to other programs, and no client can open them.
    """

    def __init__(self, saver: Saver, replay: Callable[[Session[Any], History], Awaitable[None]]) -> None:
        self._given = saver
        self._usable: Saver | None = None
        self._replay = replay

    async def _saver(self) -> Saver:
        self._usable = self._usable or await with_async_methods(self._given)
        return self._usable

    async def list(self, peer: Peer, cwd: str | None) -> list[SavedSession]:
        return [_session(found) async for found in (await self._saver()).alist(None, filter={_MARK: 1})]

    async def load(self, peer: Peer, session_id: str, cwd: str | None) -> SavedSession | None:
        found = await (await self._saver()).aget_tuple(thread_config(f"acp:{session_id}"))
        return _session(found) if found and found.metadata.get(_MARK) == 1 else None

    async def save(self, peer: Peer, saved: SavedSession) -> None:
        checkpoint = empty_checkpoint()
        checkpoint["id"] = _ONE_CHECKPOINT
        metadata: Any = {"source": "update", "step": -1, _MARK: 1, _RECORD: msgspec.json.encode(saved).decode()}
        await (await self._saver()).aput(thread_config(f"acp:{saved.id}"), checkpoint, metadata, {})

    async def replay(self, session: Session[Any], history: History) -> None:
        await self._replay(session, history)

    async def delete(self, peer: Peer, session_id: str) -> None:
        for thread_id in (session_id, f"acp:{session_id}"):
            await (await self._saver()).adelete_thread(thread_id)


def _session(found: CheckpointTuple) -> SavedSession:
    return msgspec.json.decode(str(found.metadata.get(_RECORD)), type=SavedSession)
