"""A connection that its program forgot."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("runner", "expected"), [("asyncio.run", ["cleaned up", "on_close"]), ("trio.run", ["on_close"]), ("bare", [])]
)
def test_it_leaves_no_process(runner, expected):
    program = Path(__file__).with_name("forgetful_client.py")
    done = subprocess.run([sys.executable, program, runner], capture_output=True, text=True, check=True)
    pid, *said = done.stdout.splitlines()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    assert said == expected
    assert done.stderr == ""
