"""Every public way into acpgen, used as a program would use it. Each host runs `use_all`."""

import asyncio
import os
import sys
import tempfile
from contextlib import closing

from tests.programs import environment

# isort: split
from acpgen import testing, v1, v2
from acpgen.agent.sql import SqlStore
from acpgen.client import allow_all, blocking, connect
from acpgen.rpc import RemoteError, negotiate
from acpgen.server import bearer, listen
from acpgen.transports import spawn
from tests.programs.served import make_agent

COMMAND = [sys.executable, "-m", "tests.programs.served"]
TOKEN = "a-long-random-token"


def connect_to_child(**options):
    return connect(COMMAND, env=environment.SETTINGS, permissions=allow_all, **options)


async def converse(agent):
    session = await agent.new_session()
    assert (await session.prompt("Hi")).text == "Hi True"

    received = 0
    async for _ in session.stream("/flood"):
        received += 1
        await asyncio.sleep(0)
    assert received == 5000

    stream = session.stream("/hang")
    async for _ in stream:
        await session.cancel()
    assert stream.turn.stop_reason == "cancelled"
    assert (await session.prompt("/cleaned")).text == "True"

    try:
        await session.prompt("/deploy --help")
    except RemoteError:
        assert (await session.prompt("Still here")).text == "Still here True"
    else:
        raise AssertionError("SystemExit did not fail the turn")


async def across_tasks(opening, use):
    """Open, use and close in three tasks, as three requests to a web server do."""

    async def open_it():
        return await opening

    agent = await asyncio.create_task(open_it())
    await asyncio.create_task(use(agent))
    await asyncio.create_task(agent.aclose())


async def child_process():
    await across_tasks(connect_to_child(protocol=1), converse)
    async with connect_to_child(protocol=2) as agent:
        await converse(agent)


async def in_this_process():
    with tempfile.TemporaryDirectory() as folder, closing(SqlStore(f"{folder}/sessions.db")) as store:
        async with connect(make_agent(store=store), permissions=allow_all) as agent:
            await converse(agent)
    async with testing.connect(testing.ScriptedAgent(["Scripted"])) as agent:
        assert (await (await agent.new_session()).prompt("Hi")).text == "Scripted"


async def listener():
    async with listen(make_agent().asgi(authenticate=bearer({"me": TOKEN}))) as listening:
        for url in (listening.url, listening.ws_url):
            for version in (1, 2):
                await across_tasks(connect(url, token=TOKEN, protocol=version, permissions=allow_all), converse)


async def stubs():
    class Counter(v1.Client):
        chunks = 0

        async def session_update(self, params):
            self.chunks += isinstance(params.update, v1.AgentMessageChunk)

    async def flood(agent):
        await agent.initialize(protocol_version=1)
        session = await agent.session_new(cwd=os.getcwd(), mcp_servers=[])
        await agent.session_prompt(session_id=session.session_id, prompt=[v1.TextContent(text="/flood")])
        assert counter.chunks == 5000

    async def open_session(agent):
        assert (await agent.session_new(cwd=os.getcwd())).session_id

    counter = Counter()
    await across_tasks(v1.connect(spawn(*COMMAND, env=environment.SETTINGS), counter), flood)
    offer = v2.offer(info=v2.Implementation(name="program", version="1"))
    await across_tasks(negotiate(spawn(*COMMAND, env=environment.SETTINGS), offer), open_session)


async def blocking_client():
    with blocking.connect(make_agent(), permissions=allow_all) as agent:
        assert agent.new_session().prompt("Hi").text == "Hi True"


WAYS = [child_process, in_this_process, listener, stubs, blocking_client]


async def use_all():
    for way in WAYS:
        await way()
    return "every way works"


if __name__ == "__main__":
    print(environment.run(use_all))
