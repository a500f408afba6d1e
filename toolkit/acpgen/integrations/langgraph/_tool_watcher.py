"""The starts and ends of a graph's tools, which its stream does not report."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage

from acpgen.agent import Turn
from acpgen.integrations._calls import Calls

_GRACE = 5.0
"""How many seconds a stopped turn waits for tools that run in threads, which nothing can interrupt."""


class ToolWatcher(BaseCallbackHandler):
    """Reports that a tool has started, and follows those that run in threads, which LangGraph abandons on a cancel."""

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = True

    def __init__(self, turn: Turn[Any, Any], calls: Calls) -> None:
        self._turn = turn
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._in_threads: dict[UUID, Future[Any]] = {}

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        if self._turn.cancelled:  # A node that runs in a thread outlives the cancel, and may try more tools.
            raise RuntimeError("the turn was cancelled")
        if threading.get_ident() != self._loop_thread:
            self._in_threads[run_id] = Future()
        if call_id := kwargs.get("tool_call_id"):
            asyncio.run_coroutine_threadsafe(self._calls.start(call_id), self._loop)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if running := self._in_threads.get(run_id):
            running.set_result(output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.on_tool_end(None, run_id=run_id)

    async def stop(self) -> list[ToolMessage]:
        """Wait for the threads, so that the turn does not end while a tool works, and return what they gave."""
        tools = list(self._in_threads.values())
        if running := [asyncio.wrap_future(tool) for tool in tools if not tool.done()]:
            await asyncio.wait(running, timeout=_GRACE)
        return [result for tool in tools if tool.done() and isinstance(result := tool.result(), ToolMessage)]
