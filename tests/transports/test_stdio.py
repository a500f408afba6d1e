"""The agent's side of stdio, driven as an editor would: by bytes and signals."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support import notification, prompt, request

HELLO = request("initialize", {"protocolVersion": 1}, 0)


@pytest.fixture
def command(anyio_backend):
    return [sys.executable, str(Path(__file__).with_name("stdio_agent.py")), anyio_backend]


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def gist(line):
    message = json.loads(line)
    if message.get("method") == "session/update":
        return message["params"]["update"]["content"]["text"]
    return message.get("method") or (message["id"], message.get("error", {}).get("code", "ok"))


def converse(command, data):
    done = subprocess.run(command, input=data, capture_output=True, check=True)
    return [gist(line) for line in done.stdout.splitlines()], done.stderr.decode()


@contextmanager
def running(command, text):
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as agent:
        try:
            agent.stdin.write(lines(HELLO, prompt(text)))
            agent.stdin.flush()
            assert gist(agent.stdout.readline()) == (0, "ok")
            assert isinstance(gist(agent.stdout.readline()), str)
            yield agent
        finally:
            agent.kill()


def test_nothing_else_can_corrupt_or_steal_the_protocol(command):
    padding = b"\n" * 300_000
    said, errors = converse(command, lines(HELLO, prompt("noise")) + padding + lines(prompt("echo not stolen", 2)))
    assert set(said) == {(0, "ok"), "stdin gave ''", (1, "ok"), "not stolen", (2, "ok")}
    for noise in ("printed before", "python noise", "c noise", "child noise"):
        assert noise in errors


def test_files_work_as_people_save_them(command, tmp_path):
    text = lines(HELLO, prompt("echo é")).replace(b"\n", b"\r\n\r\n").rstrip()
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbf" + text)
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run(command, stdin=source, stdout=sink, stderr=PIPE, check=True)
    assert [gist(line) for line in (tmp_path / "out").read_bytes().splitlines()] == [(0, "ok"), "é", (1, "ok")]


@pytest.mark.posix("a socket cannot be a standard stream")
def test_one_socket_works_for_both_directions(command):
    ours, theirs = socket.socketpair()
    with ours, subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=PIPE) as agent:
        theirs.close()
        big = "x" * 2_000_000
        ours.sendall(lines(HELLO, prompt(f"echo {big}")))
        ours.shutdown(socket.SHUT_WR)
        with ours.makefile("rb") as replies:
            assert [gist(line) for line in replies] == [(0, "ok"), big, (1, "ok")]
    assert agent.returncode == 0


@pytest.mark.parametrize(("ending", "status"), [("eof", 0), ("interrupt", 130)])
@pytest.mark.posix("needs a pseudo-terminal")
def test_a_terminal_works_and_stays_blocking(command, ending, status):
    import termios

    keyboard, terminal = os.openpty()
    modes = termios.tcgetattr(terminal)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    with (
        subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=PIPE) as agent,
        open(keyboard, "rb") as screen,
    ):
        os.write(keyboard, lines(HELLO))
        assert gist(screen.readline()) == (0, "ok")
        assert os.get_blocking(terminal)
        os.write(keyboard, b"\x04") if ending == "eof" else agent.send_signal(signal.SIGINT)
        assert agent.wait() == status
    os.close(terminal)


def test_end_of_input_fails_calls_but_answers_requests(command):
    said, _ = converse(command, lines(HELLO, prompt("ask")))
    assert said[-2:] == ["ConnectionClosed", (1, "ok")]


@pytest.mark.parametrize("work", ["wait", "thread"])
def test_the_grace_is_bounded(command, work):
    said, _ = converse(
        [*command, '{"close_grace": 0.2, "flush_timeout": 0.2, "cancel_grace": 0.2}'], lines(HELLO, prompt(work))
    )
    assert said[-1] == (1, -32800)


def test_on_close_gets_its_whole_grace(command):
    assert "saved" in converse([*command, '{"cancel_grace": 0.05}'], lines(HELLO, prompt("save")))[1]


def test_end_of_input_is_seen_behind_a_full_queue(command):
    limits = json.dumps({"close_grace": 0.2, "max_requests": 1, "max_incoming": 2})
    said, _ = converse([*command, limits], lines(HELLO, *(prompt("wait", id) for id in range(1, 9))))
    assert sorted(said[2:]) == [(id, -32800) for id in range(1, 9)]


@pytest.mark.parametrize(
    ("work", "number"), [("wait", signal.SIGINT), ("wait", signal.SIGTERM), ("block", signal.SIGINT)]
)
@pytest.mark.posix("sends signals; tests/windows presses Ctrl+C")
def test_one_signal_stops_it(command, work, number):
    with running(command, work) as agent:
        agent.send_signal(number)
        assert agent.wait() == 128 + number
        errors = agent.stderr.read().decode()
    assert "Traceback" not in errors
    assert ("cleaned up" in errors) is (work == "wait")


def test_a_tight_loop_sees_a_cancel(command):
    with running(command, "flood") as agent:
        agent.stdin.write(lines(notification("session/cancel", {"sessionId": "s"})))
        agent.stdin.close()
        *updates, last = agent.stdout
    assert json.loads(last)["result"] == {"stopReason": "cancelled"}
    assert len(updates) < 20_000


def test_it_exits_quietly_when_the_client_stops_reading(command):
    with running(command, "flood") as agent:
        agent.stdout.close()
        assert agent.wait() == 0
        assert b"Traceback" not in agent.stderr.read()


def test_an_oversize_line_is_refused_by_id_and_the_next_is_served(command):
    data = lines(HELLO, prompt("x" * 300_000), notification("_big", {"x": "x" * 9000}), prompt("echo next", 2))
    said, errors = converse([*command, '{"max_message_bytes": 4096}'], data)
    assert said == [(0, "ok"), (1, -32600), "next", (2, "ok")]
    assert "max_message_bytes (4096)" in errors


@pytest.mark.posix("forks")
def test_a_forked_worker_can_be_terminated(command):
    assert converse(command, lines(HELLO, prompt("fork")))[0][1:] == ["worker ended with -15", (1, "ok")]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("level", ["", "debug"])
def test_standard_error_has_tracebacks_and_on_request_the_messages(command, level, monkeypatch):
    monkeypatch.setenv("ACPGEN_LOG", level)
    monkeypatch.setenv("MODEL_API_KEY", "hunter2hunter2")
    said, errors = converse(command, lines(HELLO, prompt("fail")))
    assert said[-1] == (1, -32603)
    assert errors.count("ValueError: the model refused ***") == 1
    assert ('"method":"session/prompt"' in errors) is bool(level)


SIGNALLED_IN_A_THREAD = """
import os, signal, sys, threading
from acpgen.agent import Agent

def interrupt_this_thread():
    os.read(int(sys.argv[1]), 1)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)

threading.Thread(target=interrupt_this_thread, daemon=True).start()
agent = Agent("idle")

@agent.prompt
async def reply(turn): ...

agent.run(backend=sys.argv[2])
"""


@pytest.mark.posix("sends a signal to one thread")
def test_a_signal_that_another_thread_receives_wakes_an_idle_agent(anyio_backend):
    trigger, pull = os.pipe()
    command = [sys.executable, "-c", SIGNALLED_IN_A_THREAD, str(trigger), anyio_backend]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, pass_fds=[trigger]) as agent:
        os.close(trigger)
        agent.stdin.write(lines(HELLO))
        agent.stdin.flush()
        assert gist(agent.stdout.readline()) == (0, "ok")
        os.close(pull)
        assert agent.wait(20) == 130
