"""`acpgen diff`: what changed between two schema files."""

from pathlib import Path

import click

from acpgen.codegen import diff, overlay, schema
from acpgen.codegen.model import Api, GenerateError
from acpgen.codegen.normalise import normalise

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("diff")
@click.argument("old", type=_FILE)
@click.argument("new", type=_FILE)
@click.option(
    "--protocol",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="The files' version, if their methods do not show it.",
)
def command(old: Path, new: Path, protocol: int | None) -> None:
    """List what changed between two schema files, in Python names.

    Exits 1 if a change breaks users, and 2 if a file cannot be read as a schema.
    """

    def read(path: Path, argument: str) -> Api:
        try:
            root = schema.load(path)
            return normalise(root, overlay.version_of(root, protocol))
        except GenerateError as error:
            raise click.BadParameter(str(error), param_hint=argument) from None

    changes = diff.compare(read(old, "OLD"), read(new, "NEW"))
    click.echo(diff.report(changes))
    if any(change.breaks for change in changes):
        raise SystemExit(1)
