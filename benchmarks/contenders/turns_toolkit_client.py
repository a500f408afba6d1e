"""A client on `acpgen.client` for the turn workloads: `turns_toolkit_client.py VERSION AGENT COMMAND...`."""

import asyncio
import json
import sys
from time import perf_counter

from acpgen.client import allow_all, connect

OPEN_AT_ONCE = 2000


def completed(calls):
    return sum(call.status == "completed" for call in calls)


async def new_sessions(agent, count):
    """They are closed in batches, off the clock, to stay under the limit of open sessions."""
    seconds = seen = 0
    while seen < count:
        start = perf_counter()
        sessions = [await agent.new_session("/") for _ in range(min(OPEN_AT_ONCE, count - seen))]
        seconds += perf_counter() - start
        seen += len({session.id for session in sessions})
        for session in sessions:
            await agent.delete_session(session.id)
    return seconds, seen


async def in_one_session(agent, kind, count):
    session = await agent.new_session("/")
    if kind == "resume":
        await session.prompt(f"step {count}")
        await session.close()
    start = perf_counter()
    if kind == "short":
        seen = sum([(await session.prompt("chunks 3")).text.count("token") == 3 for _ in range(count)])
    elif kind == "resume":
        session = await agent.resume_session(session.id, "/")
        seen = completed(session.view.tool_calls.values()) // 2
    elif kind == "chunks":
        seen = (await session.prompt(f"chunks {count}")).text.count("token")
    else:
        turn = await session.prompt(f"{kind} {count}")
        seen = completed(turn.tool_calls) // {"step": 2, "recorded": 4}.get(kind, 1)
    seconds = perf_counter() - start
    await agent.delete_session(session.id)
    return seconds, seen


async def main(version, *command):
    async with connect(list(command), protocol=int(version), permissions=allow_all, inherit_env=True) as agent:
        for order in map(json.loads, sys.stdin):
            kind, count = order["kind"], order["count"]
            work = new_sessions(agent, count) if kind == "sessions" else in_one_session(agent, kind, count)
            print(*await work, flush=True)


asyncio.run(main(*sys.argv[1:]))
