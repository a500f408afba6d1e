"""Stands between this process's stdio and a child's, passing every byte through as it is.

Transports move whole messages and would mend or refuse some, which a trace must not. So this copies bytes, in a
thread for each direction. The child shares our environment, stderr and process group, as if it stood in our place.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from acpgen.rpc.errors import ProcessError
from acpgen.rpc.framing import LineReader
from acpgen.rpc.log import log
from acpgen.trace.file import MAX_MESSAGE, Entry, Sender, TraceWriter
from acpgen.transports.launch import resolve_command
from acpgen.transports.signals import not_inherited

_CHUNK = 1 << 16
_LAST_WORDS = 0.25
"""How long a read may go unanswered after the child's exit. A grandchild can hold the pipe open for ever."""

_PIPE_SIZE = 1 << 20
"""The most that a child can have left in its pipe."""

_PR_SET_PDEATHSIG = 1
_FORWARDED = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class _Recorder:
    """Gives both directions one order, in the file and for the observer."""

    def __init__(self, writer: TraceWriter, observe: Callable[[Entry], object]) -> None:
        self._writer, self._observe = writer, observe
        self._unobserved: deque[list[Entry]] = deque()
        self._writing, self._observing = threading.Lock(), threading.Lock()
        self._stopped = False
        self.failed = False

    def record(self, sender: Sender, lines: Sequence[bytes | None]) -> None:
        with self._writing:
            if not self._stopped:
                try:
                    self._unobserved.append(self._writer.record(sender, lines))
                except OSError as error:
                    # A full disk must not take the editor's session with it.
                    log.error("the trace stops here, as it cannot be written: %s", error.strerror)
                    self._stopped = self.failed = True

    def observe(self) -> None:
        with self._observing:
            while self._unobserved:
                for entry in self._unobserved.popleft():
                    self._observe(entry)

    def stop(self) -> None:
        with self._writing:
            self._stopped = True
        self.observe()


class _Pump(threading.Thread):
    def __init__(self, sender: Sender, source: int, target: int, recorder: _Recorder, done: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._sender, self._source, self._sink, self._recorder, self._done = sender, source, target, recorder, done
        self._reading = False
        self._copied = 0

    def run(self) -> None:
        found: list[bytes | None] = []
        lines = LineReader(MAX_MESSAGE, found.append, lambda head, tail: found.append(None))
        try:
            with suppress(OSError):
                while data := self._read():
                    lines.feed(data)
                    # Recorded first, so that no answer precedes its question; observed last, to add no delay.
                    self._recorder.record(self._sender, found)
                    found.clear()
                    self._write(data)
                    self._recorder.observe()
            lines.end_line()
            self._recorder.record(self._sender, found)
        finally:
            self._done()

    def finish(self) -> None:
        """Wait until all that an exited writer left behind has been copied."""
        enough, seen = self._copied + _PIPE_SIZE + _CHUNK, -1
        while self.is_alive() and self._copied <= enough and not (self._reading and self._copied == seen):
            seen = self._copied if self._reading else -1
            self.join(_LAST_WORDS)

    def _read(self) -> bytes:
        self._reading = True
        try:
            return os.read(self._source, _CHUNK)
        finally:
            self._reading = False

    def _write(self, data: bytes) -> None:
        self._copied += len(data)
        while data:
            data = data[os.write(self._sink, data) :]


def _start(command: Sequence[str], stack: ExitStack) -> subprocess.Popen[bytes]:
    """Being killed cannot be passed on, but Linux and Windows can kill the child when this process dies."""
    if sys.platform == "win32":
        from acpgen.transports.windows import Job

        job = Job(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.callback(job.kill)
        job.resume()
        return job.leader
    tie = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL) if sys.platform == "linux" else None
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=tie)


def tap(argv: Sequence[str], out: str | os.PathLike[str], observe: Callable[[Entry], object] = id) -> int:
    """Run a stdio agent in this process's place, recording to `out`. Call it from the main thread.

    Returns the agent's exit status as a shell reports it, or 1 if that is 0 and the trace is incomplete.
    """
    with ExitStack() as stack:
        recorder = _Recorder(stack.enter_context(closing(TraceWriter(out, argv[0]))), observe)
        try:
            child = _start(resolve_command(argv, os.environ), stack)
        except OSError as error:
            raise ProcessError(f"cannot start {argv[0]!r}: {error.strerror}") from error
        assert child.stdin and child.stdout

        def forward(number: int, _: object) -> None:
            # A Windows console gives Ctrl+C and Ctrl+Break to the child as well.
            if sys.platform != "win32":
                child.send_signal(number)

        stack.enter_context(not_inherited(*_FORWARDED))
        for number in _FORWARDED:
            stack.callback(signal.signal, number, signal.signal(number, forward))
        if sys.platform != "win32":
            for fd in (0, 1):
                # A parent written on an event loop can hand over pipes that do not block.
                stack.callback(os.set_blocking, fd, os.get_blocking(fd))
                os.set_blocking(fd, True)

        def end_output() -> None:
            """The editor sees the end when the agent ends its output, and the agent sees an editor that has gone."""
            assert child.stdout
            child.stdout.close()
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), 1)

        _Pump("client", 0, child.stdin.fileno(), recorder, child.stdin.close).start()
        output = _Pump("agent", child.stdout.fileno(), 1, recorder, end_output)
        output.start()
        code = child.wait()
        for number in _FORWARDED:
            signal.signal(number, signal.SIG_DFL)
        output.finish()
        recorder.stop()
    return 128 - code if code < 0 else code or int(recorder.failed)
