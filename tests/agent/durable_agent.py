"""The agent that the tests of durability kill."""

import sys

from acpgen.agent.sql import SqlStore
from tests.agent.sessions import counter

counter(SqlStore(sys.argv[1])).run()
