"""Finds the chosen subcommand, and turns its expected failures into one line."""

import errno
import sys
from importlib import import_module
from typing import Any

import click

COMMANDS = {
    "demo": "Be an offline agent, for testing editors and clients.",
    "run": "Prompt an agent, local or remote.",
    "serve": "Put a stdio agent on HTTP and WebSocket.",
    "bridge": "Make a remote agent look like a stdio command.",
    "adapt": "Serve an agent in v1 and v2, whichever it speaks.",
    "trace": "Record what an editor and an agent say to each other.",
    "validate": "Check recorded messages against the bindings.",
    "generate": "Write bindings for a schema file.",
    "diff": "Show what changed between two schema files.",
}
"""The summaries stand here so that `acpgen --help` imports no command."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"acpgen.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise _misuse(error, ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise _misuse(error, ctx) from None
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            raise  # click exits quietly when the reader of stdout has gone.
        except OSError as error:
            if sys.platform == "win32" and error.errno == errno.EINVAL and not (error.winerror or error.filename):
                # That is how Windows reports a write to a pipe whose reader has gone.
                raise BrokenPipeError(errno.EPIPE, error.strerror) from None
            subject = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{subject}{error.strerror or error}") from None
        except Exception as error:
            from acpgen.rpc.errors import AcpError, printable

            if isinstance(error, AcpError):
                raise click.ClickException(printable(str(error))) from None
            raise


def _misuse(error: click.UsageError, ctx: click.Context) -> click.UsageError:
    """The same error without its context, which click would print as three more lines."""
    text = error.format_message().rstrip(".")
    return click.UsageError(f"{text} (see '{(error.ctx or ctx).command_path} --help')")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="acpgen", message="%(package)s %(version)s")
def group() -> None:
    """Tools for building and debugging Agent Client Protocol (ACP) programs."""
