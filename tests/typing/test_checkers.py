"""mypy and pyright, both strict, accept and refuse exactly the lines that program.py says."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("program.py")
ROOT = PROGRAM.parents[2]
WRONG = {number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith("# wrong")}


def run(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True).stdout


def test_mypy():
    report = run("mypy", "--follow-imports=silent", "--output=json", PROGRAM)
    notes = [json.loads(line) for line in report.splitlines()]
    assert {note["line"] for note in notes if note["severity"] == "error"} == WRONG, report


@pytest.mark.pyright
def test_pyright():
    report = run("pyright", "--outputjson", "--pythonpath", sys.executable, PROGRAM)
    notes = json.loads(report)["generalDiagnostics"]
    assert {note["range"]["start"]["line"] + 1 for note in notes if note["severity"] == "error"} == WRONG, report
