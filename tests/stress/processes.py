"""Starting the programs under test, and what Linux says of them."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def command(module, *args):
    return [sys.executable, "-m", f"tests.stress.{module}", *map(str, args)]


@contextmanager
def started(module, *args, **options):
    with subprocess.Popen(command(module, *args), cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def megabytes(pid="self", kind="VmRSS"):
    return int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


class Growth:
    """How far a process's resident memory has risen, at its peak, since this was made."""

    def __init__(self, pid):
        self._pid = pid
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        self._before = megabytes(pid)

    def peak(self):
        return megabytes(self._pid, "VmHWM") - self._before
