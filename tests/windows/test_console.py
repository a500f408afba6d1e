"""Ctrl+C and Ctrl+Break, which a Windows console gives to every process on it."""

import json
import sys
from pathlib import Path

import pytest

from tests.cli.commands import ACPGEN, lines, request
from tests.platforms import WINDOWS
from tests.windows.console import on_console, press

pytestmark = pytest.mark.skipif(not WINDOWS, reason="needs a Windows console")

BREAK = pytest.mark.not_wine("it cannot send Ctrl+Break")
AGENT = [sys.executable, str(Path(__file__).with_name("agent.py"))]

BLOCKING = """import sys
from acpgen.client.blocking import connect

with connect(sys.argv[1:]) as agent:
    session = agent.new_session(".")
    try:
        for update in session.stream("wait"):
            if update.__class__.__name__ == "AgentMessageChunk":
                print("started", flush=True)
    except KeyboardInterrupt:
        print(session.prompt("still here").text)
"""

STOPPING = """import sys, anyio
from acpgen import v1
from acpgen.rpc import Limits
from acpgen.transports import spawn

async def main():
    ready = anyio.Event()
    child = spawn(sys.executable, "-Sc", sys.argv[1], stderr=lambda line: ready.set())
    async with v1.connect(child, limits=Limits(exit_grace=0.01, terminate_grace=30)):
        await ready.wait()
    print(child.exit_code)

anyio.run(main)
"""

DEAF_TO_ITS_INPUT = """import signal, sys, time
signal.signal(signal.SIGBREAK, lambda *_: sys.exit(42))
print("ready", file=sys.stderr, flush=True)
while True:
    time.sleep(0.02)
"""


def test_ctrl_c_ends_a_blocking_call_and_spares_the_agent():
    with on_console(sys.executable, "-c", BLOCKING, *AGENT) as client:
        assert client.stdout.readline() == b"started\r\n"
        press(client)
        assert client.communicate() == (b"still here\r\n", b"")


def test_ctrl_c_cancels_the_turn_of_a_run():
    with on_console(*ACPGEN, "run", "-n", "--json", "wait", "--", *AGENT) as run:
        while b"waiting" not in (line := run.stdout.readline()):
            assert line
        press(run)
        assert json.loads(run.stdout.readlines()[-1])["stopReason"] == "cancelled"
        assert run.wait() == 130


def test_ctrl_c_ends_the_wait_for_piped_input():
    with on_console(*ACPGEN, "run", "hi", "--", *AGENT) as run:
        assert b"--no-stdin" in run.stderr.readline()
        press(run)
        assert (run.wait(), run.stderr.read()) == (130, b"")


@pytest.mark.parametrize(("key", "status"), [("Ctrl+C", 130), pytest.param("Ctrl+Break", 149, marks=BREAK)])
@pytest.mark.parametrize("traced", [False, True])
def test_an_agent_stops_quietly_with_its_input_still_open(key, status, traced, tmp_path):
    with on_console(*([*ACPGEN, "trace", "--out", tmp_path / "trace", "--"] if traced else []), *AGENT) as agent:
        agent.stdin.write(lines(request(0, "initialize", protocolVersion=1)))
        agent.stdin.flush()
        assert "result" in json.loads(agent.stdout.readline())
        press(agent, key)
        assert (agent.wait(), agent.stderr.read()) == (status, b"")


def test_ctrl_c_stops_a_server():
    with on_console(*ACPGEN, "serve", "--listen", "127.0.0.1:0", "acpgen.cli.demo_agent:agent") as server:
        while b"Listening" not in (line := server.stderr.readline()):
            assert line
        press(server)
        assert (server.wait(), server.stderr.read()) == (0, b"")


@BREAK
def test_closing_asks_with_ctrl_break_before_it_kills():
    with on_console(sys.executable, "-c", STOPPING, DEAF_TO_ITS_INPUT) as client:
        assert client.communicate() == (b"42\r\n", b"")
