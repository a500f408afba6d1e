"""An agent on `acpgen.agent` for the turn workloads: `turns_toolkit_agent.py [STORE]`."""

import sys

from samples import OLD, PATH, PLAN, READ, THOUGHTS, WORDS, edited

from acpgen.agent import Agent

store = None
if sys.argv[1:]:
    from acpgen.agent.sql import SqlStore

    store = SqlStore(sys.argv[1])
agent = Agent("benchmark", store=store)


async def chunk(turn, n):
    await turn.say(f"token {n} ")


async def diff(turn, n):
    async with turn.tool("Edit handlers.py", kind="edit", locations=[PATH]) as tool:
        await tool.diff(PATH, OLD, edited(n))


async def permission(turn, n):
    async with turn.tool("Run the tests", kind="execute") as tool:
        await tool.ask_permission()


async def step(turn, n):
    for i in range(THOUGHTS):
        await turn.think(f"token {i} ")
    await turn.plan(PLAN)
    async with turn.tool("Read handlers.py", kind="read", locations=[PATH]) as tool:
        await tool.output(READ)
    async with turn.tool("Edit handlers.py", kind="edit", locations=[PATH]) as tool:
        if await tool.ask_permission():
            await tool.diff(PATH, OLD, edited(n))
    for i in range(WORDS):
        await turn.say(f"token {i} ")
    await turn.usage(n, 200_000)


WORK = {"chunks": chunk, "diff": diff, "permission": permission, "step": step}


@agent.prompt
async def reply(turn):
    kind, count = turn.text.split()
    work = WORK[kind]
    for n in range(int(count)):
        await work(turn, n)


agent.run()
