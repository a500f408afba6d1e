"""Runs a contender's client and times the orders given to it."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

CONTENDERS = Path(__file__).parent / "contenders"
SAMPLE_SECONDS = 0.4


@dataclass(frozen=True)
class Order:
    kind: str
    text: str = "token"
    repeat: int = 1
    sessions: int = 1


def program(name, *args):
    return ["node" if name.endswith(".mjs") else sys.executable, str(CONTENDERS / name), *args]


class Runner:
    """A running client. It finds for each order a count that takes long enough, which also warms both ends up."""

    def __init__(self, process):
        self._process = process
        self._counts = {}

    def rate(self, order):
        if order not in self._counts:
            count = 1
            self._seconds(order, count)
            while (seconds := self._seconds(order, count)) < SAMPLE_SECONDS / 4:
                count *= 3
            self._counts[order] = max(2, round(count * SAMPLE_SECONDS / seconds))
        count = self._counts[order]
        return count * order.sessions / self._seconds(order, count)

    def _seconds(self, order, count):
        print(json.dumps(asdict(order) | {"count": count}), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args} exited")
        seconds, seen = answer.split()
        if int(seen) != count * order.sessions:
            raise RuntimeError(f"{self._process.args} handled {seen} messages of {count * order.sessions}")
        return float(seconds)


@contextmanager
def client(command, *, one_core=False):
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    with subprocess.Popen([*pin, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Runner(process)


def start_up(command, version):
    """Milliseconds from spawning an agent to its answer to `session/new`, and its resident megabytes by then."""
    hello = {"protocolVersion": version} | ({"info": {"name": "benchmark", "version": "1"}} if version == 2 else {})
    start = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call(method, params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            return next(answer for answer in map(json.loads, process.stdout) if "id" in answer)["result"]

        agreed = call("initialize", hello)["protocolVersion"]
        session = call("session/new", {"cwd": "/", "mcpServers": []})
        elapsed = time.perf_counter() - start
        if agreed != version or not session["sessionId"]:
            raise RuntimeError(f"{command} opened no session in v{version}")
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        process.kill()
    return elapsed * 1000, pages * os.sysconf("SC_PAGESIZE") / 1e6
