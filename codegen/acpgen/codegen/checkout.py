"""This repository's pins, and the files that are generated from them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from acpgen.codegen import output, pins, render, schema
from acpgen.codegen.conversions.package import NAME, Bridge
from acpgen.codegen.model import Api, GenerateError
from acpgen.codegen.normalise import normalise

REFERENCE = Path("docs", "reference")
GENERATED = Path("generated", "acpgen")

Packages = dict[str, render.Files]
"""The files of some generated packages, by package name."""


@dataclass
class Pinned:
    """A set of pins with their schemas: those in a checkout, or those that it is to move to."""

    pins: Mapping[str, pins.Pin]
    schemas: Mapping[str, schema.Node]

    @classmethod
    def read(cls, root: Path) -> "Pinned":
        found = pins.read(root / "schema")
        return cls(found, {name: pins.stored(root / "schema", name, pin) for name, pin in found.items()})

    def moved(self, other: "Pinned") -> "Pinned":
        return Pinned({**self.pins, **other.pins}, {**self.schemas, **other.schemas})

    @cached_property
    def apis(self) -> dict[str, Api]:
        return {name: normalise(self.schemas[name], pin.protocol) for name, pin in self.pins.items()}

    @cached_property
    def bridge(self) -> Bridge:
        return Bridge(self.apis["v1"], self.apis["v2"])

    def packages(self, names: Collection[str]) -> Packages:
        """The packages of the pins that are named, and the conversions, which depend on two pins."""
        packages = {name: render.package(self.apis[name], self.pins[name].facts()) for name in names}
        return packages | {NAME: self.bridge.files({version: self.pins[f"v{version}"].facts() for version in (1, 2)})}

    def pages(self, names: Collection[str]) -> dict[Path, str]:
        return {REFERENCE / f"{name}.md": render.reference(self.apis[name], name) for name in names}


def write(root: Path, packages: Packages, pages: Mapping[Path, str]) -> None:
    for name in packages:
        output.require_ours(root / GENERATED / name)
    for name, files in packages.items():
        output.write(root / GENERATED / name, files)
    for path, text in pages.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8", newline="\n")


def require_fresh(root: Path, packages: Packages, pages: Mapping[Path, str]) -> None:
    """Raise unless the checkout's generated files are exactly these."""
    wanted = {GENERATED / "py.typed": "", **pages}
    for name, files in packages.items():
        wanted |= {GENERATED / name / path: text for path, text in output.with_manifest(files).items()}
    found = {folder / path for folder in (GENERATED.parent, REFERENCE) for path in output.contents(root / folder)}
    faults = [f"stray: {path}" for path in sorted(found - wanted.keys())] + [
        f"stale: {path}"
        for path, text in wanted.items()
        if path not in found or (root / path).read_text(encoding="utf-8", errors="replace") != text
    ]
    if faults:
        raise GenerateError("\n  ".join(["run `nox -s generate`, and remove any stray file", *faults]))
