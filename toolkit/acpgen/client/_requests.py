"""The agent's requests, passed to the user's permission policy, `elicit` and `handlers`."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

import anyio

from acpgen import v2
from acpgen._shared.agent_link import find_method, request_block
from acpgen._shared.mcp_over_acp import MCP_REQUEST
from acpgen._shared.records import ToolCall
from acpgen._shared.view import View
from acpgen.client._permissions import Permission
from acpgen.client._sessions import Sessions
from acpgen.client._settings import Settings
from acpgen.client._state import SessionState
from acpgen.conversions import adopt
from acpgen.rpc import codec
from acpgen.rpc.errors import Code, DecodeError, RpcError, UsageError, UserCodeError
from acpgen.rpc.incoming import raw_params
from acpgen.rpc.method import Method, Route

_DISMISSED = v2.RequestPermissionResponse(outcome=v2.CancelledPermissionOutcome())


class Requests:
    def __init__(self, settings: Settings, sessions: Sessions) -> None:
        self._settings, self._sessions = settings, sessions

    def routes(self) -> list[Route]:
        routes = [Route(v2.methods.SESSION_REQUEST_PERMISSION, self._ask_permission)]
        if self._sessions.tools.takes_messages:
            routes.append(Route(MCP_REQUEST, lambda message: self._sessions.tools.answer(self._sessions.link, message)))
        if self._settings.elicit is not None:
            routes.append(Route(v2.methods.ELICITATION_CREATE, self._elicit))
        return [*routes, *(_route(method, handle) for method, handle in self._settings.handlers.items())]

    async def _ask_permission(self, request: v2.RequestPermissionRequest) -> v2.RequestPermissionResponse:
        state, block = self._sessions.named_by_agent(request.session_id), request_block()
        permission = Permission(state.public, request, _asked_about(state.view, request))
        if not state.begin_asking(block, permission.tool_call, getattr(request.subject, "terminal_id", None)):
            return _DISMISSED
        try:
            option = await _answer("the permission policy", state, self._settings.permissions, permission, _option)
        finally:
            state.end_asking(block)
        if option is None:
            return _DISMISSED
        return v2.RequestPermissionResponse(outcome=v2.SelectedPermissionOutcome(option_id=option.option_id))

    async def _elicit(self, request: v2.CreateElicitationRequest) -> v2.CreateElicitationResponse:
        if request.mode not in self._settings.elicit_modes:
            raise RpcError(Code.INVALID_PARAMS, "Invalid params: this client did not advertise that elicitation mode")
        state = self._sessions.get(getattr(request, "session_id", ""))
        return await _answer("elicit", state, self._settings.elicit, request, _action) or v2.ElicitationCancelAction()


async def _answer(what: str, state: SessionState | None, ask: Any, question: Any, check: Callable[..., Any]) -> Any:
    """Ask one of the user's functions. None if the request is withdrawn, or the function fails the turn."""
    try:
        answer = ask(question)
        return check(await answer if isawaitable(answer) else answer, question)
    except (Exception, SystemExit) as error:
        if state is None:
            raise
        state.fail(what, error)
    except anyio.get_cancelled_exc_class() as error:
        if not request_block().cancel_called:
            if state is not None:
                failure = UserCodeError(f"{what} raised {type(error).__name__}")
                failure.__cause__ = error
                state.fail(what, failure)
            raise
    return None


def _option(decision: Any, permission: Permission) -> Any:
    if isinstance(decision, bool):
        return permission.option("allow_once" if decision else "reject_once")
    if decision is None or decision in permission.options:
        return decision
    if hasattr(decision, "option_id") and (option := adopt(decision, v2.PermissionOption)) in permission.options:
        return option
    raise UsageError("a permission policy must return True, False, None or one of the request's options")


def _action(answer: Any, request: object) -> Any:
    try:
        if hasattr(answer, "action"):
            return adopt(answer, v2.CreateElicitationResponse)
    except DecodeError:
        pass
    raise UsageError("elicit must return v2.ElicitationAcceptAction(content=...), or another action")


def _asked_about(view: View, request: v2.RequestPermissionRequest) -> ToolCall | None:
    """Take the request into the view, and give its tool call as a policy must judge it."""
    subject = request.subject
    if isinstance(subject, v2.CommandPermissionSubject):
        # The agent asks to run a command, whatever it said of the call that the command belongs to.
        if call := view.tool_calls.get(subject.tool_call_id or ""):
            call = call.snapshot()
            call.kind = "execute"
        return call
    if not isinstance(subject, v2.ToolCallPermissionSubject):
        view.apply(request)
        return None
    known = view.tool_calls.get(subject.tool_call.tool_call_id)
    ended = known is not None and known.finished
    view.apply(request)
    if not ended:
        call = view.tool_calls[subject.tool_call.tool_call_id]
        if call.kind and not subject.tool_call.kind and _names_a_kind(raw_params()):
            # Decoding has left out a kind that it could not read. The call's earlier kind must not stand in for it.
            call = call.snapshot()
            call.kind = "other"
        return call
    # Copilot reuses ids. The call that had this id has ended, and says nothing of the new one.
    call = ToolCall(view.terminals)
    call.patch(subject.tool_call)
    return call


def _names_a_kind(params: Any) -> bool:
    """Whether the tool call in a permission request's JSON, of either version, has a kind."""
    calls = [holder.get("toolCall") for holder in (params, params.get("subject")) if isinstance(holder, dict)]
    return any(isinstance(call, dict) and call.get("kind") is not None for call in calls)


def _route(method: Method[Any], handle: Callable[[Any], Awaitable[Any]]) -> Route:
    """A handler for another package's form of one of v2's methods gets that package's types, in either version."""
    own = find_method(v2.methods.BINDINGS.methods, method.name)
    if own is None or own is method:
        return Route(method, handle)

    async def converted(params: Any) -> Any:
        result = await handle(method.decode_params(codec.encode(params)))
        return None if result is None else adopt(result, own.result)

    return Route(own, converted)
