"""Whole turns through `acpgen.agent` and `acpgen.client`, in each version, with both ends on one core."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.stdio import ONE_CORE, compare, starts
from benchmarks.timing import Order, program

ROOT = Path(__file__).parent.parent
AGENT = program("turns_toolkit_agent.py")
PEERS = {"python": program("turns_official.py"), "typescript": program("turns_official.mjs")}
SHORT, STEP = Order("short"), Order("step")
ORDERS = {
    "A short turn": SHORT,
    "A new session": Order("sessions"),
    "A tool call with a diff": Order("diff"),
    "A tool call with a permission request": Order("permission"),
    "A whole step": STEP,
    "Small chunks": Order("chunks"),
    "Resuming, steps of history": Order("resume"),
}


def toolkit(agents):
    return {f"acpgen v{version}": program("turns_toolkit_client.py", str(version), *agent) for version, agent in agents}


def measure(rounds):
    peers = {name: command * 2 for name, command in PEERS.items()}
    rows = compare(toolkit([(1, AGENT), (2, AGENT)]) | peers, ORDERS, rounds, **ONE_CORE)
    with TemporaryDirectory() as folder:
        stored = toolkit([(version, [*AGENT, f"{folder}/{version}.db"]) for version in (1, 2)])
        orders = {"A short turn, SQLite store": SHORT, "A whole step, SQLite store": STEP}
        rows |= compare(stored | peers, orders, rounds, **ONE_CORE)
    agents = {"acpgen v1": (AGENT, 1), "acpgen v2": (AGENT, 2)} | {name: (peer, 1) for name, peer in PEERS.items()}
    return rows | starts(agents, rounds)


def recorded(rounds):
    """Only the clients are compared. Their agent has no SDK, and repeats a turn that was recorded just before."""
    rows = {}
    with TemporaryDirectory() as folder:
        for name, versions in {"claude": (1, 2), "gemini": (1,), "codex": (1, 2)}.items():
            agents = {version: _replaying(name, version, folder) for version in versions}
            clients = toolkit(agents.items()) | {peer: command + agents[1] for peer, command in PEERS.items()}
            rows |= compare(clients, {f"{name.title()}'s turn": Order("recorded")}, rounds, **ONE_CORE)
    return rows


def _replaying(name, version, folder):
    path = f"{folder}/{name}-{version}.json"
    command = [ROOT / "tests/real_agents/offline.sh", sys.executable, "-m", "benchmarks.record", name, str(version)]
    subprocess.run([*command, path], cwd=ROOT, check=True)
    return program("recorded.py", path)
