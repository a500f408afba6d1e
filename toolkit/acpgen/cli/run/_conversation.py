"""One run from start to end: connect, open the session, and then prompt, chat or list."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from acpgen import v2
from acpgen.cli.run import _listing
from acpgen.cli.run._output import JsonLines, Output, Text
from acpgen.cli.run._piped_input import with_piped_input
from acpgen.cli.run._settings import Settings
from acpgen.cli.run._signals import TimedOut, TimeLimit, exit_on_signals, ignore_signals
from acpgen.cli.run._text import one_line
from acpgen.client import SignInRequired, blocking
from acpgen.rpc.errors import AcpError, RemoteError
from acpgen.rpc.limits import Limits

_MAX_DATA = 500
_CANCEL_GRACE = 3
"""How many seconds the agent gets to end a turn that has timed out."""
_TIMED_OUT, _INTERRUPTED = 124, 130
_BOOLEANS = {"true": True, "false": False}


def converse(settings: Settings, prompt: str | None, argv: Sequence[str], on_screen: bool) -> int:
    """Returns the exit status."""
    conversation = _Conversation(settings, argv, on_screen)
    try:
        with exit_on_signals(), ExitStack() as stack:
            return conversation.run(stack, prompt)
    except TimedOut:
        click.echo(conversation.timed_out, err=True)
        return _TIMED_OUT
    except RemoteError as error:
        raise click.ClickException(conversation.explain(error)) from None


class _Conversation:
    def __init__(self, settings: Settings, argv: Sequence[str], on_screen: bool) -> None:
        self._settings, self._argv, self._on_screen = settings, argv, on_screen
        self._limit = TimeLimit()
        self._output: Output
        self.timed_out = f"Timed out after {settings.timeout or 0:g} seconds."

    def run(self, stack: ExitStack, prompt: str | None) -> int:
        settings = self._settings
        target, servers = self._target(), self._mcp_servers()
        stack.callback(self._limit.stop)
        self._limit.start(settings.timeout)
        if not settings.listing:
            prompt = self._whole_prompt(prompt)
        self._output = stack.enter_context(self._new_output())
        agent = stack.enter_context(self._connect(target))
        stack.callback(ignore_signals)
        stack.callback(self._limit.stop)
        self._output.connected(agent.info)
        if settings.login is not None:
            agent.login(settings.login)
        if settings.listing:
            _listing.show(settings.listing, self._rows(agent), as_json=settings.as_json)
            return 0
        with self._output.waiting("Opening the session"):
            session = self._open(agent, servers)
            self._configure(session)
        if prompt is not None:
            return self._turn(session, [prompt, *settings.attachments])
        self._limit.stop()
        self._output.greet(agent.protocol, session.id)
        self._chat(session)
        return 0

    def explain(self, error: RemoteError) -> str:
        """Many agents send a standard message, and the reason in `data` or only to their stderr."""
        data = "" if error.data in (None, "", {}) else one_line(json.dumps(error.data, ensure_ascii=False))
        data = data if len(data) <= _MAX_DATA else data[:_MAX_DATA] + "..."
        if isinstance(error, SignInRequired):
            advice = "Choose one with --login METHOD." if error.methods else ""
            return "\n".join(filter(None, [str(error), data, advice]))
        stderr_hidden = bool(self._argv) and not self._settings.verbose
        return f"{error}: {data}" if data else str(error) + "; -v shows the agent's stderr" * stderr_hidden

    # Before the agent starts

    def _target(self) -> Any:
        if not (url := self._settings.url):
            return self._argv
        from acpgen.cli.network import dial

        return dial(url, self._settings.headers, self._settings.tls_ca)

    def _mcp_servers(self) -> list[dict[str, Any]]:
        if not self._settings.mcp_configs:
            return []
        from acpgen.cli.run._mcp_config import read_mcp_servers

        return read_mcp_servers(self._settings.mcp_configs, local=bool(self._argv))

    def _whole_prompt(self, prompt: str | None) -> str | None:
        """None stands for a chat."""
        if not (sys.stdin.isatty() or self._settings.no_stdin):
            prompt = with_piped_input(prompt)
        can_chat = self._on_screen and sys.stdin.isatty()
        if not (can_chat if prompt is None else prompt.strip()):
            raise click.UsageError("give a prompt, as an argument or on standard input")
        return prompt

    def _new_output(self) -> Output:
        settings = self._settings
        if self._on_screen:
            from acpgen.cli.run._screen import Screen

            return Screen(settings.permissions or "ask")
        return (JsonLines if settings.as_json and not settings.listing else Text)(settings.permissions or "deny")

    # The session

    def _connect(self, target: Any) -> blocking.AgentConnection:
        settings, output = self._settings, self._output
        more: dict[str, Any] = {}
        if self._argv:
            more |= {"inherit_env": True, "stderr": output.note if settings.verbose else None}
        if settings.terminals:
            from acpgen.client import Terminals

            more["terminals"] = Terminals(inherit_env=True)
        with output.waiting("Connecting"):
            return blocking.connect(
                target,
                protocol=settings.protocol,
                permissions=output.permission,
                on_update=output.update,
                elicit=output.elicitor,
                files=settings.files,
                limits=Limits(exit_grace=1, terminate_grace=2),
                **more,
            )

    def _open(self, agent: blocking.AgentConnection, servers: list[dict[str, Any]]) -> blocking.Session:
        cwd, resume = self._settings.cwd or os.curdir, self._settings.resume
        if resume is None:
            return agent.new_session(cwd, mcp_servers=servers)
        return agent.resume_session(resume, cwd, mcp_servers=servers)

    def _configure(self, session: blocking.Session) -> None:
        """The model goes first, as an agent's other options can depend on it."""
        settings = self._settings
        if settings.model is not None:
            session.set_model(settings.model)
        if settings.mode is not None:
            session.set_mode(settings.mode)
        for name, value in settings.options:
            options = session.view.config_options
            is_boolean = any(isinstance(each, v2.SessionConfigBoolean) and each.config_id == name for each in options)
            session.set_option(name, _BOOLEANS.get(value.lower(), value) if is_boolean else value)

    def _rows(self, agent: blocking.AgentConnection) -> list[_listing.Row]:
        settings = self._settings
        if settings.listing == "sessions":
            return _listing.session_rows(agent.list_sessions(cwd=settings.cwd))
        session = self._open(agent, [])
        try:
            self._configure(session)
            return (_listing.model_rows if settings.listing == "models" else _listing.option_rows)(session.view)
        finally:
            if settings.resume is None:
                with suppress(AcpError):  # Not every agent can delete the session that was made only to ask.
                    agent.delete_session(session.id)

    def _turn(self, session: blocking.Session, content: list[str | Path]) -> int:
        """Run one turn, and return the exit status that it stands for."""
        output = self._output
        with output.turn(session):
            try:
                turn = session.prompt(content)
            except TimedOut:
                output.note(self.timed_out)
                with suppress(TimedOut):
                    self._limit.start(_CANCEL_GRACE)
                    session.wait()
                status = _TIMED_OUT
            except KeyboardInterrupt:
                output.interrupted()
                session.wait()
                status = _INTERRUPTED
            else:
                self._limit.stop()
                output.ended(session.id, turn)
                return 0 if turn.stop_reason in ("end_turn", None) else 1
            finally:
                self._limit.stop()
            output.ended(session.id, None)
        return status

    def _chat(self, session: blocking.Session) -> None:
        attachments = self._settings.attachments
        while (prompt := self._output.next_prompt()) is not None:
            try:
                self._limit.start(self._settings.timeout)
                self._turn(session, [prompt, *attachments])
                attachments = ()
            except SignInRequired:
                raise
            except RemoteError as error:
                self._output.note(f"The turn failed: {self.explain(error)}")
