"""The command line of `acpgen run`. What does the work is imported only once the line is known to be right."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from acpgen.cli.options import header_option, log_to_stderr, stdout_is_terminal, tls_ca_option
from acpgen.cli.run._settings import Settings

_AGENT = "acpgen.run.agent"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_LONGEST_TIMEOUT = 1_000_000


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click drops the `--`, which here is all that tells the prompt from the agent's command."""
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_AGENT] = args[at + 1 :]
        if extra := super().parse_args(ctx, args[:at]):
            raise click.UsageError(
                f"unexpected {extra[0]!r}: quote the prompt, and put -- before the agent's command", ctx
            )
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS] [PROMPT] (-- COMMAND... | --url URL)"]


def _names_and_values(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> list[tuple[str, str]]:
    parts = [each.partition("=") for each in given]
    if not all(name and sign for name, sign, _ in parts):
        raise click.BadParameter("give NAME=VALUE")
    return [(name, value) for name, _, value in parts]


@click.command("run", cls=_Run, context_settings={"allow_extra_args": True})
@click.argument("prompt", required=False)
@click.option("--url", metavar="URL", help="A remote agent. ACPGEN_TOKEN, if set, is sent as its bearer token.")
@header_option
@tls_ca_option
@click.option("--protocol", type=click.IntRange(1, 2), metavar="N", help="Speak only this version of ACP.")
@click.option("--model", metavar="MODEL", help="Choose one of the session's models.")
@click.option("--mode", metavar="MODE", help="Choose one of the session's modes.")
@click.option(
    "--option",
    "options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_names_and_values,
    help="Set one of the session's options.",
)
@click.option("--attach", "attachments", type=_FILE, multiple=True, help="Send a file or image with the prompt.")
@click.option(
    "--mcp-config",
    "mcp_configs",
    type=_FILE,
    multiple=True,
    help="Give the agent the MCP servers under `mcpServers` in this JSON file.",
)
@click.option(
    "--list",
    "listing",
    type=click.Choice(["sessions", "models", "options"]),
    help="Print these, and send no prompt.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every update, or each item of a list, as a line of JSON.")
@click.option(
    "--permissions",
    type=click.Choice(["ask", "allow", "deny"]),
    help="How to answer permission requests. The default is ask in a terminal, and deny when piped.",
)
@click.option("--files", is_flag=True, help="Let the agent read and write files under --cwd through this client (v1).")
@click.option("--terminals", is_flag=True, help="Let the agent run commands through this client (v1).")
@click.option("--cwd", metavar="DIR", help="The session's working directory.")
@click.option("--resume", metavar="ID", help="Go on with an earlier session.")
@click.option("--login", metavar="METHOD", help="Sign in first, by one of the agent's methods.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up after this long. In a chat, for each turn.")
@click.option("-n", "--no-stdin", is_flag=True, help="Do not read or wait for piped input.")
@click.option("-v", "--verbose", is_flag=True, help="Show what the agent writes to its stderr.")
@click.pass_context
def command(ctx: click.Context, /, prompt: str | None, **given: Any) -> None:
    """Prompt an agent, local or remote.

    Piped input is added to PROMPT, or stands in for it. With neither, a terminal gets a chat. Ctrl+C cancels the turn,
    and a second one quits. When piped, stdout is the agent's text alone.

    \b
      acpgen run "Hello" -- acpgen demo
      acpgen run -- gemini --acp
      acpgen run --list models -- gemini --acp
      git diff | acpgen run "Review this" --url wss://agents.example.com/acp > review.txt
    """
    settings, argv = Settings(**given), ctx.meta[_AGENT]
    on_screen = stdout_is_terminal() and not settings.as_json and not settings.listing
    if mistake := _mistake(ctx, settings, prompt, argv, on_screen):
        raise click.UsageError(mistake)

    from acpgen.cli.run._conversation import converse

    log_to_stderr()
    ctx.exit(converse(settings, prompt, argv, on_screen))


def _mistake(
    ctx: click.Context, settings: Settings, prompt: str | None, argv: Sequence[str], on_screen: bool
) -> str | None:
    names_authority = ctx.get_parameter_source("tls_ca") is click.core.ParameterSource.COMMANDLINE
    if bool(argv) == bool(settings.url):
        return "name one agent: its command after --, or --url URL"
    if argv and (settings.headers or names_authority):
        return "--header and --tls-ca are for --url"
    if argv and settings.cwd is not None and not os.path.isdir(settings.cwd):
        return f"--cwd {settings.cwd!r} is not a directory"
    if settings.listing and (prompt is not None or settings.attachments):
        return "--list takes no prompt and no --attach"
    if settings.permissions == "ask" and not on_screen:
        return "--permissions ask needs a terminal for output, and no --json"
    if settings.protocol == 2 and (settings.files or settings.terminals):
        return "--files and --terminals need ACP v1"
    if settings.timeout is not None and not 0 < settings.timeout <= _LONGEST_TIMEOUT:
        return f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds"
    return None
