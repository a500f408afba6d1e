"""Event ids, `Last-Event-ID` and repeated POSTs, as any HTTP client sees them."""

import json
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpgen.rpc import Limits
from acpgen.server._tail import Tail, TailBudget
from acpgen.transports._remote.events import EventParser
from tests.remote.support import Events, Puppet, bare
from tests.support import chunk, notification, request, response

pytestmark = [pytest.mark.anyio]


@asynccontextmanager
async def events(client, session=None, last=None):
    headers = client.headers(session, **{"accept": "text/event-stream", "last-event-id": last})
    async with client.http.stream("GET", client.url, headers=headers) as answer:
        assert answer.status_code == 200
        lines = Events(answer).lines

        async def take(count):
            """The next events, each as its id and its chunk's text."""
            taken = []
            while len(taken) < count:
                name, _, value = (await anext(lines)).partition(": ")
                if name == "id":
                    event_id = value
                elif name == "data":
                    taken.append((event_id, json.loads(value)["params"]["update"]["content"]["text"]))
            return taken

        try:
            yield take
        finally:
            await lines.aclose()


async def test_a_stream_goes_on_after_the_id_that_a_client_names():
    endpoint = Puppet()
    async with bare(endpoint) as client:
        async with events(await client.open(), "s") as take:
            await endpoint.agent.send(*map(chunk, "abc"))
            assert await take(3) == [("1", "a"), ("2", "b"), ("3", "c")]
            assert await client.get("s") == 409
            async with events(client, "s", last="1") as take_over:
                await endpoint.agent.send(chunk("d"))
                assert await take_over(3) == [("2", "b"), ("3", "c"), ("4", "d")]
                with pytest.raises((httpx2.TransportError, StopAsyncIteration)), anyio.fail_after(3):
                    await take(1)
        await anyio.wait_all_tasks_blocked()
        async with events(client, "s", last="3") as take:
            assert await take(1) == [("4", "d")]


@pytest.mark.parametrize(("last", "status"), [("2", 410), ("-1", 400), ("one", 400), ("9" * 5000, 400), ("", 409)])
async def test_an_id_that_was_never_given_is_refused_and_disturbs_nothing(last, status):
    endpoint = Puppet()
    async with bare(endpoint) as client, events(await client.open(), "s") as take:
        await endpoint.agent.send(chunk("a"))
        await take(1)
        assert await client.get("s", **{"last-event-id": last}) == status
        await endpoint.agent.send(chunk("b"))
        assert await take(1) == [("2", "b")]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tail_is_dropped_once_no_client_can_still_want_it():
    endpoint = Puppet(limits=Limits(silence_timeout=0.1, resume_timeout=0.1, keepalive_interval=0.02))
    async with bare(endpoint) as client:
        async with events(await client.open(), "s") as take:
            await endpoint.agent.send(chunk("a"))
            await take(1)
        with anyio.fail_after(20):
            while await client.get("s", **{"last-event-id": "0"}) != 410:
                await anyio.sleep(0.05)
        assert await client.get("s", **{"last-event-id": "1"}) == 200


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_only_so_many_tails_of_unread_streams_are_kept():
    endpoint = Puppet(limits=Limits(max_streams=2))
    async with bare(endpoint) as client:
        await client.open()
        for session in "abc":
            async with events(client, session) as take:
                await endpoint.agent.send(chunk("x") | {"params": chunk("x")["params"] | {"sessionId": session}})
                await take(1)
            await anyio.sleep(0.05)
        assert [await client.get(session, **{"last-event-id": "1"}) for session in "ac"] == [410, 200]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_tails_of_an_ended_connection_leave_room_for_others():
    endpoint = Puppet(limits=Limits(max_total_tail_bytes=10_000))
    async with bare(endpoint) as client:
        for _ in range(4):
            client.id = None
            async with events(await client.open(), "s") as take:
                await endpoint.agent.send(chunk("x" * 3000))
                await take(1)
            assert await client.get("s", **{"last-event-id": "0"}) == 200
            await endpoint.agent.transport.aclose()
            while endpoint.connection_count:
                await anyio.sleep(0.01)


async def test_a_post_is_delivered_only_if_its_number_is_new_in_its_slot():
    endpoint = Puppet(limits=Limits(max_backlog_requests=2))
    async with bare(endpoint) as client:
        await client.open()
        # Only two slots are remembered, so the last message counts as new.
        for post_id in ["1.5", "1.5", "2.3", "1.4", "1.6", "3.1", "2.3"]:
            assert (await client.post(notification(post_id, {}), **{"acp-post-id": post_id})).status_code == 202
        assert [(await endpoint.agent.next())["method"] for _ in range(5)] == ["1.5", "2.3", "1.6", "3.1", "2.3"]
        assert (await client.post(notification("x", {}), **{"acp-post-id": "7"})).status_code == 400


def attach(endpoint, **headers):
    """A reader that the test drives itself, with no socket to buffer for it."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return endpoint.agent.transport.attach(named)


async def next_messages(reader):
    while not (messages := EventParser(1 << 30).feed(await anext(reader))):
        pass
    return [json.loads(message) for message in messages]


async def test_the_history_of_a_load_waits_for_a_follower_whose_stream_is_cut():
    endpoint = Puppet()
    async with bare(endpoint) as client:
        await client.open()
        attach(endpoint, acp_session_id="s", acp_read_mode="follow").release()
        await client.post(request("session/load", {"sessionId": "s"}), "s")
        await endpoint.agent.send(chunk("history"), response((await endpoint.agent.next())["id"], {}))
        with anyio.fail_after(3):
            resumed = attach(endpoint, acp_session_id="s", last_event_id="0")
            assert await next_messages(resumed) == [chunk("history"), response(1, {})]
        resumed.release()


async def test_a_finished_stream_gives_what_is_left_and_then_hands_over_to_the_connections():
    endpoint = Puppet()
    async with bare(endpoint) as client:
        await client.open()
        await endpoint.agent.send(chunk("left"))
        last, own = attach(endpoint, acp_session_id="s", acp_read_mode="finish"), attach(endpoint)
        await endpoint.agent.send(chunk("later"))
        with anyio.fail_after(3):
            assert await next_messages(last) == [chunk("left")]
            assert [data async for data in last] == [b": finished\n\n"]
            assert await next_messages(own) == [chunk("later")]
        own.release()
        last.release()


async def test_a_replay_stops_rather_than_skip_what_was_dropped_meanwhile():
    endpoint = Puppet(limits=Limits(max_total_tail_bytes=3000))
    async with bare(endpoint) as client:
        await client.open()
        first, own = attach(endpoint, acp_session_id="s"), attach(endpoint)
        for _ in range(3):
            await endpoint.agent.send(chunk("x" * 500))
            await next_messages(first)
        resumed = attach(endpoint, acp_session_id="s", last_event_id="0")
        await endpoint.agent.send(notification("_other", {"text": "x" * 800}))
        await next_messages(own)
        assert [data async for data in resumed] == [b": connected\n\nid: 0\n\n"]
        own.release()
        resumed.release()


async def test_an_agent_runs_only_a_little_ahead_of_a_reader():
    endpoint, sent = Puppet(), []

    async def flood():
        while len(sent) < 50:
            sent.append(await endpoint.agent.send(chunk("x" * 100_000)))

    async with bare(endpoint) as client, anyio.create_task_group() as tasks:
        await client.open()
        reader = attach(endpoint, acp_session_id="s")
        tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        assert len(sent) == 2
        reader.release()


def replay(tail, last, size=1000):
    parser, messages = EventParser(1 << 30), []
    while last < tail.last_id:
        data, last = tail.after(last, size)
        messages += parser.feed(data)
        assert parser.last_id == b"%d" % last
    return messages


@given(
    writes=st.lists(st.lists(st.sampled_from([b"{}", b"a\n\nid: 2\nb", b"x" * 700]), min_size=1, max_size=4)),
    most=st.integers(1, 5000),
    size=st.integers(1, 1500),
)
def test_a_tail_gives_exactly_what_follows_any_id_that_it_reaches(writes, most, size):
    tail, sent = Tail(TailBudget(Limits(max_tail_bytes=most))), []
    for messages in writes:
        tail.add(messages)
        sent += messages
        assert tail.size < most * 9 // 8 + 4000
    for last in range(len(sent) + 1):
        if tail.reaches(last):
            assert replay(tail, last, size) == sent[last:]
        else:
            assert sum(len(message) + 200 for message in sent[last + 1 :]) > most
    assert not tail.reaches(len(sent) + 1)


def test_busy_streams_stay_within_the_endpoints_budget_and_cost_a_quiet_one_nothing():
    budget = TailBudget(Limits(max_total_tail_bytes=100_000))
    quiet, *busy = tails = [Tail(budget) for _ in range(4)]
    quiet.add([b"kept"])
    for _ in range(200):
        for tail in busy:
            tail.add([b"x" * 1000])
            assert sum(each.size for each in tails) <= 100_000
    assert replay(quiet, 0) == [b"kept"]
    assert all(tail.reaches(190) for tail in busy)
