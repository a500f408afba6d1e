import signal
import subprocess
import sys
import threading
from _thread import interrupt_main

import anyio
import pytest
from anyio.from_thread import BlockingPortal

from acpgen import client, v2
from acpgen.cli.demo_agent import agent as demo
from acpgen.client import blocking
from acpgen.rpc import ConnectionClosed, ProcessError, RemoteError, UsageError
from acpgen.testing import Hang, ScriptedAgent
from tests.platforms import is_running


@pytest.mark.parametrize("protocol", [1, 2])
def test_prompt_and_stream(protocol):
    threads = threading.active_count()
    with blocking.connect(demo, protocol=protocol, permissions=client.allow_all) as agent:
        session = agent.new_session()
        assert session.prompt("/tool").tool_calls[0].status == "completed"
        stream = session.stream("/stream 3000")
        assert [update.content.text for update in stream] == [f"token {number} " for number in range(3000)]
        assert stream.turn.text == session.view.messages[-1].text
        with pytest.raises(RemoteError):
            session.prompt("/fail")
        assert agent.run(lambda aio: aio.stubs.session_list()).sessions
    assert threading.active_count() == threads
    with pytest.raises(ConnectionClosed):
        session.prompt("late")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_it_works_where_a_loop_is_running(backend):
    async def cell():
        agent = blocking.connect(demo)
        try:
            return agent.new_session().prompt("Hello").text
        finally:
            agent.close()

    assert anyio.run(cell, backend=backend) == "Hello"


def test_break_and_ctrl_c_cancel_the_turn():
    def interrupt(session, update):
        if isinstance(update, v2.AgentMessageChunk) and update.content.text == "interrupt":
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with blocking.connect(ScriptedAgent(["a", Hang()], ["interrupt", Hang()], "c"), on_update=interrupt) as agent:
            session = agent.new_session()
            for _ in session.stream("one"):
                break
            with pytest.raises(KeyboardInterrupt):
                session.prompt("two")
            assert session.prompt("three").text == "c"
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_while_the_call_is_being_handed_over_cancels_the_turn(monkeypatch):
    def start_and_interrupt(portal, function):
        monkeypatch.undo()
        portal.start_task_soon(function)
        assert started.wait(30)
        raise KeyboardInterrupt

    started = threading.Event()
    listener = lambda _, update: isinstance(update, v2.AgentMessageChunk) and started.set()  # noqa: E731
    with blocking.connect(ScriptedAgent(["a", Hang()], "b"), on_update=listener) as agent:
        session = agent.new_session()
        monkeypatch.setattr(BlockingPortal, "start_task_soon", start_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            session.prompt("one")
        assert session.prompt("two").text == "b"


def test_ctrl_c_that_does_not_wake_the_waiting_thread_is_noticed():
    """That is how it always arrives on Windows."""
    listener = lambda _, update: isinstance(update, v2.AgentMessageChunk) and interrupt_main()  # noqa: E731
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with blocking.connect(ScriptedAgent(["a", Hang()]), on_update=listener) as agent:
            session = agent.new_session()
            with pytest.raises(KeyboardInterrupt):
                session.prompt("one")
            session.wait()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_callback_that_would_block_the_client_is_refused():
    with blocking.connect(demo, permissions=lambda asked: session.cancel()) as agent:
        session = agent.new_session()
        with pytest.raises(UsageError, match="callback"):
            session.prompt("/tool")


def test_a_connection_that_is_never_closed_ends_its_agent_at_exit():
    script = (
        "import sys; from acpgen.client.blocking import connect\n"
        "agent = connect([sys.executable, '-m', 'acpgen.cli', 'demo'])\n"
        "print(agent.aio.stubs.connection.transport.pid)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not is_running(int(done.stdout))


def test_a_failed_connect_leaves_no_thread():
    threads = set(threading.enumerate())
    with pytest.raises(ProcessError):
        blocking.connect(["no-such-agent"])
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("name", ["Session", "AgentConnection"])
def test_every_async_method_has_a_blocking_form(name):
    kind = getattr(client, name)
    public = {key for key in dir(kind) if key[0] != "_" and callable(getattr(kind, key))}
    assert public - {"open", "aclose"} <= set(dir(getattr(blocking, name)))
