"""Sends each addition of `inventions.members` from one layer to the other, through a stored history and a replay.

As a program, it needs the additions in the pinned packages. `run` also takes a team's own package that has them.
"""

import asyncio
import json
import logging
import tempfile

from acpgen import testing, v2
from acpgen.agent import Agent, Choice
from acpgen.agent.sql import SqlStore
from acpgen.client import connect
from acpgen.conversions import adopt
from acpgen.proxy.adapter import adapt
from acpgen.rpc import codec, raw_params
from acpgen.transports import memory_pair

TEXT = {"type": "text", "text": "Look", "tone": "dry"}
LINK = {"type": "resource_link", "name": "a", "uri": "file:///a", "etag": "e1"}
MAP = {"type": "_acme/map", "place": "Oslo"}
TABLE = {"type": "table", "rows": 3}
LOCATION = {"path": "/a.py", "column": 7}
STEP = {"content": "Wait", "priority": "low", "status": "pending", "minutes": 5}
CHUNK = {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": TEXT, "loudness": 2}
GAUGE = {"sessionUpdate": "_acme/gauge", "level": 9}


def make_agent(package, types, store, heard):
    agent = Agent("inventive", store=store, types=types)
    agent.option("depth", "Depth", [Choice("deep", extra={"price": 4})], extra={"badge": "new"})
    agent.option("web", "Web", default=True, extra={"badge": "old"})

    @agent.on_request
    def note(peer, request):
        heard[request.method] = codec.to_wire(request.params)
        if request.method == "session/new":
            request.reply_extra["region"] = "north"

    @agent.command("go", "Go", extra={"shortcut": "g"})
    async def go(turn, text):
        pass

    @agent.prompt
    async def reply(turn):
        heard["blocks"] = codec.to_wire(turn.prompt)
        await turn.send(codec.from_wire(CHUNK, package.SessionUpdate), envelope={"sequence": 1})
        await turn.say(codec.from_wire(LINK, package.ContentBlock))
        await turn.say(codec.from_wire(MAP, package.ContentBlock))
        await turn.plan([codec.from_wire(STEP, package.PlanEntry)])
        async with turn.tool("Test", id="c", locations=[codec.from_wire(LOCATION, package.ToolCallLocation)]) as tool:
            option = package.PermissionOption(option_id="y", name="Yes", kind="allow_once", hotkey="y")
            assert await tool.ask_permission(options=[option], extra={"risk": "low"})
            await tool.update(extra={"attempt": 2})
            await turn.send(package.ToolCallContentChunk(tool_call_id="c", content=package.Table(rows=3)))
            await tool.output(codec.from_wire(MAP, package.ContentBlock))
        await turn.send(package.UsageUpdate(used=1, size=9, peak=3))
        await turn.usage(2, 9)
        await turn.send(package.Gauge(level=9))
        async with turn.subagent("Helper") as child:
            await child.say(codec.from_wire(TEXT, package.ContentBlock))
        turn.reply_extra["seconds"] = 6

    return agent


def check_view(view):
    for each in (view, type(view).from_json(view.to_json())):
        assert codec.to_wire([block for message in each.messages for block in message.content]) == [
            *(TEXT, MAP),
            *(TEXT, LINK, MAP),
        ]
        assert codec.to_wire(each.plans["main"].entries) == [STEP]
        assert codec.to_wire(each.tool_calls["c"].locations) == [LOCATION]
        assert codec.to_wire(each.tool_calls["c"].content) == [TABLE, {"type": "content", "content": MAP}]
        assert codec.to_wire(each.other_updates) == [GAUGE]
        assert [codec.to_wire(option)["badge"] for option in each.config_options] == ["new", "old"]
        assert codec.to_wire(each.config_options[0])["options"][0]["price"] == 4
        saved = json.loads(each.to_json())
        assert [entry["attempt"] for entry in saved["timeline"] if entry.get("toolCallId") == "c"] == [2]
        assert (saved["stores"]["usage"]["used"], saved["stores"]["usage"]["peak"]) == (2, 3)
    assert (view.tool_calls["c"].attempt, view.messages[1].content[0].tone) == (2, "dry")


async def run(protocol, folder, package, types):
    heard, updates, envelopes, asked = {}, [], [], []

    def on_update(session, update):
        updates.append(codec.to_wire(update))
        if updates[-1] == CHUNK:
            envelopes.append(raw_params().get("sequence"))

    def allow(permission):
        asked.append(adopt(permission.request, package.RequestPermissionRequest))
        return True

    def connected():
        agent = make_agent(package, types, SqlStore(f"{folder}/{protocol}.db"), heard)
        return connect(agent, protocol=protocol, types=types, on_update=on_update, permissions=allow)

    async with connected() as agent:
        session = await agent.new_session(folder, extra={"project": "p"})
        prompt = [codec.from_wire(block, package.ContentBlock) for block in (TEXT, MAP)]
        await session.prompt(prompt, extra={"urgency": "high"})
        assert (heard["session/new"]["project"], heard["session/prompt"]["urgency"]) == ("p", "high")
        assert heard["blocks"] == [TEXT, MAP]
        assert (session.opened.region, session.view.commands[0].shortcut) == ("north", "g")
        assert (asked[0].risk, asked[0].options[0].hotkey) == ("low", "y")
        assert codec.to_wire(session.view.state)["seconds"] == 6
        assert envelopes == [1]
        check_view(session.view)

    updates.clear()
    async with connected() as agent:
        resumed = await agent.resume_session(session.id, folder)
        check_view(resumed.view)
        assert CHUNK in updates
        [child] = resumed.subagents.values()
        assert codec.to_wire(child.view.messages[-1].content) == [TEXT]


async def run_through_adapt(protocol, folder):
    """`adapt` puts a client of one version before an agent of the other."""
    agent, seen = Agent("inventive", protocols=[3 - protocol]), []

    @agent.prompt
    async def reply(turn):
        whole = v2.AgentMessage(message_id="m", content=[codec.from_wire(TEXT, v2.ContentBlock)], loudness=2)
        await turn.send(whole, envelope={"sequence": 1})

    def on_update(session, update):
        if isinstance(update, v2.AgentMessageChunk):
            seen.append((codec.to_wire(update), raw_params().get("sequence")))

    near, far = memory_pair()
    async with testing.serving(agent) as transport, asyncio.TaskGroup() as tasks:
        tasks.create_task(adapt(far, transport))
        async with connect(near, protocol=protocol, on_update=on_update) as connection:
            await (await connection.new_session(folder)).prompt("Hi")
    assert seen == [(CHUNK, 1)]


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for protocol in (2, 1):
            async with asyncio.timeout(60):
                await run(protocol, folder, v2, None)
                await run_through_adapt(protocol, folder)


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main())
