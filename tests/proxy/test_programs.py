"""Proxies and `acpgen adapt` as users run them: as programs, mounted, and in front of each kind of target."""

import json
import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from acpgen import v2
from acpgen.agent import Agent
from acpgen.client import connect
from acpgen.proxy import Proxy
from acpgen.rpc import ConnectionClosed, RemoteError, UsageError
from acpgen.server import bearer, listen
from acpgen.transports import spawn
from tests.cli.commands import ACPGEN, acpgen, lines, request
from tests.proxy.wires import hello, prompt

EXAMPLES = Path(__file__).parents[2] / "examples"
DEMO = [*ACPGEN, "demo"]
PROGRAM = """
import asyncio, sys, trio
from acpgen import v2
from acpgen.proxy import Proxy
from acpgen.proxy.adapter import adapt
from acpgen.transports import spawn, stdio

what, library, *agent = sys.argv[1:]
sleep = trio.sleep if library == "trio" else asyncio.sleep
proxy = Proxy(agent)

@proxy.on(v2.methods.SESSION_UPDATE)
async def shout(message):
    await sleep(0)
    if isinstance(update := message.params.update, v2.AgentMessageChunk):
        update.content.text = update.content.text.upper()

async def main():
    await (proxy.serve(stdio()) if what == "proxy" else adapt(stdio(), spawn(*agent), protocol=int(what)))

trio.run(main) if library == "trio" else asyncio.run(main())
"""


def echo_agent(**options):
    agent = Agent("echo", version="1", **options)

    @agent.prompt
    async def echo(turn):
        await turn.say(turn.text)

    return agent


def with_context(target, **options):
    proxy = Proxy(target, **options)

    @proxy.on(v2.methods.SESSION_PROMPT)
    def sign(message):
        message.params.prompt[0].text += f" from {message.caller}"

    return proxy


@pytest.mark.programs
@pytest.mark.anyio
@pytest.mark.parametrize(("what", "version", "said"), [("proxy", 1, "HI"), ("1", 2, "hi"), ("2", 1, "hi")])
async def test_a_program_of_its_own(what, version, said, anyio_backend):
    errors = []
    command = [sys.executable, "-W", "error", "-c", PROGRAM, what, anyio_backend, *DEMO]
    async with connect(command, protocol=version, stderr=errors.append, inherit_env=True) as agent:
        assert (await (await agent.new_session()).prompt("hi")).text == said
    assert errors == []


@pytest.mark.anyio
@pytest.mark.parametrize(("anyio_backend", "version"), [("asyncio", 1), ("asyncio", 2)])
async def test_the_example_adds_context(version):
    async with connect([sys.executable, EXAMPLES / "context_proxy.py", *DEMO], protocol=version) as agent:
        assert (await (await agent.new_session()).prompt("hi")).text.endswith("This project uses tabs.")


@pytest.mark.parametrize("name", ["context_proxy.py", "folder_proxy.py"])
def test_the_examples_are_short(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 15


@pytest.mark.anyio
@pytest.mark.parametrize("scheme", ["url", "ws_url"])
async def test_a_mounted_proxy_keeps_its_callers_apart(scheme, anyio_backend):
    endpoint = with_context(echo_agent()).asgi(authenticate=bearer({"ann": "a-token", "bob": "b-token"}))
    async with listen(endpoint, "127.0.0.1", 0) as listener:
        url = getattr(listener, scheme)
        async with connect(url, token="a-token") as ann, connect(url, token="b-token", protocol=1) as bob:
            assert (await (await ann.new_session()).prompt("hi")).text == "hi from ann"
            assert [len(await peer.list_sessions()) for peer in (ann, bob)] == [1, 0]
        with pytest.raises(ConnectionClosed, match="401"):
            await connect(url)


@pytest.mark.programs
@pytest.mark.anyio
@pytest.mark.parametrize("scheme", ["url", "ws_url"])
async def test_a_proxy_and_the_adapter_reach_a_url(scheme, anyio_backend):
    async with listen(echo_agent(protocols=[1]).asgi(authenticate=bearer("t")), "127.0.0.1", 0) as behind:
        endpoint = with_context(getattr(behind, scheme), token="t").asgi()
        async with (
            listen(endpoint, "127.0.0.1", 0) as front,
            connect([*ACPGEN, "adapt", "--url", getattr(front, scheme)], protocol=2) as agent,
        ):
            assert (await (await agent.new_session()).prompt("hi")).text == "hi from None"


@pytest.mark.anyio
@pytest.mark.parametrize("scheme", ["url", "ws_url"])
async def test_callers_share_an_agent_elsewhere_only_by_leave(scheme):
    callers = bearer({"ann": "a-token", "bob": "b-token"})
    async with listen(echo_agent().asgi(), "127.0.0.1", 0) as behind:
        for target in (behind.ws_url, DEMO, "acpgen demo", spawn(*DEMO)):
            with pytest.raises(UsageError, match="share_sessions=True"):
                Proxy(target).asgi(authenticate=callers)
        endpoint = Proxy(behind.ws_url).asgi(authenticate=callers, share_sessions=True)
        async with listen(endpoint, "127.0.0.1", 0) as front:
            url = getattr(front, scheme)
            async with connect(url, token="a-token") as ann, connect(url, token="b-token") as bob:
                session = await ann.new_session()
                assert [each.session_id for each in await bob.list_sessions()] == [session.id]


@pytest.mark.anyio
async def test_a_mounted_proxy_refuses_other_machines_by_default():
    sent = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(request(0, "initialize", **hello(1))).encode()}

    async def send(event):
        sent.append(event)

    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/", "headers": headers, "client": ("192.0.2.1", 1)}
    await with_context(echo_agent()).asgi()(scope, receive, send)
    assert sent[0]["status"] == 403


@pytest.mark.parametrize("front", [[*ACPGEN, "adapt", "--"], [sys.executable, EXAMPLES / "context_proxy.py"]])
def test_an_agent_that_cannot_start_is_named(front):
    done = subprocess.run(
        [*front, "no-such-agent"], input=lines(request(0, "initialize", **hello(2))), capture_output=True
    )
    assert "no-such-agent" in json.loads(done.stdout)["error"]["message"]
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_an_agent_that_exits_when_asked_for_v2_is_started_again():
    script = """import json, sys
for asked in map(json.loads, sys.stdin):
    assert asked["params"].get("protocolVersion", 1) == 1
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "refusal"}
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)"""
    sent = lines(request(0, "initialize", **hello(2)), request(1, "session/new", cwd="/"))
    done = acpgen("adapt", sys.executable, "-Sc", script, stdin=b"\xef\xbb\xbf" + sent.replace(b"\n", b"\r\n\r\n"))
    answers = [json.loads(line)["result"] for line in done.stdout.splitlines()]
    assert (done.returncode, answers[0]["protocolVersion"], answers[1]) == (0, 2, {"sessionId": "s"})


@pytest.mark.parametrize("arguments", [[], ["--url", "ws://localhost", "agent"], ["--protocol", "3", "agent"]])
def test_a_wrong_command_line_gets_one_line(arguments):
    done = acpgen("adapt", *arguments, stdin=lines(prompt(1)))
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)


@pytest.mark.posix("needs a pseudo-terminal")
def test_in_a_terminal_the_command_runs_for_its_sign_in():
    ours, theirs = os.openpty()
    with open(ours), open(theirs):
        command = [
            *ACPGEN,
            "adapt",
            "--",
            sys.executable,
            "-Sc",
            "import sys; print(sys.argv[1]); sys.exit(3)",
            "login",
        ]
        done = subprocess.run(command, stdin=theirs, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "login\n")


@pytest.mark.anyio
@pytest.mark.parametrize("fails_on", [v2.IdleStateUpdate, object])
async def test_a_v2_turn_ends_though_a_hook_fails_on_its_ending(fails_on):
    proxy = Proxy(echo_agent())

    @proxy.on(v2.methods.SESSION_UPDATE)
    def faulty(message):
        if isinstance(message.params.update, fails_on):
            raise AttributeError

    async with listen(proxy.asgi(), "127.0.0.1", 0) as front, connect(front.ws_url, protocol=2) as agent:
        session = await agent.new_session()
        for _ in range(2):
            with anyio.fail_after(10), pytest.raises(RemoteError, match="hook failed"):
                await session.prompt("hi")


def test_a_proxy_object_is_refused_as_a_target_at_once():
    with pytest.raises(UsageError, match="its command or URL"):
        Proxy(Proxy(DEMO))
