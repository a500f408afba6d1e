"""The part of a prompt that comes on standard input."""

import sys
import threading
from concurrent.futures import Future, wait

import click

_PATIENCE = 1.0
"""How long to wait before saying so. A script can leave a pipe open and idle, and that would look like a hang."""


def with_piped_input(prompt: str | None) -> str:
    """The prompt, a blank line, and all that is piped in, however long it takes."""
    reading: Future[str] = Future()
    # On Windows nothing interrupts a read, so a thread reads and this one stays free for Ctrl+C.
    threading.Thread(target=_read, args=[reading], daemon=True).start()
    if not wait([reading], _PATIENCE).done:
        click.echo("Waiting for piped input to end. To go without it, pass --no-stdin.", err=True)
    while not wait([reading], 0.1).done:
        pass
    try:
        return "\n\n".join(filter(None, [prompt, reading.result().strip("\n")]))
    except UnicodeDecodeError:
        raise click.UsageError("standard input is not UTF-8 text") from None


def _read(reading: Future[str]) -> None:
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            reading.set_result(file.read())
    except Exception as error:
        reading.set_exception(error)
