"""An MCP server of the 2025 protocol that needs no package and starts quickly. Its argument is a JSON object.

`pages` holds the names of its tools, page by page. With `loop`, the last page leads back to the second. `meet` names a
folder: the server says that it is there, and answers only once `count` servers are. With `stubborn` it ignores both
the end of its input and SIGTERM.
"""

import json
import os
import signal
import sys
import time

settings = json.loads(sys.argv[1])
pages = settings.get("pages", [["echo"]])
if settings.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if folder := settings.get("meet"):
    open(os.path.join(folder, str(os.getpid())), "w").close()
    while len(os.listdir(folder)) < settings["count"]:
        time.sleep(0.01)
print("Starting the server...", flush=True)


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in pages[page]]
        following = page + 1 if page + 1 < len(pages) else settings.get("loop")
        return {"result": {"tools": tools, **({"nextCursor": str(following)} if following else {})}}
    if method == "tools/call" and params["name"] == "die":
        sys.exit(3)
    if method == "tools/call" and params["name"] != "refuse":
        text = params["name"] * params["arguments"].get("times", 1)
        return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": f"No such thing for {os.environ.get('API_KEY')}"}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        reply = answer(message["method"], message.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
if settings.get("stubborn"):
    time.sleep(100)
