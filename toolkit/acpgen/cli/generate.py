"""`acpgen generate`: bindings for a schema file of the user's own."""

import keyword
from pathlib import Path

import click

from acpgen.codegen import output, overlay, pins, schema
from acpgen.codegen.model import GenerateError
from acpgen.codegen.normalise import normalise


@click.command("generate")
@click.option(
    "--schema", "file", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The schema."
)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The package to write.")
@click.option(
    "--protocol", default=1, show_default=True, type=click.IntRange(1, 65535), metavar="N", help="The schema's version."
)
@click.option("--verbose", is_flag=True, help="List the overlay's entries that this schema has no use for.")
def command(file: Path, out: Path, protocol: int, verbose: bool) -> None:
    """Write an importable package of bindings for a schema file.

    DIR is replaced as a whole, and only if acpgen wrote everything in it.
    """
    from acpgen.codegen import render

    data = file.read_bytes()
    try:
        output.require_ours(out)
        root = schema.parse(data, file)
        api = normalise(root, protocol)
        output.write(out, render.package(api, {"source": file.name, "sha256": pins.digest(data)}))
    except GenerateError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {out}: ACP v{protocol}, {len(api.methods)} methods, {len(api.classes) + len(api.aliases)} types")
    if (likely := overlay.likely_version(root)) not in (None, protocol):
        click.echo(f"Warning: these are the methods of ACP v{likely}; if so, pass --protocol {likely}", err=True)
    if not (name := out.resolve().name).isidentifier() or keyword.iskeyword(name):
        click.echo(f"Warning: an import statement cannot name {name!r}; rename the folder", err=True)
    if unmatched := sorted(set(api.unmatched)):
        listed = "\n  ".join([":", *unmatched]) if verbose else "; --verbose lists them"
        click.echo(f"Left out {len(unmatched)} overlay entries that match nothing in this schema{listed}", err=True)
