"""The official Python SDK: `remote_official.py [URL]` is the client if given a URL, else a server on uvicorn."""

import asyncio
import os
import socket
import sys

import acp
import uvicorn
from acp.http.asgi import create_asgi_app
from acp.http.client import create_http_stream
from acp.ws.client import create_websocket_stream
from official import Agent, Client, drive


async def main(url):
    client = Client()
    stream = await create_websocket_stream(url) if url.startswith("ws") else create_http_stream(url)
    agent = acp.connect_to_agent(client, stream)
    await drive(agent, client)
    await agent.close()


if sys.argv[1:]:
    asyncio.run(main(sys.argv[1]))
else:
    # Naming the protocol makes asyncio turn Nagle's algorithm off, as it does on sockets that uvicorn opens.
    listening = socket.socket(proto=socket.IPPROTO_TCP)
    listening.bind(("127.0.0.1", 0))
    listening.listen()
    print(listening.getsockname()[1], flush=True)
    app = create_asgi_app(lambda _: Agent())
    uvicorn.Server(uvicorn.Config(app, log_level="error", ssl_certfile=os.environ.get("SERVER_PEM"))).run([listening])
