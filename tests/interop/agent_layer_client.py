"""The official Python client drives the demo agent, as agent_layer_client.mjs does, with the same arguments."""

import asyncio
import json
import os
import sys

import acp
from acp.experimental import v2

VERSION, COMMAND = int(sys.argv[1]), sys.argv[2:]
sdk = acp if VERSION == 1 else v2
schema = sdk.schema


class Client:
    def __init__(self):
        self.updates, self.idles = [], asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        if getattr(update, "state", None) == "idle":
            self.idles.put_nowait(update)

    async def request_permission(self, options, **_):
        [yes] = [option.option_id for option in options if option.kind == "allow_once"]
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": yes})

    def seen(self):
        updates, self.updates = self.updates, []
        chunks = [update.content.text for update in updates if update.session_update == "agent_message_chunk"]
        return ["".join(chunks), [update.status for update in updates if getattr(update, "status", None)]]


async def turn(agent, client, session_id, text):
    sent = asyncio.create_task(agent.prompt(session_id=session_id, prompt=[schema.TextContentBlock(text=text)]))
    if text.startswith("/sleep"):
        await (agent.list_sessions() if VERSION == 1 else sent)
        await (agent.cancel if VERSION == 1 else agent.cancel_session)(session_id=session_id)
    try:
        ending = await sent
    except acp.RequestError as error:
        return error.code
    if VERSION == 2:
        ending = await client.idles.get()
    return ending.error.code if ending.stop_reason == "error" else ending.stop_reason


async def main():
    client, place = Client(), {"cwd": "/", "mcp_servers": []}
    async with acp.spawn_stdio_transport(*COMMAND, env=os.environ) as (reader, writer, _):
        agent = sdk.connect_to_agent(client, writer, reader)
        info = {"info": schema.Implementation(name="official", version="1")} if VERSION == 2 else {}
        report = {"version": (await agent.initialize(protocol_version=VERSION, **info)).protocol_version}
        session_id = (await agent.new_session(**place)).session_id
        for text in ["één 🙂", "/stream 3", "/tool", "/sleep 100", "/fail", "/noise"]:
            report[text] = [await turn(agent, client, session_id, text), *client.seen()]
        await agent.close_session(session_id=session_id)
        report["listed"] = [session.title for session in (await agent.list_sessions()).sessions]
        if VERSION == 1:
            await agent.load_session(session_id=session_id, **place)
        else:
            await agent.resume_session(session_id=session_id, replay_from={"type": "start"}, **place)
            await client.idles.get()
        report["replayed"] = client.seen()
        await agent.delete_session(session_id=session_id)
        report["left"] = len((await agent.list_sessions()).sessions)
        print(json.dumps(report))
        await agent.close()


asyncio.run(main())
