"""One agent on each SDK's own server: `python -m tests.stress.crowd_server SDK`. It prints its port.

A prompt is "COUNT START INTERVAL". Each chunk is its number, sent when it is due by the machine's monotonic clock.
"""

import asyncio
import json
import socket
import sys
import time


async def chunks(order):
    count, start, interval = map(float, order.split())
    for number in range(int(count)):
        if (wait := start + number * interval - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        yield f"token {number} "


async def serve_ours(*agents):
    from acpgen.server import Endpoint, listen

    async with listen(Endpoint(*agents), "127.0.0.1") as listener:
        print(listener.port, flush=True)
        await asyncio.Future()


def stubs():
    from acpgen import v1

    class Agent(v1.Agent):
        async def initialize(self, params):
            return v1.InitializeResponse(protocol_version=1)

        async def session_new(self, params):
            return v1.NewSessionResponse(session_id="s")

        async def session_prompt(self, params):
            async for text in chunks(params.prompt[0].text):
                update = v1.AgentMessageChunk(content=v1.TextContent(text=text))
                await self.client.session_update(session_id=params.session_id, update=update)
            return v1.PromptResponse(stop_reason="end_turn")

    return serve_ours(Agent)


def toolkit():
    from acpgen.agent import Agent

    agent = Agent("crowd")

    @agent.prompt
    async def reply(turn):
        async for text in chunks(turn.text):
            await turn.say(text)

    return serve_ours(agent)


def official():
    import acp
    from acp import schema
    from acp.http.asgi import create_asgi_app

    class Agent(acp.Agent):
        def __init__(self, client):
            self.client = client

        async def initialize(self, protocol_version, **_):
            return schema.InitializeResponse(protocol_version=1)

        async def new_session(self, cwd, **_):
            return schema.NewSessionResponse(session_id="s")

        async def prompt(self, session_id, prompt, **_):
            async for text in chunks(prompt[0].text):
                update = schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))
                await self.client.session_update(session_id=session_id, update=update)
            return schema.PromptResponse(stop_reason="end_turn")

    return serve_on_uvicorn(create_asgi_app(Agent))


def bare():
    """WebSocket with no SDK: the least that a connection costs on uvicorn."""

    async def app(scope, receive, send):
        def tell(**message):
            return send({"type": "websocket.send", "text": json.dumps(message)})

        await receive()
        await send({"type": "websocket.accept"})
        while call := json.loads((await receive()).get("text", "null")):
            if call["method"] == "session/prompt":
                async for text in chunks(call["params"]["prompt"][0]["text"]):
                    await tell(params={"sessionId": "s", "update": {"content": {"text": text}}})
            await tell(id=call["id"], result={"sessionId": "s", "stopReason": "end_turn"})

    return serve_on_uvicorn(app, lifespan="off")


def serve_on_uvicorn(app, **options):
    import uvicorn

    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen(2048)
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(app, log_level="error", timeout_keep_alive=600, **options)
    return uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run({"stubs": stubs, "toolkit": toolkit, "official": official, "bare": bare}[sys.argv[1]]())
