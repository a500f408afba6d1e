"""A proxy with one hook in v2's types, which reads each message: hooked_proxy.py METHOD AGENT_COMMAND..."""

import sys
from collections import Counter

from acpgen import v2
from acpgen.proxy import Proxy

proxy, seen = Proxy(sys.argv[2:]), Counter()


@proxy.on(next(method for method in v2.methods.BINDINGS.methods if method.name == sys.argv[1]))
async def count(message):
    seen[message.params.session_id] += 1


proxy.run()
