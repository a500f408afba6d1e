"""What several commands have in common."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

LAUNCHER = {"allow_interspersed_args": False}
"""Context settings by which everything from the agent's program on is the agent's, with or without `--`."""

unstable_option = click.option("--unstable", is_flag=True, help="Check against the unstable schemas.")
header_option = click.option(
    "-H", "--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Send this with each request to the URL."
)
tls_ca_option = click.option(
    "--tls-ca",
    type=click.Path(exists=True, dir_okay=False),
    envvar="ACPGEN_TLS_CA",
    show_envvar=True,
    help="Trust this PEM certificate authority, in place of the system's.",
)


def stdout_is_terminal() -> bool:
    try:
        # On Windows the null device counts as a terminal too, but it has no size.
        return sys.stdout.isatty() and bool(os.get_terminal_size(sys.stdout.fileno()))
    except OSError:
        return False


def log_to_stderr() -> None:
    """Show the library's warnings, or what `ACPGEN_LOG` asks for, under the running command's name."""
    from acpgen.rpc.log import log_from_environment

    logging.basicConfig(format=f"{click.get_current_context().command_path}: %(message)s")
    log_from_environment()
