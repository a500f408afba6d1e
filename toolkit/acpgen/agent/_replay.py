"""Sending a session's saved history to a client again."""

from collections.abc import Collection
from contextlib import aclosing

from acpgen import v2
from acpgen._shared.update_writer import UpdateWriter
from acpgen.agent._entries import Edit, Update
from acpgen.agent._journal import Journal
from acpgen.agent._updates import notifications_of, track
from acpgen.rpc.connection import Connection
from acpgen.rpc.errors import CapabilityError, LimitError
from acpgen.rpc.log import log


async def replay(
    connection: Connection, root: UpdateWriter, journal: Journal, length: int, running: Collection[str]
) -> None:
    """`running` names the tool calls and child sessions that are still at work. Other unfinished ones were killed."""

    async def send(writer: UpdateWriter, update: Update) -> None:
        try:
            if isinstance(update, Edit) and writer.takes_patches:
                await update.make_patch()
            for params in notifications_of(writer, update):
                await connection.notify_in_bulk(writer.method, params)
        except (CapabilityError, LimitError) as error:
            log.warning("left an update out of a replay: %s", error)

    writers: dict[str | None, UpdateWriter] = {None: root}
    calls: dict[str | None, set[str]] = {None: set()}
    children: dict[str, UpdateWriter] = {}  # The unfinished ones, each with its parent's writer.
    async with aclosing(journal.read(length)) as history:
        async for child_id, update in history:
            writer = writers.get(child_id, root)
            if isinstance(update, v2.SubagentUpdate):
                if update.session_id not in writers:
                    writers[update.session_id], calls[update.session_id] = writer.child(update.session_id), set()
                if isinstance(update.state, v2.IdleStateUpdateFields):
                    children.pop(update.session_id, None)
                elif update.state:
                    children[update.session_id] = writer
            track(calls.get(child_id, calls[None]), update)
            await send(writer, update)
    for child_id, unfinished in calls.items():
        for call_id in sorted(unfinished.difference(running)):
            await send(writers[child_id], v2.ToolCallUpdate(tool_call_id=call_id, status="failed"))
    for session_id, parent in children.items():
        if session_id not in running:
            state = v2.IdleStateUpdateFields(stop_reason="cancelled")
            await send(parent, v2.SubagentUpdate(session_id=session_id, state=state, capabilities=None))
    for writer in writers.values():
        for params in writer.flush():
            await connection.notify_in_bulk(writer.method, params)
    await connection.drain()
