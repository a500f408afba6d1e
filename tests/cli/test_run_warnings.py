"""`acpgen run` tells of what an agent warns about as its session opens."""

import sys

import pytest

from tests.cli.commands import acpgen

AGENT = """
from acpgen.agent import Agent

async def lifespan(session):
    session.warn("A server did not start", "It exited.")
    yield

agent = Agent("warning", lifespan=lifespan)
agent.prompt(lambda turn: turn.say("hi"))
agent.run()
"""


@pytest.mark.programs
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_warning_before_the_turn_goes_to_stderr(version):
    result = acpgen("run", "go", "-n", "--protocol", version, "--", sys.executable, "-c", AGENT)
    assert (result.stdout.strip(), result.stderr.strip()) == (b"hi", b"warning: A server did not start It exited.")
