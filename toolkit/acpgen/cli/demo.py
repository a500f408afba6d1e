"""`acpgen demo`."""

import click

from acpgen.cli.demo_agent import agent
from acpgen.cli.options import log_to_stderr


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Serve HTTP and WebSocket at /acp, in place of stdio.")
def command(listen: str | None) -> None:
    """Be an offline agent, in v1 and v2, that needs no model or key. The prompt's text says what it does:

    \b
      /stream N       send N message chunks
      /sleep SECONDS  wait, so that the turn can be cancelled
      /tool           report a tool call and ask permission for it
      /read PATH      read a file through the client
      /noise          write to stdout, which must not reach the client
      /fail           raise an exception
      anything else   say it back

    With --listen, clients need ACPGEN_TOKEN as their bearer token if it is set. If not, a random one is made for an
    address that other machines can reach, and none is needed on loopback.
    """
    if listen is None:
        agent.run()
        return
    from acpgen.cli import network
    from acpgen.server import bearer
    from acpgen.transports.http_wire import is_loopback

    log_to_stderr()
    address = network.parse_address(listen)
    given = network.take_token()
    made = None if given or is_loopback((address[0] or "localhost").strip("[]")) else network.new_token()
    token = given or made
    network.host(agent.asgi(authenticate=bearer(token) if token else None), address, made_token=made)
