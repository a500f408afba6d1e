"""The main program of a stdio agent."""

import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Literal

import anyio

from acpgen.rpc.agent import AgentSource, serve
from acpgen.rpc.backend import current_backend
from acpgen.rpc.errors import LimitError
from acpgen.rpc.exits import contain_exits
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log, log_from_environment, whole_tracebacks
from acpgen.transports._standard import Stdio
from acpgen.transports.signals import not_inherited

_AFTER_SIGNAL = 2.0
"""How long handlers get to clean up. One that is stuck in blocking code cannot be stopped in any other way."""

_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    _SIGNALS.append(signal.SIGBREAK)  # Ctrl+Break is the only request to stop that a Windows client can send.


class _Deadline:
    """Ends the process if it is still running a while after it should have stopped."""

    def __init__(self) -> None:
        self.status = 0
        self._timers: list[threading.Timer] = []

    def start(self, seconds: float) -> None:
        self._timers.append(timer := threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._exit))
        timer.daemon = True
        timer.start()

    def _exit(self) -> None:
        if not self.status:  # After a signal, not even a blocked stderr may delay the end.
            log.warning("exiting with a handler still running, past Limits.cancel_grace and close_grace")
        os._exit(self.status)

    def cancel(self) -> None:
        for timer in self._timers:
            timer.cancel()


class _MainStdio(Stdio):
    def __init__(self, deadline: _Deadline) -> None:
        super().__init__()
        self._deadline = deadline

    async def aclose(self) -> None:
        await super().aclose()
        self._deadline.start(self._limits.cancel_grace + self._limits.close_grace)  # `on_close` is still to run.


def run_agent(
    *agents: AgentSource,
    limits: Limits | None = None,
    strict: bool = False,
    backend: Literal["asyncio", "trio"] = "asyncio",
) -> None:
    """Serve on standard input and output, with one agent a protocol version, and return at the end of input.

    Ctrl+C and SIGTERM cancel the handlers and exit, with status 130 or 143. Inside a running event loop, use
    `await serve(stdio(), ...)`. A handler's traceback goes to standard error, and `ACPGEN_LOG=debug` adds every
    message.
    """
    run_on_stdio(lambda transport: serve(transport, *agents, limits=limits, strict=strict), backend)


def run_on_stdio(work: Callable[[Stdio], Awaitable[object]], backend: Literal["asyncio", "trio"]) -> None:
    """Run `work` on standard input and output as the main program, with the signals and logging of `run_agent`."""
    deadline = _Deadline()
    transport = _MainStdio(deadline)
    log_from_environment()

    async def main() -> None:
        whole_tracebacks.set(True)
        contain_exits()
        token, loop = anyio.lowlevel.current_token(), current_backend().loop

        def stop(number: int, frame: FrameType | None) -> None:
            # A signal handler runs even while user code blocks the loop, but may not touch the loop itself.
            deadline.status = 128 + number
            deadline.start(_AFTER_SIGNAL)
            threading.Thread(target=cancel, daemon=True).start()

        def cancel() -> None:
            with suppress(anyio.RunFinishedError):
                anyio.from_thread.run_sync(scope.cancel, token=token)

        with anyio.CancelScope() as scope, ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    restore.callback(signal.signal, number, signal.getsignal(number))
                    if loop is not None and sys.platform != "win32":
                        # Only then does a signal wake an idle loop if it lands in another thread, or just before the
                        # loop sleeps. trio and Windows see to that by themselves.
                        loop.add_signal_handler(number, stop, number, None)
                        restore.callback(loop.remove_signal_handler, number)
                    signal.signal(number, stop)
            await work(transport)

    try:
        with not_inherited(*_SIGNALS):
            anyio.run(main, backend=backend)
    except KeyboardInterrupt:
        deadline.status = 130
    except LimitError:
        deadline.status = 1
    finally:
        deadline.cancel()
    if deadline.status:
        sys.exit(deadline.status)
