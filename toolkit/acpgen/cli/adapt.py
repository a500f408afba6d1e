"""`acpgen adapt`."""

import os
import subprocess
import sys
from typing import Literal

import click

from acpgen.cli import network
from acpgen.cli.options import LAUNCHER, header_option, log_to_stderr, tls_ca_option
from acpgen.proxy.adapter import adapt
from acpgen.transports import spawn, stdio


@click.command(context_settings=LAUNCHER)
@click.option("--url", help="Reach a remote agent here, in place of a command.")
@click.option("--protocol", type=click.IntRange(1, 2), help="Speak only this version to the agent.")
@header_option
@tls_ca_option
@network.limit_option
@click.argument("argv", metavar="-- COMMAND...", nargs=-1)
def command(
    url: str | None,
    protocol: Literal[1, 2] | None,
    headers: tuple[str, ...],
    tls_ca: str | None,
    limit_settings: tuple[str, ...],
    argv: tuple[str, ...],
) -> None:
    """Serve an agent in v1 and v2, whichever it speaks.

    Give this as the agent's command in an editor. If the two agree on a version, messages pass unchanged. Otherwise
    they are translated, and what the other version cannot express is noted on stderr. ACPGEN_TOKEN, if set, is the
    bearer token for a URL. In a terminal, COMMAND simply runs, as an editor's terminal sign-in needs.

    \b
      acpgen adapt -- gemini --acp
      acpgen adapt --url wss://agents.example.com/acp
    """
    if bool(url) == bool(argv):
        raise click.UsageError("Give the agent's command after --, or its --url, and not both")
    if argv and headers:
        raise click.UsageError("--header is for a --url")
    limits = network.parse_limits(limit_settings)
    if argv and os.isatty(0):
        sys.exit(subprocess.call(argv))
    remote = network.dial(url, headers, tls_ca) if url else None
    log_to_stderr()

    async def serve() -> None:
        await adapt(stdio(), remote or spawn(*argv, inherit_env=True), protocol=protocol, limits=limits)

    if number := network.run_until_signal(serve):
        sys.exit(128 + number)
