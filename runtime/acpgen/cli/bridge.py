"""`acpgen bridge`."""

import ssl
import sys

import click

from acpgen.cli import network
from acpgen.cli.options import log_to_stderr
from acpgen.transports import remote, stdio
from acpgen.transports.relay import relay


@click.command()
@click.argument("url")
@click.option("-H", "--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Send this with each request.")
@click.option(
    "--tls-ca",
    type=click.Path(exists=True, dir_okay=False),
    envvar="ACPGEN_TLS_CA",
    show_envvar=True,
    help="Trust this PEM certificate authority, in place of the system's.",
)
@network.limit_option
def command(url: str, headers: tuple[str, ...], tls_ca: str | None, limit_settings: tuple[str, ...]) -> None:
    """Make a remote agent look like a stdio command, so that any editor can use it.

    URL begins with ws://, wss://, http:// or https://. ACPGEN_TOKEN, if set, is sent as the bearer token. Messages
    pass unchanged. If the link is refused or lost, open requests fail with the cause and the exit status is 1.

    \b
      acpgen bridge wss://agents.example.com/acp
    """
    if not all(":" in header for header in headers):
        raise click.BadParameter("write it as 'NAME: VALUE'", param_hint="--header")
    named = {name.lower(): value for name, _, value in (header.partition(":") for header in headers)}
    try:
        context = ssl.create_default_context(cafile=tls_ca) if tls_ca else None
    except ssl.SSLError:
        raise click.BadParameter(f"{tls_ca} holds no PEM certificate", param_hint="--tls-ca") from None
    limits = network.parse_limits(limit_settings)
    agent = remote(url, headers=named, token=None if "authorization" in named else network.take_token(), ssl=context)
    if url.strip().lower().startswith("http"):
        agent.bindings = network.all_bindings()
    log_to_stderr()
    if number := network.run_until_signal(lambda: relay(stdio(), agent, limits)):
        sys.exit(128 + number)
