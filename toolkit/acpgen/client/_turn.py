"""A prompt, and what came of it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec

from acpgen import v2
from acpgen._shared.additions import Extra
from acpgen._shared.content import as_block
from acpgen._shared.plain_json import PlainJson, wire_name
from acpgen._shared.records import Message, ToolCall
from acpgen._shared.values import new_id
from acpgen._shared.view import Changes
from acpgen.rpc import codec
from acpgen.rpc.errors import UsageError
from acpgen.rpc.selectors import select


class _PydanticModel(Protocol):
    def model_dump(self) -> Any: ...


OfAnyPackage = msgspec.Struct | _PydanticModel
"""A value of an unstable, a pydantic or your own generated package. It is taken by its wire form."""

Part = str | os.PathLike[str] | v2.ContentBlock | OfAnyPackage
Content = Part | Sequence[Part]


class TokenUsage(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The tokens that one turn took, as the agent counts them."""

    total_tokens: int
    input_tokens: int
    output_tokens: int
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None


class Turn(PlainJson, msgspec.Struct, frozen=True, kw_only=True, rename=wire_name):
    """What came of a prompt. It never changes: what the agent does later is in the session's view."""

    text: str
    """All that the agent said, without its thoughts. A blank line stands between two messages."""
    stop_reason: v2.StopReason | None
    """None if a v2 agent gave no reason."""
    tool_calls: Sequence[ToolCall]
    messages: Sequence[Message]
    """The agent's messages and thoughts."""
    subagent_tool_calls: Mapping[str, Sequence[ToolCall]] = {}
    """The calls that subagents made during the turn, at any depth, by their session ids."""
    usage: TokenUsage | None = None
    meta: Mapping[str, Any] | None = None
    """The `_meta` that the agent ended the turn with."""

    @property
    def last_message(self) -> str:
        """The text of the last thing that the agent said, which is usually its answer."""
        return next((text for each in reversed(self.messages) if each.role == "agent" and (text := each.text)), "")

    def __str__(self) -> str:
        return self.text

    def json_members(self) -> dict[str, Any]:
        return {wire_name(name): getattr(self, name) for name in (*self.__struct_fields__, "last_message")}


def finished_turn(ending: v2.IdleStateUpdate, changes: Changes, subagents: Mapping[str, Changes]) -> Turn:
    messages = [
        part
        for record, start in changes.items()
        if type(record) is Message and record.role in ("agent", "thought")
        for part in record.parts(start)
    ]
    return Turn(
        text="\n\n".join([text for each in messages if each.role == "agent" and (text := each.text)]),
        stop_reason=ending.stop_reason,
        tool_calls=_tool_calls(changes),
        messages=messages,
        subagent_tool_calls={child: calls for child, each in subagents.items() if (calls := _tool_calls(each))},
        usage=_usage(ending),
        meta=ending.meta,
    )


def _tool_calls(changes: Changes) -> list[ToolCall]:
    return [record.snapshot() for record in changes if type(record) is ToolCall]


def _usage(ending: v2.IdleStateUpdate) -> TokenUsage | None:
    """Each count that is a whole number is used, and a missing total is the sum of input and output."""
    given = getattr(ending, "usage", None) or ending.extra.get("usage")
    if not given and ending.meta:  # Earlier releases of Gemini count tokens only there.
        given = next(iter(select("quota/token_count", ending.meta)), None)
    wire = given if given is None or type(given) is dict else codec.to_wire(given)
    if not isinstance(wire, dict):
        return None
    counts = {wire_name(name): int(count) for name, count in wire.items() if type(count) in (int, float)}
    if not counts.keys() & {"totalTokens", "inputTokens", "outputTokens"}:
        return None
    counts.setdefault("totalTokens", counts.setdefault("inputTokens", 0) + counts.setdefault("outputTokens", 0))
    return msgspec.convert(counts, TokenUsage)


class Prompt(msgspec.Struct, eq=False):
    """One submission. Every attempt at it carries the same idempotency key."""

    content: Sequence[v2.ContentBlock]
    idempotency_key: str
    repeatable: bool
    """Whether the agent may have seen the key before."""
    meta: dict[str, Any] | None = None
    message_id: str | None = None
    """Set once the agent has acknowledged it."""
    attachments: Mapping[int, str] = {}
    """The files that are still to be read, by the positions in `content` that they will take."""
    extra: Extra = None


def new_prompt(content: Content, key: str | None, meta: dict[str, Any] | None, extra: Extra) -> Prompt:
    parts = [content] if isinstance(content, str | bytes) or not isinstance(content, Sequence) else content
    if not parts:
        raise UsageError("a prompt needs some content")
    if key is not None and not 1 <= len(key) <= 255:
        raise UsageError("an idempotency key has 1 to 255 characters")
    blocks: list[v2.ContentBlock] = []
    files = {}
    for part in parts:
        if type(part) is not str and isinstance(part, os.PathLike):
            files[len(blocks)] = part = os.path.abspath(part)
        blocks.append(as_block(part))
    return Prompt(blocks, key or new_id(16), key is not None, meta, None, files, extra)
