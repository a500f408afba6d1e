"""The transport suite on every transport of ours. test_hosts.py runs it on other people's servers."""

import socket
import sys

import anyio
import pytest
from anyio.abc import SocketStream

from acpgen.rpc import serve
from acpgen.server import DialIn, Endpoint, listen
from acpgen.testing import TransportSuite
from acpgen.transports import byte_stream, remote, spawn
from tests.remote.support import client_tls, http_client, server_tls
from tests.support import served

pytestmark = pytest.mark.anyio
AGENTS = TransportSuite.agents


class TestMemory(TransportSuite):
    @pytest.fixture
    async def transport(self):
        async with served(*AGENTS) as transport:
            yield transport


class TestByteStream(TransportSuite):
    @pytest.fixture
    async def transport(self):
        ours, theirs = [byte_stream(await SocketStream.from_socket(end)) for end in socket.socketpair()]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve, theirs, *AGENTS)
            yield ours


class TestChildProcess(TransportSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def transport(self):
        code = "from acpgen import testing, transports; transports.run_agent(*testing.TransportSuite.agents)"
        return spawn(sys.executable, "-c", code)


class TestListener(TransportSuite):
    @pytest.fixture(params=["http", "https", "h2c", "ws", "wss"])
    async def transport(self, request):
        secure = request.param in ("https", "wss")
        async with listen(Endpoint(*AGENTS), ssl=server_tls() if secure else None) as listener:
            if request.param == "h2c":
                async with http_client(http1=False, http2=True) as own:
                    yield remote(listener.url, http_client=own)
            else:
                url = listener.ws_url if request.param.startswith("ws") else listener.url
                yield remote(url, ssl=client_tls() if secure else None)


class TestDialIn(TransportSuite):
    @pytest.fixture
    async def transport(self):
        door = DialIn()
        async with anyio.create_task_group() as tasks, listen(door) as listener:
            tasks.start_soon(serve, remote(listener.ws_url), *AGENTS)
            yield (await door.accept()).transport
