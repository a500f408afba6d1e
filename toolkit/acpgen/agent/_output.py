"""What a turn shows the user: messages, plans and tool calls."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal

from acpgen import v2
from acpgen._shared.additions import Extra
from acpgen._shared.content import as_block
from acpgen._shared.values import as_list, new_id
from acpgen.agent._activity import Activity
from acpgen.agent._journal import Stream
from acpgen.agent._tool import Location, Tool
from acpgen.agent._updates import CHUNK_COST, users_update
from acpgen.conversions import adopt
from acpgen.rpc.errors import LimitError


class Output:
    """The base of `Turn` and `History`. Content has v2's types, whichever version the client speaks."""

    _saying: Stream | None = None
    _thinking: Stream | None = None

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._updates = updates = activity.updates
        self._notify = updates.connection.notify
        self._update_method = updates.writer.method
        self._tools: dict[str, Tool] = {}

    # Messages. A notification is encoded before `notify` first waits, so one object serves for a whole message.

    async def say(self, content: str | v2.ContentBlock) -> None:
        """Add text or a content block to the reply. A thought or a new tool call in between starts a new message."""
        stream = self._saying
        if stream is None or stream.room <= 0 or type(content) is not str:
            return await self._write(content, thought=False)
        stream.room -= len(content) + CHUNK_COST
        stream.parts.append(content)
        stream.block.text = content
        try:
            return await self._notify(self._update_method, stream.params)
        except LimitError:
            stream.parts.pop()
            raise

    async def think(self, content: str | v2.ContentBlock) -> None:
        """Add to the reasoning that the client shows apart from the reply."""
        if (stream := self._thinking) is None or stream.room <= 0:
            return await self._write(content, thought=True)
        self._updates.write(stream, content)
        return await self._updates.connection.drain()

    def end_message(self) -> None:
        """Make the next `say` or `think` start a new message."""
        self._saying = self._thinking = None

    async def _write(self, content: str | v2.ContentBlock, *, thought: bool) -> None:
        activity, updates = self._activity, self._updates
        if (stream := self._thinking if thought else self._saying) is None or stream.room <= 0:
            await updates.ready()
            activity.check_open()
            stream = self._thinking if thought else self._saying
        if waiting := activity.waiting:
            activity.report(speaking=True)
        if stream is None:
            stream = updates.stream(v2.AgentThoughtChunk if thought else v2.AgentMessageChunk)
            self._saying, self._thinking = (None, stream) if thought else (stream, None)
        updates.write(stream, content)
        if waiting:
            activity.report()
        await updates.connection.drain()

    # Other updates

    async def plan(
        self, steps: Iterable[str | tuple[str, v2.PlanEntryStatus] | v2.PlanEntry], *, plan_id: str = "main"
    ) -> None:
        """Show the whole plan, in place of the last one with this id. A bare string is a pending step."""
        pairs = [(step, "pending") if isinstance(step, str) else step for step in as_list(steps)]
        entries = [
            v2.PlanEntry(content=step[0], priority="medium", status=step[1])
            if isinstance(step, tuple)
            else adopt(step, v2.PlanEntry)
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

    async def send(self, update: v2.SessionUpdate, *, envelope: Extra = None) -> None:
        """Send any v2 update. See `Session.send`."""
        self._activity.check_open()
        if isinstance(update := users_update(update), v2.AvailableCommandsUpdate):
            await self._activity.context.session.send(update, envelope=envelope)
        else:
            await self._updates.send(update, envelope)

    # Tool calls

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tool calls that have begun and not ended, by the id that you gave or else their own."""
        return MappingProxyType(self._tools)

    def tool(
        self,
        title: str,
        *,
        kind: v2.ToolKind = "other",
        name: str | None = None,
        raw_input: Any = None,
        locations: Iterable[Location] = (),
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        cancellable: bool = False,
    ) -> Tool:
        """A tool call to use with `async with`. Its last status follows how the block ends.

        If it is `cancellable`, a v2 client may cancel the block alone, and the code after it goes on.
        """
        places = locations or None
        fields = {"title": title, "kind": kind, "name": name, "raw_input": raw_input, "locations": places, "meta": meta}
        return Tool(self._activity, self._tools, self.end_message, id, cancellable, fields)

    async def start_tool(
        self,
        title: str,
        *,
        kind: v2.ToolKind = "other",
        name: str | None = None,
        raw_input: Any = None,
        locations: Iterable[Location] = (),
        id: str | None = None,
        meta: dict[str, Any] | None = None,
        on_cancel: Callable[[], object] | None = None,
    ) -> Tool:
        """Begin a tool call that later events will update and `end`. Find it again in `tools`.

        With `on_cancel`, a v2 client may cancel this call alone. That function should stop the work.
        """
        places = locations or None
        fields = {"title": title, "kind": kind, "name": name, "raw_input": raw_input, "locations": places, "meta": meta}
        return await Tool(self._activity, self._tools, self.end_message, id, on_cancel or False, fields).begin()


class History(Output):
    """Where an agent that keeps its own sessions tells an earlier conversation again."""

    async def user(self, *content: str | v2.ContentBlock, message_id: str | None = None) -> None:
        """Add a message of the user's."""
        self.end_message()
        await self.send(v2.UserMessage(message_id=message_id or new_id(), content=[*map(as_block, content)]))
