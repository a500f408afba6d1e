import itertools
import json
import random
import re
import signal
import stat
import subprocess
import sys
from base64 import b64decode, b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpgen.trace import TraceWriter, read_entries
from tests.cli.commands import ACPGEN, PUPPET, Program, acpgen, lines, notification, request, wait_until_gone
from tests.platforms import CAT, WINDOWS

PRIVATE = 0o666 if WINDOWS else 0o600
"""Windows has no modes: a file has the access rules of its folder."""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "trace.jsonl"


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_bytes_pass_unchanged(out):
    odd = b'\xef\xbb\xbf{ "a" : 1.0 }\r\n\n\nnot json \xff\x00\n' + random.Random(0).randbytes(300_000) + b"no newline"
    done = acpgen("trace", "--out", out, "--", *CAT, stdin=odd)
    assert (done.returncode, done.stdout) == (0, odd)
    assert len(done.stderr.splitlines()) == 21
    assert records(out)[1]["message"] == {"a": 1.0}


def test_it_records_direction_time_and_message_at_once_and_privately(out):
    with Program("trace", "--out", out, "--", *PUPPET) as editor:
        answer = editor.call(0, "initialize", protocolVersion=1)
        header, asked, answered = records(out)
    assert header["acpgenTrace"] == 1
    assert (asked["from"], asked["message"]) == ("client", request(0, "initialize", protocolVersion=1))
    assert (answered["from"], answered["message"]) == ("agent", answer)
    assert header["time"] <= asked["time"] <= answered["time"]
    assert stat.S_IMODE(out.stat().st_mode) == PRIVATE


def test_faults_are_noted_on_stderr(out):
    said = lines(request(0, "initialize", protocolVersion=1), request(1, "session/new", cwd=5, mcpServers=[]))
    done = acpgen("trace", "--out", out, *PUPPET, stdin=said)
    assert b"from the client: session/new: expected a string, got an integer at $.params.cwd" in done.stderr


def test_runs_at_once_share_a_file(out):
    out.touch(0o644)
    with Program("trace", "--out", out, *PUPPET) as first, Program("trace", "--out", out, *PUPPET) as second:
        first.send(request(0, "_ignore"))
        first.call(1, "_ping")
        second.call(0, "_ping")
    assert stat.S_IMODE(out.stat().st_mode) == PRIVATE
    assert acpgen("validate", out).stdout.startswith(b"0 faults in 5 messages")


def test_another_kind_of_file_is_left_alone(out):
    out.write_text("my notes")
    done = acpgen("trace", "--out", out, *CAT)
    assert (done.returncode, out.read_text()) == (1, "my notes")
    assert b"is not a trace" in done.stderr


def test_the_agents_exit_ends_it_with_that_status_and_stderr(out):
    with Program("trace", "--out", out, *PUPPET) as editor:
        editor.send(request(0, "_crash"))
        assert editor.wait() == 3
        assert editor.stderr.read().splitlines() == [b"last words"]


@pytest.mark.posix("needs sh")
def test_a_grandchild_that_holds_the_pipe_does_not_keep_it_running(out):
    with Program("trace", "--out", out, "sh", "-c", "exec 3<&0; cat <&3 4>&1 >/dev/null & echo {}") as editor:
        assert editor.wait() == 0
        assert editor.stdout.read() == b"{}\n"


@pytest.mark.posix("sends signals")
def test_a_signal_reaches_the_agent(out):
    with Program("trace", "--out", out, *PUPPET) as editor:
        pid = editor.call(0, "_ping")["result"]["pid"]
        editor.terminate()
        assert editor.wait() == 128 + signal.SIGTERM
    wait_until_gone(pid)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot tie a child's life to its parent's")
def test_sigkill_reaches_an_agent_that_is_not_reading(out):
    with Program("trace", "--out", out, *PUPPET) as editor:
        pid = editor.call(0, "_hang")["result"]["pid"]
        editor.kill()
    wait_until_gone(pid)


@pytest.mark.posix("needs ulimit")
def test_a_full_disk_spares_the_conversation(out):
    said = lines(*[notification("_tick", text="x" * 1000)] * 100)
    limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *ACPGEN]
    done = subprocess.run([*limited, "trace", "--out", out, *CAT], input=said, capture_output=True)
    assert (done.returncode, done.stdout) == (1, said)
    assert b"the trace stops here" in done.stderr


def recorded(path, *said):
    path.unlink(missing_ok=True)
    writer = TraceWriter(path, "agent")
    written = writer.record("client", said)
    writer.close()
    with path.open("rb") as source:
        read = list(read_entries(source))
    assert [(entry.message, entry.fault) for entry in read] == [(entry.message, entry.fault) for entry in written]
    return read


@pytest.mark.parametrize(
    "line",
    [
        rb'{"mcpServers":[{"env":[{"name":"KEY","value":"hunter2"}]}]}',
        rb'{"mcpServers":[{"headers":[{"name":"Authorization","value":"Bearer hunter2"}]}]}',
        rb'{"env":{"name":"hunter2"},"headers":["X: hunter2"]}',
        rb'{"\u0065nv":"hunter2"}',
        rb'{"env":[{"name":"KEY","value":"hunter2"}],"text":"\ud83d"}',
        rb'{"env":[{"name":"KEY","value":"hunter2"}],"number":1e999}',
        rb'{"env":[{"name":"KEY","value":"hunter2"}],"env":[]}',
        rb'{"env":[{"name":"KEY","value":"hunter2"',
        b"{'env': {'KEY': 'hunter2'}}",
        b'{"env":"hunter2","text":"\xff"}',
        b'{"env":"hunter2","deep":' + b"[" * 5000 + b"]" * 5000 + b"}",
    ],
    ids=lambda line: line[:60],
)
def test_credentials_are_masked(out, line):
    assert len(recorded(out, line)) == 1
    assert b"hunter2" not in out.read_bytes()


SERVER = {"name": "m", "command": "/m", "args": [], "env": [{"name": "KEY", "value": "hunter2"}]}


def failure(data):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Invalid params", "data": data}}


def traced(out, said):
    """The trace of these lines and their echo, and the timeline of the lines themselves."""
    assert acpgen("trace", "--out", out, *CAT, stdin=said).stdout == said
    return out.read_bytes(), acpgen("validate", "--timeline", "-", stdin=said).stdout


def test_credentials_that_an_agent_prints_are_masked(out):
    said = lines(
        b"new session [McpServerStdio(name='m', env=[EnvVariable(name='KEY', value='hunter2')])]",
        b"{ name: 'm', headers: [ { name: 'KEY', value: 'hunter2' } ] }",
        json.dumps({**SERVER, "after": "kept-1"}, indent=2).encode(),
        b'  "env": [\n    {"name": "KEY", "value": "hunter2"}\n  ]',
        b"env: {\n  KEY: 'hunter2'",
        b"  " + json.dumps(notification("_indented", text="kept-2")).encode(),
        failure({"details": f"kept-3 {json.dumps(SERVER)}"}),
        notification("_code", text="env = kept-4"),
    )
    for shown in traced(out, said):
        assert b"hunter2" not in shown
        assert all(b"kept-%d" % number in shown for number in (1, 2, 3, 4))


def test_a_masked_value_stays_masked_wherever_it_comes_again(out):
    secrets = ["Bearer hunter2-token", 'hunter2 "é"', "/hunter2/folder", "end_turn", "short"]
    server = SERVER | {"env": [{"name": "KEY", "value": value} for value in secrets]}
    said = lines(
        request(1, "session/new", cwd="/", mcpServers=[server]),
        b"using hunter2-token, in short",
        failure(f"cannot use {secrets[1]}, or {json.dumps(secrets[1])}"),
        notification("_done", stopReason="end_turn", path="/hunter2/folder/a"),
    )
    for shown in traced(out, said):
        assert b"hunter2" not in shown
        assert b"using ***, in short" in shown and b'{"stopReason":"end_turn","path":"/***/a"}' in shown


def test_masking_keeps_numbers_as_written(out):
    line = b'{"jsonrpc":"2.0","method":"_x","params":{"env":[],"n":[1e999,1.10,%b]}}' % (b"9" * 5000)
    assert acpgen("trace", "--out", out, *CAT, stdin=line).stderr == b""
    assert line in out.read_bytes()


def test_masking_keeps_names_and_forms(out):
    form = {"properties": {"env": {"type": "string"}}}
    [entry] = recorded(out, json.dumps({"env": [{"name": "KEY", "value": "v"}], "form": form}).encode())
    assert json.loads(entry.message) == {"env": [{"name": "KEY", "value": "***"}], "form": form}


PIECES = [b"{", b"}", b'"a"', b":", b",", b"1", b'"from":"agent"', b"\r", b'"\\ud800"', b"\xff", b"[", b"]", b'"env"']


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join), max_size=5))
def test_any_line_makes_one_record_of_its_sender(tmp_path, said):
    entries = recorded(tmp_path / "trace.jsonl", *said)
    assert [entry.sender for entry in entries] == ["client" for line in said if line.strip()]


def update(**members):
    return notification("session/update", sessionId="s", update=members)


@given(cuts=st.sets(st.integers(1, 40), max_size=40), in_terminal=st.booleans())
def test_a_secret_is_masked_however_it_is_split_or_encoded(tmp_path, cuts, in_terminal):
    secret, said = "sk-hunter2-XYZ", []
    whole = f"It is {secret}, again {secret}."
    for start, end in itertools.pairwise([0, *sorted(cuts), None]):
        text = whole[start:end]
        chunk = update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})
        output = update(sessionUpdate="terminal_output_chunk", terminalId="t", data=b64encode(text.encode()).decode())
        said += [output if in_terminal else chunk, update(sessionUpdate="usage_update")]
    entries = recorded(tmp_path / "trace.jsonl", *lines({"env": {"KEY": secret}}, *said).splitlines())
    updates = [json.loads(entry.message)["params"]["update"] for entry in entries[1::2]]
    shown = "".join(b64decode(each["data"]).decode() if in_terminal else each["content"]["text"] for each in updates)
    assert re.fullmatch(r"It is (s|sk|sk-)?\*+, again (s|sk|sk-)?\*+\.", shown)


def test_credentials_in_other_places_and_forms_are_masked(out, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "hunter2-of-the-agent")
    servers = [
        {"name": "a", "url": "https://me:hunter2@example.com/mcp?key=hunter2"},
        {"name": "b", "args": ["--api-key", "hunter2", "--token=hunter2", "postgres://me:hunter2@db", "kept"]},
        {"env": [{"name": "A", "value": "hunterhunter"}, {"name": "B", "value": "hunter2 & a+b"}]},
    ]
    said = lines(
        request(1, "authenticate", methodId="kept-method", _meta={"api-key": "hunter2"}),
        request(2, "session/new", mcpServers=servers),
        notification("_x", word="hunterhunter", link="/?hunter2%20%26%20a%2Bb", basic="aHVudGVyaHVudGVy"),
        notification("_x", text="MODEL_API_KEY=hunter2-of-the-agent"),
    )
    recorded(out, *said.splitlines())
    assert re.findall(rb"hunter|aHVu|kept", out.read_bytes()) == [b"kept", b"kept"]
