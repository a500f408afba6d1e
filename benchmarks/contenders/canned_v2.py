"""A v2 agent with no SDK that repeats one line, as canned.py does in v1."""

import json
import sys


def update(**members):
    params = {"update": members, "sessionId": "s"}
    return json.dumps({"params": params, "method": "session/update", "jsonrpc": "2.0"}) + "\n"


for line in sys.stdin:
    request = json.loads(line)
    prompt_id = f"prompt-{request['id']}"
    result = {
        "initialize": {
            "protocolVersion": 2,
            "info": {"name": "canned", "version": "1"},
            "capabilities": {"session": {}},
        },
        "session/new": {"sessionId": "s"},
        "session/prompt": {"messageId": prompt_id},
    }[request["method"]]
    output = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + "\n"
    if request["method"] == "session/prompt":
        prompt = request["params"]["prompt"]
        chunk = update(content={"text": "token ", "type": "text"}, messageId="m", sessionUpdate="agent_message_chunk")
        output += update(sessionUpdate="user_message", messageId=prompt_id, content=prompt)
        output += update(sessionUpdate="state_update", state="running")
        output += chunk * json.loads(prompt[0]["text"])["count"]
        output += update(sessionUpdate="state_update", state="idle", stopReason="end_turn")
    print(output, end="", flush=True)
