"""acpgen: `remote_stubs.py BACKEND [URL]` is the client if given a URL, else a server that prints its port."""

import os
import ssl
import sys

import anyio
from stubs import Agent, drive

from acpgen import transports
from acpgen.server import Endpoint, listen


async def main(url=None):
    if url:
        return await drive(transports.remote(url))
    context = None
    if pem := os.environ.get("SERVER_PEM"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
    async with listen(Endpoint(Agent), ssl=context) as listener:
        print(listener.port, flush=True)
        return await anyio.sleep_forever()


anyio.run(main, *sys.argv[2:], backend=sys.argv[1])
