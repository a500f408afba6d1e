"""The official Python SDK over its remote transports: `remote_peer.py VERSION [URL]`.

Without a URL it is a server that prints its port. With one it is a client that takes a turn, then brings back an old
session with its history and takes a turn there, and prints what the agent said.
"""

import asyncio
import json
import socket
import sys

import acp
import uvicorn
from acp.experimental import v2
from acp.experimental.negotiation import AgentProtocolRouter
from acp.http.asgi import create_asgi_app
from acp.http.client import create_http_stream
from acp.ws.client import create_websocket_stream

VERSION = int(sys.argv[1])
sdk = acp if VERSION == 1 else v2
schema = sdk.schema
INFO = {"info": schema.Implementation(name="official", version="1")} if VERSION == 2 else {}


class Agent:
    def __init__(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        if VERSION == 1:
            return schema.InitializeResponse(protocol_version=1, agent_capabilities={"loadSession": True})
        return schema.InitializeResponse(protocol_version=2, capabilities={"session": {}}, **INFO)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="new")

    async def load_session(self, session_id, **_):
        for n in range(50):
            await self.say(session_id, str(n))
        return schema.LoadSessionResponse() if VERSION == 1 else schema.ResumeSessionResponse()

    resume_session = load_session

    async def prompt(self, session_id, prompt, **_):
        subject = {"tool_call": schema.ToolCallUpdate(tool_call_id="t")} if VERSION == 1 else {"title": "Go on?"}
        options = [schema.PermissionOption(option_id=prompt[0].text, name="Yes", kind="allow_once")]
        answer = await self.client.request_permission(session_id=session_id, options=options, **subject)
        await self.say(session_id, answer.outcome.option_id)
        return schema.PromptResponse(**{"stop_reason": "end_turn"} if VERSION == 1 else {"message_id": "u"})

    async def say(self, session_id, text):
        chunk = schema.AgentMessageChunk(message_id="m", content=schema.TextContentBlock(text=text))
        await self.client.session_update(session_id=session_id, update=chunk)


class Client:
    def __init__(self):
        self.said = asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said.put_nowait(update.content.text)

    async def request_permission(self, options, **_):
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": options[0].option_id})


async def drive(url):
    client, prompt = Client(), [schema.TextContentBlock(text="één 🙂")]
    stream = await create_websocket_stream(url) if url.startswith("ws") else create_http_stream(url)
    agent = sdk.connect_to_agent(client, stream)
    await agent.initialize(protocol_version=VERSION, **INFO)
    session = await agent.new_session(cwd="/", mcp_servers=[])
    await agent.prompt(session_id=session.session_id, prompt=prompt)
    if VERSION == 1:
        await agent.load_session(session_id="old", cwd="/", mcp_servers=[])
    else:
        await agent.resume_session(session_id="old", cwd="/", replay_from={"type": "start"})
    said = [await client.said.get() for _ in range(51)]
    await agent.prompt(session_id="old", prompt=prompt)
    print(json.dumps([*said, await client.said.get()]))
    await agent.close()


if sys.argv[2:]:
    asyncio.run(drive(sys.argv[2]))
else:
    listening = socket.create_server(("127.0.0.1", 0))
    app = create_asgi_app(Agent if VERSION == 1 else AgentProtocolRouter(v2=Agent))
    print(listening.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listening])
