"""`acpgen serve`."""

import os
import pkgutil
import re
import shutil
import ssl
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import click

from acpgen.cli import network
from acpgen.cli.options import LAUNCHER, F, log_to_stderr
from acpgen.rpc.errors import ConnectionClosed, LimitError, ProcessError, printable
from acpgen.rpc.limits import Limits
from acpgen.rpc.log import log
from acpgen.rpc.transport import REMOTE_CLIENT, Transport
from acpgen.server import ConnectionHandler, Endpoint, Request, bearer
from acpgen.transports import spawn
from acpgen.transports.launch import resolve_command
from acpgen.transports.relay import relay

_MAX_PROCESSES = 32
_PEM = click.Path(exists=True, dir_okay=False)


def _setting(flag: str, *names: str, **details: Any) -> Callable[[F], F]:
    """An option that an environment variable can also give."""
    variable = "ACPGEN_" + (names[0] if names else flag[2:]).replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, **details)


@click.command(context_settings=LAUNCHER)
@_setting("--listen", metavar="HOST:PORT", default="localhost:8000", show_default=True, help="Port 0 takes a free one.")
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="Give the agent's process this variable.")
@_setting(
    "--max-connections",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Refuse more with 503. The default is {_MAX_PROCESSES} for a command, which has a process for each.",
)
@_setting("--tls-cert", type=_PEM, help="Serve TLS with this PEM certificate chain.")
@_setting("--tls-key", type=_PEM, help="Its private key, if that is in another file.")
@_setting("--allow-origin", "allowed_origins", metavar="ORIGIN", multiple=True, help="Let this web origin connect.")
@_setting("--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Answer to this name, as for a proxy.")
@_setting("--websocket-only", is_flag=True, help="Refuse Streamable HTTP.")
@network.limit_option
@click.option("--no-token", is_flag=True, help="Let in anyone who can reach the address.")
@click.argument("argv", metavar="(-- COMMAND... | MODULE:AGENT)", nargs=-1)
def command(
    listen: str,
    env: tuple[str, ...],
    max_connections: int | None,
    tls_cert: str | None,
    tls_key: str | None,
    allowed_origins: tuple[str, ...],
    allowed_hosts: tuple[str, ...],
    websocket_only: bool,
    limit_settings: tuple[str, ...],
    no_token: bool,
    argv: tuple[str, ...],
) -> None:
    """Put a stdio agent, in any language, on HTTP and WebSocket at /acp.

    Each connection gets a process of its own, and messages pass unchanged. The process sees only variables such as
    PATH and HOME, and those named with --env. A Python MODULE:AGENT runs in this process instead.

    Clients need a bearer token: ACPGEN_TOKEN, or else a random one that is shown once.

    \b
      acpgen serve --env GEMINI_API_KEY -- gemini --acp
      acpgen serve --listen 0.0.0.0:8443 --tls-cert site.pem my_package.main:agent
    """
    if not argv:
        raise click.UsageError("Give the agent's command after --, or MODULE:AGENT")
    address, context = network.parse_address(listen), _tls(tls_cert, tls_key)
    given = network.take_token()
    made = None if given or no_token else network.new_token()
    in_process = re.fullmatch(r"[\w.]+:[\w.]+", argv[0]) and (len(argv) == 1 or not shutil.which(argv[0]))
    if in_process and len(argv) > 1:
        raise click.UsageError(f"Put options before {argv[0]}: nothing may follow MODULE:AGENT")
    if in_process and env:
        raise click.UsageError("--env is for a command; MODULE:AGENT shares this process's environment")
    if max_connections:
        limit_settings += (f"max_connections={max_connections}",)
    most = Limits().max_connections if in_process else _MAX_PROCESSES
    limits = network.parse_limits(limit_settings, max_connections=most)
    # A remote client's input ends only at shutdown, whose time must also suffice to stop the process in order.
    relaying = network.parse_limits(limit_settings, close_grace=limits.shutdown_timeout / 10)
    agents, handler = (_load(argv[0]), None) if in_process else ((), _forwarder(argv, _variables(env), relaying))
    with network.from_command_line():
        app = Endpoint(
            *agents,
            handler=handler,
            authenticate=None if no_token else bearer(given or made or ""),
            allow_unauthenticated=no_token,
            allowed_origins=allowed_origins,
            limits=limits,
            websocket_only=websocket_only,
        )
    log_to_stderr()
    network.host(app, address, made_token=made, ssl=context, allowed_hosts=allowed_hosts)


def _forwarder(argv: Sequence[str], env: Mapping[str, str], limits: Limits) -> ConnectionHandler:
    if shutil.which(resolve_command(argv, env)[0], path=env.get("PATH")) is None:
        raise ProcessError(f"cannot start {argv[0]!r}: there is no such program{_module_hint(argv[0])}")
    bindings = network.all_bindings()

    async def forward(client: Transport, request: Request) -> None:
        def show(line: str) -> None:
            click.echo(f"[{child.pid}] {printable(line)}", err=True)

        child = spawn(*argv, env={**env, REMOTE_CLIENT: "1"}, stderr=show)
        client.bindings = bindings
        try:
            await relay(client, child, limits, farewell="the server is shutting down")
        except (ConnectionClosed, LimitError) as error:
            log.warning("a connection ended: %s", error.summary if isinstance(error, ProcessError) else error)

    return forward


def _variables(settings: Sequence[str]) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (setting.partition("=") for setting in settings):
        if name.upper() == network.TOKEN:
            raise click.BadParameter(f"the agent never gets {network.TOKEN}", param_hint="--env")
        if not name or not (has_value or name in os.environ):
            raise click.BadParameter(f"no variable {name!r} is set", param_hint="--env")
        variables[name] = value if has_value else os.environ[name]
    return variables


def _load(target: str) -> Sequence[Any]:
    """The agent that MODULE:AGENT names, or the several of a list that has one for each version."""
    module = target.partition(":")[0]
    sys.path.insert(0, os.getcwd())
    try:
        pkgutil.resolve_name(f"{module}:")
    except Exception as error:
        raise click.ClickException(f"cannot import {module}: {_import_failure(error)}{_module_hint(target)}") from None
    try:
        found = pkgutil.resolve_name(target)
    except (AttributeError, ValueError) as error:
        raise click.ClickException(f"cannot find {target}: {error}") from None
    agents = found if isinstance(found, list | tuple) else [found]
    for agent in agents:
        if hasattr(agent, "acp_makers"):
            agent.acp_makers()  # An agent that is not complete says so now, and not to its first client.
        elif not isinstance(agent, type) or getattr(agent, "acp_peer", None) != "client":
            raise click.ClickException(
                f"{target} is not an agent: name an acpgen.agent.Agent or a v1 or v2 Agent class"
            )
    return agents


def _import_failure(error: Exception) -> str:
    """One line, with the place of the innermost module's statement that failed."""
    frames = traceback.extract_tb(error.__traceback__)
    places, text = [(each.filename, each.lineno) for each in frames if each.name == "<module>"], str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places, text = [(error.filename, error.lineno)], error.msg
    place = "{}:{}: ".format(*places[-1]) if places else ""
    return printable(" ".join(f"{place}{type(error).__name__}: {text}".split()))


def _module_hint(target: str) -> str:
    file, _, name = target.partition(":")
    if not file.endswith(".py"):
        return ""
    path = PurePath(file.removesuffix(".py"))
    module = path.name if path.is_absolute() else ".".join(path.parts)
    return f"; for a Python agent, name its module, as in {module}:{name or 'agent'}"


def _tls(cert: str | None, key: str | None) -> ssl.SSLContext | None:
    if cert is None:
        if key is not None:
            raise click.UsageError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key)
    except ssl.SSLError:
        raise click.UsageError("--tls-cert and --tls-key must be a PEM certificate and its private key") from None
    return context
