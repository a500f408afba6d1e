"""The official Python SDK, v2, for `chunks` and `states`: the client if given its agent's command."""

import asyncio
import json
import os
import sys
import time

import acp
from acp.experimental import v2
from acp.experimental.v2 import schema

INFO = schema.Implementation(name="benchmark", version="1")


class Agent:
    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, **_):
        capabilities = schema.AgentCapabilities(session=schema.SessionCapabilities())
        return schema.InitializeResponse(protocol_version=2, info=INFO, capabilities=capabilities)

    async def new_session(self, **_):
        return schema.NewSessionResponse(session_id="s")

    async def prompt(self, prompt, **_):
        order = json.loads(prompt[0].text)
        kind, text = order["kind"], order["text"] * order["repeat"]
        for i in range(order["count"]):
            if kind == "chunks":
                update = schema.AgentMessageChunk(message_id="m", content=schema.TextContentBlock(text=f"{text} {i} "))
            elif i % 2:
                update = schema.IdleSessionStateUpdate(stop_reason="end_turn")
            else:
                update = schema.RunningSessionStateUpdate()
            await self.client.session_update("s", update)
        return schema.PromptResponse(message_id="u")


class Client:
    seen = 0

    async def session_update(self, **_):
        self.seen += 1


async def drive(command):
    async with acp.spawn_stdio_transport(*command, env=os.environ) as (reader, writer, _):
        agent = v2.connect_to_agent(client := Client(), writer, reader)
        await agent.initialize(protocol_version=2, info=INFO)
        await agent.new_session(cwd="/")
        for line in sys.stdin:
            client.seen, start = 0, time.perf_counter()
            await agent.prompt(session_id="s", prompt=[schema.TextContentBlock(text=line)])
            while client.seen < json.loads(line)["count"]:
                await asyncio.sleep(0)
            print(time.perf_counter() - start, client.seen, flush=True)
        await agent.close()


asyncio.run(drive(sys.argv[1:]) if sys.argv[1:] else v2.run_agent(Agent()))
