"""What Windows has in place of process groups and signals: Job Objects and console events."""

import ctypes
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, sizeof, wintypes
from typing import Any

import anyio

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE, _EXTENDED_LIMIT_INFORMATION = 0x2000, 9
_PROCESS_TERMINATE, _PROCESS_SET_QUOTA = 0x1, 0x100
_THREAD_SUSPEND_RESUME, _SNAPSHOT_THREADS = 0x2, 0x4
_PIPE_LOCAL_INFORMATION, _PIPE_CLOSING = 24, 4
_MOST_ON_A_CONSOLE = 4096

# A library object of our own, so that the result types set here do not change other packages' calls.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _name in ("CreateJobObjectW", "CreateToolhelp32Snapshot", "OpenProcess", "OpenThread"):
    getattr(_kernel, _name).restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):
    """JOBOBJECT_BASIC_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priorities", wintypes.DWORD * 2),
    )


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class _ThreadEntry(ctypes.Structure):
    """THREADENTRY32."""

    _fields_ = tuple((name, wintypes.DWORD) for name in ("size", "usage", "id", "owner", "base", "delta", "flags"))


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class _Handle:
    """Closed by `close`, or else when it is collected."""

    def __init__(self, value: int | None) -> None:
        self._as_parameter_ = wintypes.HANDLE(_checked(value))
        self.close = weakref.finalize(self, _kernel.CloseHandle, self._as_parameter_)
        self.close.atexit = False


class Job:
    """A child, `leader`, in a Job Object, which no descendant can leave.

    Windows kills them all when this process ends, however it ends. The child starts suspended, so that it can start
    nothing before it is in the job. Call `resume` next.
    """

    def __init__(self, command: str | Sequence[str], *, creationflags: int = 0, **options: Any) -> None:
        self._job = _Handle(_kernel.CreateJobObjectW(None, None))
        limits = _JobLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
        _checked(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMIT_INFORMATION, byref(limits), sizeof(limits)))
        self.leader: subprocess.Popen[bytes] = subprocess.Popen(
            command, shell=isinstance(command, str), creationflags=creationflags | _CREATE_SUSPENDED, **options
        )
        try:
            process = _Handle(_kernel.OpenProcess(_PROCESS_TERMINATE | _PROCESS_SET_QUOTA, False, self.leader.pid))
            _checked(_kernel.AssignProcessToJobObject(self._job, process))
        except BaseException:
            self.leader.kill()
            raise

    def resume(self) -> None:
        """Let the child run. This goes through every thread of the system, so keep it off an event loop."""
        threads = _Handle(_kernel.CreateToolhelp32Snapshot(_SNAPSHOT_THREADS, 0))
        entry = _ThreadEntry(size=sizeof(_ThreadEntry))
        _checked(_kernel.Thread32First(threads, byref(entry)))
        while True:
            if entry.owner == self.leader.pid:
                _kernel.ResumeThread(_Handle(_kernel.OpenThread(_THREAD_SUSPEND_RESUME, False, entry.id)))
            if not _kernel.Thread32Next(threads, byref(entry)):
                return

    def kill(self) -> None:
        """End every process, with exit code 1."""
        if self._job.close.alive:
            _kernel.TerminateJobObject(self._job, 1)
            self._job.close()


class JobProcess:
    """A child in a job, which the user's Ctrl+C does not reach.

    A thread waits for it, because the selector event loop of Jupyter and uvicorn has no subprocesses on Windows.
    """

    def __init__(self, command: str | Sequence[str], **options: Any) -> None:
        # The child of a program that has no console would otherwise open a console window.
        window = 0 if _console_processes() else subprocess.CREATE_NO_WINDOW
        self._job = Job(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | window, **options)
        self.pid = self._job.leader.pid
        self._exited = anyio.Event()
        token = anyio.lowlevel.current_token()
        threading.Thread(target=self._watch, args=[token], name="acpgen process", daemon=True).start()

    def _watch(self, token: anyio.lowlevel.EventLoopToken) -> None:
        try:
            self._job.resume()
        except OSError:
            self._job.leader.kill()
        self._job.leader.wait()
        with suppress(RuntimeError):  # The event loop has ended.
            anyio.from_thread.run_sync(self._exited.set, token=token)

    @property
    def returncode(self) -> int | None:
        return self._job.leader.poll()

    async def wait(self) -> int:
        await self._exited.wait()
        return self._job.leader.wait()

    async def aclose(self) -> None:
        await self.wait()

    def interrupt(self) -> None:
        """Send Ctrl+Break to the child's group. Only a child on our console can be reached."""
        # For any other process id, Windows may send the event to every process on the console.
        if self.pid in _console_processes():
            _kernel.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, self.pid)

    def kill(self) -> None:
        self._job.kill()


def _console_processes() -> list[int]:
    """The processes on our console, or none if we have no console."""
    ids = (wintypes.DWORD * _MOST_ON_A_CONSOLE)()
    return ids[: _kernel.GetConsoleProcessList(ids, len(ids))]


def writer_has_closed(fd: int) -> bool:
    """Whether the other end of a pipe is closed, even if there is still something to read."""
    status, pipe = (ctypes.c_size_t * 2)(), (wintypes.ULONG * 10)()
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(fd))
    ctypes.windll.ntdll.NtQueryInformationFile(handle, status, pipe, sizeof(pipe), _PIPE_LOCAL_INFORMATION)
    return bool(pipe[8] == _PIPE_CLOSING)  # The NamedPipeState of FILE_PIPE_LOCAL_INFORMATION.
