import subprocess
import sys

import pytest
from click.testing import CliRunner

from acpgen.cli.group import COMMANDS, group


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
    ("line", "cause"),
    [
        ("dmeo", "No such command 'dmeo'"),
        ("--nope", "No such option"),
        ("validate missing.jsonl", "No such file"),
        ("validate --protocol 9 -", "--protocol"),
        ("trace -- cat", "--out"),
        ("trace --out t.jsonl", "agent's command"),
        ("trace --out missing/t.jsonl -- cat", "missing/t.jsonl: No such file"),
        ("trace --out t.jsonl -- no-such-agent", "cannot start 'no-such-agent'"),
        ("serve", "agent's command"),
        ("serve -- no-such-agent", "no-such-agent"),
        ("serve --listen nonsense -- cat", "HOST:PORT"),
        ("serve --env NOT_SET_ANYWHERE -- cat", "NOT_SET_ANYWHERE"),
        ("serve --env ACPGEN_TOKEN -- cat", "never"),
        ("serve --limit max_mesage_bytes=1 -- cat", "max_message_bytes"),
        ("serve --limit idle_timeout=soon -- cat", "idle_timeout"),
        ("serve no_such_module:agent", "no_such_module"),
        ("serve json:nothing", "nothing"),
        ("serve json:dumps", "not an agent"),
        ("bridge localhost", "URL"),
        ("bridge --header nonsense ws://127.0.0.1:1/acp", "NAME: VALUE"),
    ],
)
def test_a_mistake_gets_one_line(line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    done = CliRunner().invoke(group, line.split(), prog_name="acpgen", catch_exceptions=False)
    [message] = done.stderr.splitlines()
    assert done.exit_code != 0 and done.stdout == ""
    assert cause in message
