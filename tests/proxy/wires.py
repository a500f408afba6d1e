"""A client and an agent that write raw bytes, on the two sides of a proxy or the adapter."""

import json
from collections import deque
from contextlib import asynccontextmanager, suppress

import anyio

from acpgen.proxy import Proxy
from acpgen.proxy.adapter import adapt
from acpgen.rpc import ConnectionClosed
from acpgen.rpc.transport import Inbox
from acpgen.transports import memory_pair
from tests.cli.commands import notification, request

INFO = {"name": "peer", "version": "1"}
OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


def text(words, **more):
    return {"type": "text", "text": words, **more}


def update(kind, session="s", /, **members):
    return notification("session/update", sessionId=session, update={"sessionUpdate": kind, **members})


def prompt(id, words="hello", session="s", **more):
    return request(id, "session/prompt", sessionId=session, prompt=[text(words)], **more)


def permission(id, version, **call):
    call = {"toolCallId": "t", **call}
    about = {"toolCall": call} if version == 1 else {"title": "Do", "subject": {"type": "tool_call", "toolCall": call}}
    return request(id, "session/request_permission", sessionId="s", options=OPTIONS, **about)


def hello(version, **more):
    return {"protocolVersion": version, **({"info": INFO} if version > 1 else {}), **more}


class Wire(Inbox):
    def __init__(self):
        self._transport, self.far_end = memory_pair()
        self._received, self._arrived = deque(), anyio.Semaphore(0)
        self._room = anyio.Event()

    def put_nowait(self, message):
        self._received.append(message)
        self._arrived.release()

    def put_oversize(self, head, tail):
        raise AssertionError("a memory transport has no limit")

    async def wait_for_room(self):
        if self.full:
            await self._room.wait()

    def resume(self):
        self.full = False
        self._room.set()

    async def listen(self):
        with suppress(ConnectionClosed):
            await self._transport.receive(self)

    async def send(self, *messages):
        await self._transport.send(
            [each if isinstance(each, bytes) else json.dumps(each).encode() for each in messages]
        )

    async def raw(self):
        with anyio.fail_after(5):
            await self._arrived.acquire()
        return self._received.popleft()

    async def read(self):
        return json.loads(await self.raw())

    async def answer(self, method, **members):
        """Answer the next message, which must be a request of this method, and return its params."""
        asked = await self.read()
        assert asked["method"] == method
        await self.send({"jsonrpc": "2.0", "id": asked["id"], "result": members})
        return asked["params"]

    async def passes(self, other):
        """What `other` gets before a marker that this side sends now."""
        await self.send(notification("_marker"))
        received = []
        while (message := await other.read()).get("method") != "_marker":
            received.append(message)
        return received

    async def close(self):
        await self._transport.aclose()


@asynccontextmanager
async def _between(client, agent, serve):
    async def run():
        with suppress(ConnectionClosed):
            await serve()

    async with anyio.create_task_group() as tasks:
        for work in (client.listen, agent.listen, run):
            tasks.start_soon(work)
        yield
        tasks.cancel_scope.cancel()


class Bench:
    """Declare hooks on `proxy`, and then enter `running`."""

    def __init__(self, **options):
        self.client, self.agent = Wire(), Wire()
        self.proxy = Proxy(self.agent.far_end, **options)

    @asynccontextmanager
    async def running(self, version):
        """With a version, the handshake is done first."""
        async with _between(self.client, self.agent, lambda: self.proxy.serve(self.client.far_end)):
            if version:
                await self.client.send(request("hello", "initialize", **hello(version)))
                await self.agent.answer("initialize", **hello(version))
                assert (await self.client.read())["result"]["protocolVersion"] == version
            yield self.client, self.agent


@asynccontextmanager
async def adapting(**options):
    client, agent = Wire(), Wire()
    async with _between(client, agent, lambda: adapt(client.far_end, agent.far_end, **options)):
        yield client, agent
