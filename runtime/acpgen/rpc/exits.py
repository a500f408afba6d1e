"""Keeps a `SystemExit` in a task that a handler started from stopping the whole agent.

asyncio ends its loop when any task raises one, and `gather`, task groups and `wait_for` all start tasks.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio

from acpgen.rpc.errors import UserCodeError
from acpgen.rpc.incoming import handling

T = TypeVar("T")


def contain_exits() -> None:
    """Make such a task fail with `UserCodeError`. This sets a task factory, so it is only for a loop that we made."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        loop = asyncio.get_running_loop()
        if loop.get_task_factory() is None:
            loop.set_task_factory(_new_task)


def _new_task(loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> "asyncio.Task[Any]":
    if handling.get() is None or not asyncio.iscoroutine(work):
        return asyncio.Task(work, loop=loop, **options)
    task = asyncio.Task(_without_exit(work), loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # A task that is cancelled before it starts never awaits its work.
    return task


async def _without_exit(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except SystemExit as error:
        raise UserCodeError("a task raised SystemExit") from error
