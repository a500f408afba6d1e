"""The kind of sign-in that runs a command on the user's terminal."""

import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from inspect import isawaitable
from typing import NamedTuple

import anyio

from acpgen import v2
from acpgen._shared.dialer import Launch
from acpgen.rpc.errors import ProcessError, UsageError, printable


class SignInCommand(NamedTuple):
    """What an agent asks to have run. `str` gives it as one line that is safe to show."""

    argv: Sequence[str]
    env: Mapping[str, str]
    """The variables that the agent chose."""

    def __str__(self) -> str:
        line = shlex.join([*(f"{name}={value}" for name, value in self.env.items()), *self.argv])
        return printable(line).replace("\n", "\\n").replace("\t", "\\t")


Approver = Callable[[SignInCommand], bool | Awaitable[bool]]


def runs_a_command(method: v2.AuthMethod) -> bool:
    return isinstance(method, v2.AuthMethodTerminal) or _command_in_meta(method) is not None


def _command_in_meta(method: v2.AuthMethod) -> SignInCommand | None:
    """Some agents name a whole command in `_meta`, where the standard form only adds to the one we started."""
    match (getattr(method, "meta", None) or {}).get("terminal-auth"):
        case {"command": str(program), **rest}:
            args, env = rest.get("args") or [], rest.get("env") or {}
            if isinstance(args, list) and isinstance(env, dict):
                return SignInCommand([program, *map(str, args)], {name: str(value) for name, value in env.items()})
    return None


async def sign_in_at_terminal(method: v2.AuthMethod, launch: Launch, approve: Approver | None) -> None:
    from acpgen.transports.launch import resolve_command

    if isinstance(method, v2.AuthMethodTerminal):
        command = SignInCommand([*launch.argv, *method.args], {each.name: each.value for each in method.env})
    else:
        command = _command_in_meta(method) or SignInCommand(launch.argv, {})
    # Variables can make any program run other code, so they need approval as much as another program does.
    if approve is not None or command.env or not isinstance(method, v2.AuthMethodTerminal):
        answer = (approve or _ask_at_terminal)(command)
        if (await answer if isawaitable(answer) else answer) is not True:
            raise UsageError(f"the sign-in command was not approved: {command}")
    env = {**launch.env, **command.env}
    argv = resolve_command(command.argv, env, launch.cwd)
    try:
        process = await anyio.open_process(argv, stdin=None, stdout=None, stderr=None, cwd=launch.cwd, env=env)
    except (OSError, ValueError) as error:
        raise ProcessError(f"cannot start {argv[0]!r} to sign in: {error}") from error
    async with process:
        if (code := await process.wait()) != 0:
            raise ProcessError(f"sign-in failed: {argv[0]!r} exited with code {code}", code)


async def _ask_at_terminal(command: SignInCommand) -> bool:
    if sys.stdin is None or not sys.stdin.isatty():
        raise UsageError(f"the agent chose this sign-in command, so login needs approve= or a terminal: {command}")
    print(f"To sign in, the agent asks to run:\n  {command}\nRun it? [y/N] ", end="", file=sys.stderr, flush=True)
    line = await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    return line.strip().lower() in ("y", "yes")
