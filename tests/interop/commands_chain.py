"""acpx -> bridge -> serve -> trace -> an agent, all inside the network namespace that this is started in."""

import shlex
import subprocess
import sys
from pathlib import Path

from tests.cli.commands import ACPGEN, environment, listening

HERE = Path(__file__).parent
scheme, prompt = sys.argv[1:]

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
agent = [*ACPGEN, "trace", "--out", "trace.jsonl", "--", "node", str(HERE / "commands_agent.mjs")]
with listening("serve", "--", *agent) as server:
    # acpx may keep variables that look like credentials from its agent.
    bridge = ["env", f"ACPGEN_TOKEN={environment()['ACPGEN_TOKEN']}", *ACPGEN, "bridge", f"{scheme}://{server.address}"]
    acpx = [HERE / "node_modules/.bin/acpx", "--approve-all", "--format", "quiet", "--agent", shlex.join(bridge)]
    subprocess.run([*acpx, "exec", prompt], stdin=subprocess.DEVNULL, check=True, timeout=90)
