"""`acpgen generate`: bindings for a schema file of the user's own."""

import keyword
from collections.abc import Iterable
from pathlib import Path

import click

from acpgen.codegen import output, overlay, pins, python, schema
from acpgen.codegen.glossary import Glossary
from acpgen.codegen.model import GenerateError
from acpgen.codegen.normalise import normalise


@click.command("generate")
@click.option(
    "--schema", "file", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The schema."
)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The package to write.")
@click.option(
    "--protocol",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="The schema's version, if its methods do not show it.",
)
@click.option("--verbose", is_flag=True, help="List unused overlay entries, and what has no description.")
def command(file: Path, out: Path, protocol: int | None, verbose: bool) -> None:
    """Write an importable package of bindings for a schema file.

    DIR is replaced as a whole, and only if acpgen wrote everything in it.
    """
    from acpgen.codegen import render

    data = file.read_bytes()
    try:
        output.require_ours(out)
        root = schema.parse(data, file)
        api = normalise(root, overlay.version_of(root, protocol))
        output.write(out, render.package(api, {"source": file.name, "sha256": pins.digest(data)}))
    except GenerateError as error:
        raise click.ClickException(str(error)) from None
    types = len(api.classes) + len(api.aliases)
    click.echo(f"Wrote {out}: ACP v{api.version}, {len(api.methods)} methods, {types} types")
    if not (name := out.resolve().name).isidentifier() or keyword.iskeyword(name):
        click.echo(f"Warning: an import statement cannot name {name!r}; rename the folder", err=True)
    _note("Left out {} overlay entries that match nothing in this schema", api.unmatched, verbose)
    _note("Found no description for {} types and fields", Glossary(api).missing(), verbose)


def _note(sentence: str, entries: Iterable[str], verbose: bool) -> None:
    if found := sorted(set(map(python.printable, entries))):
        listed = "\n  ".join([":", *found]) if verbose else "; --verbose lists them"
        click.echo(sentence.format(len(found)) + listed, err=True)
