"""Deciding on an agent's permission requests."""

from collections.abc import Awaitable, Callable, Sequence

import msgspec

from acpgen import v2
from acpgen._shared.records import ToolCall
from acpgen.client._session import Session
from acpgen.rpc.errors import UsageError


class Permission(msgspec.Struct, frozen=True):
    """What a policy is asked."""

    session: Session
    request: v2.RequestPermissionRequest
    tool_call: ToolCall | None
    """All that is known of the tool call, if the request is about one."""

    @property
    def title(self) -> str:
        return self.request.title

    @property
    def kind(self) -> v2.ToolKind | None:
        """The kind of thing that is asked for: `execute` for a command, or else that of the tool call."""
        if isinstance(self.request.subject, v2.CommandPermissionSubject):
            return "execute"
        return None if self.tool_call is None else self.tool_call.kind

    @property
    def options(self) -> Sequence[v2.PermissionOption]:
        return self.request.options

    def option(self, kind: v2.PermissionOptionKind) -> v2.PermissionOption | None:
        """The first option of a kind, such as `allow_always`."""
        for option in self.request.options:
            if option.kind == kind:
                return option
        return None


Decision = bool | v2.PermissionOption | None
"""True allows once and False refuses once. None, or a choice that is not on offer, dismisses the request."""
Policy = Callable[[Permission], Decision | Awaitable[Decision]]


def refuse_all(permission: Permission) -> Decision:
    """The default policy."""
    return False


def allow_all(permission: Permission) -> Decision:
    """Allow whatever is asked: once, or for good where the agent offers nothing less."""
    return permission.option("allow_once") or permission.option("allow_always")


def allow_kinds(*kinds: v2.ToolKind) -> Policy:
    """A policy that allows requests of these kinds, and refuses the rest. A tool call's kind is the agent's claim."""
    if not all(isinstance(kind, str) for kind in kinds):
        raise UsageError('allow_kinds takes each kind as an argument, as in allow_kinds("read", "search")')
    return lambda permission: permission.kind in kinds
