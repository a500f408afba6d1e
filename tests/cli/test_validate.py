import io
import tracemalloc
from codecs import BOM_UTF8

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from acpgen.cli.group import group
from acpgen.trace import Checker, Timeline, read_entries
from tests.cli.commands import lines, notification, request, result

V1 = [request(0, "initialize", protocolVersion=1), result(0, protocolVersion=1)]
INFO = {"name": "test", "version": "1"}
V2 = [request(0, "initialize", protocolVersion=2, info=INFO), result(0, protocolVersion=2, info=INFO)]
PROMPT = request(1, "session/prompt", sessionId="s", prompt=[{"type": "text", "text": "hi"}])


def chunk(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return notification("session/update", sessionId="s", update=update)


def traced(*turns):
    header = {"acpgenTrace": 1, "run": 7, "time": 100.0}
    return [header, *({"run": 7, "time": 100.0 + n, "from": who, "message": m} for n, (who, m) in enumerate(turns))]


def validate(data, *options):
    done = CliRunner().invoke(group, ["validate", *options, "-"], input=data, catch_exceptions=False)
    return done.exit_code, done.output.replace("<stdin>:", "").splitlines()


def test_a_sound_conversation():
    data = lines(*V1, PROMPT, chunk("hi"), notification("_acme/tick"), result(1, stopReason="end_turn"))
    status, [summary] = validate(data)
    assert status == 0
    assert summary.startswith("0 faults in 6 messages, checked as v1; 1 of unknown type")


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (chunk(5), "session/update: expected a string, got an integer at $.params.update.content.text"),
        (result(1), "session/prompt response: a required member is missing at $.result.stopReason"),
        # A receiver would repair this one.
        (request(2, "session/new", cwd="/", mcpServers=[7]), "at $.params.mcpServers[0]"),
        (request(2, "session/promt"), "session/promt: v1 has no such method"),
        (request(2, "session/fork"), "only in the unstable schema"),
        (notification("session/new", cwd="/", mcpServers=[]), "a request needs an id"),
        (request(2, "session/cancel", sessionId="s"), "a notification has no id"),
        (notification("$/cancel_request"), "at $.params.requestId"),
        ({"jsonrpc": "2.0", "id": 1, "error": {"code": "x", "message": ""}}, "at $.error.code"),
        ({"jsonrpc": "2.0", "id": 1}, "exactly one of result and error"),
        ({"id": 1, "result": {"stopReason": "end_turn"}}, "at $.jsonrpc"),
        ([PROMPT], "batches are not supported"),
        (b"Starting up...", "not valid JSON"),
        (b'{"jsonrpc":"2.0","method":"_x","params":"\xff"}', "not valid UTF-8"),
        (b"[" * 2_000_000, "nested too deeply"),
        (notification("\x1b[2J\n"), r"\x1b[2J\n: v1 has no such method"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_reported_with_line_method_and_path(message, fault):
    status, [line, summary] = validate(lines(*V1, PROMPT, message))
    assert (status, summary[:22]) == (1, "1 fault in 4 messages,")
    assert line.startswith("4: ") and fault in line


def test_the_handshake_or_the_option_picks_the_version():
    turn = [PROMPT, result(1, messageId="m")]
    assert validate(lines(*V2, *turn)) == (0, ["0 faults in 4 messages, checked as v2"])
    assert validate(lines(V2[0], V1[1], *turn))[0] == 1
    assert validate(lines(*turn))[0] == 1
    assert validate(lines(*turn), "--protocol", "2")[0] == 0
    assert validate(lines(request(2, "session/fork", sessionId="s", cwd="/")), "--unstable")[0] == 0


@pytest.mark.parametrize("order", [1, -1])
def test_plain_lines_may_use_one_id_in_both_directions(order):
    write = request(1, "fs/write_text_file", sessionId="s", path="/a", content="")
    assert validate(lines(PROMPT, write, *[result(1), result(1, stopReason="end_turn")][::order]))[0] == 0


def test_a_trace_also_shows_faults_of_direction_and_id():
    turns = [("client", chunk("hi")), ("client", PROMPT), ("client", PROMPT), ("client", result(1))]
    assert validate(lines(*traced(*turns)))[1][:-1] == [
        "2: session/update: only the agent may send this method at $.method",
        "4: session/prompt: an open request already has this id at $.id",
        "5: no open request has this id at $.id",
    ]


def test_each_header_starts_a_run_even_with_an_id_seen_before():
    run = traced(("client", V1[0]), ("agent", V1[1]))
    assert validate(lines(*run[:2], *run)) == (0, ["0 faults in 3 messages, checked as v1"])


@pytest.mark.parametrize("messages", [[*V1, chunk(5)], traced(("client", V1[0]), ("agent", chunk(5)))])
def test_a_byte_order_mark_crlf_and_blank_lines_change_nothing(messages):
    clean = lines(*messages)
    assert validate(BOM_UTF8 + clean.replace(b"\n", b"\r\n") + b"\r\n \n") == validate(clean)
    assert validate(clean.replace(b"\n", b"\n\n"))[1][0] == "5" + validate(clean)[1][0][1:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lines(*V1).decode().encode("utf-16"), "UTF-16"),
        (lines({"acpgenTrace": 2}), "format"),
        (b"[\n  {}\n]", "indented"),
        (b'\n \n{\n  "id": 1\n}', "indented"),
        (b"\n", "no messages"),
    ],
)
def test_a_file_that_cannot_be_read_gets_one_line(data, cause):
    status, [line] = validate(data)
    assert status == 1 and cause in line


def test_the_timeline():
    server = {"name": "m", "command": "/m", "args": [], "env": [{"name": "KEY", "value": "hunter2"}]}
    turns = [
        ("client", PROMPT),
        *(("agent", chunk(text)) for text in ("Hel", "lo\x1b[2J\x9b", "\n")),
        ("agent", result(1, stopReason="end_turn")),
        ("client", request(2, "session/new", cwd="/", mcpServers=[server])),
    ]
    rows = [" ".join(row.split()) for row in validate(lines(*traced(*turns)), "--timeline")[1]]
    assert rows[1:3] == [
        r'3 1.000s client <- agent session/update agent_message_chunk x3 "Hello\u001b[2J\x9b\n"',
        '6 4.000s client <- agent session/prompt #1 result {"stopReason":"end_turn"}',
    ]
    assert '"value":"***"' in rows[3]


def test_memory_does_not_grow_with_the_file():
    def peak(count):
        source = io.BytesIO(b"".join(b'{"jsonrpc":"2.0","id":%d,"method":"_x"}\n' % n for n in range(count)))
        checker = Checker()
        tracemalloc.start()
        try:
            for entry in read_entries(source):
                checker.check(entry)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(45_000) < 1.5 * peak(15_000)


KEYS = st.sampled_from(["id", "method", "params", "result", "error", "from", "message", "update", "protocolVersion"])
VALUES = st.recursive(
    st.sampled_from(
        [None, 0, 1, 2, -1, 1.5, True, "initialize", "session/update", "client", "agent", "\ud800", "\x1b"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), max_size=5), st.sampled_from([{}, {"jsonrpc": "2.0"}]))
def test_any_json_gets_a_verdict_and_a_safe_row(messages, base):
    rows = []
    checker, timeline = Checker(), Timeline(rows.append)
    for entry in read_entries(io.BytesIO(lines(*(base | message for message in messages)))):
        timeline.add(checker.check(entry))
    assert checker.messages == len(rows) == len(messages)
    assert all(row.isprintable() for row in rows)
