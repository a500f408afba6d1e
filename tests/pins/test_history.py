"""Moves the pins of a copy of this repository to invented releases, and uses the toolkit there."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from acpgen.codegen import output, repo, schema
from tests.pins import inventions

pytestmark = [pytest.mark.history, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]


@pytest.fixture
def root(tmp_path):
    for name in ("schema", "generated", "docs/reference", "runtime", "toolkit", "tests/pins", "tests/codegen"):
        shutil.copytree(ROOT / name, tmp_path / "copy" / name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "copy"


def move(root, pins, invent=None, start=""):
    """Move some pins to their current schemas, or to those with the suffix `start`, as changed by `invent`."""
    sources = []
    for name in pins:
        invented = schema.load(ROOT / "schema" / f"{name}{start}.json")
        if invent:
            invent(invented)
        (root.parent / f"{name}.json").write_text(json.dumps(invented))
        sources += ["--from", str(root.parent / f"{name}.json")]
    return CliRunner().invoke(repo.main, ["--root", str(root), "schema", *pins, *sources], catch_exceptions=False)


def run(root, *arguments):
    paths = os.pathsep.join(str(root / name) for name in ("generated", "runtime", "toolkit", "."))
    done = subprocess.run(
        [sys.executable, *arguments], cwd=root, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def snapshot(root):
    return {name: (root / name).read_bytes() for name in output.contents(root)}


@pytest.mark.parametrize("pins", [["v1", "v2"], ["v1"], ["v2"]], ids="+".join)
def test_additions_reach_users_with_no_edit(root, pins):
    moved = move(root, pins, inventions.additions)
    assert moved.exit_code == 0, moved.output
    for unshared in ("method session/pin", "variant MoodUpdate", "member TextContent.language", "value 'test'"):
        assert (f"NEW  only {pins[0]}: {unshared}" in moved.output) == (len(pins) == 1)
    run(root, "tests/pins/additions.py")
    run(root, "-m", "pytest", "-q", "--import-mode=importlib", "tests/codegen/test_round_trip.py")


def test_additions_to_what_the_toolkit_builds_reach_users_with_no_edit(root):
    moved = move(root, ["v1", "v2"], inventions.members)
    assert moved.exit_code == 0, moved.output
    run(root, "tests/pins/members.py")


def test_a_promotion_from_unstable_reaches_users_with_no_edit(root):
    moved = move(root, ["v1", "v2"], start="_unstable")
    assert moved.exit_code == 0, moved.output
    run(root, "tests/pins/promotions.py")


@pytest.mark.parametrize(
    ("pins", "invent", "named"),
    [
        (["v2"], inventions.renamed("ImageContent", "data", "bytes"), "no source for the required member 'bytes'"),
        (["v1", "v2"], inventions.renamed("TextContent", "text", "body"), "v2: removed TextContent.text"),
        (["v1"], inventions.renamed("ReadTextFileRequest", "limit", "count"), "v1: removed ReadTextFileRequest.limit"),
        (["v1"], inventions.renamed("ToolCall", "rawOutput", "output"), "v1: removed ToolCall.raw_output"),
        (["v2"], inventions.renamed_value("ToolCallStatus", "in_progress", "running"), "Literal['in_progress']"),
    ],
    ids=["by the conversions", "by a turn", "by the type check", "as a rename", "as a string in the toolkit"],
)
def test_a_breaking_change_is_refused_by_name_and_changes_nothing(root, pins, invent, named):
    before = snapshot(root)
    moved = move(root, pins, invent)
    assert moved.exit_code == 1
    assert named in moved.output
    assert snapshot(root) == before


def test_a_breaking_change_to_what_the_toolkit_does_not_use_is_followed_and_earlier_history_replays(root):
    run(root, "tests/pins/stored.py", "write", root.parent)
    moved = move(root, ["v1", "v2"], inventions.breaks)
    assert moved.exit_code == 0, moved.output
    assert "BREAKING  removed  Icon.theme" in moved.output
    run(root, "tests/pins/stored.py", "replay", root.parent)
