"""The official Python SDK in one turn: `turn_peer.py VERSION [AGENT COMMAND...]` is the client if given a command.

The agent repeats the prompt word by word, asks permission, and says the chosen option. The client prints what it got.
"""

import asyncio
import json
import os
import sys

import acp
from acp.experimental import v2

VERSION, COMMAND = int(sys.argv[1]), sys.argv[2:]
sdk = acp if VERSION == 1 else v2
schema = sdk.schema
INFO = {"info": schema.Implementation(name="official", version="1")} if VERSION == 2 else {}


class Agent:
    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        if VERSION == 1:
            return schema.InitializeResponse(protocol_version=1)
        capabilities = schema.AgentCapabilities(session=schema.SessionCapabilities())
        return schema.InitializeResponse(protocol_version=2, capabilities=capabilities, **INFO)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="s")

    async def prompt(self, session_id, prompt, **_):
        if VERSION == 1:
            await self.work(prompt, tool_call=schema.ToolCallUpdate(tool_call_id="t"))
            return schema.PromptResponse(stop_reason="end_turn")
        self.turn = asyncio.create_task(self.work_in_v2(prompt))
        return schema.PromptResponse(message_id="u")

    async def work_in_v2(self, prompt):
        await self.client.session_update("s", schema.UserMessageUpdate(message_id="u", content=prompt))
        await self.client.session_update("s", schema.RunningSessionStateUpdate())
        await self.work(prompt, title="Go on?")
        await self.client.session_update("s", schema.IdleSessionStateUpdate(stop_reason="end_turn"))

    async def work(self, prompt, **subject):
        for word in prompt[0].text.split():
            await self.say(word)
        options = [schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once")]
        answer = await self.client.request_permission(session_id="s", options=options, **subject)
        await self.say(answer.outcome.option_id)

    async def say(self, text):
        chunk = schema.AgentMessageChunk(message_id="m", content=schema.TextContentBlock(text=text))
        await self.client.session_update(session_id="s", update=chunk)


class Client:
    def __init__(self):
        self.said, self.stop = [], asyncio.get_running_loop().create_future()

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said.append(update.content.text)
        elif update.session_update == "state_update" and update.state == "idle":
            self.stop.set_result(update.stop_reason)

    async def request_permission(self, options, **_):
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": options[0].option_id})


async def main():
    if not COMMAND:
        return await sdk.run_agent(Agent())
    client = Client()
    async with acp.spawn_stdio_transport(*COMMAND, env=os.environ) as (reader, writer, _):
        agent = sdk.connect_to_agent(client, writer, reader)
        hello = await agent.initialize(protocol_version=VERSION, **INFO)
        session = await agent.new_session(cwd="/", mcp_servers=[])
        result = await agent.prompt(
            session_id=session.session_id, prompt=[schema.TextContentBlock(text="één 🙂 three")]
        )
        stop = result.stop_reason if VERSION == 1 else await client.stop
        print(json.dumps([hello.protocol_version, client.said, stop]))
        return await agent.close()


asyncio.run(main())
