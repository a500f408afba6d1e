"""Upkeep of this repository's own bindings: `python -m acpgen.codegen.repo`, which the nox sessions run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from acpgen.codegen import diff, history, output, pins, render, schema
from acpgen.codegen.conversions.package import Bridge
from acpgen.codegen.model import Api, GenerateError
from acpgen.codegen.normalise import normalise

REFERENCE = Path("docs", "reference")
GENERATED = Path("generated", "acpgen")


@contextmanager
def _one_line() -> Iterator[None]:
    try:
        yield
    except (GenerateError, OSError) as error:
        raise click.ClickException(str(error)) from None


@click.group()
@click.option("--root", type=click.Path(path_type=Path), default=Path(__file__).parents[3], help="The repository.")
@click.pass_context
def main(context: click.Context, root: Path) -> None:
    context.obj = root
    context.with_resource(_one_line())


def _write(root: Path, name: str, api: Api, files: Mapping[str, str]) -> None:
    output.write(root / GENERATED / name, files)
    (root / REFERENCE).mkdir(parents=True, exist_ok=True)
    (root / REFERENCE / f"{name}.md").write_text(render.reference(api, name), encoding="utf-8", newline="\n")


@main.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if anything is stale.")
@click.pass_obj
def generate(root: Path, check: bool) -> None:
    """Write generated/ and docs/reference/ from the pinned schemas."""
    pinned = pins.read(root / "schema")
    apis = {name: normalise(pins.stored(root / "schema", name, pin), pin.protocol) for name, pin in pinned.items()}
    for version in sorted({api.version for api in apis.values()}):
        for entry in sorted(set.intersection(*({*api.unmatched} for api in apis.values() if api.version == version))):
            click.echo(f"overlay.toml: nothing in v{version} matches: {entry}", err=True)
    packages = {name: render.package(api, pinned[name].facts()) for name, api in apis.items()}
    packages["conversions"] = Bridge(apis["v1"], apis["v2"]).files({n: pinned[f"v{n}"].facts() for n in (1, 2)})
    if not check:
        output.write(root / GENERATED / "conversions", packages["conversions"])
        for name, api in apis.items():
            _write(root, name, api, packages[name])
        click.echo(f"Generated {', '.join(f'acpgen.{name}' for name in packages)}")
        return
    wanted = {GENERATED / "py.typed": ""} | {REFERENCE / f"{n}.md": render.reference(a, n) for n, a in apis.items()}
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


@main.command("schema")
@click.argument("name", required=False)
@click.argument("version", required=False)
@click.option("--from", "source", metavar="PATH_OR_URL", help="Take the file from here instead of npm.")
@click.option("--path", help="The file's path in the npm package, if it has moved.")
@click.option("--sha256", help="Stop unless the file has this hash.")
@click.pass_obj
def move(
    root: Path, name: str | None, version: str | None, source: str | None, path: str | None, sha256: str | None
) -> None:
    """Move the pin NAME, such as v2, to VERSION of the npm package, and regenerate that one package.

    With no VERSION or --from, check the pin against the published file and restore its stored copy.
    With no NAME, do that for every pin.
    """
    folder = root / "schema"
    pinned = pins.read(folder)
    if name not in pinned and (name or source or path or sha256):
        raise click.UsageError(f"name one of the pins: {', '.join(pinned)}")
    for each in [name] if name else list(pinned):
        old = pin = pinned[each]
        if source:
            pin = replace(old, source=source, version=version or "", path="")
        elif version or path:
            usual = f"schema/v{old.protocol}/schema{'.unstable' * each.endswith('_unstable')}.json"
            pin = replace(old, source=pins.NPM, version=pins.release(version or old.version)[0], path=path or usual)
        data = pins.fetch(pin.source, pin.version, pin.path)
        found, expected = pins.digest(data), sha256 or (old.sha256 if pin == old else None)
        if expected and expected.lower() != found:
            raise GenerateError(f"{each}: expected SHA-256 {expected}, but the file has {found}; nothing was changed")
        published = schema.without_prose(schema.parse(data, pin.path or pin.source))
        pinned[each] = pin = replace(pin, sha256=found, stored=pins.digest(pins.stored_form(published)))
        if pin == old:
            pins.store(folder, pinned, {each: published})
            click.echo(f"{each} matches {pin.source} {pin.version}")
            continue
        api = normalise(published, pin.protocol)
        changes = diff.compare(normalise(pins.stored(folder, each, old), old.protocol), api)
        _write(root, each, api, render.package(api, pin.facts()))
        pins.store(folder, pinned, {each: published})
        click.echo(f"{each}: {old.version or old.source} -> {pin.version or pin.source}\n{diff.report(changes)}")


@main.command("history")
@click.argument("versions", nargs=-1)
def earlier(versions: tuple[str, ...]) -> None:
    """Generate from each schema of earlier npm releases, type-check the result, and run a turn on it."""
    for line in history.prove(versions or history.RELEASES):
        click.echo(line)


if __name__ == "__main__":
    main(prog_name="python -m acpgen.codegen.repo")
