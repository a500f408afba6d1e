"""A cut stream or POST loses nothing, or else the turn fails and none of it lands in another."""

import json
import re
import sys
from contextlib import asynccontextmanager

import anyio
import anyio.lowlevel
import pytest

from acpgen import v1
from acpgen.agent import Agent
from acpgen.client import allow_all, connect
from acpgen.rpc import ConnectionClosed, Limits, RemoteError
from acpgen.server import Endpoint, Refused, listen
from acpgen.transports import remote, spawn
from tests.remote.cutter import cutter
from tests.remote.support import BINDINGS, INITIALIZE, Puppet, client_tls, server_tls, until
from tests.support import Plain, chunk, notification, prompt, raw_peer, request, response, say

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def words(text):
    return [f"{text}{n}é " for n in range(120)]


def counting_agent(prompts):
    agent = Agent("counting")

    @agent.prompt
    async def reply(turn):
        prompts.append(turn.text)
        for n, word in enumerate(words(turn.text)):
            await turn.say(word)
            if n == 30:
                async with turn.tool("Go on", kind="execute") as tool:
                    await tool.ask_permission()

    return agent


async def talk_through_cuts(transport, relay, protocol, seed, prompts, up=2500, down=9000):
    answers, asked = {}, []

    def allow(permission):
        asked.append(permission)
        return allow_all(permission)

    async def talk(name):
        session = await agent.new_session()
        for text in (f"{name}-one-", f"{name}-two-"):
            answers[text] = (await session.prompt(text)).text.split()

    async with connect(transport, protocol=protocol, permissions=allow, limits=Limits(resume_timeout=60)) as agent:
        relay.cut_at_random(seed, up, down)
        async with anyio.create_task_group() as tasks:
            for name in "abc":
                tasks.start_soon(talk, name)
    assert answers == {text: "".join(words(text)).split() for text in prompts}
    assert (len(answers), len(prompts), len(asked)) == (6, 6, 6)
    assert relay.cuts["down"] > 2
    assert relay.cuts["up"] > 0


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("kind", ["http1", "h2c", "tls"])
async def test_cuts_at_random_bytes_lose_and_repeat_nothing(kind, protocol, anyio_backend):
    prompts, secure = [], kind == "tls"
    async with (
        listen(counting_agent(prompts).asgi(), ssl=server_tls() if secure else None) as listener,
        cutter(listener.port) as relay,
    ):
        options = {"ssl": client_tls()} if secure else {"http2": kind == "h2c"}
        transport = remote(relay.url("https" if secure else "http"), **options)
        sizes = (4000, 30000) if secure else (2500, 9000)
        await talk_through_cuts(transport, relay, protocol, f"{kind}{protocol}{anyio_backend}", prompts, *sizes)


@on_asyncio
@pytest.mark.parametrize("protocol", [1, 2])
async def test_cuts_lose_nothing_through_the_bridge(protocol):
    prompts = []
    async with listen(counting_agent(prompts).asgi()) as listener, cutter(listener.port) as relay:
        bridge = spawn(sys.executable, "-c", "from acpgen.cli import main; main()", "bridge", relay.url())
        await talk_through_cuts(bridge, relay, protocol, protocol, prompts)


class Rewriting(Puppet):
    """Stands for another kind of server, or for a proxy, as far as its switches say."""

    gives_ids = is_acpgen = hears_last_id = True
    on_post = None
    id_prefix, busy = None, 0

    def __init__(self, **options):
        super().__init__(**options)
        self.readers, self.gets = {}, []

    async def respond(self, request, body):
        hidden = ([] if self.hears_last_id else ["last-event-id"]) + ([] if self.is_acpgen else ["acp-post-id"])
        request.headers = {name: value for name, value in request.headers.items() if name not in hidden}
        if request.method == "GET" and self.busy:
            self.busy -= 1
            return Refused(409, "this stream already has a reader").response()
        answer = await super().respond(request, body)
        if not self.is_acpgen:
            del answer.headers["acp-resumable"]
        if request.method == "POST" and self.on_post is not None:
            return self.on_post(answer)
        if request.method == "GET":
            self.gets.append(request.headers)
        if answer.events is not None:
            self.readers[request.headers.get("acp-session-id")] = answer.events
            if not self.gives_ids or self.id_prefix:
                answer.events = OtherIds(answer.events, rb"id: %b\1\n" % self.id_prefix if self.gives_ids else b"")
        return answer


class OtherIds:
    def __init__(self, reader, replacement):
        self._replacement = replacement
        self._reader, self.writing, self.release = reader, reader.writing, reader.release

    def __aiter__(self):
        return self

    async def __anext__(self):
        return re.sub(rb"(?m)^id: (.*)\n", self._replacement, await anext(self._reader))


@asynccontextmanager
async def in_a_turn(endpoint, limits=None, **switches):
    """A client that has sent a prompt and heard the first chunk, and the relay between it and the endpoint."""
    vars(endpoint).update(switches)
    async with listen(endpoint) as listener, cutter(listener.port) as relay:
        heard, outcome = [], []

        class Client(v1.Client):
            async def session_update(self, params):
                heard.append(params.update.content.text)

        async def ask():
            try:
                outcome.append(await agent.session_prompt(session_id="s", prompt=[]))
            except (ConnectionClosed, RemoteError) as error:
                outcome.append(error)

        async def ending():
            await until(lambda: outcome)
            return outcome[0]

        async with (
            v1.connect(remote(relay.url()), Client(), limits=limits) as agent,
            anyio.create_task_group() as tasks,
        ):
            await agent.initialize(protocol_version=1)
            tasks.start_soon(ask)
            relay.prompt_id = (await endpoint.agent.next())["id"]
            await endpoint.agent.send(chunk("first"))
            await until(lambda: heard)
            relay.agent, relay.heard, relay.ending = agent, heard, ending
            yield relay
            tasks.cancel_scope.cancel()


async def lose(relay, endpoint, *messages):
    """Have the endpoint write these messages to a socket that swallows them, and then cut every socket."""
    relay.frozen = True
    for message in messages:
        relay.swallowed = b""
        await endpoint.agent.send(message)
        await until(lambda message=message: json.dumps(message).encode() in relay.swallowed)
    relay.cut_all()
    relay.frozen = False


@on_asyncio
@pytest.mark.parametrize(
    "switches",
    [{"gives_ids": False}, {"gives_ids": False, "is_acpgen": False}, {"id_prefix": b"\xff", "is_acpgen": False}],
    ids=["stripped by a proxy", "never given", "unfit for a header"],
)
async def test_a_server_that_gives_no_ids_ends_the_connection_and_so_the_turn(switches):
    endpoint = Rewriting()
    async with in_a_turn(endpoint, **switches) as relay:
        endpoint.readers["s"].writing.cancel()
        await endpoint.agent.send(chunk("late"))
        assert "a session's event stream was lost" in str(await relay.ending())
        with pytest.raises(ConnectionClosed):
            await relay.agent.session_prompt(session_id="s", prompt=[])
        await until(lambda: endpoint.connection_count == 0)
        assert relay.heard == ["first"]


@on_asyncio
async def test_a_stream_that_the_server_thinks_is_taken_is_asked_for_again():
    endpoint = Rewriting()
    async with in_a_turn(endpoint, is_acpgen=False, gives_ids=False, busy=2) as relay:
        assert relay.heard == ["first"]


@on_asyncio
async def test_a_try_that_hangs_ends_with_the_time_for_resuming():
    endpoint = Rewriting()
    async with in_a_turn(endpoint, Limits(resume_timeout=0.1, flush_timeout=0.1)) as relay:
        relay.frozen = True
        relay.cut_all()
        assert "Limits.resume_timeout" in str(await relay.ending())


@on_asyncio
async def test_posts_that_get_no_answer_slow_the_sender():
    endpoint, sent = Rewriting(), []

    async def flood():
        while len(sent) < 200:
            sent.append(await relay.agent.session_cancel(session_id="s"))

    limits = Limits(max_outgoing=10, flush_timeout=0.05)
    async with in_a_turn(endpoint, limits) as relay, anyio.create_task_group() as tasks:
        relay.frozen = True
        tasks.start_soon(flood)
        await until(lambda: relay.swallowed)
        await anyio.wait_all_tasks_blocked()
        assert 10 <= len(sent) < 50
        tasks.cancel_scope.cancel()


async def test_any_server_that_gives_ids_is_resumed():
    endpoint = Rewriting()
    async with in_a_turn(endpoint, is_acpgen=False) as relay:
        await lose(relay, endpoint, chunk("second"), response(relay.prompt_id, {"stopReason": "end_turn"}))
        assert (await relay.ending()).stop_reason == "end_turn"
        assert relay.heard == ["first", "second"]
    assert not any("acp-read-mode" in headers for headers in endpoint.gets)


@on_asyncio
async def test_a_gap_longer_than_the_tail_fails_the_turn():
    endpoint = Rewriting(limits=Limits(max_tail_bytes=1000))
    async with in_a_turn(endpoint) as relay:
        await lose(relay, endpoint, *[chunk("x" * 500)] * 5)
        assert "Limits.max_tail_bytes" in str(await relay.ending())
        assert relay.heard == ["first"]


async def test_one_event_larger_than_the_tail_is_resumed():
    endpoint = Rewriting(limits=Limits(max_tail_bytes=1000))
    async with in_a_turn(endpoint) as relay:
        await lose(relay, endpoint, chunk("x" * 5000), response(relay.prompt_id, {"stopReason": "end_turn"}))
        assert (await relay.ending()).stop_reason == "end_turn"
        assert relay.heard == ["first", "x" * 5000]


@on_asyncio
async def test_a_proxy_that_drops_the_header_is_noticed():
    endpoint = Rewriting()
    async with in_a_turn(endpoint, hears_last_id=False) as relay:
        await lose(relay, endpoint, chunk("lost"))
        await endpoint.agent.send(chunk("after the gap"))
        assert "drops the Last-Event-ID header" in str(await relay.ending())
        assert relay.heard == ["first"]


@on_asyncio
async def test_a_silent_stream_is_resumed_although_the_server_still_holds_the_old_one():
    endpoint = Rewriting(limits=Limits(keepalive_interval=600))
    async with in_a_turn(endpoint, Limits(silence_timeout=0.3)) as relay:
        relay.cut_all = lambda: None
        await lose(relay, endpoint, chunk("second"), response(relay.prompt_id, {"stopReason": "end_turn"}))
        assert (await relay.ending()).stop_reason == "end_turn"
        assert relay.heard == ["first", "second"]


@on_asyncio
async def test_an_event_that_is_cut_every_time_is_given_up():
    endpoint = Rewriting()
    async with in_a_turn(endpoint, Limits(resume_timeout=0.4)) as relay:
        relay.cut_at_random(0, 10**9, 20_000)
        await endpoint.agent.send(chunk("x" * 50_000))
        assert "Limits.resume_timeout" in str(await relay.ending())


@on_asyncio
async def test_a_quiet_stream_outlives_any_number_of_cuts():
    endpoint, patience = Rewriting(), 0.5
    async with in_a_turn(endpoint, Limits(resume_timeout=patience)) as relay:
        end = anyio.current_time() + 2 * patience
        while anyio.current_time() < end:
            reader = endpoint.readers["s"]
            await anyio.sleep(patience / 10)
            reader.writing.cancel()
            await until(lambda reader=reader: endpoint.readers["s"] is not reader or relay.agent.connection.error)
        await endpoint.agent.send(response(relay.prompt_id, {"stopReason": "end_turn"}))
        assert (await relay.ending()).stop_reason == "end_turn"


@on_asyncio
async def test_an_address_where_nothing_listens_is_given_up_sooner():
    async with listen(Endpoint(Plain)) as listener, anyio.create_task_group() as tasks:

        async def relay_until_cancelled(task_status):
            async with cutter(listener.port) as relay:
                task_status.started(relay)
                await stop.wait()

        stop = anyio.Event()
        relay = await tasks.start(relay_until_cancelled)
        async with v1.connect(remote(relay.url()), limits=Limits(resume_timeout=3)) as agent:
            await agent.initialize(protocol_version=1)
            await agent.session_new(cwd="/", mcp_servers=[])
            stop.set()
            start = anyio.current_time()
            with pytest.raises(ConnectionClosed, match=r"could not connect.*Limits\.resume_timeout"):
                await agent.session_new(cwd="/", mcp_servers=[])
            assert anyio.current_time() - start < 2.6


async def test_a_connection_that_the_agent_closes_is_not_resumed():
    endpoint = Rewriting()
    async with in_a_turn(endpoint) as relay:
        await endpoint.agent.transport.aclose()
        assert str(await relay.ending()).endswith("closed the connection")
    assert len(endpoint.gets) == 2


def failing(times, status=502):
    """A proxy that passes POSTs on, and loses the first answers."""
    left = [status] * times
    return lambda answer: Refused(left.pop(), "Bad Gateway").response() if left else answer


async def test_a_post_whose_answer_a_proxy_lost_is_delivered_once():
    endpoint = Rewriting()
    async with in_a_turn(endpoint) as relay:
        endpoint.on_post = failing(2)
        for session in "ab":
            await relay.agent.session_cancel(session_id=session)
            assert (await endpoint.agent.next())["params"] == {"sessionId": session}
        await relay.agent.session_cancel(session_id="a")
        await relay.agent.session_cancel(session_id="a", meta={"last": True})
        assert ["_meta" in (await endpoint.agent.next())["params"] for _ in range(2)] == [False, True]


@on_asyncio
@pytest.mark.parametrize("then", ["a server that knows no repeats", "a refusal of the repeat"])
async def test_a_prompt_that_may_have_arrived_never_fails_alone(then):
    endpoint = Rewriting()
    async with in_a_turn(endpoint, is_acpgen=then == "a refusal of the repeat") as relay:
        statuses = [429, 502]
        endpoint.on_post = lambda _: Refused(statuses.pop(), "no").response()
        with pytest.raises(ConnectionClosed):
            await relay.agent.session_prompt(session_id="other", prompt=[])
        await until(lambda: endpoint.connection_count == 0)


@on_asyncio
async def test_a_bad_gateway_fails_only_its_call_when_that_is_about_no_session():
    endpoint = Rewriting()
    async with in_a_turn(endpoint, is_acpgen=False) as relay:
        endpoint.on_post = failing(1)
        with pytest.raises(RemoteError, match="502"):
            await relay.agent.session_new(cwd="/", mcp_servers=[])
        await endpoint.agent.send(response(relay.prompt_id, {"stopReason": "end_turn"}))
        assert (await relay.ending()).stop_reason == "end_turn"


@asynccontextmanager
async def closing_session(endpoint, **limits):
    """A raw client whose `session/close` has reached the agent."""
    async with listen(endpoint) as listener, cutter(listener.port) as relay:
        transport = remote(relay.url())
        transport.bindings = BINDINGS
        transport.open = lambda _, tasks, open=transport.open: open(Limits(**limits), tasks)
        async with raw_peer(transport) as client:
            await client.ask(INITIALIZE)
            await client.send(request("_test/ping"))
            await endpoint.agent.send(response((await endpoint.agent.next())["id"], {}))
            await client.next()
            await client.send(request("session/close", {"sessionId": "s"}))
            await endpoint.agent.next()
            yield client, relay


@pytest.mark.parametrize("is_acpgen", [True, False])
async def test_updates_that_follow_the_answer_to_close_arrive(is_acpgen):
    endpoint = Rewriting()
    endpoint.is_acpgen = endpoint.gives_ids = is_acpgen
    async with closing_session(endpoint) as (client, _):
        for message in [chunk("before"), response(1, {}), chunk("after")]:
            await endpoint.agent.send(message)
            assert await client.next() == message


async def test_updates_on_their_way_as_a_closed_sessions_stream_goes_arrive_once():
    endpoint = Rewriting()
    async with closing_session(endpoint, flush_timeout=0.3) as (client, relay):
        await endpoint.agent.send(response(1, {}))
        await client.next()
        relay.cut_all = lambda: None
        await lose(relay, endpoint, chunk("swallowed"))
        assert await client.next() == chunk("swallowed")
        assert endpoint.gets[-1]["acp-read-mode"] == "finish"
        await endpoint.agent.send(chunk("much later"))
        assert await client.next() == chunk("much later")
        await client.send(prompt("again", id=2))
        await endpoint.agent.next()
        await endpoint.agent.send(chunk("anew"), response(2, {}))
        assert [await client.next(), await client.next()] == [chunk("anew"), response(2, {})]


async def test_a_closed_sessions_stream_stays_while_its_client_is_too_busy_to_read():
    endpoint = Rewriting()
    endpoint.is_acpgen = endpoint.gives_ids = False
    async with closing_session(endpoint, flush_timeout=0.1) as (client, _):
        client.full = True
        await endpoint.agent.send(response(1, {}))
        await client.next()
        await endpoint.agent.send(late := notification("session/update", {"sessionId": "s"}))
        await anyio.sleep(0.25)
        client.read_again()
        assert await client.next() == late


@on_asyncio
async def test_many_more_sessions_than_either_end_has_streams_for_lose_no_last_update():
    class Chatty(Plain):
        async def session_close(self, params):
            async def say_goodbye():
                await anyio.lowlevel.checkpoint()
                await self.client.session_update(session_id=params.session_id, update=say("bye"))

            self.connection.start_soon(say_goodbye)
            return v1.CloseSessionResponse()

    class Client(v1.Client):
        async def session_update(self, params):
            heard.append(params.session_id)

    for ours, theirs in [(2, 1024), (64, 2)]:
        heard, sessions = [], [f"{n:02}" for n in range(12)]
        async with (
            listen(Endpoint(Chatty, limits=Limits(max_streams=theirs))) as listener,
            v1.connect(remote(listener.url), Client(), limits=Limits(max_client_streams=ours)) as agent,
        ):
            await agent.initialize(protocol_version=1)
            for session in sessions:
                await agent.session_close(session_id=session)
            await until(lambda heard=heard: len(heard) >= 12)
        assert sorted(heard) == sessions
