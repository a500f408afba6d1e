"""What a request's sender gets when a hook has answered or refused it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from acpgen import v1, v2
from acpgen._shared.v1_adapter.agent_session import new_message_id
from acpgen.proxy._hooks import Form
from acpgen.proxy._message import Message
from acpgen.rpc import codec
from acpgen.rpc.envelope import NotificationOut
from acpgen.rpc.errors import DecodeError, RpcError, UsageError

members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Answer(NamedTuple):
    result: bytes
    before: Sequence[bytes] = ()
    after: Sequence[bytes] = ()
    """Whole messages that go with the result."""


def for_message(message: Message[Any, Any], form: Form, params: bytes) -> Answer:
    """Raises the error to answer with, if the message is refused."""
    if message.refusal is not None:
        if message.method == "session/request_permission":
            # Some agents take an error for the end of the turn, and a rejection for the end of one tool call.
            for option in codec.decode(params, dict[str, Any]).get("options", ()):
                if option.get("kind") == "reject_once":
                    return Answer(codec.encode({"outcome": {"outcome": "selected", "optionId": option["optionId"]}}))
        raise message.refusal
    if form.result is None:
        raise UsageError(f"{message.method} is a notification, which takes no answer")
    if message.method != "session/prompt":
        return Answer(form.result.encode(message.given_answer))
    given = {} if message.given_text is not None else codec.to_wire(message.given_answer)
    if message.protocol == 2 and "messageId" in given:
        return Answer(form.result.encode(message.given_answer))  # The hook sends the turn's updates itself.
    return _turn(message, codec.decode(params, dict[str, Any]), given)


def _turn(message: Message[Any, Any], prompt: dict[str, Any], given: dict[str, Any]) -> Answer:
    """A whole turn. v1 answers a prompt at its end, and v2 at its start."""

    def sent(*updates: Any) -> list[bytes]:
        session_id = prompt["sessionId"]
        notifications = ({"sessionId": session_id, "update": update} for update in updates)
        return [codec.encode(NotificationOut("session/update", params)) for params in notifications]

    texts = [message.given_text] if message.given_text else []
    said = [v2.AgentMessageChunk(message_id=new_message_id(), content=v2.TextContent(text=text)) for text in texts]
    stop_reason, meta = given.get("stopReason", "end_turn"), given.get("_meta")
    if message.protocol == 1:
        return Answer(codec.encode(v1.PromptResponse(stop_reason=stop_reason, meta=meta)), before=sent(*said))
    echo = v2.UserMessage(message_id=new_message_id(), content=prompt["prompt"])
    return Answer(
        codec.encode(v2.PromptResponse(message_id=echo.message_id, meta=meta)),
        after=sent(echo, v2.RunningStateUpdate(), *said, v2.IdleStateUpdate(stop_reason=stop_reason)),
    )


def state_in_place_of(params: bytes, error: RpcError) -> bytes | None:
    """A v2 client waits for a turn's states, so one that a hook failed on is replaced, and an ending has the error."""
    try:
        wire = codec.decode(params, Any)
    except DecodeError:
        return None
    match wire:
        case {
            "sessionId": str(session),
            "update": {"sessionUpdate": "state_update", "state": "running" | "idle" as state},
        }:
            failed = v2.IdleStateUpdate(stop_reason="error", error=v2.Error(code=error.code, message=error.message))
            update = failed if state == "idle" else v2.RunningStateUpdate()
            return codec.encode(NotificationOut("session/update", {"sessionId": session, "update": update}))
    return None
