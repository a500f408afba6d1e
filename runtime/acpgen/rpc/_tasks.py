"""The tasks of one connection."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING

from acpgen.rpc.backend import Backend, Work
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.incoming import handling
from acpgen.rpc.log import log_failure

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_owner: ContextVar["Tasks | None"] = ContextVar("acpgen_tasks", default=None)


class Tasks:
    group: "TaskGroup"
    """Set when the connection opens."""

    def __init__(self, backend: Backend, grace: float) -> None:
        self.backend = backend
        self._grace = grace
        self._context = copy_context()
        self._context.run(handling.set, None)
        self._context.run(self.include_caller)
        self._background: set[Cancellable] = set()
        self._ended = backend.condition()
        self.stopped = False

    def include_caller(self) -> None:
        _owner.set(self)

    def includes_caller(self) -> bool:
        """Whether the running task is one of these, or was started by one."""
        return _owner.get() is self

    def spawn(self, work: Work) -> None:
        self.backend.spawn(work, self.group, self._context)

    def start(self, what: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` in the background until it returns or `stop` is called. After `stop`, this does nothing."""
        if not self.stopped:
            self._background.add(block := Cancellable(self.backend, self._grace))
            self.spawn(partial(self._run, what, work, block))

    async def _run(self, what: str, work: Callable[[], Awaitable[object]], block: Cancellable) -> None:
        try:
            with block:
                await work()
        except Exception as error:
            log_failure(what, error)
        finally:
            self._background.remove(block)
            self._ended.notify_all()

    def stop(self) -> None:
        self.stopped = True
        for block in self._background:
            block.cancel()

    async def join(self) -> None:
        while self._background:
            await self._ended.wait()
