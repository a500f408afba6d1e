"""What tests need in order to run on Linux, macOS and Windows."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
CAT = [sys.executable, "-Sc", "import os\nwhile data := os.read(0, 4096): os.write(1, data)"]
"""A program that copies its input to its output."""


def is_running(pid):
    """An orphan stays a zombie where nothing reaps it, as in a container, and that counts as ended."""
    if WINDOWS:
        kernel, synchronize = ctypes.windll.kernel32, 0x100000
        if not (handle := kernel.OpenProcess(synchronize, False, int(pid))):
            return False
        running = kernel.WaitForSingleObject(handle, 0) != 0
        kernel.CloseHandle(handle)
        return running
    if sys.platform == "linux":
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


def kill(pid):
    """End a process with no chance to clean up. On Windows, SIGTERM does that."""
    os.kill(pid, signal.SIGTERM if WINDOWS else signal.SIGKILL)


def wait_until_gone(*pids):
    deadline = time.monotonic() + 30
    while running := [pid for pid in pids if is_running(pid)]:
        assert time.monotonic() < deadline, f"still running: {running}"
        time.sleep(0.02)
