"""Proves that a schema needs no hand edit: generate from it, type-check the result, and run a turn on it."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from acpgen.codegen import output, pins, render, schema, stubs
from acpgen.codegen.model import Api, Choice, GenerateError, ListOf, MapOf, Named, Scalar, Type
from acpgen.codegen.normalise import normalise

RELEASES = ("1.0.0", "2.0.0", "2.4.0", "2.12.1")
TOOLKIT_RELEASE = "2.12.1"
_OLDEST_FOR_TOOLKIT = (2, 9, 1)
_TURN = ("initialize", "session_new", "session_prompt", "session_request_permission", "session_update")


def prove(versions: Sequence[str]) -> Iterator[str]:
    """A line for each schema file that passed. Raises GenerateError at the first that does not."""
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        folder = Path(scratch)
        jobs = [
            pool.submit(_try, folder, version, path, data)
            for version, files in pool.map(pins.release, versions)
            for path, data in sorted(files.items())
            if re.fullmatch(r"schema/(v\d+/)?schema(\.unstable)?\.json", path)
        ]
        if not jobs:
            raise GenerateError("these releases hold no schema file")
        for job in jobs:
            yield job.result()
        _run(folder, "type-checking", "-m", "mypy", "--strict", f"--cache-dir={os.devnull}", ".")
        yield f"mypy --strict passes on all {len(jobs)}"


def suits_toolkit(version: str) -> bool:
    """Whether the toolkit is meant to work on a release. Earlier drafts of v2 lack too much of what it is built on."""
    return tuple(map(int, re.findall(r"\d+", pins.release(version)[0])[:3])) >= _OLDEST_FOR_TOOLKIT


def _try(folder: Path, version: str, path: str, data: bytes) -> str:
    label = f"{version} {path}"
    name = "acp_" + re.sub(r"\W", "_", label)
    generation = re.search(r"/v(\d+)/", path)
    try:
        api = normalise(schema.parse(data, path), int(generation[1]) if generation else 1)
        output.write(folder / name, render.package(api, {"version": version, "path": path}))
    except GenerateError as error:
        raise GenerateError(f"{label}: {error}") from None
    (folder / f"turn_{name}.py").write_text(turn_script(api, name), encoding="utf-8")
    _run(folder, label, f"turn_{name}.py")
    return f"{label}: {len(api.methods)} methods, {len(api.classes) + len(api.aliases)} types, turn completed"


def _run(folder: Path, label: str, *arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise GenerateError(f"{label} failed:\n{done.stdout}{done.stderr}")


def turn_script(api: Api, package: str) -> str:
    """A typed program that runs one turn on a package's stubs, in both flavours."""
    steps = {}
    for method in api.methods:
        if method.name in _TURN:
            members = stubs.keyword_fields(api, method)
            steps[method.name] = {
                "params": method.params,
                "result": method.result,
                "sent": _least(api, Named(method.params)),
                "answer": _least(api, Named(method.result)) if method.result else None,
                "keywords": None if members is None else [member.name for member in members],
            }
    return render.fill("turn.py", package=package, steps=steps)


def _least(api: Api, type: Type) -> Any:
    first = api.members(type)[0]
    if isinstance(first, Named):
        cls = api.classes[first.name]
        least = cls.constants | {f.wire: _least(api, f.type) for f in cls.fields.values() if f.required}
        return least | ({"protocolVersion": api.version} if "protocolVersion" in least else {})
    if isinstance(first, Choice):
        return first.values[0]
    if isinstance(first, ListOf):
        return [_least(api, first.item)] * dict(first.limits).get("minItems", 0)
    if isinstance(first, MapOf):
        return {}
    kind = first.kind if isinstance(first, Scalar) else "null"
    return {"string": "/x", "integer": 1, "number": 1, "boolean": False}.get(kind)
