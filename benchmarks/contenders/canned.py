"""An agent with no SDK that repeats one line, to time clients on input that no SDK here would write."""

import json
import sys

UPDATES = {
    "tags last": {"content": {"text": "token ", "type": "text"}, "sessionUpdate": "agent_message_chunk"},
    "repaired": {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Brew", "kind": "brew", "locations": [7]},
}

for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    if request["method"] == "session/prompt":
        order = json.loads(request["params"]["prompt"][0]["text"])
        params = {"update": UPDATES[order["kind"]], "sessionId": "s"}
        update = json.dumps({"params": params, "method": "session/update", "jsonrpc": "2.0"})
        sys.stdout.write(f"{update}\n" * order["count"])
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
