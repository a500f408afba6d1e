"""A peer that speaks raw JSON, and small agents to point it at."""

import json
import math
from contextlib import asynccontextmanager

import anyio

from acpgen import v1, v2
from acpgen.rpc import ConnectionClosed, Inbox, Limits, serve
from acpgen.rpc.errors import ungrouped
from acpgen.transports import memory_pair

INFO = {"name": "test", "version": "1"}
NEW_SESSION = {"cwd": "/project", "mcpServers": []}


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": {} if params is None else params}


def notification(method, params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def response(id, result):
    return {"jsonrpc": "2.0", "id": id, "result": result}


def update(body):
    return notification("session/update", {"sessionId": "s", "update": body})


def chunk(text):
    return update({"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": {"type": "text", "text": text}})


def prompt(text, id=1):
    return request("session/prompt", {"sessionId": "s", "prompt": [{"type": "text", "text": text}]}, id)


def say(text):
    return v1.AgentMessageChunk(content=v1.TextContent(text=text))


class Plain(v1.Agent):
    async def initialize(self, params):
        return v1.InitializeResponse(protocol_version=1)

    async def session_new(self, params):
        return v1.NewSessionResponse(session_id="s")


class PlainV2(v2.Agent):
    async def initialize(self, params):
        return v2.InitializeResponse(protocol_version=2, info=v2.Implementation(**INFO))

    async def session_new(self, params):
        return v2.NewSessionResponse(session_id="s2")


class RawPeer(Inbox):
    def __init__(self, transport):
        self.transport = transport
        self._put, self._got = anyio.create_memory_object_stream(math.inf)
        self._room = anyio.Event()

    def put_nowait(self, message):
        self._put.send_nowait(json.loads(message))

    def put_oversize(self, head, tail):
        raise AssertionError("an oversize message was sent")

    async def wait_for_room(self):
        if self.full:
            await self._room.wait()

    def read_again(self):
        self.full = False
        self._room.set()

    async def listen(self):
        with self._put:
            try:
                await self.transport.receive(self)
            except ConnectionClosed:
                return

    async def send(self, *messages):
        await self.transport.send([each if isinstance(each, bytes) else json.dumps(each).encode() for each in messages])

    async def next(self):
        return await self._got.receive()

    async def ask(self, message):
        await self.send(message)
        return await self.next()

    async def until_probe(self):
        """All that the other side sends before it answers one more request, which shows that it still works."""
        await self.send(request("_test/probe", id="probe"))
        messages = []
        while (message := await self.next()).get("id") != "probe":
            messages.append(message)
        return messages


@asynccontextmanager
async def raw_peer(transport):
    peer = RawPeer(transport)
    with ungrouped(), peer._got:
        async with anyio.create_task_group() as tasks:
            await transport.open(Limits(), tasks)
            tasks.start_soon(peer.listen)
            try:
                yield peer
            finally:
                await transport.aclose()
                tasks.cancel_scope.cancel()


@asynccontextmanager
async def served(*agents, **options):
    """The client's end of an in-memory connection to these agents."""
    ours, theirs = memory_pair()
    with ungrouped():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: serve(theirs, *agents, **options))
            try:
                yield ours
            finally:
                await ours.aclose()


@asynccontextmanager
async def raw_client(*agents, version=1, capabilities=None, **options):
    """A raw client of these agents, initialized unless `version` is None."""
    async with served(*agents, **options) as transport, raw_peer(transport) as peer:
        if version is not None:
            params = {"protocolVersion": version, "info": INFO, **(capabilities or {})}
            assert (await peer.ask(request("initialize", params, "init")))["result"]["protocolVersion"] == version
        yield peer


@asynccontextmanager
async def raw_agent(client, version=1, answer=None, **options):
    """A typed caller, initialized, and the raw agent behind it."""
    ours, theirs = memory_pair()
    async with raw_peer(theirs) as peer, (v1 if version == 1 else v2).connect(ours, client, **options) as agent:

        async def greet():
            result = {"protocolVersion": version, "info": INFO, "capabilities": {"session": {}}, **(answer or {})}
            await peer.send(response((await peer.next())["id"], result))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(greet)
            await agent.initialize(
                protocol_version=version, **({"info": v2.Implementation(**INFO)} if version > 1 else {})
            )
        yield agent, peer


@asynccontextmanager
async def connected(agent_class, client=None, *, agent_limits=None, **options):
    """A typed v1 caller, initialized, to a typed agent."""
    async with served(agent_class, limits=agent_limits) as transport, v1.connect(transport, client, **options) as agent:
        await agent.initialize(protocol_version=1)
        yield agent


async def answered_with(peer, call, reply):
    """Await `call` while the raw peer answers it with `reply`, in which `@` stands for the id."""

    async def answer():
        await peer.send(reply.replace(b"@", str((await peer.next())["id"]).encode()))

    with ungrouped():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(answer)
            return await call
