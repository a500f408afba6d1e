"""Tries the toolkit on newly generated packages in a scratch folder, before a pin is allowed to move."""

import ast
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from acpgen.codegen import checkout, diff, names, overlay
from acpgen.codegen.checkout import Packages, Pinned
from acpgen.codegen.model import GenerateError

TURNS = Path("tests", "pins", "turns.py")
"""The program that imports the whole toolkit and runs turns in both versions."""

_PORTIONS = ("generated", "runtime", "toolkit", "codegen")
_SECONDS = 300
_ADVICE = "A method or member that was renamed needs a line under [bridge] in schema/overlay.toml."
# Other libraries are not followed, as they take most of the time and no pin can change them.
_MYPY_SETTINGS = """
[mypy]
explicit_package_bases = true
ignore_missing_imports = true
follow_imports = skip
check_untyped_defs = true
[mypy-acpgen.*,msgspec.*]
follow_imports = silent
"""


class PinChange(NamedTuple):
    pin: str
    change: diff.Change

    @property
    def subject(self) -> str:
        """The Python name of what changed, such as `session_list`, `Notice` or `Notice.title`."""
        return re.split("[: ]", self.change.text)[0]

    def is_among(self, patterns: Sequence[str]) -> bool:
        return any(pattern == self.change.text or fnmatchcase(self.subject, pattern) for pattern in patterns)

    def shows_in(self, text: str) -> bool:
        """Whether an error message names what changed."""
        words = set(re.findall(r"\w+", text))
        owner, _, member = self.subject.partition(".")
        if member:
            return member in words and (owner in words or self.change.verb == "changed")
        # A method's descriptor is in upper case, and a type's conversion in snake case.
        spellings = {owner, owner.upper()}
        return not spellings.isdisjoint(words) or f'attribute "{names.snake(owner)}"' in text

    def __str__(self) -> str:
        return f"{self.pin}: {self.change.verb} {self.change.text}"


def run(root: Path, old: Pinned, new: Pinned, packages: Packages) -> None:
    """Raise GenerateError, naming the change, unless the toolkit in `root` works with `packages`."""
    changes = [PinChange(pin, each) for pin in new.pins for each in diff.compare(old.apis[pin], new.apis[pin])]
    expected = overlay.tolerated()
    suspects = [each for each in changes if each.change.breaks]
    suspects = [each for each in suspects if not each.is_among(expected)]
    _require_conversions(old, new)
    _require_no_rename(old, new, suspects)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        checkout.write(folder, packages, {})
        paths = os.pathsep.join(map(str, [folder / "generated", *(root.resolve() / name for name in _PORTIONS)]))
        turns = _python(folder, {"PYTHONPATH": paths}, str(root.resolve() / TURNS))
        if turns.returncode:
            named = [each for each in changes if each.shows_in(turns.stdout)]
            raise _refusal(named or suspects or changes, "A turn failed", turns.stdout.splitlines()[-40:])
        if suspects:
            _require_unquoted(root / "toolkit", old, suspects)
            errors = _type_errors(folder, root.resolve() / "toolkit", paths)
            if named := [each for each in suspects if any(map(each.shows_in, errors))]:
                found = [error for error in errors if any(each.shows_in(error) for each in named)]
                raise _refusal(named, "The toolkit depends on it here", found[:20])


def _require_conversions(old: Pinned, new: Pinned) -> None:
    """A conversion that works today must not come to need a member which the other version cannot give."""
    before = old.bridge.gaps()
    lost = [
        f"{conversion} has no source for the required member {wire!r}"
        for conversion, gaps in new.bridge.gaps().items()
        for wire in gaps
        if conversion in before and wire not in before[conversion]
    ]
    if lost:
        raise GenerateError("\n  ".join(["the conversions cannot follow this; nothing was changed", *lost, _ADVICE]))


def _require_no_rename(old: Pinned, new: Pinned, suspects: Sequence[PinChange]) -> None:
    """A method or member that one version renames would stop crossing, although both versions still have it."""
    before = old.bridge.uncarried()
    uncarried = [each for each in new.bridge.uncarried() if each not in before]
    for each in (each for each in suspects if each.change.verb == "removed"):
        owner = each.subject.partition(".")[0] if each.change.section == "Fields" else ""
        place = f"{each.pin}.{owner}" if owner else each.pin
        gained = [name for source, _, name in uncarried if source == place]
        lost = [name for _, target, name in uncarried if target == place]
        if gained and lost and each.change.section in ("Fields", "Methods"):
            sides = f"{place} now has {', '.join(dict.fromkeys(gained))}, and not {', '.join(dict.fromkeys(lost))}"
            raise _refusal([each], "It looks renamed", [sides, _ADVICE])


def _require_unquoted(toolkit: Path, old: Pinned, suspects: Sequence[PinChange]) -> None:
    """An enum value or a method's name is a plain string in the toolkit, so no type check notices that it is gone."""
    places = {
        node.value: f"{file.relative_to(toolkit.parent)}:{node.lineno}: {node.value!r}"
        for file in sorted(toolkit.rglob("*.py"))
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    used = {}
    for each in (each for each in suspects if each.change.verb == "removed" and not each.pin.endswith("_unstable")):
        wires = [method.wire for method in old.apis[each.pin].methods if method.name == each.change.text]
        for text in wires or re.findall(r": Literal\['(.*)'\]", each.change.text):
            if text in places:
                used[each] = places[text]
    if used:
        raise _refusal(list(used), "The toolkit names it here", list(dict.fromkeys(used.values())))


def _refusal(changes: Sequence[PinChange], reason: str, evidence: Sequence[str]) -> GenerateError:
    lines = ["the toolkit cannot follow this; nothing was changed", *(f"  {each}" for each in changes), f"{reason}:"]
    return GenerateError("\n".join([*lines, *(f"  {line}" for line in evidence)]))


def _type_errors(folder: Path, toolkit: Path, paths: str) -> list[str]:
    """What mypy finds in the toolkit, each error with its line of source."""
    (folder / "mypy.ini").write_text(_MYPY_SETTINGS, encoding="utf-8")
    done = _python(folder, {"MYPYPATH": paths}, "-m", "mypy", f"--cache-dir={os.devnull}", str(toolkit))
    if not re.search(r"^(Success: |Found \d+ errors? in \d+ files? \(checked)", done.stdout, re.MULTILINE):
        raise GenerateError(f"mypy could not check the toolkit; nothing was changed\n{done.stdout}")
    errors = []
    for path, number, text in re.findall(r"^(.+?):(\d+): error: (.*)", done.stdout, re.MULTILINE):
        line = (folder / path).read_text(encoding="utf-8").splitlines()[int(number) - 1].strip()
        errors.append(f"{os.path.relpath(folder / path, toolkit.parent)}:{number}: {text}: {line}")
    return errors


def _python(folder: Path, variables: dict[str, str], *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(arguments, 1, f"It did not finish in {_SECONDS} seconds.")
