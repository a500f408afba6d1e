"""Runs a command on a console of its own, and presses Ctrl+C or Ctrl+Break there when a test asks."""

import ctypes
import signal
import subprocess
import sys
from contextlib import contextmanager

_PRESS = """import ctypes, signal, sys
for number in (signal.SIGINT, signal.SIGBREAK):
    signal.signal(number, signal.SIG_IGN)
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)
"""


@contextmanager
def on_console(*command):
    """The running program, with pipes for its standard streams."""
    # A test runner may have been started with Ctrl+C turned off, and children inherit that.
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **pipes) as program:
        try:
            yield program
        finally:
            program.kill()


def press(program, key="Ctrl+C"):
    """Every process on the program's console gets the event, as from a keyboard."""
    event = {"Ctrl+C": signal.CTRL_C_EVENT, "Ctrl+Break": signal.CTRL_BREAK_EVENT}[key]
    command = [sys.executable, "-Sc", _PRESS, str(program.pid), str(int(event))]
    subprocess.run(command, creationflags=subprocess.DETACHED_PROCESS, check=True)
