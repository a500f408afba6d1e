"""Each framework's agent as a program of its own, driven through stdio in both versions."""

import asyncio
import json
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from acpgen import v2
from acpgen.client import allow_all, connect
from acpgen.rpc import RemoteError

pytestmark = [pytest.mark.integrations, pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

HERE = Path(__file__).parent
PROGRAMS = {
    "pydantic-ai": ["on_pydantic_ai.py"],
    "langgraph": ["on_langgraph.py", "store"],
    "checkpointer": ["on_langgraph.py", "checkpointer"],
}
PNG = b64encode(b"\x89PNG\r\n\x1a\n\xfb\xff").decode()
DONE = {"say": ["done"]}


@pytest.fixture(params=[(name, version) for name in PROGRAMS for version in (1, 2)], ids=str)
def start(request, tmp_path, monkeypatch):
    (program, *arguments), version = PROGRAMS[request.param[0]], request.param[1]
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, str(HERE / "programs" / program), *arguments]
    return lambda **options: connect(command, protocol=version, inherit_env=True, **options)


def steps(*given):
    return json.dumps(given)


def calls(*given):
    return {"calls": given}


def seen(role):
    values = [value for kind, value in json.loads(Path("seen.json").read_text()) if kind == role]
    return [text for _, text in values] if role == "result" else values


def shown(turn):
    """In v1 a permission's description comes before the result, which is the last line."""
    return [(call.title, call.status, call.output.splitlines()[-1]) for call in turn.tool_calls]


async def cancelled_when(session, prompt, ready):
    turn = asyncio.create_task(session.prompt(prompt))
    async with asyncio.timeout(30):
        while not (ready() or turn.done()):
            await asyncio.sleep(0.01)
    await session.cancel()
    assert (await turn).stop_reason == "cancelled"
    return await turn


def has_said(session, text):
    return lambda: any(message.role == "agent" and text in message.text for message in session.view.messages)


async def test_text_thinking_tools_and_usage(start):
    async with start() as agent:
        session = await agent.new_session()
        first = {"think": ["Let me ", "see"], "say": ["Add", "ing"], "calls": [["add", {"a": 1, "b": 2}]]}
        turn = await session.prompt(steps(first, DONE))
        said = [(message.role, message.text) for message in turn.messages]
        assert said == [("thought", "Let me see"), ("agent", "Adding"), ("agent", "done")]
        assert (shown(turn), turn.tool_calls[0].raw_input) == ([("add", "completed", "3")], {"a": 1, "b": 2})
        assert (turn.stop_reason, turn.usage.input_tokens) == ("end_turn", 100)
        assert turn.usage.output_tokens > 0

        parallel = calls(["meet", {"name": "a"}], ["meet", {"name": "b"}], ["shout", {"text": "é"}], ["refuse", {}])
        turn = await session.prompt(steps(parallel, DONE))
        *good, (_, status, _) = shown(turn)
        assert [output for _, _, output in good] == ["met a", "met b", f"É in {Path.cwd().name}"]
        assert ({status for _, status, _ in good}, status) == ({"completed"}, "failed")
        assert "not today" in turn.tool_calls[-1].output

        turn = await session.prompt(steps(calls(["add", {"a": "x"}]), calls(["unknown", {}]), DONE))
        assert [call.status for call in turn.tool_calls] == ["failed", "failed"]
        assert seen("said") == ["Adding", "done", "done"]


async def test_approvals(start):
    asked = []

    def policy(permission):
        asked.append((permission.tool_call.title, permission.kind, permission.tool_call.status))
        return {"a": True, "b": False, "c": permission.option("allow_always")}[permission.tool_call.raw_input["path"]]

    for name in "abcd":
        Path(name).touch()
    async with start(permissions=policy) as agent:
        session = await agent.new_session()
        removing = {name: ["remove", {"path": name}] for name in "abcd"}
        turn = await session.prompt(steps(calls(removing["a"], ["add", {"a": 1, "b": 1}], removing["b"]), DONE))
        assert asked == [("Remove a", "delete", "pending"), ("Remove b", "delete", "pending")]
        assert sorted(shown(turn)) == [
            ("Remove a", "completed", "removed a"),
            ("Remove b", "failed", "Permission was refused."),
            ("add", "completed", "2"),
        ]
        assert any("refused" in result for result in seen("result"))
        await session.prompt(steps(calls(removing["c"]), calls(removing["d"]), DONE))
        assert (len(asked), [name for name in "abcd" if Path(name).exists()]) == (3, ["b"])


async def test_images_files_and_mcp_tools(start):
    Path("linked é.txt").write_text("from the disk")
    Path("binary").write_bytes(b"\xff\x00")
    Path("long").write_text("x" * 256_001)
    links = [*(Path.cwd() / name for name in ("linked é.txt", "binary", "long", ".")), HERE / "test_served.py"]
    tools = json.dumps({"pages": [["echo", "refuse"]]})
    server = v2.McpServerStdio(name="s", command=sys.executable, args=[str(HERE.parent / "mcp/plain_server.py"), tools])
    async with start() as agent:
        session = await agent.new_session(mcp_servers=[server])
        turn = await session.prompt(
            [
                steps(calls(["s__echo", {"times": 2, "config": 1}], ["s__refuse", {}]), DONE),
                v2.ImageContent(data=PNG, mime_type="image/png"),
                v2.EmbeddedResource(resource=v2.TextResourceContents(uri="file:///open.md", text="un```saved")),
                *(v2.ResourceLink(name=path.name, uri=path.as_uri()) for path in links),
            ]
        )
        assert [call.status for call in turn.tool_calls] == ["completed", "failed"]
        assert "echoecho" in seen("result")
        text, embedded, linked = seen("user")
        assert all(str(path) in text for path in links)
        assert embedded == "The content of file:///open.md:\n````\nun```saved\n````"
        assert "from the disk" in linked
        await session.prompt(steps(DONE))
        assert seen("file") == [["image/png", PNG]]


async def test_a_cancel_stops_the_tools_and_the_turn_survives_a_restart(start):
    async def never_answer(permission):
        Path("asked").touch()
        await asyncio.Event().wait()

    prompts = [
        steps(calls(["add", {"a": 20, "b": 22}], ["write_late", {"path": "late"}])),
        steps({"say": ["half a ", "reply"], "calls": [["add", {"a": 1, "b": 1}]], "hang": True}),
        steps(calls(["work_in_thread", {}])),
        steps({"hang": True}),
        steps(calls(["remove", {"path": "go"}])),
    ]
    async with start(permissions=never_answer) as agent:
        session = await agent.new_session()

        def one_is_done_and_one_waits():
            statuses = [call.status for call in session.view.tool_calls.values()]
            return has_said(session, "waiting")() and statuses[:1] == ["completed"]

        turn = await cancelled_when(session, prompts[0], one_is_done_and_one_waits)
        assert turn.tool_calls[1].status == ("cancelled" if agent.protocol == 2 else "failed")
        assert Path("stopped").exists()
        Path("stopped").unlink()
        Path("go").touch()
        await cancelled_when(session, prompts[1], has_said(session, "half a reply"))
        await cancelled_when(session, prompts[2], Path("started").exists)
        assert Path("stopped").exists()
        Path("seen.json").unlink()
        await cancelled_when(session, prompts[3], Path("seen.json").exists)
        await cancelled_when(session, prompts[4], Path("asked").exists)
    assert (Path("late").exists(), Path("go").exists()) == (False, True)

    async with start() as agent:
        assert [listed.session_id for listed in await agent.list_sessions()] == [session.id]
        session = await agent.resume_session(session.id)
        assert [message.text for message in session.view.messages if message.role == "user"] == prompts
        assert next(iter(session.view.tool_calls.values())).output == "42"
        assert (await session.prompt(steps(DONE))).text == "done"
        assert (seen("user")[:-1], seen("said")) == (prompts, ["half a reply"])
        assert len(seen("result")) == 4
        assert "42" in seen("result")


async def test_failed_turns_forks_and_deleting(start):
    async with start(permissions=allow_all) as agent:
        session = await agent.new_session()
        kept = steps(calls(["crash", {}]))
        for prompt in (steps({"fail": True}), kept, steps({"fail": True})):
            with pytest.raises(RemoteError, match="Internal error"):
                await session.prompt(prompt)
        assert [call.status for call in session.view.tool_calls.values()] == ["failed"]
        assert "secret" not in str(session.view.to_json())

        copy = await session.fork()
        await copy.prompt(steps({"say": ["copy"]}))
        assert seen("user") == [kept, steps({"say": ["copy"]})]
        await session.prompt(steps(DONE))
        assert seen("user") == [kept, steps(DONE)]
        await agent.delete_session(session.id)
        assert [listed.session_id for listed in await agent.list_sessions()] == [copy.id]
        await (await agent.new_session()).prompt(steps(DONE))
        assert seen("user") == [steps(DONE)]
