"""The demo agent and the examples, run as their users run them."""

import re
import sys
from importlib import metadata
from pathlib import Path

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from acpgen.cli import demo_agent
from acpgen.transports import remote, spawn
from tests.agent.wire import PERMISSION, Refused, choose, of_kind, said, statuses, talking, wired
from tests.support import response

pytestmark = pytest.mark.anyio

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_demo_prompts(version):
    async with talking(demo_agent.agent, version) as wire:
        assert (wire.hello.get("info") or wire.hello["agentInfo"])["version"] == metadata.version("acpgen")
        chunks = of_kind(await wire.turn("/stream 3"), "agent_message_chunk")
        assert [chunk["content"]["text"] for chunk in chunks] == ["token 0 ", "token 1 ", "token 2 "]
        for words in ("héllo", "/other", "/stream many", "/sleep nan", "/read", " /fail"):
            [chunk] = of_kind(await wire.turn(words), "agent_message_chunk")
            assert chunk["content"]["text"] == words
        assert said(await wire.turn("/sleep 0.001")) == ""
        call_id = await wire.begin("/sleep 1000")
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        for answer, status in [("allow", "completed"), ("reject", "failed")]:
            wire.answers[PERMISSION] = choose(answer)
            assert statuses(await wire.turn("/tool"))[-1] == status
        assert "cannot" in said(await wire.turn("/read /a"))
        await wire.turn("/fail", {"code": -32603, "message": "Internal error"})


async def test_demo_reads_through_the_client():
    async with talking(demo_agent.agent, 1, {"fs": {"readTextFile": True}}) as wire:
        wire.answers["fs/read_text_file"] = lambda params: {"content": f"text of {params['path']}"}
        assert said(await wire.turn("/read a b.txt")) == "text of /project/a b.txt"


async def test_demo_noise_and_secrets_stay_off_the_wire(version):
    stderr = []
    async with wired(spawn(sys.executable, "-m", "acpgen.cli", "demo", stderr=stderr.append), version) as wire:
        assert said(await wire.turn("/noise")) == "done"
        await wire.turn("/fail", {"code": -32603, "message": "Internal error"})
    assert "noise from a child" in "".join(stderr)
    assert "demo secret" not in str(wire.log)


async def test_the_first_session_loads_only_what_it_needs(version):
    imports = []
    command = spawn(sys.executable, "-v", EXAMPLES / "echo_agent.py", stderr=imports.append)
    async with wired(command, version):
        pass
    loaded = set(re.findall(r"^import '([\w.]+)'", "\n".join(imports), re.M))
    assert ("acpgen.v1" in loaded) == ("acpgen.conversions.to_v1" in loaded) == (version == 1)
    unused = {"acpgen.server", "acpgen.client", "acpgen._shared.commands", "rapidfuzz", "click", "pydantic", "sqlite3"}
    assert not loaded & unused


async def test_echo_agent(version):
    example = EXAMPLES / "echo_agent.py"
    assert sum(map(bool, example.read_text().splitlines())) <= 10
    async with wired(spawn(sys.executable, example), version) as wire:
        assert said(await wire.turn("hi")) == "You said: hi"


@pytest.mark.integrations
async def test_coding_agent(version, tmp_path, monkeypatch):
    monkeypatch.delenv("MODEL", raising=False)
    monkeypatch.syspath_prepend(EXAMPLES)
    from coding_agent import agent

    async with talking(agent, version, session=False) as wire:
        for answer, written in [("reject", []), ("allow", ["a"])]:
            wire.answers[PERMISSION] = choose(answer)
            await wire.new(cwd=str(tmp_path))
            updates = await wire.turn("Do something")
            assert [file.read_text() for file in tmp_path.iterdir()] == written
            assert len(of_kind(updates, "agent_message_chunk")) > 1
            assert ("refused" in said(updates)) == (answer == "reject")
        assert "'type': 'diff'" in str(updates)
        # The test model calls its tools only once in a conversation, so this shows that it remembers.
        assert statuses(await wire.turn("And then?")) == []
        await wire.turn("/forget")
        wire.answers.clear()
        since, call_id = len(wire.log), await wire.begin("Again")
        await wire.until(lambda message: message.get("method") == PERMISSION, since)
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        assert statuses(wire.take())[-1] == ("failed" if version == 1 else "cancelled")


@pytest.mark.integrations
async def test_the_coding_agent_remembers_a_cancelled_turn_that_wrote_a_file(tmp_path, monkeypatch):
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    monkeypatch.syspath_prepend(EXAMPLES)
    import coding_agent

    async def model(messages, info):
        if len(messages) == 1:
            for index, path in enumerate("ab"):
                yield {index: DeltaToolCall("write_file", f'{{"path": "{path}", "text": "x"}}', tool_call_id=path)}
        else:
            yield str([part.content for each in messages for part in each.parts if part.part_kind == "tool-return"])

    monkeypatch.setattr(coding_agent.coder, "model", FunctionModel(stream_function=model))
    async with talking(coding_agent.agent, 2, session=False) as wire:
        await wire.new(cwd=str(tmp_path))
        call_id = await wire.begin("Write both")
        asked = await wire.until(lambda message: message.get("params", {}).get("title") == "Write a")
        await wire.peer.send(response(asked["id"], choose("allow")(None)))
        await wire.until(lambda message: message.get("params", {}).get("update", {}).get("status") == "completed")
        await anyio.wait_all_tasks_blocked()
        await wire.cancel()
        assert await wire.ending(call_id) == "cancelled"
        assert [file.name for file in tmp_path.iterdir()] == ["a"]
        assert "Written." in said(await wire.turn("What did you do?"))


async def test_fastapi_agent():
    command = [sys.executable, "-m", "uvicorn", "fastapi_agent:app", "--host", "127.0.0.1", "--port", "0"]
    async with await anyio.open_process(command, cwd=EXAMPLES, env={"TOKENS": "first=one,second=two"}) as server:
        try:
            log = BufferedByteReceiveStream(server.stderr)
            await log.receive_until(b"running on http://", 10_000)
            address = (await log.receive_until(b" ", 100)).decode()

            def link(scheme, token):
                return remote(f"{scheme}://{address}/acp", headers={"Authorization": f"Bearer {token}"})

            async with wired(link("ws", "one"), 2) as first, wired(link("http", "two"), 1) as second:
                assert said(await first.turn("hi")) == "Hello, first. You said: hi"
                assert said(await second.turn("hi")) == "Hello, second. You said: hi"
                assert await second.listed() == [second.session]
                with pytest.raises(Refused, match="-32002"):
                    await second.load(first.session)
        finally:
            server.terminate()
