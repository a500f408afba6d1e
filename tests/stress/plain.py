"""The least that an agent process can be."""

from acpgen.transports import run_agent
from tests.support import Plain

if __name__ == "__main__":
    run_agent(Plain)
