"""A cancel, a disconnect or a kill at a random point in a turn: each request ends exactly once, and nothing hangs."""

import json
import logging
import os
import random
import signal
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest
from anyio.lowlevel import checkpoint

from acpgen import client, v1
from acpgen.cli.demo_agent import agent as demo
from acpgen.rpc import Code, ConnectionClosed, Inbox, RemoteError, Transport, serve
from acpgen.transports import spawn
from tests.stress.links import KINDS, background, held, linked, settled
from tests.stress.processes import ROOT, command
from tests.stress.turn import STEPS, Worker

pytestmark = [pytest.mark.stress, pytest.mark.anyio]

HANG = 20


@pytest.fixture(autouse=True)
def no_failure_is_logged(caplog):
    yield
    assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []


class Tally(Transport, Inbox):
    """Counts the requests that a connection takes in and the responses that it gives out, and vice versa."""

    def __init__(self, inner, on_message=lambda: None):
        self._inner, self._on_message = inner, on_message
        self.write_through, self.repeats_initialize = inner.write_through, inner.repeats_initialize
        self.requests, self.responses = Counter(), Counter()

    def _count(self, data, direction, opposite):
        if "id" in (message := json.loads(data)):
            if "method" in message:
                self.requests[direction, message["id"]] += 1
            else:
                self.responses[opposite, message["id"]] += 1
        self._on_message()

    async def open(self, limits, tasks):
        self._inner.bindings = self.bindings or self._inner.bindings
        await self._inner.open(limits, tasks)

    async def receive(self, inbox):
        self._inbox = inbox
        await self._inner.receive(self)

    def put_nowait(self, message):
        self._count(message, "in", "out")
        self._inbox.put_nowait(message)

    def put_oversize(self, head, tail):
        raise AssertionError("no message here is large")

    async def wait_for_room(self):
        await self._inbox.wait_for_room()

    def try_send(self, message):
        if sent := self._inner.try_send(message):
            self._count(message, "out", "in")
        return sent

    async def send(self, messages):
        for message in messages:
            self._count(message, "out", "in")
        await self._inner.send(messages)

    async def aclose(self):
        self._inner.cause = self.cause
        await self._inner.aclose()

    async def balanced(self):
        while self.requests - self.responses:
            await anyio.sleep(0.001)


class Fuse:
    """Burns for a random number of messages, and then of turns of the event loop."""

    def __init__(self, rng, most):
        self._messages, self._turns, self._burnt = rng.randrange(most), rng.randrange(6), anyio.Event()
        self._lit = False

    def tick(self):
        self._messages -= self._lit
        if self._lit and self._messages < 0:
            self._burnt.set()

    async def light(self, fault):
        self._lit = True
        if self._messages:
            await self._burnt.wait()
        for _ in range(self._turns):
            await checkpoint()
        if (pending := fault()) is not None:
            await pending


class Editor(v1.Client):
    def __init__(self):
        self.seen, self.running = [], 0

    async def session_update(self, params):
        await checkpoint()
        self.seen.append(int(params.update.content.text))

    async def fs_read_text_file(self, params):
        self.running += 1
        try:
            await checkpoint()
            return v1.ReadTextFileResponse(content=params.path)
        finally:
            self.running -= 1


class Scene:
    """The agent's end, and the faults that can strike it. Leaving `round` checks what must always hold."""

    def __init__(self, agent):
        self._agent, self.fuse, self._serving, self.tallies = agent, None, set(), []

    async def serve(self, transport):
        self.tallies.append(tally := Tally(transport, self.fuse.tick))
        with anyio.CancelScope() as scope:
            self._serving.add(scope)
            await serve(tally, self._agent)
        self._serving.remove(scope)

    def stop_agent(self):
        for scope in self._serving:
            scope.cancel()

    @asynccontextmanager
    async def round(self, seed, dial, most):
        rng = random.Random(seed)
        self.fuse, self.tallies = Fuse(rng, most), []
        try:
            with anyio.fail_after(HANG):
                self.transport = await dial()
                self.tallies.append(tally := Tally(self.transport, self.fuse.tick))
                yield rng, tally
                self.stop_agent()  # Over HTTP, only a timeout would tell the agent of a cut.
                while self._serving:
                    await anyio.sleep(0.001)
            for each in self.tallies:
                assert not each.responses - each.requests
                assert set(each.requests.values()) == {1}
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


async def ending(turn, scope):
    with scope:
        try:
            return (await turn).stop_reason
        except ConnectionClosed:
            return "closed"
        except RemoteError as error:
            assert error.code == Code.CANCELLED
            return "refused"
    return "abandoned"


GONE = {"end_turn", "closed", "refused"}
ENDINGS = {
    "cancel the caller": {"end_turn", "abandoned"},
    "session/cancel": {"end_turn", "cancelled"},
    "close the client": {"end_turn", "closed"},
    "stop the agent": GONE,
    "cut": GONE,
    "SIGKILL": GONE,
    "SIGTERM": GONE,
}


async def strike_stubs(scene, seed, dial, fatal):
    editor, scope = Editor(), anyio.CancelScope()
    most = 20 if "SIGKILL" in fatal else 40  # The messages of a turn, as counted at one end or both.
    async with scene.round(seed, dial, most) as (rng, tally), v1.connect(tally, editor) as agent:
        await agent.initialize(protocol_version=1)
        await agent.session_new(cwd="/", mcp_servers=[])
        prompt = partial(agent.session_prompt, session_id="s", prompt=[])
        mild = {"cancel the caller": scope.cancel, "session/cancel": partial(agent.session_cancel, session_id="s")}
        name, fault = rng.choice([*(mild | fatal | {"close the client": agent.connection.close}).items()])
        async with background() as tasks:
            tasks.start_soon(scene.fuse.light, fault)
            ended = await ending(prompt(), scope)
        assert ended in ENDINGS[name]
        assert editor.seen == list(range(STEPS if ended == "end_turn" else len(editor.seen)))
        if name in mild:
            assert await ending(prompt(), anyio.CancelScope()) in ENDINGS["session/cancel"]
            for each in scene.tallies:
                await each.balanced()
    assert editor.running == 0
    return ended


async def strike_toolkit(scene, seed, dial, fatal):
    scope, version = anyio.CancelScope(), 1 + seed % 2
    async with (
        scene.round(seed, dial, 12) as (rng, tally),
        client.connect(tally, protocol=version, permissions=client.allow_all) as agent,
    ):
        session = await agent.new_session("/")
        mild = {"cancel the caller": scope.cancel, "session/cancel": session.cancel}
        name, fault = rng.choice([*(mild | fatal).items()])
        async with background() as tasks:
            tasks.start_soon(scene.fuse.light, fault)
            ended = await ending(session.prompt(rng.choice(["/tool", "/stream 5"])), scope)
        assert ended in ENDINGS[name] | ({"cancelled"} if name == "stop the agent" else set())
        if name in mild:
            again = await session.prompt("again")
            assert (again.stop_reason, again.text) == ("end_turn", "again")
            for each in scene.tallies:
                await each.balanced()
    return ended


async def check_rounds(strike, rounds, report):
    await anyio.wait_all_tasks_blocked()
    baseline, endings = held(), Counter()
    for seed in range(rounds):
        endings[await strike(seed)] += 1
    report(", ".join(f"{count} {name}" for name, count in endings.most_common()))
    assert len(endings) > 1
    assert await settled(baseline) == baseline, [task.name for task in anyio.get_running_tasks()]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("layer", "strike"), [("stubs", strike_stubs), ("toolkit", strike_toolkit)], ids=["stubs", "toolkit"]
)
async def test_faults(kind, layer, strike, sized, report):
    agent = Worker if layer == "stubs" else demo
    scene = Scene(agent)
    async with linked(kind, agent, scene.serve, cuttable=True) as (dial, cut):
        fatal = {"cut": cut, "stop the agent": scene.stop_agent}
        rounds = sized(40, 8) if kind == "http" else sized(150, 30)
        await check_rounds(lambda seed: strike(scene, seed, dial, fatal), rounds, report)


async def test_kills(anyio_backend, sized, report):
    async def dial():
        return spawn(*command("turn", anyio_backend), cwd=ROOT)

    scene = Scene(Worker)
    fatal = {
        each.name: lambda each=each: os.kill(scene.transport.pid, each) for each in (signal.SIGKILL, signal.SIGTERM)
    }
    await check_rounds(lambda seed: strike_stubs(scene, seed, dial, fatal), sized(30, 8), report)
