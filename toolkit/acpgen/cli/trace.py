"""`acpgen trace`."""

import sys

import click

from acpgen.cli.options import LAUNCHER, log_to_stderr, unstable_option
from acpgen.rpc.log import log
from acpgen.trace import Checker, Entry, tap

_SHOWN = 20
"""An editor may never read our stderr, and a full pipe would stop the conversation."""


@click.command(context_settings=LAUNCHER)
@click.option("--out", required=True, metavar="FILE", help="The trace. A new run is added to an existing one.")
@unstable_option
@click.argument("argv", metavar="-- COMMAND...", nargs=-1)
def command(out: str, unstable: bool, argv: tuple[str, ...]) -> None:
    """Run an agent, recording and checking all that passes through its stdio.

    Give this as the agent's command in an editor. Bytes pass unchanged, faults are noted on stderr, and the exit
    status is the agent's. Only you can read FILE, and the credentials that ACP carries are masked.

    \b
      acpgen trace --out session.jsonl -- my-agent --acp
      acpgen validate --timeline session.jsonl
    """
    if not argv:
        raise click.UsageError("Give the agent's command after --")
    log_to_stderr()
    checker = Checker(unstable=unstable)

    def check(entry: Entry) -> None:
        finding = checker.check(entry)
        if finding.fault and checker.faults <= _SHOWN:
            log.warning("from the %s: %s", entry.sender, finding.describe())

    status = tap(argv, out, check)
    if checker.faults > _SHOWN:
        log.warning("%d faults in all; 'acpgen validate %s' lists them", checker.faults, out)
    sys.exit(status)
