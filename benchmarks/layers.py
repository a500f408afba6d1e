"""acpgen's other ways in, over stdio, each beside its msgspec stubs and the official Python SDK."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.stdio import CROWDS, INPUTS, PAIRS, READS, STREAM, TOOLS, compare
from benchmarks.timing import Order, program
from tests.cluster.postgres import Postgres

BASELINES = {
    1: {"stubs": PAIRS["acpgen"], "python": PAIRS["python"]},
    2: {"stubs": program("stubs_v2.py") * 2, "python": program("official_v2.py") * 2},
}


def toolkit(version, way="prompt", store="memory", backend="asyncio"):
    return program("layer.py", backend, way, str(version)) + program("layer.py", backend, store)


def measure(rounds):
    rows = {}

    def add(version, command, orders, **options):
        rows.update(compare({"acpgen": command} | BASELINES[version], orders, rounds, **options))

    v2 = BASELINES[2]
    orders = {"v2 stubs, stream": STREAM, "v2 stubs, state updates": Order("states")}
    rows |= compare({"acpgen": v2["stubs"], "python": v2["python"]}, orders, rounds)
    pydantic = program("stubs.py", "asyncio", "pydantic") * 2
    add(1, pydantic, {"pydantic flavour, stream": STREAM, "pydantic flavour, tools": TOOLS})
    add(1, pydantic, {"pydantic flavour, rpc": READS}, one_core=True)
    orders = {"prompt": STREAM, "tools": TOOLS, "100 sessions": CROWDS["stream in 100 sessions"]}
    orders |= {name: INPUTS[name] for name in ("100 kB chunks", "1 MB images")}
    add(1, toolkit(1), {f"toolkit, v1 {name}": order for name, order in orders.items()})
    add(2, toolkit(2), {"toolkit, v2 prompt": STREAM, "toolkit, v2 1 kB chunks": INPUTS["1 kB chunks"]})
    add(2, toolkit(2, "stream"), {"toolkit, v2 stream": STREAM})
    add(2, toolkit(2, backend="trio"), {"toolkit, v2 on trio": STREAM})
    add(2, toolkit(2, "blocking"), {"blocking client, v2 stream": STREAM})
    with TemporaryDirectory() as folder:
        add(2, toolkit(2, store=f"sqlite:///{folder}/sessions.db"), {"SQLite store, v2 prompt": STREAM})
    if any(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        with Postgres() as server:
            add(2, toolkit(2, store=server.database()), {"PostgreSQL store, v2 prompt": STREAM})
    else:
        print("PostgreSQL is not installed, so its row is left out", file=sys.stderr)
    return rows
