"""The official Python v2 client: `v2_client.py FOLDER PROMPTS_AS_JSON COMMAND...` prints the updates of each turn.

It allows every tool call, cancels a turn that talks without end, and at last resumes its session in a new process.
"""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import acp
from acp.experimental import v2

FOLDER, PROMPTS, COMMAND = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:]


class Client:
    def __init__(self):
        self.updates = asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        self.updates.put_nowait(update.model_dump(mode="json", by_alias=True, exclude_none=True))

    async def request_permission(self, options, **_):
        self.updates.put_nowait({"sessionUpdate": "permission"})
        yes = next(option.option_id for option in options if option.kind == "allow_once")
        return v2.schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": yes})


@asynccontextmanager
async def started(client):
    async with acp.spawn_stdio_transport(*COMMAND, env=os.environ, stderr=None) as (reader, writer, _):
        agent = v2.connect_to_agent(client, writer, reader)
        await agent.initialize(protocol_version=2, info=v2.schema.Implementation(name="official", version="1"))
        yield agent
        await agent.close()


async def until_idle(client, agent, session_id):
    updates = []
    while not updates or updates[-1].get("state") != "idle":
        updates.append(await client.updates.get())
        if updates[-1]["sessionUpdate"] == "agent_message_chunk" and "tick0" in str(updates[-1]):
            await agent.cancel_session(session_id=session_id)
    return updates


async def main():
    client, report = Client(), {}
    async with started(client) as agent:
        session_id = (await agent.new_session(cwd=FOLDER, mcp_servers=[])).session_id
        for text in PROMPTS:
            await agent.prompt(session_id=session_id, prompt=[v2.schema.TextContentBlock(text=text)])
            report[text] = await until_idle(client, agent, session_id)
        report["listed"] = [each.session_id == session_id for each in (await agent.list_sessions()).sessions]
    async with started(client) as agent:
        await agent.resume_session(session_id=session_id, cwd=FOLDER, mcp_servers=[], replay_from={"type": "start"})
        report["replayed"] = await until_idle(client, agent, session_id)
    print(json.dumps(report))


asyncio.run(main())
