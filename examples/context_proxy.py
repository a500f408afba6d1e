import sys

from acpgen import v2
from acpgen.proxy import Proxy

proxy = Proxy(sys.argv[1:])  # python context_proxy.py AGENT_COMMAND...


@proxy.on(v2.methods.SESSION_PROMPT)
def add_context(message):
    message.params.prompt = [*message.params.prompt, v2.TextContent(text="This project uses tabs.")]


proxy.run()
