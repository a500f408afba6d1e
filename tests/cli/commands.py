"""Runs `acpgen` as a user does, and talks to it as an editor does."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.platforms import wait_until_gone as wait_until_gone

ACPGEN = [sys.executable, "-m", "acpgen.cli"]
PUPPET = [sys.executable, "-S", str(Path(__file__).with_name("puppet.py"))]
TOKEN = "a-test-token"


def environment(**changes):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("ACPGEN_")}
    return clean | {name: value for name, value in ({"ACPGEN_TOKEN": TOKEN} | changes).items() if value is not None}


def acpgen(*args, stdin=b"", **env):
    return subprocess.run([*ACPGEN, *args], input=stdin, capture_output=True, env=environment(**env), timeout=60)


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def result(id, **members):
    return {"jsonrpc": "2.0", "id": id, "result": members}


def lines(*messages):
    return b"".join((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n" for each in messages)


class Program(subprocess.Popen):
    def __init__(self, *args, **env):
        pipe = subprocess.PIPE
        super().__init__([*ACPGEN, *args], stdin=pipe, stdout=pipe, stderr=pipe, env=environment(**env))

    def send(self, *messages):
        self.stdin.write(lines(*messages))
        self.stdin.flush()

    def read(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return json.loads(line)

    def call(self, id, method, **params):
        self.send(request(id, method, **params))
        return self.read()

    def __exit__(self, *error):
        self.terminate()
        super().__exit__(*error)


@contextmanager
def listening(name, *args, **env):
    """A running server, with its `address` and the `banner` that it printed up to there."""
    with Program(name, "--listen", "127.0.0.1:0", *args, **env) as server:
        server.banner = ""
        while not (found := re.search(r"://(127\.0\.0\.1:\d+/acp)", server.banner)):
            line = server.stderr.readline().decode()
            assert line, server.banner
            server.banner += line
        server.address = found[1]
        yield server
