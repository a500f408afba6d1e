"""An agent that does one of each thing that `acpgen run` must show."""

import json
import os
import sys
import time

import anyio

from acpgen import v2
from acpgen.agent import Agent
from acpgen.rpc import RpcError, codec

store = None
if "RUN_TEST_STORE" in os.environ:
    from acpgen.agent.sql import SqlStore

    store = SqlStore(os.environ["RUN_TEST_STORE"])
agent = Agent("showcase", version="1.0", accepts=["image", "resource"], mcp=["stdio", "http"], store=store)
agent.option("model", "Model", {"small": "Small", "large": "Large"}, category="model")
agent.option("fast", "Fast")
HIDDEN = "a\u202eb\u200bc\U000e0041d\u3164"
MARKDOWN = """# Title

Some **bold** text, a List<T>, [a link](https://example.com/a) and &#13;
a second line.

```python
print("code")
```
"""
EVIL = "\x1b]0;title\x07\x9b2J\rover"

if "--locked" in sys.argv:

    @agent.login("key", "API key")
    async def login(peer):
        return True


async def speak_later(session):
    """Speaks once the test has made a file, which it does after the turn has ended."""
    while not os.path.exists(os.path.join(session.cwd, "speak")):
        await anyio.sleep(0.02)
    await session.send(v2.AgentMessageChunk(message_id="later", content=v2.TextContent(text="with no line feed")))


@agent.prompt
async def reply(turn):
    match turn.text:
        case "edit":
            await turn.think("Thinking it over")
            await turn.plan([("Read", "completed"), ("Edit", "in_progress"), "Test"])
            async with turn.tool("Edit app.py", kind="edit") as tool:
                await tool.diff("app.py", "a = 1\nb = 2\n", "a = 1\nb = 3\n")
                if allowed := await tool.ask_permission():
                    await tool.output("".join(f"line {number}\n" for number in range(20)))
            await turn.say(f"allowed={allowed}")
        case "evil":
            await turn.plan([EVIL])
            await turn.notice(EVIL, severity="warning")
            async with turn.tool(EVIL) as tool:
                await tool.diff(EVIL, None, EVIL)
                await tool.output(EVIL)
            for character in f"a\r\n{EVIL}":
                await turn.say(character)
        case "form":
            fields = {"age": v2.IntegerPropertySchema(minimum=0), "size": v2.StringPropertySchema(enum=["S", "L"])}
            schema = {"type": "object", "properties": fields, "required": ["age"]}
            params = {"sessionId": turn.session.id, "mode": "form", "message": "About you", "requestedSchema": schema}
            answer = await turn.client.connection.exchange("elicitation/create", params)
            await turn.say(bytes(answer).decode())
        case "name":
            fields = {"name": v2.StringPropertySchema(min_length=3), "mail": v2.StringPropertySchema(format="email")}
            schema = {"type": "object", "properties": fields, "required": ["name"]}
            params = {"sessionId": turn.session.id, "mode": "form", "message": "Who?", "requestedSchema": schema}
            await turn.say(bytes(await turn.client.connection.exchange("elicitation/create", params)).decode())
        case "hidden":
            async with turn.tool(f"Run {HIDDEN}", kind="execute", raw_input={"command": HIDDEN}) as tool:
                await tool.diff("a.py", "", HIDDEN)
                await tool.ask_permission(remember="runs")
        case "markdown":
            for character in MARKDOWN:
                await turn.say(character)
        case "later":
            turn.client.connection.start_soon(speak_later, turn.session)
        case "settings":
            await turn.say(json.dumps(dict(turn.session.config)))
        case "servers":
            await turn.say(codec.encode(turn.session.mcp_servers).decode())
        case text if text.startswith("blocks"):
            await turn.say(" ".join(type(block).__name__ for block in turn.prompt))
        case "env":
            await turn.say(os.environ["RUN_TEST_KEY"])
        case "crash":
            print("last words", file=sys.stderr, flush=True)
            os._exit(7)
        case "wait":
            await turn.say("started\n")
            await anyio.sleep_forever()
        case "stuck":
            await turn.say(f"pid={os.getpid()}\n")
            time.sleep(60)
        case "quota":
            raise RpcError(-32603, "Internal error", {"details": f"quota exceeded{EVIL}", "more": "x" * 5000})
        case "fail":
            raise RuntimeError
        case "look":
            await turn.say("Let me look.")
            async with turn.tool("Look"):
                pass
            await turn.say("It is ")
            await turn.say("4.")
            await turn.think("Sure?")
            await turn.say("Yes.")
        case "refuse":
            return "refusal"
        case _:
            await turn.say(f"<{turn.text}>")
    return None


agent.run()
