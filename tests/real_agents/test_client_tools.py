"""Each real agent calls a function that lives in the client, over each transport that it has."""

import subprocess
import sys

import pytest

from tests.real_agents.installed import SPEAKERS

pytestmark = pytest.mark.agents

CASES = [(*each, how) for each in SPEAKERS for how in ("acp", "http") if (each[0], how) != ("gemini", "acp")]


@pytest.mark.parametrize(("name", "version", "transport"), CASES)
def test_the_function_is_called_in_a_new_session_and_after_a_reconnect(name, version, transport, pytestconfig):
    command = [sys.executable, "-m", "tests.real_agents.tools_program", name, str(version), transport]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    steps = ["new", "reconnected", *(["forked"] if name != "gemini" else [])]
    assert done.stdout.splitlines() == [f"{step}: called over {transport}" for step in steps], done.stderr
    assert (done.returncode, done.stderr) == (0, "")
