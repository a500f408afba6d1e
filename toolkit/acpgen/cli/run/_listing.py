"""`acpgen run --list`: a row for each item, with tabs between its cells unless it goes to a terminal."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from acpgen import v2
from acpgen.cli.run._output import json_line
from acpgen.cli.run._text import one_line
from acpgen.client import View
from acpgen.rpc import codec

Row = tuple[Any, list[str]]
"""An item in v2's form, for `--json`, and its cells."""


def session_rows(sessions: Sequence[v2.SessionInfo]) -> list[Row]:
    return [(each, [each.session_id, each.updated_at or "", each.cwd, each.title or ""]) for each in sessions]


def model_rows(view: View) -> list[Row]:
    rows: list[Row] = []
    for choice in _choices(view.model):
        current = view.model is not None and choice.value == view.model.current_value
        cells = [choice.value, "current" if current else "", choice.name, choice.description or ""]
        rows.append((codec.to_wire(choice) | {"current": current}, cells))
    return rows


def option_rows(view: View) -> list[Row]:
    rows: list[Row] = []
    for option in view.config_options:
        current, values = getattr(option, "current_value", ""), [choice.value for choice in _choices(option)]
        if isinstance(current, bool):
            current, values = str(current).lower(), ["true", "false"]
        rows.append((option, [option.config_id, current, ", ".join(values), option.name]))
    return rows


def _choices(option: v2.SessionConfigOption | None) -> list[v2.SessionConfigSelectOption]:
    groups = option.options if isinstance(option, v2.SessionConfigSelect) else ()
    return [choice for group in groups for choice in getattr(group, "options", [group])]


_HEADINGS = {
    "sessions": ["Session", "Updated", "Directory", "Title"],
    "models": ["Model", "", "Name", "Description"],
    "options": ["Option", "Value", "Choices", "Name"],
}


def show(what: str, rows: Sequence[Row], *, as_json: bool) -> None:
    if not rows:
        click.echo(f"The agent lists no {what}.", err=True)
    elif as_json:
        click.echo(b"".join(json_line(item) for item, _ in rows), nl=False)
    elif not sys.stdout.isatty():
        click.echo("\n".join("\t".join(map(one_line, cells)) for _, cells in rows))
    else:
        from rich.console import Console
        from rich.table import Column, Table

        # The first cell is what the user copies, so it stays on one line.
        columns = (Column(name, overflow="fold", no_wrap=not at) for at, name in enumerate(_HEADINGS[what]))
        table = Table(*columns, box=None, pad_edge=False)
        for _, cells in rows:
            table.add_row(*map(one_line, cells))
        Console(markup=False, emoji=False, highlight=False).print(table)
