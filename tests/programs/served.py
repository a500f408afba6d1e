"""The agent that the programs talk to. Run as a program, it serves stdio in the host's kind of event loop."""

import argparse
import asyncio

from tests.programs import environment

# isort: split
from acpgen.agent import Agent
from acpgen.rpc import serve
from acpgen.transports import stdio


def make_agent(**options):
    agent = Agent("served", **options)
    cleaned_up = []

    @agent.command("deploy", "Parse arguments")
    async def deploy(turn, arguments):
        argparse.ArgumentParser().exit()

    @agent.command("hang", "Wait for a cancel")
    async def hang(turn, arguments):
        try:
            await turn.say("waiting")
            await asyncio.Event().wait()
        finally:
            for _ in range(3):
                await asyncio.sleep(0)
            cleaned_up.append(True)

    @agent.command("cleaned", "Say whether a cancelled turn cleaned up")
    async def cleaned(turn, arguments):
        await turn.say(str(cleaned_up.pop()))

    @agent.command("flood", "Say more than any queue holds")
    async def flood(turn, arguments):
        for _ in range(5000):
            await turn.say("x")

    @agent.prompt
    async def reply(turn):
        async with turn.tool("Look") as tool:
            allowed = await tool.ask_permission()
        await turn.say(f"{turn.text} {allowed}")

    return agent


if __name__ == "__main__":
    environment.run(lambda: serve(stdio(), make_agent()))
