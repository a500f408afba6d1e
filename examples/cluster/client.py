"""Sends each line of its input as a prompt, and carries on with another node when its own is lost.

ACPGEN_TOKEN=SECRET python client.py ws://127.0.0.1:8080/acp
"""

import os
import sys

from acpgen.client import allow_all
from acpgen.client.blocking import connect
from acpgen.rpc import ConnectionClosed

headers = {"Authorization": f"Bearer {os.environ['ACPGEN_TOKEN']}"}

with connect(sys.argv[1], headers=headers, permissions=allow_all) as agent:
    session = agent.new_session()
    for line in filter(None, map(str.strip, sys.stdin)):
        try:
            turn = session.prompt(line)
        except ConnectionClosed as error:
            print(f"Reconnecting: {error}", file=sys.stderr)
            agent.reconnect()
            # A prompt that was never sent is safe to send. For one that was, `retry` asks what became of it.
            turn = session.retry() if session.interrupted else session.prompt(line)
        print(turn.text, flush=True)
