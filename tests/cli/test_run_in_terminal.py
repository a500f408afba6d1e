"""`acpgen run` as a person at a terminal sees it."""

import os
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from acpgen.cli.run._markdown import split_finished
from tests.cli.test_run import RUN, SHOWCASE

pty = pytest.importorskip("pty", reason="Windows has no pseudo-terminals", exc_type=ImportError)

OUR_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[mKhlAJ]")


class Terminal:
    def __init__(self, fd, process):
        self.fd, self.process, self.shown, self._seen = fd, process, b"", 0

    def until(self, pattern):
        while not (found := re.compile(pattern.encode()).search(self.shown, self._seen)):
            assert select.select([self.fd], [], [], 15)[0], self.shown[self._seen :]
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
        for question, answer in [("age: ", "-1"), ("(?s)at least 0.*age: ", "4"), ("size: ", "2"), ("Send it", "y")]:
            tty.until(question)
            tty.type(answer + "\n")
        tty.until('(?s){"age":4,"size":"L"}.*> ')
        tty.type("quota\n")
        tty.until("(?s)The turn failed.*quota exceeded.*> ")
        tty.type("evil\n")
        tty.until(r"(?s)(\b|\[2K)a\r.*x0dover.*> ")  # A line may begin by erasing the one before it.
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


def test_markdown_is_rendered_and_nothing_in_it_is_lost():
    with terminal("markdown", *SHOWCASE) as tty:
        for part in ("Title", r"\x1b\[1mbold", "List<T>", "https://example.com/a", r"\\x0d\r\na second line", "code"):
            tty.until(part)
        assert tty.process.wait() == 0


@pytest.mark.parametrize(
    "block",
    [
        "word " * 400,
        "a line\n" * 40,
        "1. item\n" * 40,
        "```\n" + "*x*\n" * 40,
        "| a | b |\n|-|-|\n" + "| c | d |\n" * 40,
    ],
    ids=["words", "lines", "list", "code", "table"],
)
def test_a_long_block_is_printed_in_parts_that_keep_its_form(block):
    rest, parts = "", []
    for character in block:
        done, rest, _ = split_finished(rest + character, 10, 200)
        parts += [done] * bool(done)
        assert len(rest) <= 200 and rest.count("\n") <= 10
    head = {"`": "```\n", "|": "| a | b |\n|-|-|\n"}.get(block[0], "")
    assert all(part.startswith(head) for part in [*parts, rest])
    assert " ".join(part.removeprefix(head) for part in [*parts, rest]).split() == block.removeprefix(head).split()


def test_text_after_a_long_block_of_code_is_not_code():
    assert split_finished("```\n" + "code\n" * 20 + "```\n\nProse", 10, 200)[1] == "Prose"


def test_what_the_agent_says_between_turns_shows_at_once_above_what_is_being_typed(tmp_path):
    with terminal("--cwd", tmp_path, *SHOWCASE) as tty:
        tty.until("> ")
        tty.type("later\n")
        tty.until("later(?s:.*)> ")
        tty.type("half")
        tty.until("half")
        (tmp_path / "speak").touch()
        tty.until(r"with no line feed\r\n> half")
        tty.type(" typed\n")
        tty.until("<half typed>")


def test_a_permission_request_hides_nothing_and_says_who_asks_and_what_lasts():
    with terminal("hidden", *SHOWCASE) as tty:
        tty.until(r"(?s)showcase asks: Run a\\u202eb\\u200bc\\U000e0041d\\u3164.*Always.*\(lasts.*refuse: ")
        assert not set("\u202e\u200b\U000e0041\u3164") & set(tty.shown.decode())


@pytest.mark.parametrize(("last", "sent"), [("y", '"content":{"name":"Grace"}'), ("n", '"decline"')])
def test_a_form_is_checked_and_reviewed_before_it_is_sent(last, sent):
    with terminal("name", *SHOWCASE) as tty:
        for question, answer in [
            ("(?s)showcase asks: Who.*name: ", "Al"),
            ("(?s)at least 3 characters.*name: ", "Ada"),
            ("mail: ", "nowhere"),
            ("(?s)an email address.*mail: ", "ada@example.com"),
            ('(?s)will get.*"Ada".*"ada@example.com".*Send it.*: ', "e"),
            (r'name \["Ada"\]: ', "Grace"),
            ("for none]: ", "-"),
            ('(?s)"Grace".*nothing.*Send it.*: ', last),
        ]:
            tty.until(question)
            tty.type(answer + "\n")
        tty.until(sent)
