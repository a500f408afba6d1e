"""Asking the user to allow a tool call."""

from collections.abc import Sequence
from typing import Any

import anyio

from acpgen import v2
from acpgen._shared.additions import Extra, with_extra
from acpgen.agent._activity import Activity
from acpgen.conversions import adopt
from acpgen.rpc.errors import ProtocolError, RemoteError, UsageError
from acpgen.rpc.log import log

_ALLOW = v2.PermissionOption(option_id="allow", name="Allow", kind="allow_once")
_REJECT = v2.PermissionOption(option_id="reject", name="Reject", kind="reject_once")
_ALWAYS = {True: "allow_always", False: "reject_always"}
_LABEL_LENGTH = 80
_CANCEL_MAY_FOLLOW = 0.1
"""A client that cancels a turn also dismisses its requests, and the two can arrive in either order."""


async def ask_permission(
    activity: Activity,
    call: v2.ToolCallUpdate,
    description: str | None,
    remember: str | None,
    own_options: Sequence[v2.PermissionOption] | None,
    meta: dict[str, Any] | None,
    extra: Extra,
) -> tuple[bool, str | None]:
    """Whether the call is allowed, and the id of the option that says so."""
    remembered = activity.context.permissions
    options = _usual(remember) if own_options is None else [adopt(each, v2.PermissionOption) for each in own_options]
    if own_options is not None and not 0 < len(options) == len({option.option_id for option in options}):
        raise UsageError("give at least one permission option, and each an id of its own")
    if remember is not None and (allowed := remembered.get(remember)) is not None:
        return allowed, next((option.option_id for option in options if option.kind == _ALWAYS[allowed]), None)
    request = v2.RequestPermissionRequest(
        session_id=activity.session_id,
        title=call.title or "",
        description=description,
        subject=v2.ToolCallPermissionSubject(tool_call=call),
        options=options,
        meta=meta,
    )
    await activity.updates.ready()
    with activity.waiting_for_user():
        chosen = None if activity.cancelled else await _ask(activity, with_extra(request, extra))
        if activity.cancelled:  # An answer that came with the cancel must not let the work go on.
            await anyio.lowlevel.checkpoint()
            return False, None
    if chosen is None:
        return False, None
    allowed = chosen.kind in ("allow_once", "allow_always")
    if remember is not None and chosen.kind == _ALWAYS[allowed]:
        remembered[remember] = allowed
    return allowed, chosen.option_id


async def _ask(activity: Activity, request: v2.RequestPermissionRequest) -> v2.PermissionOption | None:
    activity.updates.post(activity.updates.writer.flush())  # The user must see all that the call shows.
    try:
        outcome = (await activity.context.link.call(v2.methods.SESSION_REQUEST_PERMISSION, request)).outcome
    except (RemoteError, ProtocolError) as error:
        log.warning("took a permission request as refused, as it ended in %s", type(error).__name__)
    else:
        if isinstance(outcome, v2.SelectedPermissionOutcome):
            return next((option for option in request.options if option.option_id == outcome.option_id), None)
    await anyio.sleep(_CANCEL_MAY_FOLLOW)
    return None


def _usual(remember: str | None) -> list[v2.PermissionOption]:
    if remember is None:
        return [_ALLOW, _REJECT]
    covers = remember if len(remember) <= _LABEL_LENGTH else f"{remember[:_LABEL_LENGTH]}…"
    allow, reject = (
        v2.PermissionOption(
            option_id=kind, name=f"Always {kind.partition('_')[0]} {covers!r} in this session", kind=kind
        )
        for kind in _ALWAYS.values()
    )
    return [_ALLOW, allow, _REJECT, reject]
