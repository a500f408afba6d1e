import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from tests.cli.commands import ACPGEN, TOKEN, Program, acpgen, listening

RUN = [*ACPGEN, "run"]
DEMO = ["--", *ACPGEN, "demo"]
SHOWCASE = ["--", sys.executable, str(Path(__file__).with_name("run_agent.py"))]


def run(*args, **options):
    done = acpgen("run", *args, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode().replace(os.linesep, "\n")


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


def test_slow_input_is_waited_for_and_stderr_says_so():
    with Program("run", "Review", *SHOWCASE) as script:
        assert b"--no-stdin" in script.stderr.readline()
        assert script.communicate(b"late")[0] == b"<Review\n\nlate>\n"


@pytest.mark.parametrize(("flags", "out", "code"), [(["--no-stdin"], b"hi\n", 0), (["--timeout", "0.3"], b"", 124)])
def test_an_idle_pipe_can_be_skipped_or_timed_out(flags, out, code):
    with Program("run", *flags, "hi", *DEMO) as script:
        assert (script.stdout.read(), script.wait()) == (out, code)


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
        (["hi", "--model", "huge", *SHOWCASE], 1, "'small', 'large'"),
        (["hi", "--option", "fast=maybe", *SHOWCASE], 1, "cannot be 'maybe'"),
        (["hi", "--option", "fast", *SHOWCASE], 2, "NAME=VALUE"),
        (["hi", "--attach", "no-such-file", *SHOWCASE], 2, "no-such-file"),
        (["hi", "--timeout", "nan", *SHOWCASE], 2, "--timeout must be"),
        (["hi", "--list", "models", *SHOWCASE], 2, "takes no prompt"),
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


@pytest.mark.parametrize("protocol", "12")
def test_a_model_and_options_are_set_and_listed(protocol):
    chosen = ["--protocol", protocol, "--model", "large", "--option", "fast=TRUE"]
    assert json.loads(run("settings", *chosen, *SHOWCASE)[1]) == {"model": "large", "fast": True}
    assert run("--list", "models", *chosen, *SHOWCASE)[1].splitlines() == [
        "small\t\tSmall\t",
        "large\tcurrent\tLarge\t",
    ]
    assert run("--list", "options", *chosen, *SHOWCASE)[1].splitlines()[1] == "fast\ttrue\ttrue, false\tFast"


def test_sessions_are_listed_and_listing_models_leaves_none_behind(tmp_path):
    store = {"RUN_TEST_STORE": str(tmp_path / "sessions.db")}
    run("--list", "models", *SHOWCASE, **store)
    session = json.loads(run("--json", "my title", *SHOWCASE, **store)[1].splitlines()[-1])["sessionId"]
    listed = json.loads(run("--list", "sessions", "--json", *SHOWCASE, **store)[1])
    assert (listed["sessionId"], listed["title"]) == (session, "my title")


def test_attachments_go_with_the_prompt(tmp_path):
    (text := tmp_path / "a.txt").write_text("a note")
    (image := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    out = run("blocks", "--attach", text, "--attach", image, *SHOWCASE)[1]
    assert out == "TextContent EmbeddedResource ImageContent\n"


def test_json_ends_with_the_usage_and_meta_of_the_turn():
    ending = {"stopReason": "end_turn", "usage": {"inputTokens": 2, "outputTokens": 1, "totalTokens": 3}}
    results = [{"protocolVersion": 1}, {"sessionId": "s"}, ending | {"_meta": {"a": 1}}]
    agent = f"""import json
for result in {results}:
    print(json.dumps({{"jsonrpc": "2.0", "id": json.loads(input())["id"], "result": result}}), flush=True)
input()"""
    out = run("--json", "--protocol", "1", "hi", "--", sys.executable, "-Sc", agent)[1]
    assert json.loads(out.splitlines()[-1]) == {"sessionId": "s", **ending, "meta": {"a": 1}}


@pytest.mark.parametrize(
    ("agent", "out"), [(SHOWCASE, "started\n"), (["--", sys.executable, "-Sc", "import sys; sys.stdin.read()"], "")]
)
def test_a_timeout_ends_a_turn_or_a_silent_agent(agent, out):
    code, printed, err = run("--timeout", "3" if out else "0.5", "wait", *agent)
    assert (code, "Timed out" in err) == (124, True)
    assert printed in (out, "")  # A busy machine may not get as far as the turn.


def test_the_debug_log_shows_the_messages():
    code, out, err = run("hi", *DEMO, ACPGEN_LOG="debug")
    assert (code, out, '"method":"session/prompt"' in err) == (0, "hi\n", True)


def test_output_is_utf_8_whatever_the_code_page():
    line = json.dumps({"jsonrpc": "2.0", "method": "_x", "params": {"text": "日本語"}}).encode()
    assert "日本語".encode() in acpgen("validate", "--timeline", "-", stdin=line, PYTHONIOENCODING="cp1252").stdout
