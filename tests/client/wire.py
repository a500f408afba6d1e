"""An agent that a test plays message by message, for orders and shapes that our own agent never sends."""

import json
import math
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import anyio

from acpgen.client import connect
from acpgen.rpc import ConnectionClosed, Inbox
from acpgen.rpc.errors import ungrouped
from acpgen.transports import memory_pair


class Wire(Inbox):
    def __init__(self, version, tasks):
        self.version = version
        self._tasks, self.greetings = tasks, anyio.Semaphore(0)
        self._put, self._inbox = anyio.create_memory_object_stream(math.inf)

    def put_nowait(self, message):
        self._put.send_nowait(json.loads(message))

    def put_oversize(self, head, tail):
        raise AssertionError("oversize")

    async def wait_for_room(self):
        pass

    async def listen(self, transport):
        with suppress(ConnectionClosed):
            await transport.receive(self)

    def soon(self, function, *args, **kwargs):
        """Start a call, and return the async function that gives its result."""
        done, outcome = anyio.Event(), []

        async def run():
            try:
                outcome.append(await function(*args, **kwargs))
            except Exception as error:
                outcome.append(error)
            done.set()

        async def result():
            await done.wait()
            if isinstance(outcome[0], Exception):
                raise outcome[0]
            return outcome[0]

        self._tasks.start_soon(run)
        result.done = done.is_set
        return result

    async def expect(self, method=None):
        message = await self._inbox.receive()
        assert message.get("method") == method, message
        return message

    async def send(self, **members):
        await self.transport.send([json.dumps({"jsonrpc": "2.0", **members}).encode()])

    async def reply(self, request, **result):
        await self.send(id=request["id"], result=result)

    async def refuse(self, request, code):
        await self.send(id=request["id"], error={"code": code, "message": "No"})

    async def update(self, update, session="s", **members):
        await self.send(
            method="session/update", params={"sessionId": session, "update": {"sessionUpdate": update, **members}}
        )

    async def say(self, words, message="m", **members):
        await self.update("agent_message_chunk", messageId=message, content=text(words), **members)

    async def state(self, state, **members):
        await self.update("state_update", state=state, **members)

    async def tool(self, tool_call_id, **members):
        kind = "tool_call" if self.version == 1 else "tool_call_update"
        await self.update(kind, toolCallId=tool_call_id, **{"title": "Work", **members})

    async def begin(self, session, content="go", **options):
        """Have the client prompt, and start the work. `end` on what this returns gives the turn."""

        async def end(reason="end_turn", **members):
            if self.version == 1:
                await self.reply(request, stopReason=reason, **members)
            else:
                await self.state("idle", stopReason=reason, **members)
            return await turn()

        turn = self.soon(session.prompt, content, **options)
        request = await self.expect("session/prompt")
        if self.version == 2:
            await self.reply(request, messageId=(message_id := f"u{request['id']}"))
            await self.update("user_message", messageId=message_id, content=request["params"]["prompt"])
            await self.state("running")
        return SimpleNamespace(request=request, end=end)

    async def call(self, method, **params):
        await self.send(id="call", method=method, params={"sessionId": "s", **params})
        return await self.expect()

    async def settle(self):
        """Return once the client has acted on all that was sent, and has sent nothing else."""
        assert (await self.call("_ping"))["error"]["code"] == -32601
        await anyio.wait_all_tasks_blocked()


def text(words):
    return {"type": "text", "text": words}


@asynccontextmanager
async def greeted(version, hello=None, *, remote=False, **options):
    base = {"protocolVersion": version}
    if version == 2:
        base |= {"info": {"name": "wire", "version": "1"}, "capabilities": {"session": {}}}

    async def greet():
        wire.hello = await wire.expect("initialize")
        await wire.reply(wire.hello, **base | (hello or {}))
        wire.greetings.release()

    def dial():
        ours, wire.transport = memory_pair()
        ours.another, ours.remote = dial, remote
        tasks.start_soon(wire.listen, wire.transport)
        tasks.start_soon(greet)
        return ours

    with ungrouped():
        async with anyio.create_task_group() as tasks:
            wire = Wire(version, tasks)
            with wire._put, wire._inbox:
                async with connect(dial(), protocol=version, strict=True, **options) as agent:
                    await wire.greetings.acquire()
                    yield wire, agent


@asynccontextmanager
async def wired(version, hello=None, opened=None, setup=None, **options):
    async with greeted(version, hello, **options) as (wire, agent):
        session = wire.soon(agent.new_session, **setup or {})
        await wire.reply(await wire.expect("session/new"), sessionId="s", **opened or {})
        yield wire, await session()
