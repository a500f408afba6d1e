"""A coding agent on pydantic-ai that streams, calls tools, and asks before it changes a file.

It runs offline on pydantic-ai's test model, which calls every tool with made-up arguments. For a real model, install
its provider and set MODEL to its pydantic-ai name.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import pydantic_ai as ai

from acpgen.agent import Agent, Turn


@dataclass
class Chat:
    messages: str = "[]"
    """The model's view of the conversation. As JSON, any store can keep it."""


agent = Agent("coder", title="Example coding agent", state=Chat)
agent.modes({"ask": "Ask before each edit", "edit": "Edit freely"})

coder = ai.Agent(
    os.environ.get("MODEL", "test"),
    deps_type=Turn[Chat],
    instructions="You edit the files of the user's project. Read a file before you change it.",
)


def in_project(turn: Turn[Chat], path: str) -> Path:
    root = Path(turn.session.cwd).resolve()
    if not (file := (root / path).resolve()).is_relative_to(root):
        raise ai.ModelRetry("That path is outside the project.")
    return file


async def load(turn: Turn[Chat], file: Path) -> str | None:
    if not file.is_file():
        return None
    # An editor that offers its files also knows their unsaved changes.
    return await turn.read_file(file) if turn.can("read_file") else file.read_bytes().decode(errors="replace")


@coder.tool
async def read_file(context: ai.RunContext[Turn[Chat]], path: str) -> str:
    """Return the text of a file in the project."""
    turn, file = context.deps, in_project(context.deps, path)
    async with turn.tool(f"Read {path}", kind="read", locations=[file]) as tool:
        if (text := await load(turn, file)) is None:
            await tool.fail(text := "There is no such file.")
        return text


@coder.tool
async def write_file(context: ai.RunContext[Turn[Chat]], path: str, text: str) -> str:
    """Replace the whole text of a file in the project, or create it."""
    turn, file = context.deps, in_project(context.deps, path)
    async with turn.tool(f"Write {path}", kind="edit", locations=[file]) as tool:
        await tool.diff(file, await load(turn, file), text)
        if turn.session.mode == "ask" and not await tool.ask_permission(remember=f"write {file}"):
            return "The user refused this edit."
        if turn.can("write_file"):
            await turn.write_file(file, text)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        return "Written."


@agent.prompt
async def reply(turn: Turn[Chat]) -> None:
    history = ai.ModelMessagesTypeAdapter.validate_json(turn.session.state.messages)
    with ai.capture_run_messages() as messages:
        try:
            async with coder.run_stream_events(turn.text, deps=turn, message_history=history) as events:
                async for event in events:
                    await show(turn, event)
        finally:
            # A turn that was cancelled or failed may have changed files, so the model must remember it too.
            turn.session.state.messages = ai.ModelMessagesTypeAdapter.dump_json(messages or history).decode()


async def show(turn: Turn[Chat], event: object) -> None:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=text)) if text:
            await turn.say(text)
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            await turn.say(text)
        case ai.PartStartEvent(part=ai.ThinkingPart(content=text)) if text:
            await turn.think(text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
            await turn.think(text)


@agent.command("forget", "Start the conversation afresh")
async def forget(turn: Turn[Chat], _: str) -> None:
    turn.session.state = Chat()
    await turn.say("Forgotten.")


if __name__ == "__main__":
    agent.run()
