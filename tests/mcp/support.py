"""An agent that uses its session's MCP tools as a prompt tells it to."""

import json
import os
import sys
from pathlib import Path

import anyio

from acpgen import v2
from acpgen.agent import Agent
from acpgen.mcp import connect_servers, mcp_tools

HERE = Path(__file__).parent
SECRET = "hunter2-hunter2"


def tool_agent(kinds=None, **options):
    """It takes every kind of server, or only `kinds`. A prompt is `list`, or a tool's name and its JSON arguments."""
    agent = Agent("tools", mcp=kinds or ["stdio"], fork=True)
    agent.sessions = {}

    async def connected(session):
        async with connect_servers(session, **options) as tools:
            yield tools

    resource = agent.resource(connected) if kinds else mcp_tools(agent, **options)

    @agent.prompt
    async def prompt(turn):
        agent.sessions[turn.session.id] = turn.session
        agent.tools = tools = {tool.name: tool for tool in turn.session.get(resource)}
        name, _, arguments = turn.text.partition(" ")
        if name == "list":
            return await turn.say(json.dumps([*tools]))
        result = await tools[name].call(json.loads(arguments or "{}"))
        return await turn.say(("error: " if result.is_error else "") + "".join(each.text for each in result.content))

    return agent


async def ask(session, tool, **arguments):
    return (await session.prompt(f"{tool} {json.dumps(arguments)}")).text


async def names(session):
    return json.loads(await ask(session, "list"))


def python(name, *args, **env):
    variables = [v2.EnvVariable(name=name, value=value) for name, value in env.items()]
    return v2.McpServerStdio(name=name, command=sys.executable, args=[*map(str, args)], env=variables)


def plain(name="plain", **settings):
    return python(name, HERE / "plain_server.py", json.dumps(settings), API_KEY=SECRET)


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


def pids_in(folder):
    return [int(name) for name in os.listdir(folder)]


class Notices(list):
    """For `on_update`. It collects each notice as one text."""

    def __call__(self, session, update):
        if isinstance(update, v2.Notice):
            self.append(f"{update.title}: {update.description}")
