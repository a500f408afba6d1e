"""Writes a session store (`write FOLDER`), or replays it once `inventions.breaks` is pinned (`replay FOLDER`)."""

import asyncio
import json
import sys

from acpgen import v2
from acpgen.agent import Agent
from acpgen.agent.sql import SqlStore
from acpgen.client import connect
from acpgen.rpc import codec

ICON = {"type": "resource_link", "name": "a", "uri": "file:///a", "icons": [{"src": "file:///i.png", "theme": "dark"}]}
WITH_OLD_MEMBER = {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": ICON}
UNDECODABLE = {"sessionUpdate": "plan_update", "plan": {"type": "markdown", "planId": "p", "content": "Wait"}}
OF_REMOVED_KIND = {
    "sessionUpdate": "compaction_summary_chunk",
    "compactionId": "k",
    "content": {"type": "text", "text": "In short"},
}
UPDATES = [WITH_OLD_MEMBER, UNDECODABLE, OF_REMOVED_KIND]


def make_agent(folder):
    agent = Agent("keeper", store=SqlStore(f"{folder}/sessions.db"))

    @agent.prompt
    async def reply(turn):
        await turn.say(f"Before {turn.text}")
        if turn.text == "old":
            for update in UPDATES:
                await turn.send(codec.from_wire(update, v2.SessionUpdate))
            async with turn.subagent("Helper") as child:
                for update in UPDATES:
                    await child.send(codec.from_wire(update, v2.SessionUpdate))
        turn.end_message()
        await turn.say(f"After {turn.text}")

    return agent


async def write(folder):
    async with connect(make_agent(folder), protocol=2) as agent:
        await (await agent.new_session(folder)).prompt("old")


async def replay(folder):
    for protocol, prompts in ((2, ["old"]), (1, ["old", "new"])):
        seen = {}

        def on_update(session, update, seen=seen):
            seen.setdefault(session.parent is None, []).append(update)

        async with connect(make_agent(folder), protocol=protocol, on_update=on_update) as agent:
            [info] = await agent.list_sessions()
            session = await agent.resume_session(info.session_id, folder)
            texts = [message.text for message in session.view.messages]
            assert [text for text in texts if text.startswith(("Before", "After"))] == [
                f"{word} {prompt}" for prompt in prompts for word in ("Before", "After")
            ]
            for in_root in (True, False):
                chunks = [update for update in seen[in_root] if isinstance(update, v2.AgentMessageChunk)]
                assert [chunk.meta["acpgen/stored"] for chunk in chunks if chunk.meta] == [WITH_OLD_MEMBER]
                quoted = [text for chunk in chunks if "```json" in (text := getattr(chunk.content, "text", ""))]
                assert [json.loads(text.split("\n")[3]) for text in quoted] == [UNDECODABLE, OF_REMOVED_KIND]
                assert all(text.startswith("Saved under ACP schema ") for text in quoted)
            assert (await session.prompt("new")).last_message == "After new"


if __name__ == "__main__":
    asyncio.run({"write": write, "replay": replay}[sys.argv[1]](sys.argv[2]))
