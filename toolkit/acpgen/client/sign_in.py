"""An agent's demand for sign-in, and the kind of sign-in that runs in a terminal."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import anyio

from acpgen import v2
from acpgen.rpc.errors import Code, ProcessError, RemoteError, printable


class SignInRequired(RemoteError):
    """The agent answered -32000. Pass the id of one of `methods` to `AgentConnection.login`, then try again."""

    def __init__(self, message: str, data: object, methods: Sequence[v2.AuthMethod]) -> None:
        super().__init__(Code.AUTH_REQUIRED, message, data)
        self.args = (message, data, methods)
        self.methods = methods

    def __str__(self) -> str:
        lines = [
            f"\n  {method.method_id}: {method.name}" + (f" ({about})" if (about := _description(method)) else "")
            for method in self.methods
        ]
        offer = "It offers these methods:" if lines else "It offers no way to sign in over ACP."
        return printable(f"the agent needs sign-in: {self.message.rstrip('.')}. {offer}{''.join(lines)}")


def _description(method: v2.AuthMethod) -> str:
    return " ".join((getattr(method, "description", None) or "").split())


class Command(NamedTuple):
    """How a local agent is started."""

    argv: Sequence[str]
    env: Mapping[str, str]


async def sign_in_at_terminal(command: Command, method: v2.AuthMethodTerminal) -> None:
    """Run the agent's own command, on this process's terminal (CAP-4)."""
    from acpgen.transports.launch import resolve_command

    env = {**command.env, **{variable.name: variable.value for variable in method.env or ()}}
    argv = resolve_command([*command.argv, *(method.args or ())], env)
    try:
        async with await anyio.open_process(argv, stdin=None, stdout=None, stderr=None, env=env) as process:
            code = await process.wait()
    except (OSError, ValueError) as error:
        raise ProcessError(f"cannot start {argv[0]!r} to sign in: {error}") from error
    if code != 0:
        raise ProcessError(f"sign-in failed: {argv[0]!r} exited with code {code}", code)
