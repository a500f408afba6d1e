"""What handlers can do and get wrong."""

import asyncio
import logging
from contextvars import ContextVar
from typing import Any

import anyio
import msgspec
import pytest

from acpgen import v1, v2
from acpgen.rpc import (
    Code,
    ConnectionClosed,
    EncodeError,
    LimitError,
    Limits,
    Notification,
    RemoteError,
    Request,
    RpcError,
    UsageError,
    after_response,
    serve,
)
from acpgen.transports import memory_pair
from tests.support import (
    NEW_SESSION,
    Plain,
    answered_with,
    chunk,
    connected,
    prompt,
    raw_agent,
    raw_client,
    request,
    say,
    served,
)

pytestmark = pytest.mark.anyio


class Tick(msgspec.Struct):
    n: int


TICK = Notification("_acme/tick", Tick)
TOOL = Request("acme/tool", dict[str, Any], dict[str, Any])


def loop():
    cycle = {}
    cycle["again"] = cycle
    return cycle


def fail(error):
    raise error


@pytest.mark.parametrize(
    "outcome",
    [
        lambda: fail(RuntimeError("SECRET")),
        lambda: fail(ExceptionGroup("SECRET", [KeyError("SECRET"), OSError("SECRET")])),
        lambda: fail(RemoteError(-32002, "SECRET")),
        lambda: fail(RpcError(1, "fine", data=object())),
        lambda: None,
        lambda: "SECRET",
        lambda: v1.PromptResponse(stop_reason="end_turn"),
        lambda: v1.NewSessionResponse(session_id=object()),
        lambda: v1.NewSessionResponse(session_id="s", meta=loop()),
        lambda: v1.NewSessionResponse(session_id="SECRET" * 1000),
    ],
)
async def test_a_failed_handler_gives_one_bare_internal_error(outcome, caplog):
    class Agent(Plain):
        async def session_new(self, params):
            return outcome()

    caplog.set_level(logging.INFO)
    async with raw_client(Agent, limits=Limits(max_message_bytes=2000)) as peer:
        await peer.send(request("session/new", NEW_SESSION))
        [reply] = await peer.until_probe()
    assert reply["error"] == {"code": -32603, "message": "Internal error"}
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert "SECRET" not in caplog.text


async def test_a_handler_chooses_its_error_even_inside_a_task_group():
    class Agent(Plain):
        async def session_new(self, params):
            async with anyio.create_task_group():
                raise RpcError(Code.AUTH_REQUIRED, "Sign in", {"why": "expired"})

    async with connected(Agent) as agent:
        with pytest.raises(RemoteError) as raised:
            await agent.session_new(cwd="/", mcp_servers=[])
    assert (raised.value.code, raised.value.message, raised.value.data) == (-32000, "Sign in", {"why": "expired"})


async def test_returning_nothing_sends_an_empty_object():
    class Client(v1.Client):
        async def fs_write_text_file(self, params):
            pass

    async with raw_agent(Client()) as (_, peer):
        reply = await peer.ask(request("fs/write_text_file", {"sessionId": "s", "path": "/a", "content": ""}))
    assert reply["result"] == {}


async def test_a_failing_notification_handler_does_not_stop_the_next(anyio_backend):
    seen = []

    class Client(v1.Client):
        async def session_update(self, params):
            seen.append(params.update.content.text)
            raise asyncio.CancelledError if anyio_backend == "asyncio" and len(seen) == 1 else ValueError

    async with raw_agent(Client()) as (_, peer):
        await peer.send(chunk("a"), chunk("b"), chunk("c"))
        assert await peer.until_probe() == []
    assert seen == ["a", "b", "c"]


async def test_after_response_runs_after_a_result_and_not_after_an_error():
    class Agent(Plain):
        async def session_prompt(self, params):
            after_response(lambda: self.client.session_update(session_id="s", update=say("later")))
            if params.prompt[0].text == "fail":
                raise RpcError(1, "no")
            return v1.PromptResponse(stop_reason="end_turn")

    async with raw_client(Agent) as peer:
        assert "error" in await peer.ask(prompt("fail"))
        assert "result" in await peer.ask(prompt("pass"))
        assert (await peer.next())["params"]["update"]["content"]["text"] == "later"
        assert await peer.until_probe() == []


async def test_extensions_are_typed_and_carry_any_map_unchanged():
    ticks = []

    class Agent(Plain):
        @TOOL.handler
        async def tool(self, params):
            await self.client.notify(TICK, Tick(3))
            return params

    class Client(v1.Client):
        @TICK.handler
        async def tick(self, params):
            ticks.append(params)

    payload = {"snake_case": None, "camelCase": [1.5, {"_meta": 7}], "big": 2**70, "text": "é\n"}
    async with connected(Agent, Client()) as agent:
        assert await agent.call(TOOL, payload) == payload
        assert ticks == [Tick(3)]


@pytest.mark.parametrize("name", ["session/new", "$/anything"])
async def test_an_extension_cannot_take_a_name_of_the_protocol(name):
    taken = Request(name, dict, dict)
    with pytest.raises(UsageError, match="uses its name"):

        class Agent(v1.Agent):
            @taken.handler
            async def mine(self, params): ...

    async with connected(Plain) as agent:
        with pytest.raises(UsageError, match="uses its name"):
            await agent.call(taken, {})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("session_promt", "session_prompt"),
        ("new_session", "session_new"),
        ("list_sessions", "session_list"),
        ("prompt", "session_prompt"),
        ("initialise", "initialize"),
    ],
)
def test_a_misspelt_handler_is_refused_with_a_suggestion(name, meant):
    async def handler(self, params): ...

    with pytest.raises(UsageError, match=f"did you mean '{meant}'"):
        type("Agent", (v1.Agent,), {name: handler})


def test_helpers_pass_but_a_handler_must_be_async():
    class Agent(v2.Agent):
        async def run_model(self): ...
        async def close(self): ...

    with pytest.raises(UsageError, match="async def"):
        type("Sync", (Agent,), {"session_new": lambda self, params: None})


async def test_context_variables_do_not_pass_between_requests():
    user = ContextVar("user", default="nobody")

    class Agent(Plain):
        async def session_new(self, params):
            before = user.get()
            user.set(params.cwd)
            return v1.NewSessionResponse(session_id=before)

    async with connected(Agent) as agent:
        assert [(await agent.session_new(cwd=cwd, mcp_servers=[])).session_id for cwd in ("/a", "/b")] == ["nobody"] * 2


async def test_a_value_that_cannot_be_sent_raises_in_the_sender():
    async with connected(Plain, limits=Limits(max_message_bytes=1000), strict=True) as agent:
        with pytest.raises(EncodeError, match=r"\$\.cwd"):
            await agent.session_new(cwd=5, mcp_servers=[])
        with pytest.raises(LimitError, match=r"max_message_bytes \(1000\)"):
            await agent.session_new(cwd="/" * 1000, mcp_servers=[])
        assert (await agent.session_new(cwd="/\ud83d", mcp_servers=[])).session_id == "s"


async def test_any_task_may_close_and_sending_then_raises():
    events = []

    class Agent(Plain):
        async def session_prompt(self, params):
            await self.client.session_update(session_id="s", update=say("bye"))
            try:
                await anyio.sleep_forever()
            finally:
                events.append("cancelled")

        async def on_close(self):
            events.append("closed")

    class Client(v1.Client):
        async def session_update(self, params):
            await self.connection.aclose()

    async with connected(Agent, Client()) as agent:
        with pytest.raises(ConnectionClosed):
            await agent.session_prompt(session_id="s", prompt=[])
        await agent.connection.wait_closed()
        with pytest.raises(ConnectionClosed):
            await agent.session_cancel(session_id="s")
    assert events == ["cancelled", "closed"]


async def test_an_exception_leaves_the_block_as_itself():
    async with served(Plain) as transport:
        try:
            async with v1.connect(transport):
                raise KeyError("mine")
        except BaseException as error:
            assert type(error) is KeyError
        else:
            pytest.fail("the exception was swallowed")


@pytest.mark.parametrize("agents", [(), (Plain, Plain), (v1.Client,), (object(),)])
async def test_serve_refuses_what_is_not_one_agent_a_version(agents):
    with pytest.raises(UsageError):
        await serve(memory_pair()[0], *agents)


@pytest.mark.parametrize(
    ("hint", "given", "got"),
    [
        *((hint, None, None) for hint in (None, Any, object, str | None, list[int] | None)),
        (dict[str, Any], None, {}),
        (dict[str, object], {"a": [1, None]}, {"a": [1, None]}),
    ],
)
async def test_an_extension_result_is_plain_json_and_null_where_its_type_allows(hint, given, got):
    method = Request("_test/json", dict[str, object], hint)

    class Agent(Plain):
        @method.handler
        async def echo(self, params):
            return params["value"]

    async with connected(Agent) as agent:
        assert await agent.call(method, {"value": given}) == got


async def test_a_type_that_json_cannot_fill_is_named():
    class Opaque: ...

    async with raw_agent(v1.Client()) as (agent, peer):
        call = agent.call(Request("_test/opaque", dict[str, Any], dict[str, Opaque]), {})
        with pytest.raises(UsageError, match="Opaque cannot be read from JSON"):
            await answered_with(peer, call, b'{"jsonrpc":"2.0","id":@,"result":{"a":1}}')
