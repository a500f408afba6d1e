"""Moving pins, and keeping generated files fresh."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from acpgen import v2
from acpgen.codegen import checkout, history, output, pins, repo, schema
from acpgen.codegen.normalise import normalise
from tests.codegen.samples import PACKAGES, SCHEMAS
from tests.codegen.small import TEXT, record, small


def run(root, *arguments):
    return CliRunner().invoke(repo.main, ["--root", str(root), *map(str, arguments)])


def snapshot(root):
    return {name: (root / name).read_bytes() for name in output.contents(root)}


@pytest.fixture
def root(tmp_path):
    """A repository with two pins of one local file."""
    root, source = tmp_path / "repository", tmp_path / "published.json"
    source.write_text(json.dumps(small()))
    (root / "schema").mkdir(parents=True)
    hashes = pins.digest(source.read_bytes()), pins.digest(pins.stored_form(small()))
    pinned = {f"v{number}": pins.Pin(number, str(source), "", "", *hashes) for number in (1, 2)}
    pins.store(root / "schema", pinned, dict.fromkeys(pinned, small()))
    (root / checkout.GENERATED).mkdir(parents=True)
    (root / checkout.GENERATED / "py.typed").touch()
    return root


def test_one_pin_moves_and_the_other_stays(root, tmp_path):
    assert "nothing in v1 matches: summary of session/new" in run(root, "generate").stderr
    before, pinned = snapshot(root), pins.read(root / "schema")
    newer = tmp_path / "newer.json"
    newer.write_text(json.dumps(small({"Dot": record({"description": TEXT}, description="Their prose.")})))
    result = run(root, "schema", "v2", "--from", newer)
    assert "removed  Dot.colour" in result.output
    assert "added    Dot.description" in result.output
    after = snapshot(root)
    others = {name for name in after if after[name] != before[name] and "v2" not in name and "conversions" not in name}
    assert others == {"schema/pins.toml"}
    assert "NEW  only v1: member Dot.colour" in result.output
    assert pins.read(root / "schema")["v1"] == pinned["v1"]
    assert not any(b"Their prose" in data for data in after.values())
    assert run(root, "generate", "--check").exit_code == 0

    (root / "generated/acpgen/v1/methods.py").write_text("edited")
    (root / "docs/reference/v9.md").touch()
    result = run(root, "generate", "--check")
    assert result.exit_code == 1
    assert f"stale: {Path('generated/acpgen/v1/methods.py')}" in result.output
    assert f"stray: {Path('docs/reference/v9.md')}" in result.output


def test_several_pins_move_together_or_not_at_all(root, tmp_path):
    newer, broken = tmp_path / "newer.json", tmp_path / "broken.json"
    newer.write_text(json.dumps(small({"Dot": record({"size": TEXT})})))
    broken.write_text(json.dumps(small({"Dot": record(dependentRequired={})})))
    before = snapshot(root)
    assert "once for each pin" in run(root, "schema", "v1", "v2", "--from", newer).output
    assert "name one or more of the pins" in run(root, "schema", "v3", "2.0.0").output
    assert "'Dot'" in run(root, "schema", "v1", "v2", "--from", newer, "--from", broken).output
    assert snapshot(root) == before

    result = run(root, "schema", "v1", "v2", "--from", newer, "--from", newer)
    assert (result.output.count("added    Dot.size"), "NEW" in result.output) == (2, False)
    assert run(root, "generate", "--check").exit_code == 0


def test_a_version_alone_moves_every_pin(root, monkeypatch):
    files = {f"schema/v{number}/schema.json": json.dumps(small()).encode() for number in (1, 2)}
    monkeypatch.setattr(pins, "release", lambda version: (version, files))
    assert run(root, "schema", "9.0.0").exit_code == 0
    assert [pin.version for pin in pins.read(root / "schema").values()] == ["9.0.0", "9.0.0"]


def test_a_pins_file_of_format_1_opens(tmp_path):
    entry = {"source": "npm:@agentclientprotocol/sdk", "version": "2.14.0", "path": "a", "sha256": "b", "stored": "c"}
    lines = ["format = 1", "", "[v1]", "protocol = 1", *(f'{key} = "{text}"' for key, text in entry.items())]
    (tmp_path / "pins.toml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert pins.read(tmp_path) == {"v1": pins.Pin(protocol=1, **entry)}


def test_a_wrong_hash_or_an_unknown_construct_changes_nothing(root, tmp_path):
    before, source = snapshot(root), tmp_path / "published.json"
    assert run(root, "schema").exit_code == 0
    assert "expected SHA-256 00" in run(root, "schema", "v1", "--from", source, "--sha256", "00").output
    source.write_text(json.dumps(small({"Dot": record(dependentRequired={})})))
    assert "expected SHA-256" in run(root, "schema", "v1").output
    assert "'Dot'" in run(root, "schema", "v1", "--from", source.rename(tmp_path / "other.json")).output
    assert snapshot(root) == before


def test_an_edited_copy_is_refused_and_can_be_restored(root):
    before = snapshot(root)
    (root / "schema/v1.json").write_text(json.dumps(small({"Dot": record()})))
    assert "does not match its pin" in run(root, "generate").output
    assert run(root, "schema", "v1").exit_code == 0
    assert snapshot(root) == before


def test_a_package_states_its_pin():
    assert (pins.read(SCHEMAS)["v2"].facts(), 2) == (v2.PIN, v2.PROTOCOL_VERSION)


@pytest.mark.parametrize("package", [name for name in PACKAGES if name.endswith("_unstable")])
def test_the_whole_overlay_matches_and_a_turn_runs_in_both_flavours(package):
    api = normalise(schema.load(SCHEMAS / f"{package}.json"), int(package[1]))
    assert api.unmatched == []
    done = subprocess.run([sys.executable, "-c", history.turn_script(api, f"acpgen.{package}")], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_gate_with_no_path_in_the_schema_is_left_out():
    root = schema.load(SCHEMAS / "v1.json")
    del root["$defs"]["AgentCapabilities"]["properties"]["loadSession"]
    api = normalise(root, 1)
    [load] = [method for method in api.methods if method.wire == "session/load"]
    assert [gate for gate in load.gates if gate.when is None] == []
    assert "gate agentCapabilities/loadSession on session/load" in api.unmatched
