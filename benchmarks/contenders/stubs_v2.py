"""acpgen's generated v2 stubs, for `chunks` and `states`: the client if given its agent's command."""

import asyncio
import json
import sys
import time

from acpgen import transports, v2

INFO = v2.Implementation(name="benchmark", version="1")


class Agent(v2.Agent):
    async def initialize(self, params):
        return v2.InitializeResponse(protocol_version=2, info=INFO)

    async def session_new(self, params):
        return v2.NewSessionResponse(session_id="s")

    async def session_prompt(self, params):
        order = json.loads(params.prompt[0].text)
        kind, text = order["kind"], order["text"] * order["repeat"]
        for i in range(order["count"]):
            if kind == "chunks":
                update = v2.AgentMessageChunk(message_id="m", content=v2.TextContent(text=f"{text} {i} "))
            else:
                update = v2.IdleStateUpdate(stop_reason="end_turn") if i % 2 else v2.RunningStateUpdate()
            await self.client.session_update(session_id="s", update=update)
        return v2.PromptResponse(message_id="u")


class Client(v2.Client):
    seen = 0

    async def session_update(self, params):
        self.seen += 1


async def drive(command):
    async with v2.connect(transports.spawn(*command, inherit_env=True), client := Client()) as agent:
        await agent.initialize(protocol_version=2, info=INFO)
        await agent.session_new(cwd="/")
        for line in sys.stdin:
            client.seen, start = 0, time.perf_counter()
            await agent.session_prompt(session_id="s", prompt=[v2.TextContent(text=line)])
            print(time.perf_counter() - start, client.seen, flush=True)


if sys.argv[1:]:
    asyncio.run(drive(sys.argv[1:]))
else:
    transports.run_agent(Agent)
