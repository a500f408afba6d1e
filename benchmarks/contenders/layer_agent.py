"""The agent of stubs.py on acpgen.agent: `layer_agent.py [DATABASE]`."""

import json
import sys
from asyncio import sleep

from acpgen.agent import Agent, Turn

store = None
if sys.argv[1:]:
    from acpgen.agent.sql import SqlStore

    store = SqlStore(sys.argv[1])

agent = Agent("benchmark", store=store)


@agent.prompt
async def reply(turn: Turn) -> None:
    from acpgen import v2

    order = json.loads(turn.text)
    kind, text = order["kind"], order["text"] * order["repeat"]
    for i in range(order["count"]):
        if kind == "chunks" or kind == "paced":
            await turn.say(f"{text} {i} ")
            if kind == "paced":
                await sleep(0)
        elif kind == "images":
            await turn.say(v2.ImageContent(data=text, mime_type="image/png"))
        else:
            await turn.read_file("/file")


agent.run()
