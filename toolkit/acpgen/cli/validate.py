"""`acpgen validate`."""

import sys

import click

from acpgen.cli.options import unstable_option
from acpgen.trace import Checker, Timeline, read_entries
from acpgen.trace.checker import VERSIONS


@click.command()
@click.option(
    "--protocol", type=click.Choice(VERSIONS), help="The version. By default `initialize` decides, or else 1."
)
@unstable_option
@click.option("--timeline", "show", is_flag=True, help="Also print the conversation.")
@click.argument("file", type=click.Path(allow_dash=True))
def command(protocol: int | None, unstable: bool, show: bool, file: str) -> None:
    """Check recorded messages strictly against the bindings.

    FILE is a trace from `acpgen trace`, or JSON-RPC messages one a line; - is stdin. Each fault is printed with its
    line, method and JSON path. The exit status is 1 if there is one.
    """
    checker, timeline = Checker(protocol, unstable=unstable), Timeline(click.echo)
    name = "<stdin>" if file == "-" else click.format_filename(file)
    with click.open_file(file, "rb") as source:
        for entry in read_entries(source):
            finding = checker.check(entry)
            if show:
                timeline.add(finding)
            if finding.fault:
                click.echo(f"{name}:{entry.line}: {finding.describe()}")
    timeline.flush()
    if not checker.messages:
        raise click.ClickException(f"{name} holds no messages")
    click.echo(_summary(checker))
    sys.exit(1 if checker.faults else 0)


def _summary(checker: Checker) -> str:
    versions = " and ".join(f"v{version}" for version in sorted(checker.versions))
    text = f"{_count(checker.faults, 'fault')} in {_count(checker.messages, 'message')}"
    if versions:
        text += f", checked as {versions}"
    if checker.unchecked:
        text += f"; {checker.unchecked} of unknown type (an extension, or a response without its request)"
    return text


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
