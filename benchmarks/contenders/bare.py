"""The limit: msgspec structs, a write a message and asyncio, with no checks, limits or cancellation."""

import asyncio
import json
import os
import subprocess
import sys
import time
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, Encoder


class Text(Struct, tag="text"):
    text: str


class Diff(Struct, tag="diff", rename="camel"):
    path: str
    old_text: str
    new_text: str


class Place(Struct):
    path: str
    line: int


class Chunk(Struct, tag_field="sessionUpdate", tag="agent_message_chunk"):
    content: Text


class Tool(Struct, tag_field="sessionUpdate", tag="tool_call_update", rename="camel"):
    tool_call_id: str
    status: str
    locations: list[Place]
    content: list[Diff]
    raw_output: Any


class Update(Struct, rename="camel"):
    session_id: str
    update: Chunk | Tool


class Sent(Struct, tag_field="jsonrpc", tag="2.0", omit_defaults=True):
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Any = None


class Received(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Raw = Raw()
    result: Raw = Raw()


encode, envelope, update, plain = Encoder().encode, Decoder(Received).decode, Decoder(Update).decode, Decoder().decode


class Peer:
    seen, content = 0, ""

    def __init__(self, source, sink):
        self.loop, self.source, self.sink, self.parts = asyncio.get_running_loop(), source, sink, []
        self.ended = self.loop.create_future()
        os.set_blocking(sink, False)
        self.loop.add_reader(source, self.read)

    def read(self):
        self.parts.append(data := os.read(self.source, 65536))
        if not data:
            self.loop.remove_reader(self.source)
            self.ended.set_result(None)
        elif 10 in data:
            *lines, rest = data.split(b"\n")
            lines[0], self.parts = b"".join([*self.parts[:-1], lines[0]]), [rest]
            for message in map(envelope, lines):
                if message.method is None:
                    self.reply.set_result(message.result)
                elif message.id is None:
                    update(message.params)
                    self.seen += 1
                else:
                    self.task = self.loop.create_task(self.answer(message))

    async def send(self, message):
        rest = encode(message) + b"\n"
        while True:
            try:
                if (written := os.write(self.sink, rest)) == len(rest):
                    return
                rest = memoryview(rest)[written:]
            except BlockingIOError:
                room = self.loop.create_future()
                self.loop.add_writer(self.sink, room.set_result, None)
                await room
                self.loop.remove_writer(self.sink)

    async def call(self, method, params):
        self.reply = self.loop.create_future()
        await self.send(Sent(1, method, params))
        return plain(await self.reply)

    async def answer(self, message):
        params, result = plain(message.params), {"protocolVersion": 1}
        if message.method == "session/new":
            result = {"sessionId": "s1"}
        elif message.method == "fs/read_text_file":
            self.seen, result = self.seen + 1, {"content": self.content}
        elif message.method == "session/prompt":
            await self.work(params["kind"], params["text"] * params["repeat"], params["count"])
        await self.send(Sent(message.id, result=result))

    async def work(self, kind, text, count):
        for i in range(count):
            if kind == "reads":
                await self.call("fs/read_text_file", {"sessionId": "s1", "path": "/file"})
                continue
            if kind == "tools":
                body = Tool(
                    f"t{i}", "completed", [Place("/a/b.py", i)], [Diff("/a/b.py", text, text)], {"ok": True, "n": i}
                )
            elif kind == "images":
                body = Chunk(Text(text))
            else:
                body = Chunk(Text(f"{text} {i} "))
            await self.send(Sent(None, "session/update", Update("s1", body)))
            if kind == "paced":
                await asyncio.sleep(0)


async def main(command):
    if not command:
        await Peer(0, 1).ended
        return
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        peer = Peer(child.stdout.fileno(), child.stdin.fileno())
        for order in map(json.loads, sys.stdin):
            peer.seen, peer.content, start = 0, order["text"] * order["repeat"], time.perf_counter()
            await peer.call("session/prompt", order)
            print(time.perf_counter() - start, peer.seen, flush=True)
        peer.loop.remove_reader(peer.source)


asyncio.run(main(sys.argv[1:]))
