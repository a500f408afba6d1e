"""Calls to the agent, and the error replies that have a meaning of their own."""

from collections.abc import Sequence
from typing import Any

from acpgen import v2
from acpgen._shared.agent_link import AgentLink, find_method
from acpgen.rpc.errors import CapabilityError, Code, RemoteError, printable
from acpgen.rpc.method import R, Request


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


def explained(error: Exception, link: AgentLink) -> Exception:
    if type(error) is RemoteError and error.code == Code.AUTH_REQUIRED:
        return SignInRequired(error.message, error.data, link.handshake.auth_methods)
    return error


async def call(link: AgentLink, method: Request[Any, R], params: Any) -> R:
    try:
        result: R = await link.call(method, params)
    except RemoteError as error:
        raise explained(error, link) from None
    return result


async def call_unless_missing(link: AgentLink, method: Request[Any, Any], params: Any) -> None:
    """To close or delete a session that the agent does not have is a success."""
    try:
        await call(link, method, params)
    except RemoteError as error:
        if error.code != Code.NOT_FOUND:
            raise


def optional_method(name: str) -> Any:
    """A method that older pins of the schema lack."""
    if (method := find_method(v2.methods.BINDINGS.methods, name)) is None:
        raise CapabilityError(f"the schema that this acpgen was generated from has no {name}")
    return method
