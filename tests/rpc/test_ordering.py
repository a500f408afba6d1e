"""Order, cancellation and backpressure."""

import anyio
import pytest
from anyio.lowlevel import checkpoint

from acpgen import v1
from acpgen.rpc import ConnectionClosed, LimitError, Limits
from tests.support import (
    NEW_SESSION,
    Plain,
    chunk,
    connected,
    notification,
    prompt,
    raw_agent,
    raw_client,
    request,
    response,
    say,
)

pytestmark = pytest.mark.anyio

DONE = v1.PromptResponse(stop_reason="end_turn")
READ = request("fs/read_text_file", {"sessionId": "s", "path": "/a"}, "read")


def cancel(id):
    return notification("$/cancel_request", {"requestId": id})


class Streamer(Plain):
    sent = 0

    async def session_prompt(self, params):
        for self.sent in range(int(params.prompt[0].text)):
            await self.client.session_update(session_id="s", update=say(str(self.sent)))
        return DONE


class Slow(v1.Client):
    def __init__(self):
        self.seen = []
        self.open = anyio.Event()

    async def session_update(self, params):
        await self.open.wait()
        self.seen.append(params.update.content.text)

    async def fs_read_text_file(self, params):
        return v1.ReadTextFileResponse(content=",".join(self.seen))


def stream(agent, count):
    return agent.session_prompt(session_id="s", prompt=[v1.TextContent(text=str(count))])


async def test_a_slow_client_slows_the_agent_and_gets_everything_before_the_result():
    streamer, client = Streamer(), Slow()
    async with connected(streamer, client, limits=Limits(max_incoming=10)) as agent, anyio.create_task_group() as tasks:

        async def release():
            await anyio.wait_all_tasks_blocked()
            assert streamer.sent <= 11
            client.open.set()

        tasks.start_soon(release)
        await stream(agent, 300)
        assert client.seen == [str(n) for n in range(300)]


async def test_a_request_starts_after_the_updates_before_it():
    client = Slow()
    client.open.set()
    async with raw_agent(client, limits=Limits(order_timeout=60)) as (_, peer):
        await peer.send(chunk("a"), chunk("b"), READ)
        assert (await peer.next())["result"] == {"content": "a,b"}


async def test_a_request_is_not_stuck_behind_a_stuck_handler():
    async with raw_agent(Slow(), limits=Limits(order_timeout=0.01)) as (_, peer):
        await peer.send(chunk("a"), READ)
        assert (await peer.next())["result"] == {"content": ""}


async def test_a_notification_handler_may_call_the_peer_which_may_call_back():
    class Agent(Streamer):
        async def session_new(self, params):
            return v1.NewSessionResponse(
                session_id=(await self.client.fs_read_text_file(session_id="s", path="/")).content
            )

    class Client(Slow):
        async def session_update(self, params):
            self.seen.append((await self.agent.session_new(cwd="/", mcp_servers=[])).session_id + "x")

    client = Client()
    async with connected(Agent, client, limits=Limits(max_incoming=2, order_timeout=600)) as agent:
        await stream(agent, 3)
    assert client.seen == ["x", "xx", "x,xxx"]


async def test_a_caller_resumes_before_later_updates_are_handled():
    client = Slow()
    client.open.set()
    async with raw_agent(client) as (agent, peer), anyio.create_task_group() as tasks:

        async def answer():
            for _ in range(20):
                await peer.send(
                    chunk("before"), response((await peer.next())["id"], {"sessionId": "s"}), chunk("after")
                )

        tasks.start_soon(answer)
        for _ in range(20):
            await agent.session_new(cwd="/", mcp_servers=[])
            assert client.seen[-1] == "before"


async def test_requests_start_in_order_run_together_and_wait_at_the_cap():
    started, go = [], anyio.Event()

    class Agent(Plain):
        async def session_prompt(self, params):
            started.append(int(params.prompt[0].text))
            await go.wait()
            return DONE

    async with raw_client(Agent, limits=Limits(max_requests=20)) as peer:
        await peer.send(*(prompt(str(n), n) for n in range(50)))
        await anyio.wait_all_tasks_blocked()
        assert started == list(range(20))
        go.set()
        assert sorted([(await peer.next())["id"] for _ in range(50)]) == started == list(range(50))


async def test_cancelling_a_caller_cancels_the_handler_in_both_directions():
    reading, stopped = anyio.Event(), anyio.Event()

    class Agent(Plain):
        async def session_prompt(self, params):
            await self.client.fs_read_text_file(session_id="s", path="/")

    class Client(v1.Client):
        async def fs_read_text_file(self, params):
            reading.set()
            try:
                await anyio.sleep_forever()
            finally:
                stopped.set()

    async with connected(Agent, Client()) as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stream, agent, 0)
            await reading.wait()
            tasks.cancel_scope.cancel()
        await stopped.wait()
        assert (await agent.session_new(cwd="/", mcp_servers=[])).session_id == "s"


@pytest.mark.parametrize("started", [True, False])
async def test_a_cancelled_request_gets_exactly_one_response(started):
    class Agent(Plain):
        async def session_prompt(self, params):
            await anyio.sleep_forever()

    async with raw_client(Agent) as peer:
        await peer.send(prompt("", "p"))
        if started:
            await anyio.wait_all_tasks_blocked()
        reply = await peer.ask(cancel("p"))
        assert (reply["id"], reply["error"]["code"]) == ("p", -32800)
        await peer.send(cancel("p"))
        assert await peer.until_probe() == []


async def test_a_cancelled_handler_may_give_its_own_answer():
    class Agent(Plain):
        async def session_prompt(self, params):
            try:
                await anyio.sleep_forever()
            except anyio.get_cancelled_exc_class():
                return v1.PromptResponse(stop_reason="cancelled")

    async with raw_client(Agent) as peer:
        await peer.send(prompt(""))
        await anyio.wait_all_tasks_blocked()
        assert (await peer.ask(cancel(1)))["result"] == {"stopReason": "cancelled"}


class WaitsForCancel(Plain):
    turn = None

    async def session_prompt(self, params):
        with anyio.CancelScope() as self.turn:
            await anyio.sleep_forever()
        return v1.PromptResponse(stop_reason="cancelled")

    async def session_cancel(self, params):
        if self.turn is not None:
            self.turn.cancel()


async def test_session_cancel_follows_its_prompt_and_passes_a_stuck_handler():
    from tests.rpc.test_handlers import TICK

    class Agent(WaitsForCancel):
        @TICK.handler
        async def tick(self, params):
            await anyio.sleep_forever()

    async with raw_client(Agent, limits=Limits(order_timeout=600, close_grace=0.01)) as peer:
        await peer.send(
            notification(TICK.name, {"n": 1}), prompt(""), notification("session/cancel", {"sessionId": "s"})
        )
        assert (await peer.next())["result"] == {"stopReason": "cancelled"}


async def test_a_flood_that_cannot_be_slowed_ends_the_connection_and_names_the_limit():
    errors = []

    class Client(v1.Client):
        async def session_update(self, params):
            with anyio.CancelScope(shield=True), pytest.raises(ConnectionClosed) as raised:
                await self.agent.session_new(cwd="/", mcp_servers=[])
            errors.append(str(raised.value))

    async with raw_agent(Client(), limits=Limits(max_incoming=5, max_backlog=50)) as (agent, peer):
        await peer.ask(chunk("first"))
        await peer.send(*[chunk("more")] * 60)
        await agent.connection.wait_closed()
    assert len(errors) == 1
    assert "Limits.max_backlog (50)" in errors[0]


async def test_a_peer_that_sends_and_never_reads_is_closed():
    limits = Limits(max_requests=4, max_incoming=4, stall_timeout=0.05, flush_timeout=0.01)
    with pytest.raises(LimitError, match="stall_timeout"):
        async with raw_client(Plain, limits=limits) as peer:
            peer.full = True
            await peer.send(*(request("nothing", id=id) for id in range(20)))
            await anyio.sleep_forever()


async def test_messages_of_senders_that_gave_up_do_not_pile_up():
    async with raw_agent(v1.Client()) as (agent, peer):
        peer.full = True
        for _ in range(50):
            for send in (lambda: agent.session_cancel(session_id="s"), lambda: stream(agent, 1)):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(send)
                    await checkpoint()
                    tasks.cancel_scope.cancel()
        peer.read_again()
        assert len(await peer.until_probe()) <= 4


async def test_updates_already_received_are_handled_before_calls_fail():
    client = Slow()
    async with raw_agent(client) as (agent, peer), anyio.create_task_group() as tasks:

        async def leave():
            await peer.next()
            await peer.send(chunk("a"), chunk("b"))
            await peer.transport.aclose()
            await anyio.wait_all_tasks_blocked()
            client.open.set()

        tasks.start_soon(leave)
        with pytest.raises(ConnectionClosed):
            await stream(agent, 1)
        assert client.seen == ["a", "b"]


async def test_a_request_that_a_notification_handler_waits_for_may_call_the_peer():
    class Client(Slow):
        async def session_update(self, params):
            await self.agent.session_new(cwd="/outer", mcp_servers=[])

        async def fs_read_text_file(self, params):
            made = await self.agent.session_new(cwd="/inner", mcp_servers=[])
            return v1.ReadTextFileResponse(content=made.session_id)

    async with raw_agent(Client()) as (_, peer):
        await peer.ask(chunk("a"))
        inner = await peer.ask(READ)
        with anyio.fail_after(20):
            assert (await peer.ask(response(inner["id"], {"sessionId": "in"})))["result"] == {"content": "in"}


async def test_a_call_that_outlives_its_notification_handler_does_not_lift_backpressure():
    class Client(Slow):
        async def session_update(self, params):
            if params.update.content.text == "call":
                tasks.start_soon(stream, self.agent, 0)
                await called.wait()
            else:
                await super().session_update(params)

    client, called = Client(), anyio.Event()
    limits = Limits(max_incoming=5, max_backlog=50)
    async with raw_agent(client, limits=limits) as (agent, peer), anyio.create_task_group() as tasks:
        call = await peer.ask(chunk("call"))
        called.set()
        await anyio.wait_all_tasks_blocked()
        tasks.start_soon(peer.send, *[chunk("more")] * 60, response(call["id"], {"stopReason": "end_turn"}))
        await anyio.wait_all_tasks_blocked()
        assert agent.connection.error is None
        client.open.set()
    assert len(client.seen) == 60


async def test_a_flood_of_session_cancels_gets_a_bounded_number_of_tasks():
    started, go = [], anyio.Event()

    class Agent(Plain):
        async def session_cancel(self, params):
            started.append(params.session_id)
            await go.wait()

    async with raw_client(Agent, limits=Limits(max_requests=5)) as peer:
        await peer.send(*[notification("session/cancel", {"sessionId": "s"})] * 100)
        await anyio.wait_all_tasks_blocked()
        assert len(started) <= 11
        go.set()
        await peer.until_probe()
        assert len(started) == 100


async def test_a_flood_of_requests_is_slowed_although_a_call_is_open():
    go = anyio.Event()

    class Client(v1.Client):
        async def fs_read_text_file(self, params):
            await go.wait()
            return v1.ReadTextFileResponse(content="")

    limits = Limits(max_requests=4, max_incoming=4, max_backlog_requests=20, order_timeout=600)
    async with raw_agent(Client(), limits=limits) as (agent, peer), anyio.create_task_group() as tasks:
        tasks.start_soon(stream, agent, 0)
        done = response((await peer.next())["id"], {"stopReason": "end_turn"})
        tasks.start_soon(peer.send, *(READ | {"id": id} for id in range(50)), done)
        await anyio.wait_all_tasks_blocked()
        go.set()
        assert [(await peer.next()).get("result") for _ in range(50)] == [{"content": ""}] * 50


@pytest.mark.parametrize("count", [20, 25])
async def test_reading_goes_on_up_to_a_limit_while_handlers_queue_behind_one_call(count):
    turn = anyio.Lock()

    class Client(v1.Client):
        async def fs_read_text_file(self, params):
            async with turn:
                await self.agent.session_new(cwd="/", mcp_servers=[])
            return v1.ReadTextFileResponse(content="")

    limits = Limits(max_requests=4, max_incoming=4, max_backlog_requests=20, order_timeout=0.01)
    async with raw_agent(Client(), limits=limits) as (agent, peer):
        await peer.send(*(READ | {"id": id} for id in range(count)))
        if count > 20:
            await agent.connection.wait_closed()
            assert "Limits.max_backlog_requests (20)" in str(agent.connection.error)
        else:
            for _ in range(count):
                while "method" not in (call := await peer.next()):
                    assert "result" in call
                await peer.send(response(call["id"], {"sessionId": "s"}))


@pytest.mark.parametrize("order", [["cancel", "answer"], ["answer", "cancel"]])
async def test_a_session_cancel_and_a_response_take_effect_in_wire_order(order):
    seen = []

    class Agent(Plain):
        async def session_prompt(self, params):
            call = v1.ToolCallUpdate(tool_call_id="t")
            await self.client.session_request_permission(session_id="s", tool_call=call, options=[])
            seen.append("answer")
            return DONE

        async def session_cancel(self, params):
            seen.append("cancel")

    async with raw_client(Agent) as peer:
        for _ in range(20):
            messages = {
                "answer": response((await peer.ask(prompt("")))["id"], {"outcome": {"outcome": "cancelled"}}),
                "cancel": notification("session/cancel", {"sessionId": "s"}),
            }
            await peer.send(*(messages[name] for name in order))
            await peer.next()
            await peer.until_probe()
    assert seen == order * 20


@pytest.mark.parametrize("by", ["the peer", "closing"])
async def test_a_handler_whose_call_is_cut_short_answers_as_cancelled(by, caplog):
    class Agent(Plain):
        async def session_prompt(self, params):
            call = v1.ToolCallUpdate(tool_call_id="t")
            await self.client.session_request_permission(session_id="s", tool_call=call, options=[])

    async with raw_client(agent := Agent()) as peer:
        asked = await peer.ask(prompt(""))
        if by == "closing":
            agent.connection.close()
        else:
            await peer.send({"jsonrpc": "2.0", "id": asked["id"], "error": {"code": -32800, "message": "Cancelled"}})
        assert (await peer.next())["error"]["code"] == -32800
    assert caplog.messages == []


async def test_a_call_fails_if_closing_drops_the_updates_before_its_result():
    async with raw_agent(Slow()) as (agent, peer), anyio.create_task_group() as tasks:

        async def answer_and_close():
            await peer.send(chunk("a"), response((await peer.next())["id"], {"stopReason": "end_turn"}))
            agent.connection.close()

        tasks.start_soon(answer_and_close)
        with pytest.raises(ConnectionClosed):
            await stream(agent, 1)


async def test_session_cancel_reaches_a_prompt_that_waited_for_room():
    class Agent(WaitsForCancel):
        async def session_new(self, params):
            await anyio.sleep_forever()

    async with raw_client(Agent, limits=Limits(max_requests=1)) as peer:
        await anyio.wait_all_tasks_blocked()
        await peer.send(request("session/new", NEW_SESSION, "first"), prompt(""))
        await peer.send(notification("session/cancel", {"sessionId": "s"}))
        await anyio.wait_all_tasks_blocked()
        assert (await peer.ask(cancel("first")))["id"] == "first"
        assert (await peer.next())["result"] == {"stopReason": "cancelled"}


async def test_a_slow_client_gets_all_that_came_before_the_end_and_other_calls_fail_first():
    seen, failed = [], anyio.Event()

    class Client(v1.Client):
        async def session_update(self, params):
            await failed.wait()
            seen.append(params.update.content.text)

    async def unanswered():
        with pytest.raises(ConnectionClosed):
            await agent.session_new(cwd="/", mcp_servers=[])
        failed.set()

    async def answer_one_and_go():
        ids = {each["method"]: each["id"] for each in (await peer.next(), await peer.next())}
        await peer.send(chunk("a"), chunk("b"), response(ids["session/prompt"], {"stopReason": "end_turn"}))
        await peer.transport.aclose()

    async with (
        raw_agent(Client(), limits=Limits(close_grace=0.01)) as (agent, peer),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(unanswered)
        tasks.start_soon(answer_one_and_go)
        assert await agent.session_prompt(session_id="s", prompt=[]) == DONE
        assert seen == ["a", "b"]
