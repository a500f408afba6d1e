"""Runs each target of fuzz.py from its seeds."""

import re
import subprocess
import sys

import pytest

from tests.stress.processes import ROOT

pytestmark = pytest.mark.stress


@pytest.mark.parametrize(
    ("target", "full", "quick"),
    [("framing", 100_000, 10_000), ("connection", 10_000, 1_000), ("decoder", 100_000, 10_000)],
)
def test_fuzz(target, full, quick, sized, report, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    options = ["-seed=1", f"-runs={sized(full, quick)}", "-timeout=20", f"-artifact_prefix={tmp_path}/"]
    command = [sys.executable, "-m", "tests.stress.fuzz", target, corpus, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stderr).groups()
    report(f"{int(runs):,} inputs reached {edges} edges")
