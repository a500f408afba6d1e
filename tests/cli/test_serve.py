"""`serve`, `bridge` and `demo --listen`, as real processes on loopback."""

import json
import re
import signal
import socket
import sys

import pytest
import trustme

from tests.cli.commands import PUPPET, TOKEN, Program, acpgen, lines, listening, request, wait_until_gone

INITIALIZE = request(0, "initialize", protocolVersion=1)
SHUTTING_DOWN = {"code": -32603, "message": "the server is shutting down"}

both = pytest.mark.parametrize("scheme", ["ws", "http"])


@pytest.fixture(scope="module")
def server():
    options = ["--env", "NAMED", "--env", "GIVEN=a=b", "--limit", "max_body_bytes=100000"]
    with listening("serve", *options, "--", *PUPPET, NAMED="yes", OTHER="secret") as server:
        yield server


class Editor(Program):
    def __init__(self, server, scheme, *options, **env):
        super().__init__("bridge", *options, f"{scheme}://{server.address}", **env)
        self.greeting = self.call(0, "initialize", protocolVersion=1)

    @property
    def agent(self):
        return self.greeting["result"]["pid"]


@both
def test_messages_pass_unchanged_to_a_process_that_ends_with_the_connection(server, scheme):
    with Editor(server, scheme) as editor:
        odd = '{ "id":"é", "method":"not/known", "jsonrpc":"2.0", "extra":[1.0,1e2,12345678901234567890123,"\\ud83d"] }'
        editor.send(odd.encode())
        assert editor.read()["result"]["heard"] == odd

        said = '{"jsonrpc":"2.0",  "method":"_tick","unknown":1.10}\n'
        editor.send(request(1, "_say", text=said, times=5000))
        assert [editor.stdout.readline() for _ in range(5000)] == [said.encode()] * 5000
        assert editor.read()["id"] == 1

        editor.send(request(2, "_say", text='\r\n\n{"jsonrpc":"2.0","method":"_crlf"}\r\n'))
        assert (editor.read()["method"], editor.read()["id"]) == ("_crlf", 2)

        environment = editor.call(3, "_env")["result"]
        assert (environment["NAMED"], environment["GIVEN"]) == ("yes", "a=b")
        assert "PATH" in environment and "OTHER" not in environment and TOKEN not in json.dumps(environment)

        editor.send(request(4, "_large", size=1_000_000))
        editor.stdin.close()
        assert len(editor.read()["result"]["text"]) == 1_000_000
        assert (editor.wait(), editor.stderr.read()) == (0, b"")
    wait_until_gone(editor.agent)


@both
def test_a_crash_reaches_the_editor_and_its_stderr_stays_on_the_server(server, scheme):
    with Editor(server, scheme) as editor:
        editor.send(request(1, "_say", text="a banner \xff\n"))
        while b'"id": 1' not in editor.stdout.readline():
            assert editor.poll() is None
        message = editor.call(2, "_crash")["error"]["message"]
        assert message.endswith("exited with code 3")
        assert editor.wait() == 1
        assert b"last words" not in editor.stderr.read()
    assert any(b"last words" in line for line in server.stderr)


def test_a_refused_message_fails_its_call_alone(server):
    with Editor(server, "http") as editor:
        assert "413" in editor.call(1, "_ping", text="x" * 200_000)["error"]["message"]
        assert "result" in editor.call(2, "_ping")


@both
def test_a_wrong_token_is_refused(server, scheme):
    with Editor(server, scheme, ACPGEN_TOKEN="wrong") as editor:
        assert "401" in editor.greeting["error"]["message"]
        assert editor.wait() == 1
        [line] = editor.stderr.read().splitlines()
        assert b"401" in line


def test_a_server_that_is_not_there():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = acpgen("bridge", f"ws://127.0.0.1:{reserved.getsockname()[1]}/acp", stdin=lines(INITIALIZE))
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "127.0.0.1" in json.loads(done.stdout)["error"]["message"]


def test_a_random_token_and_the_cap_on_processes():
    more = ["--limit", "max_connections=5"]
    with listening("serve", *more, *PUPPET, ACPGEN_TOKEN=None, ACPGEN_MAX_CONNECTIONS="1") as server:
        [token] = re.findall(r"ACPGEN_TOKEN=(\S+)", server.banner)
        with Editor(server, "ws", "--header", f"Authorization: Bearer {token}", ACPGEN_TOKEN=None) as first:
            assert first.agent
            with Editor(server, "ws", ACPGEN_TOKEN=token) as second:
                assert "503" in second.greeting["error"]["message"]


def test_tls_and_origins(tmp_path):
    authority, ca, cert = trustme.CA(), tmp_path / "ca.pem", tmp_path / "cert.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert)
    with listening("serve", "--tls-cert", cert, *PUPPET, ACPGEN_ALLOWED_ORIGINS="https://app.example") as server:
        with Editor(server, "https", "--tls-ca", ca, "-H", "Origin: https://app.example") as editor:
            assert "result" in editor.call(1, "_ping")
        with Editor(server, "wss", "--tls-ca", ca, "-H", "Origin: https://other.example") as editor:
            assert "403" in editor.greeting["error"]["message"]
        with Editor(server, "wss") as editor:
            assert "certificate" in editor.greeting["error"]["message"]


@pytest.mark.parametrize(("scheme", "name"), [("ws", "SIGTERM"), ("http", "SIGINT"), ("ws", "SIGHUP")])
@pytest.mark.posix("sends signals")
def test_stopping_leaves_no_process_and_tells_the_editor(scheme, name):
    with listening("serve", "--limit", "shutdown_timeout=2", *PUPPET) as server, Editor(server, scheme) as editor:
        editor.send(request(1, "_ignore"))
        editor.call(2, "_hang")
        server.send_signal(signal.Signals[name])
        assert editor.read()["error"] == SHUTTING_DOWN
        assert editor.wait() == 1
        server.wait()
        assert b"Traceback" not in server.stderr.read()
        wait_until_gone(editor.agent)


@pytest.mark.parametrize(
    ("limits", "last"),
    [
        pytest.param("shutdown_timeout=9999", "_ping", id="the agent exits"),
        pytest.param(
            "shutdown_timeout=9999 close_grace=0.01 exit_grace=0.01 terminate_grace=0.01", "_hang", id="grace"
        ),
    ],
)
@pytest.mark.posix("sends SIGTERM")
def test_stopping_waits_only_for_the_agents_exit_or_close_grace(limits, last):
    with listening("serve", *PUPPET, ACPGEN_LIMITS=limits) as server, Editor(server, "ws") as editor:
        editor.send(request(1, "_ignore"))
        editor.call(2, last)
        server.terminate()
        assert editor.read()["error"] == SHUTTING_DOWN


@both
def test_a_killed_server_fails_the_open_requests(scheme):
    with listening("serve", *PUPPET) as server, Editor(server, scheme) as editor:
        editor.send(request(1, "_ignore"))
        editor.call(2, "_ping")
        server.kill()
        assert editor.read()["error"]["code"] == -32603
        assert editor.wait() == 1


def say_hello(editor):
    session = editor.call(1, "session/new", cwd="/", mcpServers=[])["result"]["sessionId"]
    editor.send(request(2, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": "hello"}]))
    updates = []
    while "id" not in (message := editor.read()):
        updates.append(message["params"]["update"])
    assert message["result"] == {"stopReason": "end_turn"}
    assert updates[-1]["content"]["text"] == "hello"


@pytest.mark.parametrize("command", [["demo"], ["serve", "acpgen.cli.demo_agent:agent"]])
def test_an_agent_in_process(command):
    with listening(*command) as server, Editor(server, "http") as editor:
        say_hello(editor)


FORKING = """
import multiprocessing, time
from acpgen.agent import Agent

agent = Agent("forking")

@agent.prompt
async def reply(turn):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    child.start()
    child.terminate()
    child.join(20)
    await turn.say(turn.text if child.exitcode == -15 else "the child ignored the signal")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_terminating_a_forked_child_stops_it_and_not_the_server(tmp_path):
    (tmp_path / "forking.py").write_text(FORKING)
    with listening("serve", "forking:agent", PYTHONPATH=str(tmp_path)) as server, Editor(server, "ws") as editor:
        say_hello(editor)
        say_hello(editor)


def test_the_demo_on_stdio():
    with Program("demo") as editor:
        editor.call(0, "initialize", protocolVersion=1)
        say_hello(editor)


def test_options_after_a_python_agent_are_named_as_the_cause():
    done = acpgen("serve", "my_package.main:agent", "--listen", "localhost:0")
    assert done.returncode == 2
    assert b"Put options before my_package.main:agent" in done.stderr
