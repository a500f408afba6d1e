"""An agent served in memory, with every message in both directions checked against the schema."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import anyio

from acpgen import client
from acpgen.rpc.agent import AgentSource, serve
from acpgen.rpc.errors import ConnectionClosed, RemoteError, UsageError
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import failures
from acpgen.rpc.opening import DetachedContext
from acpgen.rpc.transport import Inbox, Transport
from acpgen.trace.checker import Checker
from acpgen.trace.file import Entry, Sender
from acpgen.transports.memory import memory_pair

if TYPE_CHECKING:
    from anyio.abc import TaskGroup


class _Watched(Transport):
    write_through = True

    def __init__(self, inner: Transport, watch: Callable[[bytes], None], dial: Callable[[], Transport] | None) -> None:
        self._inner, self._watch, self._dial = inner, watch, dial

    async def receive(self, inbox: Inbox) -> None:
        await self._inner.receive(inbox)

    async def send(self, messages: Sequence[bytes]) -> None:
        for message in messages:
            self._watch(message)
        await self._inner.send(messages)

    async def aclose(self) -> None:
        await self._inner.aclose()

    def another(self) -> Transport | None:
        return self._dial() if self._dial else None


class _CheckedServer:
    def __init__(self, agents: Sequence[AgentSource], tasks: "TaskGroup", unstable: bool, **options: Any) -> None:
        self._agents, self._tasks, self._unstable, self._options = agents, tasks, unstable, options
        self.ends: list[Transport] = []
        self.faults: list[str] = []

    def dial(self) -> Transport:
        checker = Checker(unstable=self._unstable)

        def watcher(sender: Sender) -> Callable[[bytes], None]:
            def watch(message: bytes) -> None:
                if (finding := checker.check(Entry(message, sender))).fault:
                    self.faults.append(f"the {sender} sent an invalid message: {finding.describe()}")

            return watch

        ours, theirs = memory_pair()
        self.ends.append(ours)
        self._tasks.start_soon(self._serve, _Watched(theirs, watcher("agent"), None))
        return _Watched(ours, watcher("client"), self.dial)

    async def _serve(self, transport: Transport) -> None:
        with suppress(ConnectionClosed):
            await serve(transport, *self._agents, strict=True, **self._options)


@asynccontextmanager
async def serving(
    *agents: AgentSource, caller: str | None = None, limits: Limits | None = None, unstable: bool = False
) -> AsyncIterator[Transport]:
    """Run an agent in memory, and give the transport for a client to connect with.

    Args:
        caller: Who a server would say that the client is.
        unstable: Check against the unstable schemas.

    Raises:
        AssertionError: On leaving the block, if either side sent or tried to send an invalid message, or an `assert`
            failed in a handler. The peer would have seen only an internal error.
    """
    caught: list[BaseException] = []
    earlier = failures.get()
    failures.set(caught)
    escaped: Exception | None = None
    # pytest-asyncio sets a fixture up in one task and tears it down in another, so the tasks belong to a third.
    context = DetachedContext()
    try:
        server = _CheckedServer(
            agents, await context.enter(anyio.create_task_group()), unstable, caller=caller, limits=limits
        )
        try:
            yield server.dial()
        except Exception as error:
            escaped = error
        finally:
            with anyio.CancelScope(shield=True):
                for end in server.ends:
                    await end.aclose()
                await context.aclose()
    finally:
        failures.set(earlier)
    mistakes = [error for error in caught if isinstance(error, UsageError | AssertionError)]
    if faults := [*server.faults, *(f"a handler raised {type(error).__name__}: {error}" for error in mistakes)]:
        more = [f"and {len(faults) - 10} more"] if len(faults) > 10 else []
        raise AssertionError("\n".join([*faults[:10], *more])) from (mistakes[0] if mistakes else escaped)
    if isinstance(escaped, RemoteError) and caught:
        raise escaped from caught[-1]  # The traceback that the wire does not carry.
    if escaped is not None:
        raise escaped


@asynccontextmanager
async def connect(
    *agents: AgentSource, caller: str | None = None, **options: Any
) -> AsyncIterator[client.AgentConnection]:
    """`acpgen.client.connect`, with its options, to an agent that `serving` runs and checks."""
    async with (
        serving(*agents, caller=caller, limits=options.get("limits")) as transport,
        client.connect(transport, **{"strict": True, **options}) as agent,
    ):
        yield agent
