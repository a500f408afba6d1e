"""The official Python SDK, v1: `official.py [AGENT COMMAND...]` is the client if given a command."""

import asyncio
import json
import os
import sys
import time

import acp
from acp import schema


class Agent(acp.Agent):
    sessions = 0

    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, cwd, **_):
        self.sessions += 1
        return schema.NewSessionResponse(session_id=f"s{self.sessions}")

    async def prompt(self, session_id, prompt, **_):
        order, client = json.loads(prompt[0].text), self.client
        kind, text = order["kind"], order["text"] * order["repeat"]
        for i in range(order["count"]):
            if kind == "chunks" or kind == "paced":
                chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=f"{text} {i} "))
                await client.session_update(session_id=session_id, update=chunk)
                if kind == "paced":
                    await asyncio.sleep(0)
            elif kind == "tools":
                update = schema.ToolCallProgress(
                    tool_call_id=f"t{i}",
                    status="completed",
                    locations=[schema.ToolCallLocation(path="/a/b.py", line=i)],
                    content=[schema.FileEditToolCallContent(path="/a/b.py", old_text=text, new_text=text)],
                    raw_output={"ok": True, "n": i},
                )
                await client.session_update(session_id=session_id, update=update)
            elif kind == "images":
                chunk = schema.AgentMessageChunk(content=schema.ImageContentBlock(data=text, mime_type="image/png"))
                await client.session_update(session_id=session_id, update=chunk)
            else:
                await client.read_text_file(session_id=session_id, path="/file")
        return schema.PromptResponse(stop_reason="end_turn")


class Client(acp.Client):
    seen = 0
    content = ""

    async def session_update(self, session_id, update, **_):
        self.seen += 1

    async def read_text_file(self, path, session_id, **_):
        self.seen += 1
        return schema.ReadTextFileResponse(content=self.content)


async def drive(agent, client):
    files = schema.FileSystemCapabilities(read_text_file=True)
    await agent.initialize(protocol_version=1, client_capabilities=schema.ClientCapabilities(fs=files))
    for line in sys.stdin:
        order = json.loads(line)
        client.seen, client.content = 0, order["text"] * order["repeat"]
        sessions = [await agent.new_session(cwd="/", mcp_servers=[]) for _ in range(order["sessions"])]
        prompt = [schema.TextContentBlock(text=line)]
        start = time.perf_counter()
        await asyncio.gather(*(agent.prompt(session_id=session.session_id, prompt=prompt) for session in sessions))
        while client.seen < order["count"] * len(sessions):
            await asyncio.sleep(0)
        print(time.perf_counter() - start, client.seen, flush=True)


async def main(command):
    if not command:
        return await acp.run_agent(Agent())
    client = Client()
    child = acp.spawn_agent_process(client, *command, env=os.environ, transport_kwargs={"limit": 64 << 20})
    async with child as (agent, _):
        return await drive(agent, client)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
