"""The official Python SDK, v1, on the turn workloads. It is the client if given its agent's command."""

import asyncio
import json
import os
import sys
from time import perf_counter

import acp
from acp import schema
from samples import OLD, PATH, PLAN, READ, THOUGHTS, WORDS, edited


def text(value):
    return schema.TextContentBlock(text=value)


class Work:
    """One turn, or the replay of one, in which messages are whole and nobody is asked."""

    def __init__(self, client, session_id, replay=False):
        self.client, self.session_id, self.replay = client, session_id, replay

    def send(self, update):
        return self.client.session_update(session_id=self.session_id, update=update)

    async def stream(self, kind, count):
        pieces = [f"token {i} " for i in range(count)]
        for piece in ["".join(pieces)] if self.replay else pieces:
            await self.send(kind(content=text(piece)))

    async def tool(self, call_id, title, kind, content=None, ask=False):
        locations = [schema.ToolCallLocation(path=PATH)] if content else None
        await self.send(schema.ToolCallStart(tool_call_id=call_id, title=title, kind=kind, locations=locations))
        if ask and not self.replay:
            options = [
                schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
                schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
            ]
            call = schema.ToolCallUpdate(tool_call_id=call_id, title=title, kind=kind)
            await self.client.request_permission(session_id=self.session_id, tool_call=call, options=options)
        await self.send(schema.ToolCallProgress(tool_call_id=call_id, status="completed", content=content))

    def chunks(self, n):
        return self.send(schema.AgentMessageChunk(content=text(f"token {n} ")))

    def diff(self, n, ask=False):
        change = schema.FileEditToolCallContent(path=PATH, old_text=OLD, new_text=edited(n))
        return self.tool(f"edit{n}", "Edit handlers.py", "edit", [change], ask)

    def permission(self, n):
        return self.tool(f"run{n}", "Run the tests", "execute", ask=True)

    async def step(self, n):
        await self.stream(schema.AgentThoughtChunk, THOUGHTS)
        entries = [schema.PlanEntry(content=content, priority="medium", status=status) for content, status in PLAN]
        await self.send(schema.AgentPlanUpdate(entries=entries))
        await self.tool(f"read{n}", "Read handlers.py", "read", [schema.ContentToolCallContent(content=text(READ))])
        await self.diff(n, ask=True)
        await self.stream(schema.AgentMessageChunk, WORDS)
        await self.send(schema.UsageUpdate(used=n, size=200_000))


class Agent(acp.Agent):
    sessions = 0

    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        capabilities = schema.AgentCapabilities(load_session=True)
        return schema.InitializeResponse(protocol_version=1, agent_capabilities=capabilities)

    async def new_session(self, cwd, **_):
        self.sessions += 1
        return schema.NewSessionResponse(session_id=f"s{self.sessions}")

    async def load_session(self, session_id, **_):
        """It keeps no history, so the id says how many steps to replay."""
        work = Work(self.client, session_id, replay=True)
        for n in range(int(session_id)):
            await work.step(n)
        return schema.LoadSessionResponse()

    async def prompt(self, session_id, prompt, **_):
        kind, count = prompt[0].text.split()
        work = getattr(Work(self.client, session_id), kind)
        for n in range(int(count)):
            await work(n)
        return schema.PromptResponse(stop_reason="end_turn")


class Client(acp.Client):
    chunks = calls = 0

    async def session_update(self, session_id, update, **_):
        self.chunks += update.session_update == "agent_message_chunk"
        self.calls += getattr(update, "status", None) == "completed"

    async def request_permission(self, options, **_):
        outcome = schema.AllowedOutcome(outcome="selected", option_id=options[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)


async def carry_out(agent, client, session_id, kind, count):
    if kind == "sessions":
        return len({(await agent.new_session(cwd="/", mcp_servers=[])).session_id for _ in range(count)})
    if kind == "resume":
        await agent.load_session(session_id=str(count), cwd="/", mcp_servers=[])
    else:
        for prompt in ["chunks 3"] * count if kind == "short" else [f"{kind} {count}"]:
            await agent.prompt(session_id=session_id, prompt=[text(prompt)])
    each = {"short": 3, "step": 2, "resume": 2, "recorded": 4}.get(kind, 1)
    while (seen := (client.chunks if kind in ("short", "chunks") else client.calls) // each) < count:
        await asyncio.sleep(0)
    return seen


async def drive(command):
    client = Client()
    async with acp.spawn_agent_process(client, *command, env=os.environ) as (agent, _):
        await agent.initialize(protocol_version=1)
        for order in map(json.loads, sys.stdin):
            session = await agent.new_session(cwd="/", mcp_servers=[])
            client.chunks, client.calls, start = 0, 0, perf_counter()
            seen = await carry_out(agent, client, session.session_id, order["kind"], order["count"])
            print(perf_counter() - start, seen, flush=True)


asyncio.run(drive(sys.argv[1:]) if sys.argv[1:] else acp.run_agent(Agent()))
