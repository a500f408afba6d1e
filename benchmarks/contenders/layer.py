"""acpgen's write-once layer. Agent: `layer.py BACKEND STORE`. Client: `layer.py BACKEND WAY VERSION COMMAND...`."""

import json
import sys
import time

import anyio


def run_agent(backend, store_url):
    from acpgen.agent import Agent

    store = None
    if store_url != "memory":
        from acpgen.agent.sql import SqlStore

        store = SqlStore(store_url)
    agent = Agent("benchmark", store=store)

    @agent.prompt
    async def reply(turn):
        order = json.loads(turn.text)
        text = order["text"] * order["repeat"]
        for i in range(order["count"]):
            await turn.say(f"{text} {i} ")

    agent.run(backend=backend)


def report(start, line, text):
    """The chunks are merged by now, so they are counted in the text."""
    elapsed, order = time.perf_counter() - start, json.loads(line)
    print(elapsed, text.count(order["text"]) // order["repeat"], flush=True)


async def drive(way, command, **options):
    from acpgen.client import connect

    async with connect(command, **options) as agent:
        for line in sys.stdin:
            session, start = await agent.new_session(), time.perf_counter()
            if way == "prompt":
                text = (await session.prompt(line)).text
            else:
                text = "".join([update.content.text async for update in session.stream(line)])
            report(start, line, text)


def drive_blocking(command, **options):
    from acpgen.client.blocking import connect

    with connect(command, **options) as agent:
        for line in sys.stdin:
            session, start = agent.new_session(), time.perf_counter()
            report(start, line, "".join([update.content.text for update in session.stream(line)]))


if len(sys.argv) == 3:
    run_agent(*sys.argv[1:])
else:
    backend, way, version, *command = sys.argv[1:]
    if way == "blocking":
        drive_blocking(command, protocol=int(version), inherit_env=True)
    else:
        anyio.run(lambda: drive(way, command, protocol=int(version), inherit_env=True), backend=backend)
