"""Hooks watch, change, refuse and answer messages, and send more. All else passes as bytes, in order."""

import json

import anyio
import msgspec
import pytest

from acpgen import v1, v1_unstable, v2
from acpgen.proxy import Proxy
from acpgen.rpc import Limits, Notification, RemoteError, Request, RpcError, UsageError
from acpgen.v1 import pydantic as v1_pydantic
from acpgen.v2 import pydantic as v2_pydantic
from tests.cli.commands import notification, request, result
from tests.proxy.wires import OPTIONS, Bench, hello, permission, prompt, text, update

pytestmark = pytest.mark.anyio
versions = pytest.mark.parametrize("version", [1, 2])


class Amount(msgspec.Struct):
    cents: int


PAY = Request("_acme/pay", Amount, Amount)
TICK = Notification("_acme/tick", Amount)


@versions
async def test_messages_pass_byte_for_byte_unless_a_hook_changes_them(version):
    bench, seen = Bench(), []
    bench.proxy.on(v2.methods.SESSION_PROMPT)(lambda message: seen.append(message.params.prompt[0].text))
    sent = [
        b'{ "id":"a", "method":"_new/thing","params":{"n":1.50,"n":1e3},"jsonrpc":"2.0", "trace":"x"}',
        b'{"jsonrpc":"2.0","id":2,"method":"session/prompt",'
        b'"params":{ "prompt":[{"text":"\\u00e9","type":"text","new":[1]}],"sessionId":"s","_meta":null}}',
        b'{"jsonrpc":"2.0","method":"_note"}',
    ]
    async with bench.running(version) as (client, agent):
        await client.send(*sent)
        assert [await agent.raw() for _ in sent] == sent
        await agent.send(answer := b'{"result": null, "id": "a", "jsonrpc": "2.0"}')
        assert await client.raw() == answer
    assert seen == ["é"]


@versions
@pytest.mark.parametrize("package", [v1, v2, v1_unstable, v1_pydantic, v2_pydantic], ids=lambda each: each.__name__)
async def test_a_changed_message_keeps_what_the_hook_cannot_see(package, version):
    bench = Bench()

    @bench.proxy.on(package.methods.SESSION_PROMPT)
    async def add(message):
        message.params.prompt[0].text += "!"
        message.params.prompt = [*message.params.prompt, package.TextContent(text="context")]

    sent = prompt(1, future={"a": 1}, idempotencyKey="k") | {"trace": "x"}
    sent["params"]["prompt"][0]["shade"] = "blue"
    async with bench.running(version) as (client, agent):
        await client.send(sent)
        sent["params"]["prompt"] = [text("hello!", shade="blue"), text("context")]
        assert await agent.read() == sent


@versions
async def test_hooks_run_in_order_and_see_earlier_changes(version):
    bench = Bench()
    for package, letter in [(v1, "a"), (v2, "b"), (v1, "c")]:

        def add(message, letter=letter):
            message.params.prompt[0].text += letter

        bench.proxy.on(package.methods.SESSION_PROMPT)(add)
    bench.proxy.on(v2.methods.SESSION_PROMPT)(add)  # Declared for both versions, it runs once.
    async with bench.running(version) as (client, agent):
        await client.send(prompt(1, ""))
        assert (await agent.read())["params"]["prompt"] == [text("abc")]


async def test_an_extension_is_hooked_in_both_directions_with_its_result():
    bench = Bench()

    @bench.proxy.on(PAY)
    def limit(message):
        if message.params.cents > 100:
            raise RpcError(7, "Too much", {"most": 100})
        if message.params.cents == 0:
            message.answer(Amount(0))

    @bench.proxy.on_result(PAY, sender="client")
    def fee(reply):
        reply.result = Amount(reply.result.cents + reply.params.cents)

    async with bench.running(None) as (client, agent):
        for sender, receiver, total in [(client, agent, 15), (agent, client, 10)]:
            await sender.send(*(request(cents, "_acme/pay", cents=cents) for cents in (101, 0, 5)))
            assert (await sender.read())["error"] == {"code": 7, "message": "Too much", "data": {"most": 100}}
            assert await sender.read() == result(0, cents=0)
            assert await receiver.answer("_acme/pay", cents=10, receipt="r") == {"cents": 5}
            assert await sender.read() == result(5, cents=total, receipt="r")


@versions
async def test_a_hook_sends_and_asks_in_either_version(version):
    bench = Bench()

    @bench.proxy.on(v2.methods.SESSION_PROMPT)
    async def confirm(message):
        said = v2.AgentMessageChunk(message_id="m", content=v2.TextContent(text="Checking"))
        await message.client.notify(
            v2.methods.SESSION_UPDATE, v2.UpdateSessionNotification(session_id="s", update=said)
        )
        options = [v2.PermissionOption(option_id="yes", name="Yes", kind="allow_once")]
        asked = v2.RequestPermissionRequest(session_id="s", title="Send it?", options=options)
        answer = await message.client.call(v2.methods.SESSION_REQUEST_PERMISSION, asked)
        with pytest.raises(RemoteError, match="No funds"):
            await message.agent.call(PAY, Amount(1))
        message.params.prompt[0].text = answer.outcome.option_id

    async with bench.running(version) as (client, agent):
        await client.send(prompt(1), notification("_later", sessionId="s"))
        assert (await client.read())["params"]["update"]["content"] == text("Checking")
        params = await client.answer("session/request_permission", outcome={"outcome": "selected", "optionId": "yes"})
        assert (params["toolCall"] if version == 1 else params)["title"] == "Send it?"
        own = await agent.read()
        # The agent needs something of the client first, which must not wait for the hook.
        await agent.send(request(9, "_ask", sessionId="s"))
        await client.answer("_ask")
        assert await agent.read() == result(9)
        await agent.send({"jsonrpc": "2.0", "id": own["id"], "error": {"code": 1, "message": "No funds"}})
        assert [await agent.read(), (await agent.read())["method"]] == [prompt(1, "yes"), "_later"]
        assert await agent.passes(client) == []


@versions
async def test_a_hook_ends_a_turn_by_itself(version):
    bench = Bench()
    bench.proxy.on(v2.methods.SESSION_PROMPT)(lambda message: message.end_turn("Closed today"))
    async with bench.running(version) as (client, agent):
        await client.send(prompt(1))
        assert await client.passes(agent) == []
        got = await agent.passes(client)
    updates = [each["params"]["update"] for each in got if "params" in each]
    assert [each["content"] for each in updates if each["sessionUpdate"] == "agent_message_chunk"] == [
        text("Closed today")
    ]
    if version == 1:
        assert got[1:] == [result(1, stopReason="end_turn")]
    else:
        assert got[0] == result(1, messageId=updates[0]["messageId"])
        assert updates[-1] == {"sessionUpdate": "state_update", "state": "idle", "stopReason": "end_turn"}


@versions
async def test_a_refused_permission_request_is_rejected(version):
    bench = Bench()
    bench.proxy.on(v2.methods.SESSION_REQUEST_PERMISSION)(lambda message: message.refuse("No"))
    async with bench.running(version) as (client, agent):
        await agent.send(permission(1, version), only_yes := permission(2, version) | {"id": 3})
        assert await agent.read() == result(1, outcome={"outcome": "selected", "optionId": "no"})
        await agent.read()
        only_yes["params"]["options"] = OPTIONS[:2]
        await agent.send(only_yes)
        assert (await agent.read())["error"]["message"] == "No"
        assert await agent.passes(client) == []


async def test_messages_keep_their_order_behind_an_async_hook():
    bench = Bench()

    @bench.proxy.on(v2.methods.SESSION_UPDATE)
    async def slow(message):
        await anyio.lowlevel.checkpoint()

    async with bench.running(1) as (client, agent):
        await client.send(prompt(1))
        await agent.read()
        chunks = [update("agent_message_chunk", content=text(str(number))) for number in range(50)]
        sent = [*chunks[:25], notification("_between"), *chunks[25:], result(1, stopReason="end_turn")]
        await agent.send(*sent)
        assert await agent.passes(client) == sent


@versions
@pytest.mark.parametrize("how", ["$/cancel_request", "session/cancel"])
async def test_a_slow_hook_is_cancelled_and_holds_up_only_its_session(version, how):
    bench, started, cancelled = Bench(limits=Limits(order_timeout=0.01)), anyio.Event(), anyio.Event()

    @bench.proxy.on(v2.methods.SESSION_PROMPT)
    async def stuck(message):
        if message.params.session_id == "s":
            started.set()
            try:
                await anyio.sleep_forever()
            finally:
                cancelled.set()

    async with bench.running(version) as (client, agent):
        await client.send(
            prompt(1), later := notification("_later", sessionId="s"), other := prompt(2, session="other")
        )
        assert await agent.read() == other
        await started.wait()
        await client.send(cancel := notification(how, requestId=1, sessionId="s"))
        answer = await client.read()
        if (version, how) == (1, "session/cancel"):
            assert answer == result(1, stopReason="cancelled")
        else:
            assert (answer["id"], answer["error"]["code"]) == (1, -32800)
        assert await agent.read() == later
        assert cancelled.is_set()
        await client.send(passed_on := notification("$/cancel_request", requestId=2))
        assert await client.passes(agent) == [cancel, passed_on][how != "session/cancel" :]


@pytest.mark.parametrize("slow", ["hook", "client"])
async def test_a_slow_hook_or_reader_slows_the_sender(slow):
    bench, free, sent = Bench(limits=Limits(max_incoming=8, max_outgoing=8, order_timeout=60)), anyio.Event(), []

    @bench.proxy.on(TICK)
    async def wait(message):
        if slow == "hook":
            await free.wait()

    async def flood():
        for number in range(200):
            await agent.send(notification("_acme/tick", cents=number))
            sent.append(number)

    async with bench.running(2) as (client, agent), anyio.create_task_group() as tasks:
        client.full = slow == "client"
        tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        assert len(sent) < 40
        free.set()
        client.resume()
        assert [(await client.read())["params"]["cents"] for _ in range(200)] == [*range(200)]


async def test_a_peer_that_floods_a_waiting_hook_ends_the_connection():
    bench = Bench(limits=Limits(max_incoming=4, max_backlog=20))

    @bench.proxy.on(TICK)
    async def ask(message):
        await message.client.call(PAY, Amount(1))

    with pytest.RaisesGroup(pytest.RaisesExc(match="max_backlog")):
        async with bench.running(2) as (client, _):
            await client.send(notification("_acme/tick", cents=1))
            await client.read()
            await client.send(*[notification("_more")] * 21)
            await anyio.sleep(10)


async def test_open_requests_fail_when_the_agent_is_lost_after_its_last_words():
    bench = Bench()

    @bench.proxy.on(TICK)
    async def slow(message):
        await anyio.wait_all_tasks_blocked()

    async with bench.running(1) as (client, agent):
        await client.send(prompt(1))
        await agent.read()
        await agent.send(last := notification("_acme/tick", cents=1))
        await agent.close()
        assert await client.read() == last
        assert (await client.read())["error"] == {"code": -32603, "message": "the peer closed the connection"}


@versions
async def test_the_handshake_has_hooks_too(version):
    bench = Bench()

    @bench.proxy.on_result(v2.methods.INITIALIZE)
    def mark(reply):
        reply.result.meta = {"asked": reply.params.info.name}

    async with bench.running(None) as (client, agent):
        await client.send(request(0, "initialize", **hello(2)))
        await agent.answer("initialize", **hello(version, extra=1))
        assert await client.read() == result(0, **hello(version, extra=1, _meta={"asked": "peer"}))


@versions
async def test_every_generated_method_can_be_hooked(version):
    bench = Bench()
    package = (v1, v2)[version - 1]
    methods = [each for each in package.methods.BINDINGS.methods if each.name != "initialize"]
    for method in methods:
        bench.proxy.on(method)(lambda message: message.refuse())
    async with bench.running(version) as (client, agent):
        for method in methods:
            sender, receiver = (agent, client) if method.side == "client" else (client, agent)
            message = request(1, method.name) if isinstance(method, Request) else notification(method.name)
            await sender.send(json.dumps(message).encode())
            assert await sender.passes(receiver) == []
            assert len(await receiver.passes(sender)) == isinstance(method, Request)


def test_a_wrong_declaration_is_refused():
    proxy = Proxy("agent", protocol=2)
    for declare, reason in [
        (lambda: proxy.on("session/prompt"), "give a method"),
        (lambda: proxy.on_result(TICK), "has no result"),
        (lambda: proxy.on(v2.methods.SESSION_PROMPT, sender="agent"), "not sent by"),
        (lambda: proxy.on(v1.methods.FS_READ_TEXT_FILE)(print), "needs protocol=1"),
        (lambda: Proxy("agent", protocol=3), "must be 1, 2 or None"),
        (lambda: Proxy([]).asgi(), "command is empty"),
    ]:
        with pytest.raises(UsageError, match=reason):
            declare()


async def test_state_belongs_to_one_connection():
    totals = []
    for _ in range(2):
        bench = Bench()

        @bench.proxy.on(TICK)
        def add(message):
            totals.append(message.state.setdefault("first", message.params.cents))

        async with bench.running(1) as (client, agent):
            await client.send(*(notification("_acme/tick", cents=len(totals) + each) for each in (0, 1)))
            await client.passes(agent)
    assert totals == [0, 0, 2, 2]
