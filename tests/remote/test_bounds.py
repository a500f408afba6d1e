"""What a peer on a bare socket can make the WebSocket and HTTP libraries hold."""

import tracemalloc
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from acpgen import v1
from acpgen.rpc import Limits
from acpgen.server import Endpoint, listen
from acpgen.transports import remote
from tests.remote.support import INITIALIZE, until
from tests.stress.wires import UPGRADE, encode, http_request, ws_frame
from tests.support import Plain

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def bare_websocket(**options):
    async with (
        listen(Endpoint(Plain, **options), "127.0.0.1") as listener,
        await anyio.connect_tcp("127.0.0.1", listener.port) as stream,
    ):
        await stream.send(http_request("GET", UPGRADE))
        await (replies := BufferedByteReceiveStream(stream)).receive_until(b"\r\n\r\n", 4096)
        yield stream, replies


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_peer_that_pings_and_never_reads_is_dropped():
    async with bare_websocket() as (stream, _):
        with pytest.raises(anyio.BrokenResourceError):
            for _ in range(500):
                await stream.send(ws_frame(bytes(125), 0x89) * 1000)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_tiny_fragments_cost_only_their_bytes():
    async with bare_websocket() as (stream, replies):
        tracemalloc.start()
        try:
            await stream.send(ws_frame(b"", 0x01) + ws_frame(b"  ", 0x00) * 20_000 + ws_frame(b"there?", 0x89))
            await replies.receive_until(b"there?", 4096)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 400_000
        await stream.send(ws_frame(encode(INITIALIZE), 0x80))
        await replies.receive_until(b'"protocolVersion":1', 4096)


async def test_an_oversize_message_ends_the_socket_though_the_peer_does_not_close():
    async with bare_websocket(limits=Limits(max_message_bytes=1000, initialize_timeout=600)) as (stream, replies):
        await stream.send(ws_frame(b"x" * 2000, 0x01))
        with anyio.fail_after(20), suppress(anyio.BrokenResourceError):
            async for _ in replies:
                pass


@pytest.mark.parametrize("scheme", ["ws", "http"])
async def test_a_closed_connection_leaves_no_task_to_wait_for_a_timer(scheme, monkeypatch):
    monkeypatch.setattr("acpgen.server._listener._http1.KEEP_ALIVE", 600)
    async with listen(Endpoint(Plain, limits=Limits(keepalive_interval=600)), "127.0.0.1") as listener:
        await anyio.wait_all_tasks_blocked()
        before = len(anyio.get_running_tasks())
        async with v1.connect(remote(f"{scheme}://127.0.0.1:{listener.port}/acp")) as agent:
            await agent.initialize(protocol_version=1)
        await until(lambda: len(anyio.get_running_tasks()) <= before)
