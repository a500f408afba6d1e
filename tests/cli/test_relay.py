import json
from contextlib import asynccontextmanager

import anyio
import pytest

from acpgen.rpc import AcpError, ConnectionClosed, Inbox, LimitError, Limits, ProcessError
from acpgen.transports import memory_pair, spawn
from acpgen.transports.relay import relay
from tests.cli.commands import PUPPET, lines, notification, request, wait_until_gone

pytestmark = pytest.mark.anyio


class Peer(Inbox):
    """The far end of a memory pair. It stops reading while it holds ten messages."""

    def __init__(self):
        self.transport, self.far_end = memory_pair()
        self.messages = []
        self.changed = anyio.Event()

    def _note(self):
        self.full = len(self.messages) >= 10
        self.changed.set()
        self.changed = anyio.Event()

    def put_nowait(self, message):
        self.messages.append(message)
        self._note()

    def put_oversize(self, head, tail):
        raise AssertionError("memory has no size limit")

    async def wait_for_room(self):
        while self.full:
            await self.changed.wait()

    async def listen(self):
        with pytest.raises(ConnectionClosed):
            await self.transport.receive(self)

    async def send(self, *messages):
        await self.transport.send(lines(*messages).splitlines())

    async def read(self):
        while not self.messages:
            await self.changed.wait()
        message = self.messages.pop(0)
        self._note()
        return json.loads(message)


@asynccontextmanager
async def relayed(agent, **limits):
    client = Peer()
    client.error, client.scope = None, anyio.CancelScope()

    async def run():
        with client.scope:
            try:
                await relay(client.far_end, agent, Limits(**limits))
            except AcpError as error:
                client.error = error

    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            client.tasks = tasks
            tasks.start_soon(run)
            tasks.start_soon(client.listen)
            yield client


async def test_a_slow_reader_slows_the_sender_and_misses_nothing():
    agent, sent = Peer(), 0

    async def flood():
        nonlocal sent
        for sent in range(200):
            await agent.send(notification("_n", n=sent))
        await agent.transport.aclose()

    async with relayed(agent.far_end, max_outgoing=10) as client:
        client.tasks.start_soon(flood)
        await anyio.wait_all_tasks_blocked()
        assert 10 <= sent < 50
        assert [(await client.read())["params"]["n"] for _ in range(200)] == list(range(200))
    assert isinstance(client.error, ConnectionClosed)


async def test_a_crash_fails_the_open_requests_after_what_was_said_and_without_stderr():
    async with relayed(spawn(*PUPPET)) as client:
        await client.send(request("a", "_ignore"), request(1, "_say", text="{}\n", times=3000), request(2, "_crash"))
        *said, one, first, second = [await client.read() for _ in range(3003)]
    assert said == [{}] * 3000 and "result" in one
    assert {first["id"], second["id"]} == {"a", 2}
    assert first["error"]["code"] == -32603 and first["error"]["message"].endswith("exited with code 3")
    assert isinstance(client.error, ProcessError) and client.error.stderr == ("last words",)


async def test_an_agent_that_cannot_start_fails_the_first_request():
    async with relayed(spawn("no-such-agent"), order_timeout=60) as client:
        await client.send(request(0, "initialize"))
        assert "cannot start 'no-such-agent'" in (await client.read())["error"]["message"]
    assert isinstance(client.error, ProcessError)


async def test_an_oversize_response_fails_its_call_and_an_oversize_notification_the_relay():
    async with relayed(spawn(*PUPPET), max_message_bytes=2000) as client:
        await client.send(request(1, "_large", size=3000))
        assert "max_message_bytes" in (await client.read())["error"]["message"]
        await client.send(
            request(2, "_ignore"), notification("_say", text=f'{{"method":"_n","params":"{"x" * 3000}"}}\n')
        )
        assert (await client.read())["id"] == 2
    assert isinstance(client.error, LimitError)


async def test_the_clients_leaving_ends_even_a_stubborn_agent():
    async with relayed(spawn(*PUPPET), exit_grace=0.05, terminate_grace=0.05) as client:
        await client.send(request(0, "_hang"))
        pid = (await client.read())["result"]["pid"]
        await client.transport.aclose()
    assert client.error is None
    wait_until_gone(pid)


async def test_cancelling_fails_the_open_requests_and_kills_the_agent():
    async with relayed(spawn(*PUPPET)) as client:
        await client.send(request(0, "_ignore"), request(1, "_hang"))
        pid = (await client.read())["result"]["pid"]
        client.scope.cancel()
        assert "shut down" in (await client.read())["error"]["message"]
    wait_until_gone(pid)
