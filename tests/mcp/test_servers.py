"""An agent's connections to the MCP servers that its client lists."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acpgen import v1, v2
from acpgen.client import connect
from acpgen.proxy import Proxy
from acpgen.rpc import Limits, MissingExtraError, RemoteError
from acpgen.server import listen
from acpgen.transports import spawn
from tests.cli.commands import listening
from tests.mcp.support import (
    HERE,
    SECRET,
    Notices,
    ask,
    names,
    pids_in,
    plain,
    python,
    tool_agent,
    until,
)
from tests.platforms import is_running

pytestmark = [pytest.mark.integrations, pytest.mark.anyio]


@pytest.fixture(params=[1, 2])
def protocol(request):
    return request.param


@contextmanager
def web_server(kind, port=0):
    with subprocess.Popen([sys.executable, HERE / "server.py", kind, str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/{'mcp' if kind == 'http' else 'sse'}"
        finally:
            process.kill()


def at(kind, url, name="web", value=SECRET):
    return {"type": kind, "name": name, "url": url, "headers": [{"name": "X-Key", "value": value}]}


async def test_a_stdio_server_runs_in_the_session_s_folder_with_only_safe_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTS_OWN_KEY", "private")
    agent = tool_agent()
    async with connect(agent) as client:
        session = await client.new_session(tmp_path, mcp_servers=[python("sample", HERE / "server.py", OWN="given")])
        assert await ask(session, "sample__add", a=2, b=3) == "5"
        seen = json.loads(await ask(session, "sample__surroundings"))
        assert (seen["cwd"], seen["env"]["OWN"], seen["env"]["PATH"]) == (str(tmp_path), "given", os.environ["PATH"])
        assert "AGENTS_OWN_KEY" not in seen["env"]
        add, wait = agent.tools["sample__add"], agent.tools["sample__wait"]
        assert (add.server, add.description, add.read_only, wait.read_only) == (
            "sample",
            "Add two numbers.",
            True,
            False,
        )
        assert add.input_schema["required"] == ["a", "b"]

        with anyio.move_on_after(0.1) as scope:
            await wait.call()
        assert scope.cancelled_caught
        child = int(await ask(session, "sample__start_child"))
        await session.close()
        assert not is_running(seen["pid"])
        await until(lambda: not is_running(child))
        assert (await add.call({"a": 1, "b": 1})).is_error


@pytest.mark.parametrize(("kind", "protocol"), [("http", 2), ("sse", 1)])
async def test_a_web_server_gets_its_headers_and_is_reported_when_it_dies_and_used_when_it_returns(
    kind, protocol, monkeypatch
):
    notices = Notices()
    with web_server(kind) as url, socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{dead_proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with connect(tool_agent(), protocol=protocol, on_update=notices) as client:
            session = await client.new_session(mcp_servers=[at(kind, url)])
            assert await ask(session, "web__header", name="x-key") == SECRET
            assert (await ask(session, "web__die")).startswith("error: ")
            assert (await ask(session, "web__add", a=1, b=1)).startswith("error: ")
            await until(lambda: notices)
            with web_server(kind, urlsplit(url).port):
                assert await ask(session, "web__add", a=1, b=1) == "2"
                await session.close()
    assert [notice.split(":")[0] for notice in notices] == ["The MCP server web has stopped"]


async def test_servers_start_at_once_and_stubborn_ones_are_ended(tmp_path):
    servers = [plain(name, meet=str(tmp_path), count=3, stubborn=True) for name in "abc"]
    async with connect(tool_agent(timeout=20)) as client:
        assert await names(await client.new_session(mcp_servers=servers)) == ["a__echo", "b__echo", "c__echo"]
    assert [*map(is_running, pids_in(tmp_path))] == [False] * 3


async def test_a_server_that_is_not_ready_in_time_is_ended_and_reported(tmp_path):
    notices = Notices()
    async with connect(tool_agent(timeout=2), on_update=notices) as client:
        session = await client.new_session(mcp_servers=[plain("slow", meet=str(tmp_path), count=2), plain()])
        assert await ask(session, "plain__echo") == "echo"
        assert notices == ["The MCP server slow did not start: It was not ready within 2 seconds."]
        assert [*map(is_running, pids_in(tmp_path))] == [False]


async def test_a_session_that_is_cancelled_while_it_opens_leaves_no_process(tmp_path):
    async with connect(tool_agent()) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: client.new_session(mcp_servers=[plain(meet=str(tmp_path), count=2)]))
            await until(lambda: pids_in(tmp_path))
            tasks.cancel_scope.cancel()
        await until(lambda: not is_running(pids_in(tmp_path)[0]))


@pytest.mark.parametrize("loop", [None, 1])
async def test_every_page_of_tools_is_read_once(loop):
    async with connect(tool_agent()) as client:
        session = await client.new_session(mcp_servers=[plain("s", pages=[["a", "b"], [], ["c"]], loop=loop)])
        assert await names(session) == ["s__a", "s__b", "s__c"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@settings(max_examples=5)
@given(st.text(max_size=70), st.lists(st.text(min_size=1, max_size=70), max_size=30, unique=True))
def test_names_are_unique_valid_and_lead_to_their_tools(anyio_backend, server, tools):
    tools = [*dict.fromkeys([*tools, "a.b", "a_b", "a/b", "x" * 80 + "1", "1" + "x" * 80])]

    async def main():
        agent = tool_agent()
        async with connect(agent, protocol=1) as client:  # Only v1 lets two servers share a name.
            found = await names(await client.new_session(mcp_servers=[plain(server, pages=[tools])] * 2))
            assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in found)
            assert [(await agent.tools[name].call({})).content[0].text for name in found] == tools * 2

    anyio.run(main)


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_error(401, f"bad key {SECRET}")

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Forgetful(Refusing):
    """A server of the 2025 protocol, whose sessions each last for one call."""

    def do_POST(self):
        message, sessions = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.sessions
        method, session = message["method"], self.headers.get("mcp-session-id")
        if method == "initialize":
            sessions[session := str(len(sessions))] = "open"
        if sessions.get(session) != "open":
            return self.send_error(404 if session else 400)
        if method == "tools/call":
            sessions[session] = "forgotten"
        result = {
            "protocolVersion": "2025-06-18",
            "serverInfo": {"name": "forgetful", "version": "1"},
            "capabilities": {"tools": {}},
            "tools": [{"name": "which", "inputSchema": {"type": "object"}}],
            "content": [{"type": "text", "text": session}],
        }
        self.send_response(200 if "id" in message else 202)
        self.send_header("mcp-session-id", session)
        self.send_header("content-type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}).encode())


async def test_a_call_to_a_server_that_has_forgotten_its_session_runs_once_in_a_new_one():
    notices = Notices()
    with HTTPServer(("127.0.0.1", 0), Forgetful) as server:
        server.sessions = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        async with connect(tool_agent(), on_update=notices) as client:
            session = await client.new_session(mcp_servers=[at("http", f"http://127.0.0.1:{server.server_port}")])
            assert [await ask(session, "web__which") for _ in range(3)] == ["0", "1", "2"]
        server.shutdown()
    assert notices == []


async def test_each_failure_is_reported_with_its_cause_and_no_credential(tmp_path, caplog):
    (script := tmp_path / "script").touch()
    with HTTPServer(("127.0.0.1", 0), Refusing) as refusing, socket.socket() as closed:
        threading.Thread(target=refusing.serve_forever, daemon=True).start()
        closed.bind(("127.0.0.1", 0))
        url, nowhere = (f"http://127.0.0.1:{each.getsockname()[1]}/{SECRET}" for each in (refusing.socket, closed))
        cases = [
            (v2.McpServerStdio(name="missing", command=f"{tmp_path}/{SECRET}"), "No such file"),
            (v2.McpServerStdio(name="denied", command=str(script)), "Permission denied"),
            (python("exits", "-c", f"import sys; sys.exit({SECRET!r})"), "exited with code 1"),
            (python("nul", "\0"), "could not be run"),
            (plain("many", pages=[[str(number) for number in range(10_001)]]), "more than 10,000 tools"),
            (at("http", url, "refused"), "HTTP status 401"),
            (at("sse", url, "refused-sse"), "HTTP status 401"),
            (at("http", nowhere, "down"), "could not be reached"),
            (at("sse", nowhere, "down-sse"), "could not be reached"),
            (at("http", SECRET, "no-url"), "URL is not valid"),
            (at("http", url, "bad-header", f"{SECRET}\nMore: 1"), "headers is not valid"),
        ]
        notices = Notices()
        async with connect(tool_agent(), protocol=1, on_update=notices) as client:
            session = await client.new_session(mcp_servers=[*(server for server, _ in cases), plain()])
            assert await names(session) == ["plain__echo"]
        refusing.shutdown()
    told = dict(notice.removeprefix("The MCP server ").split(" did not start: ") for notice in notices)
    for server, cause in cases:
        assert cause in told[server["name"] if isinstance(server, dict) else server.name], told
    assert SECRET not in str(notices)
    assert SECRET not in "".join(each.getMessage() for each in caplog.records if each.name == "acpgen")


async def test_a_failed_call_is_a_result_and_a_death_is_reported_once(protocol):
    notices = Notices()
    async with connect(tool_agent(), protocol=protocol, on_update=notices) as client:
        session = await client.new_session(mcp_servers=[plain("s", pages=[["refuse", "die"]]), plain()])
        assert await ask(session, "s__refuse") == "error: No such thing for ***"
        assert await ask(session, "s__die") == "error: The call to the MCP server s failed. It exited with code 3."
        await until(lambda: notices)
        assert await ask(session, "s__refuse") == "error: The MCP server s has stopped."
        assert await ask(session, "plain__echo") == "echo"
    assert notices == ["The MCP server s has stopped: It exited with code 3."]


async def test_a_result_past_the_message_limit_fails_its_call():
    async with connect(tool_agent(), limits=Limits(max_message_bytes=100_000)) as client:
        session = await client.new_session(mcp_servers=[plain()])
        assert "larger than Limits.max_message_bytes" in await ask(session, "plain__echo", times=100_000)


async def test_a_v1_client_without_notices_sees_a_failed_call_at_the_start_of_the_next_turn(pytestconfig, tmp_path):
    updates = []

    class Editor(v1.Client):
        async def session_update(self, params):
            if isinstance(params.update, v1.ToolCall | v1.AgentMessageChunk):
                updates.append(params.update)

    program = "from tests.mcp.support import tool_agent; tool_agent().run()"
    async with v1.connect(spawn(sys.executable, "-c", program, cwd=pytestconfig.rootpath), Editor()) as agent:
        await agent.initialize(protocol_version=1)
        server = v1.McpServerStdio(name="gone\x1b[2J", command="no-such-command", args=[], env=[])
        session = await agent.session_new(cwd=str(tmp_path), mcp_servers=[server])
        assert updates == []
        for _ in range(2):
            await agent.session_prompt(session_id=session.session_id, prompt=[v1.TextContent(text="list")])
    call, *said = updates
    assert (call.title, call.status) == ("The MCP server gone\\x1b[2J did not start", "failed")
    assert "No such file" in call.content[0].content.text
    assert [each.content.text for each in said] == ["[]", "[]"]


@pytest.mark.parametrize("scheme", ["url", "ws_url"])
async def test_a_remote_client_s_servers_are_left_out_by_default(scheme, protocol, tmp_path):
    notices = Notices()
    with socket.create_server(("127.0.0.1", 0)) as internal:
        internal.setblocking(False)
        servers = [plain(meet=str(tmp_path), count=1), at("http", f"http://127.0.0.1:{internal.getsockname()[1]}")]
        async with (
            listen(tool_agent(timeout=1).asgi()) as listener,
            connect(getattr(listener, scheme), protocol=protocol, on_update=notices) as client,
        ):
            assert await names(await client.new_session(mcp_servers=servers)) == []
        with pytest.raises(BlockingIOError):
            internal.accept()
    assert pids_in(tmp_path) == []
    assert ["for remote clients" in notice for notice in notices] == [True, True]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("front", ["serve", "serve and adapt", "proxy", "proxy in this process"])
async def test_a_client_is_remote_also_behind_serve_or_a_proxy(front, anyio_backend, pytestconfig):
    program = f"import sys; sys.path.append({str(pytestconfig.rootpath)!r}); "
    command = [sys.executable, "-c", program + "from tests.mcp.support import tool_agent; tool_agent().run()"]
    notices = Notices()
    async with AsyncExitStack() as stack:
        if front.startswith("serve"):
            adapt = [sys.executable, "-m", "acpgen.cli", "adapt", "--"] if "adapt" in front else []
            url = f"ws://{stack.enter_context(listening('serve', '--no-token', '--', *adapt, *command)).address}"
        else:
            proxy = Proxy(command if front == "proxy" else tool_agent())
            url = (await stack.enter_async_context(listen(proxy.asgi()))).ws_url
        async with connect(url, on_update=notices) as client:
            assert await names(await client.new_session(mcp_servers=[plain()])) == []
    assert "for remote clients" in notices[0]


@pytest.mark.parametrize("is_async", [False, True])
async def test_allow_decides_for_each_server_and_its_failure_refuses(is_async):
    def allow(session, server):
        assert (session.peer.remote, server.kind, server.env) == (True, "stdio", {"API_KEY": SECRET})
        assert SECRET not in repr(server)
        return {"yes": True, "no": False}[server.name]

    async def allow_later(session, server):
        return allow(session, server)

    notices, agent = Notices(), tool_agent(allow=allow_later if is_async else allow)
    async with listen(agent.asgi()) as listener, connect(listener.ws_url, on_update=notices) as client:
        assert await names(await client.new_session(mcp_servers=[*map(plain, ["no", "yes", "odd"])])) == ["yes__echo"]
    assert notices == [f"The MCP server {name} is not used: This agent does not allow it." for name in ("no", "odd")]


async def test_servers_past_the_limit_are_reported():
    notices, asked = Notices(), []
    async with connect(tool_agent(allow=lambda _, server: asked.append(server)), on_update=notices) as client:
        await names(await client.new_session(mcp_servers=[plain(str(number)) for number in range(101)]))
    assert (len(asked), notices[-1]) == (100, "Some MCP servers are not used: A session uses only the first 100.")


async def test_a_malformed_server_is_reported(protocol):
    notices = Notices()
    async with connect(tool_agent(), protocol=protocol, on_update=notices) as client:
        assert await names(await client.new_session(mcp_servers=[{"type": "acp", "name": 5}])) == []
    assert "settings are not valid" in notices[0]


@pytest.mark.parametrize("servers", [[plain(), plain()], [v2.McpServerStdio(name="bare", command="npx")]])
async def test_v2_refuses_a_repeated_name_or_a_relative_command_as_its_schema_demands(servers):
    async with connect(tool_agent(), protocol=2) as client:
        with pytest.raises(RemoteError) as caught:
            await client.new_session(mcp_servers=servers)
    assert caught.value.code == -32602


def test_the_package_loads_only_for_a_session_with_servers_and_off_the_event_loop(pytestconfig):
    program = """
import asyncio, sys, threading
from acpgen.client import connect
from tests.mcp.support import names, plain, tool_agent

on_the_loop = []

def watch(event, details):
    if event == "import" and details[0].startswith("mcp") and threading.current_thread() is threading.main_thread():
        on_the_loop.append(details[0])

async def main():
    async with connect(tool_agent()) as client:
        print(await names(await client.new_session()), "mcp" in sys.modules, "pydantic" in sys.modules)
        sys.addaudithook(watch)
        print(await names(await client.new_session(mcp_servers=[plain()])), on_the_loop)

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[] False False\n['plain__echo'] []\n", "")


def test_without_the_package_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingExtraError, match="'mcp' extra"):
        tool_agent()
