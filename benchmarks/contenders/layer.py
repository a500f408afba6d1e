"""acpgen's toolkit. Agent: `layer.py BACKEND STORE`. Client: `layer.py BACKEND WAY VERSION COMMAND...`."""

import asyncio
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
        from acpgen import v2

        order = json.loads(turn.text)
        kind, text = order["kind"], order["text"] * order["repeat"]
        for i in range(order["count"]):
            if kind == "chunks":
                await turn.say(f"{text} {i} ")
            elif kind == "images":
                await turn.say(v2.ImageContent(data=text, mime_type="image/png"))
            else:
                # v2 has no diff of old and new text, so the two texts go as content.
                update = v2.ToolCallUpdate(
                    tool_call_id=f"t{i}",
                    title="Edit",
                    status="completed",
                    locations=[v2.ToolCallLocation(path="/a/b.py", line=i)],
                    content=[v2.Content(content=v2.TextContent(text=text)) for _ in range(2)],
                    raw_output={"ok": True, "n": i},
                )
                await turn.send(update)

    agent.run(backend=backend)


def report(start, line, texts, turns=()):
    """The chunks are merged by now, so they are counted in the text."""
    elapsed, order = time.perf_counter() - start, json.loads(line)
    if order["kind"] == "chunks":
        seen = sum(text.count(order["text"]) for text in texts) // order["repeat"]
    else:
        seen = sum(len(turn.tool_calls) + sum(len(each.content) for each in turn.messages) for turn in turns)
    print(elapsed, seen, flush=True)


async def drive(way, command, **options):
    from acpgen.client import connect

    async def take_turn(session, line):
        if way == "prompt":
            turns.append(await session.prompt(line))
            texts.append(turns[-1].text)
        else:
            texts.append("".join([u.content.text async for u in session.stream(line) if hasattr(u, "content")]))

    async with connect(command, **options) as agent:
        for line in sys.stdin:
            sessions = [await agent.new_session() for _ in range(json.loads(line)["sessions"])]
            texts, turns, start = [], [], time.perf_counter()
            async with anyio.create_task_group() as tasks:
                for session in sessions:
                    tasks.start_soon(take_turn, session, line)
            report(start, line, texts, turns)
            for session in sessions:
                await session.close()


def drive_blocking(command, **options):
    from acpgen.client.blocking import connect

    with connect(command, **options) as agent:
        for line in sys.stdin:
            session, start = agent.new_session(), time.perf_counter()
            report(start, line, ["".join([u.content.text for u in session.stream(line) if hasattr(u, "content")])])
            session.close()


if len(sys.argv) == 3:
    run_agent(*sys.argv[1:])
else:
    backend, way, version, *command = sys.argv[1:]
    if way == "blocking":
        drive_blocking(command, protocol=int(version), inherit_env=True)
    elif backend == "asyncio":
        asyncio.run(drive(way, command, protocol=int(version), inherit_env=True))
    else:
        anyio.run(lambda: drive(way, command, protocol=int(version), inherit_env=True), backend=backend)
