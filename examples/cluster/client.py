"""Sends each line of its input as a prompt, and carries on with another node when its own is lost.

ACPGEN_TOKEN=SECRET python client.py ws://127.0.0.1:8080/acp
"""

import os
import sys

from acpgen.client import allow_all
from acpgen.client.blocking import connect
from acpgen.rpc import ConnectionClosed

with connect(sys.argv[1], token=os.environ["ACPGEN_TOKEN"], permissions=allow_all) as agent:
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
        if turn.stop_reason != "end_turn":
            print(f"The turn did not finish: {turn.stop_reason}", file=sys.stderr)
