"""A tool call's content so far, for the times when a client must be sent all of it again.

v1 has no other way to add to the content, and v2 has no other way to make a text longer.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from acpgen.rpc import codec

CONTINUES = {"acpgen/continues": True}
"""The `_meta` of a text chunk that lengthens the text of the chunk before it, if that has this mark too."""

_ALWAYS_RESENT = 4096
"""Past this many bytes, a resend waits until the content has doubled, or for a pause."""
_AROUND_TEXT = len(b'{"type":"content","content":{"type":"text","text":""}},')


class ToolContent:
    """The items are in the connection's version. Each is encoded at most once, however often it is sent."""

    __slots__ = ("_items", "_sent_size", "_size", "_text")

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = list(items)
        self._text: list[str] = []
        """The parts of a last item that is still growing."""
        self._size = self._sent_size = 0

    @property
    def size(self) -> int:
        """In bytes of JSON. Content that was given whole is measured only when something is added."""
        if not self._size and self._items:
            self._items = [msgspec.Raw(codec.encode(item)) for item in self._items]
            self._size = sum(map(len, self._items))
        return self._size

    def append(self, item: Any, size: int | None = None) -> None:
        """Add an item. Without its `size`, it is encoded now."""
        if size is None:
            size = len(item := msgspec.Raw(codec.encode(item)))
        self._size = self.size + size + 1
        if self._text:
            self._items.append(self._text_item())
            self._text = []
        self._items.append(item)

    def write(self, text: str) -> None:
        self._size = self.size + len(codec.encode(text)) + (-2 if self._text else _AROUND_TEXT)
        self._text.append(text)

    def is_due(self, *, live: bool) -> bool:
        """Whether to resend now. Doing so at every addition would make the traffic quadratic."""
        return live and (self._size <= _ALWAYS_RESENT or self._size >= 2 * self._sent_size)

    def whole(self) -> list[Any]:
        """All of the content, which the caller is about to send."""
        self._sent_size = self._size
        return [*self._items, self._text_item()] if self._text else list(self._items)

    def keep_end(self, size: int) -> None:
        """Drop the start of the content until about `size` bytes are left. The newest item stays."""
        count = 0
        while self._size > size and count < len(self._items) - (not self._text):
            self._size -= len(codec.encode(self._items[count])) + 1
            count += 1
        del self._items[:count]
        if self._size > size and self._text:
            text, share = "".join(self._text), size / self._size
            self._text, self._size = [], 0
            self.write(text[len(text) - int(len(text) * share) :])

    def _text_item(self) -> dict[str, Any]:
        self._text = ["".join(self._text)]
        return {"type": "content", "content": {"type": "text", "text": self._text[0]}}
