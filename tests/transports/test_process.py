"""The client's side of stdio."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest

from acpgen import v1
from acpgen.rpc import ConnectionClosed, Limits, ProcessError, ProtocolError
from acpgen.transports import descriptors, launch, spawn
from tests.platforms import WINDOWS, wait_until_gone

pytestmark = pytest.mark.anyio

AGENT = (sys.executable, Path(__file__).with_name("stdio_agent.py"), "asyncio")


class Listener(v1.Client):
    def __init__(self):
        self.said = []
        self.heard = anyio.Event()

    async def session_update(self, params):
        self.said.append(params.update.content.text)
        self.heard.set()

    def ask(self, text):
        return self.agent.session_prompt(session_id="s", prompt=[v1.TextContent(text=text)])


@asynccontextmanager
async def talking(child, **limits):
    client = Listener()
    async with v1.connect(child, client, limits=Limits(**limits)) as agent:
        await agent.initialize(protocol_version=1)
        yield client


async def gone(pid):
    """Return once the process has ended. A signal takes effect a moment after it is sent."""
    await anyio.to_thread.run_sync(wait_until_gone, pid)
    return True


@pytest.fixture(params=["threads"] if WINDOWS else ["polled", "threads"])
def io_mode(request, monkeypatch):
    """Threads are how Windows pipes are read and written."""
    monkeypatch.setattr(descriptors, "CAN_POLL", request.param == "polled")


async def test_large_messages_cross_and_closing_ends_the_process_cleanly(io_mode):
    child, text = spawn(*AGENT), "é" * 2_000_000
    async with talking(child, exit_grace=60) as client:
        await client.ask(f"echo {text}")
        assert (client.said, child.exit_code) == ([text], None)
    assert await child.wait() == 0
    with pytest.raises(ConnectionClosed):
        await client.agent.session_cancel(session_id="s")


@pytest.mark.posix("sends signals")
async def test_a_stubborn_agent_gets_sigterm_and_then_is_killed():
    errors = []
    child = spawn(*AGENT, stderr=errors.append)
    async with talking(child, exit_grace=0.05, terminate_grace=1) as client, anyio.create_task_group() as tasks:
        tasks.start_soon(client.ask, "stubborn")
        await client.heard.wait()
        tasks.cancel_scope.cancel()
    assert (child.exit_code, errors[-1]) == (-9, "got SIGTERM")


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot follow a process that leaves the group")
@pytest.mark.parametrize("cancelled", [False, True])
async def test_no_grandchild_is_left_even_in_another_session(cancelled):
    with anyio.CancelScope() as scope:
        async with talking(spawn(*AGENT)) as client:
            await client.ask("children")
            if cancelled:
                scope.cancel()
                await anyio.sleep_forever()
    assert [await gone(int(pid)) for pid in client.said[0].split()] == [True, True]


async def test_a_death_fails_the_call_after_the_last_update(io_mode):
    async with talking(spawn(*AGENT)) as client:
        with pytest.raises(ProcessError, match="exited with code 3") as raised:
            await client.ask("die")
        assert (client.said, raised.value.stderr) == (["last words"], ("printed before the connection",))
        with pytest.raises(ProcessError):
            await client.ask("echo again")


@pytest.mark.posix("needs sh")
async def test_a_death_is_seen_while_a_grandchild_holds_the_pipes(io_mode):
    script = "trap '' TERM; exec 3<&0; sleep 600 <&3 & echo $! >&2; read line; printf 'no \\033[2Jkey' >&2; exit 7"
    async with v1.connect(spawn("sh", "-c", script)) as agent:
        with pytest.raises(ProcessError) as raised:
            await agent.initialize(protocol_version=1)
    assert raised.value.exit_code == 7
    assert "no \\x1b[2Jkey" in str(raised.value)
    assert await gone(int(raised.value.stderr[0]))


@pytest.mark.posix("needs sh")
async def test_a_process_can_outlive_its_connection():
    child = spawn("sh", "-c", "exec >&-; exec sleep 600")
    async with v1.connect(child, limits=Limits(exit_grace=0.01)) as agent:
        with pytest.raises(ProcessError, match="closed its standard output"):
            await agent.initialize(protocol_version=1)
        assert await child.wait() == -15


def open_descriptors():
    found = 0
    for fd in range(1024):
        with suppress(OSError):
            found += bool(os.fstat(fd))
    return found


@pytest.mark.parametrize("child", [lambda: spawn("no-such-agent"), lambda: spawn("sh", cwd="/no-such-folder")])
async def test_failing_to_start_names_the_cause_and_leaks_nothing(child):
    before = open_descriptors()
    with pytest.raises(ProcessError, match=r"cannot start .*no-such-"):
        async with v1.connect(child()):
            pass
    assert open_descriptors() <= before


@pytest.mark.parametrize("handler", [None, lambda line: 1 / len(line.replace("printed before the connection", ""))])
async def test_stderr_is_drained_whatever_its_handler_does(handler):
    async with talking(spawn(*AGENT, stderr=handler)) as client:
        assert (await client.ask("stderr")).stop_reason == "end_turn"


@pytest.mark.parametrize("inherit", [False, True])
async def test_secrets_stay_out_of_the_environment_unless_asked(inherit, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    async with talking(spawn(*AGENT, env={"MINE": "1"}, inherit_env=inherit)) as client:
        await client.ask("env")
    env = json.loads(client.said[0])
    assert (env["MINE"], env["PATH"], "API_KEY" in env) == ("1", os.environ["PATH"], inherit)


async def test_an_oversize_response_fails_its_call():
    script = """input(); print('{"result":{"pad":"%09000d"},"jsonrpc":"2.0","id":0}' % 0); input()"""
    async with v1.connect(spawn(sys.executable, "-Suc", script), limits=Limits(max_message_bytes=2000)) as agent:
        with pytest.raises(ProtocolError, match="max_message_bytes"):
            await agent.initialize(protocol_version=1)


def test_the_end_of_asyncio_run_closes_a_child_in_a_background_task():
    async def main():
        child, ready = spawn(*AGENT), asyncio.Event()

        async def hold():
            async with talking(child):
                ready.set()
                await asyncio.Future()

        task = asyncio.create_task(hold())
        await ready.wait()
        return child, task

    child, task = asyncio.run(main())
    assert (child.exit_code, task.cancelled()) == (0, True)


def test_a_child_gets_what_it_needs_to_reach_the_network(monkeypatch):
    needed = {"HTTPS_PROXY": "a", "http_proxy": "b", "NO_PROXY": "c", "SSL_CERT_FILE": "d", "NODE_EXTRA_CA_CERTS": "e"}
    for name, value in needed.items():
        monkeypatch.setenv(name, value)
    assert {
        (name.upper() if WINDOWS else name, value) for name, value in needed.items()
    } <= launch.child_environment().items()
    assert "http_proxy" not in launch.child_environment({"HTTP_PROXY": "mine"})


def test_a_windows_command_line_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(launch, "WINDOWS", False)
    assert launch.split_command(r"a\ b 'c d' #e") == ["a b", "c d", "#e"]
    monkeypatch.setattr(launch, "WINDOWS", True)
    assert launch.split_command(r""""C:\a b\python.exe" C:\it's.py""") == [r"C:\a b\python.exe", "C:\\it's.py"]


async def test_the_stderr_handler_runs_in_a_task():
    times = []
    async with talking(spawn(*AGENT, stderr=lambda line: times.append(anyio.current_time()))):
        pass
    assert len(times) == 1
