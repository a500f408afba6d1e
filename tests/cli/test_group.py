import subprocess
import sys

import pytest
from click.testing import CliRunner

from acpgen.cli.group import COMMANDS, group
from tests.cli.commands import ACPGEN


def test_the_overview_imports_no_command():
    code = "import atexit, sys; from acpgen.cli import main; atexit.register(lambda: print(*sys.modules)); main()"
    *text, modules = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True).splitlines()
    assert all(f"  {name} " in "".join(text) for name in COMMANDS)
    assert {name for name in modules.split() if "acpgen." in name} == {"acpgen.cli", "acpgen.cli.group"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    done = CliRunner().invoke(group, [name, "--help"], prog_name="acpgen")
    assert done.exit_code == 0 and done.stdout.startswith(f"Usage: acpgen {name} ")


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("dmeo", 2, "No such command 'dmeo'"),
        ("--nope", 2, "No such option"),
        ("validate missing.jsonl", 1, "No such file"),
        ("validate --protocol 9 -", 2, "--protocol"),
        ("trace -- cat", 2, "--out"),
        ("trace --out t.jsonl", 2, "agent's command"),
        ("trace --out missing/t.jsonl -- cat", 1, "missing/t.jsonl: No such file"),
        ("trace --out t.jsonl -- no-such-agent", 1, "cannot start 'no-such-agent'"),
        ("serve", 2, "agent's command"),
        ("serve -- no-such-agent", 1, "no-such-agent"),
        ("serve --listen nonsense acpgen.cli.demo_agent:agent", 2, "HOST:PORT"),
        ("serve --env NOT_SET_ANYWHERE -- cat", 2, "NOT_SET_ANYWHERE"),
        ("serve --env ACPGEN_TOKEN -- cat", 2, "never"),
        ("serve --limit max_mesage_bytes=1 -- cat", 2, "max_message_bytes"),
        ("serve --limit idle_timeout=soon -- cat", 2, "idle_timeout"),
        ("serve --limit idle_timeout=-1 -- cat", 2, "above zero"),
        ("serve --allow-origin nonsense acpgen.cli.demo_agent:agent", 2, "not an origin"),
        ("serve no_such_module:agent", 1, "no_such_module"),
        ("serve json:nothing", 1, "nothing"),
        ("serve json:dumps", 1, "not an agent"),
        ("serve unparsable:agent", 1, "unparsable.py:2: SyntaxError"),
        ("serve raising:agent", 1, "raising.py:2: KeyError: 'NOT_SET_ANYWHERE'"),
        ("serve agents/echo.py", 1, "as in agents.echo:agent"),
        ("serve missing.py:bot", 1, "as in missing:bot"),
        ("bridge localhost:8000", 2, "URL"),
        ("bridge --header nonsense ws://127.0.0.1:1/acp", 2, "NAME: VALUE"),
        ("bridge --header é:x ws://127.0.0.1:1/acp", 2, "does not allow"),
        ("run --url http:// hi", 2, "URL"),
        ("run --header A:b hi -- cat", 2, "for --url"),
        ("diff raising.py raising.py", 2, "OLD"),
    ],
)
def test_a_mistake_gets_one_line(line, code, cause, tmp_path, monkeypatch):
    (tmp_path / "unparsable.py").write_text("import os\ndef f(:")
    (tmp_path / "raising.py").write_text("import os\nos.environ['NOT_SET_ANYWHERE']")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    done = CliRunner().invoke(group, line.split(), prog_name="acpgen", catch_exceptions=False)
    [message] = done.stderr.splitlines()
    assert (done.exit_code, done.stdout) == (code, "")
    assert cause in message


@pytest.mark.parametrize(
    ("line", "code", "lines"),
    [('run -- "$@" demo <&-', 2, 1), ('run hi -- "$@" demo <&- >&-', 0, 0), ("validate - <&-", 1, 1)],
)
@pytest.mark.posix("needs sh")
def test_a_closed_standard_stream_counts_as_empty(line, code, lines):
    done = subprocess.run(["sh", "-c", f'"$@" {line}', "sh", *ACPGEN], capture_output=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, lines)
