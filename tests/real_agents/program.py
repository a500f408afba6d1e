"""A user's program that drives one real agent: `python -m tests.real_agents.program NAME VERSION`.

It runs under plain `asyncio.run` with `openai` imported, and prints a line for each check.
"""

import asyncio
import base64
import sys
import tempfile
import traceback

import openai  # noqa: F401 (It brings sniffio, which changes how anyio finds the event loop.)

from acpgen import v2
from acpgen.client import connect, patch_text
from tests.real_agents.installed import PIXEL, real_agent
from tests.real_agents.mock_model import INPUT_TOKENS, OUTPUT_TOKENS
from tests.real_agents.scripts import TEXT, THOUGHT


class User:
    """Answers permission requests, and remembers them."""

    def __init__(self):
        self.agrees, self.asked = True, []

    def __call__(self, asked):
        self.asked.append(asked)
        return self.agrees or asked.tool_call.kind in ("read", "execute")


def patches(turn):
    diffs = [item for call in turn.tool_calls for item in call.content if isinstance(item, v2.Diff)]
    return "".join(patch_text(diff) for diff in diffs)


async def text(session, real, user):
    turn = await session.prompt("@@text @@note walrus")
    assert (turn.text, turn.stop_reason) == (TEXT, "end_turn")
    assert [message.role for message in session.view.messages] == ["user", "agent"]
    assert not session.view.busy


async def thinking(session, real, user):
    turn = await session.prompt("@@think @@text")
    thought, said = session.view.messages[-2:]
    assert (thought.role, said.role, turn.text) == ("thought", "agent", TEXT)
    assert THOUGHT in thought.text


async def image(session, real, user):
    picture = v2.ImageContent(data=base64.b64encode(PIXEL).decode(), mime_type="image/png")
    assert (await session.prompt(["@@image", picture])).text == "I see 1 image(s)."


async def edit_allowed(session, real, user):
    (real.folder / "a.txt").write_text("hello\n")
    turn = await session.prompt("@@edit a.txt")
    assert (real.folder / "a.txt").read_text() == "goodbye\n"
    assert "edit" in [asked.tool_call.kind for asked in user.asked]
    assert (turn.tool_calls[-1].kind, turn.tool_calls[-1].status) == ("edit", "completed")
    assert "\n-hello\n+goodbye\n" in patches(turn)
    assert "No newline" not in patches(turn)


async def edit_refused(session, real, user):
    (real.folder / "b.txt").write_text("hello\n")
    user.agrees = False
    turn = await session.prompt("@@edit b.txt")
    assert (real.folder / "b.txt").read_text() == "hello\n"
    assert user.asked[-1].tool_call.kind == "edit"
    assert turn.tool_calls[-1].status in ("failed", "cancelled")


async def new_file(session, real, user):
    turn = await session.prompt("@@write new.txt")
    assert (real.folder / "new.txt").read_text() == "fresh\n"
    assert turn.tool_calls[-1].status == "completed"
    assert "\n+fresh\n" in patches(turn)


async def shell_command(session, real, user):
    turn = await session.prompt("@@shell")
    (call,) = turn.tool_calls
    assert (call.kind, call.status) == ("execute", "completed")
    assert "out-42" in call.output
    assert session.view.tool_calls[call.tool_call_id].output == call.output


async def usage(session, real, user):
    turn = await session.prompt("@@text")
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert turn.usage.total_tokens == session.view.usage.used == INPUT_TOKENS + OUTPUT_TOKENS


async def model_switch(session, real, user):
    assert real.other_model not in (await session.prompt("@@model")).text
    await session.set_option("model", real.other_model)
    assert [each.current_value for each in session.view.config_options if each.config_id == "model"] == [
        real.other_model
    ]
    assert real.other_model in (await session.prompt("@@model")).text


async def cancel(session, real, user):
    stream, cancelled = session.stream("@@endless"), False
    async for update in stream:
        if isinstance(update, v2.AgentMessageChunk) and not cancelled:
            cancelled = True
            await session.cancel()
    assert (stream.turn.stop_reason, session.view.busy) == ("cancelled", False)
    assert "tick0" in stream.turn.text
    assert TEXT in (await session.prompt("@@text")).text


async def resume_in_a_new_process(session, real, user):
    assert TEXT in [message.text for message in session.view.messages if message.role == "agent"]
    assert "edit" in [call.kind for call in session.view.tool_calls.values()]
    assert 'I recall ["walrus"].' in (await session.prompt("@@recall")).text


async def new_file_after_resume(session, real, user):
    """In v1 this connection offers the client's files, which Gemini reads before it writes."""
    await session.prompt("@@write other.txt")
    assert (real.folder / "other.txt").read_text() == "fresh\n"


FIRST_PROCESS = [
    text,
    thinking,
    image,
    edit_allowed,
    edit_refused,
    new_file,
    shell_command,
    usage,
    model_switch,
    cancel,
]
CHECKS = [*FIRST_PROCESS, resume_in_a_new_process, new_file_after_resume]


async def main(real, version):
    user = User()

    async def check(step, session):
        user.agrees, user.asked = True, []
        try:
            await asyncio.wait_for(step(session, real, user), 60)
        except Exception:
            traceback.print_exc()
            print("FAILED", step.__name__, flush=True)
        else:
            print("passed", step.__name__, flush=True)

    async with connect(real.command, env=real.env, protocol=version, permissions=user) as agent:
        assert agent.protocol == version
        session = await agent.new_session(real.folder)
        await session.set_mode(real.asking_mode)
        for step in FIRST_PROCESS:
            await check(step, session)

    agent = await connect(real.command, env=real.env, protocol=version, permissions=user, files=version == 1)
    session = await agent.resume_session(session.id, real.folder)
    await check(resume_in_a_new_process, session)
    await check(new_file_after_resume, session)
    await agent.aclose()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, real_agent(sys.argv[1], scratch) as real:
        asyncio.run(main(real, int(sys.argv[2])))
