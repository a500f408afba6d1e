"""`acpgen bridge`."""

import sys

import click

from acpgen.cli import network
from acpgen.cli.options import header_option, log_to_stderr, tls_ca_option
from acpgen.transports import stdio
from acpgen.transports.relay import relay


@click.command()
@click.argument("url")
@header_option
@tls_ca_option
@network.limit_option
def command(url: str, headers: tuple[str, ...], tls_ca: str | None, limit_settings: tuple[str, ...]) -> None:
    """Make a remote agent look like a stdio command, so that any editor can use it.

    URL begins with ws://, wss://, http:// or https://. ACPGEN_TOKEN, if set, is sent as the bearer token. Messages
    pass unchanged. If the link is refused or lost, open requests fail with the cause and the exit status is 1.

    \b
      acpgen bridge wss://agents.example.com/acp
    """
    limits = network.parse_limits(limit_settings)
    agent = network.dial(url, headers, tls_ca)
    if url.strip().lower().startswith("http"):
        agent.bindings = network.all_bindings()
    log_to_stderr()
    if number := network.run_until_signal(lambda: relay(stdio(), agent, limits)):
        sys.exit(128 + number)
