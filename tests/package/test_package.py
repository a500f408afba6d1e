"""Builds the distribution, and uses it as someone without the checkout would."""

import json
import os
import subprocess
import sys
import tarfile
import venv
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

pytestmark = [pytest.mark.package, pytest.mark.timeout(300)]

ROOT = Path(__file__).parents[2]
OUTSIDE = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH", "VIRTUAL_ENV")}

TYPED = """\
from typing import assert_type

from acpgen import v1, v2
from acpgen.agent import Agent
from acpgen.client import connect
from acpgen.rpc import Limits
from acpgen.server import Endpoint
from acpgen.testing import ScriptedAgent
from acpgen.trace import Checker
from acpgen.transports import ChildProcess, spawn

assert_type(v1.PromptRequest(session_id="s", prompt=[]).session_id, str)
assert_type(v2.TextContent(text="hi").text, str)
assert_type(Limits().max_requests, int)
assert_type(spawn("agent"), ChildProcess)
assert_type(Checker().faults, int)
print(Agent, connect, Endpoint, ScriptedAgent)
v1.TextContent(text=1)
"""


def run(*command, cwd, stdin="", status=0):
    done = subprocess.run(command, cwd=cwd, env=OUTSIDE, input=stdin, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Environment:
    """An empty virtual environment, and a folder to work in."""

    def __init__(self, folder):
        venv.create(folder / "env", symlinks=True)
        self.folder = folder
        self.python = folder / "env/bin/python"

    def install(self, requirement):
        run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            self.python,
            "install",
            "--no-compile",
            requirement,
            cwd=self.folder,
        )

    def acpgen(self, *args, **options):
        return run(self.folder / "env/bin/acpgen", *args, cwd=self.folder, **options)

    def check_without_extras(self):
        code = "import acpgen.v1, acpgen.v2, acpgen.v1_unstable, acpgen.v2_unstable, acpgen.agent, acpgen.client"
        location = run(self.python, "-c", f"{code}; print(acpgen.v1.__file__)", cwd=self.folder).stdout
        assert Path(location).is_relative_to(self.folder)
        self.check_demo()
        for extra, args in [
            ("codegen", ["generate", "--schema", schema(), "--out", "bindings"]),
            ("remote", ["demo", "--listen", "127.0.0.1:0"]),
            ("remote", ["serve", "--listen", "127.0.0.1:0", "--", "cat"]),
        ]:
            [line] = self.acpgen(*args, status=1).stderr.splitlines()
            assert f"'{extra}' extra" in line

    def check_demo(self):
        for version in "12":
            turn = self.acpgen("run", "--protocol", version, "/stream 2", "--", self.python, "-m", "acpgen.cli", "demo")
            assert turn.stdout.split() == ["token", "0", "token", "1"]

    def check_generate(self):
        self.acpgen("generate", "--schema", schema(), "--out", "bindings")
        code = "import bindings; print(bindings.TextContent(text='made').text)"
        assert run(self.python, "-c", code, cwd=self.folder).stdout == "made\n"

    def check_types(self):
        """Each checker must find the one mistake, on the last line, which it can only if it sees the types."""
        (self.folder / "typed.py").write_text(TYPED)
        (self.folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict", "include": ["typed.py"]}')
        last = len(TYPED.splitlines())
        mypy = ["mypy", "--strict", "--output=json", "--python-executable", self.python, "typed.py"]
        found = run(sys.executable, "-m", *mypy, cwd=self.folder, status=1).stdout
        assert [(error["line"], error["code"]) for error in map(json.loads, found.splitlines())] == [(last, "arg-type")]
        pyright = ["pyright", "--outputjson", "--pythonpath", self.python]
        found = json.loads(run(sys.executable, "-m", *pyright, cwd=self.folder, status=1).stdout)["generalDiagnostics"]
        assert [(error["range"]["start"]["line"] + 1, error["rule"]) for error in found] == [
            (last, "reportArgumentType")
        ]


def schema():
    return ROOT / "schema/v1.json"


def test_the_wheel_and_sdist(tmp_path):
    # `build` makes the wheel from the sdist, so this also shows that the sdist is whole.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT, cwd=tmp_path)
    [wheel], [sdist] = tmp_path.glob("dist/*.whl"), tmp_path.glob("dist/*.tar.gz")

    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "NOTICE", "README.md", "schema/pins.toml", "noxfile.py"} <= names
    assert not [name for name in names if "node_modules" in name or "__pycache__" in name]

    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        info = "-".join(wheel.name.split("-")[:2]) + ".dist-info"
        metadata = message_from_bytes(archive.read(f"{info}/METADATA"))
        assert b"Zed Industries" in archive.read(f"{info}/licenses/NOTICE")
        assert b"Apache License" in archive.read(f"{info}/licenses/LICENSE")
    assert {name.partition("/")[0] for name in names} == {"acpgen", info}
    # In a namespace package, pyright looks for the marker in each package below it (PEP 561).
    assert {name.replace("__init__.py", "py.typed") for name in names if name.count("/") == 2} <= set(names)
    assert metadata["License-Expression"] == "Apache-2.0"
    assert metadata["Requires-Python"] == ">=3.11"
    assert metadata["Summary"] and "acpgen" in metadata.get_payload()
    needs = [need for need in metadata.get_all("Requires-Dist") if "extra ==" not in need]
    assert [need.split("<")[0].split(">")[0] for need in needs] == ["anyio", "click", "msgspec", "rapidfuzz", "rich"]

    user = Environment(tmp_path)
    user.install(wheel)
    user.check_without_extras()
    user.check_types()
    user.install(f"{wheel}[all]")
    user.check_demo()
    user.check_generate()


def test_a_git_url(tmp_path):
    # A repository of its own, so that changes which are not yet committed are tested too.
    source = tmp_path / "source"
    run("git", "init", "--quiet", source, cwd=tmp_path)
    git = [
        "git",
        "--git-dir",
        source / ".git",
        "--work-tree",
        ROOT,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@test",
    ]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=test", cwd=ROOT)

    user = Environment(tmp_path)
    user.install(f"acpgen @ git+file://localhost{source}")
    user.check_without_extras()
    user.install(f"acpgen[codegen] @ git+file://localhost{source}")
    user.check_demo()
    user.check_generate()
    user.check_types()
