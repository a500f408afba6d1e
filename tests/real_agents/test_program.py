"""`acpgen.client` drives each real agent through whole turns, from a program of its own."""

import subprocess
import sys

import pytest

from tests.real_agents.installed import SPEAKERS

pytestmark = pytest.mark.agents


@pytest.mark.parametrize(("name", "version"), SPEAKERS)
def test_every_check_passes(name, version, pytestconfig):
    from tests.real_agents.program import CHECKS

    command = [sys.executable, "-m", "tests.real_agents.program", name, str(version)]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"passed {check.__name__}" for check in CHECKS], done.stderr
    assert (done.returncode, done.stderr) == (0, "")
