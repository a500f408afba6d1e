"""Finds a known secret in text that is streamed, where it may be split over any number of messages."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator
from typing import Any

from acpgen.rpc.masking import MASK

_START = 4
"""From this many characters on, the end of a chunk that could begin a secret is masked. A chunk is recorded at once,
before the next one can show whether it did."""
_MAX_STREAMS = 64
_IDS = ("sessionUpdate", "messageId", "toolCallId", "terminalId")


class StreamedSecrets:
    def __init__(self) -> None:
        self._tails: dict[str, str] = {}
        """For each stream, the end of its text so far, as far back as a secret could have begun."""

    def mask(self, params: Any, secrets: Collection[str]) -> None:
        """Change the params of a `session/update` in place."""
        if not (isinstance(params, dict) and isinstance(update := params.get("update"), dict)):
            return
        stream = repr([params.get("sessionId"), *map(update.get, _IDS)])
        match update:
            case {"content": {"text": str(text)} as block} | {"content": {"content": {"text": str(text)} as block}}:
                block["text"] = self._masked(stream, text, secrets)
            case ({"terminalId": _, "data": str(data)} as output) | {"output": {"data": str(data)} as output}:
                try:
                    text = b64decode(data).decode(errors="surrogateescape")
                except ValueError:
                    return
                if (masked := self._masked(stream, text, secrets)) != text:
                    output["data"] = b64encode(masked.encode(errors="surrogateescape")).decode()

    def _masked(self, stream: str, text: str, secrets: Collection[str]) -> str:
        tail = self._tails.pop(stream, "")
        whole = tail + text
        keep_from, shown_from, parts = len(whole) - _START + 1, len(tail), []
        for start, end in sorted(_spans(whole, secrets)):
            if end == len(whole):
                keep_from = min(keep_from, start)
            if end > shown_from:
                parts += [whole[shown_from:start], MASK]
                shown_from = end
        self._tails[stream] = whole[max(0, keep_from) :]
        if len(self._tails) > _MAX_STREAMS:
            del self._tails[next(iter(self._tails))]
        return "".join([*parts, whole[shown_from:]])


def _spans(text: str, secrets: Collection[str]) -> Iterator[tuple[int, int]]:
    """Where the text has a secret, or ends with the start of one."""
    for secret in secrets:
        at = -1
        while (at := text.find(secret[:_START], at + 1)) >= 0:
            if secret.startswith(found := text[at : at + len(secret)]):
                yield at, at + len(found)
