"""Functions and server objects that live in the client, over ACP and over loopback HTTP."""

import asyncio
import logging
import socket
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import anyio
import pytest

from acpgen import v2
from acpgen.agent import Agent
from acpgen.client import blocking, connect
from acpgen.rpc import CapabilityError, RemoteError, Request, UsageError
from acpgen.server import listen
from tests.mcp.support import ask, names, plain, tool_agent, until

pytestmark = [pytest.mark.integrations, pytest.mark.anyio]

MCP_MESSAGE = Request("mcp/message", dict[str, Any], dict[str, Any])
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


@pytest.fixture(params=[1, 2])
def protocol(request):
    return request.param


@pytest.fixture(params=["acp", "http"])
def kind(request):
    return request.param


@pytest.fixture
def agent(kind):
    return tool_agent(None if kind == "acp" else ["stdio", "http"])


@pytest.fixture(autouse=True)
def no_warnings(caplog, request):
    yield
    if "fail" not in request.node.name:
        assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.WARNING] == []


def add(a: int, b: int = 10) -> int:
    """Add two numbers."""
    return a + b


async def shout(text: str) -> str:
    return text.upper()


async def declared(agent, session):
    await names(session)
    return agent.sessions[session.id].mcp_servers[-1]


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


async def test_the_agent_calls_plain_and_async_functions(agent, kind, protocol):
    async with connect(agent, protocol=protocol) as client:
        session = await client.new_session(tools=[add, shout], mcp_servers=[plain()])
        assert await names(session) == ["plain__echo", "client__add", "client__shout"]
        assert (await declared(agent, session)).type == kind
        assert await ask(session, "client__add", a=1, b=2) == "3"
        assert await ask(session, "client__shout", text="é" * 3_000_000) == "É" * 3_000_000
        assert "valid integer" in await ask(session, "client__add", a="many")
        tool = agent.tools["client__add"]
        assert (tool.description, tool.input_schema["required"]) == ("Add two numbers.", ["a"])


async def test_a_strict_client_uses_http_in_v1_whose_schema_has_no_other_way(protocol):
    agent = tool_agent()
    async with connect(agent, protocol=protocol, strict=True) as client:
        session = await client.new_session(tools=[add])
        assert (await declared(agent, session)).type == ("http" if protocol == 1 else "acp")
        assert await ask(session, "client__add", a=1) == "11"


async def test_the_model_cannot_replace_what_a_partial_has_bound(agent):
    def orders(status: "str", user: str) -> str:
        return f"{status} orders of {user}"

    async with connect(agent) as client:
        session = await client.new_session(tools=[partial(orders, user="ann")])
        assert await ask(session, "client__orders", status="open", user="bob") == "open orders of ann"
        assert [*agent.tools["client__orders"].input_schema["properties"]] == ["status"]


async def test_methods_partials_and_callable_objects_are_tools(agent):
    class Counter:
        count = 0

        def bump(self) -> int:
            self.count += 1
            return self.count

        async def __call__(self, by: int) -> int:
            return self.count + by

    counter = Counter()
    async with connect(agent) as client:
        session = await client.new_session(tools=[counter.bump, counter, partial(add, 100)])
        assert await ask(session, "client__bump") == "1"
        assert await ask(session, "client__Counter", by=2) == "3"
        assert await ask(session, "client__add", b=1) == "101"


async def test_a_server_object_keeps_its_name_and_has_one_lifespan_a_session(agent):
    from mcp.server.mcpserver import Context, MCPServer

    events = []

    @asynccontextmanager
    async def lifespan(server):
        events.append("start")
        try:
            yield "the database"
        finally:
            events.append("stop")

    server = MCPServer("shop", lifespan=lifespan, log_level="ERROR")

    @server.tool()
    async def where(context: Context) -> str:
        await context.report_progress(1, 2)
        return context.request_context.lifespan_context

    async with connect(agent) as client:
        first, second = await client.new_session(tools=[server, add]), await client.new_session(tools=[server])
        assert await names(first) == ["client__add", "shop__where"]
        assert await ask(first, "shop__where") == "the database"
        await first.close()
        assert events == ["start", "start", "stop"]
        assert await ask(second, "shop__where") == "the database"
    assert events == ["start", "start", "stop", "stop"]


async def test_a_low_level_server_is_served(agent):
    from mcp import types
    from mcp.server import Server

    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name="low", input_schema={"type": "object"})])

    async with connect(agent) as client:
        assert await names(await client.new_session(tools=[Server("own", on_list_tools=list_tools)])) == ["own__low"]


async def test_a_plain_function_blocks_neither_other_sessions_nor_a_cancel_nor_the_close(agent):
    started, release = threading.Event(), threading.Event()

    def block() -> None:
        started.set()
        release.wait(60)

    try:
        with anyio.fail_after(4):
            async with connect(agent) as client, anyio.create_task_group() as tasks:
                stuck, other = await client.new_session(tools=[block]), await client.new_session(tools=[add])
                tasks.start_soon(ask, stuck, "client__block")
                await until(started.is_set)
                assert await ask(other, "client__add", a=1) == "11"
                await stuck.cancel()
    finally:
        release.set()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_an_async_function_is_cancelled_once(agent, how, anyio_backend):
    events = []

    async def wait() -> None:
        try:
            events.append("started")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            events.append("cleaned up")

    async with connect(agent) as client:
        session = await client.new_session(tools=[wait])
        turn = asyncio.create_task(session.prompt("client__wait"))
        await until(lambda: events)
        await getattr(session, how)()
        assert (await turn).stop_reason == "cancelled"
        await until(lambda: "cleaned up" in events)


async def test_a_function_that_fails_or_exits_fails_only_its_call(agent):
    from mcp.server.mcpserver.exceptions import ToolError

    def crash() -> None:
        raise ValueError("the password is hunter2")

    def leave() -> None:
        sys.exit(1)

    def refuse() -> None:
        raise ToolError("no such order")

    async with connect(agent) as client:
        session = await client.new_session(tools=[crash, leave, refuse, add])
        assert await ask(session, "client__crash") == "error: Error executing tool crash"
        assert await ask(session, "client__leave") == "error: Error executing tool leave"
        assert (await ask(session, "client__refuse")).endswith("no such order")
        assert await ask(session, "client__add", a=1) == "11"


async def test_tools_last_through_a_fork_a_reconnect_and_a_resume(agent, protocol):
    async with connect(agent, protocol=protocol) as client:
        session = await client.new_session(tools=[add])
        first = await declared(agent, session)
        fork = await session.fork()
        assert await declared(agent, fork) != first
        await client.reconnect(force=True)
        assert await declared(agent, session) == first
        assert await ask(session, "client__add", a=1) == "11"
        await session.close()
        assert await ask(fork, "client__add", a=2) == "12"
        await session.resume()
        assert await declared(agent, session) != first
        assert await ask(session, "client__add", a=3) == "13"
        assert await client.resume_session(session.id, tools=[shout]) is session
        assert await names(session) == ["client__shout"]
    async with connect(agent, protocol=protocol) as client:
        assert await ask(await client.resume_session(session.id, tools=[add]), "client__add", a=4) == "14"


def test_the_blocking_client_takes_tools(agent):
    with blocking.connect(agent) as client:
        session = client.new_session(tools=[add, shout])
        client.reconnect(force=True)
        assert session.prompt('client__add {"a": 1}').text == "11"
        assert session.fork().prompt('client__shout {"text": "hi"}').text == "HI"


async def test_the_port_needs_its_own_secret_which_is_never_logged(caplog):
    import httpx2

    caplog.set_level(logging.DEBUG)
    agent = tool_agent(["http"])
    async with connect(agent) as client, httpx2.AsyncClient(trust_env=False) as http:
        one, two = [await declared(agent, await client.new_session(tools=[add])) for _ in range(2)]
        secret = one.headers[0].value

        async def status(authorization=None):
            headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/list"}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": ENVELOPE}}
            headers |= {"authorization": authorization} if authorization else {}
            return (await http.post(one.url, json=body, headers=headers)).status_code

        assert urlsplit(one.url).hostname == "127.0.0.1"
        assert [await status(), await status(two.headers[0].value), await status(secret[:-1])] == [401, 401, 401]
        async with await anyio.connect_tcp("127.0.0.1", urlsplit(one.url).port) as stream:
            await stream.send(b"\x16\x03 not HTTP\r\n\r\n")
        assert await status(secret) == 200
    assert "session/new" in caplog.text
    assert secret.split()[1] not in caplog.text


async def test_connections_past_the_limit_wait_for_room():
    agent = tool_agent(["http"])
    async with connect(agent) as client, AsyncExitStack() as stack:
        port = urlsplit((await declared(agent, await client.new_session(tools=[add]))).url).port
        *idle, last = [await stack.enter_async_context(await anyio.connect_tcp("127.0.0.1", port)) for _ in range(129)]
        await last.send(b"GET /mcp HTTP/1.1\r\nHost: here\r\n\r\n")
        with pytest.raises(TimeoutError), anyio.fail_after(0.3):
            await last.receive()
        await idle[0].aclose()
        assert (await last.receive()).startswith(b"HTTP/1.1 401")


async def test_the_port_closes_with_its_session_its_replacement_or_the_connection():
    agent = tool_agent(["http"])
    async with connect(agent) as client:
        sessions = [await client.new_session(tools=[add]) for _ in range(4)]
        urls = [(await declared(agent, session)).url for session in sessions]
        await sessions[0].close()
        await client.resume_session(sessions[1].id)
        await client.delete_session(sessions[2].id)
        assert [*map(is_listening, urls)] == [False, False, False, True]
    assert not is_listening(urls[3])


async def test_the_port_closes_when_the_session_fails_to_open():
    agent, urls = tool_agent(["http"]), []

    @agent.on_request
    def refuse(peer, request):
        for server in getattr(request.params, "mcp_servers", ()):
            urls.append(server.url)
            raise ValueError

    async with connect(agent) as client:
        with pytest.raises(RemoteError):
            await client.new_session(tools=[add])
        with pytest.raises(RemoteError):
            await client.resume_session("old", tools=[add])
        assert [*map(is_listening, urls)] == [False, False]


@pytest.mark.parametrize("scheme", ["url", "ws_url"])
async def test_a_remote_agent_reaches_tools_over_acp_and_else_is_refused(scheme, protocol):
    async with listen(tool_agent().asgi()) as at, connect(getattr(at, scheme), protocol=protocol) as client:
        session = await client.new_session(tools=[add])
        assert await ask(session, "client__add", a=1) == "11"
        await client.reconnect(force=True)
        assert await ask(await session.fork(), "client__add", a=2) == "12"
    async with listen(tool_agent(["http"]).asgi()) as at, connect(getattr(at, scheme), protocol=protocol) as client:
        with pytest.raises(CapabilityError, match="a remote agent cannot reach"):
            await client.new_session(tools=[add])


async def test_an_agent_with_neither_transport_is_refused(protocol):
    async with connect(tool_agent(["stdio"]), protocol=protocol) as client:
        with pytest.raises(CapabilityError, match="neither over ACP nor HTTP"):
            await client.new_session(tools=[add])


def lines():
    yield "one"


def opaque(lock: threading.Event) -> None: ...


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tools": add}, "takes a list"),
        ({"tools": ["add"]}, "not a str"),
        ({"tools": [lambda: 1]}, "define it with 'def'"),
        ({"tools": [lines]}, "return its result"),
        ({"tools": [abs]}, "'x' cannot be given by name"),
        ({"tools": [opaque]}, "opaque cannot be a tool"),
        ({"tools": [add, partial(add, 1)]}, "two tools are named 'add'"),
        ({"tools": [add], "mcp_servers": [plain("client")]}, "servers are named 'client'"),
    ],
)
async def test_a_mistake_in_the_tools_is_named(arguments, message):
    async with connect(tool_agent()) as client:
        with pytest.raises(UsageError, match=message):
            await client.new_session(**arguments)
        assert await client.list_sessions() == []


async def test_an_unknown_server_or_a_request_id_in_use_is_refused_over_acp():
    agent, started, errors = Agent("raw", mcp=["acp"]), anyio.Event(), []

    async def wait() -> None:
        started.set()
        await anyio.sleep_forever()

    @agent.prompt
    async def prompt(turn):
        call = {"serverId": turn.session.mcp_servers[0].extra["serverId"], "requestId": "r", "method": "tools/call"}
        call["params"] = {"name": "wait", "_meta": ENVELOPE}
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(turn.client.call, MCP_MESSAGE, call)
            await started.wait()
            for params in (call, call | {"serverId": "other"}, {"method": "tools/list"}):
                with pytest.raises(RemoteError) as caught:
                    await turn.client.call(MCP_MESSAGE, params)
                errors.append(caught.value.code)
            tasks.cancel_scope.cancel()

    async with connect(agent) as client:
        await (await client.new_session(tools=[wait])).prompt("go")
    assert errors == [-32602, -32002, -32602]


async def test_a_client_that_handles_mcp_messages_itself_gives_its_tools_over_http():
    async def own(params):
        return {"error": {"code": -32601, "message": "none"}}

    agent = tool_agent()
    async with connect(agent, handlers={MCP_MESSAGE: own}) as client:
        assert isinstance(await declared(agent, await client.new_session(tools=[add])), v2.McpServerHttp)


def test_a_program_that_forgets_to_close_ends_quietly_with_its_logging_untouched(kind, pytestconfig):
    program = f"""
import asyncio, logging
from acpgen.client import connect
from tests.mcp.support import ask, tool_agent

def one() -> int:
    return 1

async def main():
    client = await connect(tool_agent([{kind!r}]))
    print(await ask(await client.new_session(tools=[one]), "client__one"), logging.root.handlers)

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 []\n", "")
