"""Upkeep of this repository's own bindings: `python -m acpgen.codegen.repo`, which the nox sessions run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from acpgen.codegen import checkout, diff, history, pins, schema, trial
from acpgen.codegen.checkout import Pinned
from acpgen.codegen.glossary import Glossary
from acpgen.codegen.model import GenerateError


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


@main.command()
@click.option("--check", is_flag=True, help="Write nothing, and fail if anything is stale.")
@click.pass_obj
def generate(root: Path, check: bool) -> None:
    """Write generated/ and docs/reference/ from the pinned schemas."""
    pinned = Pinned.read(root)
    apis = pinned.apis.values()
    for version in sorted({api.version for api in apis}):
        for entry in sorted(set.intersection(*({*api.unmatched} for api in apis if api.version == version))):
            click.echo(f"overlay.toml: nothing in v{version} matches: {entry}", err=True)
    _report_glossary(pinned)
    packages, pages = pinned.packages(pinned.pins), pinned.pages(pinned.pins)
    if check:
        checkout.require_fresh(root, packages, pages)
    else:
        checkout.write(root, packages, pages)
        click.echo(f"Generated {', '.join(f'acpgen.{name}' for name in packages)}")


def _report_glossary(pinned: Pinned) -> None:
    for name in ("v1", "v2"):
        for entry in Glossary(pinned.apis[name]).missing():
            click.echo(f"glossary.toml: {name} has no entry for {entry}", err=True)


@main.command("schema")
@click.argument("words", nargs=-1, metavar="[NAME]... [VERSION]")
@click.option("--from", "sources", multiple=True, metavar="PATH_OR_URL", help="Not from npm; once for each NAME.")
@click.option("--path", help="The file's path in the npm package, if it has moved.")
@click.option("--sha256", "hashes", multiple=True, help="Stop unless the file has this hash; once for each NAME.")
@click.pass_obj
def move(root: Path, words: Sequence[str], sources: Sequence[str], path: str | None, hashes: Sequence[str]) -> None:
    """Move the pins NAME..., such as `v1 v2`, to VERSION of the npm package, and regenerate what depends on them.

    With no NAME, move every pin. With no VERSION or --from, check the pins against the published files and restore
    their stored copies. Nothing changes unless the toolkit works with the new packages.
    """
    current = pins.read(root / "schema")
    version = words[-1] if words and words[-1] not in current else None
    named = list(words[:-1] if version else words)
    if not set(named) <= current.keys() or (not named and (sources or path or hashes)):
        raise click.UsageError(f"name one or more of the pins: {', '.join(current)}")
    if {len(sources), len(hashes), bool(path)} - {0, len(named)}:
        raise click.UsageError("give --from and --sha256 once for each pin, in order, and --path for one pin only")
    expected = dict(zip(named, hashes, strict=False))
    wanted = {
        name: _destination(name, current[name], version, sources[index] if sources else None, path)
        for index, name in enumerate(named or current)
    }
    fetched = _fetch(wanted, {name: pin.sha256 for name, pin in wanted.items() if pin == current[name]} | expected)
    if moved := [name for name in wanted if fetched.pins[name] != current[name]]:
        _move(root, fetched, moved)
    else:
        pins.store(root / "schema", current, dict(fetched.schemas))
    for name in (name for name in wanted if name not in moved):
        click.echo(f"{name} matches {current[name].source} {current[name].version}")


def _destination(name: str, old: pins.Pin, version: str | None, source: str | None, path: str | None) -> pins.Pin:
    """Where a pin is to point. Its hashes are still the old ones."""
    if source:
        return replace(old, source=source, version=version or "", path="")
    if version or path:
        usual = f"schema/v{old.protocol}/schema{'.unstable' * name.endswith('_unstable')}.json"
        return replace(old, source=pins.NPM, version=pins.release(version or old.version)[0], path=path or usual)
    return old


def _fetch(wanted: Mapping[str, pins.Pin], hashes: Mapping[str, str]) -> Pinned:
    found, schemas = {}, {}
    for name, pin in wanted.items():
        data = pins.fetch(pin.source, pin.version, pin.path)
        digest = pins.digest(data)
        if hashes.get(name, digest).lower() != digest:
            raise GenerateError(
                f"{name}: expected SHA-256 {hashes[name]}, but the file has {digest}; nothing was changed"
            )
        schemas[name] = schema.without_prose(schema.parse(data, pin.path or pin.source))
        found[name] = replace(pin, sha256=digest, stored=pins.digest(pins.stored_form(schemas[name])))
    return Pinned(found, schemas)


def _move(root: Path, fetched: Pinned, names: Sequence[str]) -> None:
    old = Pinned.read(root)
    new = old.moved(fetched)
    packages = new.packages(names)
    if (root / "toolkit").is_dir():
        trial.run(root, old, new, packages)
    checkout.write(root, packages, new.pages(names))
    pins.store(root / "schema", dict(new.pins), dict(fetched.schemas))
    for name in names:
        before, after = (each.pins[name].version or each.pins[name].source for each in (old, new))
        click.echo(f"{name}: {before} -> {after}\n{diff.report(diff.compare(old.apis[name], new.apis[name]))}")
    _report_glossary(new)
    known = set(old.bridge.unshared())
    click.echo("Not carried between v1 and v2")
    for line in new.bridge.unshared():
        click.echo(f"  {'' if line in known else 'NEW':3}  {line}")


@main.command("history")
@click.argument("versions", nargs=-1)
@click.pass_obj
def earlier(root: Path, versions: tuple[str, ...]) -> None:
    """Generate from each schema of earlier npm releases, type-check the result, and run turns on it.

    The stubs are tried on every release. The toolkit is tried on the releases that are named, or else on one.
    """
    for line in history.prove(versions or history.RELEASES):
        click.echo(line)
    old = Pinned.read(root)
    for version in versions or [history.TOOLKIT_RELEASE]:
        if not history.suits_toolkit(version):
            click.echo(f"{version}: too early for the toolkit, so only the stubs were tried")
            continue
        wanted = {name: _destination(name, old.pins[name], version, None, None) for name in ("v1", "v2")}
        new = old.moved(_fetch(wanted, {}))
        trial.run(root, old, new, new.packages(wanted))
        click.echo(f"{version}: the toolkit completed its turns in v1 and v2")


if __name__ == "__main__":
    main(prog_name="python -m acpgen.codegen.repo")
