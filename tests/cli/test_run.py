import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

from tests.cli.commands import ACPGEN, TOKEN, Program, acpgen, listening

RUN = [*ACPGEN, "run"]
DEMO = ["--", *ACPGEN, "demo"]
SHOWCASE = ["--", sys.executable, str(Path(__file__).with_name("run_agent.py"))]
OUR_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[mKhl]")


def run(*args, **options):
    done = acpgen("run", *args, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("protocol", "12")
def test_piped_output_is_the_text_alone_and_permissions_are_refused(protocol):
    code, out, err = run("--protocol", protocol, "edit", *SHOWCASE)
    assert (code, out) == (0, "allowed=False\n")
    assert "Refused: Edit app.py" in err


@pytest.mark.parametrize("protocol", "12")
def test_piped_messages_do_not_run_together(protocol):
    assert run("--protocol", protocol, "look", *SHOWCASE)[1] == "Let me look.\nIt is 4.\nYes.\n"


def test_json_lines():
    code, out, _ = run("--json", "--permissions", "allow", "edit", *SHOWCASE)
    *lines, last = map(json.loads, out.splitlines())
    assert (code, last["stopReason"]) == (0, "end_turn")
    assert [line["allowed"] for line in lines if "permission" in line] == [True]
    assert {"type": "text", "text": "allowed=True"} in [line.get("update", {}).get("content") for line in lines]


def test_escape_sequences_do_not_pass_a_pipe():
    _, out, err = run("evil", *SHOWCASE)
    assert out == "a\r\n\\x1b]0;title\\x07\\x9b2J\\x0dover\n"
    assert not {"\x1b", "\x9b"} & set(err + run("--json", "evil", *SHOWCASE)[1])


def test_the_prompt_can_be_a_file_as_users_save_it():
    assert run(*SHOWCASE, stdin="\ufeffé\r\nb\rc\r\n\r\n".encode())[:2] == (0, "<é\nb\nc>\n")


def test_piped_input_follows_the_prompt():
    assert run("Review this", *SHOWCASE, stdin=b"a diff\n") == (0, "<Review this\n\na diff>\n", "")


def test_an_idle_pipe_is_left_out_with_a_note():
    with Program("run", "hi", *DEMO) as script:
        assert (script.stdout.read(), script.wait()) == (b"hi\n", 0)
        assert b"without standard input" in script.stderr.read()


def test_the_agent_inherits_the_environment():
    assert run("env", *SHOWCASE, RUN_TEST_KEY="inherited")[1] == "inherited\n"


def test_files_are_read_only_when_asked_for(tmp_path):
    (tmp_path / "note").write_text("a note")
    assert run("--files", "--cwd", str(tmp_path), "/read note", *DEMO)[1] == "a note\n"
    assert "cannot" in run("--protocol", "1", "--cwd", str(tmp_path), "/read note", *DEMO)[1]


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["crash", *SHOWCASE], 1, r"exited with code 7.*\n  last words"),
        (["quota", *SHOWCASE], 1, r'\(-32603\): {"details": "quota exceeded[ -~]{400,500}\.\.\.\n$'),
        (["fail", *SHOWCASE], 1, r"\(-32603\); -v shows"),
        (["refuse", *SHOWCASE], 1, "Stopped: refusal"),
        (["hi", *SHOWCASE, "--locked"], 1, r"needs sign-in.*\n  key: API key\n.*--login"),
        (["hi", "--", "no-such-agent"], 1, "cannot start 'no-such-agent'"),
        (["hi"], 2, "name one agent"),
        (["hi", "acpgen", "demo"], 2, "put -- before"),
        (DEMO, 2, "give a prompt"),
    ],
)
def test_failures_are_explained(args, code, message):
    status, out, err = run(*args)
    assert (status, out) == (code, "")
    assert re.search(message, err)
    assert "Traceback" not in err


def test_login():
    assert run("--login", "key", "hi", *SHOWCASE, "--locked")[:2] == (0, "<hi>\n")


def test_a_remote_agent_with_a_token_a_header_and_a_private_authority(tmp_path):
    authority, ca, cert = trustme.CA(), tmp_path / "ca.pem", tmp_path / "cert.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert)
    with listening("serve", "--tls-cert", cert, "acpgen.cli.demo_agent:agent") as server:
        assert run("hi", "--url", f"wss://{server.address}", "--tls-ca", ca) == (0, "hi\n", "")
        header = ["-H", f"Authorization: Bearer {TOKEN}"]
        env = {"ACPGEN_TOKEN": "wrong", "ACPGEN_TLS_CA": str(ca)}
        assert run("hi", "--url", f"https://{server.address}", *header, **env) == (0, "hi\n", "")


def test_a_reader_that_leaves_ends_the_run_quietly():
    command = [*RUN, "/stream 1000000000", *DEMO]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(8) == b"token 0 "
        process.stdout.close()
        assert process.stderr.read() == b""


class Terminal:
    def __init__(self, fd, process):
        self.fd, self.process, self.shown, self._seen = fd, process, b"", 0

    def until(self, pattern):
        while not (found := re.compile(pattern.encode()).search(self.shown, self._seen)):
            self.shown += os.read(self.fd, 4096)
        self._seen = found.end()
        return found

    def type(self, text):
        os.write(self.fd, text.encode())


@contextmanager
def terminal(*args):
    ours, theirs = pty.openpty()
    take_terminal = (
        "import os, signal, sys; os.login_tty(0); signal.signal(2, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    )
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-Sc", take_terminal, *RUN, *args], stdin=theirs, env=env) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.terminate()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("protocol", "12")
def test_a_chat_in_a_terminal(protocol):
    with terminal("--protocol", protocol, *SHOWCASE) as tty:
        tty.until(f"ACP v{protocol}(?s:.*)> ")
        tty.type("edit\n1\n")
        tty.until(r"(?s)\[>\] Edit.*\x1b\[31m-b = 2.*\x1b\[32m\+b = 3.*1. Allow.*refuse: ")
        tty.type("\n")
        tty.until("allowed=False(?s:.*)> ")  # What was typed ahead is no answer.
        tty.type("edit\n")
        tty.until("refuse: ")
        tty.type("1\n")
        tty.until("(?s)✓.*line 19.*allowed=True.*> ")
        tty.type("edit\n")
        tty.until("refuse: ")
        tty.type("\x03")
        tty.until("Stopped: cancelled(?s:.*)> ")
        tty.type("form\n")
        for question, answer in [("age: ", "-1"), ("(?s)not a valid.*age: ", "4"), ("size: ", "2")]:
            tty.until(question)
            tty.type(answer + "\n")
        tty.until('(?s){"age":4,"size":"L"}.*> ')
        tty.type("quota\n")
        tty.until("(?s)The turn failed.*quota exceeded.*> ")
        tty.type("evil\n")
        tty.until(r"(?s)\na\r.*x0dover.*> ")
        tty.type("\x04")
        assert tty.process.wait() == 0
        assert not {"\x1b", "\x9b", "\x07"} & set(OUR_ESCAPES.sub("", tty.shown.decode()))


def test_pasted_lines_are_one_prompt():
    with terminal(*SHOWCASE) as tty:
        tty.until(r"(?s)\x1b\[\?2004h.*> ")  # A terminal marks a paste only after this request.
        tty.type("\x1b[200~one\rtwo\x1b[201~\r")
        assert tty.until("<([^>]*)>")[1] == b"one\r\ntwo"


def test_ctrl_c_while_connecting_ends_the_agent():
    silent = "import os, sys; print(f'pid={os.getpid()}', file=sys.stderr, flush=True); sys.stdin.read()"
    with terminal("-v", "--", sys.executable, "-Sc", silent) as tty:
        pid = int(tty.until(r"pid=(\d+)\D")[1])
        tty.until("Connecting")
        tty.type("\x03")
        assert tty.process.wait() == 130
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(("how", "code"), [("twice", 130), ("terminate", 128 + signal.SIGTERM)])
def test_quitting_ends_an_agent_that_is_stuck(how, code):
    with terminal("stuck", *SHOWCASE) as tty:
        pid = int(tty.until(r"pid=(\d+)\r")[1])
        tty.until("Waiting for the agent")
        if how == "twice":
            tty.type("\x03")
            tty.until("again quits")
            tty.type("\x03")
        else:
            tty.process.terminate()
        assert tty.process.wait() == code
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
