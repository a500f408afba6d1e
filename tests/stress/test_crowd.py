"""Thousands of connections streaming at once from one server, beside the official Python SDK's.

The clients are bare asyncio streams, the same for every server, and cheap enough not to be what is measured.
"""

import asyncio
import re
import statistics
import time
from contextlib import AsyncExitStack, closing
from subprocess import PIPE

import msgspec
import pytest

from tests.stress.processes import Growth, started
from tests.stress.wires import HELLO, UPGRADE, encode, header, http_request, ws_frame
from tests.support import NEW_SESSION, request

pytestmark = [pytest.mark.stress, pytest.mark.timeout(400)]

INTERVAL, BURST = 0.5, 20


class Visitor:
    def __init__(self, port, stack):
        self._port, self._stack = port, stack

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._stack.enter_context(closing(writer))
        return reader, writer

    async def turn(self, count, start, interval):
        """Check that every chunk comes, in order and before the result, and give how late each was."""
        blocks = [{"type": "text", "text": f"{count} {start} {interval}"}]
        await self.send(request("session/prompt", {"sessionId": self.session, "prompt": blocks}, "turn"))
        delays = []
        while "id" not in (message := await self.receive()):
            assert message["params"]["sessionId"] == self.session
            if message["params"]["update"].get("sessionUpdate") == "session_info_update":
                continue  # The toolkit names a session after its first prompt.
            assert message["params"]["update"]["content"]["text"] == f"token {len(delays)} "
            delays.append(time.monotonic() - start - len(delays) * interval)
        assert (message["id"], message["result"]["stopReason"], len(delays)) == ("turn", "end_turn", count)
        return delays

    async def new_session(self):
        await self.send(request("session/new", NEW_SESSION))
        self.session = (await self.receive())["result"]["sessionId"]


class WebSocketVisitor(Visitor):
    async def arrive(self):
        self._reader, self._writer = await self.connect()
        self._writer.write(http_request("GET", UPGRADE))
        await self._reader.readuntil(b"\r\n\r\n")
        await self.send(HELLO)
        await self.receive()
        await self.new_session()

    async def send(self, message):
        self._writer.write(ws_frame(encode(message)))

    async def receive(self):
        while True:
            first, size = await self._reader.readexactly(2)
            data = await self._reader.readexactly(
                size if size < 126 else int.from_bytes(await self._reader.readexactly(2))
            )
            if first == 0x81:
                return msgspec.json.decode(data)
            self._writer.write(ws_frame(data, 0x8A))


class HttpVisitor(Visitor):
    """HTTP/1.1: a socket for each of two streams, and one for each POST while it lasts."""

    async def arrive(self):
        self._ids, self._ready = {}, []
        self._ids["Acp-Connection-Id"] = header(await self.send(HELLO), "acp-connection-id")
        await self._listen()
        await self.new_session()
        self._ids["Acp-Session-Id"] = self.session
        await self._listen()

    async def _listen(self):
        self._events, writer = await self.connect()
        writer.write(http_request("GET", self._ids | {"Accept": "text/event-stream"}))
        await self._events.readuntil(b"\r\n\r\n")

    async def send(self, message):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        with closing(writer):
            writer.write(http_request("POST", self._ids | {"Connection": "close"}, encode(message)))
            answer = await reader.read()
        assert answer.startswith(b"HTTP/1.1 20")
        return answer

    async def receive(self):
        while not self._ready:
            data = await self._events.readexactly(int(await self._events.readline(), 16) + 2)
            self._ready = re.findall(rb"(?m)^data: (.*)", data)[::-1]
        return msgspec.json.decode(self._ready.pop())


async def measure(kind, server, size, chunks):
    port = int(server.stdout.readline())
    async with AsyncExitStack() as stack:
        first, *crowd = [kind(port, stack) for _ in range(size + 1)]
        await first.arrive()
        await first.turn(BURST, 0, 0)
        growth = Growth(server.pid)
        for start in range(0, size, 50):
            await asyncio.gather(*(each.arrive() for each in crowd[start : start + 50]))
        # Prompts are spread over a lead-in, and chunks evenly over each interval.
        lead_in = size / 500
        start = time.monotonic() + lead_in + 0.5

        async def stream(place, visitor):
            await asyncio.sleep(place * lead_in)
            return await visitor.turn(chunks, start + place * INTERVAL, INTERVAL)

        turns = await asyncio.gather(*(stream(index / size, each) for index, each in enumerate(crowd)))
        kilobytes = growth.peak() * 1000 / size
        start = time.monotonic()
        await asyncio.gather(*(each.turn(BURST, 0, 0) for each in crowd))
        rate = size * BURST / (time.monotonic() - start)
    percentiles = statistics.quantiles([1000 * delay for delays in turns for delay in delays], n=100)
    return kilobytes, percentiles[49], percentiles[98], rate


@pytest.mark.parametrize("kind", [WebSocketVisitor, HttpVisitor], ids=["ws", "http"])
def test_crowd(kind, sized, report):
    size, memory = sized(2000, 200), {}
    others = ["toolkit", "bare"] if kind is WebSocketVisitor else ["toolkit"]
    for sdk in ["official", "stubs", *sized(others, [])]:
        with started("crowd_server", sdk, stdout=PIPE) as server:
            memory[sdk], median, late, rate = asyncio.run(measure(kind, server, size, sized(8, 2)))
        share = memory[sdk] / memory["official"]
        report(
            f"{sdk}, {size:,} connections: {memory[sdk]:.1f} kB each ({share:.2f} of official); "
            f"delay {median:.1f} ms, 99th percentile {late:.1f} ms; {rate:,.0f} chunks a second in a burst"
        )
    assert memory["stubs"] < 1.2 * memory["official"]
