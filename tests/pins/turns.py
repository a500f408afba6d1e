"""Imports the whole toolkit, and runs turns through the agent and the client in both versions.

`nox -s schema` runs this program on the new packages before it moves a pin. It uses only what every supported release
of the schema has.
"""

import asyncio
import importlib
import tempfile
from pathlib import Path

import acpgen
from acpgen import v2
from acpgen.agent import Agent
from acpgen.client import allow_all, connect, patch_text
from acpgen.rpc import Code, RemoteError, RpcError
from acpgen.rpc.log import whole_tracebacks

IMAGE = {"data": "aGk=", "mime_type": "image/png"}


def import_toolkit():
    toolkit = next(Path(path) for path in acpgen.__path__ if Path(path).parent.name == "toolkit")
    for file in sorted(toolkit.rglob("*.py")):
        parts = file.relative_to(toolkit.parent).with_suffix("").parts
        try:
            if parts[-1] != "__main__":
                importlib.import_module(".".join(parts).removesuffix(".__init__"))
        except ImportError as error:
            needs_another_library = error.name is None or not error.name.startswith("acpgen")
            if not needs_another_library:
                raise


def make_agent():
    agent = Agent("trial", accepts=["image"])
    agent.modes({"ask": "Ask first", "code": "Write code"})
    agent.option("web", "Search the web", default=False)

    @agent.command("fail", "End with an error")
    async def fail(turn, text):
        raise RpcError(Code.INVALID_PARAMS, "as asked")

    @agent.command("wait", "Wait to be cancelled")
    async def wait(turn, text):
        await turn.say("Waiting")
        await asyncio.Event().wait()

    @agent.prompt
    async def reply(turn):
        await turn.think("Thinking")
        await turn.plan(["Edit", ("Read", "completed")])
        async with turn.tool("Edit a file", kind="edit", locations=["a.txt"]) as tool:
            await tool.diff("a.txt", old="one\n", new="two\n")
            assert await tool.ask_permission()
            await tool.output("Edited")
        await turn.notice("Noted")
        await turn.usage(5, 10)
        await turn.say(f"Hello, {await turn.ask('Your name?')}")
        await turn.say(turn.prompt[-1])

    return agent


def check_view(view):
    assert [message.role for message in view.messages][:3] == ["user", "thought", "agent"]
    assert list(view.messages[2].content) == [v2.TextContent(text="Hello, world"), v2.ImageContent(**IMAGE)]
    [call] = view.tool_calls.values()
    assert (call.title, call.kind, call.status) == ("Edit a file", "edit", "completed")
    assert call.locations[0].path.endswith("a.txt")
    assert "-one\n+two\n" in patch_text(call.content[0])
    assert call.content[-1].content.text == "Edited"
    assert [entry.status for entry in view.plans["main"].entries] == ["pending", "completed"]


async def run(protocol, folder):
    def elicit(request):
        return v2.ElicitationAcceptAction(content={"answer": "world"})

    served = make_agent()
    async with connect(served, protocol=protocol, permissions=allow_all, elicit=elicit) as agent:
        session = await agent.new_session(folder)
        assert type(session.view).from_json(session.view.to_json()).other_updates == []
        turn = await session.prompt(["Hi", v2.ImageContent(**IMAGE)])
        assert (agent.protocol, turn.stop_reason) == (protocol, "end_turn")
        check_view(session.view)
        assert [command.name for command in session.view.commands] == ["fail", "wait"]
        assert (session.view.usage.used, session.view.usage.size) == (5, 10)

        await session.set_mode("code")
        await session.set_option("web", True)
        assert session.view.mode.current_value == "code"

        try:
            await session.prompt("/fail")
        except RemoteError as error:
            assert error.message == "as asked"
        else:
            raise AssertionError("the turn did not fail")

        stream = session.stream("/wait")
        async for _ in stream:
            await session.cancel()
        assert stream.turn.stop_reason == "cancelled"

    async with connect(served, protocol=protocol) as agent:
        assert [info.session_id for info in await agent.list_sessions()] == [session.id]
        resumed = await agent.resume_session(session.id, folder)
        check_view(resumed.view)
        await agent.delete_session(session.id)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        for protocol in (1, 2):
            async with asyncio.timeout(60):
                await run(protocol, folder)


if __name__ == "__main__":
    whole_tracebacks.set(True)  # An exception's text shows which change is at fault.
    import_toolkit()
    asyncio.run(main())
