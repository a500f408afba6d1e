"""What the commands that listen, or that connect to a URL, have in common."""

import os
import secrets
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from ssl import SSLContext, SSLError, create_default_context
from typing import TYPE_CHECKING, Any

import anyio
import click
import msgspec

from acpgen.rpc.errors import MissingExtraError, UsageError, ungrouped
from acpgen.rpc.exits import contain_exits
from acpgen.rpc.limits import Limits
from acpgen.rpc.method import Bindings
from acpgen.rpc.transport import Transport
from acpgen.transports import remote
from acpgen.transports.signals import not_inherited

if TYPE_CHECKING:
    from acpgen.server import Endpoint

TOKEN = "ACPGEN_TOKEN"


def take_token() -> str | None:
    """The bearer token. It leaves the environment, so that no child can inherit it."""
    return os.environ.pop(TOKEN, "").strip() or None


def new_token() -> str:
    return secrets.token_urlsafe(32)


@contextmanager
def from_command_line() -> Iterator[None]:
    """Wrap a library call whose arguments the user typed, so that its refusal counts as a wrong command line."""
    try:
        yield
    except MissingExtraError:
        raise
    except UsageError as error:
        raise click.UsageError(str(error).replace("ssl=", "--tls-ca")) from None


def dial(url: str, headers: Sequence[str], tls_ca: str | None) -> Transport:
    """An unopened transport. It sends the bearer token, unless a header takes its place."""
    if not all(":" in header for header in headers):
        raise click.BadParameter("write it as 'NAME: VALUE'", param_hint="--header")
    named = {name.lower(): value for name, _, value in (header.partition(":") for header in headers)}
    try:
        context = create_default_context(cafile=tls_ca) if tls_ca else None
    except SSLError:
        raise click.BadParameter(f"{tls_ca} holds no PEM certificate", param_hint="--tls-ca") from None
    token = take_token()
    with from_command_line():
        return remote(url, headers=named, token=None if "authorization" in named else token, ssl=context)


def all_bindings() -> list[Bindings]:
    """HTTP routes by tables, and a forwarder cannot know which version, stable or not, its peers will speak."""
    from acpgen.v1_unstable.methods import BINDINGS as V1
    from acpgen.v2_unstable.methods import BINDINGS as V2

    return [V1, V2]


def parse_address(text: str) -> tuple[str | None, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT", param_hint="--listen")
    return host or None, int(port)


def parse_limits(settings: Iterable[str], **defaults: Any) -> Limits:
    given = dict(setting.partition("=")[::2] for setting in settings)
    for name in given.keys() - Limits.__struct_fields__:
        close = get_close_matches(name, Limits.__struct_fields__, 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise click.BadParameter(f"there is no limit {name!r}{hint}", param_hint="--limit")
    try:
        return msgspec.convert(defaults | given, Limits, strict=False)
    except (msgspec.ValidationError, UsageError) as error:
        raise click.BadParameter(str(error), param_hint="--limit") from None


limit_option = click.option(
    "--limit",
    "limit_settings",
    metavar="NAME=NUMBER",
    multiple=True,
    envvar="ACPGEN_LIMITS",
    show_envvar=True,
    help="Set a size or timeout of acpgen.rpc.Limits, such as idle_timeout=600.",
)


def _stop_signals() -> list[signal.Signals]:
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup ignores it.
        return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM]


def run_until_signal(work: Callable[[], Awaitable[object]]) -> int | None:
    """Run `work`. SIGINT, SIGTERM or SIGHUP cancels it, and is returned once it has cleaned up."""
    received: int | None = None

    async def watch(scope: anyio.CancelScope, signals: Any) -> None:
        nonlocal received
        received = await anext(signals)
        scope.cancel()

    async def main() -> None:
        contain_exits()
        if sys.platform == "win32":
            await work()  # There, Ctrl+C cancels the main task by itself, and the run ends in KeyboardInterrupt.
            return
        with anyio.open_signal_receiver(*_stop_signals()) as signals, ungrouped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch, tasks.cancel_scope, signals)
                await work()
                tasks.cancel_scope.cancel()

    with not_inherited(*_stop_signals()):
        try:
            anyio.run(main)
        except KeyboardInterrupt:
            return signal.SIGINT
    return received


def host(
    endpoint: "Endpoint",
    address: tuple[str | None, int],
    *,
    made_token: str | None = None,
    ssl: SSLContext | None = None,
    allowed_hosts: Iterable[str] = (),
) -> None:
    """Serve until a signal comes. `made_token` is one that the user does not know yet."""
    from acpgen.server import listen

    async def serve() -> None:
        async with listen(endpoint, *address, ssl=ssl, allowed_hosts=allowed_hosts) as listener:
            if made_token:
                click.echo(f"Clients need this bearer token, which is shown once: {TOKEN}={made_token}", err=True)
            note = "" if endpoint.guard.authenticate else " with no token"
            click.echo(f"Listening on {listener.url} and {listener.ws_url}{note}", err=True)
            await anyio.sleep_forever()

    run_until_signal(serve)
