"""Records the updates of one turn of a real agent on the mock model: `record NAME VERSION FILE`, offline."""

import json
import sys
import tempfile
from pathlib import Path

from acpgen.client import allow_all
from acpgen.client.blocking import connect
from tests.real_agents.installed import real_agent

PROMPT = "@@think @@text @@edit a.txt @@write b.txt @@shell"
"""It makes four tool calls."""
BETWEEN_TURNS = ("available_commands_update", "session_info_update", "state_update", "user_message")


def record(name, version):
    with tempfile.TemporaryDirectory() as scratch, real_agent(name, scratch) as real:
        (real.folder / "a.txt").write_text("hello\n")
        wire = Path(scratch, "wire.jsonl")
        command = ["sh", "-c", '"$@" | tee "$0"', str(wire), *real.command]
        with connect(command, env=real.env, protocol=version, permissions=allow_all) as agent:
            agent.new_session(real.folder).prompt(PROMPT)
        messages = [json.loads(line) for line in wire.read_text().splitlines()]
    updates = [message["params"]["update"] for message in messages if message.get("method") == "session/update"]
    return [update for update in updates if update["sessionUpdate"] not in BETWEEN_TURNS]


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(record(sys.argv[1], int(sys.argv[2]))))
