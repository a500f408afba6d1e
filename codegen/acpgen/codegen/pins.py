"""The pinned schemas in `schema/`: where each came from, and its structure without the prose."""

import hashlib
import json
import shutil
import subprocess
import tarfile
import tempfile
import tomllib
import urllib.request
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from acpgen.codegen import schema
from acpgen.codegen.model import GenerateError

NPM = "npm:@agentclientprotocol/sdk"
_FORMAT = 1
_HEADER = f"""\
# Written by `nox -s schema`. `sha256` is of the published file, and `stored` of the copy here, which has no prose.
# The schemas are the Agent Client Protocol's, from its TypeScript SDK (Apache-2.0).
format = {_FORMAT}
"""


@dataclass(frozen=True)
class Pin:
    protocol: int
    source: str
    version: str
    path: str
    sha256: str
    stored: str

    def facts(self) -> dict[str, str]:
        """What a generated package states as its `PIN`."""
        return {"source": self.source, "version": self.version, "path": self.path, "sha256": self.sha256}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read(folder: Path) -> dict[str, Pin]:
    try:
        table = tomllib.loads((folder / "pins.toml").read_text(encoding="utf-8-sig"))
        if table.pop("format", None) != _FORMAT:
            raise GenerateError(f"pins.toml is not in format {_FORMAT}")
        return {name: Pin(**entry) for name, entry in table.items()}
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise GenerateError(f"pins.toml cannot be read: {error}") from None


def stored_form(root: schema.Node) -> bytes:
    return (json.dumps(schema.without_prose(root), indent=1) + "\n").encode()


def stored(folder: Path, name: str, pin: Pin) -> schema.Node:
    path = folder / f"{name}.json"
    root = schema.load(path)
    if digest(stored_form(root)) != pin.stored:
        raise GenerateError(f"{path} does not match its pin; `nox -s schema -- {name}` restores it")
    return root


def store(folder: Path, pins: dict[str, Pin], schemas: dict[str, schema.Node]) -> None:
    for name, root in schemas.items():
        (folder / f"{name}.json").write_bytes(stored_form(root))
    tables = [
        f"\n[{name}]\n" + "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in asdict(pin).items())
        for name, pin in sorted(pins.items())
    ]
    (folder / "pins.toml").write_text(_HEADER + "".join(tables), encoding="utf-8", newline="\n")


@cache
def release(version: str) -> tuple[str, dict[str, bytes]]:
    """The exact version of a release of the npm package, and its schema files by path."""
    npm = shutil.which("npm")
    if npm is None:
        raise GenerateError("getting a release needs npm; without it, give the schema with --from")
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", "--ignore-scripts", "--prefer-offline", f"{NPM.removeprefix('npm:')}@{version}"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            raise GenerateError(f"npm could not get version {version!r}: {done.stderr.strip()}")
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            files = {
                member.name.removeprefix("package/"): file.read()
                for member in archive
                if member.name.startswith(("package/schema/", "package/package.json"))
                if (file := archive.extractfile(member))
            }
    return json.loads(files.pop("package.json"))["version"], files


def fetch(source: str, version: str, path: str) -> bytes:
    """A published schema file, from a release, a URL or a local path."""
    if source == NPM:
        files = release(version)[1]
        if path not in files:
            raise GenerateError(f"version {version} has no {path}; give --path as one of {', '.join(sorted(files))}")
        return files[path]
    if source.startswith(("https://", "http://")):
        with urllib.request.urlopen(source, timeout=60) as response:
            data: bytes = response.read()
        return data
    return Path(source).read_bytes()
