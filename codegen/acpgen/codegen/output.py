"""Writes a generated package. It replaces only its own files, and either all of them or none."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from acpgen.codegen.model import GenerateError

MANIFEST = "manifest.json"
_MARK = {"generator": "acpgen", "format": 1}


def with_manifest(files: Mapping[str, str]) -> dict[str, str]:
    return {**files, MANIFEST: json.dumps(_MARK | {"files": sorted(files)}, indent=2) + "\n"}


def contents(folder: Path) -> set[str]:
    """The files in a folder, less those that Python and file managers leave."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.as_posix() for path in paths if not {"__pycache__", ".DS_Store"} & set(path.parts)}


def require_ours(folder: Path) -> None:
    """Refuse a folder that holds anything which the generator did not write."""
    if folder.exists() and not folder.is_dir():
        raise GenerateError(f"{folder} is not a folder")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        ours = {MANIFEST, *manifest["files"]} if _MARK.items() <= manifest.items() else set()
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        ours = set()
    # With no manifest, even an empty folder or a cache inside it is somebody else's.
    if strays := sorted(
        contents(folder) - ours if ours else (path.name for path in folder.glob("*") if path.name != ".DS_Store")
    ):
        raise GenerateError(
            f"{folder} holds {strays[0]!r}, which acpgen did not write; move it or choose another folder"
        )


def write(folder: Path, files: Mapping[str, str]) -> None:
    folder = folder.resolve()
    require_ours(folder)
    if Path.cwd().is_relative_to(folder):
        raise GenerateError(f"{folder} is replaced as a whole, so it cannot be the current folder or hold it")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".acpgen-") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        for name, text in with_manifest(files).items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(text, encoding="utf-8", newline="\n")
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
