"""What holds whether or not the frameworks are installed."""

import inspect
import subprocess
import sys

import pytest

from acpgen.agent import Agent
from acpgen.integrations._serving import AgentOptions

WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(["pydantic_ai", "langgraph", "langchain_core", "mcp"]))
import acpgen.integrations.{}
"""


@pytest.mark.parametrize(("module", "extra"), [("pydantic_ai", "pydantic-ai"), ("langgraph", "langgraph")])
def test_a_missing_extra_is_named(module, extra):
    done = subprocess.run([sys.executable, "-c", WITHOUT.format(module)], capture_output=True, text=True)
    assert f"this needs acpgen's '{extra}' extra" in done.stderr.splitlines()[-1]
    assert done.stderr.count("Traceback") == 1


def test_every_option_of_agent_is_taken():
    assert list(AgentOptions.__annotations__) == list(inspect.signature(Agent).parameters)
