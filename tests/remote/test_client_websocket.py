"""The WebSocket client against a server that a test drives frame by frame."""

import json
import logging
import re
import tracemalloc
from contextlib import asynccontextmanager

import anyio
import pytest
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from acpgen import v1
from acpgen.rpc import ConnectionClosed, Limits
from acpgen.transports import remote
from tests.remote.cutter import tcp_server
from tests.remote.support import until
from tests.support import response

pytestmark = pytest.mark.anyio


def frame(opcode, data, fin=True):
    return Frame(opcode, data if isinstance(data, bytes) else json.dumps(data).encode(), fin).serialize(mask=False)


class Server:
    def __init__(self):
        self.protocol, self.stream, self._frames = (
            ServerProtocol(max_size=None, logger=logging.Logger("silent", 100)),
            None,
            [],
        )
        self.edit_handshake = lambda answer: answer

    async def accept(self, stream):
        self.protocol.receive_data(await stream.receive())
        self.protocol.send_response(self.protocol.accept(*self.protocol.events_received()))
        await stream.send(self.edit_handshake(b"".join(self.protocol.data_to_send())))
        self.stream = stream
        await anyio.sleep_forever()

    async def next(self):
        while not self._frames:
            self.protocol.receive_data(await self.stream.receive())
            self._frames += self.protocol.events_received()
        return self._frames.pop(0)

    async def answer(self, call, result, *opcodes):
        """Make a call, and answer it in a frame of each kind in turn. Each result says which it came in."""

        async def reply():
            request_id = json.loads((await self.next()).data)["id"]
            for opcode in opcodes:
                await self.stream.send(frame(opcode, response(request_id, result | {"_meta": {"in": opcode.name}})))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(reply)
            return (await call).meta["in"]


@asynccontextmanager
async def connected(server=None, **limits):
    server = server or Server()
    async with (
        tcp_server(server.accept) as port,
        v1.connect(remote(f"ws://127.0.0.1:{port}/"), limits=Limits(**{"flush_timeout": 0.05, **limits})) as agent,
    ):
        await until(lambda: server.stream)
        yield agent, server


def initialize(agent, server, *opcodes):
    return server.answer(agent.initialize(protocol_version=1), {"protocolVersion": 1}, *opcodes)


async def test_each_frame_is_one_line():
    async with connected() as (agent, server):
        await initialize(agent, server, Opcode.TEXT)
        for session in "abc":
            await agent.session_cancel(session_id=session)
        for session in "abc":
            sent = await server.next()
            assert (sent.opcode, sent.data.count(b"\n"), sent.data[-1:]) == (Opcode.TEXT, 1, b"\n")
            assert json.loads(sent.data)["params"] == {"sessionId": session}


@pytest.mark.parametrize("first", [Opcode.TEXT, Opcode.BINARY])
async def test_binary_frames_are_read_only_if_the_first_message_came_in_one(first):
    async with connected() as (agent, server):
        await server.stream.send(frame(Opcode.BINARY, b"\x00\xff not a message"))
        await initialize(agent, server, first)
        new = agent.session_new(cwd="/", mcp_servers=[])
        assert await server.answer(new, {"sessionId": "s"}, Opcode.BINARY, Opcode.TEXT) == first.name


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_tiny_fragments_and_unread_pongs_cost_almost_nothing():
    async with connected() as (agent, server):
        await initialize(agent, server, Opcode.TEXT)
        pieces = frame(Opcode.CONT, b" ", fin=False) * 10_000 + frame(Opcode.PING, bytes(125)) * 10_000
        tracemalloc.start()
        try:
            await server.stream.send(frame(Opcode.TEXT, b"", fin=False) + pieces + frame(Opcode.PING, b"last"))
            pongs = 1
            while (await server.next()).data != b"last":
                pongs += 1
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert pongs < 1000
        assert held < 600_000
        await server.stream.send(frame(Opcode.CONT, {"jsonrpc": "2.0", "id": "x", "method": "_any"}))
        assert json.loads((await server.next()).data)["id"] == "x"


@pytest.mark.parametrize(
    ("sent", "code", "reason"),
    [
        (frame(Opcode.TEXT, b"x" * 1002), 1009, "Limits.max_message_bytes"),
        (frame(Opcode.TEXT, b"x" * 600, fin=False) + frame(Opcode.CONT, b"x" * 600), 1009, "Limits.max_message_bytes"),
        (b"\xff\x00", 1002, "protocol error"),
        (frame(Opcode.CLOSE, b"\x03\xe9bye\x1b[31m"), 1001, r"going away\) bye \[31m"),
    ],
    ids=["large", "large in pieces", "malformed", "closed"],
)
async def test_a_bad_or_last_frame_ends_the_connection_at_both_ends(sent, code, reason):
    async with connected(max_message_bytes=1000, flush_timeout=30) as (agent, server):
        await server.stream.send(sent)
        with anyio.fail_after(10):
            await agent.connection.wait_closed()
        assert re.search(reason, str(agent.connection.error))
        assert int.from_bytes((await server.next()).data[:2]) == code


async def test_a_quiet_link_is_pinged_and_closed_in_good_order():
    async with connected(keepalive_interval=0.01) as (agent, server):
        assert (await server.next()).opcode is Opcode.PING
        await agent.connection.aclose()
        while (last := await server.next()).opcode is Opcode.PING:
            pass
        assert (last.opcode, int.from_bytes(last.data[:2])) == (Opcode.CLOSE, 1000)


async def test_a_server_that_does_not_read_slows_the_sender():
    async with connected() as (agent, server), anyio.create_task_group() as tasks:
        await initialize(agent, server, Opcode.TEXT)
        # anyio stops reading the server's socket only once a read has had to wait, and has then finished.
        async with anyio.create_task_group() as reading:
            reading.start_soon(server.next)
            await anyio.wait_all_tasks_blocked()
            await agent.session_cancel(session_id="x")
        sent = []

        async def flood():
            while len(sent) < 200:
                sent.append(await agent.session_cancel(session_id="x" * 500_000))

        tasks.start_soon(flood)
        before = None
        while before != len(sent):
            before = len(sent)
            await anyio.sleep(0.1)
        assert len(sent) < 100
        tasks.cancel_scope.cancel()


async def test_neither_a_cookie_nor_a_frame_reaches_a_librarys_log(caplog):
    caplog.set_level(logging.DEBUG)
    server = Server()
    server.edit_handshake = lambda answer: answer.replace(b"\r\n\r\n", b"\r\nSet-Cookie: login=hunter2\r\n\r\n")
    async with connected(server) as (_, server):
        await server.stream.send(frame(Opcode.TEXT, {"token": "hunter2"}))
        await server.next()
    assert "hunter2" not in caplog.text


async def test_a_handshake_without_the_proof_is_refused():
    server = Server()
    server.edit_handshake = lambda answer: answer.replace(b"Sec-WebSocket-Accept: ", b"Sec-WebSocket-Accept: x")
    with pytest.raises(ConnectionClosed, match="not a WebSocket handshake"):
        async with connected(server):
            pass
