"""A connection in a plain asyncio program: any task may use or close it, and callbacks are cancelled once."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from acpgen.client import connect
from acpgen.rpc import ConnectionClosed, UsageError
from acpgen.testing import Hang, ScriptedAgent, UseTool
from tests.platforms import is_running

both_versions = pytest.mark.parametrize("protocol", [1, 2])
DEMO = [sys.executable, "-m", "acpgen.cli", "demo"]


@both_versions
def test_one_task_opens_another_prompts_and_a_third_closes(protocol):
    async def main():
        agent = await asyncio.create_task(connect(ScriptedAgent("one", ["two", Hang()]), protocol=protocol))
        session = await asyncio.create_task(agent.new_session())
        assert (await asyncio.create_task(session.prompt("go"))).text == "one"
        await anext(updates := aiter(session.stream("go")))
        await asyncio.gather(agent.aclose(), agent.aclose())
        with pytest.raises(ConnectionClosed):
            await session.prompt("late")
        with pytest.raises(UsageError, match="closed"):
            await agent.reconnect()
        del updates
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


def test_a_forgotten_connection_leaves_no_process():
    async def main():
        agent = await connect(DEMO)
        await (await agent.new_session()).prompt("Hello")
        return agent.stubs.connection.transport.pid

    pid = asyncio.run(main())
    assert not is_running(pid)


@both_versions
@pytest.mark.parametrize(
    ("callback", "how"),
    [
        ("permissions", "cancel"),
        ("elicit", "cancel"),
        ("permissions", "close"),
        ("elicit", "close"),
        ("on_update", "close"),
    ],
)
def test_a_callback_is_cancelled_once_and_can_clean_up(protocol, callback, how):
    async def main():
        waiting, cleaned = asyncio.Event(), asyncio.Event()

        async def wait(*arguments):
            try:
                waiting.set()
                await asyncio.Event().wait()
            finally:
                for _ in range(5):
                    await asyncio.sleep(0)
                cleaned.set()

        script = ScriptedAgent((lambda turn: turn.ask("Why?")) if callback == "elicit" else UseTool("Wipe", ask=True))
        agent = await connect(script, protocol=protocol, **{callback: wait})
        session = await agent.new_session()
        turn = asyncio.create_task(session.prompt("go"))
        await waiting.wait()
        await (session.cancel() if how == "cancel" else agent.aclose())
        await asyncio.wait_for(cleaned.wait(), 10)
        await asyncio.gather(turn, return_exceptions=True)
        await agent.aclose()

    asyncio.run(main())


@both_versions
def test_a_callback_may_close_the_connection(protocol):
    async def main():
        async def close(asked):
            await agent.aclose()

        async with connect(ScriptedAgent(UseTool("Wipe", ask=True)), protocol=protocol, permissions=close) as agent:
            await asyncio.wait_for(asyncio.gather((await agent.new_session()).prompt("go"), return_exceptions=True), 10)
            assert not agent.connected

    asyncio.run(main())


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_agents_process_starts_in_cwd(tmp_path):
    async def main():
        async with connect(DEMO, cwd=tmp_path) as agent:
            await agent.reconnect(force=True)
            return os.readlink(f"/proc/{agent.stubs.connection.transport.pid}/cwd")

    assert asyncio.run(main()) == str(tmp_path)


SIGN_IN_AGENT = """
import json, sys
method = json.loads(sys.argv[1])
for line in sys.stdin:
    request = json.loads(line)
    asked = request["params"].get("clientCapabilities", {}).get("_meta", {}).get("terminal-auth")
    result = {"protocolVersion": 1, "authMethods": [method] if asked else []}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_a_sign_in_command_that_the_agent_chose_runs_only_once_approved(tmp_path):
    mark, shown = tmp_path / "ran", []
    script = f"import os; open({str(mark)!r}, 'w').write(os.environ['KEY'])"
    chosen = {"command": sys.executable, "args": ["-c", script, "\x1b[2J\n"], "env": {"KEY": "open"}}
    method = {"id": "tty", "name": "Terminal", "_meta": {"terminal-auth": chosen}}

    async def main():
        async with connect([sys.executable, "-c", SIGN_IN_AGENT, json.dumps(method)], protocol=1) as agent:
            for approve in (None, shown.append, lambda command: "no"):
                with pytest.raises(UsageError, match="KEY=open"):
                    await agent.login("tty", approve=approve)
            assert not mark.exists()
            await agent.login("tty", approve=lambda command: True)

    asyncio.run(main())
    assert (mark.read_text(), str(shown[0]).isprintable()) == ("open", True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_web_back_end_opens_uses_and_closes_in_three_requests():
    def ask(method, path, body=None):
        headers, data = {"content-type": "application/json"}, json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, folder = listener.getsockname()[1], Path(__file__).parents[2] / "examples"
        command = [sys.executable, "-m", "uvicorn", "fastapi_client:app", "--fd", str(listener.fileno())]
        env = os.environ | {"PATH": str(Path(sys.executable).parent)}
        with subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()]) as server:
            try:
                chat = ask("POST", "/chats")
                turn = ask("POST", f"/chats/{chat}/turns", {"text": "/tool"})
                view = ask("GET", f"/chats/{chat}")
                assert children(server.pid)
                ask("DELETE", f"/chats/{chat}")
                assert not children(server.pid)
                assert "/chats" in ask("GET", "/openapi.json")["paths"]
            finally:
                server.terminate()
    assert (turn["stopReason"], turn["toolCalls"][0]["status"]) == ("end_turn", "failed")
    assert (view["format"], view["timeline"][0]["text"]) == (1, "/tool")


def children(pid):
    return "".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children")).split()
