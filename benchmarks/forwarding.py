"""What `trace`, `serve`, `bridge`, `adapt` and a proxy cost, against a direct pipe.

Neither end uses an SDK, so the forwarder sets the pace. `serve` and `bridge` are measured as one chain, whose rate
is a lower bound for each, and whose delay is their sum.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from benchmarks.timing import program

ACPGEN = [sys.executable, "-m", "acpgen.cli"]
ENVIRONMENT = os.environ | {"ACPGEN_TOKEN": os.urandom(16).hex()}
CHUNKS, ROUND_TRIPS = 100_000, 300


class Editor:
    def __init__(self, process: subprocess.Popen[bytes], version: int) -> None:
        self._process, self._version = process, version
        self._id = 0
        self._call("initialize", {"protocolVersion": version, "info": {"name": "editor", "version": "1"}})
        self._call("session/new", {"cwd": "/", "mcpServers": []})
        self.turn(1000)

    def turn(self, chunks: int) -> float:
        order = json.dumps({"kind": "tags last", "count": chunks})
        params = {"sessionId": "s", "prompt": [{"type": "text", "text": order}]}
        if self._version == 1:
            return self._call("session/prompt", params, chunks)
        # A v2 turn also has the prompt's echo and two states, and ends with the second.
        return self._call("session/prompt", params, chunks + 3, last=b'"idle"')

    def _call(self, method: str, params: object, updates: int = 0, last: bytes = b'"result"') -> float:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        self._id += 1
        request = json.dumps({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params}).encode()
        start, lines, tail = time.perf_counter(), 0, b""
        stdin.write(request + b"\n")
        while lines <= updates:
            if not (data := stdout.read(1 << 16)):
                raise RuntimeError(f"{self._process.args!r} exited")
            lines += data.count(b"\n")
            tail = tail[-1000:] + data
        seconds = time.perf_counter() - start
        if lines != updates + 1 or last not in tail.splitlines()[-1]:
            raise RuntimeError(f"{self._process.args!r} did not deliver {updates} updates and the result")
        return seconds


@contextmanager
def serving(agent: list[str]) -> Iterator[str]:
    command = [*ACPGEN, "serve", "--listen", "127.0.0.1:0", "--", *agent]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=ENVIRONMENT, text=True) as server:
        assert server.stderr
        try:
            banner = server.stderr.readline()
            if not (address := re.search(r"://(\S+/acp)", banner)):
                raise RuntimeError(banner)
            yield address[1]
        finally:
            server.terminate()


def measure(rounds: int) -> dict[str, dict[str, float]]:
    agent, v2_agent, proxy = program("canned.py"), program("canned_v2.py"), program("hooked_proxy.py")
    with ExitStack() as stack:
        folder, address = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(serving(agent))
        editors = {}
        for name, command in {
            "direct": agent,
            "trace": [*ACPGEN, "trace", "--out", f"{folder}/trace.jsonl", "--", *agent],
            "bridge + serve, WebSocket": [*ACPGEN, "bridge", f"ws://{address}"],
            "bridge + serve, HTTP": [*ACPGEN, "bridge", f"http://{address}"],
            "proxy, a hook on prompts": [*proxy, "session/prompt", *agent],
            "proxy, a hook on updates": [*proxy, "session/update", *agent],
            "proxy, a hook on updates, v2 client": [*proxy, "session/update", *v2_agent],
            "adapt, v1 agent, v1 client": [*ACPGEN, "adapt", "--", *agent],
            "adapt, v1 agent, v2 client": [*ACPGEN, "adapt", "--", *agent],
            "adapt, v2 agent, v1 client": [*ACPGEN, "adapt", "--", *v2_agent],
        }.items():
            process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT)
            editors[name] = Editor(stack.enter_context(process), 2 if name.endswith("v2 client") else 1)
        rates: dict[str, list[float]] = {name: [] for name in editors}
        trips: dict[str, list[float]] = {name: [] for name in editors}
        for _ in range(rounds):
            for name, editor in editors.items():
                rates[name].append(CHUNKS / editor.turn(CHUNKS))
                trips[name] += [editor.turn(0) for _ in range(ROUND_TRIPS)]
    direct = median(trips.pop("direct"))
    return {
        "messages a second": {name: median(samples) for name, samples in rates.items()},
        "added to a round trip (µs)": {name: (median(samples) - direct) * 1e6 for name, samples in trips.items()},
    }
