"""The client of every framework's agent: `framework_client.py VERSION AGENT COMMAND...`."""

import asyncio
import sys

from framework_orders import follow

from acpgen.client import connect


async def main(version, *command):
    async with connect(list(command), protocol=int(version)) as agent:

        async def new_session():
            session = await agent.new_session("/")

            async def play(prompt):
                turn = await session.prompt(prompt)
                return turn.text, sum(call.status == "completed" for call in turn.tool_calls)

            return play

        await follow(new_session)


asyncio.run(main(*sys.argv[1:]))
