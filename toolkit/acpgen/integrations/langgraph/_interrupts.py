"""A graph's interrupts, as permission requests."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any
from uuid import uuid4

import msgspec
from langgraph.types import Interrupt

from acpgen.agent import Turn
from acpgen.integrations._calls import REFUSED, Calls

OnInterrupt = Callable[[Turn[Any, Any], Any], Awaitable[Any]]


async def answer_all(
    turn: Turn[Any, Any], calls: Calls, interrupts: Sequence[Interrupt], hook: OnInterrupt | None
) -> dict[str, Any]:
    """The value to resume each interrupt with, by its id."""
    answers, asked = {}, set[str]()
    for interrupt in interrupts:
        answer = await hook(turn, interrupt.value) if hook else None
        answers[interrupt.id] = await _answer(turn, calls, interrupt.value, asked) if answer is None else answer
    return answers


async def _answer(turn: Turn[Any, Any], calls: Calls, value: Any, asked: set[str]) -> Any:
    match value:
        case {"action_requests": [*actions]}:  # From HumanInTheLoopMiddleware, as is the next.
            return {"decisions": [await _decide(calls, action, asked) for action in actions]}
        case {"type": "tool_approval", "name": str(), "args": dict()}:
            return await _decide(calls, value, asked)
        case str():
            return await turn.ask_permission(value)
        case _:
            details = msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode()
            texts = [value.get(key) for key in ("question", "message")] if isinstance(value, dict) else []
            return await turn.ask_permission(next((t for t in texts if isinstance(t, str)), "Continue?"), details)


async def _decide(calls: Calls, action: Mapping[str, Any], asked: set[str]) -> dict[str, str]:
    """A batch names no call ids, so each action is matched with an open call by its tool and arguments."""
    name, arguments = action["name"], action["args"]
    same = (call_id for call_id, call in calls.open.items() if call == (name, arguments) and call_id not in asked)
    known = action.get("tool_call_id") or next(same, None)
    asked.add(call_id := known or uuid4().hex)
    if not await calls.approve(call_id, name, arguments, action.get("description")):
        return {"type": "reject", "message": REFUSED}
    if not known:
        await calls.end(call_id, (), failed=False)
    return {"type": "approve"}
