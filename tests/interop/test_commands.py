"""A real client reaches an agent on the TypeScript SDK through all three forwarding commands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.commands import acpgen

pytestmark = pytest.mark.interop

HERE = Path(__file__).parent


@pytest.mark.parametrize("scheme", ["ws", "http"])
def test_acpx_through_bridge_serve_and_trace(scheme, tmp_path):
    (tmp_path / "note.txt").write_text("a nöte")
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", sys.executable, HERE / "commands_chain.py", scheme, "héllo"],
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "PATH": f"{os.environ['PATH']}:/usr/sbin", "PYTHONPATH": str(HERE.parents[1])},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.strip() == "heard héllo; chose yes; read a nöte"

    checked = acpgen("validate", "--timeline", tmp_path / "trace.jsonl")
    assert checked.returncode == 0, checked.stdout
    assert b'client <- agent  session/prompt #2 result {"stopReason":"end_turn"}' in checked.stdout
