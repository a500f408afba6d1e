"""Uses what is unstable today through the agent and the client, on packages in which it has become stable."""

import asyncio
import tempfile

from acpgen import v2
from acpgen.agent import Agent
from acpgen.client import connect

CURSOR = v2.CursorUpdate(cursor_id="c")
SUGGESTIONS = v2.PromptSuggestionsUpdate(suggestions=[v2.PromptSuggestion(prompt=[v2.TextContent(text="Go on")])])


def make_agent():
    agent = Agent("promoted")

    @agent.prompt
    async def reply(turn):
        await turn.send(CURSOR)
        await turn.send(SUGGESTIONS)

    @agent.extension(v2.methods.QUOTA_STATUS)
    async def quota(peer, params):
        return v2.QuotaStatusResponse(pools=[], meta={"asked": True})

    return agent


async def run(protocol, folder):
    updates = []
    async with connect(make_agent(), protocol=protocol, on_update=lambda _, update: updates.append(update)) as agent:
        session = await agent.new_session(folder)
        await session.prompt("Hi")
        assert [update for update in updates if isinstance(update, type(CURSOR) | type(SUGGESTIONS))] == [
            CURSOR,
            SUGGESTIONS,
        ]
        answer = await agent.call(v2.methods.QUOTA_STATUS, v2.QuotaStatusRequest())
        assert answer == v2.QuotaStatusResponse(pools=[], meta={"asked": True})


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for protocol in (1, 2):
            async with asyncio.timeout(60):
                await run(protocol, folder)


if __name__ == "__main__":
    asyncio.run(main())
