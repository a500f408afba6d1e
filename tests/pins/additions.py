"""Sends everything in `inventions.additions` through the agent, the client and the session's view.

It runs on packages that were generated from invented schemas. The additions may be in v1, in v2 or in both.
"""

import asyncio
import logging
import tempfile

import pytest

from acpgen import v1, v2
from acpgen.agent import Agent
from acpgen.client import connect
from acpgen.conversions import features
from acpgen.rpc import CapabilityError, RemoteError, codec

HAS = {version: features.has(version, "MoodUpdate") for version in (1, 2)}
NEWEST = v2 if HAS[2] else v1

VIDEO = {"type": "video", "uri": "file:///a.mp4"}
CHART = {"type": "chart", "title": "Sales"}
MOOD = {"sessionUpdate": "mood_update", "mood": "calm"}
TEXT = {"type": "text", "text": "Salut", "language": "fr"}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png", "caption": "A cat"}
LOCATION = {"path": "/a.py", "symbol": "main"}
STEP = {"content": "Wait", "priority": "low", "status": "blocked", "owner": "Ada"}
UPDATES = [
    {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": TEXT, "speaker": "Ada"},
    {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": IMAGE},
    {
        "sessionUpdate": "tool_call_update",
        "toolCallId": "c",
        "title": "Test",
        "kind": "test",
        "progress": "half",
        "locations": [LOCATION],
        "content": [CHART],
    },
    {"sessionUpdate": "plan_update", "plan": {"type": "items", "planId": "main", "entries": [STEP]}},
    {"sessionUpdate": "usage_update", "used": 1, "size": 2, "window": "day"},
    {"sessionUpdate": "session_info_update", "colour": "red"},
]


def make_agent(prompts):
    agent = Agent("inventive", accepts=["image"])

    @agent.command("mood", "Send the new kind of update")
    async def mood(turn, text):
        await send_if_possible(turn, turn.send(codec.from_wire(MOOD, v2.SessionUpdate)))

    @agent.command("video", "Send the new kind of content")
    async def video(turn, text):
        await send_if_possible(turn, turn.say(codec.from_wire(VIDEO, v2.ContentBlock)))

    @agent.command("open", "Call the client's new method")
    async def open_editor(turn, text):
        answer = await turn.client.editor_open(session_id=turn.session.id, label="a.py")
        await turn.say(answer.opened)

    @agent.prompt
    async def reply(turn):
        prompts.append(codec.to_wire(turn.prompt))
        for update in UPDATES:
            await turn.send(codec.from_wire(update, v2.SessionUpdate))

    @agent.extension(NEWEST.methods.SESSION_PIN)
    async def pin(peer, params):
        return NEWEST.PinSessionResponse(pinned=params.label)

    return agent


async def send_if_possible(turn, sending):
    try:
        await sending
    except CapabilityError:
        await turn.say("refused")


def check_members(view, updates, *, carried):
    """New members and enum values arrive if the types in use and the version on the wire both have them."""
    [message] = [each for each in view.messages if each.message_id == "m"]
    call, steps = view.tool_calls["c"], codec.to_wire(view.plans["main"].entries)
    found = [
        codec.to_wire(message.content) == [TEXT, IMAGE],
        any(update.get("speaker") == "Ada" for update in updates),
        codec.to_wire(call.locations) == [LOCATION],
        getattr(call, "progress", None) == "half",
        STEP in steps,
        getattr(view.usage, "window", None) == "day",
        getattr(view.info, "colour", None) == "red",
    ]
    assert found == [carried] * len(found)
    assert (message.text, call.title, view.usage.used) == ("Salut", "Test", 1)


async def run(protocol, folder):
    prompts, updates = [], []
    on_wire, carried = HAS[protocol], HAS[protocol] and HAS[2]

    async def open_editor(params):
        return NEWEST.OpenEditorResponse(opened=params.label)

    served = make_agent(prompts)
    options = {
        "protocol": protocol,
        "handlers": {NEWEST.methods.EDITOR_OPEN: open_editor},
        "on_update": lambda session, update: updates.append(codec.to_wire(update)),
    }
    async with connect(served, **options) as agent:
        session = await agent.new_session(folder)
        await session.prompt([codec.from_wire(block, v2.ContentBlock) for block in (TEXT, IMAGE)])
        assert (prompts == [[TEXT, IMAGE]]) == carried
        check_members(session.view, updates, carried=carried)

        # v2 has room for unknown variants and enum values, so only a v1 that lacks them cannot carry them.
        variants_pass = on_wire or protocol == 2
        call = session.view.tool_calls["c"]
        assert (call.kind == "test", codec.to_wire(call.content) == [CHART]) == (variants_pass, variants_pass)
        assert (await session.prompt("/mood")).text == ("" if variants_pass else "refused")
        assert (MOOD in updates) == variants_pass
        await session.prompt("/video")
        assert (codec.to_wire(session.view.messages[-1].content) == [VIDEO]) == variants_pass
        if carried:
            assert session.view.stores["mood"].mood == "calm"

        pin = NEWEST.PinSessionRequest(session_id=session.id, label="top")
        if on_wire:
            assert (await agent.call(NEWEST.methods.SESSION_PIN, pin)).pinned == "top"
            assert (await session.prompt("/open")).text == "a.py"
        else:
            with pytest.raises((CapabilityError, RemoteError), match=r"session/pin|Method not found"):
                await agent.call(NEWEST.methods.SESSION_PIN, pin)

    updates.clear()
    async with connect(served, **options) as agent:
        resumed = await agent.resume_session(session.id, folder)
        check_members(resumed.view, updates, carried=carried)
        assert (MOOD in updates) == variants_pass


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for protocol in (1, 2):
            async with asyncio.timeout(60):
                await run(protocol, folder)


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main())
