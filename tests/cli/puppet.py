"""A stdio agent with no SDK behind it, which does what each request says."""

import json
import os
import signal
import sys
import time

out = sys.stdout.buffer

for line in sys.stdin.buffer:
    message = json.loads(line)
    params = message.get("params", {})
    answer = {"protocolVersion": 1, "pid": os.getpid(), "heard": line.decode().rstrip("\n")}
    match message.get("method"):
        case "_env":
            answer = dict(os.environ)
        case "_say":
            out.write(params["text"].encode("latin-1") * params.get("times", 1))
        case "_large":
            answer = {"text": "x" * params["size"]}
        case "_crash":
            print("last words", file=sys.stderr)
            sys.exit(3)
        case "_ignore":
            continue
        case "_hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "id" in message:
        out.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": answer}).encode() + b"\n")
    out.flush()
    if message.get("method") == "_hang":
        time.sleep(100)
