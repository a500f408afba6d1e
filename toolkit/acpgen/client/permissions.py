"""Deciding on an agent's permission requests."""

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from typing import TYPE_CHECKING

import msgspec

from acpgen import v2
from acpgen.client.records import ToolCall
from acpgen.rpc.errors import UsageError

if TYPE_CHECKING:
    from acpgen.client.session import Session


class Permission(msgspec.Struct, frozen=True):
    """What a policy is asked."""

    session: "Session"
    request: v2.RequestPermissionRequest
    tool_call: ToolCall | None
    """All that is known of the tool call, if the request is about one."""

    @property
    def title(self) -> str:
        return self.request.title

    @property
    def options(self) -> Sequence[v2.PermissionOption]:
        return self.request.options

    def option(self, kind: v2.PermissionOptionKind) -> v2.PermissionOption | None:
        """The first option of a kind, such as `allow_always`."""
        return next((option for option in self.options if option.kind == kind), None)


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
    """A policy that allows tool calls of these kinds, and refuses the rest. The kind is the agent's own claim."""
    if not all(isinstance(kind, str) for kind in kinds):
        raise UsageError('allow_kinds takes each kind as an argument, as in allow_kinds("read", "search")')
    return lambda permission: permission.tool_call is not None and permission.tool_call.kind in kinds


async def decide(policy: Policy, permission: Permission) -> v2.PermissionOption | None:
    decision = policy(permission)
    if isawaitable(decision):
        decision = await decision
    if isinstance(decision, bool):
        return permission.option("allow_once" if decision else "reject_once")
    if decision is None or decision in permission.options:
        return decision
    raise UsageError("a permission policy must return True, False, None or one of the request's options")
