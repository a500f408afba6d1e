"""What a program leaves behind when it exits or forks."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.platforms import WINDOWS, wait_until_gone


@pytest.mark.parametrize(
    ("runner", "expected"), [("asyncio", ["cleaned up", "on_close"]), ("trio", ["on_close"]), ("bare", [])]
)
def test_a_forgotten_connection_leaves_no_process(runner, expected):
    program = Path(__file__).with_name("forgetful_client.py")
    done = subprocess.run([sys.executable, program, runner], capture_output=True, text=True, check=True)
    pid, *said = done.stdout.splitlines()
    wait_until_gone(pid)
    assert said == expected
    # Under Wine, or with no console, Windows cannot ask the agent to stop, and a warning says that it was killed.
    assert done.stderr == "" or (WINDOWS and done.stderr.endswith("did not stop when asked\n"))


@pytest.mark.posix("forks")
def test_a_forked_child_does_not_pass_its_signals_to_the_parents_loop():
    program = """
import asyncio, os, signal
from acpgen.transports.signals import not_inherited

async def main():
    heard, loop = asyncio.Queue(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGUSR1):
        loop.add_signal_handler(number, heard.put_nowait, number.name)
    if not (pid := os.fork()):
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    signal.raise_signal(signal.SIGUSR1)
    print(await heard.get())

signal.signal(signal.SIGINT, signal.default_int_handler)
with not_inherited(signal.SIGINT):
    asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "SIGUSR1\n"
