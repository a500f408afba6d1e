"""A turn, as the prompt function sees it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, Literal

from acpgen._shared.content import as_block
from acpgen._shared.values import as_list, new_id
from acpgen.agent.late import v2
from acpgen.agent.peer import Asker
from acpgen.agent.session import S, Session
from acpgen.agent.tool import Location, Tool, ToolKind
from acpgen.rpc.errors import LimitError

if TYPE_CHECKING:
    from acpgen.agent.journal import Stream
    from acpgen.agent.turns import Run

StepStatus = Literal["pending", "in_progress", "completed", "cancelled"]

_CHUNK_COST = 32
"""What each chunk counts for beyond its text, so that tiny ones are joined soon too."""


class Turn(Asker, Generic[S]):
    """One prompt and the work on it. Content has v2's types, whichever version the client speaks."""

    def __init__(self, run: Run, prompt: Sequence[v2.ContentBlock], meta: Any) -> None:
        self._run = run
        self._live = live = run.live
        self._notify = live.connection.notify
        self._method = live.voice.method
        self._saying: Stream | None = None
        self._thinking: Stream | None = None
        self.client = live.peer.client
        self.version = live.peer.version
        self.session: Session[S] = live.session
        self.prompt = prompt
        self.text = "".join([block.text for block in prompt if isinstance(block, v2.TextContent)])
        """The text blocks of the prompt, joined."""
        self.meta: dict[str, Any] = dict(meta or {})
        """The prompt's `_meta`."""

    @property
    def cancelled(self) -> bool:
        """For code that never awaits, such as a worker thread's. Other code is cancelled at its next await."""
        return self._run.stopping

    # Messages

    async def say(self, content: str | v2.ContentBlock) -> None:
        """Add text or a content block to the reply. A thought or a new tool call in between starts a new message."""
        stream = self._saying
        if stream is None or stream.room <= 0 or type(content) is not str:
            return await self._write(content, thought=False)
        # The path of nearly every chunk. A message is encoded before `notify` first waits, so one object serves all.
        stream.room -= len(content) + _CHUNK_COST
        stream.parts.append(content)
        stream.block.text = content
        try:
            return await self._notify(self._method, stream.params)
        except LimitError:
            stream.parts.pop()
            raise

    async def think(self, content: str | v2.ContentBlock) -> None:
        """Add to the reasoning that the client shows apart from the reply."""
        await self._write(content, thought=True)

    def end_message(self) -> None:
        """Make the next `say` or `think` start a new message."""
        self._saying = self._thinking = None

    async def _write(self, content: str | v2.ContentBlock, *, thought: bool) -> None:
        live = self._live
        if live.held:
            await live.until_free()
        self._run.check_open()
        if (stream := self._thinking if thought else self._saying) is None:
            stream = live.stream(v2.AgentThoughtChunk if thought else v2.AgentMessageChunk, new_id())
            self._saying, self._thinking = (None, stream) if thought else (stream, None)
        if type(content) is not str or len(content) > live.journal.safe_text:
            return await live.send(stream.chunk(as_block(content)))
        if stream.room <= 0:
            live.journal.follow(stream)
        stream.room -= len(content) + _CHUNK_COST
        stream.parts.append(content)
        stream.block.text = content
        return await self._notify(self._method, stream.params)

    # Other updates

    async def plan(
        self, steps: Iterable[str | tuple[str, StepStatus] | v2.PlanEntry], *, plan_id: str = "main"
    ) -> None:
        """Show the whole plan, in place of the last one with this id. A bare string is a pending step."""
        pairs = [(step, "pending") if isinstance(step, str) else step for step in as_list(steps)]
        entries = [
            v2.PlanEntry(content=step[0], priority="medium", status=step[1]) if isinstance(step, tuple) else step
            for step in pairs
        ]
        await self.send(v2.PlanUpdate(plan=v2.PlanItems(plan_id=plan_id, entries=entries)))

    async def usage(self, used: int, size: int, *, cost: float | None = None, currency: str = "USD") -> None:
        """Report the tokens in the context window, its size, and the session's whole cost so far."""
        update = v2.UsageUpdate(used=used, size=size)
        if cost is not None:
            update.cost = v2.Cost(amount=cost, currency=currency)
        await self.send(update)

    async def notice(
        self, title: str, description: str | None = None, *, severity: Literal["info", "warning", "error"] = "info"
    ) -> None:
        """Tell the user something that is no part of the conversation. Clients are free not to show it."""
        await self.send(v2.Notice(severity=severity, title=title, description=description))

    async def send(self, update: v2.SessionUpdate) -> None:
        """Send any v2 update. See `Session.send`."""
        self._run.check_open()
        await self.session.send(update)

    # Tools

    def tool(
        self,
        title: str,
        *,
        kind: ToolKind = "other",
        name: str | None = None,
        raw_input: Any = None,
        locations: Iterable[Location] = (),
    ) -> Tool:
        """A tool call to use with `async with`. Its last status follows how the block ends."""
        return Tool(self._run, title, kind, name, raw_input, locations)

    async def ask_permission(self, title: str, description: str | None = None, *, remember: str | None = None) -> bool:
        """Ask for leave to do something that has no tool call of its own. See `Tool.ask_permission`."""
        async with self.tool(title) as tool:  # MAP-10
            return await tool.ask_permission(description, remember=remember)

    # The client's files (MAP-12)

    async def read_file(
        self, path: str | os.PathLike[str], *, line: int | None = None, limit: int | None = None
    ) -> str:
        """A file's text as the client has it, unsaved edits included. Only in v1: see `can`."""
        self._run.check_open()
        return await self._live.voice.read_file(self.session.path(path), line, limit)

    async def write_file(self, path: str | os.PathLike[str], text: str) -> None:
        """Write a file through the client. Only in v1: see `can`."""
        self._run.check_open()
        await self._live.voice.write_file(self.session.path(path), text)

    def _scope(self) -> dict[str, Any]:
        return {"sessionId": self.session.id}

    def _waiting(self) -> AbstractAsyncContextManager[object]:
        return self._run.waiting_for_user()
