"""The official clients, and acpx, drive agents that are written on acpgen.agent."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.interop

HERE = Path(__file__).parent
DEMO = [sys.executable, "-m", "acpgen.cli", "demo"]
CODER = [sys.executable, str(HERE.parents[1] / "examples" / "coding_agent.py")]
CLIENTS = {
    "python": [sys.executable, HERE / "agent_layer_client.py"],
    "typescript": ["node", HERE / "agent_layer_client.mjs"],
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("client", CLIENTS)
def test_an_official_client_takes_a_session_through_its_life(client, version):
    done = run(*CLIENTS[client], str(version), *DEMO)
    allowed = ["pending", "in_progress", "completed"]
    assert json.loads(done.stdout) == {
        "version": version,
        "één 🙂": ["end_turn", "één 🙂", []],
        "/stream 3": ["end_turn", "token 0 token 1 token 2 ", []],
        "/tool": ["end_turn", "", allowed],
        "/sleep 100": ["cancelled", "", []],
        "/fail": [-32603, "", []],
        "/noise": ["end_turn", "done", []],
        "listed": ["één 🙂"],
        "replayed": ["één 🙂token 0 token 1 token 2 done", allowed],
        "left": 0,
    }
    # Both SDKs log a message that they cannot read, and go on.
    assert not any(sign in done.stderr.lower() for sign in ("validation", "invalid", "error handling")), done.stderr


def acpx(folder, agent, prompt):
    program = [HERE / "node_modules" / ".bin" / "acpx", "--approve-all", "--agent", shlex.join(agent), "exec", prompt]
    env = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    return run("unshare", "--map-root-user", "--net", *program, cwd=folder, env=env).stdout


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [("/stream 2", "token 0 token 1"), ("/tool", "Demo tool (completed)"), ("/read note.txt", "a nöte")],
)
def test_acpx_drives_the_demo(tmp_path, prompt, expected):
    (tmp_path / "note.txt").write_text("a nöte", encoding="utf-8")
    output = acpx(tmp_path, DEMO, prompt)
    assert expected in output
    assert "end_turn" in output


def test_acpx_lets_the_coding_agent_write(tmp_path):
    assert "Write a (completed)" in acpx(tmp_path, CODER, "Do something")
    assert (tmp_path / "a").read_text() == "a"
