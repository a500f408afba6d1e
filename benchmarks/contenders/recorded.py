"""An agent with no SDK that repeats a real agent's recorded turn, with new ids each time: `recorded.py FILE`."""

import json
import re
import sys
from pathlib import Path

updates = json.loads(Path(sys.argv[1]).read_text())


def line(update):
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}})


turn = "".join(f"{line(update)}\n" for update in updates)
turn = re.sub(r'("(?:toolCallId|messageId|terminalId|terminal_id)": ")', r"\1<n>", turn)

for request in map(json.loads, sys.stdin):
    params, result = request["params"], {}
    if request["method"] == "initialize":
        version = params["protocolVersion"]
        v1 = {"agentCapabilities": {"sessionCapabilities": {"delete": {}}}}
        v2 = {"info": {"name": "recorded", "version": "1"}, "capabilities": {"session": {"delete": {}}}}
        result = {"protocolVersion": version} | (v1 if version == 1 else v2)
    elif request["method"] == "session/new":
        result = {"sessionId": "s"}
    elif request["method"] == "session/prompt":
        if version == 2:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"messageId": "u"}}))
            print(line({"sessionUpdate": "user_message", "messageId": "u", "content": params["prompt"]}))
            print(line({"sessionUpdate": "state_update", "state": "running"}))
        for n in range(int(params["prompt"][0]["text"].split()[1])):
            sys.stdout.write(turn.replace("<n>", f"{n}-"))
        if version == 2:
            print(line({"sessionUpdate": "state_update", "state": "idle", "stopReason": "end_turn"}), flush=True)
            continue
        result = {"stopReason": "end_turn"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
