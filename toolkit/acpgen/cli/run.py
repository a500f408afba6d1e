"""`acpgen run`: prompt an agent from the command line."""

import json
import os
import select
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal

import click

from acpgen.cli.options import header_option, log_to_stderr, tls_ca_option

if TYPE_CHECKING:
    from acpgen.cli.run_output import Output
    from acpgen.client.blocking import Session
    from acpgen.rpc.errors import RemoteError

_AGENT = "acpgen.run.agent"
_INPUT_WAIT = 2
"""How long piped input may take to begin, if there is a prompt already. A script can leave a pipe open and idle."""
_MAX_DATA = 500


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


@click.command("run", cls=_Run, context_settings={"allow_extra_args": True})
@click.argument("prompt", required=False)
@click.option("--url", metavar="URL", help="A remote agent. ACPGEN_TOKEN, if set, is sent as its bearer token.")
@header_option
@tls_ca_option
@click.option("--protocol", type=click.IntRange(1, 2), metavar="N", help="Speak only this version of ACP.")
@click.option("--json", "as_json", is_flag=True, help="Print every update as a line of JSON.")
@click.option(
    "--permissions",
    type=click.Choice(["ask", "allow", "deny"]),
    help="How to answer permission requests. The default is ask in a terminal, and deny when piped.",
)
@click.option("--files", is_flag=True, help="Let the agent read and write files under --cwd through this client (v1).")
@click.option("--terminals", is_flag=True, help="Let the agent run commands through this client (v1).")
@click.option("--cwd", default=os.curdir, metavar="DIR", help="The session's working directory.")
@click.option("--resume", metavar="ID", help="Go on with an earlier session.")
@click.option("--mode", metavar="MODE", help="Choose one of the session's modes.")
@click.option("--login", metavar="METHOD", help="Sign in first, by one of the agent's methods.")
@click.option("-v", "--verbose", is_flag=True, help="Show what the agent writes to its stderr.")
@click.pass_context
def command(
    ctx: click.Context,
    prompt: str | None,
    url: str | None,
    headers: tuple[str, ...],
    tls_ca: str | None,
    protocol: Literal[1, 2] | None,
    as_json: bool,
    permissions: str | None,
    files: bool,
    terminals: bool,
    cwd: str,
    resume: str | None,
    mode: str | None,
    login: str | None,
    verbose: bool,
) -> None:
    """Prompt an agent, local or remote.

    Piped input is added to PROMPT, or stands in for it. With neither, a terminal gets a chat. Ctrl+C cancels the turn,
    and a second one quits. When piped, stdout is the agent's text alone.

    \b
      acpgen run "Hello" -- acpgen demo
      acpgen run -- gemini --acp
      git diff | acpgen run "Review this" --url wss://agents.example.com/acp > review.txt
    """
    argv: Sequence[str] = ctx.meta[_AGENT]
    on_screen = sys.stdout.isatty() and not as_json
    if bool(argv) == bool(url):
        raise click.UsageError("name one agent: its command after --, or --url URL")
    if argv and (headers or ctx.get_parameter_source("tls_ca") is click.core.ParameterSource.COMMANDLINE):
        raise click.UsageError("--header and --tls-ca are for --url")
    if argv and not os.path.isdir(cwd):
        raise click.UsageError(f"--cwd {cwd!r} is not a directory")
    if permissions == "ask" and not on_screen:
        raise click.UsageError("--permissions ask needs a terminal for output, and no --json")
    if protocol == 2 and (files or terminals):
        raise click.UsageError("--files and --terminals need ACP v1")
    target: Any = argv
    if url:
        from acpgen.cli.network import dial

        target = dial(url, headers, tls_ca)
    if not sys.stdin.isatty():
        prompt = _with_input(prompt)
    if (prompt is None and not on_screen) or (prompt is not None and not prompt.strip()):
        raise click.UsageError("give a prompt, as an argument or on standard input")

    from acpgen.cli.run_output import JsonLines, Text
    from acpgen.client import blocking
    from acpgen.rpc.limits import Limits

    log_to_stderr()
    output: Output
    if on_screen:
        from acpgen.cli.run_screen import Screen

        output = Screen(permissions or "ask")
    else:
        output = (JsonLines if as_json else Text)(permissions or "deny")
    options: dict[str, Any] = {"inherit_env": True, "stderr": output.note if verbose else None} if argv else {}
    if terminals:
        from acpgen.client import Terminals

        options["terminals"] = Terminals(inherit_env=True)
    stderr_hidden = bool(argv) and not verbose
    with _explaining(stderr_hidden), ExitStack() as stack:
        _end_on_signals(stack)
        stack.enter_context(output)
        with output.waiting("Connecting"):
            agent = stack.enter_context(
                blocking.connect(
                    target,
                    protocol=protocol,
                    permissions=output.permission,
                    on_update=output.update,
                    elicit=output.elicitor,
                    files=files,
                    limits=Limits(exit_grace=1, terminate_grace=2),
                    **options,
                )
            )
        stack.callback(_ignore_signals)
        if login is not None:
            agent.login(login)
        with output.waiting("Opening the session"):
            session = agent.new_session(cwd) if resume is None else agent.resume_session(resume, cwd)
            if mode is not None:
                session.set_mode(mode)
        if prompt is None:
            output.greet(agent.info, agent.protocol, session.id)
            _chat(session, output, stderr_hidden)
        else:
            ctx.exit(_turn(session, output, prompt))


def _with_input(prompt: str | None) -> str:
    """The prompt, then what is piped in. Windows cannot tell whether a pipe is idle."""
    if prompt is not None and (sys.platform == "win32" or not select.select([sys.stdin], [], [], _INPUT_WAIT)[0]):
        click.echo("Going on without standard input. To wait for it, pipe the prompt in as well.", err=True)
        return prompt
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as file:
            return "\n\n".join(filter(None, [prompt, file.read().strip("\n")]))
    except UnicodeDecodeError:
        raise click.UsageError("standard input is not UTF-8 text") from None


@contextmanager
def _explaining(stderr_hidden: bool) -> Iterator[None]:
    from acpgen.rpc.errors import RemoteError

    try:
        yield
    except RemoteError as error:
        raise click.ClickException(_explain(error, stderr_hidden)) from None


def _explain(error: "RemoteError", stderr_hidden: bool) -> str:
    """Many agents send a standard message, and the reason in `data` or only to their stderr."""
    from acpgen.cli.run_output import one_line
    from acpgen.client import SignInRequired

    data = "" if error.data in (None, "", {}) else one_line(json.dumps(error.data, ensure_ascii=False))
    data = data if len(data) <= _MAX_DATA else data[:_MAX_DATA] + "..."
    if isinstance(error, SignInRequired):
        return "\n".join(filter(None, [str(error), data, "Choose one with --login METHOD." if error.methods else ""]))
    return f"{error}: {data}" if data else str(error) + "; -v shows the agent's stderr" * stderr_hidden


def _turn(session: "Session", output: "Output", prompt: str) -> int:
    """Run one turn, and return the exit status that it stands for."""
    with output.turn(session):
        try:
            reason = session.prompt(prompt).stop_reason
        except KeyboardInterrupt:
            output.interrupted()
            session.wait()
            output.ended(session.id, "cancelled")
            return 130
        output.ended(session.id, reason)
    return 0 if reason in ("end_turn", None) else 1


def _chat(session: "Session", output: "Output", stderr_hidden: bool) -> None:
    from acpgen.client import SignInRequired
    from acpgen.rpc.errors import RemoteError

    while (prompt := output.next_prompt()) is not None:
        try:
            _turn(session, output, prompt)
        except SignInRequired:
            raise
        except RemoteError as error:
            output.note(f"The turn failed: {_explain(error, stderr_hidden)}")


_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _end_on_signals(stack: ExitStack) -> None:
    """The agent has a process group of its own, so it ends only if this process lives to end it."""
    stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
    for number in _ENDING:
        if signal.getsignal(number) is signal.SIG_DFL:
            stack.callback(signal.signal, number, signal.signal(number, lambda number, _: sys.exit(128 + number)))


def _ignore_signals() -> None:
    for number in (signal.SIGINT, *_ENDING):
        signal.signal(number, signal.SIG_IGN)
