"""The same scripted agent behind `acpgen.integrations` and behind its peer: `pydantic-acp` or `langchain-acp`.

The peers pin an older official SDK and an older Pydantic AI. So the first run installs them in an environment of their
own, where every contender then runs, on the same versions of the frameworks.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.stdio import compare, starts
from benchmarks.timing import CONTENDERS, Order, program

ROOT = Path(__file__).parent.parent
ENVIRONMENT = ROOT / ".nox" / "integration-peers"
PYTHON = str(ENVIRONMENT / "bin" / "python")
PEERS = ["pydantic-acp==1.10.0", "langchain-acp==1.10.0"]
FRAMEWORKS = {"Pydantic AI": "framework_pydantic_ai.py", "LangGraph": "framework_langgraph.py"}
ORDERS = {"a turn with a tool call": Order("turns"), "small chunks": Order("chunks")}


def measure(rounds):
    if not (installed := ENVIRONMENT / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *PEERS, "--editable", ROOT], check=True)
        installed.touch()
    rows = {}
    for framework, name in FRAMEWORKS.items():
        script = [PYTHON, str(CONTENDERS / name)]
        ours, peer = [*script, "acpgen"], [*script, "peer"]
        agents = {"acpgen v1": (ours, 1), "acpgen v2": (ours, 2), "peer": (peer, 1)}
        clients = {
            contender: program("framework_client.py", str(version), *command)
            for contender, (command, version) in agents.items()
        }
        figures = compare(clients | {"No ACP": [*script, "alone"]}, ORDERS, rounds, one_core=True)
        rows |= {f"{framework}, {row}": each for row, each in (figures | starts(agents, rounds)).items()}
    return rows
